"""The joint density of any graph, from PyTensor's products of its Hessian with vectors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from pmmle.core.arrays import Array
from pmmle.graph.backend.dependence import owners
from pmmle.graph.backend.derivatives import IMPOSSIBLE, Joint
from pmmle.graph.integrals.elimination import Elimination, TooDenseError
from pmmle.graph.integrals.joint import Conditional, JointDensity, add_by_group
from pmmle.graph.integrals.sparsity import find_pattern

# Seeds times cells: what one inner Hessian may cost. At the limit it takes several seconds.
_MOST_CELLS = 300_000_000


class ByProbes(JointDensity):
    """Finds the structure by probing at `x`, which must be in general position.

    `blocks` holds each variable's indices among the effects.
    """

    gradient_error = 1e-6

    def __init__(self, joint: Joint, x: Array, start: Array, blocks: list[Array]) -> None:
        self.joint, self.start, self.cells = joint, start, joint.work
        rng, probed = np.random.default_rng(0), _Probed(self, x)
        u = start + 0.1 * rng.normal(size=len(start))
        most = _MOST_CELLS // (joint.cells + len(u))
        if (
            pattern := find_pattern(lambda v: probed.products(u, v)[len(x) :], blocks, most)
        ) is None:
            raise TooDenseError
        self.pattern, self.passes = pattern, 6 + 3 * pattern.seeds.shape[1]
        pairs = pattern.rows, pattern.columns
        links = csr_array((np.ones(len(pattern.rows), bool), pairs), (len(u), len(u)))
        self.layout = Elimination.of(links)
        self.stored = self.layout.locate(*pairs)

        count, groups = connected_components(links, directed=False)
        step = rng.uniform(0.1, 0.2, len(u))
        found = owners(lambda on: probed.rows(u + on[:, groups] * step), np.arange(2), count)
        if found is None:  # A log density is already summed over the groups.
            count, groups, found = 1, 0 * groups, np.zeros(probed.rows(u[None]).size, int)
        self.groups, self.row_groups = groups.astype(np.int64), found % (count + 1)
        self.counts = np.ones(count + 1)
        self.is_quadratic = probed.is_quadratic(u)

    def given(self, x: Array) -> _Probed:
        return _Probed(self, x)

    def holds_at(self, x: Array, u: Array) -> bool:
        probed, pattern = self.given(x), self.pattern
        probe = np.random.default_rng(0).normal(size=(len(u), 1))
        products = probed.products(u, np.hstack([pattern.seeds, probe]))[len(x) :]
        matrix = csr_array((pattern.entries(products), (pattern.rows, pattern.columns)))
        misses = np.abs(matrix @ probe - products[:, -1:]) > 1e-6 * (abs(matrix) @ np.abs(probe))
        return not misses.any() and (not self.is_quadratic or probed.is_quadratic(u))


@dataclass(frozen=True)
class _Probed(Conditional):
    density: ByProbes
    x: Array

    def products(self, u: Array, directions: Array) -> Array:
        """Multiply minus the whole Hessian by columns that move only the effects."""
        joint = self.density.joint
        assert joint.derivatives.information is not None
        padded = np.vstack([np.zeros((len(self.x), directions.shape[1])), directions])
        return joint.run_stacked(joint.derivatives.information, np.append(self.x, u), padded)[0]

    def rows(self, nodes: Array) -> Array:
        joint = self.density.joint
        points = (np.append(self.x, u) for u in nodes)
        return np.array(
            [np.concatenate(joint.run(joint.derivatives.rows, p)) for p in points], float
        )

    def is_quadratic(self, u: Array) -> bool:
        step = np.random.default_rng(1).normal(size=len(u))
        before, after = self.ascent(np.array([u, u + step]))[1]
        expected = self.products(u, step[:, None])[len(self.x) :, 0]
        slack = 1e-9 * np.abs(expected).max() + 1e-13 * np.abs(before).max()
        return bool(np.allclose(before - after, expected, rtol=0, atol=slack))

    def values(self, nodes: Array) -> Array:
        totals = np.zeros((len(nodes), len(self.density.counts)))
        for node, total in zip(nodes[:, None], totals[:, None], strict=True):
            try:
                add_by_group(self.density.row_groups, self.rows(node), total)
            except IMPOSSIBLE:
                total[...] = -np.inf
        return totals

    def ascent(self, nodes: Array) -> tuple[Array, Array]:
        values = self.values(nodes)
        return values, self.pull_values(nodes, np.isfinite(values) * 1.0)[1]

    def newton(self, node: Array) -> tuple[Array, Array, Array]:
        density, (values, slopes) = self.density, self.ascent(node)
        matrix = density.layout.zeros()
        if np.isfinite(values).all():
            products = self.products(node[0], density.pattern.seeds)[len(self.x) :]
            matrix[density.stored] = density.pattern.entries(products)
        return values, slopes, matrix

    def pull_values(self, nodes: Array, weights: Array) -> tuple[Array, Array]:
        joint, size = self.density.joint, len(self.x)
        slopes = np.zeros((len(nodes), size + nodes.shape[1]))
        for place in np.flatnonzero(weights[:, :-1].any(axis=1)):
            point, own = np.append(self.x, nodes[place]), weights[place, self.density.row_groups]
            [slopes[place]] = joint.run(joint.derivatives.weighted, point, own)
        return slopes[:, :size].sum(axis=0), slopes[:, size:]

    def pull_information(self, node: Array, weights: Array, units: Array) -> tuple[Array, Array]:
        """Take a third derivative along each seed and some way, as the change in a product."""
        density, pattern, [u] = self.density, self.density.pattern, node
        halves = weights[density.stored] / np.where(pattern.rows == pattern.columns, 1, 2)
        total = np.zeros(len(self.x) + len(u))
        for seed, way in zip(pattern.seeds.T, pattern.weights(halves).T, strict=True):
            if longest := np.abs(way / units).max():
                length = (1.0 if density.is_quadratic else 3e-4) / longest
                ahead, behind = (
                    self.products(u + k * length * way, seed[:, None]) for k in (1, -1)
                )
                total += (ahead - behind)[:, 0] / (2 * length)
        return total[: len(self.x)], total[None, len(self.x) :]

    def pull_ascent(self, node: Array, weights: Array) -> Array:
        return -self.products(node[0], weights.T)[: len(self.x), 0]

    def largest_log_gamma(self, node: Array) -> float:
        return self.density.joint.largest_log_gamma(np.append(self.x, node))
