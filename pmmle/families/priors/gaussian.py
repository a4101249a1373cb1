"""The normal-inverse-Wishart prior, and its special case for independent columns.

The covariance is InverseWishart(nu, psi); a single variance is InverseGamma(nu / 2, psi / 2).
Given it, each mean is Normal(mean, covariance / kappa). A new row then follows Student's t.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.data import Block, Scorer
from pmmle.families.base.domains import Domain, Positive
from pmmle.families.base.statistics import Moments, merged
from pmmle.families.kernels.cholesky import diagonal, factorise
from pmmle.families.kernels.covariance import mahalanobis
from pmmle.families.priors.prior import ConjugatePrior, cell_by_cell, for_each

# The default prior knows as much about a mean as this many rows would.
ROWS_BEHIND_MEAN = 0.01


@dataclass(frozen=True, eq=False)
class GaussianPrior(ConjugatePrior):
    """What both priors share. The flat prior is the limit with `kappa` and `psi` at 0."""

    mean: Array
    kappa: Array
    nu: Array
    psi: Array

    @abstractmethod
    def _gather(self, by_column: Array) -> Array:
        """Sum over the columns that share one spread."""

    @abstractmethod
    def _draw_spread(self, size: int, rng: np.random.Generator) -> Array:
        """Draw the spread as the density holds it."""

    @abstractmethod
    def _deviations(self, spread: Array, noise: Array) -> Array:
        """Give standard normal noise the spread of a row."""

    @abstractmethod
    def _widened(self, spread: Array, factor: Array) -> Array:
        """Multiply the variance that `spread` stands for."""

    @abstractmethod
    def _student(self, mu: Array, factor: Array) -> Scorer:
        """Return the predictive density where the spread is free."""

    @property
    def conjugate(self) -> bool:
        free = [each.kind for each in self.density.parameters if each.known is None]
        return len(free) < 2 or self.shared != {"mu"}

    def updated(self, stats: Moments) -> Self:
        mu, spread = self.density.parameters
        stats = merged(stats, len(stats.mean)) if "mu" in self.shared else stats
        kappa = self.kappa + stats.count
        if mu.known is None:
            prior = type(stats)(self.kappa, self.mean, np.zeros(()))
            both = stats + prior
            # A flat prior spends one row on each mean.
            mean, scatter, count = both.mean, both.scatter, stats.count - (self.kappa == 0)
        else:
            mean, scatter, count = mu.known[None], stats.about(mu.known), stats.count
        scatter, count = self._gather(scatter), self._gather(count)
        if spread.kind in self.shared:
            scatter, count = scatter.sum(0, keepdims=True), count.sum(0, keepdims=True)
        return replace(self, mean=mean, kappa=kappa, nu=self.nu + count, psi=self.psi + scatter)

    def draw(self, size: int, rng: np.random.Generator) -> Values:
        mu, spread = self.density.parameters
        drawn = self._draw_spread(size, rng) if spread.known is None else spread.known
        if mu.known is not None:
            return {spread.kind: drawn}
        noise = self._deviations(drawn, rng.standard_normal((size, *self.mean.shape)))
        return {"mu": self.mean + noise / np.sqrt(self.kappa), spread.kind: drawn}

    def predictive(self, n_components: int) -> Scorer:
        mu, spread = self.density.parameters
        factor = 1 + 1 / self.kappa if mu.known is None else np.ones_like(self.kappa)
        mean, factor = for_each(n_components, self.mean), for_each(n_components, factor)
        if spread.known is None:
            return self._student(mean, factor)
        return self._normal(mean, self._widened(spread.known, factor))

    def _of_the_mean(self) -> dict[str, tuple[Array, Domain]]:
        return {
            "mean": (self.mean, Domain(len(self.mean))),
            "kappa": (self.kappa, Positive(len(self.kappa))),
        }

    def _normal(self, mean: Array, spread: Array) -> Scorer:
        scorer: Scorer = self.density.scorer({"mu": mean, self.density.spread.kind: spread})
        return scorer


@dataclass(frozen=True, eq=False)
class NormalInverseGamma(GaussianPrior):
    """The prior of independent columns, with a variance each or one for all."""

    @classmethod
    def weak(cls, density: Any, shared: frozenset[str], stats: Moments, narrowest: bool) -> Self:
        known = density.spread.known
        known = None if known is None else known ** (2 / density.power)
        mean, kappa, variances = _units(density, stats, narrowest, known)
        psi = variances.mean(keepdims=True) if density.spherical else variances
        return cls(density, shared, mean, kappa, np.full_like(psi, 3.0), psi)

    def flat(self) -> Self:
        nu = np.full_like(self.nu, -self.density.power)
        return replace(self, kappa=0 * self.kappa, nu=nu, psi=0 * self.psi)

    def hyperparameters(self, kind: str) -> dict[str, tuple[Array, Domain]]:
        if kind == "mu":
            return self._of_the_mean()
        return {"nu": (self.nu, Positive(len(self.nu))), "psi": (self.psi, Positive(len(self.psi)))}

    def formula(self, kind: str) -> str:
        variance = "sigma²" if self.density.power == 1 else "variance"
        if kind != "mu":
            law = "InverseGamma(nu/2, psi/2)"
            return f"√{law}" if kind == "sigma" else f"{law} on the diagonal"
        return f"Normal(mean, √({variance if self.conjugate else 'psi'}/kappa))"

    def declare(
        self, kind: str, name: str, cells: Array, layout: dict[str, Any], spread: Any
    ) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        from pmmle.families.priors.distributions import root_inverse_gamma

        if kind != "mu":
            distribution = pm.InverseGamma if self.density.power == 2 else root_inverse_gamma
            return distribution(name, self.nu[cells] / 2, self.psi[cells] / 2, **layout)
        # A mean that is shared while the spreads differ is scaled by psi instead.
        sigma = spread if self.density.power == 1 else pt.sqrt(spread)
        sigma = (sigma if self.conjugate else np.sqrt(self.psi)) / np.sqrt(self.kappa)
        copies = math.prod(layout["shape"]) // len(self.mean)
        sigma = pt.broadcast_to(sigma, (copies, len(self.mean))).reshape(layout["shape"])
        return pm.Normal(name, self.mean[cells], sigma, **layout)

    def improper(self) -> tuple[str, str] | None:
        mu, spread = self.density.parameters
        if spread.known is not None or ((self.nu > 0) & (self.psi > 0)).all():
            return None
        least = self.density.power + 1 + (mu.known is None)
        return spread.kind, f"at least {least} values that are not all equal"

    def _gather(self, by_column: Array) -> Array:
        return by_column.sum(axis=-1, keepdims=True) if self.density.spherical else by_column

    def expected(self) -> Values:
        from scipy.special import gammaln

        half, spare = self.density.power / 2, self.nu - self.density.power
        spread = (self.psi / 2) ** half * np.exp(gammaln(spare / 2) - gammaln(self.nu / 2))
        return {"mu": self.mean, self.density.spread.kind: np.where(spare > 0, spread, np.inf)}

    def _draw_spread(self, size: int, rng: np.random.Generator) -> Array:
        variance = self.psi / rng.chisquare(self.nu, (size, *self.psi.shape))
        return np.asarray(variance ** (self.density.power / 2))

    def _deviations(self, spread: Array, noise: Array) -> Array:
        return np.asarray(spread ** (1 / self.density.power) * noise)

    def _widened(self, spread: Array, factor: Array) -> Array:
        return np.asarray(spread * factor ** (self.density.power / 2))

    def _student(self, mu: Array, factor: Array) -> Scorer:
        from scipy.special import gammaln

        scale, nu = self.psi * factor, for_each(len(mu), self.nu)
        if self.density.spherical:
            return partial(_joint_t, self._normal(mu, scale), self._normal(0 * mu, scale), nu)
        offset = gammaln((nu + 1) / 2) - gammaln(nu / 2) - np.log(np.pi * scale) / 2
        return partial(cell_by_cell, _single_t, (mu, 1 / scale, (nu + 1) / 2, offset))


@dataclass(frozen=True, eq=False)
class NormalInverseWishart(GaussianPrior):
    """The prior of a mean and a full covariance."""

    @classmethod
    def weak(cls, density: Any, shared: frozenset[str], stats: Moments, narrowest: bool) -> Self:
        known = density.spread.known
        known = None if known is None else diagonal(known)
        mean, kappa, variances = _units(density, stats, narrowest, known)
        # The correlations within components, shrunk as if each column brought one row with none.
        scatter, count, width = stats.scatter.sum(axis=0), stats.count.sum(), density.width
        spread = np.sqrt(stats.squares().sum(axis=0))
        spread[spread == 0] = np.inf
        correlation = scatter / spread / spread[:, None] * (count / (count + width))
        np.fill_diagonal(correlation, 1.0)
        psi = correlation * np.sqrt(variances) * np.sqrt(variances)[:, None]
        return cls(density, shared, mean, kappa.min(keepdims=True), np.array([width + 2.0]), psi)

    def flat(self) -> Self:
        nu = np.array([-1.0 - self.density.width])
        return replace(self, kappa=0 * self.kappa, nu=nu, psi=0 * self.psi)

    def hyperparameters(self, kind: str) -> dict[str, tuple[Array, Domain]]:
        if kind == "mu":
            return self._of_the_mean()
        return {"nu": (self.nu, Positive(1)), "psi": (self.psi, self.density.spread.domain)}

    def formula(self, kind: str) -> str:
        if kind == "mu":
            return f"MvNormal(mean, {'cov' if self.conjugate else 'psi'}/kappa)"
        return "InverseWishart(nu, psi)"

    def declare(
        self, kind: str, name: str, cells: Array, layout: dict[str, Any], spread: Any
    ) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        from pmmle.families.priors.distributions import inverse_wishart

        if kind != "mu":
            return inverse_wishart(name, self.nu[0], self.psi, **layout)
        cov = spread if self.conjugate else pt.as_tensor(self.psi[None])
        root = pt.linalg.cholesky(cov if len(layout["shape"]) > 1 else cov[0])
        return pm.MvNormal(name, self.mean[cells], chol=root / np.sqrt(self.kappa[0]), **layout)

    def improper(self) -> tuple[str, str] | None:
        mu, cov = self.density.parameters
        width = self.density.width
        if cov.known is not None or (self.nu.min() > width - 1 and factorise(self.psi).any()):
            return None
        least = 2 * width + 1 + (mu.known is None)
        return "cov", f"at least {least} rows, and no column that depends on the others"

    def _gather(self, by_column: Array) -> Array:
        return by_column

    def expected(self) -> Values:
        spare = (self.nu - self.density.width - 1).clip(0)
        return {"mu": self.mean, "cov": self.psi / spare[..., None]}

    def _draw_spread(self, size: int, rng: np.random.Generator) -> Array:
        # Bartlett's triangle A gives a Wishart draw A A', whose inverse is then given psi's scale.
        width = self.density.width
        bartlett = np.tril(rng.standard_normal((size, *self.psi.shape)), -1)
        steps = np.arange(width)
        bartlett[..., steps, steps] = np.sqrt(rng.chisquare(self.nu - steps, bartlett.shape[:-1]))
        root = np.linalg.cholesky(self.psi) @ np.linalg.inv(bartlett).mT
        return np.asarray(root @ root.mT)

    def _deviations(self, spread: Array, noise: Array) -> Array:
        return np.asarray((np.linalg.cholesky(spread) @ noise[..., None])[..., 0])

    def _widened(self, spread: Array, factor: Array) -> Array:
        return np.asarray(spread * factor[..., None])

    def _student(self, mu: Array, factor: Array) -> Scorer:
        scale, freedom = self._widened(self.psi, factor), self.nu - self.density.width + 1
        return partial(_joint_t, self._normal(mu, scale), self._normal(0 * mu, scale), freedom)


def _units(
    density: Any, stats: Moments, narrowest: bool, known: Array | None
) -> tuple[Array, Array, Array]:
    """Return the default mean and kappa, and each column's variance within a component."""
    (mean, within, overall), scatter = stats.over_components(), stats.squares()
    if density.mu.known is not None:
        scatter = scatter + stats.count * (stats.mean - density.mu.known) ** 2
        within = scatter.sum(axis=0) / stats.count.sum(axis=0)
    if narrowest:
        within = np.fmin(within, np.where(scatter > 0, scatter / stats.count, np.inf).min(axis=0))
    # A column that never varies still has a size, unless it is 0.
    choices = [within, overall, mean**2] if known is None else [np.broadcast_to(known, mean.shape)]
    variances = np.select([each > 0 for each in choices], choices, 1.0)
    # The prior of a mean spans all the data, however narrow the components are.
    return mean, ROWS_BEHIND_MEAN * np.minimum(variances / overall, 1.0), variances


def _single_t(x: Array, mu: Array, precision: Array, power: Array, offset: Array) -> Array:
    return np.asarray(offset - power * np.log1p((x - mu) ** 2 * precision))


def _joint_t(normal: Scorer, centred: Scorer, freedom: Array, block: Block) -> Array:
    """Turn a normal density into Student's, on the observed cells of each row."""
    from scipy.special import gammaln

    squares, cells, top = mahalanobis(normal, centred, block)
    power = (freedom + cells) / 2
    offset = gammaln(power) - gammaln(freedom / 2) + cells * np.log(2) / 2
    return np.asarray(top + offset - power * np.log1p(squares))
