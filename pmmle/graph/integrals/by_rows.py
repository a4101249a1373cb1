"""The joint density of a model with linear predictors. Its information is built directly."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from pmmle.core.arrays import Array
from pmmle.graph.backend.derivatives import IMPOSSIBLE, Joint
from pmmle.graph.integrals.elimination import Elimination
from pmmle.graph.integrals.joint import Conditional, JointDensity, add_by_group
from pmmle.graph.integrals.rows import RowsAt, RowsGiven, derivatives_of
from pmmle.graph.predictors.design import RowDensity
from pmmle.graph.predictors.expression import NoStructureError
from pmmle.graph.predictors.formula import BLOCK
from pmmle.graph.predictors.reading import Structure

# With more products of two loadings than this, probing the graph is quicker.
_MOST_PAIRS = 300_000_000
# Groups are merged if no more than this share of the rows then remains.
_WORTH_MERGING = 0.8


class ByRows(JointDensity):
    """`joint` runs the coefficients' graphs. Raises `NoStructureError` if probes are quicker."""

    passes, gradient_error = 8, 1e-8

    def __init__(self, structure: Structure, joint: Joint, start: Array) -> None:
        self.structure, self.joint, self.start = structure, joint, start
        self.is_quadratic = all(derivatives_of(rows).is_quadratic for rows in structure.rows)
        pairs = [
            (rows.predictors[a].effects, rows.predictors[b].effects)
            for rows in structure.rows
            for a, b in derivatives_of(rows).second
            if a.key <= b.key
        ]
        products = sum(max(a.size * len(b), b.size * len(a)) for a, b in pairs)
        if products > _MOST_PAIRS:
            raise NoStructureError
        links = csr_array((len(start), len(start)), dtype=bool)
        for pair in pairs:
            links += _meeting(*pair, len(start))
        self.layout = layout = Elimination.of(links)
        self.cells = sum(rows.count for rows in structure.rows) + products / 50
        self.places = [
            {name: layout.place[each.effects] for name, each in rows.predictors.items()}
            for rows in structure.rows
        ]

        # A row is of one group, even if it adds up separate functions of its effects.
        slots = [[p.effects for p in r.predictors.values() if p.loadings] for r in structure.rows]
        for own in slots:
            for effects in own[1:]:
                links += _meeting(own[0][:1], effects, len(start))
        count, groups = connected_components(links, directed=False)
        self.groups, self.counts = groups.astype(np.int64), np.ones(count + 1)
        self.row_groups = [
            np.full(rows.count, self.groups[own[0][0]] if own else count)
            for rows, own in zip(structure.rows, slots, strict=True)
        ]

    def given(self, x: Array) -> _Given:
        return _Given(self, x)

    def distinct(self, x: Array) -> JointDensity:
        _, first, kinds, counts = np.unique(
            self._digests(x), return_index=True, return_inverse=True, return_counts=True
        )
        chosen = np.isin(np.arange(len(self.sizes)), first)
        if np.append(chosen, True)[np.concatenate(self.row_groups)].mean() > _WORTH_MERGING:
            return self
        merged = self.of_groups(chosen)
        leaders = np.unique(self.groups, return_index=True)[1][first]
        own = merged.groups[(chosen[self.groups].cumsum() - 1)[leaders]]
        merged.counts[own], merged.whole = counts, self
        members = np.argsort(merged.groups, kind="stable")
        merged.copies = members[
            (merged.sizes.cumsum() - merged.sizes)[own[kinds[self.groups]]] + self.ranks
        ]
        return merged

    def of_groups(self, chosen: Array) -> ByRows:
        """Keep the masked groups, and the rows of no group."""
        is_kept, kept = chosen[self.groups], []
        numbers = is_kept.cumsum() - 1
        for rows, groups in zip(self.structure.rows, self.row_groups, strict=True):
            own = rows.take(np.flatnonzero(np.append(chosen, True)[groups]))
            renumbered = {
                n: replace(p, effects=numbers[p.effects]) for n, p in own.predictors.items()
            }
            kept += [replace(own, predictors=renumbered)] if own.count else []
        return ByRows(self.structure._replace(rows=kept), self.joint, self.start[is_kept])

    def _digests(self, x: Array) -> Array:
        """Hash each group's rows, in any order, by their values at arbitrary coefficients."""
        [actual] = self.joint.run(self.structure.coefficients.values, x)
        coefficients = np.random.default_rng(0).uniform(1, 2, len(actual))
        digests = np.zeros(len(self.counts), np.uint64)
        for place, (rows, groups) in enumerate(
            zip(self.structure.rows, self.row_groups, strict=True)
        ):
            hashes = np.full(rows.count, place + 1, np.uint64)
            for values in _contents(rows, coefficients, self.ranks):
                hashes = _mixed(hashes ^ np.asarray(values, float).view(np.uint64))
            np.add.at(digests, groups, hashes)
        return digests[:-1]


def _meeting(one: Array, other: Array, size: int) -> csr_array:
    """Mark the pairs of effects, one from each predictor, that meet in a row."""
    if 1 in (one.shape[1], other.shape[1]):
        one, other = np.unique(one)[:, None], np.unique(other)[:, None]
    if len(one) == len(other) == 1:
        return csr_array((np.ones(one.size, bool), (one[0], other[0])), (size, size))
    left, right = (
        csr_array(
            (np.ones(each.size, bool), each.T.ravel(), np.arange(0, each.size + 1, len(each))),
            (each.shape[1], size),
        )
        for each in (one, other)
    )
    return csr_array(left.T @ right)


def _contents(rows: RowDensity, coefficients: Array, ranks: Array) -> Iterator[Array]:
    yield from rows.columns.values()
    for predictor in rows.predictors.values():
        yield from ranks[predictor.effects]
        for design in predictor.fixed, *predictor.loadings:
            if not design.is_shared:
                yield from (design.offset, design.times(coefficients))


def _mixed(bits: Array) -> Array:
    for factor in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(factor)
    return np.asarray(bits ^ (bits >> np.uint64(29)))


class _Given(Conditional):
    def __init__(self, density: ByRows, x: Array) -> None:
        self.density, self.x = density, x
        try:
            [self.coefficients] = density.joint.run(density.structure.coefficients.values, x)
        except IMPOSSIBLE:
            self.rows = []
        else:
            pairs = zip(density.structure.rows, density.places, strict=True)
            self.rows = [RowsGiven(rows, places, self.coefficients) for rows, places in pairs]

    def _each(self, nodes: Array) -> Iterator[tuple[slice, RowsAt, Array]]:
        """Yield each set of rows at a few nodes at a time, with the rows' groups."""
        nodes = np.ascontiguousarray(nodes)
        for rows, groups in zip(self.rows, self.density.row_groups, strict=False):
            step = max(BLOCK // len(groups), 1)
            for few in (slice(first, first + step) for first in range(0, len(nodes), step)):
                yield few, rows.at(nodes[few]), groups

    def _totals(self, nodes: Array) -> Array:
        return np.full((len(nodes), len(self.density.counts)), 0.0 if self.rows else -np.inf)

    def values(self, nodes: Array) -> Array:
        totals = self._totals(nodes)
        for few, rows, groups in self._each(nodes):
            add_by_group(groups, rows.compute(rows.given.rows.function)[0], totals[few])
        return totals

    def ascent(self, nodes: Array, matrix: Array | None = None) -> tuple[Array, Array]:
        totals, slopes = self._totals(nodes), np.zeros(nodes.shape)
        layout = self.density.layout
        for few, rows, groups in self._each(nodes):
            add_by_group(groups, rows.ascent(slopes[few], layout, matrix), totals[few])
        return totals, slopes

    def newton(self, node: Array) -> tuple[Array, Array, Array]:
        matrix = self.density.layout.zeros()
        return *self.ascent(node, matrix), matrix

    def pull_values(self, nodes: Array, weights: Array) -> tuple[Array, Array]:
        pulled, slopes = np.zeros(len(self.coefficients)), np.zeros(nodes.shape)
        for few, rows, groups in self._each(nodes):
            rows.pull_values(weights[few].take(groups, axis=1), pulled, slopes[few])
        return pulled, slopes

    def pull_information(self, node: Array, weights: Array, units: Array) -> tuple[Array, Array]:
        pulled, slopes = np.zeros(len(self.coefficients)), np.zeros(node.shape)
        for _, rows, _ in self._each(node):
            rows.pull_information(self.density.layout, weights, pulled, slopes)
        return pulled, slopes

    def pull_ascent(self, node: Array, weights: Array) -> Array:
        pulled = np.zeros(len(self.coefficients))
        for _, rows, _ in self._each(node):
            rows.pull_ascent(weights, pulled)
        return pulled

    def in_x(self, pulled: Array) -> Array:
        density = self.density
        return density.joint.run(density.structure.coefficients.gradient, self.x, pulled)[0]
