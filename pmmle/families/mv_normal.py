"""The multivariate normal distribution, with exact handling of missing cells."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from pmmle.core.arguments import refuse_if_huge
from pmmle.core.arrays import Array, Values, flat_stack
from pmmle.core.errors import InputError, unknown_name
from pmmle.data import Block, Schema, Scorer, Support
from pmmle.families.base.domains import Covariance, Domain, Positive
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import ROUNDING, CrossMoments, column_moments
from pmmle.families.densities.density import Density, Symbolic
from pmmle.families.densities.family import Family
from pmmle.families.densities.gaussian import HALF_LOG_2PI, Gaussian
from pmmle.families.kernels.cholesky import diagonal, factorise, whiten
from pmmle.families.kernels.covariance import fill, log_densities, moments, observed_precisions
from pmmle.families.kernels.discriminants import normal_discriminant
from pmmle.families.normal import NormalDensity
from pmmle.families.priors.gaussian import NormalInverseWishart

COVARIANCES = ("full", "diag", "spherical")


@dataclass(frozen=True, repr=False)
class MvNormal(Family):
    """The multivariate normal distribution.

    The estimates are the average and the mean outer product of the deviations (divisor n). With
    missing cells, EM maximises the likelihood of the cells observed.

    Parameters
    ----------
    mu : vector, optional
    cov : matrix, optional
        A value given is known, and is not estimated.
    covariance : {"full", "diag", "spherical"}
        Any matrix; a diagonal one; or a multiple of the identity. ``cov`` is always a matrix.

    Examples
    --------
    >>> import pmmle
    >>> rows = [[1, 1], [2, 3], [3, 2], [4, 4], [10, None]]
    >>> pmmle.fit(pmmle.MvNormal(), rows).params["mu"].values.round(6).tolist()
    [4.0, 3.7]
    """

    mu: Any = None
    cov: Any = None
    covariance: Literal["full", "diag", "spherical"] = "full"
    parameter_names = ("mu", "cov")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.covariance not in COVARIANCES:
            error = unknown_name("covariance", self.covariance, COVARIANCES)
            raise InputError(f"{error} To tie it across components, use shared=['cov'].")

    def support(self, names: Sequence[Hashable]) -> Support:
        remedy = "Use fewer columns, or Normal(), which treats them as independent."
        refuse_if_huge(len(names) ** 2, f"A covariance of {len(names):,} columns", remedy)
        return Support()

    def bind(self, schema: Schema) -> Density[Any]:
        mu, cov = mean_and_matrix(schema, self.mu, "cov", self.cov)
        if self.covariance == "full":
            return MvNormalDensity(mu, cov)
        width = len(schema.names)
        variances = Positive(width if self.covariance == "diag" else 1)
        places = np.arange(width) * (width + 1)
        return NormalDensity(mu, Parameter.of("cov", variances, cov.coords, cov.known, places))


def mean_and_matrix(schema: Schema, mu: Any, name: str, matrix: Any) -> tuple[Parameter, Parameter]:
    """Build a mean and a full covariance. A single number stands for a multiple of the identity."""
    width, coords = len(schema.names), {"column": schema.names, "column_bis": schema.names}
    known = matrix * np.eye(width) if isinstance(matrix, float) else matrix
    return (
        Parameter.of("mu", Domain(width), {"column": schema.names}, mu),
        Parameter.of(name, Covariance(width), coords, known),
    )


class MvNormalDensity(Gaussian[CrossMoments]):
    """Normal rows with a full covariance. In derivatives, W is the inverse Cholesky factor."""

    joint = fills_gaps = True
    pymc_name = "MvNormal"

    def __init__(self, mu: Parameter, spread: Parameter) -> None:
        super().__init__(mu, spread)
        self.few_rows = 2 * self.width + 3
        self.least_rows = min(8 * self.width, 8192)
        assert isinstance(spread.domain, Covariance)
        self.triangle = spread.domain

    def statistics(
        self,
        block: Block,
        weights: Array,
        params: Values | None = None,
        gap_weights: Array | None = None,
    ) -> CrossMoments:
        """Summarise the rows. `gap_weights` replace `weights` for the variance of missing cells."""
        stacked, for_gaps = (
            flat_stack(weights),
            flat_stack(weights if gap_weights is None else gap_weights),
        )
        count = stacked.sum(axis=1, keepdims=True)
        if block.seen is None:
            mean, scatter = moments(block, stacked, count)
        else:
            mu, precision = self._guide(block, stacked, params)
            mean, scatter = np.empty_like(mu), np.empty_like(precision)
            for c in range(len(stacked)):
                filled, _, spread = fill(block, mu[c], precision[c], for_gaps[c])
                shift, scatter[c : c + 1] = moments(filled, stacked[c : c + 1], count[c : c + 1])
                mean[c] = mu[c] + shift[0]
                scatter[c] += (spread + spread.T) / 2
        lead = weights.shape[:-1]
        return CrossMoments(*(a.reshape(*lead, *a.shape[1:]) for a in (count, mean, scatter)))

    def _guide(self, block: Block, weights: Array, params: Values | None) -> tuple[Array, Array]:
        """Return the means and precisions by which to fill gaps: by default, the columns' own."""
        if params is not None:
            whitener = flat_stack(whiten(params[self.spread.name])[0], 2)
            return flat_stack(params["mu"]), whitener.mT @ whitener
        own = column_moments(block.columns, weights + 1e-9 * block.weights)
        return own.mean, np.where(own.scatter > 0, own.count / own.scatter, 1.0)[
            ..., None
        ] * np.eye(self.width)

    def _spread_about(self, stats: CrossMoments, mu: Array, shared: bool) -> Array:
        scatter, count = stats.about(mu), stats.count[..., None]
        varies = diagonal(scatter) > stats.count * (ROUNDING * mu) ** 2
        if not varies.all():
            scatter = scatter * (varies[..., None] & varies[..., None, :])
        if shared:
            scatter, count = scatter.sum(-3, keepdims=True), count.sum(-3, keepdims=True)
        return np.asarray(scatter / count)

    def _common_mean(self, stats: CrossMoments, spread: Array) -> Array:
        whitener = whiten(spread)[0]
        pull = stats.count[..., None] * (whitener.mT @ whitener)
        origin = stats.mean[..., :1, :]
        moment = (pull @ (stats.mean - origin)[..., None]).sum(axis=-3, keepdims=True)
        return np.asarray(origin + np.linalg.solve(pull.sum(-3, keepdims=True), moment)[..., 0])

    def _spread_error(self, spread: Array, count: Array) -> Array:
        sigma = np.sqrt(diagonal(spread))
        return np.asarray(
            np.hypot(sigma[..., None] * sigma[..., None, :], spread) / np.sqrt(count)[..., None]
        )

    def sigma(self, params: Values) -> Array:
        return np.asarray(np.sqrt(diagonal(params[self.spread.name])))

    def relative_variances(self, params: Values, w: Array) -> Array:
        whitener = whiten(
            (w[..., None, None] * params[self.spread.name]).sum(axis=-3, keepdims=True)
        )[0]
        return np.linalg.eigvalsh(np.nan_to_num(whitener @ params[self.spread.name] @ whitener.mT))

    def scorer(self, params: Values) -> Scorer:
        mu, cov = params["mu"], params[self.spread.name]
        if cov.ndim > 2 and not cov.strides[-3]:  # A shared covariance is factorised once.
            cov = cov[..., :1, :, :]
        whitener, half_logdet = whiten(cov)
        offset = -self.width * HALF_LOG_2PI - half_logdet
        return partial(log_densities, mu, flat_stack(whitener, 2), flat_stack(offset, 0))

    def loglik(self, stats: CrossMoments, params: Values) -> Array:
        whitener, half_logdet = whiten(params[self.spread.name])
        misfit = (whitener @ stats.about(params["mu"]) * whitener).sum(axis=(-2, -1))
        value = -stats.count[..., 0] * (self.width * HALF_LOG_2PI + half_logdet) - misfit / 2
        return np.where(np.isnan(half_logdet), np.inf, value)

    def _whitened(self, stats: CrossMoments, params: Values) -> tuple[Array, Array, Array, Array]:
        """Return W, the whitened sum and scatter, and each root's slope in its coordinate."""
        whitener = whiten(params[self.spread.name])[0]
        total = whitener @ (stats.count * (stats.mean - params["mu"]))[..., None]
        scatter = whitener @ stats.about(params["mu"]) @ whitener.mT
        slope = np.where(self.triangle.floor, 1 / whitener[..., *self.triangle.cells], 1.0)
        return whitener, total, scatter, slope

    def gradient(self, stats: CrossMoments, params: Values) -> Values:
        whitener, total, scatter, slope = self._whitened(stats, params)
        count = stats.count[..., None]
        # Cells that were all filled in leave rounding alone, which must not pass for a slope.
        total, excess = (
            np.where(np.abs(each) > 1e-12 * count, each, 0.0)
            for each in (total, scatter - count * np.eye(self.width))
        )
        by_root = (whitener.mT @ excess)[..., *self.triangle.cells]
        return {"mu": (whitener.mT @ total)[..., 0], self.spread.name: by_root * slope}

    def information(self, stats: CrossMoments, params: Values) -> Array:
        whitener, total, scatter, slope = self._whitened(stats, params)
        precision, by_root = whitener.T @ whitener, whitener.T @ scatter
        i, j = self.triangle.cells
        twist = whitener[np.ix_(j, i)] * by_root[np.ix_(i, j)]
        roots = precision[np.ix_(i, i)] * scatter[np.ix_(j, j)] + twist + twist.T
        roots = roots * np.outer(slope, slope) - np.diag(by_root[i, j] * slope * (i == j))
        cross = (precision[:, i] * total[j, 0] + (whitener.T @ total)[i, 0] * whitener[j].T) * slope
        return np.block([[stats.count * precision, cross], [cross.T, roots]])

    def scores(self, block: Block, params: Values) -> Array:
        lower, whitener = factorise(params[self.spread.name]), whiten(params[self.spread.name])[0]
        i, j = self.triangle.cells
        slope = np.where(i == j, lower[i, j], 1.0)
        if block.seen is None:
            z = (block.floats - params["mu"]) @ whitener.T
            pull = z @ whitener
            return np.hstack([pull, pull[:, i] * z[:, j] * slope - (i == j)])
        precision, pull = observed_precisions(block, params["mu"], params[self.spread.name])
        by_root = pull[:, i] * (pull @ lower)[:, j] - (precision @ lower)[:, i, j]
        return np.hstack([pull, by_root * slope])

    def observed_information(self, block: Block, weights: Array, params: Values) -> Array:
        complete = super().observed_information(block, weights, params)
        if block.seen is None or not (rows := (weights > 0) & ~block.seen.all(axis=1)).any():
            return complete
        result = complete - self._missing_information(
            Block(block.values[rows]), weights[rows], params
        )
        # Where nothing at all was seen, rounding must not pass for information.
        unseen = np.abs(result.diagonal()) < 1e-12 * complete.diagonal()
        result[unseen] = result[:, unseen] = 0.0
        return np.asarray(result)

    def _missing_information(self, block: Block, weights: Array, params: Values) -> Array:
        """Sum the covariances of the complete rows' scores, given the observed cells.

        With a = cov⁻¹ (x − mu), which is normal given them, the scores are a and (a a') L.
        """
        lower, whitener, d = (
            factorise(params[self.spread.name]),
            whiten(params[self.spread.name])[0],
            self.width,
        )
        precision, pull = observed_precisions(block, params["mu"], params[self.spread.name])
        doubt = whitener.T @ whitener - precision
        weighted = (weights[:, None, None] * doubt).reshape(-1, d * d)
        second = (doubt / 2 + pull[:, :, None] * pull[:, None, :]).reshape(-1, d * d)
        pairs = second.T @ weighted
        pairs = (pairs + pairs.T).reshape(d, d, d, d)
        fourth = pairs.transpose(0, 2, 1, 3) + pairs.transpose(0, 2, 3, 1)
        third = (weighted.T @ pull).reshape(d, d, d)
        i, j = self.triangle.cells
        slope = np.where(i == j, lower[i, j], 1.0)

        def by_roots(by_cov: Array) -> Array:
            return np.asarray(
                (by_cov.reshape(-1, d) @ lower).reshape(by_cov.shape)[..., i, j] * slope
            )

        cross = by_roots(third + third.mT)
        roots = by_roots(np.moveaxis(by_roots(fourth), -1, 0))
        return np.block([[weighted.sum(axis=0).reshape(d, d), cross], [cross.T, roots]])

    def draw(self, params: Values, like: Block, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal(like.values.shape)
        return np.asarray(params["mu"] + noise @ factorise(params[self.spread.name]).T)

    def units(self, params: Values) -> Values:
        sigma = self.sigma(params)
        return {"mu": sigma, self.spread.name: sigma[..., self.triangle.cells[0]]}

    def padded(self, stats: CrossMoments, extra: Array, divisor: float = 1.0) -> CrossMoments:
        scatter, steps = stats.scatter / divisor, np.arange(self.width)
        scatter[..., steps, steps] += extra / divisor
        return replace(stats, scatter=scatter)

    def discriminant(
        self, params: Values, stats: CrossMoments, amount: float, shared: Collection[str]
    ) -> Scorer:
        tied = self.spread.name in shared or self.spread.known is not None
        return normal_discriminant(
            partial(self.scorer, params), params["mu"], params[self.spread.name], tied
        )

    def prior(
        self, stats: CrossMoments, shared: frozenset[str], narrowest: bool
    ) -> NormalInverseWishart:
        return NormalInverseWishart.weak(self, shared, stats, narrowest)

    def pymc_logp(self, x: Symbolic, seen: Array | None, params: dict[str, Symbolic]) -> Symbolic:
        squares, top = self.pymc_distances(x, seen, params)
        return top - squares / 2

    def pymc_distances(
        self, x: Symbolic, seen: Array | None, params: dict[str, Symbolic]
    ) -> Symbolic:
        """Return the squared Mahalanobis distances, and the log density at the mean."""
        import pytensor.tensor as pt

        gaps, cov, eye = x.T - params["mu"][..., None], params[self.spread.name], np.eye(self.width)
        if seen is not None:
            # Each pattern of missing cells has its own covariance, with the identity in the gaps.
            patterns, own = np.unique(seen, axis=0, return_inverse=True)
            own = own.ravel()  # NumPy 2.0.0 gives it two axes.
            both = patterns[:, :, None] * patterns[:, None, :]
            cov = cov[:, None] * both + eye * (1 - both)
        root = pt.linalg.cholesky(cov)
        whitener = pt.linalg.solve_triangular(root, eye, lower=True)
        top = -pt.log(pt.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
        if seen is None:
            return ((whitener @ gaps) ** 2).sum(axis=1), top[:, None] - self.width * HALF_LOG_2PI
        z = (whitener[:, own] * (gaps.mT * seen)[:, :, None, :]).sum(axis=-1)
        return (z**2).sum(axis=-1), top[:, own] - seen.sum(axis=1) * HALF_LOG_2PI
