"""Linear predictors: offset + X θ + Z(θ) u, in coefficients θ and random effects u.

The coefficients are the parameters and small functions of them, such as the entries of a Cholesky
factor. The first is the constant 1.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array, issparse

from pmmle.core.arrays import Array
from pmmle.graph.predictors.expression import Expression, leaf

#: One value for all rows, or an array with one for each.
type ByRow = Any

_NO_OFFSET = 0.0


class Product(NamedTuple):
    """One term of a predictor: weight × θ[coefficient] × u[effect], where there is an effect.

    With a `matrix`, it is the weight times that matrix's product with θ[coefficient].
    """

    weight: ByRow = 1.0
    coefficient: ByRow = 0
    effect: ByRow = None
    matrix: Any = None

    @property
    def is_shared(self) -> bool:
        return self.matrix is None and not any(map(np.ndim, self[:3]))

    @property
    def has_coefficient(self) -> bool:
        return bool(np.ndim(self.coefficient) or self.coefficient)


class Columns(NamedTuple):
    """Part of a design matrix, dense or sparse, that multiplies `scale` times θ[places]."""

    matrix: Any
    places: Array
    scale: float = 1.0


@dataclass(frozen=True)
class Design:
    """offset + X θ. The `intercepts` are a single row, which is the same for all."""

    offset: ByRow
    intercepts: Columns | None
    columns: list[Columns]

    @classmethod
    def of(cls, products: list[Product]) -> Design:
        offset, columns = _NO_OFFSET, []
        intercepts, dense, gathered = (list[tuple[ByRow, ByRow]]() for _ in range(3))
        for product in products:
            weight, places, _, matrix = product
            if matrix is not None and np.ndim(weight):
                columns.append(Columns(matrix * weight[:, None], places))
            elif matrix is not None:
                columns.append(Columns(matrix, places, weight))
            elif not product.has_coefficient:
                offset = offset + weight
            else:
                kind = gathered if np.ndim(places) else dense if np.ndim(weight) else intercepts
                kind.append((weight, places))
        if dense:
            weights, places = map(np.array, zip(*dense, strict=True))
            columns.append(Columns(weights.T, places))
        if gathered:
            columns.append(_sparse(gathered))
        row = [np.array(each) for each in zip(*intercepts, strict=True)]
        shared = Columns(row[0], row[1]) if row else None
        return cls(offset, shared, columns)

    @property
    def is_shared(self) -> bool:
        return not (self.columns or np.ndim(self.offset))

    def at(self, coefficients: Array) -> ByRow:
        changes = self.times(coefficients)
        return changes if self.offset is _NO_OFFSET else self.offset + changes

    def times(self, coefficients: Array) -> ByRow:
        """Multiply a vector of coefficients, or a matrix with a vector in each column."""
        total: ByRow = 0.0
        if self.intercepts:
            total = np.dot(self.intercepts.matrix, coefficients[self.intercepts.places])
        for matrix, places, scale in self.columns:
            total = total + matrix.dot(scale * coefficients[places])
        return total

    def pull(self, slopes: Array, total: Array) -> None:
        """Add to `total` the slopes in the coefficients, given those in each row's value."""
        if self.intercepts:
            weights, places, _ = self.intercepts
            np.add.at(total, places, np.multiply.outer(weights, slopes.sum(axis=0)))
        for matrix, places, scale in self.columns:
            np.add.at(total, places, scale * matrix.T.dot(slopes))

    def add_cross(self, weights: Array, other: Design, total: Array, mirrored: bool) -> None:
        """Add ``self' diag(weights) other`` to `total`; if `mirrored`, its transpose too."""
        for one, two in itertools.product(self._parts, other._parts):
            block = _cross(one.matrix, weights, two.matrix) * (one.scale * two.scale)
            if issparse(block):
                block = block.tocoo()
                rows, columns, block = one.places[block.row], two.places[block.col], block.data
            else:
                rows, columns = one.places[:, None], two.places
            np.add.at(total, (rows, columns), block)
            if mirrored:
                np.add.at(total, (columns, rows), block)

    @property
    def _parts(self) -> list[Columns]:
        return [self.intercepts, *self.columns] if self.intercepts else self.columns

    def rare_rows(self, chosen: Array, least: int) -> list[Array]:
        """Return `least` rows of each coefficient that has fewer than that among the `chosen`."""
        found = []
        for matrix, _, _ in self.columns:
            if len(rare := np.flatnonzero((matrix[chosen] != 0).sum(axis=0) < least)):
                used = csc_array(matrix[:, rare] != 0)
                for own in np.split(used.indices, used.indptr[1:-1]):
                    found.append(own[:: max(len(own) // least, 1)])
        return found

    def take(self, rows: Array | slice) -> Design:
        columns = [part._replace(matrix=part.matrix[rows]) for part in self.columns]
        return Design(_take(self.offset, rows), self.intercepts, columns)


def _cross(left: Any, weights: Array, right: Any) -> Any:
    """Return ``left' diag(weights) right``, where a vector stands for a matrix of equal rows."""
    if left.ndim == 1:
        return np.outer(left, weights.sum() * right if right.ndim == 1 else right.T.dot(weights))
    if right.ndim == 1 or (issparse(right) and not issparse(left)):
        return _cross(right, weights, left).T
    return (left.T * weights).dot(right)


def _sparse(gathered: list[tuple[ByRow, Array]]) -> Columns:
    indices = np.column_stack([places for _, places in gathered])
    weights = np.column_stack([np.broadcast_to(weight, len(indices)) for weight, _ in gathered])
    is_used = np.bincount(indices.ravel()) > 0
    pointers = np.arange(0, indices.size + 1, len(gathered))
    matrix = csr_array((weights.ravel(), (is_used.cumsum() - 1)[indices.ravel()], pointers))
    return Columns(matrix, np.flatnonzero(is_used))


def _take(values: ByRow, rows: Array | slice) -> ByRow:
    return values[rows] if np.ndim(values) else values


@dataclass(frozen=True)
class Predictor:
    """`fixed` plus, for each slot, its loading times the effect that the slot names for the row.

    `effects` is slots × rows, or slots × 1 if the predictor is the same for all rows.
    """

    fixed: Design
    effects: Array
    loadings: list[Design]

    @classmethod
    def of(cls, products: list[Product], rows: int) -> Predictor:
        slots = defaultdict[Hashable, list[Product]](list)
        for product in (product for product in products if product.effect is not None):
            slots[np.asarray(product.effect).tobytes()].append(product)
        effects = np.empty((len(slots), 1 if all(p.is_shared for p in products) else rows), int)
        for place, slot in enumerate(slots.values()):
            effects[place] = slot[0].effect
        if len(effects) > 1 and any(np.ndim(each.weight) for each in products):
            # A slot with no weight in a row must not tie that row to another group.
            is_used = np.zeros(effects.shape, bool)
            for used, slot in zip(is_used, slots.values(), strict=True):
                for product in slot:
                    used |= product.weight != 0
            first = np.take_along_axis(effects, is_used.argmax(axis=0)[None], axis=0)
            effects = np.where(is_used, effects, first)
        fixed = Design.of([product for product in products if product.effect is None])
        return cls(fixed, effects, [Design.of(slot) for slot in slots.values()])

    def take(self, rows: Array | slice) -> Predictor:
        effects = self.effects[:, rows] if self.effects.shape[1] > 1 else self.effects
        loadings = [loading.take(rows) for loading in self.loadings]
        return Predictor(self.fixed.take(rows), np.ascontiguousarray(effects), loadings)


@dataclass(frozen=True)
class RowDensity:
    """The log density of some rows: a `function` of columns of data, predictors and tables."""

    count: int
    function: Expression
    columns: dict[Expression, Array]
    predictors: dict[Expression, Predictor]
    tables: dict[Expression, Array]

    def take(self, rows: Array | slice) -> RowDensity:
        """Keep some of the rows."""
        return replace(
            self,
            count=len(range(self.count)[rows] if isinstance(rows, slice) else rows),
            columns={name: column[rows] for name, column in self.columns.items()},
            predictors={name: each.take(rows) for name, each in self.predictors.items()},
        )


def numbered[T](kind: str, values: dict[Expression, T], value: T) -> Expression:
    """Add a value under the next leaf of its kind, and return that leaf."""
    values[name := leaf(kind, len(values))] = value
    return name
