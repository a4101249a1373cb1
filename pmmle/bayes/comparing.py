"""The entry point: it checks the arguments, and chooses between exact draws and PyMC."""

import math
from collections.abc import Mapping
from functools import singledispatch
from typing import Any

import numpy as np

from pmmle.bayes.analysis import Analysis
from pmmle.bayes.comparison import Comparison
from pmmle.bayes.family_subject import FamilySubject
from pmmle.bayes.posterior import exact_posterior, sampled_posterior
from pmmle.bayes.subject import Subject
from pmmle.core.arguments import (
    DEFAULT_SEED,
    MOST_NUMBERS,
    generator,
    one_of,
    probability,
    whole_number,
)
from pmmle.core.errors import InputError, unknown_name, warn
from pmmle.inference.elements import select
from pmmle.inference.estimate import Estimate
from pmmle.inference.likelihood import Simulating, require
from pmmle.mixtures.on_rows import OnRows
from pmmle.result import Fit, Names, estimate_of

# Exact draws can honour or ignore these arguments of pm.sample. Any other asks for PyMC.
_HARMLESS = {"draws", "chains", "tune", "cores", "progressbar", "quiet"}
_NOT_PASSED_ON = ("model", "step", "trace", "return_inferencedata")


def compare_bayes(
    fit: Fit,
    *,
    prior: Any = None,
    prob: float = 0.95,
    var_names: Names = None,
    method: str = "auto",
    draws: int = 1000,
    chains: int = 4,
    random_seed: int | np.random.Generator | None = DEFAULT_SEED,
    **sample_kwargs: Any,
) -> Comparison:
    """Sample the posterior of a fitted model or family, and set it beside the ML fit.

    Chains start around the ML estimate, and on any other peak that a search finds. The draws
    of exchangeable mixture components are relabelled to match the fit.

    Parameters
    ----------
    fit : Fit
        The result of `pmmle.fit`.
    prior : "flat" or dict, optional
        By default a model's own priors, or a family's default prior. ``"flat"`` is flat in the
        parameters as they are declared. A family also takes a prior as `pmmle.to_pymc` does.
    prob : float
        The probability of the confidence intervals and of the equal-tailed posterior intervals.
    var_names : str or list of str, optional
        The rows of the table, as in `Fit.summary`.
    method : {"auto", "nuts"}
        By default a family with a conjugate posterior is drawn exactly, with no chain.
    draws, chains : int
        The number of draws in each chain, and of chains.
    random_seed : int, Generator or None
        The default is fixed, so the same call gives the same answer.
    **sample_kwargs
        Passed to ``pm.sample``: ``tune``, ``target_accept``, ``cores``, ``progressbar`` and so on.

    Returns
    -------
    Comparison
        With `table`, `idata`, `loo`, `plot()` and `report(path)`.

    Raises
    ------
    InputError
        If a flat prior gives no proper posterior, or an argument cannot be used.

    Warns
    -----
    FitWarning
        If the chains disagree or diverge so much that the posterior's summary cannot be trusted.

    Examples
    --------
    >>> import pmmle
    >>> comparison = pmmle.compare_bayes(pmmle.fit(pmmle.Poisson(), [2, 4, 3, 3]))
    >>> float(comparison.table.loc["mu", "estimate"])
    3.0
    """
    estimate = estimate_of(fit)
    prior = None if isinstance(prior, str) and prior == "default" else prior
    probability(prob)
    one_of("method", method, ["auto", "nuts"])
    count = whole_number("draws", draws, 4) * whole_number("chains", chains, 1)
    _check_arguments(prior, sample_kwargs)
    subject = _subject(require(estimate.likelihood, Simulating), estimate, prior)
    chosen = select(estimate.variables, var_names)
    if not 0 < len(set(chosen.labels)) == len(chosen.labels):
        raise InputError("var_names must name at least one value, and none of them twice.")
    _check_size(estimate, len(chosen.labels), count)
    subject.check_proper()
    rng, posterior = generator(random_seed), None
    if method == "auto" and sample_kwargs.keys() <= _HARMLESS:
        posterior = exact_posterior(subject, chains, draws, rng)
    if posterior:
        return Comparison(Analysis(subject, posterior, var_names, prob))
    options = {"draws": draws, "chains": chains, "progressbar": estimate.runner.progressbar}
    wanted = {name for name, _ in chosen.runs}
    posterior = sampled_posterior(subject, wanted, rng, options | sample_kwargs)
    analysis = Analysis(subject, posterior, var_names, prob)
    if (verdict := analysis.sampling_verdict) and verdict.tone == "bad":
        warn(verdict.text)
    return Comparison(analysis)


@singledispatch
def _subject(likelihood: Simulating, estimate: Estimate, prior: Any) -> Subject:
    # Imported only when needed, so that a family's exact draws do not load PyMC.
    from pmmle.bayes.model_subject import ModelSubject

    return ModelSubject(estimate, prior)


@_subject.register
def _(likelihood: OnRows, estimate: Estimate, prior: Any) -> Subject:
    return FamilySubject(estimate, prior)


def _check_arguments(prior: Any, others: Mapping[str, Any]) -> None:
    if isinstance(prior, str):
        one_of("prior", prior, ["default", "flat"])
    if not others.keys() <= _HARMLESS:
        from pmmle.bayes.nuts import known_options

        for name in others.keys() - known_options():
            raise unknown_name(
                "compare_bayes", name, sorted({"prior", "prob", "method", *known_options()})
            )
    for name in _NOT_PASSED_ON:
        if name in others:
            raise InputError(
                f"compare_bayes samples its own copy of the fitted model, so {name}= does not "
                "apply. Call pm.sample yourself for that."
            )


def _check_size(estimate: Estimate, shown: int, draws: int) -> None:
    variables = estimate.variables
    size = max(shown, sum(math.prod(v.shape) for v in variables if v.role == "parameter"))
    if size * draws > MOST_NUMBERS:
        raise InputError(
            f"{draws:,} draws of {size:,} values are past the limit of {MOST_NUMBERS:,} numbers. "
            "Ask for fewer draws= or chains=, or fit a smaller model."
        )
