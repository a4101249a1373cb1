"""The matrix Z by which a predictor depends on the random effects, and its products."""

from typing import NamedTuple

import numpy as np

from pmmle.core.arrays import Array
from pmmle.data.compiled import kernel
from pmmle.graph.integrals.elimination import Elimination, stored_at


class Loadings(NamedTuple):
    """For each slot and row: an effect, its place in the elimination, and its loading.

    A single column stands for all the rows.
    """

    effects: Array
    places: Array
    values: Array

    def times(self, nodes: Array, fixed: Array | float = 0.0) -> Array:
        """Return ``fixed + Z u`` for each node."""
        result = np.empty((len(nodes), self.effects.shape[1]))
        result[...] = fixed
        _spread(self.effects, self.values, nodes, result)
        return result

    def collect(self, slopes: Array, totals: Array) -> None:
        """Add Z' times each node's `slopes` to its `totals`."""
        _collect(self.effects, self.values, self._by_column(slopes), totals)

    def pull(self, slopes: Array, nodes: Array, totals: Array) -> None:
        """Add to `totals` the slopes in the loadings, given those in ``Z u``."""
        _pull(self.effects, self._by_column(slopes), nodes, totals)

    def _by_column(self, slopes: Array) -> Array:
        return slopes if self.effects.shape[1] > 1 else slopes.sum(axis=1, keepdims=True)


def subtract_product(
    layout: Elimination, one: Loadings, weights: Array, other: Loadings, matrix: Array
) -> None:
    """Subtract the lower triangle of ``one' diag(weights) other`` from `matrix`."""
    if one.effects.shape[1] == other.effects.shape[1] == 1:
        weights = weights.sum(keepdims=True)
    _subtract(layout.starts, layout.rows, layout.dense, *one[1:], weights, *other[1:], matrix)


def sampled_product(layout: Elimination, one: Loadings, slopes: Array, other: Loadings) -> Array:
    """Multiply each row of `other` by a symmetric matrix, at the effects in that row of `one`."""
    result = np.zeros((len(one.places), max(one.places.shape[1], other.places.shape[1])))
    _sample(layout.starts, layout.rows, layout.dense, one.places, slopes, *other[1:], result)
    return result


@kernel("i8[2], f8[2], f8[2], f8[2]!")
def _spread(effects: Array, values: Array, nodes: Array, result: Array) -> None:
    for node in range(len(nodes)):
        for slot in range(len(effects)):
            for row in range(effects.shape[1]):
                result[node, row] += values[slot, row] * nodes[node, effects[slot, row]]


@kernel("i8[2], f8[2], f8[2], f8[2]!")
def _collect(effects: Array, values: Array, slopes: Array, totals: Array) -> None:
    for node in range(len(slopes)):
        for slot in range(len(effects)):
            for row in range(effects.shape[1]):
                totals[node, effects[slot, row]] += values[slot, row] * slopes[node, row]


@kernel("i8[2], f8[2], f8[2], f8[2]!")
def _pull(effects: Array, slopes: Array, nodes: Array, totals: Array) -> None:
    for node in range(len(slopes)):
        for slot in range(len(effects)):
            for row in range(effects.shape[1]):
                totals[slot, row] += slopes[node, row] * nodes[node, effects[slot, row]]


@kernel("i8[1], i8[1], i8, i8[2], f8[2], f8[1], i8[2], f8[2], f8[1]!")
def _subtract(
    starts: Array,
    rows: Array,
    dense: int,
    left_places: Array,
    left: Array,
    weights: Array,
    right_places: Array,
    right: Array,
    matrix: Array,
) -> None:
    left_step, right_step = int(left.shape[1] > 1), int(right.shape[1] > 1)
    for one in range(len(left)):
        for other in range(len(right)):
            for row in range(len(weights)):
                a, b = row * left_step, row * right_step
                down, across = left_places[one, a], right_places[other, b]
                if down >= across:
                    entry = stored_at(starts, rows, dense, down, across)
                    matrix[entry] -= left[one, a] * weights[row] * right[other, b]


@kernel("i8[1], i8[1], i8, i8[2], f8[1], i8[2], f8[2], f8[2]!")
def _sample(
    starts: Array,
    rows: Array,
    dense: int,
    left_places: Array,
    slopes: Array,
    right_places: Array,
    right: Array,
    result: Array,
) -> None:
    left_step, right_step = int(left_places.shape[1] > 1), int(right.shape[1] > 1)
    for one in range(len(left_places)):
        for other in range(len(right)):
            for row in range(result.shape[1]):
                down, across = (
                    left_places[one, row * left_step],
                    right_places[other, row * right_step],
                )
                slope = slopes[stored_at(starts, rows, dense, max(down, across), min(down, across))]
                result[one, row] += slope * right[other, row * right_step] / (1 + (down != across))
