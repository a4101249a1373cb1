"""The joint density of a model with linear predictors. Its information is built directly."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from pmmle.core.arrays import Array
from pmmle.graph.backend.derivatives import IMPOSSIBLE, Joint
from pmmle.graph.integrals.elimination import Elimination
from pmmle.graph.integrals.joint import Conditional, JointDensity, add_by_group
from pmmle.graph.integrals.rows import Block, RowsAt, RowsGiven, derivatives_of
from pmmle.graph.predictors.blocks import BLOCK, blocks_of, summed
from pmmle.graph.predictors.design import RowDensity
from pmmle.graph.predictors.expression import NoStructureError
from pmmle.graph.predictors.formula import log_gammas
from pmmle.graph.predictors.reading import Structure

# With more products of two loadings than this, probing the graph is quicker.
_MOST_PAIRS = 300_000_000
# Groups are merged if no more than this share of the rows then remains.
_WORTH_MERGING = 0.8
# A sample keeps this many groups, or levels of a factor.
_LEAST_LEVELS = 100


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
        self.layout = Elimination.of(links)
        self.cells = sum(rows.count for rows in structure.rows) + products / 50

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
        self.blocks = [
            Block(rows.take(block), groups[block], self.layout)
            for rows, groups in zip(structure.rows, self.row_groups, strict=True)
            for block in blocks_of(rows.count)
        ]

    def given(self, x: Array) -> GivenRows:
        return GivenRows(self, x)

    def distinct(self, x: Array) -> JointDensity:
        _, first, kinds, counts = np.unique(
            self._digests(x), return_index=True, return_inverse=True, return_counts=True
        )
        chosen = np.isin(np.arange(len(self.sizes)), first)
        if np.append(chosen, True)[np.concatenate(self.row_groups)].mean() > _WORTH_MERGING:
            return self
        merged = self.of_effects(chosen[self.groups])
        leaders = np.unique(self.groups, return_index=True)[1][first]
        own = merged.groups[(chosen[self.groups].cumsum() - 1)[leaders]]
        merged.counts[own], merged.whole = counts, self
        members = np.argsort(merged.groups, kind="stable")
        merged.copies = members[
            (merged.sizes.cumsum() - merged.sizes)[own[kinds[self.groups]]] + self.ranks
        ]
        return merged

    def of_effects(self, is_kept: Array) -> ByRows:
        """Keep the masked effects, and the rows that need no others."""
        numbers, kept = is_kept.cumsum() - 1, []
        for rows in self.structure.rows:
            is_whole = np.ones(rows.count, bool)
            for predictor in rows.predictors.values():
                is_whole &= is_kept[predictor.effects].all(axis=0)
            own = rows.take(np.flatnonzero(is_whole))
            renumbered = {
                n: replace(p, effects=numbers[p.effects]) for n, p in own.predictors.items()
            }
            kept += [replace(own, predictors=renumbered)] if own.count else []
        return ByRows(self.structure._replace(rows=kept), self.joint, self.start[is_kept])

    def sample(self, rows: int, rng: np.random.Generator) -> tuple[ByRows, float] | None:
        """Keep about so many rows, by choosing groups or else levels. Also return their share."""
        largest = max(self.structure.rows, key=lambda each: each.count)
        count = sum(each.count for each in self.structure.rows)
        if any(
            not any(p.loadings for p in r.predictors.values()) and r.count > rows
            for r in self.structure.rows
        ):
            return None
        share = max(rows / count, _LEAST_LEVELS / len(self.sizes))
        if share < 1:
            return self.of_effects((rng.random(len(self.sizes)) < share)[self.groups]), share
        # Crossed effects, each with a density of its own: those of each large factor are thinned.
        is_alone, is_kept, share = (
            np.zeros(len(self.start), bool),
            np.ones(len(self.start), bool),
            1.0,
        )
        for each in self.structure.rows:
            slots = [slot for p in each.predictors.values() for slot in p.effects]
            is_alone[slots[0] if len(slots) == 1 else []] = True
        factors = [
            np.flatnonzero(np.bincount(slot))
            for p in largest.predictors.values()
            for slot in p.effects
        ]
        factors = [levels for levels in factors if len(levels) > 2 * _LEAST_LEVELS]
        if not (is_alone.all() and factors):
            return None
        for levels in factors:
            own = min(max((rows / count) ** (1 / len(factors)), _LEAST_LEVELS / len(levels)), 1)
            is_kept[levels], share = rng.random(len(levels)) < own, share * own
        return self.of_effects(is_kept), share

    def _digests(self, x: Array) -> Array:
        """Hash each group's rows, in any order, by their values at arbitrary coefficients."""
        actual = self.structure.coefficients.at(self.joint, x)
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


class GivenRows(Conditional):
    """The blocks of rows at given parameters; none if these are impossible."""

    def __init__(self, density: ByRows, x: Array) -> None:
        self.density, self.x, self.rows = density, x, list[RowsGiven]()
        with suppress(*IMPOSSIBLE):
            self.coefficients = density.structure.coefficients.at(density.joint, x)
            self.rows = [RowsGiven(block, self.coefficients) for block in density.blocks]

    def _sums(
        self, add: Callable[..., None], nodes: Array, *shapes: tuple[int, ...]
    ) -> list[Array]:
        """Call ``add(rows, few, *totals)`` for each block, at a `few` of the nodes at a time."""
        nodes, parts = np.ascontiguousarray(nodes), []
        for rows in self.rows:
            step = max(BLOCK // len(rows.groups), 1)
            parts += [(rows, slice(first, first + step)) for first in range(0, len(nodes), step)]

        def add_part(part: tuple[RowsGiven, slice], *totals: Array) -> None:
            add(part[0].at(nodes[part[1]]), part[1], *totals)

        return summed(add_part, parts, self.density.cells * len(nodes), *shapes)

    def values(self, nodes: Array) -> Array:
        def add(rows: RowsAt, few: slice, totals: Array) -> None:
            add_by_group(rows.given.groups, rows.compute(rows.given.rows.function)[0], totals[few])

        [totals] = self._sums(add, nodes, (len(nodes), len(self.density.counts)))
        return totals if self.rows else totals - np.inf

    def _ascent(self, nodes: Array, *matrix: tuple[int]) -> list[Array]:
        def add(
            rows: RowsAt, few: slice, totals: Array, slopes: Array, matrix: Array | None = None
        ) -> None:
            values = rows.ascent(slopes[few], self.density.layout, matrix)
            add_by_group(rows.given.groups, values, totals[few])

        totals, *rest = self._sums(
            add, nodes, (len(nodes), len(self.density.counts)), nodes.shape, *matrix
        )
        return [totals if self.rows else totals - np.inf, *rest]

    def ascent(self, nodes: Array) -> tuple[Array, Array]:
        values, slopes = self._ascent(nodes)
        return values, slopes

    def newton(self, node: Array) -> tuple[Array, Array, Array]:
        values, slopes, matrix = self._ascent(node, (self.density.layout.size,))
        return values, slopes, matrix

    def pull_values(self, nodes: Array, weights: Array) -> tuple[Array, Array]:
        def add(rows: RowsAt, few: slice, pulled: Array, slopes: Array) -> None:
            rows.pull_values(weights[few], pulled, slopes[few])

        pulled, slopes = self._sums(add, nodes, self.coefficients.shape, nodes.shape)
        return pulled, slopes

    def pull_information(self, node: Array, weights: Array, units: Array) -> tuple[Array, Array]:
        def add(rows: RowsAt, _: slice, pulled: Array, slopes: Array) -> None:
            rows.pull_information(self.density.layout, weights, pulled, slopes)

        pulled, slopes = self._sums(add, node, self.coefficients.shape, node.shape)
        return pulled, slopes

    def pull_ascent(self, node: Array, weights: Array) -> Array:
        def add(rows: RowsAt, _: slice, pulled: Array) -> None:
            rows.pull_ascent(weights, pulled)

        return self._sums(add, node, self.coefficients.shape)[0]

    def largest_log_gamma(self, node: Array) -> float:
        own = (rows for rows in self.rows if log_gammas(rows.rows.function))
        found = (rows.at(node).compute(*log_gammas(rows.rows.function)) for rows in own)
        return max((values.max() for each in found for values in each), default=0.0)

    def in_x(self, pulled: Array) -> Array:
        density = self.density
        return density.structure.coefficients.pull(density.joint, self.x, pulled)
