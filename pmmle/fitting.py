"""The entry point: it checks the arguments and sends a model or a family down its route."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from pmmle.core.arguments import DEFAULT_SEED, generator, whole_number
from pmmle.core.errors import InputError
from pmmle.core.executors import Runner
from pmmle.families.densities.family import Family
from pmmle.inference.estimate import Estimate
from pmmle.result import Fit, fit_of


def fit(
    model: Any = None,
    data: Any = None,
    *,
    weights: Any = None,
    n_obs: float | None = None,
    initvals: Mapping[Any, Any] | None = None,
    fixed: Mapping[Any, Any] | None = None,
    latent: Sequence[str] | None = None,
    drop: Sequence[str] | None = None,
    integration: str = "auto",
    reml: bool = False,
    starts: int | None = None,
    random_seed: int | np.random.Generator | None = DEFAULT_SEED,
    backend: str | None = None,
    progressbar: bool = True,
    executor: Executor | None = None,
) -> Fit:
    """Fit a PyMC model, or a family to data, by maximum likelihood.

    A model's priors are dropped and their supports kept as constraints. Its hidden variables are
    summed or integrated out. The model is left unchanged.

    Parameters
    ----------
    model : pymc.Model, bambi.Model or family, optional
        By default, the model in context.
    data : array or table
        The rows to fit a family to.
    weights : array or column name, optional
        Families only. Frequencies: a weight of 3 equals three rows.
    n_obs : number, optional
        Models only. The number of rows, for BIC, in place of the one that pmmle counts.
    initvals : dict, optional
        The first start, by name and on the natural scale.
    fixed : dict, optional
        Models only. Values to hold, for variables (``"b"``) or elements (``"b[age]"``).
    latent : list of str, optional
        Models only. The hidden variables, in place of those that pmmle finds by itself.
    drop : list of str, optional
        Models only. Potentials that are priors or penalties, to leave out of the likelihood.
    integration : {"auto", "laplace"}
        Models only. By default, random effects are integrated out exactly or by quadrature, or
        else Laplace's method is checked and corrected by sampling. ``"laplace"`` is the plain
        approximation, as in lme4 and glmmTMB.
    reml : bool
        Linear normal models only. Maximise the restricted likelihood, whose variances allow for the
        estimated fixed effects.
    starts : int, optional
        The number of starts in all. By default, starts are added while new peaks appear.
    random_seed : int, Generator or None
        The default is fixed, so the same call gives the same answer.
    backend : {"python", "numba", "c"}, optional
        Models only. PyTensor's back end. By default it is chosen by the work ahead.
    progressbar : bool
        Whether long work shows a bar.
    executor : concurrent.futures.Executor, optional
        Runs starts, and later profiles and bootstrap replicates. It does not change the result.

    Returns
    -------
    Fit

    Raises
    ------
    InputError
        If the model, data or arguments cannot be used.
    FitError
        If no parameter values were found at which the data are possible.

    Warns
    -----
    FitWarning
        If a parameter is on a boundary, unidentified or unbounded, if the fit did not converge,
        or if a higher peak may exist.

    Examples
    --------
    >>> import pmmle
    >>> float(pmmle.fit(pmmle.Exponential(), [1.0, 2.0, 3.0]).params["lam"])
    0.5
    """
    if starts is not None:
        whole_number("starts", starts, 1)
    if executor is not None and not hasattr(executor, "submit"):
        raise InputError(f"executor must be a concurrent.futures executor, not {executor!r}.")
    if isinstance(model, type):
        raise InputError(
            f"pmmle.fit got the class {model.__name__}. Pass a PyMC model, or an instance of a "
            "pmmle family, such as pmmle.Normal()."
        )
    rng, runner = generator(random_seed), Runner(executor, progressbar)
    search: dict[str, Any] = {"initvals": initvals, "starts": starts, "rng": rng, "runner": runner}
    for_models: dict[str, Any] = {
        "fixed": fixed,
        "latent": latent,
        "drop": drop,
        "backend": backend,
    }
    # Each route is imported only when taken, so that a family does not load PyMC.
    if isinstance(model, Family):
        from pmmle.mixtures.solving import solve_family

        _refuse(for_models, "a family", "Give it known parameters, as in pmmle.Normal(sigma=1).")
        hierarchical = {
            "reml": reml or None,
            "integration": None if integration == "auto" else True,
        }
        _refuse(hierarchical, "a family", "Write a PyMC model, or start from pmmle.to_pymc.")
        _refuse({"n_obs": n_obs}, "a family", "It counts the rows of its data, with their weights.")
        if data is None:
            raise InputError(f"A family needs data: pmmle.fit({model!r}, data).")
        return fit_of(Estimate(*solve_family(model, data, weights=weights, **search), runner))
    from pmmle.graph.from_bambi import pymc_model
    from pmmle.graph.program import Options
    from pmmle.graph.solving import solve_model

    model, cautions = pymc_model(model)
    _refuse({"data": data, "weights": weights}, "a PyMC model", "It has its own observed data.")
    options = Options(**for_models, integration=integration, reml=reml, cautions=cautions)
    return fit_of(Estimate(*solve_model(model, options, n_obs=n_obs, **search), runner))


def _refuse(arguments: Mapping[str, Any], route: str, remedy: str) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(f"{name}= does not apply to {route}. {remedy}")
