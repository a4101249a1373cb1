"""Beta, Dirichlet and gamma priors, whose hyperparameters count rows that were never seen."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.data import Scorer
from pmmle.families.base.domains import Domain, Positive
from pmmle.families.base.statistics import Totals
from pmmle.families.priors.prior import ConjugatePrior, cell_by_cell, for_each


@dataclass(frozen=True, eq=False)
class BetaPrior(ConjugatePrior):
    """Probabilities of success, after `alpha` successes and `beta` failures. By default uniform."""

    alpha: Array
    beta: Array

    def hyperparameters(self, kind: str) -> dict[str, tuple[Array, Domain]]:
        domain = Positive(len(self.alpha))
        return {"alpha": (self.alpha, domain), "beta": (self.beta, domain)}

    def formula(self, kind: str) -> str:
        return "Beta(alpha, beta)"

    def declare(
        self, kind: str, name: str, cells: Array, layout: dict[str, Any], spread: Any
    ) -> Any:
        import pymc as pm

        return pm.Beta(name, self.alpha[cells], self.beta[cells], **layout)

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
class DirichletPrior(ConjugatePrior):
    """Probabilities of several outcomes, after `a` of each. By default uniform."""

    a: Array

    def hyperparameters(self, kind: str) -> dict[str, tuple[Array, Domain]]:
        return {"a": (self.a, Positive(len(self.a)))}

    def formula(self, kind: str) -> str:
        return "Dirichlet(a)"

    def declare(
        self, kind: str, name: str, cells: Array, layout: dict[str, Any], spread: Any
    ) -> Any:
        import pymc as pm

        return pm.Dirichlet(name, self.a[cells], **layout)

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
        scorer: Scorer = self.density.predictive(for_each(n_components, self.a))
        return scorer


@dataclass(frozen=True, eq=False)
class GammaPrior(ConjugatePrior):
    """Rates, after `alpha` events in a time of `beta`. By default, one event."""

    alpha: Array
    beta: Array

    @classmethod
    def weak(cls, density: Any, shared: frozenset[str], stats: Totals, longest: float) -> Self:
        """Take the time of the fastest component, so that the prior adds at most one row to any."""
        events, time = density.events_and_time(stats)
        waits = np.where((events > 0) & (time > 0), time / events, np.inf).min(axis=0)
        beta = np.minimum(np.where(waits < np.inf, waits, 1.0), longest)
        return cls(density, shared, np.ones_like(beta), beta)

    def flat(self) -> Self:
        return replace(self, beta=np.zeros_like(self.beta))

    def hyperparameters(self, kind: str) -> dict[str, tuple[Array, Domain]]:
        domain = Positive(len(self.alpha))
        return {"alpha": (self.alpha, domain), "beta": (self.beta, domain)}

    def formula(self, kind: str) -> str:
        return "Gamma(alpha, beta)"

    def declare(
        self, kind: str, name: str, cells: Array, layout: dict[str, Any], spread: Any
    ) -> Any:
        import pymc as pm

        return pm.Gamma(name, self.alpha[cells], self.beta[cells], **layout)

    def updated(self, stats: Totals) -> Self:
        events, time = self.density.events_and_time(stats.pooled(bool(self.shared)))
        return replace(self, alpha=self.alpha + events, beta=self.beta + time)

    def improper(self) -> tuple[str, str] | None:
        return None if self.beta.all() else (self.density.name, "a value above 0")

    def draw(self, size: int, rng: np.random.Generator) -> Values:
        return {self.density.name: rng.gamma(self.alpha, 1 / self.beta, (size, *self.alpha.shape))}

    def expected(self) -> Values:
        return {self.density.name: self.alpha / self.beta}

    def predictive(self, n_components: int) -> Scorer:
        each = for_each(n_components, self.alpha), for_each(n_components, self.beta)
        return partial(cell_by_cell, self.density.predictive, each)


def _beta_binomial(x: Array, trials: Array, alpha: Array, beta: Array) -> Array:
    from scipy.special import betaln

    return np.asarray(betaln(alpha + x, beta + (trials - x)) - betaln(alpha, beta))
