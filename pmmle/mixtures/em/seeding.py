"""Where EM starts: first clusterings of several kinds, and moves from the best peak."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pmmle.core.arrays import Array
from pmmle.data import Block, Rows
from pmmle.families.densities.linear import times_log
from pmmle.mixtures.em.kmeans import cluster
from pmmle.mixtures.em.step import EM, estimate
from pmmle.mixtures.structures import bayes_in_place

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
        return self.em.roots(estimate(bound, shares.sum(axis=-1), stats))

    def _fresh(self, kinds: Array, rng: np.random.Generator) -> Array:
        """Return responsibilities (starts × components × rows) from clusterings of these kinds."""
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
        bayes_in_place(shares := logs.copy(), np.log(params["w"]), ones)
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
                bayes_in_place(move, np.log(params["w"] * kept), ones)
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
        params = density.estimate(stats := density.statistics(self.block, mass))
        stats = stats if density.sufficient else density.statistics(self.block, mass, params)
        return np.asarray(density.loglik(stats, params) + times_log(counts, counts))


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
