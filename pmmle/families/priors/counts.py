"""Beta, DirichletPrior and gamma laws, whose hyperparameters count rows that were never seen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import betaln, gammaln

from pmmle.core.arrays import Array, Values
from pmmle.data import Block
from pmmle.families.base.density import Scorer
from pmmle.families.base.domains import Domain, Positive
from pmmle.families.base.linear import row_totals
from pmmle.families.base.statistics import Totals
from pmmle.families.categorical import CategoricalDensity
from pmmle.families.exponential import ExponentialDensity
from pmmle.families.priors.prior import Prior, for_each


@dataclass(frozen=True, eq=False)
class BetaPrior(Prior):
    """Probabilities of success, after `alpha` successes and `beta` failures. By default uniform."""

    alpha: Array
    beta: Array

    @classmethod
    def weak(cls, density: Any, shared: frozenset[str], stats: Totals, narrowest: bool) -> Self:
        return cls(density, shared, np.ones(len(density.trials)), np.ones(len(density.trials)))

    def flat(self) -> Self:
        return self

    def hyperparameters(self, kind: str) -> dict[str, Domain]:
        return dict.fromkeys(("alpha", "beta"), Positive(len(self.density.trials)))

    def formula(self, kind: str) -> str:
        return "Beta(alpha, beta)"

    def updated(self, stats: Totals) -> Self:
        stats = stats.pooled(bool(self.shared))
        failures = (stats.count * self.density.trials - stats.total).clip(0)
        return replace(self, alpha=self.alpha + stats.total, beta=self.beta + failures)

    def draw(self, size: int, rng: np.random.Generator) -> Values:
        return {"p": rng.beta(self.alpha, self.beta, (size, *self.alpha.shape))}

    def expected(self) -> Values:
        return {"p": self.alpha / (self.alpha + self.beta)}

    def predictive(self, n_components: int) -> Scorer:
        alpha, beta = for_each(n_components, self.alpha), for_each(n_components, self.beta)
        if self.density.binary:
            scorer: Scorer = self.density.scorer(
                {"p": for_each(n_components, self.expected()["p"])}
            )
            return scorer
        trials = np.broadcast_to(self.density.trials, alpha.shape)
        return partial(cell_by_cell, _beta_binomial, (trials, alpha, beta))


@dataclass(frozen=True, eq=False)
class DirichletPrior(Prior):
    """Probabilities of several outcomes, after `a` of each. By default uniform."""

    a: Array

    @classmethod
    def weak(cls, density: Any, shared: frozenset[str], stats: Totals, narrowest: bool) -> Self:
        return cls(density, shared, np.ones(density.simplexes.size))

    def flat(self) -> Self:
        return self

    def hyperparameters(self, kind: str) -> dict[str, Domain]:
        return {"a": Positive(self.density.simplexes.size)}

    def formula(self, kind: str) -> str:
        return "Dirichlet(a)"

    def updated(self, stats: Totals) -> Self:
        return replace(self, a=self.a + stats.pooled(bool(self.shared)).total)

    def draw(self, size: int, rng: np.random.Generator) -> Values:
        # In logs, since a gamma draw of small shape underflows.
        shape, simplexes = (size, *self.a.shape), self.density.simplexes
        logs = np.log(rng.standard_gamma(self.a + 1, shape))
        return {"p": simplexes.from_free(logs - rng.standard_exponential(shape) / self.a)}

    def expected(self) -> Values:
        return {"p": self.a / self.density.simplexes.sums(self.a)}

    def predictive(self, n_components: int) -> Scorer:
        a = for_each(n_components, self.a)
        if isinstance(self.density, CategoricalDensity):
            return self.density.scorer({"p": for_each(n_components, self.expected()["p"])})
        return partial(_dirichlet_multinomial, a, gammaln(a), a.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class GammaPrior(Prior):
    """Rates, after `alpha` events in a time of `beta`. By default, one event."""

    alpha: Array
    beta: Array

    @classmethod
    def weak(cls, density: Any, shared: frozenset[str], stats: Totals, narrowest: bool) -> Self:
        # The time is that of the fastest component, so it adds at most one row to any.
        events, time = _events_and_time(density, stats)
        waits = np.where((events > 0) & (time > 0), time / events, np.inf).min(axis=0)
        longest = np.inf if isinstance(density, ExponentialDensity) else 1.0
        beta = np.minimum(np.where(waits < np.inf, waits, 1.0), longest)
        return cls(density, shared, np.ones_like(beta), beta)

    def flat(self) -> Self:
        return replace(self, beta=np.zeros_like(self.beta))

    def hyperparameters(self, kind: str) -> dict[str, Domain]:
        return dict.fromkeys(("alpha", "beta"), Positive(len(self.alpha)))

    def formula(self, kind: str) -> str:
        return "Gamma(alpha, beta)"

    def updated(self, stats: Totals) -> Self:
        events, time = _events_and_time(self.density, stats.pooled(bool(self.shared)))
        return replace(self, alpha=self.alpha + events, beta=self.beta + time)

    def improper(self) -> tuple[str, str] | None:
        return None if self.beta.all() else (self.density.name, "a value above 0")

    def draw(self, size: int, rng: np.random.Generator) -> Values:
        return {self.density.name: rng.gamma(self.alpha, 1 / self.beta, (size, *self.alpha.shape))}

    def expected(self) -> Values:
        return {self.density.name: self.alpha / self.beta}

    def predictive(self, n_components: int) -> Scorer:
        law = _lomax if isinstance(self.density, ExponentialDensity) else _negative_binomial
        each = for_each(n_components, self.alpha), for_each(n_components, self.beta)
        return partial(cell_by_cell, law, each)


def cell_by_cell(law: Callable[..., Array], settings: tuple[Array, ...], block: Block) -> Array:
    """Sum ``law(cell, *settings)`` over the observed cells of each row, for each component."""
    out = np.empty((len(settings[0]), len(block)))
    for c, own in enumerate(zip(*settings, strict=True)):
        if block.sparse:  # Start from a row of zeros, and correct it at the cells that are stored.
            zeros, stored = law(np.zeros(1), *own), block.filled.copy()
            at = stored.indices
            stored.data = law(stored.data, *(setting[at] for setting in own)) - zeros[at]
            out[c] = zeros.sum() + row_totals(stored)
        else:
            terms = law(block.floats, *own)
            out[c] = (terms if block.seen is None else np.where(block.seen, terms, 0.0)).sum(axis=1)
    return out


def _events_and_time(density: Any, stats: Totals) -> tuple[Array, Array]:
    waits = isinstance(density, ExponentialDensity)
    return (stats.count, stats.total) if waits else (stats.total, stats.count)


def _beta_binomial(x: Array, trials: Array, alpha: Array, beta: Array) -> Array:
    return np.asarray(betaln(alpha + x, beta + (trials - x)) - betaln(alpha, beta))


def _lomax(x: Array, alpha: Array, beta: Array) -> Array:
    return np.asarray(np.log(alpha / beta) - (alpha + 1) * np.log1p(x / beta))


def _negative_binomial(x: Array, alpha: Array, beta: Array) -> Array:
    ways = gammaln(alpha + x) - gammaln(alpha)
    return np.asarray(ways - alpha * np.log1p(1 / beta) - x * np.log1p(beta))


def _dirichlet_multinomial(a: Array, log_gammas: Array, whole: Array, block: Block) -> Array:
    """Only counts above 0 contribute, so sparse rows cost what they hold."""
    from scipy.sparse import csr_array

    counts = csr_array(block.filled, copy=True)
    out = gammaln(whole) - gammaln(whole + row_totals(counts))
    values, at = counts.data, counts.indices
    for c in range(len(a)):
        counts.data = gammaln(a[c, at] + values) - log_gammas[c, at]
        out[c] += row_totals(counts)
    return np.asarray(out)
