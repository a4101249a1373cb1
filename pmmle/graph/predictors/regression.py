"""The log-likelihood of a model with linear predictors and no random effects."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, quietly
from pmmle.graph.backend.derivatives import IMPOSSIBLE, NO_DERIVATIVE, Joint, Marginal
from pmmle.graph.predictors.blocks import blocks_of, summed
from pmmle.graph.predictors.design import RowDensity
from pmmle.graph.predictors.expression import ZERO, Expression
from pmmle.graph.predictors.formula import evaluate, log_gammas
from pmmle.graph.predictors.reading import Structure
from pmmle.optimise.differences import difference_gradient

# The overhead of an evaluation, in rows.
_OVERHEAD = 2500
# A sample has so many rows for each coefficient, or all that there are.
_LEAST_ROWS = 30

type Slopes = dict[Expression, Expression]
type Bends = dict[tuple[Expression, Expression], Expression]


@lru_cache(maxsize=256)
def slopes_and_bends(function: Expression, names: tuple[Expression, ...]) -> tuple[Slopes, Bends]:
    """Return the first and second derivatives that are not 0, with each pair in one order."""
    first = {name: slope for name in names if (slope := function.slope(name)) is not ZERO}
    pairs = ((a, b) for a in first for b in first if a.key <= b.key)
    return first, {(a, b): bend for a, b in pairs if (bend := first[a].slope(b)) is not ZERO}


class Regression(Marginal):
    """Works through blocks of rows on all cores. `joint` runs the coefficients' graphs."""

    def __init__(self, structure: Structure, joint: Joint) -> None:
        self.structure, self.joint, self.space = structure, joint, joint.space
        self.count = sum(rows.count for rows in structure.rows)
        self.work = self.count + _OVERHEAD
        self._blocks = [
            _Block(r.take(block)) for r in structure.rows for block in blocks_of(r.count)
        ]
        self._last: tuple[Array, float, Array] | None = None

    def of_rows(self, chosen: Array) -> Regression:
        """Keep some rows, which are numbered on from set to set."""
        kept, first = [], 0
        for rows in self.structure.rows:
            own = chosen[(first <= chosen) & (chosen < first + rows.count)] - first
            kept += [rows.take(own)] if len(own) else []
            first += rows.count
        return Regression(self.structure._replace(rows=kept), self.joint)

    def sample(self, share: float, rng: np.random.Generator) -> Regression:
        """Keep a random share of the rows, and enough of each rare level and of each small set."""
        kept = []
        for rows in self.structure.rows:
            count = min(max(round(share * rows.count), _LEAST_ROWS), rows.count)
            chosen = rng.choice(rows.count, count, replace=False)
            rare = (each.fixed.rare_rows(chosen, _LEAST_ROWS) for each in rows.predictors.values())
            kept.append(rows.take(np.unique(np.concatenate([chosen, *chain(*rare)]))))
        return Regression(self.structure._replace(rows=kept), self.joint)

    def _coefficients(self, x: Array) -> Array:
        return self.structure.coefficients.at(self.joint, x)

    def _sums(
        self, add: Callable[..., None], *shapes: tuple[int, ...], **given: Array
    ) -> list[Array]:
        return summed(partial(add, **given), self._blocks, self.count, *shapes)

    def value(self, x: Array) -> float:
        if (last := self._last) and np.array_equal(last[0], x):
            return last[1]
        try:
            coefficients = self._coefficients(x)
        except IMPOSSIBLE:
            return -np.inf
        return float(self._sums(_Block.add_value, (), coefficients=coefficients)[0])

    def _pulled(self, x: Array) -> tuple[float, Array]:
        """Return the value, and its slopes in the coefficients."""
        if not ((last := self._last) and np.array_equal(last[0], x)):
            given = self._coefficients(x)
            value, pulled = self._sums(_Block.add_slopes, (), given.shape, coefficients=given)
            self._last = last = x.copy(), float(value), pulled
        return last[1:]

    def gradient(self, x: Array) -> tuple[float, Array]:
        try:
            value, pulled = self._pulled(x)
        except IMPOSSIBLE:
            return -np.inf, np.full(len(x), np.nan)
        try:
            slopes = self.structure.coefficients.pull(self.joint, x, pulled)
        except NO_DERIVATIVE:
            slopes = np.full(len(x), np.nan)
        if np.isfinite(slopes).all() or not np.isfinite(value):
            return value, slopes
        return difference_gradient(self.value, x, self.space.bounded)

    @quietly
    def information(self, x: Array, directions: Array) -> Array | None:
        if not directions.size:
            return directions
        try:
            coefficients, pulled = self._coefficients(x), self._pulled(x)[1]
            jacobian, bends = self.structure.coefficients.derivatives(self.joint, x, pulled)
        except NO_DERIVATIVE:
            return None
        ways = jacobian @ directions
        # X'WX is quickest, but squares the condition number: too much for a weak direction.
        if np.count_nonzero(directions) == directions.shape[1] > 1:
            [hessian] = self._sums(
                _Block.add_hessian, coefficients.shape * 2, coefficients=coefficients
            )
            products = hessian @ ways
        else:
            [products] = self._sums(
                _Block.add_products, ways.shape, coefficients=coefficients, ways=ways
            )
        return np.asarray(-(jacobian.T @ products) - bends @ directions)

    @quietly
    def largest_log_gamma(self, x: Array) -> float:
        blocks = [block for block in self._blocks if log_gammas(block.rows.function)]
        coefficients = self._coefficients(x) if blocks else x
        found = (b.compute(coefficients, *log_gammas(b.rows.function)) for b in blocks)
        return max((values.max() for own in found for values in own), default=0.0)


class _Block:
    def __init__(self, rows: RowDensity) -> None:
        self.rows, self.designs = rows, {name: p.fixed for name, p in rows.predictors.items()}
        self.slopes, self.bends = slopes_and_bends(rows.function, tuple(rows.predictors))

    def compute(self, coefficients: Array, *outputs: Expression) -> list[Array]:
        used = frozenset().union(*(output.leaves for output in outputs))
        inputs: dict[Expression, Any] = {
            n: d.at(coefficients) for n, d in self.designs.items() if n in used
        }
        return evaluate(outputs, inputs | self.rows.columns | self.rows.tables, (self.rows.count,))

    def add_value(self, value: Array, coefficients: Array) -> None:
        value += self.compute(coefficients, self.rows.function)[0].sum()

    def add_slopes(self, value: Array, total: Array, coefficients: Array) -> None:
        values, *slopes = self.compute(coefficients, self.rows.function, *self.slopes.values())
        for name, slope in zip(self.slopes, slopes, strict=True):
            self.designs[name].pull(slope, total)
        value += values.sum()

    def add_hessian(self, total: Array, coefficients: Array) -> None:
        bends = self.compute(coefficients, *self.bends.values())
        for (a, b), bend in zip(self.bends, bends, strict=True):
            self.designs[a].add_cross(bend, self.designs[b], total, mirrored=a is not b)

    def add_products(self, total: Array, coefficients: Array, ways: Array) -> None:
        changes = {name: design.times(ways) for name, design in self.designs.items()}
        products: dict[Expression, Any] = {}
        for (a, b), bend in zip(
            self.bends, self.compute(coefficients, *self.bends.values()), strict=True
        ):
            for one, other in {(a, b): None, (b, a): None}:
                products[one] = products.get(one, 0.0) + bend[:, None] * changes[other]
        for name, product in products.items():
            self.designs[name].pull(product, total)
