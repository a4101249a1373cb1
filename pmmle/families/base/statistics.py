"""Sufficient statistics. ``a + b`` merges two sets of rows; leading axes hold components."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pmmle.core.arrays import Array


class Statistics:
    """Arrays that share their leading axes."""

    def __add__(self, other: Self) -> Self:
        return self.map(np.add, other)

    def __getitem__(self, index: Any) -> Self:
        """Index the leading axes, for example to take one component."""
        return self.map(lambda array: array[index])

    def map(self, function: Callable[..., Array], *others: Self) -> Self:
        """Apply `function` to each array, with the matching arrays of `others`."""
        fields = zip(*(vars(each).values() for each in (self, *others)), strict=True)
        return type(self)(*(function(*arrays) for arrays in fields))


def stack[S: Statistics](each: Sequence[S]) -> S:
    """Join statistics along a new first axis."""
    return each[0].map(lambda *arrays: np.stack(arrays), *each[1:])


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

    @staticmethod
    def _square(gap: Array, weight: Array) -> Array:
        return np.asarray(weight * gap * gap)


@dataclass(frozen=True)
class CrossMoments(Moments):
    """Moments whose `scatter` is the matrix of all products, and whose `count` has one entry."""

    @staticmethod
    def _square(gap: Array, weight: Array) -> Array:
        scaled = np.sqrt(weight) * gap
        return np.asarray(scaled[..., :, None] * scaled[..., None, :])


@dataclass(frozen=True)
class Parts(Statistics):
    """The statistics of each part of an `Independent`."""

    parts: tuple[Any, ...]

    def __add__(self, other: Self) -> Self:
        return type(self)(tuple(a + b for a, b in zip(self.parts, other.parts, strict=True)))

    def map(self, function: Callable[..., Array], *others: Self) -> Self:
        groups = zip(self.parts, *(other.parts for other in others), strict=True)
        return type(self)(tuple(first.map(function, *rest) for first, *rest in groups))
