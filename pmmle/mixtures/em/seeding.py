"""Where EM starts: first clusterings of several kinds, or the user's own values."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError, unknown_name
from pmmle.data import Block, Data, Rows
from pmmle.data.compiled import SUMS, kernel
from pmmle.families.base.linear import times_log
from pmmle.families.base.passes import summarise
from pmmle.mixtures.bound import BoundFamily, share_out
from pmmle.mixtures.em.step import EM, maximise

# Each fresh start's kind, in turn: tries for each centre (0: any row), the most steps of k-means,
# and the share of each row that is spread over all components at random. No kind suits all data.
KINDS = np.array([(5, 8, 0), (1, 0, 0.02), (3, 3, 0), (0, 0, 0.02), (2, 2, 0.1), (0, 0, 0.3)])

# EM recovers only slowly from a probability of 0, so discrete starts are always a little blurred.
LEAST_BLUR = 0.02

# What each row of a normal loses when it is cut in two, and EM wins back: log 2 + ½ log(1 − 2/π).
CUT = 0.187


@dataclass(frozen=True)
class Seeder:
    """Makes starts on a sample, whose rows lie at `points` (features × rows)."""

    em: EM
    sample: Rows
    block: Block
    points: Array

    @classmethod
    def on(cls, em: EM, sample: Rows, rng: np.random.Generator) -> Seeder:
        block = sample.block()
        points = np.ascontiguousarray(em.bound.density.embed(block, rng).T, dtype=float)
        return cls(em, sample, block, points)

    def starts(self, kinds: Array, best: Array | None, rng: np.random.Generator) -> Array:
        """Return the roots of fresh starts, by number, then of a move from `best` for each −1."""
        bound, fresh = self.em.bound, kinds[kinds >= 0]
        shares = self._fresh(KINDS[fresh % len(KINDS)], rng)
        if best is not None and len(fresh) < len(kinds):
            shares = np.concatenate([shares, self._moves(best, len(kinds) - len(fresh), rng)])
        if bound.density.discrete:
            shares += LEAST_BLUR / bound.n_components
        shares *= self.block.weights
        stats = bound.density.statistics(self.block, shares)
        return self.em.roots(maximise(bound, shares.sum(axis=-1), stats, None))

    def _fresh(self, kinds: Array, rng: np.random.Generator) -> Array:
        """Return memberships (starts × components × rows) from clusterings of these kinds."""
        count = self.em.bound.n_components
        # Where EM's steps are costly or many, every kind takes some of k-means first.
        plans = kinds[:, :2] + [0, min(self.em.size // len(self.points) // 3 + count // 6, 10)]
        labels = cluster(self.points, self.block.weights, count, plans, rng)
        shares: Array = (labels[:, None] == np.arange(count)[:, None]).astype(float)
        for start in np.flatnonzero(kinds[:, 2]):
            shares[start] += rng.random(shares.shape[1:]) * (2 * kinds[start, 2] / count)
        return shares

    def _moves(self, best: Array, count: int, rng: np.random.Generator) -> Array:
        """Merge neighbours that one could replace, and use those freed to split bad fits."""
        params = self.em.params(best)
        logs, ones = self.em.bound.density.scorer(params)(self.block), np.ones(len(self.block))
        share_out(shares := logs.copy(), params["w"], ones)
        mass = shares * self.block.weights
        overlap = mass @ shares.T
        overlap /= np.sqrt(np.outer(overlap.diagonal(), overlap.diagonal()))
        neighbour = np.nan_to_num(overlap - 2 * np.eye(len(shares))).argmax(axis=1)
        sides = self._sides(shares, rng)

        own, pair = self._fit(mass), mass + mass[neighbour]
        doubt = -(times_log(mass, mass / pair) + times_log(pair - mass, 1 - mass / pair)).sum(
            axis=1
        )
        loss = own + own[neighbour] + doubt - self._fit(pair)
        gain = self._fit(mass * sides) + self._fit(mass * ~sides) - own + CUT * mass.sum(axis=1)
        loss, gain = (
            np.where(np.isfinite(loss), loss, -np.inf),
            np.where(np.isfinite(gain), gain, -np.inf),
        )

        moves = np.repeat(shares[None], count, axis=0)
        for number, move in enumerate(moves):
            # The first move keeps near the top of both rankings, and the others roam.
            skips = (rng.geometric(0.2 if number else 0.6, 2) - 1) % len(loss)
            victims, targets = _swaps(loss, gain, neighbour, skips)
            if self.em.bound.density.discrete:  # Many components may border on one.
                move[:], kept = logs, ~np.isin(np.arange(len(logs)), victims)
                share_out(move, params["w"] * kept, ones)
            move[neighbour[victims]] += move[victims]
            move[victims] = move[targets] * sides[targets]
            move[targets] -= move[victims]
        return moves

    def _sides(self, shares: Array, rng: np.random.Generator) -> Array:
        """Cut each component in two, and return the side that each row is on."""
        sides = rng.random(shares.shape) < 0.5
        for k, own in enumerate(shares):
            if len(rows := np.flatnonzero(own > 0.01)):
                points, mass = self.points.take(rows, axis=1), (own * self.block.weights)[rows]
                sides[k, rows] = cluster(points, mass, 2, np.array([[2, 4]]), rng)[0]
        return sides

    def _fit(self, mass: Array) -> Array:
        """Return the log-likelihood of a component fitted to each weighting, with its weight."""
        density, counts = self.em.bound.density, mass.sum(axis=1)
        stats = density.statistics(self.block, mass)
        return np.asarray(
            density.loglik(stats, density.estimate(stats)) + times_log(counts, counts)
        )


def _swaps(loss: Array, gain: Array, neighbour: Array, skips: Array) -> tuple[list[int], list[int]]:
    """Pair components to merge away with components to split: one by `skips`, more if they pay."""
    victims, targets = np.argsort(loss).tolist(), np.argsort(-gain).tolist()
    victims.insert(0, victims.pop(skips[0]))
    targets.insert(0, targets.pop(skips[1]))
    chosen: tuple[list[int], list[int]] = [], []
    taken: set[int] = set()
    for victim in victims:
        if taken & (pair := {victim, int(neighbour[victim])}):
            continue
        target = next((k for k in targets if k not in taken | pair), None)
        if target is None or (taken and gain[target] < loss[victim]):
            break
        taken |= {*pair, target}
        chosen[0].append(victim)
        chosen[1].append(target)
    return chosen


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
