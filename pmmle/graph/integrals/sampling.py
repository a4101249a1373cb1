"""Nodes drawn from the effects' posterior, by importance sampling from the normal approximation.

Where that approximation is too far off for one step, the draws pass through densities in between
(sequential Monte Carlo), and Hamiltonian moves keep them apart. Each group is sampled by itself.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pmmle.core.arrays import Array
from pmmle.graph.integrals.joint import JointDensity
from pmmle.graph.integrals.mode import Mode
from pmmle.graph.integrals.rule import Integral, Rule, log_ratios, log_total

# The share of the draws that must stay effective in each step.
_EFFECTIVE = 0.5
_MOST_STEPS, _MOST_MOVES, _MOST_LEAPS = 100, 8, 16
# Moves go on until the draws keep no more than this correlation with where they were.
_MIXED = 0.4
#: The Monte Carlo error of the gradient is read off this many batches of the draws.
BATCHES = 8


@dataclass(frozen=True)
class Sample:
    """A rule, the Monte Carlo variance of its log integral, and whether the moves mixed well."""

    rule: Rule
    variance: float
    is_mixed: bool


@dataclass(frozen=True)
class _Draws:
    """Normal scores, with each group's `log_ratios`, and their slopes if these are known."""

    scores: Array
    ratios: Array
    slopes: Array


def sample(density: JointDensity, mode: Mode, count: int, rng: np.random.Generator) -> Sample:
    """Draw `count` nodes, a multiple of twice `BATCHES`."""
    mover = _Mover(density, mode, rng)
    # Opposite scores cancel most of what skewness adds to the error.
    half = rng.standard_normal((count // 2, 1, len(density.groups)))
    scores = np.concatenate([half, -half], axis=1).reshape(count, -1)
    values = mode.conditional.values(mode.node + mode.factor.colour(scores))
    draws = _Draws(scores, mover.ratios(scores, values), scores[:0])
    power, gains, variance, is_mixed = 0.0, np.zeros(len(density.counts)), 0.0, True
    for turn in range(_MOST_STEPS):
        step = 1 - power if turn == _MOST_STEPS - 1 else _longest_step(draws.ratios, 1 - power)
        shares = np.exp(step * draws.ratios - (total := log_total(step * draws.ratios)))
        variance += weights_variance(shares, density.counts, paired=not turn)
        if step == 1 - power:
            break
        power, gains = power + step, gains + total - np.log(count)
        draws, has_mixed = mover.moved(_resampled(density, draws, shares, rng), power)
        is_mixed &= has_mixed
    is_possible = draws.ratios > -np.inf
    logs = np.where(
        is_possible,
        gains - np.log(count) - power * draws.ratios,
        -np.inf if power else -np.log(count),
    )
    return Sample(Rule(draws.scores, logs, is_grid=False), variance, is_mixed)


def weights_variance(shares: Array, counts: Array, paired: bool = False) -> float:
    """Return the variance that unequal weights give the log integral."""
    shares = shares[::2] + shares[1::2] if paired else shares
    return float(counts**2 @ ((shares**2).sum(axis=0) - 1 / len(shares)))


def gradient_errors(integral: Integral, mode: Mode) -> Array:
    """Return vectors whose outer products add up to the Monte Carlo covariance of the gradient."""
    shares, found = integral.weigh(mode)[1], []
    for rows in np.split(np.arange(len(shares)), BATCHES):
        own = np.zeros_like(shares)
        own[rows] = shares[rows] + 1e-300 * (shares[rows] > 0)
        found.append(integral.slopes(mode, own / own.sum(axis=0)))
    return np.asarray((found - np.mean(found, axis=0)) / np.sqrt(BATCHES * (BATCHES - 1)))


def _longest_step(ratios: Array, most: float) -> float:
    step = most
    while step > 1e-3 * most:
        shares = np.exp(step * ratios - log_total(step * ratios))
        possible = (ratios > -np.inf).sum(axis=0)
        # Among many groups, a few have a heavy draw by chance.
        if np.quantile(1 / (shares**2).sum(axis=0) / possible, 0.02, method="lower") > _EFFECTIVE:
            break
        step *= 0.7
    return step


def _resampled(
    density: JointDensity, draws: _Draws, shares: Array, rng: np.random.Generator
) -> _Draws:
    """Copy each group's draws in proportion to their shares. Copies stay beside one another."""
    count, groups = shares.shape
    marks = (np.arange(count)[:, None] + rng.random(groups)) / count + np.arange(groups)
    ends = np.nan_to_num(shares, nan=1 / count).ravel(order="F").cumsum()
    chosen = (np.searchsorted(ends, marks) - count * np.arange(groups)).clip(0, count - 1)

    def copied(values: Array, columns: Array | slice) -> Array:
        return np.take_along_axis(values, chosen[:, columns], axis=0) if len(values) else values

    return _Draws(
        copied(draws.scores, density.groups),
        copied(draws.ratios, slice(None)),
        copied(draws.slopes, density.groups),
    )


class _Mover:
    """Hamiltonian moves. A quarter turn of the normal part is exact, and forgets its start."""

    def __init__(self, density: JointDensity, mode: Mode, rng: np.random.Generator) -> None:
        self.density, self.mode, self.rng, self.leaps = density, mode, rng, 2

    def ratios(self, scores: Array, values: Array) -> Array:
        ratios = log_ratios(self.density, self.mode, scores, values)
        ratios[:, -1] = 0.0
        return ratios

    def at(self, scores: Array) -> _Draws:
        mode = self.mode
        values, slopes = mode.conditional.ascent(mode.node + mode.factor.colour(scores))
        slopes = mode.factor.whiten(np.nan_to_num(slopes, posinf=0.0, neginf=0.0))
        return _Draws(scores, self.ratios(scores, values), slopes + scores)

    def moved(self, draws: _Draws, power: float) -> tuple[_Draws, bool]:
        draws = draws if len(draws.slopes) else self.at(draws.scores)
        before = draws.scores - draws.scores.mean(axis=0)
        for _ in range(_MOST_MOVES):
            draws, accepted = self._move(draws, power)
            self.leaps = min(2 * self.leaps, _MOST_LEAPS) if accepted < 0.55 else self.leaps
            after = draws.scores - draws.scores.mean(axis=0)
            if np.vdot(before, after) < _MIXED * np.vdot(after, after):
                return draws, True
        return draws, False

    def _move(self, draws: _Draws, power: float) -> tuple[_Draws, float]:
        density, angle = self.density, np.pi / 2 / self.leaps * self.rng.uniform(0.9, 1.1)
        speeds = self.rng.standard_normal(draws.scores.shape)

        def log_density(draws: _Draws, speeds: Array) -> Array:
            return power * draws.ratios - density.by_group(draws.scores**2 + speeds**2) / 2

        new, before = draws, log_density(draws, speeds)
        for _ in range(self.leaps):
            speeds = speeds + power * angle / 2 * new.slopes
            scores = new.scores * np.cos(angle) + speeds * np.sin(angle)
            speeds = speeds * np.cos(angle) - new.scores * np.sin(angle)
            new = self.at(scores)
            speeds = speeds + power * angle / 2 * new.slopes
        accepted = log_density(new, speeds) - before > -self.rng.exponential(size=before.shape)
        each = accepted[:, density.groups]
        return replace(
            new,
            scores=np.where(each, new.scores, draws.scores),
            ratios=np.where(accepted, new.ratios, draws.ratios),
            slopes=np.where(each, new.slopes, draws.slopes),
        ), float(each.mean())
