"""Measuring the error of the integral over the random effects at a peak, and removing it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from pmmle.core.arrays import Array, quietly
from pmmle.graph.integrals.quadrature import MOST_IN_GROUP, grids
from pmmle.graph.integrals.rule import Integral, Rule
from pmmle.graph.integrals.sampling import gradient_errors, sample, weights_variance
from pmmle.graph.likelihood import ModelLikelihood
from pmmle.graph.search.peaks import climbed
from pmmle.inference.likelihood import Peak
from pmmle.optimise.maximiser import Climb


class Error(NamedTuple):
    """How far an integral is off: the largest `shift` of an estimate, in its standard errors, and
    the `height` of the log-likelihood.
    """  # noqa: D205

    shift: float
    height: float

    def is_within(self, other: Error) -> bool:
        return self.shift <= other.shift and self.height <= other.height

    def __str__(self) -> str:
        shift, height = (_rounded_up(each) for each in self)
        return f"{shift} standard errors in an estimate, and {height} in the log-likelihood"


# Quadrature has enough nodes when more would change no more than this.
_SETTLED = Error(5e-4, 5e-4)
# Laplace's method is corrected past this, and a fit is not converged past its shift.
_TOLERATED = Error(0.1, 0.1)
# More nodes are drawn, while that is cheap, until the Monte Carlo error is below this.
_WANTED = Error(0.04, 0.05)
# A rule that is off by this for each group may have led the search to a false peak.
_MISLEADING = 0.02
# Nodes times rows that cost no more than the overhead of a call, that are cheap, and at the most.
_FREE, _CHEAP, _MOST_CELLS = 30_000, 1_000_000, 40_000_000
_DRAWS = 128, 16_384


def first_rule(likelihood: ModelLikelihood) -> Rule | None:
    """Return the rule under which to search: Laplace's, unless a grid costs next to nothing."""
    if (
        not _is_approximate(likelihood)
        or (density := _integral(likelihood).density).sizes.max() > MOST_IN_GROUP
    ):
        return None
    free = list(
        takewhile(
            lambda grid: len(grid[1]) * density.cells <= _FREE and grid[0] < 20, grids(density)
        )
    )
    return free[-1][1] if free and free[-1][0] > 3 else None


@quietly
def refined[L: ModelLikelihood](
    likelihood: L,
    peak: Peak,
    search: Callable[[L], Peak],
    rng: np.random.Generator,
    share: float = 1.0,
) -> tuple[L, Peak]:
    """Return the likelihood under a rule that is accurate at its peak, and that peak.

    For a `share` of the data, the grid is the one that they all will need, and no nodes are drawn.
    """
    if not _is_approximate(likelihood):
        return likelihood, peak
    density = _integral(likelihood).density
    if density.sizes.max() <= MOST_IN_GROUP:
        settled = Error(_SETTLED.shift * np.sqrt(share), _SETTLED.height * share)
        return _by_quadrature(likelihood, peak, search, settled)
    return _by_sampling(likelihood, peak, rng) if share == 1 else (likelihood, peak)


def _is_approximate(likelihood: ModelLikelihood) -> bool:
    marginal, is_plain = likelihood.marginal, likelihood.program.options.integration == "laplace"
    return isinstance(marginal, Integral) and not (marginal.density.is_quadratic or is_plain)


def _integral(likelihood: ModelLikelihood) -> Integral:
    assert isinstance(likelihood.marginal, Integral)
    return likelihood.marginal


def _climb(peak: Peak) -> Climb:
    assert peak.climb is not None
    return peak.climb


def _by_quadrature[L: ModelLikelihood](
    likelihood: L, peak: Peak, search: Callable[[L], Peak], settled: Error
) -> tuple[L, Peak]:
    """Add nodes until the next grid agrees with the last, at the last one's own peak."""
    integral, searches, error = _integral(likelihood), 0, Error(np.inf, np.inf)
    groups, coarse = integral.density.counts.sum(), likelihood
    for count, rule in (g for g in grids(integral.density) if len(g[1]) > len(integral.rule or ())):
        fine = likelihood.under(rule)
        error = _between(coarse, fine, _climb(peak))
        if error.is_within(settled) and coarse is not likelihood:
            likelihood, peak = coarse, climbed(coarse, peak)
            error = _between(coarse, fine, _climb(peak))
        if error.is_within(settled) and _integral(likelihood).rule:
            return likelihood, peak
        coarse = fine
        is_misled = not abs(fine.value(_climb(peak).x) - _climb(peak).value) < _MISLEADING * groups
        if count > 5 and searches < 2 and (is_misled or _climb(peak).outcome != "converged"):
            likelihood, peak, searches = fine, search(fine), searches + 1
        elif count > 5 and (
            peak.loglik == np.inf or (searches and _climb(peak).outcome == "stopped")
        ):
            return likelihood, peak
    if coarse is not likelihood:
        likelihood, peak = coarse, climbed(coarse, peak)
    return likelihood, _with_error(peak, error, "The last two grids differ by {}.")


def _by_sampling[L: ModelLikelihood](
    laplace: L, peak: Peak, rng: np.random.Generator
) -> tuple[L, Peak]:
    """Draw nodes at the peak, and climb under them, until they suit the new peak too."""
    modes, likelihood, first = _integral(laplace).modes, laplace, peak
    cells = modes.density.cells + len(modes.density.groups)
    most = _draws(_MOST_CELLS / cells, least=32)
    count, measured, noise = min(_draws(_CHEAP / 4 / cells), most), None, Error(np.inf, np.inf)
    for _ in range(6):
        if peak.loglik == np.inf or (mode := modes.at(_climb(peak).x)) is None:
            return likelihood, peak
        drawn = sample(modes.density, mode, count, rng)
        likelihood = laplace.under(drawn.rule)
        if not np.isfinite(likelihood.value(mode.x)):
            return laplace, _with_error(first, noise, "")
        if peak is first:
            measured = _between(laplace, likelihood, _climb(peak))
            if measured.is_within(_TOLERATED):
                noise = _noise(likelihood, peak, drawn.variance)
                if (error := Error(*np.add(measured, noise))).is_within(
                    _TOLERATED
                ) and drawn.is_mixed:
                    words = "By importance sampling, its error is at most {}."
                    return laplace, _with_error(peak, error, words)
        peak = climbed(likelihood, peak)
        if (mode := modes.at(_climb(peak).x)) is None:
            return likelihood, peak
        unequal = weights_variance(_integral(likelihood).weigh(mode)[1], modes.density.counts)
        noise = _noise(likelihood, peak, drawn.variance + unequal)
        # Draws that were made elsewhere may have few that count here.
        if not drawn.is_mixed or unequal * count > 3 * np.sum(modes.density.counts[:-1] ** 2):
            noise = Error(*np.maximum(noise, _moved(first, peak)))
            continue
        limit = most if noise.shift > _TOLERATED.shift else min(_draws(_CHEAP / cells), most)
        if noise.is_within(_WANTED) or count >= limit:
            break
        count = min(4 * count, limit)
    words = f"Laplace's method alone was off by {measured}. The correction is within {{}}."
    return likelihood, _with_error(peak, noise, words)


def _draws(wanted: float, least: int = _DRAWS[0]) -> int:
    return int(np.clip(2 ** np.floor(np.log2(wanted)), least, _DRAWS[1]))


def _between(coarse: ModelLikelihood, fine: ModelLikelihood, climb: Climb) -> Error:
    (low, rough), (high, better) = coarse.gradient(climb.x), fine.gradient(climb.x)
    return Error(_shift(climb.basis(fine.space), (better - rough)[None]), _size(high - low))


def _noise(likelihood: ModelLikelihood, peak: Peak, variance: float) -> Error:
    """Return twice the Monte Carlo standard errors."""
    integral, climb = _integral(likelihood), _climb(peak)
    mode = integral.modes.at(climb.x)
    assert mode is not None
    shift = _shift(climb.basis(likelihood.space), gradient_errors(integral, mode))
    return Error(2 * shift, 2 * _size(np.sqrt(max(variance, 0))))


def _moved(before: Peak, after: Peak) -> Error:
    old, new = _climb(before), _climb(after)
    shift = np.abs(new.x - old.x) / np.maximum(new.curvature.scale, old.curvature.scale)
    return Error(_size(shift.max(initial=0.0)), _size(new.value - old.value))


def _shift(axes: Array, slopes: Array) -> float:
    """Return the most that changes in the gradient, added in squares, move a coordinate."""
    errors = np.linalg.norm(axes, axis=1)
    moves = np.linalg.norm(slopes @ axes @ axes.T, axis=0)[errors > 0] / errors[errors > 0]
    return _size(moves.max(initial=0.0))


def _size(value: float) -> float:
    return float(abs(value)) if np.isfinite(value) else np.inf


def _with_error(peak: Peak, error: Error, words: str) -> Peak:
    """State the error, as a note or, if it is too large, as the reason for not converging."""
    if error.shift <= _TOLERATED.shift:
        return replace(peak, notes=(words.format(error), *peak.notes))
    if _climb(peak).outcome != "converged":
        return peak
    size = f"by {error}" if np.isfinite(error).all() else "by any amount"
    return replace(
        peak,
        doubt=(
            "Not converged: the integral over the random effects could not be made accurate, and "
            f"the fit may be off {size}. The effects are far from normal, given the data. Simplify "
            "them, or use pmmle.compare_bayes. integration='laplace' gives the plain approximation."
        ),
    )


def _rounded_up(value: float) -> str:
    """Write an error to two digits, and never as less than it is."""
    unit = 10 ** (np.floor(np.log10(max(value, 1e-3))) - 1)
    return f"{max(np.ceil(value / unit), 10) * unit:.2g}"
