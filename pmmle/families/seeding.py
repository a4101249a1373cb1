"""Where EM starts: first clusterings of several kinds, or the user's own values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmmle.data import Block, Data, Rows
from pmmle.data.compiled import SUMS, kernel
from pmmle.errors import InputError, unknown_name
from pmmle.families.bound import BoundFamily, share_out
from pmmle.families.em import Chart, maximise
from pmmle.families.passes import summarise
from pmmle.likelihood import Array, Values

# Each fresh start's kind, in turn: tries for each centre (0: any row), the most steps of k-means,
# and the share of each row that is spread over all components at random. No one kind suits all data.
KINDS = np.array([(5, 8, 0), (1, 0, 0.02), (3, 3, 0), (0, 0, 0.02), (2, 2, 0.1), (0, 0, 0.3)])

# EM recovers only slowly from a probability of 0, so discrete starts are always a little blurred.
LEAST_BLUR = 0.02


@dataclass(frozen=True)
class Seeder:
    """Makes starts on a sample, whose rows lie at `points` (features × rows)."""

    chart: Chart
    sample: Rows
    block: Block
    points: Array

    @classmethod
    def on(cls, chart: Chart, sample: Rows, rng: np.random.Generator) -> Seeder:
        block = sample.block()
        points = np.ascontiguousarray(chart.bound.density.embed(block, rng).T, dtype=float)
        return cls(chart, sample, block, points)

    def starts(self, kinds: Array, best: Array | None, rng: np.random.Generator) -> Array:
        """Return the roots of fresh starts by their numbers, then of a move from `best` for each −1."""
        bound, fresh = self.chart.bound, kinds[kinds >= 0]
        shares = self._fresh(KINDS[fresh % len(KINDS)], rng)
        if best is not None and len(fresh) < len(kinds):
            shares = np.concatenate([shares, self._moves(best, len(kinds) - len(fresh), rng)])
        if bound.density.discrete:
            shares += LEAST_BLUR / bound.n_components
        shares *= self.block.weights
        stats = bound.density.statistics(self.block, shares)
        return self.chart.roots(maximise(bound, shares.sum(axis=-1), stats, None))

    def _fresh(self, kinds: Array, rng: np.random.Generator) -> Array:
        """Return memberships (starts × components × rows) from clusterings of these kinds."""
        count = self.chart.bound.n_components
        labels = cluster(self.points, self.block.weights, count, kinds[:, :2], rng)
        shares: Array = (labels[:, None] == np.arange(count)[:, None]).astype(float)
        for start in np.flatnonzero(kinds[:, 2]):
            shares[start] += rng.random(shares.shape[1:]) * (2 * kinds[start, 2] / count)
        return shares

    def _moves(self, best: Array, count: int, rng: np.random.Generator) -> Array:
        """Dissolve a component that is little missed, and use it to split one that fits badly."""
        params = self.chart.params(best)
        logs, ones = self.chart.bound.density.scorer(params)(self.block), np.ones(len(self.block))
        shares = logs.copy()
        share_out(shares, params["w"], ones)
        loss = -np.log(np.maximum(1 - shares, 1e-12)) @ self.block.weights
        loss += self.sample.n_obs * np.log1p(-params["w"])
        sides, gain = self._halves(shares, rng)
        victims, targets = np.argsort(loss), np.argsort(-gain)
        moves = np.empty((count, *shares.shape))
        for move in moves:
            # Mostly the first in each ranking, but any is possible.
            first, second = rng.geometric(min(0.5, 2 / (1 + count**0.5 + count / 4)), 2) - 1
            victim = victims[first % len(victims)]
            target = targets[targets != victim][second % (len(targets) - 1)]
            move[:] = logs
            share_out(move, np.where(np.arange(len(move)) == victim, 0.0, params["w"]), ones)
            move[victim] = move[target] * sides[target]
            move[target] -= move[victim]
        return moves

    def _halves(self, shares: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Cut each component in two. Return each row's side, and the rise in log-likelihood."""
        density, mass = self.chart.bound.density, shares * self.block.weights
        sides = rng.random(shares.shape) < 0.5
        for k, own in enumerate(shares):
            if len(rows := np.flatnonzero(own > 0.01)):
                points = np.ascontiguousarray(self.points[:, rows])
                sides[k, rows] = cluster(points, mass[k, rows], 2, np.array([[2, 4]]), rng)[0]
        parts = np.stack([mass * sides, mass * ~sides, mass])
        stats, counts = density.statistics(self.block, parts), parts.sum(axis=-1)
        fits = density.loglik(stats, density.estimate(stats)) + counts * np.log(counts / counts[2])
        gain = fits[0] + fits[1] - fits[2]
        return sides, np.where(np.isfinite(gain), gain, -np.inf)


def cluster(
    points: Array, weights: Array, count: int, plans: Array, rng: np.random.Generator
) -> Array:
    """Label the rows once for each plan: the tries for each centre, and the steps of k-means."""
    labels = np.zeros((len(plans), len(weights)), dtype=np.int64)
    chances = rng.random((len(plans), count, int(KINDS[:, 0].max())))
    work, centres = np.empty((2, len(weights))), np.empty((count, len(points)))
    _cluster(
        points, weights, np.array(plans.T, np.int64, order="C"), chances, labels, centres, work
    )
    return labels


@kernel("f8[2], f8[1], i8[2], f8[3], i8[2]!, f8[2]!, f8[2]!", SUMS)
def _cluster(
    points: Array,
    weights: Array,
    plan: Array,
    chances: Array,
    labels: Array,
    centres: Array,
    work: Array,
) -> None:
    """Label the rows for each start by greedy k-means++ and steps of k-means, as `plan` says."""
    width, size = points.shape
    nearest, gaps = work[0], work[1]
    for s in range(len(labels)):
        label, tries = labels[s], plan[0, s]
        scatter = np.inf
        for sweep in range(plan[1, s] + 1):
            for i in range(size):
                nearest[i] = 1e300
            for k in range(len(centres)):
                # The first sweep draws candidates for the centre; a last round settles on one.
                rounds = tries if sweep == 0 and k > 0 and tries > 1 else 0
                best, lowest = 0, np.inf
                for attempt in range(rounds + 1):
                    if sweep == 0:
                        row = best
                        if attempt < rounds or rounds == 0:
                            total = 0.0
                            for i in range(size):
                                far = nearest[i] if k > 0 and tries > 0 else 1.0 * (nearest[i] > 0)
                                total += weights[i] * far
                                gaps[i] = total
                            row = 0
                            while row < size - 1 and gaps[row] <= total * chances[s, k, attempt]:
                                row += 1
                        for j in range(width):
                            centres[k, j] = points[j, row]
                    for i in range(size):
                        gaps[i] = 0.0
                    for j in range(width):
                        centre = centres[k, j]
                        for i in range(size):
                            gaps[i] += (points[j, i] - centre) * (points[j, i] - centre)
                    if attempt < rounds:
                        total = 0.0
                        for i in range(size):
                            total += weights[i] * (gaps[i] if gaps[i] < nearest[i] else nearest[i])
                        if total < lowest:
                            best, lowest = row, total
                for i in range(size):
                    label[i] = k if gaps[i] < nearest[i] else label[i]
                    nearest[i] = gaps[i] if gaps[i] < nearest[i] else nearest[i]
            before, scatter = scatter, 0.0
            for i in range(size):
                scatter += weights[i] * nearest[i]
            if sweep == plan[1, s] or scatter > 0.995 * before:
                break
            for k in range(len(centres)):
                mass = 0.0
                for i in range(size):
                    gaps[i] = weights[i] * (label[i] == k)
                    mass += gaps[i]
                for j in range(width if mass > 0 else 0):
                    total = 0.0
                    for i in range(size):
                        total += gaps[i] * points[j, i]
                    centres[k, j] = total / mass


def pooled(bound: BoundFamily, data: Data) -> Values:
    """Return equal components, each the (rough, if cells need filling) fit of all the rows."""
    stats = summarise(bound.density, data).statistics[None]
    w = np.full(bound.n_components, 1 / bound.n_components)
    return bound.complete({"w": w} | bound.density.estimate(stats))


def given_start(bound: BoundFamily, data: Data, initvals: Mapping[Any, Any]) -> Values:
    """Check the user's start. What it leaves out is the same in every component."""
    if not isinstance(initvals, Mapping):
        raise InputError(f"initvals must be a dict by parameter name, not {initvals!r:.80}.")
    free = {each.name: each for each in ([bound.weights] if bound.mixed else []) + bound.free}
    known = {each.name for each in bound.density.parameters} - set(free)
    lead = (bound.n_components,) if bound.mixed else ()
    params = {}
    for name, value in initvals.items():
        if name not in free and name not in known:
            raise unknown_name("initvals", name, free)
        if name in free:
            params[name] = free[name].accept(value, () if name == "w" else lead)
        if name in bound.shared and name in free and np.ptp(params[name], axis=0).any():
            raise InputError(f"{name} is shared, so initvals must give all components one value.")
    params.setdefault("w", np.full(bound.n_components, 1 / bound.n_components))
    return bound.complete(params if set(free) <= set(params) else pooled(bound, data) | params)
