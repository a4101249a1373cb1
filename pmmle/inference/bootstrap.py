"""The parametric bootstrap: simulate from a fit, and fit again."""

from collections.abc import Callable
from functools import partial
from numbers import Integral

import numpy as np

from pmmle.core.arguments import generator
from pmmle.core.arrays import Array
from pmmle.core.errors import FitError, InputError, warn
from pmmle.core.executors import Runner
from pmmle.inference.elements import Elements
from pmmle.inference.estimate import Estimate
from pmmle.inference.likelihood import Likelihood, Peak

MOST_DRAWS = 1_000_000
# Replicates travel to an executor in batches, since each job carries the data.
_BATCH = 10


def replicate_estimates(
    estimate: Estimate, chosen: Elements, draws: int, seed: int | None
) -> Array:
    """Return the chosen elements' estimates on simulated data, one replicate in each row."""
    _require_maximum(estimate)
    job = partial(_estimates, estimate.likelihood, estimate.peak, chosen)
    return _replicate(job, draws, seed, estimate.runner)


def replicate_ratios(null: Estimate, full: Estimate, draws: int, seed: int | None) -> Array:
    """Return the likelihood-ratio statistic on data simulated under `null`."""
    _require_maximum(null)
    job = partial(_ratio, null.likelihood, null.peak, full.likelihood)
    return _replicate(job, draws, seed, full.runner)[:, 0]


def _require_maximum(estimate: Estimate) -> None:
    if not estimate.verdict.converged:
        raise FitError("The bootstrap simulates from a maximum, and this fit has not found one.")


def _estimates(
    likelihood: Likelihood, peak: Peak, chosen: Elements, rng: np.random.Generator
) -> Array:
    replica = likelihood.with_data(likelihood.simulate(peak.params, rng))
    return chosen.pick(replica.solve(rng, near=peak).params).astype(float)


def _ratio(null: Likelihood, peak: Peak, full: Likelihood, rng: np.random.Generator) -> Array:
    data = null.simulate(peak.params, rng)
    # A lesser search than the data got would make the statistic look rarer than it is.
    lower, higher = (likelihood.with_data(data).solve(rng) for likelihood in (null, full))
    if higher.starts and all(start.outcome == "unbounded" for start in higher.starts):
        raise FitError("the likelihood is unbounded")
    return np.array([max(2 * (higher.loglik - lower.loglik), 0.0)])


def _replicate(
    job: Callable[[np.random.Generator], Array], draws: int, seed: int | None, runner: Runner
) -> Array:
    if not isinstance(draws, Integral) or not 2 <= draws <= MOST_DRAWS:
        raise InputError(f"draws must be a whole number from 2 to {MOST_DRAWS:,}, not {draws!r}.")
    # Each replicate has its own generator, so the result does not depend on who runs it.
    rngs = generator(seed).spawn(draws)
    batches = [rngs[first : first + _BATCH] for first in range(0, draws, _BATCH)]
    results = runner.map(partial(_run_batch, job), batches, "Bootstrapping")
    kept = [result for batch in results for result in batch if np.isfinite(result).all()]
    if len(kept) < draws / 2:
        raise FitError(f"Only {len(kept)} of {draws} simulated data sets could be fitted.")
    if len(kept) < draws:
        warn(
            f"{draws - len(kept)} of {draws} simulated data sets had no maximum, and are left out."
        )
    return np.array(kept)


def _run_batch(
    job: Callable[[np.random.Generator], Array], rngs: list[np.random.Generator]
) -> list[Array]:
    results = []
    for rng in rngs:
        try:
            results.append(job(rng))
        except FitError:
            results.append(np.array([np.nan]))
    return results
