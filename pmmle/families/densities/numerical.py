"""The density to extend for a family without a closed form: it needs only formulas for one cell."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values, flat_stack
from pmmle.data import Block, Scorer
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import Expansion, Moments, Parts, column_moments, merged
from pmmle.families.densities.density import Density, Revisit, Symbolic
from pmmle.families.densities.m_step import newton
from pmmle.families.kernels.cholesky import diagonal

#: The gradient of a cell's log density, and the lower triangle of its Hessian, row by row.
type Derivatives = tuple[list[Array], list[list[Array]]]

# Components are taken a few at a time, so that their arrays stay in cache.
CELLS_AT_ONCE = 1 << 15
MOST_STEPS = 100
#: Past this shape, gamma functions cancel too much to tell the values from a constant.
MOST_SHAPE = 1e11


class NumericalDensity(Density[Parts]):
    """Independent columns, each with a few parameters that Newton's method estimates.

    The statistics are the moments of each of the `features`. If the log density is linear in
    these, a subclass is `sufficient`. Otherwise they also hold an `Expansion`.
    """

    discrete = sufficient = False

    def __init__(self, *parameters: Parameter) -> None:
        self.parameters, self.width = parameters, parameters[0].domain.size

    def features(self, x: Array) -> tuple[Array, ...]:
        """Return the values, and any functions of them that the formulas take."""
        return (x,)

    @abstractmethod
    def log_density(self, *features: Any, **params: Any) -> Array:
        """Return the log density of each cell, less its share of `log_constant`."""

    @abstractmethod
    def derivatives(self, *features: Any, **params: Any) -> Derivatives:
        """Differentiate `log_density` twice by the parameters: by the logs of positive ones."""

    @abstractmethod
    def guesses(self, mean: Array, variance: Array) -> list[Values]:
        """Return starts for data with these moments, the best first."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, *size: Any, **params: Any) -> Array:
        """Draw an array of the shape `size`."""

    def scorer(self, params: Values) -> Scorer:
        return partial(self._log_densities, params)

    def _log_densities(self, params: Values, block: Block) -> Array:
        features, seen = self._cells(block)
        lead = params[self.parameters[0].name].shape[:-1]
        out = np.empty((math.prod(lead), len(block)))
        for some, own in self._in_turn(params, block):
            cells = self.log_density(*features, **own)
            out[some] = (cells if seen is None else np.where(seen, cells, 0.0)).sum(axis=-2)
        return out.reshape(*lead, len(block))

    def statistics(self, block: Block, weights: Array, params: Values | None = None) -> Parts:
        moments = [column_moments(feature, weights) for feature in self.features(block.columns)]
        if self.sufficient or params is None:
            return Parts(tuple(moments))
        (features, seen), stacked = self._cells(block), flat_stack(weights)[:, None]
        each = [
            self._expansion(features, stacked[some] if seen is None else stacked[some] * seen, own)
            for some, own in self._in_turn(params, block)
        ]
        lead = weights.shape[:-1]
        whole = each[0].map(
            lambda *some: np.concatenate(some).reshape(*lead, *some[0].shape[1:]), *each[1:]
        )
        return Parts((*moments, whole))

    def loglik(self, stats: Parts, params: Values) -> Array:
        value = self._expanded(stats, params).value
        for each in self.parameters:
            if not each.domain.attainable:
                value = np.where(each.domain.on_edge(params[each.name]), np.inf, value)
        return np.asarray(value.sum(axis=-1))

    def gradient(self, stats: Parts, params: Values) -> Values:
        slopes = self._expanded(stats, params).gradient
        return {each.name: slopes[..., j] for j, each in enumerate(self.parameters)}

    def information(self, stats: Parts, params: Values) -> Array:
        by_column = np.moveaxis(self._expanded(stats, params).information, 0, -1)
        return np.block([[np.diag(entries) for entries in row] for row in by_column])

    def scores(self, block: Block, params: Values) -> Array:
        features, seen = self._cells(block)
        slopes = np.broadcast_arrays(
            features[0], *self.derivatives(*features, **self._finite(params))[0]
        )
        return np.concatenate([slope if seen is None else slope * seen for slope in slopes[1:]]).T

    def draw(self, params: Values, like: Block, rng: np.random.Generator) -> Array:
        return self.sample(rng, self.width, len(like), **self._finite(params)).T

    def starts(self, stats: Parts, shared: Collection[str] = ()) -> list[Values]:
        moments: Moments = stats.parts[0]
        variance = moments.squares() / moments.count
        if shared:  # A component without spread can then borrow one.
            variance = np.where(
                variance == 0, np.nanmean(variance, axis=-2, keepdims=True), variance
            )
        if any(each.known is not None for each in self.parameters):
            variance = np.where(
                variance == 0, 0.01 * moments.mean**2 + (moments.mean == 0), variance
            )
        starts = self.guesses(np.where(moments.count > 0, moments.mean, np.nan), variance)
        for start, name in itertools.product(starts, shared):
            shares = moments.count / moments.count.sum(axis=-2, keepdims=True)
            start[name] = np.nansum(shares * start[name], axis=-2, keepdims=True)
        return [self.with_known(variance.shape[:-1], **start) for start in starts]

    def estimate(
        self, stats: Parts, shared: Collection[str] = (), current: Values | None = None
    ) -> Values:
        start, expand = self.starts(stats, shared)[0], partial(self._expanded, stats)
        if not self.sufficient:
            return start
        return newton(
            self.parameters, start, self.units(start), shared, expand, expand(start), MOST_STEPS
        )

    def m_step(
        self, stats: Parts, shared: Collection[str], current: Values, revisit: Revisit
    ) -> Values:
        if self.sufficient:
            return self.estimate(stats, shared)

        def expand(params: Values) -> Expansion:
            return self._expanded(revisit(params), params)

        return newton(
            self.parameters, current, self.units(current), shared, expand, stats.parts[-1], 1
        )

    def standard_errors(
        self, stats: Parts, params: Values, shared: Collection[str]
    ) -> Values | None:
        if shared:
            return None
        matrix = np.nan_to_num(self._expanded(stats, params).information, posinf=0.0, neginf=0.0)
        held = np.stack(
            [p.domain.on_edge(params[p.name]) | (p.known is not None) for p in self.parameters], -1
        )
        scale = np.where(held | (diagonal(matrix) <= 0), 0.0, diagonal(matrix) ** -0.5)
        inverse = np.linalg.pinv(matrix * scale[..., None] * scale[..., None, :], hermitian=True)
        errors = np.where(scale > 0, np.sqrt(diagonal(inverse)) * scale, np.nan)
        return {
            each.name: each.domain.tangent(each.domain.free(params[each.name]), errors[..., j])
            for j, each in enumerate(self.parameters)
        }

    def units(self, params: Values) -> Values:
        units = {
            each.name: np.sqrt(params[each.name])
            for each in self.parameters
            if not each.domain.attainable
        }
        if both := self.centre_and_spread(params):
            units |= {each.name: both[1] for each in self.parameters if not each.domain.floor}
        return units

    def sizes(self, stats: Parts, columns: Moments | None) -> Array | None:
        return None if self.discrete else stats.parts[0].variances()

    def smoothed(self, stats: Parts, amount: float, sizes: Array | None) -> Parts:
        """Add to each class the rows of all, with `amount` times the weight of its own."""
        if not (amount and self.sufficient):
            return stats
        parts = []
        for own in stats.parts:
            pooled = merged(own, len(own.count))
            count = amount * own.count
            parts.append(own + Moments(count, pooled.mean, count * pooled.scatter / pooled.count))
        return Parts(tuple(parts))

    def pymc_logp(self, x: Symbolic, seen: Array | None, params: dict[str, Symbolic]) -> Symbolic:
        import pymc as pm

        given = {name: value[..., None] for name, value in params.items()}
        cells = x if seen is None or self.discrete else x + (1 - seen) / 2
        terms = pm.logp(self.pymc_distribution(given, np.empty(0))(), cells.T, warn_rvs=False)
        return (terms if seen is None else terms * seen.T).sum(axis=1)

    def _cells(self, block: Block) -> tuple[tuple[Array, ...], Array | None]:
        """Return the features (columns × rows), with a harmless value in each gap, and the mask."""
        if block.seen is None:
            return self.features(block.columns), None
        return self.features(np.nan_to_num(block.columns, nan=0.5)), block.seen.T

    def _finite(self, params: Values) -> Values:
        """Return the parameters for the formulas: with an axis for rows, and no infinite shape."""
        return {
            each.name: each.domain.finite(params[each.name])[..., None] for each in self.parameters
        }

    def _in_turn(self, params: Values, block: Block) -> Iterator[tuple[slice, Values]]:
        stacked = self._finite(
            {each.name: flat_stack(params[each.name]) for each in self.parameters}
        )
        step = max(1, CELLS_AT_ONCE // max(self.width * len(block), 1))
        for first in range(0, len(stacked[self.parameters[0].name]), step):
            some = slice(first, first + step)
            yield some, {name: value[some] for name, value in stacked.items()}

    def _expanded(self, stats: Parts, params: Values) -> Expansion:
        if not self.sufficient:
            expansion: Expansion = stats.parts[-1]
            return expansion
        means = [moments.mean[..., None] for moments in stats.parts]
        return self._expansion(means, stats.parts[0].count[..., None], self._finite(params))

    def _expansion(self, features: Sequence[Array], weights: Array, params: Values) -> Expansion:
        def total(cells: Array) -> Array:
            return np.asarray(np.vecdot(*np.broadcast_arrays(cells, weights)))

        first, second = self.derivatives(*features, **params)
        gradient = np.stack([total(cells) for cells in first], axis=-1)
        information = np.empty((*gradient.shape, len(first)))
        for i, row in enumerate(second):
            for j, cells in enumerate(row):
                information[..., i, j] = information[..., j, i] = -total(cells)
        # An impossible cell counts only if it has weight.
        value = total(np.maximum(self.log_density(*features, **params), -1e300))
        return Expansion(value, gradient, information)
