"""Each part's statistics by class, and the estimates that follow from them with some smoothing.

Each family says what smoothing adds to its own statistics; see ``docs/classifiers.md``.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.data import Block, Scorer
from pmmle.families.base.statistics import Moments, Parts
from pmmle.families.densities.density import Paddable, Part, Revisit
from pmmle.families.independent import IndependentDensity
from pmmle.mixtures.prior import FamilyPrior


class ByClass(NamedTuple):
    """One part of a density, with its statistics for each component of each class.

    Attributes
    ----------
    sizes : array, optional
        What each continuous column is smoothed towards.
    fitted : dict of arrays, optional
        The estimates without smoothing, if it took EM to find them.
    """

    part: Part
    stats: Any
    sizes: Array | None
    fitted: Values | None = None

    @classmethod
    def varying(cls, part: Part, stats: Any, columns: Moments | None) -> Iterator[ByClass]:
        """Yield the part without the columns that never vary, which part no classes."""
        sizes = part.density.sizes(stats, columns and columns.select(part.columns))
        if sizes is None or sizes.all():
            yield cls(part, stats, sizes)
        elif len(live := np.flatnonzero(sizes)):
            outer = tuple(each.select(live) for each in part.parameters)
            yield cls(
                Part(part.columns[live], part.density.select(live), outer),
                stats.select(live),
                sizes[live],
            )

    def of_components(self, span: slice) -> ByClass:
        fitted = self.fitted and {name: value[span] for name, value in self.fitted.items()}
        return self._replace(stats=self.stats[span], fitted=fitted)

    def smoothed(self, amount: float) -> Any:
        return self.part.density.smoothed(self.stats, amount, self.sizes)

    def estimate(self, amount: float, shared: Collection[str]) -> Values:
        density = self.part.density
        return density.smoothed_estimate(
            self.stats, amount, self.sizes, self.part.kinds(shared), self.fitted
        )


class Blurred(IndependentDensity):
    """A density whose cells are each taken to carry noise, in proportion to `amount`.

    EM on it smooths the spreads at every step, and still has an objective that never falls.
    """

    def __init__(self, parts: Sequence[ByClass], amount: float) -> None:
        super().__init__([each.part for each in parts])
        self.amount = amount
        # By the position of each part that takes noise: its density, the noise, and no rows.
        self.noisy = {
            position: (each.part.density, amount * each.sizes, each.stats[0].map(np.zeros_like))
            for position, each in enumerate(parts)
            if amount and each.sizes is not None and isinstance(each.part.density, Paddable)
        }

    def statistics(self, block: Block, weights: Array, params: Values | None = None) -> Parts:
        each = list(super().statistics(block, weights, params).parts)
        for position, (density, noise, _) in self.noisy.items():
            each[position] = density.padded(
                each[position], noise * weights.sum(axis=-1, keepdims=True)
            )
        return Parts(tuple(each))

    def scorer(self, params: Values) -> Scorer:
        cost = sum(
            density.loglik(density.padded(nothing, noise), self.parts[position].inner(params))[
                ..., None
            ]
            for position, (density, noise, nothing) in self.noisy.items()
        )
        return (
            partial(_shifted, super().scorer(params), cost)
            if self.noisy
            else super().scorer(params)
        )

    def by_class(
        self, before: Sequence[ByClass], stats: Parts, params: Values
    ) -> Iterator[ByClass]:
        """Yield the parts as EM left them. Those that it has smoothed need it no more."""
        for position, (old, own) in enumerate(zip(before, stats.parts, strict=True)):
            if position in self.noisy:
                density, noise, _ = self.noisy[position]
                yield ByClass(old.part, density.padded(own, 0 * noise, 1 + self.amount), None)
            else:
                yield ByClass(old.part, own, old.sizes, old.part.inner(params))


class PosteriorMeans(IndependentDensity):
    """A density whose M step gives the posterior means, which exist for any few rows."""

    def __init__(
        self, part: ByClass, posterior: Callable[[Sequence[ByClass]], FamilyPrior]
    ) -> None:
        super().__init__([part.part])
        self.own, self.posterior = part, posterior

    def m_step(
        self, stats: Parts, shared: Collection[str], current: Values, revisit: Revisit
    ) -> Values:
        means = self.posterior([self.own._replace(stats=stats.parts[0])]).expected()
        if not all(np.isfinite(mean).all() for mean in means.values()):
            raise InputError(
                "To fill missing cells, the covariance needs a posterior mean. Raise its nu."
            )
        return self.with_known(current["w"].shape, **means)


def _shifted(scorer: Scorer, shift: Any, block: Block) -> Array:
    return np.asarray(scorer(block) + shift)
