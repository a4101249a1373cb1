"""Sufficient statistics. ``a + b`` merges two sets of rows; leading axes hold components."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np

from pmmle.core.arrays import EPS, Array, flat_stack
from pmmle.families.kernels import loops
from pmmle.families.kernels.cholesky import diagonal

# A spread below this share of the mean is rounding error in the mean.
ROUNDING = EPS / 4


class Statistics:
    """Arrays that share their leading axes."""

    def __add__(self, other: Self) -> Self:
        return self.map(np.add, other)

    def __getitem__(self, index: Any) -> Self:
        """Index the leading axes, for example to take one component."""
        return self.map(lambda array: array[index])

    def select(self, columns: Array) -> Self:
        """Return the statistics of some continuous columns."""
        return self.map(lambda array: array[..., columns])

    def map(self, function: Callable[..., Array], *others: Self) -> Self:
        """Apply `function` to each array, with the matching arrays of `others`."""
        fields = zip(*(vars(each).values() for each in (self, *others)), strict=True)
        return type(self)(*(function(*arrays) for arrays in fields))


def stack[S: Statistics](each: Sequence[S]) -> S:
    """Join statistics along a new first axis."""
    return each[0].map(lambda *arrays: np.stack(arrays), *each[1:])


def merged[S: Statistics](stats: S, count: int) -> S:
    """Merge `count` components into one, which keeps its leading axis."""
    return reduce(add, (stats[k : k + 1] for k in range(count)))


@dataclass(frozen=True)
class Totals(Statistics):
    """The weighted sum of each column or level, and the weight of the rows behind it.

    `count` has one entry for each column, or a single one where a row is one observation.
    """

    count: Array
    total: Array

    def pooled(self, shared: bool) -> Totals:
        """Sum over the components, which are the last leading axis, if `shared`."""
        return self.map(lambda array: array.sum(axis=-2, keepdims=True)) if shared else self


@dataclass(frozen=True)
class Moments(Statistics):
    """Each column's weight, mean, and sum of squared deviations from that mean."""

    count: Array
    mean: Array
    scatter: Array

    def __add__(self, other: Self) -> Self:
        count = self.count + other.count
        share = other.count / np.where(count > 0, count, 1.0)
        gap = other.mean - self.mean
        scatter = self._square(gap, self.count * share)
        scatter += self.scatter
        scatter += other.scatter
        return type(self)(count, self.mean + share * gap, scatter)

    def about(self, centre: Array) -> Array:
        """Return the scatter about `centre` instead of the mean."""
        if centre is self.mean:
            return self.scatter
        shifted: Array = self.scatter + self._square(self.mean - centre, self.count)
        return shifted

    def squares(self) -> Array:
        """Return each column's sum of squared deviations; 0 where that is only rounding error."""
        return np.where(self.scatter > self.count * (ROUNDING * self.mean) ** 2, self.scatter, 0.0)

    def over_components(self) -> tuple[Array, Array, Array]:
        """Return each column's mean, its variance within components, and its variance over all.

        A variance is exactly 0 where the column does not vary, or has no value.
        """
        total = self.count.sum(axis=0)
        shares = self.count / np.where(total > 0, total, 1.0)
        mean = (shares * self.mean).sum(axis=0)
        within = self.squares().sum(axis=0) / np.where(total > 0, total, 1.0)
        # Measured from one of the means, equal means differ by exactly 0.
        gaps = self.mean - np.where(self.count > 0, self.mean, -np.inf).max(axis=0, initial=-1e150)
        between = (shares * (gaps - (shares * gaps).sum(axis=0)) ** 2).sum(axis=0)
        return mean, within, within + np.where(between > (8 * ROUNDING * mean) ** 2, between, 0.0)

    def variances(self) -> Array:
        """Return each column's variance within the components, or else that between them."""
        _, within, overall = self.over_components()
        return np.where(within > 0, within, overall)

    @staticmethod
    def _square(gap: Array, weight: Array) -> Array:
        return np.asarray(weight * gap * gap)


@dataclass(frozen=True)
class CrossMoments(Moments):
    """Moments whose `scatter` is the matrix of all products, and whose `count` has one entry."""

    def select(self, columns: Array) -> Self:
        scatter = self.scatter[..., columns, :][..., columns]
        return type(self)(self.count, self.mean[..., columns], scatter)

    def squares(self) -> Array:
        return Moments(self.count, self.mean, diagonal(self.scatter)).squares()

    @staticmethod
    def _square(gap: Array, weight: Array) -> Array:
        scaled = np.sqrt(weight) * gap
        return np.asarray(scaled[..., :, None] * scaled[..., None, :])


@dataclass(frozen=True)
class Expansion(Statistics):
    """Each column's log-likelihood at some parameters, with its derivatives in their coordinates.

    The shapes end in columns, columns × parameters, and columns × parameters × parameters.
    """

    value: Array
    gradient: Array
    information: Array


@dataclass(frozen=True)
class Parts(Statistics):
    """Several statistics of the same rows, such as those of each part of an `Independent`."""

    parts: tuple[Any, ...]

    def __add__(self, other: Self) -> Self:
        return type(self)(tuple(a + b for a, b in zip(self.parts, other.parts, strict=True)))

    def select(self, columns: Array) -> Self:
        return type(self)(tuple(part.select(columns) for part in self.parts))

    def map(self, function: Callable[..., Array], *others: Self) -> Self:
        groups = zip(self.parts, *(other.parts for other in others), strict=True)
        return type(self)(tuple(first.map(function, *rest) for first, *rest in groups))


def column_moments(columns: Array, weights: Array) -> Moments:
    """Return the moments of the observed cells (columns × rows) under weights (... × rows)."""
    stacked = flat_stack(weights)
    out = np.empty((3, len(stacked), len(columns)))
    loops.normal_moments(columns, stacked, out)
    return Moments(*out.reshape(3, *weights.shape[:-1], len(columns)))
