"""The way to a model's peak: a search on a sample of large data, and then the exact likelihood."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pmmle.core.arrays import Array, quietly
from pmmle.core.executors import QUIET, Runner
from pmmle.graph.likelihood import ModelLikelihood
from pmmle.graph.search.peaks import climbed
from pmmle.graph.search.refining import first_rule, refined
from pmmle.graph.search.starts import SPIKE, search_model
from pmmle.inference.likelihood import Peak
from pmmle.optimise.tolerances import MARGIN, SAME_HEIGHT


@quietly
def find_peak[L: ModelLikelihood](
    likelihood: L,
    first: Array,
    starts: int | None,
    rng: np.random.Generator,
    runner: Runner = QUIET,
) -> tuple[L, Peak]:
    """Return the likelihood under an accurate rule for any random effects, and its highest peak."""

    def search(likelihood: L) -> Peak:
        return search_model(likelihood, first, starts, rng, runner)

    if (sample := likelihood.sample()) is not None:
        small = sample.likelihood.under(first_rule(sample.likelihood))
        small, peak = refined(small, search(small), search, rng, share=sample.share)
        if _is_regular(peak):
            # Should all the rows have to be searched, they begin at the sample's peak.
            first = small.x_of(peak)
        if _stands_alone(peak):
            whole = likelihood.under(small.integral.rule) if small.integral else likelihood
            peak = _carried_over(whole, peak, sample.share)
            if _is_smooth(peak):
                return refined(whole, peak, search, rng)
    likelihood = likelihood.under(first_rule(likelihood))
    return refined(likelihood, search(likelihood), search, rng)


def _is_smooth(peak: Peak) -> bool:
    climb = peak.climb
    return bool(climb and climb.outcome == "converged" and not (climb.is_rough or climb.flat))


def _is_regular(peak: Peak) -> bool:
    """Say whether a peak is smooth, with no parameter on an edge or without information."""
    return _is_smooth(peak) and not (peak.climb and peak.climb.curvature.inert.any())


def _stands_alone(peak: Peak) -> bool:
    """Say whether a sample shows one clear peak. What few rows hold would leave it in doubt."""
    drops = [peak.loglik - start.loglik for start in peak.starts if start.outcome == "converged"]
    has_rival = any(10 * SAME_HEIGHT < drop < 3 * MARGIN for drop in drops)
    is_informed = peak.climb and (peak.climb.ends != 0)[peak.climb.curvature.inert].all()
    return (
        _is_smooth(peak)
        and bool(is_informed)
        and peak.settled
        and not has_rival
        and set(peak.notes) <= {SPIKE}
    )


def _carried_over(likelihood: ModelLikelihood, peak: Peak, share: float) -> Peak:
    """Climb from a sample's peak, at which the errors are larger by the root of its `share`."""
    assert peak.climb is not None
    found = climbed(likelihood, replace(peak, rivals=()), np.sqrt(share))
    records = (
        replace(s, loglik=found.loglik + (s.loglik - peak.loglik) / share) for s in peak.starts
    )
    note = f"The other starts were tried on a sample of {share:.1%} of the rows."
    return replace(
        found, starts=tuple(records), notes=peak.notes + (note,) * (len(peak.starts) > 1)
    )
