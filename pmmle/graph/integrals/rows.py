"""One set of rows with random effects: its derivatives, and its predictors at given parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from pmmle.core.arrays import Array
from pmmle.graph.integrals.elimination import Elimination
from pmmle.graph.integrals.loadings import Loadings, sampled_product, subtract_product
from pmmle.graph.predictors.design import RowDensity
from pmmle.graph.predictors.expression import TESTS, ZERO, Expression, apply, in_order, leaf
from pmmle.graph.predictors.formula import evaluate

type ByPredictor = dict[Expression, Expression]


@dataclass(frozen=True)
class RowDerivatives:
    """Of a row's log density f, the derivatives that are not 0. Inner predictors have effects.

    Attributes
    ----------
    first, inner : by predictor
        The slopes in all predictors, and in the inner ones.
    second : dict
        The second derivatives, for each ordered pair of inner predictors.
    mixed, third : by predictor
        The slopes of the sums of `inner` and of `second`, each term times its `weight_of`.
    """

    first: ByPredictor
    inner: ByPredictor
    second: dict[tuple[Expression, Expression], Expression]
    mixed: ByPredictor
    third: ByPredictor
    is_quadratic: bool


def weight_of(*predictors: Expression) -> Expression:
    """Return the input by which the derivative in these predictors is multiplied."""
    return leaf("weight", tuple(predictor.key for predictor in predictors))


def derivatives_of(rows: RowDensity) -> RowDerivatives:
    """Differentiate, or raise `NoStructureError`."""
    inner = tuple(name for name, predictor in rows.predictors.items() if predictor.loadings)
    return _derivatives(rows.function, tuple(rows.predictors), inner)


@lru_cache(maxsize=256)
def _derivatives(
    function: Expression, every: tuple[Expression, ...], inner: tuple[Expression, ...]
) -> RowDerivatives:
    def slopes(of: Expression, names: tuple[Expression, ...]) -> ByPredictor:
        return {name: slope for name in names if (slope := of.slope(name)) is not ZERO}

    first = slopes(function, inner)
    second = {
        (a, b): slope
        for a in first
        for b in first
        if (slope := first[min(a, b, key=inner.index)].slope(max(a, b, key=inner.index)))
        is not ZERO
    }
    mixed = apply("Add", *(apply("Mul", weight_of(a), slope) for a, slope in first.items()))
    third = apply("Add", *(apply("Mul", weight_of(*ab), slope) for ab, slope in second.items()))
    changing = [*second.values(), *(step for step in in_order([function]) if step.name in TESTS)]
    is_quadratic = all(each.leaves.isdisjoint(inner) for each in changing)
    return RowDerivatives(
        slopes(function, every),
        first,
        second,
        slopes(mixed, every),
        slopes(third, every),
        is_quadratic,
    )


class Block:
    """Some rows with their groups, and their effects' places in the elimination."""

    def __init__(self, rows: RowDensity, groups: Array, layout: Elimination) -> None:
        self.rows, self.groups, self.derivatives = rows, groups, derivatives_of(rows)
        self.places = {name: layout.place[each.effects] for name, each in rows.predictors.items()}


class RowsGiven:
    """A block of rows at given coefficients."""

    def __init__(self, block: Block, coefficients: Array) -> None:
        self.rows, self.groups, self.derivatives = block.rows, block.groups, block.derivatives
        self._places, self._coefficients = block.places, coefficients

    # These are computed when first needed, which is in the threads that work on the block.

    @cached_property
    def inputs(self) -> dict[Expression, Any]:
        fixed = {name: p.fixed.at(self._coefficients) for name, p in self.rows.predictors.items()}
        return self.rows.columns | self.rows.tables | fixed

    @cached_property
    def loadings(self) -> dict[Expression, Loadings]:
        found = {}
        for name, predictor in self.rows.predictors.items():
            if predictor.loadings:
                values = np.empty(predictor.effects.shape)
                for slot, loading in zip(values, predictor.loadings, strict=True):
                    slot[:] = loading.at(self._coefficients)
                found[name] = Loadings(predictor.effects, self._places[name], values)
        return found

    def at(self, nodes: Array) -> RowsAt:
        moved = {name: z.times(nodes, self.inputs[name]) for name, z in self.loadings.items()}
        return RowsAt(self, nodes, self.inputs | moved)


@dataclass(frozen=True)
class RowsAt:
    """The rows at some nodes. Its methods add their results to the arrays that they are given."""

    given: RowsGiven
    nodes: Array
    inputs: dict[Expression, Any]

    def compute(self, *outputs: Expression) -> list[Array]:
        return evaluate(outputs, self.inputs, (len(self.nodes), self.given.rows.count))

    def ascent(self, slopes: Array, layout: Elimination, matrix: Array | None) -> Array:
        """Return the log densities; add the slopes in the effects, and perhaps the information."""
        inner, loadings = self.given.derivatives.inner, self.given.loadings
        second = {} if matrix is None else self.given.derivatives.second
        values, *rest = self.compute(self.given.rows.function, *inner.values(), *second.values())
        for name, slope in zip(inner, rest, strict=False):
            loadings[name].collect(slope, slopes)
        if matrix is not None:
            for (a, b), [bend] in zip(second, rest[len(inner) :], strict=True):
                subtract_product(layout, loadings[a], bend, loadings[b], matrix)
        return values

    def pull_values(self, weights: Array, pulled: Array, slopes: Array) -> None:
        """Differentiate the log densities, times the `weights` of their groups."""
        first, weight = self.given.derivatives.first, weight_of()
        outputs: Iterable[Expression] = first.values()
        if not (weights == 1).all():
            self.inputs[weight] = weights.take(self.given.groups, axis=1)
            outputs = [apply("Mul", weight, slope) for slope in outputs]
        if not weights.all():  # A node without weight may be impossible, and have no slope.
            outputs = [apply("Switch", weight, slope, ZERO) for slope in outputs]
        self._pull(zip(first, self.compute(*outputs), strict=True), {}, pulled, slopes)

    def pull_information(
        self, layout: Elimination, weights: Array, pulled: Array, slopes: Array
    ) -> None:
        derivatives, loadings = self.given.derivatives, self.given.loadings
        products = {
            (a, b): sampled_product(layout, loadings[a], weights, loadings[b])
            for a, b in derivatives.second
        }
        for (a, b), product in products.items():
            self.inputs[weight_of(a, b)] = -(product * loadings[a].values).sum(axis=0)
        found = self.compute(*derivatives.second.values(), *derivatives.third.values())
        in_loadings: dict[Expression, Any] = dict.fromkeys(loadings, 0.0)
        for ((a, _), product), bend in zip(products.items(), found, strict=False):
            if product.shape[1] == 1:
                bend = bend.sum()
            in_loadings[a] = in_loadings[a] - 2 * product * bend
        in_predictors = zip(derivatives.third, found[len(products) :], strict=True)
        self._pull(in_predictors, in_loadings, pulled, slopes)

    def pull_ascent(self, weights: Array, pulled: Array) -> None:
        derivatives, loadings = self.given.derivatives, self.given.loadings
        self.inputs.update({weight_of(a): loadings[a].times(weights) for a in derivatives.inner})
        found = self.compute(*derivatives.inner.values(), *derivatives.mixed.values())
        in_loadings = {name: np.zeros(loadings[name].values.shape) for name in derivatives.inner}
        for (name, total), slope in zip(in_loadings.items(), found, strict=False):
            loadings[name].pull(slope, weights, total)
        in_predictors = zip(derivatives.mixed, found[len(in_loadings) :], strict=True)
        self._pull(in_predictors, in_loadings, pulled, None)

    def _pull(
        self,
        in_predictors: Iterator[tuple[Expression, Array]],
        in_loadings: dict[Expression, Any],
        pulled: Array,
        slopes: Array | None,
    ) -> None:
        """Carry slopes in the predictors and loadings on to the coefficients and the nodes."""
        predictors, loadings = self.given.rows.predictors, self.given.loadings
        for name, slope in in_predictors:
            predictors[name].fixed.pull(slope.sum(axis=0) if len(slope) > 1 else slope[0], pulled)
            if name in loadings:
                total = np.zeros(loadings[name].values.shape)
                loadings[name].pull(slope, self.nodes, total)
                other = in_loadings.get(name, 0.0)
                is_wider = np.shape(other)[1:] > total.shape[1:]
                in_loadings[name] = total + (
                    other.sum(axis=1, keepdims=True) if is_wider else other
                )
                if slopes is not None:
                    loadings[name].collect(slope, slopes)
        for name, total in in_loadings.items():
            for loading, slope in zip(
                predictors[name].loadings, total if np.ndim(total) else (), strict=False
            ):
                loading.pull(slope, pulled)
