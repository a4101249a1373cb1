"""Smoothing, as statistics added to those of the rows.

A discrete family gains a count of `amount` for each outcome. A class's covariance S becomes
``(S + amount D) / (1 + amount)``, where the diagonal D holds each column's variance within all the
classes. An exponential column's mean is drawn to its overall mean likewise. No result depends on a
column's units.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.data import Block
from pmmle.families.base.density import Scorer
from pmmle.families.base.domains import Covariance, Domain, Positive
from pmmle.families.base.gaussian import Gaussian
from pmmle.families.base.linear import linear_scorer
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import CrossMoments, Moments, Parts, Totals
from pmmle.families.binomial import BinomialDensity
from pmmle.families.independent import IndependentDensity, Part
from pmmle.families.kernels.discriminants import comparer
from pmmle.families.poisson import PoissonDensity
from pmmle.families.priors.gaussian import column_moments


class Tally(NamedTuple):
    """One part of a density, with its statistics by class.

    `sizes` holds each column's variance within the classes (between them, if it has no other), or
    its mean wait. It is None where the part is discrete, or its spread is known.
    """

    part: Part
    stats: Any
    sizes: Array | None

    @classmethod
    def of(cls, part: Part, stats: Any, columns: Moments | None = None) -> Tally:
        """Find the sizes: from the moments of all `columns`, if gaps in `stats` were filled."""
        if isinstance(part.density, PoissonDensity) and not (seen := stats.count.any(axis=0)).all():
            # A column without any value is given the same one in every class.
            stats = stats.map(lambda array: np.where(seen, array, 1.0))
        if part.density.discrete or part.parameters[-1].known is not None:
            return cls(part, stats, None)
        if not isinstance(part.density, Gaussian):
            return cls(part, stats, np.nan_to_num(stats.total.sum(0) / stats.count.sum(0)))
        _, within, overall = column_moments(stats if columns is None else columns[:, part.columns])
        return cls(part, stats, np.where(within > 0, within, overall))

    def narrowed(self) -> Tally | None:
        """Drop the columns that never vary, which have no density and part no classes."""
        if self.sizes is None or self.sizes.all():
            return self
        if not len(live := np.flatnonzero(self.sizes)):
            return None
        inner = [_narrowed(each, live) for each in self.part.density.parameters]
        outer = tuple(_narrowed(each, live) for each in self.part.parameters)
        part = Part(self.part.columns[live], type(self.part.density)(*inner), outer)
        if isinstance(stats := self.stats, CrossMoments):
            stats = CrossMoments(
                stats.count, stats.mean[:, live], stats.scatter[:, live][..., live]
            )
        else:
            stats = stats.map(lambda array: array[:, live])
        return Tally(part, stats, self.sizes[live])

    def smoothed(self, amount: float) -> Any:
        """Return the statistics with `amount` of smoothing."""
        density, stats = self.part.density, self.stats
        if not amount or not (density.discrete or self.sizes is not None):
            return stats
        if self.sizes is not None:
            return _padded(stats, amount * self.sizes * stats.count, 1 + amount)
        rows = 2 * amount / density.trials if isinstance(density, BinomialDensity) else 0.0
        return Totals(stats.count + rows, stats.total + amount)

    def estimate(self, amount: float, shared: frozenset[str]) -> Values:
        """Return the smoothed estimates. Outcomes of which a class saw none are equally likely."""
        density = self.part.density
        params = density.estimate(self.smoothed(amount), shared)
        if "p" in params and np.isnan(params["p"]).any():
            even = density.estimate(self.smoothed(1.0), shared)["p"]
            return {"p": np.where(np.isnan(params["p"]), even, params["p"])}
        return params

    def scorer(self, amount: float, shared: frozenset[str], relative: bool = False) -> Scorer:
        """Score rows under the smoothed estimates, exactly however small `amount` is.

        A `relative` scorer may leave out a term that all the classes share.
        """
        density = self.part.density
        if not (amount and isinstance(density, BinomialDensity)) or self._known:
            params = self.estimate(amount, shared)
            tied = "cov" in shared or self.part.parameters[-1].known is not None
            return comparer(density, params, tied) if relative else density.scorer(params)
        # A probability cannot come closer to 1 than 1e-16, but the count of failures can to 0.
        stats, p = self.stats.pooled(bool(shared)), self.estimate(0.0, shared)["p"]
        trials = stats.count * density.trials
        whole = np.log(trials + 2 * amount)
        yes, no = np.log(p * trials + amount) - whole, np.log((1 - p) * trials + amount) - whole
        return linear_scorer(yes - no, density.trials * no)

    @property
    def _known(self) -> bool:
        return all(each.known is not None for each in self.part.parameters)


class Blurred(IndependentDensity):
    """A density whose continuous cells are each taken to carry noise, in proportion to `amount`.

    EM on it smooths the spreads at every step, and still has an objective that never falls.
    """

    def __init__(self, tallies: Sequence[Tally], amount: float) -> None:
        super().__init__(tuple(tally.part for tally in tallies))
        self.amount = amount
        self.noise = [None if t.sizes is None else amount * t.sizes for t in tallies]
        self._nothing = [tally.stats[0].map(np.zeros_like) for tally in tallies]

    def statistics(self, block: Block, weights: Array, params: Values | None = None) -> Parts:
        rows = weights.sum(axis=-1, keepdims=True)
        pairs = zip(super().statistics(block, weights, params).parts, self.noise, strict=True)
        return Parts(tuple(s if noise is None else _padded(s, noise * rows) for s, noise in pairs))

    def scorer(self, params: Values) -> Scorer:
        cost = sum(
            part.density.loglik(_padded(nothing, noise), part.inner(params))[..., None]
            for part, nothing, noise in zip(self.parts, self._nothing, self.noise, strict=True)
            if noise is not None
        )
        return partial(_shifted, super().scorer(params), cost)

    def averaged(self, stats: Parts) -> Parts:
        """Turn the sum of spread and noise into their weighted average, as `Tally.smoothed` has."""
        pairs = zip(stats.parts, self.noise, strict=True)
        return Parts(
            tuple(s if x is None else _padded(s, 0 * x, 1 + self.amount) for s, x in pairs)
        )


def _shifted(scorer: Scorer, shift: Any, block: Block) -> Array:
    return np.asarray(scorer(block) + shift)


def _padded(stats: Any, extra: Array, divisor: float = 1.0) -> Any:
    """Add to each column's sum of squares, or of waits, and then divide."""
    if isinstance(stats, Totals):
        return Totals(stats.count, (stats.total + extra) / divisor)
    if not isinstance(stats, CrossMoments):
        return replace(stats, scatter=(stats.scatter + extra) / divisor)
    scatter, steps = stats.scatter / divisor, np.arange(extra.shape[-1])
    scatter[..., steps, steps] += extra / divisor
    return replace(stats, scatter=scatter)


def _narrowed(parameter: Parameter, live: Array) -> Parameter:
    """Restrict a parameter of a continuous part, which can only be known if it is the mean."""
    old, width = parameter.domain, len(live)
    domain: Domain = type(old)(width)
    if parameter.kind == "cov" and not isinstance(old, Covariance) and old.size == 1:
        domain = Positive(1)
    return replace(
        parameter,
        domain=domain,
        coords={dim: [labels[j] for j in live] for dim, labels in parameter.coords.items()},
        places=None if parameter.places is None else np.arange(width) * (width + 1),
        known=None if parameter.known is None else parameter.known[live],
    )
