"""The model as a whole: coords, priors, and the rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import pymc as pm

from pmmle.core.arguments import DEFAULT_SEED
from pmmle.core.executors import Runner
from pmmle.core.variables import renamed
from pmmle.families.densities.family import Family
from pmmle.graph.flat_priors import flat
from pmmle.graph.from_family.parameters import declare_parameters
from pmmle.graph.from_family.rows import declare_rows
from pmmle.mixtures.on_rows import OnRows
from pmmle.mixtures.posterior import prior_of
from pmmle.mixtures.prior import Choice, FamilyPrior
from pmmle.mixtures.solving import solve_family


def to_pymc(family: Family, data: Any, prior: Choice = None, *, weights: Any = None) -> pm.Model:
    """Write a family and its data as an ordinary PyMC model.

    Every variable of ``pmmle.fit(family, data)`` is in the model, with the same dims and coords.
    The rows are the observed variable ``x``; with `weights`, they are the potential ``x``.

    Parameters
    ----------
    family : family
    data : array or table
    prior : None, "flat" or dict, optional
        By default, a weak prior in the units of the data, conjugate if the family has one. A dict
        replaces it by parameter: with hyperparameters, as in ``{"p": {"alpha": 2, "beta": 2}}``,
        or with a PyMC distribution, as in ``{"mu": pm.Normal.dist(0, 10)}``.
    weights : array or column name, optional
        Frequencies.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import pmmle
    >>> model = pmmle.to_pymc(pmmle.Poisson(), [3, 1, 4, 1, 5])
    >>> [rv.name for rv in model.basic_RVs]
    ['mu', 'x']
    """
    rng = np.random.default_rng(DEFAULT_SEED)
    likelihood, peak = solve_family(family, data, weights=weights, rng=rng, runner=Runner())
    return family_model(likelihood, prior_of(likelihood, peak, prior))


def family_model(likelihood: OnRows, prior: FamilyPrior, *, fold: bool = False) -> pm.Model:
    """Build the model. `fold` counts repeated rows once: faster to sample, but a potential."""
    bound, rows = likelihood.bound, likelihood.data.in_memory()
    if fold and (folded := rows.folded()).n_rows < rows.n_rows:
        rows = folded
    variables = map(renamed, bound.variables)
    coords = {dim: list(labels) for each in variables for dim, labels in each.coords.items()}
    with pm.Model(coords=coords, model=None) as model:
        declare_rows(bound, rows, declare_parameters(bound, prior))
    return flat(model) if prior.flat else model
