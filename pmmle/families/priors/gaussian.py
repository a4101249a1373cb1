"""The normal-inverse-Wishart law, and its special case for independent columns.

The covariance is InverseWishart(nu, psi); a single variance is InverseGamma(nu / 2, psi / 2).
Given it, each mean is Normal(mean, covariance / kappa). A new row then follows Student's t.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.data import Block
from pmmle.families.base.density import Scorer
from pmmle.families.base.domains import Domain, Positive
from pmmle.families.base.gaussian import ROUNDING
from pmmle.families.base.statistics import CrossMoments, Moments, Statistics
from pmmle.families.kernels.cholesky import diagonal, factorise
from pmmle.families.priors.counts import cell_by_cell
from pmmle.families.priors.prior import Prior, for_each

# The default prior knows as much about a mean as this many rows would.
ROWS_BEHIND_MEAN = 0.01


def merged[S: Statistics](stats: S, count: int) -> S:
    """Merge `count` components into one, which keeps its leading axis."""
    return reduce(add, (stats[k : k + 1] for k in range(count)))


def squares(stats: Moments) -> Array:
    """Return each column's sum of squared deviations; 0 where that is only rounding error."""
    scatter = diagonal(stats.scatter) if isinstance(stats, CrossMoments) else stats.scatter
    return np.where(scatter > stats.count * (ROUNDING * stats.mean) ** 2, scatter, 0.0)


def column_moments(stats: Moments) -> tuple[Array, Array, Array]:
    """Return each column's mean, its variance within components, and its variance over all.

    A variance is exactly 0 where the column does not vary, or has no value.
    """
    total = stats.count.sum(axis=0)
    shares = stats.count / np.where(total > 0, total, 1.0)
    mean = (shares * stats.mean).sum(axis=0)
    within = squares(stats).sum(axis=0) / np.where(total > 0, total, 1.0)
    # Measured from one of the means, equal means differ by exactly 0.
    gaps = stats.mean - np.where(stats.count > 0, stats.mean, -np.inf).max(axis=0, initial=-1e150)
    between = (shares * (gaps - (shares * gaps).sum(axis=0)) ** 2).sum(axis=0)
    return mean, within, within + np.where(between > (8 * ROUNDING * mean) ** 2, between, 0.0)


@dataclass(frozen=True, eq=False)
class GaussianPrior(Prior):
    """What both laws share. The flat prior is the limit with `kappa` and `psi` at 0."""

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

    def _normal(self, mean: Array, spread: Array) -> Scorer:
        scorer: Scorer = self.density.scorer({"mu": mean, self.density.spread.kind: spread})
        return scorer


@dataclass(frozen=True, eq=False)
class NormalInverseGamma(GaussianPrior):
    """The law of independent columns, with a variance each or one for all."""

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

    def hyperparameters(self, kind: str) -> dict[str, Domain]:
        if kind == "mu":
            return {"mean": Domain(len(self.mean)), "kappa": Positive(len(self.mean))}
        return dict.fromkeys(("nu", "psi"), Positive(len(self.psi)))

    def formula(self, kind: str) -> str:
        variance = "sigma²" if self.density.power == 1 else "variance"
        if kind != "mu":
            law = "InverseGamma(nu/2, psi/2)"
            return f"√{law}" if kind == "sigma" else f"{law} on the diagonal"
        return f"Normal(mean, √({variance if self.conjugate else 'psi'}/kappa))"

    def improper(self) -> tuple[str, str] | None:
        mu, spread = self.density.parameters
        if spread.known is not None or ((self.nu > 0) & (self.psi > 0)).all():
            return None
        least = self.density.power + 1 + (mu.known is None)
        return spread.kind, f"at least {least} values that are not all equal"

    def _gather(self, by_column: Array) -> Array:
        return by_column.sum(axis=-1, keepdims=True) if self.density.spherical else by_column

    def expected(self) -> Values:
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
        scale, nu = self.psi * factor, for_each(len(mu), self.nu)
        if self.density.spherical:
            return partial(_joint_t, self._normal(mu, scale), self._normal(0 * mu, scale), nu)
        offset = gammaln((nu + 1) / 2) - gammaln(nu / 2) - np.log(np.pi * scale) / 2
        return partial(cell_by_cell, _single_t, (mu, 1 / scale, (nu + 1) / 2, offset))


@dataclass(frozen=True, eq=False)
class NormalInverseWishart(GaussianPrior):
    """The law of a mean and a full covariance."""

    @classmethod
    def weak(cls, density: Any, shared: frozenset[str], stats: Moments, narrowest: bool) -> Self:
        known = density.spread.known
        known = None if known is None else diagonal(known)
        mean, kappa, variances = _units(density, stats, narrowest, known)
        # The correlations within components, shrunk as if each column brought one row with none.
        scatter, count, width = stats.scatter.sum(axis=0), stats.count.sum(), density.width
        spread = np.sqrt(squares(stats).sum(axis=0))
        spread[spread == 0] = np.inf
        correlation = scatter / spread / spread[:, None] * (count / (count + width))
        np.fill_diagonal(correlation, 1.0)
        psi = correlation * np.sqrt(variances) * np.sqrt(variances)[:, None]
        return cls(density, shared, mean, kappa.min(keepdims=True), np.array([width + 2.0]), psi)

    def flat(self) -> Self:
        nu = np.array([-1.0 - self.density.width])
        return replace(self, kappa=0 * self.kappa, nu=nu, psi=0 * self.psi)

    def hyperparameters(self, kind: str) -> dict[str, Domain]:
        if kind == "mu":
            return {"mean": Domain(self.density.width), "kappa": Positive(1)}
        return {"nu": Positive(1), "psi": self.density.spread.domain}

    def formula(self, kind: str) -> str:
        if kind == "mu":
            return f"MvNormal(mean, {'cov' if self.conjugate else 'psi'}/kappa)"
        return "InverseWishart(nu, psi)"

    def check(self) -> None:
        if self.nu.item() <= (least := self.density.width - 1):
            raise InputError(
                f"nu in the prior of cov must exceed {least}, one less than the number of "
                f"columns, but is {self.nu.item():g}."
            )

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
    (mean, within, overall), scatter = column_moments(stats), squares(stats)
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
    """Turn a normal density into Student's, on the observed cells of each row.

    `centred` is the same normal with its mean at 0, where it gives the normalising constant.
    """
    if block.seen is None:
        width = block.values.shape[1]
        cells, origin = np.array([width]), np.zeros((1, width))
    else:
        cells, origin = block.seen.sum(axis=1), 0 * block.floats
    top = centred(Block(origin))
    distance = (2 * (top - normal(block))).clip(0)
    power = (freedom + cells) / 2
    offset = gammaln(power) - gammaln(freedom / 2) + cells * np.log(2) / 2
    return np.asarray(top + offset - power * np.log1p(distance))
