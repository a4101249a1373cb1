"""The two priors that PyMC lacks. This module is imported only when a model is built."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from scipy.stats import invwishart

from pmmle.core.arrays import Array


def root_inverse_gamma(name: str, alpha: Array, beta: Array, **layout: Any) -> Any:
    """Declare a standard deviation whose square is inverse gamma."""
    return pm.CustomDist(
        name,
        alpha,
        beta,
        dist=_root_of_inverse_gamma,
        logp=_root_logp,
        support_point=_root_point,
        class_name="RootInverseGamma",
        default_transform=transforms.log,
        **layout,
    )


def inverse_wishart(name: str, nu: Array, psi: Array, **layout: Any) -> Any:
    """Declare an inverse Wishart covariance."""
    return pm.CustomDist(
        name,
        nu,
        psi,
        logp=_inverse_wishart_logp,
        random=_inverse_wishart_draw,
        support_point=_inverse_wishart_point,
        signature="(),(d,d)->(d,d)",
        class_name="InverseWishart",
        default_transform=transforms.CholeskyCovTransform(len(psi)),
        **layout,
    )


def _root_of_inverse_gamma(alpha: Any, beta: Any, size: Any) -> Any:
    return pt.sqrt(pm.InverseGamma.dist(alpha, beta, size=size))


def _root_logp(sigma: Any, alpha: Any, beta: Any) -> Any:
    return pm.logp(pm.InverseGamma.dist(alpha, beta), sigma**2) + pt.log(2 * sigma)


def _root_point(rv: Any, size: Any, alpha: Any, beta: Any) -> Any:
    return pt.broadcast_to(pt.sqrt(beta / alpha), rv.shape)


def _inverse_wishart_logp(cov: Any, nu: Any, psi: Any) -> Any:
    width, root, scale = psi.shape[-1], pt.linalg.cholesky(cov), pt.linalg.cholesky(psi)
    misfit = (pt.linalg.solve_triangular(root, scale, lower=True, b_ndim=2) ** 2).sum((-2, -1))
    gammas = pt.gammaln((nu[..., None] - pt.arange(width)) / 2).sum(-1)
    constant = nu * width / 2 * np.log(2) + width * (width - 1) / 4 * np.log(np.pi) + gammas
    volumes = nu * _half_logdet(scale) - (nu + width + 1) * _half_logdet(root)
    return volumes - misfit / 2 - constant


def _half_logdet(root: Any) -> Any:
    """Return half the log determinant of each covariance, given its Cholesky factor."""
    return pt.log(pt.diagonal(root, axis1=-2, axis2=-1)).sum(-1)


def _inverse_wishart_draw(nu: Array, psi: Array, rng: np.random.Generator, size: Any) -> Array:
    scale, size = psi.reshape(psi.shape[-2:]), () if size is None else tuple(size)
    drawn = invwishart.rvs(nu.item(), scale, size=int(np.prod(size)), random_state=rng)
    return np.reshape(drawn, (*size, *scale.shape))


def _inverse_wishart_point(rv: Any, size: Any, nu: Any, psi: Any) -> Any:
    return pt.broadcast_to(psi / pt.maximum(nu - psi.shape[-1] - 1, 1)[..., None, None], rv.shape)
