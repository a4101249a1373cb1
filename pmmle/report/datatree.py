"""A fit as xarray objects, for users and for ArviZ."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.variables import Variable, point_estimates, renamed
from pmmle.core.verdict import OK, UNBOUNDED, UNIDENTIFIED
from pmmle.inference.estimate import Estimate

if TYPE_CHECKING:
    import xarray as xr


def labelled(pairs: Iterable[tuple[Variable, Array]], lead: tuple[str, ...] = ()) -> xr.Dataset:
    """Copy values into a dataset with their variables' dims and coords, after the dims `lead`."""
    import pandas as pd
    import xarray as xr

    arrays, coords = {}, dict[str, Any]()
    for variable, values in pairs:
        if taken := [dim for dim in lead if dim == variable.name or dim in variable.coords]:
            raise InputError(
                f"ArviZ keeps the name {taken[0]!r} for its own dim, and the model uses it for a "
                "variable or a dim. Rename that in the model."
            )
        arrays[variable.name] = ((*lead, *variable.coords), np.array(values))
        coords |= dict(zip(lead, map(range, np.shape(values)), strict=False)) | {**variable.coords}
    # An index keeps each label as it is, where an array would turn numbers beside text into text.
    indexes = {dim: pd.Index(labels, tupleize_cols=False) for dim, labels in coords.items()}
    return xr.Dataset(arrays, {dim: (dim, index.to_numpy()) for dim, index in indexes.items()})


def group_of(pairs: Iterable[tuple[Variable, Array]], lead: tuple[str, ...] = ()) -> xr.Dataset:
    """Label values as `labelled` does, under names that a tree can hold."""
    return labelled(((renamed(variable), values) for variable, values in pairs), lead)


def as_datatree(estimate: Estimate, draws: int | None, rng: np.random.Generator) -> xr.DataTree:
    """Arrange a fit in groups; see `Fit.to_datatree`."""
    import xarray as xr

    likelihood, params, verdict = estimate.likelihood, estimate.peak.params, estimate.verdict
    variables = likelihood.variables
    groups = {
        name: group_of((v, values[v.name]) for v in variables)
        for name, values in {"params": params, "se": verdict.se, "status": verdict.status}.items()
    }
    posterior = group_of(
        ((v, x[None]) for v, x in _sample(estimate, draws, rng)), ("chain", "draw")
    )
    holds = "estimates" if draws is None else "normal approximation"
    posterior.attrs = {"inference_library": "pmmle", "holds": f"maximum-likelihood {holds}"}
    groups = {"posterior": posterior, **groups}
    if observed := getattr(likelihood, "observed", None):
        from pmmle.graph.reading.labels import describe

        model = likelihood.model  # type: ignore[attr-defined]
        pairs = ((describe(model, name, x.shape), x) for name, x in observed.items())
        groups["observed_data"] = group_of(pairs)
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {"loglik": estimate.peak.loglik, "converged": int(verdict.converged)}
    return tree


def _sample(
    estimate: Estimate, draws: int | None, rng: np.random.Generator
) -> list[tuple[Variable, Array]]:
    """Return draws of the fit's variables, and of the hidden ones, which PyMC needs too."""
    likelihood, count = estimate.likelihood, 1 if draws is None else draws
    if draws is None:
        values = {name: np.asarray(x)[None] for name, x in estimate.peak.params.items()}
    else:
        values = _approximate_draws(estimate, draws, rng)
    pairs = [(variable, values[variable.name]) for variable in likelihood.variables]
    if not likelihood.hidden:
        return pairs
    for variable, x in point_estimates(estimate.hidden_estimates, likelihood.hidden):
        pairs.append((variable, np.broadcast_to(x, (count, *variable.shape))))
    if program := getattr(likelihood, "program", None):
        from pmmle.graph.marginal.predictions import predictions
        from pmmle.graph.reading.labels import describe

        # PyMC copies what it finds in the tree, so a prediction must come with its noise.
        drawn = predictions(program.density, {v.name: x for v, x in pairs}, count, rng)
        pairs += [(describe(program.model, name, x.shape[1:]), x) for name, x in drawn.items()]
    return pairs


def _approximate_draws(estimate: Estimate, draws: int, rng: np.random.Generator) -> Values:
    """Draw the coordinates from their normal approximation, so that every constraint holds.

    An element on a boundary stays there. One that is unidentified or unbounded is NaN.
    """
    if not isinstance(draws, Integral) or draws < 1:
        raise InputError(f"draws must be a whole number of at least 1, not {draws!r}.")
    terrain = estimate.examination.shape
    steps = rng.standard_normal((draws, terrain.axes.shape[1])) @ terrain.axes.T
    points = [estimate.likelihood.natural(terrain.x + step) for step in steps]
    sample = {}
    for name, status in estimate.verdict.status.items():
        still = np.where(
            np.isin(status, [UNBOUNDED, UNIDENTIFIED]), np.nan, estimate.peak.params[name]
        )
        sample[name] = np.where(status == OK, [point[name] for point in points], still)
    for variable in estimate.likelihood.variables:
        if variable.is_integer:
            sample[variable.name] = sample[variable.name].round()
    return sample
