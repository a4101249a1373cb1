"""The parametric bootstrap: simulate from a fit, and fit again."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pmmle.core.arguments import generator, whole_number
from pmmle.core.arrays import Array
from pmmle.core.errors import FitError, warn
from pmmle.core.executors import Runner
from pmmle.inference.elements import Elements
from pmmle.inference.estimate import Estimate
from pmmle.inference.likelihood import Peak, Simulating, require

MOST_DRAWS = 1_000_000
# Replicates travel to an executor in batches, since each job carries the data.
_BATCH = 10


def replicate_estimates(
    estimate: Estimate, chosen: Elements, draws: int, seed: int | None
) -> Array:
    """Return the chosen elements' estimates on simulated data, one replicate in each row."""
    job = partial(_estimates, _simulator(estimate), estimate.peak, chosen)
    return _replicate(job, draws, seed, estimate.runner)


def replicate_ratios(null: Estimate, full: Estimate, draws: int, seed: int | None) -> Array:
    """Return the likelihood-ratio statistic on data simulated under `null`."""
    job = partial(_ratio, _simulator(null), null.peak, require(full.likelihood, Simulating))
    return _replicate(job, draws, seed, full.runner)[:, 0]


def _simulator(estimate: Estimate) -> Simulating:
    if not estimate.verdict.converged:
        raise FitError("The bootstrap simulates from a maximum, and this fit has not found one.")
    return require(estimate.likelihood, Simulating)


def _estimates(
    likelihood: Simulating, peak: Peak, chosen: Elements, rng: np.random.Generator
) -> Array:
    replica = likelihood.with_data(likelihood.simulate(peak.params, rng))
    return chosen.pick(replica.solve(rng, near=peak).params).astype(float)


def _ratio(null: Simulating, peak: Peak, full: Simulating, rng: np.random.Generator) -> Array:
    data = null.simulate(peak.params, rng)
    # A lesser search than the data got would make the statistic look rarer than it is.
    lower, higher = (likelihood.with_data(data).solve(rng) for likelihood in (null, full))
    return np.maximum([2 * (higher.loglik - lower.loglik)], 0.0)


def _replicate(
    job: Callable[[np.random.Generator], Array], draws: int, seed: int | None, runner: Runner
) -> Array:
    whole_number("draws", draws, 2, MOST_DRAWS)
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
