"""Densities whose logarithm is linear in the row, so that both EM steps are matrix products."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values, flat_stack
from pmmle.data import Block, Scorer, row_totals
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import Totals
from pmmle.families.densities.density import Density


class LinearDensity(Density[Totals]):
    """Independent columns with one parameter each: log density = slope × value + intercept."""

    def __init__(self, parameter: Parameter) -> None:
        self.parameters = (parameter,)
        self.name, self.width = parameter.name, parameter.domain.size

    @abstractmethod
    def _from_totals(self, stats: Totals) -> Array:
        """Return the estimate."""

    @abstractmethod
    def _slope(self, stats: Totals, value: Array) -> Array:
        """Return the gradient."""

    @abstractmethod
    def _error(self, count: Array, value: Array) -> Array:
        """Return the standard error."""

    def statistics(self, block: Block, weights: Array, params: Values | None = None) -> Totals:
        total = weighted_sums(weights, block.filled)
        if block.seen is not None:
            return Totals(weighted_sums(weights, block.seen), total)
        return Totals(weights.sum(axis=-1, keepdims=True).repeat(total.shape[-1], axis=-1), total)

    def estimate(
        self, stats: Totals, shared: Collection[str] = (), current: Values | None = None
    ) -> Values:
        value = self._from_totals(stats.pooled(self.name in shared))
        return self.with_known(stats.total.shape[:-1], **{self.name: value})

    def gradient(self, stats: Totals, params: Values) -> Values:
        return {self.name: self._slope(stats, params[self.name])}

    def standard_errors(self, stats: Totals, params: Values, shared: Collection[str]) -> Values:
        return {self.name: self._error(stats.pooled(self.name in shared).count, params[self.name])}

    def scores(self, block: Block, params: Values) -> Array:
        values = block.floats if block.sparse else block.filled
        count = np.ones(1) if block.seen is None else block.seen
        return self._slope(Totals(count, values), params[self.name])


def weighted_sums(weights: Array, values: Any) -> Array:
    """Return ``weights @ values`` as one product, for dense or sparse values."""
    stacked = flat_stack(weights)
    total = np.dot(stacked, values) if isinstance(values, np.ndarray) else (values.T @ stacked.T).T
    return np.asarray(total).reshape(*weights.shape[:-1], values.shape[1])


def linear_scorer(log_each: Array, intercept: Array | None = None) -> Scorer:
    """Score rows by ``Σ value × log_each + intercept``. A log of −∞ forbids a positive value."""
    forbidden = log_each == -np.inf
    if not forbidden.any():
        return affine_scorer(log_each, intercept)
    finite = affine_scorer(np.where(forbidden, 0.0, log_each), intercept)
    return partial(unless_forbidden, finite, affine_scorer(forbidden.astype(float), None))


def affine_scorer(slope: Array, intercept: Array | None) -> Scorer:
    """Score rows by the sum of ``slope × value + intercept`` over their observed cells."""
    by_column = np.ascontiguousarray(flat_stack(slope).T)
    constants = None if intercept is None else flat_stack(intercept)
    total = None if constants is None else constants.sum(axis=1, keepdims=True)
    return partial(_linear_terms, slope.shape[:-1], by_column, constants, total)


def _linear_terms(
    lead: tuple[int, ...], by_column: Array, constants: Array | None, total: Any, block: Block
) -> Array:
    if block.sparse:
        out = np.ascontiguousarray((block.filled @ by_column).T)
    else:
        out = by_column.T @ block.filled.T
    if constants is not None:
        out += total if block.seen is None else constants @ block.seen.T
    return np.asarray(out).reshape(*lead, len(block))


def unless_forbidden(finite: Scorer, violations: Scorer, block: Block) -> Array:
    """Return the `finite` log densities, but −∞ for rows that a parameter on its edge forbids."""
    return np.where(violations(block) > 0, -np.inf, finite(block))


def log_gain(count: Array, value: Array, step: Array) -> Array:
    """Return the change in `times_log` from a step, without subtracting two large numbers."""
    return np.asarray(np.where(count > 0, count * np.log1p(step / value), 0.0))


def binomial_deviance(successes: Array, failures: Array, p: Array, other: Array) -> Array:
    """Return the deviance of each `other` probability, where `p` is the estimate."""
    gain = log_gain(successes, p, other - p) + log_gain(failures, 1 - p, p - other)
    return np.asarray(-2 * gain)


def times_log(count: Array, value: Array) -> Array:
    """Return ``count × log(value)``, where 0 × log 0 is 0."""
    return np.where(count > 0, count * np.log(value), 0.0)


def log_factorials(block: Block) -> Array:
    """Sum the log factorials of each row's observed counts."""
    if not block.sparse:
        return np.asarray(log_factorial(block.filled).sum(axis=1))
    terms = block.filled.copy()
    terms.data = log_factorial(terms.data)
    return row_totals(terms)


def log_factorial(counts: Any) -> Array:
    """Return log(count!), from a table where the counts are small and many."""
    from scipy.special import gammaln

    largest = int(np.max(counts, initial=0))
    if largest < np.size(counts) // 4:
        return np.asarray(gammaln(np.arange(1.0, largest + 2)).take(counts.astype(np.intp)))
    return np.asarray(gammaln(counts + 1.0))
