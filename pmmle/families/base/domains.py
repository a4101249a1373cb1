"""The sets in which parameters lie, each with two systems of coordinates.

*Free* coordinates (logs, logits) put every edge at infinity, as inference needs. *Roots* (square
roots, Cholesky factors) put it at 0, and every real vector is a valid one: EM can extrapolate in
them without ever leaving the domain, and converges to an edge as fast as to any other point.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.objective import EDGE
from pmmle.families.kernels.cholesky import SINGULAR, dependent_columns, diagonal, factorise

# EM keeps probabilities this far from 0, so that they can recover, until it has converged.
FLOOR = 1e-13


class Domain:
    """Vectors of real numbers. All methods keep leading axes.

    Attributes
    ----------
    size, dimension : int
        The number of free coordinates, and how many of them are not redundant.
    floor, ceiling : bool or array
        Which free coordinates reach an edge at minus, or plus, infinity.
    attainable : bool
        Whether the likelihood stays finite where a root is 0.
    constant : bool or array
        Which elements can take one value only.
    """

    rule = "finite"
    floor: bool | Array = False
    ceiling = False
    attainable = False
    constant: bool | Array = False

    def __init__(self, length: int) -> None:
        self.shape: tuple[int, ...] = (length,)
        self.size = self.dimension = self.n_roots = length

    def simplexes(self) -> list[Array]:
        """List the free coordinates of each simplex, in one array for each length."""
        return []

    def contains(self, value: Array) -> bool:
        return bool(np.isfinite(value).all())

    @classmethod
    def finite(cls, value: Array) -> Array:
        """Return the value that formulas take."""
        return value

    def on_edge(self, value: Array) -> Array:
        """Mark the elements that lie on an edge."""
        return np.zeros(value.shape, dtype=bool)

    def free(self, value: Array) -> Array:
        return value

    def from_free(self, x: Array) -> Array:
        return x

    def tangent(self, x: Array, step: Array) -> Array:
        """Differentiate `from_free` along `step`, which may have further leading axes."""
        return step

    def roots(self, value: Array, floor: float) -> Array:
        return value

    def from_roots(self, roots: Array, floor: float) -> Array:
        return roots

    def collapsed(self, roots: Array) -> Array | bool:
        """Say for each vector whether it lies where the likelihood is infinite."""
        return False

    def flaw(self, value: Array) -> tuple[Array, str]:
        """Mark the columns to blame for one value's infinite likelihood, and say what they are."""
        return self.on_edge(value), "constant"


class Positive(Domain):
    """Positive numbers: a scale, a variance or a rate."""

    rule = "positive"
    floor = True

    def contains(self, value: Array) -> bool:
        return super().contains(value) and bool((value > 0).all())

    def on_edge(self, value: Array) -> Array:
        return np.asarray((value == 0) | (value == np.inf))

    def free(self, value: Array) -> Array:
        return np.nan_to_num(np.log(value), neginf=-EDGE, posinf=EDGE)

    def from_free(self, x: Array) -> Array:
        return np.asarray(np.exp(x))

    def tangent(self, x: Array, step: Array) -> Array:
        return np.asarray(np.exp(x) * step)

    def roots(self, value: Array, floor: float) -> Array:
        return np.asarray(np.sqrt(value))

    def from_roots(self, roots: Array, floor: float) -> Array:
        return np.asarray(roots * roots)

    def collapsed(self, roots: Array) -> Array | bool:
        return np.asarray(self.on_edge(roots).any(axis=-1))


class NonNegative(Positive):
    """Mean counts, for which 0 is an ordinary value."""

    rule = "at least 0"
    attainable = True

    def contains(self, value: Array) -> bool:
        return bool(((value >= 0) & (value < np.inf)).all())

    def roots(self, value: Array, floor: float) -> Array:
        return np.asarray(np.sqrt(np.maximum(value, floor)))

    def from_roots(self, roots: Array, floor: float) -> Array:
        return np.asarray(np.maximum(roots * roots, floor))

    def collapsed(self, roots: Array) -> Array | bool:
        return False


class Limiting(NonNegative):
    """Shapes whose limit at infinity is a distribution too, as the normal is of Student's t.

    The roots are those of the reciprocal.
    """

    rule = "positive"
    #: Formulas take infinity at this value, where their slopes still stand clear of rounding.
    LARGEST = 1e10

    def contains(self, value: Array) -> bool:
        return bool((value > 0).all())

    @classmethod
    def finite(cls, value: Array) -> Array:
        return np.asarray(np.minimum(value, cls.LARGEST))

    def free(self, value: Array) -> Array:
        return super().free(self.finite(value))

    def roots(self, value: Array, floor: float) -> Array:
        return np.asarray(value**-0.5)

    def from_roots(self, roots: Array, floor: float) -> Array:
        return np.where(roots * roots * self.LARGEST > 1, 1 / (roots * roots), np.inf)


class Probability(Domain):
    """Separate probabilities. Each has two roots, of p and of 1 − p."""

    rule = "between 0 and 1"
    floor = ceiling = attainable = True

    def __init__(self, length: int) -> None:
        super().__init__(length)
        self.n_roots = 2 * length

    def contains(self, value: Array) -> bool:
        return bool(((value >= 0) & (value <= 1)).all())

    def on_edge(self, value: Array) -> Array:
        return np.asarray((value == 0) | (value == 1))

    def free(self, value: Array) -> Array:
        logit: Array = np.log(value) - np.log1p(-value)
        return np.nan_to_num(logit, neginf=-EDGE, posinf=EDGE)

    def from_free(self, x: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-x)))

    def tangent(self, x: Array, step: Array) -> Array:
        return np.asarray(self.from_free(x) * self.from_free(-x) * step)

    def roots(self, value: Array, floor: float) -> Array:
        return np.asarray(np.sqrt(np.maximum(np.concatenate([value, 1 - value], -1), floor)))

    def from_roots(self, roots: Array, floor: float) -> Array:
        squares = roots * roots
        yes, no = squares[..., : self.size], squares[..., self.size :]
        return np.asarray(np.minimum(np.maximum(yes / (yes + no), floor), 1 - floor))


class Simplexes(NonNegative):
    """Probability vectors of the given lengths, end to end."""

    rule = "probabilities that sum to 1"

    def __init__(self, lengths: Sequence[int]) -> None:
        self.lengths = np.array(lengths)
        self.starts = np.cumsum(self.lengths) - self.lengths
        super().__init__(int(self.lengths.sum()))
        self.dimension = self.size - len(self.lengths)
        self.constant = np.repeat(self.lengths == 1, self.lengths)

    def sums(self, value: Array, operation: np.ufunc = np.add) -> Array:
        """Give each element the sum over its own simplex."""
        if len(self.lengths) == 1:
            return np.asarray(operation.reduce(value, axis=-1, keepdims=True))
        return operation.reduceat(value, self.starts, axis=-1).repeat(self.lengths, axis=-1)

    def simplexes(self) -> list[Array]:
        return [self.starts[self.lengths == n, None] + np.arange(n) for n in set(self.lengths)]

    def contains(self, value: Array) -> bool:
        return super().contains(value) and bool(np.allclose(self.sums(value), 1, rtol=0, atol=1e-6))

    def on_edge(self, value: Array) -> Array:
        return np.asarray((value == 0) | (value == 1))

    def from_free(self, x: Array) -> Array:
        powers = np.exp(x - self.sums(x, np.maximum))
        return np.asarray(powers / self.sums(powers))

    def free(self, value: Array) -> Array:
        return super().free(value / self.sums(value, np.maximum))

    def tangent(self, x: Array, step: Array) -> Array:
        p = self.from_free(x)
        return np.asarray(p * (step - self.sums(p * step)))

    def from_roots(self, roots: Array, floor: float) -> Array:
        squares = roots * roots
        return np.asarray(np.maximum(squares / self.sums(squares), floor))

    def curvature(self, p: Array, count: Array) -> Array:
        """Return the information in `count` draws (one number per element) from one `p`."""
        owner = np.repeat(self.starts, self.lengths)
        return np.asarray(np.diag(count * p) - np.outer(count * p, p) * (owner[:, None] == owner))


class Covariance(Domain):
    """A covariance matrix, by the lower triangle of its Cholesky factor; free: log diagonal."""

    rule = "symmetric and positive definite"

    def __init__(self, length: int) -> None:
        super().__init__(length * (length + 1) // 2)
        self.shape = (length, length)

    @cached_property
    def cells(self) -> tuple[Array, Array]:
        """The row and the column of each coordinate."""
        return np.nonzero(np.tri(self.shape[0], dtype=bool))

    @cached_property
    def floor(self) -> Array:  # type: ignore[override]
        return np.asarray(self.cells[0] == self.cells[1])

    def contains(self, value: Array) -> bool:
        if not super().contains(value) or not diagonal(factorise(value)).all():
            return False
        spread = np.sqrt(diagonal(value))
        return bool(
            (abs(value - value.mT) <= 1e-6 * spread[..., None] * spread[..., None, :]).all()
        )

    def on_edge(self, value: Array) -> Array:
        return np.broadcast_to(factorise(value)[..., :1, :1] == 0, value.shape)

    def lower(self, roots: Array) -> Array:
        """Arrange roots as lower triangular matrices."""
        lower = np.zeros((*roots.shape[:-1], *self.shape))
        lower[..., *self.cells] = roots
        return lower

    def free(self, value: Array) -> Array:
        x = self.roots(value, 0.0)
        x[..., self.floor] = np.nan_to_num(np.log(x[..., self.floor]), neginf=-EDGE)
        return x

    def from_free(self, x: Array) -> Array:
        roots = self._exponentiate(x)
        # Finite coordinates stay clear of singular, lest a level direction seem to end in a cliff.
        least = np.sqrt(1.1 * SINGULAR * (self.lower(roots) ** 2).sum(axis=-1))
        pivots = roots[..., self.floor]
        roots[..., self.floor] = np.where(pivots > 0, np.maximum(pivots, least), 0.0)
        return self.from_roots(roots, 0.0)

    def tangent(self, x: Array, step: Array) -> Array:
        roots = self._exponentiate(x)
        half = self.lower(np.where(self.floor, roots, 1.0) * step) @ self.lower(roots).mT
        return np.asarray(half + half.mT)

    def _exponentiate(self, x: Array) -> Array:
        return np.asarray(np.exp(x, out=x.copy(), where=self.floor))

    def roots(self, value: Array, floor: float) -> Array:
        return factorise(value)[..., *self.cells]

    def from_roots(self, roots: Array, floor: float) -> Array:
        lower = self.lower(roots)
        return np.asarray(lower @ lower.mT)

    def collapsed(self, roots: Array) -> Array | bool:
        return np.asarray(roots[..., 0] == 0)

    def flaw(self, value: Array) -> tuple[Array, str]:
        return dependent_columns(value), "constant or linearly dependent"
