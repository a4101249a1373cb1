"""Rows with heavier tails than the multivariate normal's."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from pmmle.core.arrays import Array, Values
from pmmle.data import Block, Schema, Scorer, Support
from pmmle.families.base.domains import Limiting
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import Expansion, Moments, Parts, Totals
from pmmle.families.densities.density import Density, Revisit, Symbolic
from pmmle.families.densities.family import Family
from pmmle.families.densities.m_step import newton
from pmmle.families.kernels.cholesky import diagonal
from pmmle.families.kernels.covariance import mahalanobis
from pmmle.families.mv_normal import MvNormal, MvNormalDensity, mean_and_matrix
from pmmle.families.student_t import average_square, tail, tail_derivatives


@dataclass(frozen=True, repr=False)
class MvStudentT(Family):
    """The multivariate t: a normal whose covariance is ``scale`` over a hidden gamma variable.

    If the tails are no heavier than the normal's, ``nu`` is infinite, with the status "unbounded".

    Parameters
    ----------
    nu, mu, scale : float, vector and matrix, optional
        The degrees of freedom, the centre and the scale matrix. A value given is known.
    """

    nu: Any = None
    mu: Any = None
    scale: Any = None

    parameter_names = ("nu", "mu", "scale")

    def support(self, names: Sequence[Hashable]) -> Support:
        return MvNormal().support(names)

    def bind(self, schema: Schema) -> MvStudentTDensity:
        nu = Parameter.of("nu", Limiting(1), {}, self.nu)
        return MvStudentTDensity(nu, *mean_and_matrix(schema, self.mu, "scale", self.scale))


class MvStudentTDensity(Density[Parts]):
    """Its statistics are the normal's on reweighted rows, their count, and an expansion in nu."""

    discrete = sufficient = False
    joint = fills_gaps = True
    pymc_name = "MvStudentT"
    limit = "The tails are no heavier than the normal's, so nu is infinite. Use MvNormal()."

    def __init__(self, nu: Parameter, mu: Parameter, scale: Parameter) -> None:
        self.parameters, self.normal = (nu, mu, scale), (normal := MvNormalDensity(mu, scale))
        self.width, self.few_rows = normal.width, normal.few_rows
        self.least_rows = normal.least_rows

    def _distances(self, params: Values) -> Callable[[Block], tuple[Array, Array, Array]]:
        centred = self.normal.scorer(params | {"mu": 0 * params["mu"]})
        return partial(mahalanobis, self.normal.scorer(params), centred)

    def _tails(self, block: Block, params: Values) -> tuple[Array, ...]:
        nu, (squares, cells, top) = Limiting.finite(params["nu"]), self._distances(params)(block)
        return top + tail(nu, squares, cells), *tail_derivatives(nu, squares, cells), nu + cells

    def scorer(self, params: Values) -> Scorer:
        return partial(_log_densities, Limiting.finite(params["nu"]), self._distances(params))

    def statistics(self, block: Block, weights: Array, params: Values | None = None) -> Parts:
        if params is None:
            return Parts((self.normal.statistics(block, weights),))
        value, weight, slope, _, bend, _ = self._tails(block, params)
        sums = (np.vecdot(cells, weights)[..., None] for cells in (weight, value, slope, -bend))
        reweighted, value, slope, information = sums
        moments = self.normal.statistics(block, weights * weight, params, gap_weights=weights)
        counts = Totals(weights.sum(axis=-1, keepdims=True), reweighted)
        return Parts(
            (moments, counts, Expansion(value, slope[..., None], information[..., None, None]))
        )

    def loglik(self, stats: Parts, params: Values) -> Array:
        return np.asarray(stats.parts[2].value[..., 0])

    def gradient(self, stats: Parts, params: Values) -> Values:
        moments, counts, in_nu = stats.parts
        slopes = self.normal.gradient(moments, params)
        # The determinant counts each row once, however the row is reweighted.
        slopes["scale"] += (counts.total - counts.count) * self.normal.triangle.floor
        return slopes | {"nu": in_nu.gradient[..., 0]}

    def information(self, stats: Parts, params: Values) -> Array:
        return np.asarray(
            block_diag(
                stats.parts[2].information[0], self.normal.information(stats.parts[0], params)
            )
        )

    def observed_information(self, block: Block, weights: Array, params: Values) -> Array:
        _, weight, _, weight_by_nu, bend, freedom = self._tails(block, params)
        centres, normal = Block(0 * block.floats + params["mu"]), self.normal.observed_information
        pulls = self.normal.scores(block, params) - self.normal.scores(centres, params)
        determinant = normal(centres, weights, params) - normal(centres, weights * weight, params)
        determinant[: self.width] = determinant[:, : self.width] = 0.0
        hidden = pulls.T * (weights * 2 * weight**2 / freedom) @ pulls
        cross = -(weights * weight_by_nu) @ pulls
        rest = normal(block, weights * weight, params) + determinant - hidden
        return np.block([[-weights @ bend, cross], [cross[:, None], rest]])

    def scores(self, block: Block, params: Values) -> Array:
        _, weight, slope, *_ = self._tails(block, params)
        at_centre = self.normal.scores(Block(0 * block.floats + params["mu"]), params)
        pulls = self.normal.scores(block, params) - at_centre
        return np.column_stack([slope, at_centre + weight[:, None] * pulls])

    def draw(self, params: Values, like: Block, rng: np.random.Generator) -> Array:
        nu, noise = (
            Limiting.finite(params["nu"]),
            self.normal.draw(params | {"mu": np.zeros(1)}, like, rng),
        )
        return np.asarray(params["mu"] + noise * np.sqrt(nu / rng.chisquare(nu, (len(like), 1))))

    def estimate(
        self, stats: Parts, shared: Collection[str] = (), current: Values | None = None
    ) -> Values:
        normal = self.normal.estimate(stats.parts[0], shared)
        return self.with_known(normal["mu"].shape[:-1], nu=np.full(1, 8.0), **normal)

    def m_step(
        self, stats: Parts, shared: Collection[str], current: Values, revisit: Revisit
    ) -> Values:
        (moments, counts, in_nu), nu = stats.parts, self.parameters[:1]
        # Dividing by the reweighted count converges faster, but not for a scale that is shared.
        normal = self.normal.estimate(moments, shared, current)
        if "scale" in shared and self.normal.spread.known is None:
            normal["scale"] = (
                normal["scale"] * (counts.total.sum(-2) / counts.count.sum(-2))[..., None, None]
            )
        return normal | newton(
            nu, current, {}, shared, lambda at: revisit(normal | at).parts[2], in_nu, 1
        )

    def starts(self, stats: Parts) -> list[Values]:
        # With very heavy tails, a cluster at either end of the longest axis may be a peak.
        first = self.estimate(stats)
        sigma = self.normal.sigma(first)
        sizes, axes = np.linalg.eigh(
            np.nan_to_num(first["scale"] / sigma[..., None] / sigma[..., None, :])
        )
        reach = 0.8 * sigma * axes[..., -1] * np.sqrt(sizes[..., -1:])
        scale = first["scale"] - 1.5 * reach[..., None] * reach[..., None, :]
        narrow = (
            {"nu": np.ones(1), "mu": first["mu"] + side * reach, "scale": scale} for side in (-1, 1)
        )
        return [first, *(self.with_known(reach.shape[:-1], **start) for start in narrow)]

    def units(self, params: Values) -> Values:
        return self.normal.units(params)

    def centre_and_spread(self, params: Values) -> tuple[Array, Array]:
        return self.normal.centre_and_spread(params)

    def relative_variances(self, params: Values, w: Array) -> Array:
        return self.normal.relative_variances(params, w)

    def sizes(self, stats: Parts, columns: Moments | None) -> Array | None:
        return self.normal.sizes(stats.parts[0], columns)

    def smoothed_estimate(
        self,
        stats: Parts,
        amount: float,
        sizes: Array | None,
        shared: Collection[str],
        fitted: Values | None,
    ) -> Values:
        assert fitted is not None
        extra = amount * np.diag(average_square(diagonal(fitted["scale"]), sizes))
        return self.with_known(
            fitted["nu"].shape[:-1], **fitted | {"scale": (fitted["scale"] + extra) / (1 + amount)}
        )

    def pymc_logp(self, x: Symbolic, seen: Array | None, params: dict[str, Symbolic]) -> Symbolic:
        import pytensor.tensor as pt

        nu, half = params["nu"], (self.width if seen is None else seen.sum(axis=1)) / 2
        squares, top = self.normal.pymc_distances(x, seen, params)
        ways = pt.gammaln(nu / 2 + half) - pt.gammaln(nu / 2) - half * pt.log(nu / 2)
        return top + ways - (nu / 2 + half) * pt.log1p(squares / nu)


def _log_densities(nu: Array, measure: Callable[[Block], tuple[Array, ...]], block: Block) -> Array:
    squares, cells, top = measure(block)
    return np.asarray(top + tail(nu, squares, cells))
