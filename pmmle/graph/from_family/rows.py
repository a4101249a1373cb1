"""A family's rows as an observed variable, or, if they have weights, as a potential."""

from __future__ import annotations

from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pmmle.core.arguments import refuse_if_huge
from pmmle.core.arrays import Array
from pmmle.data import Rows, read_new
from pmmle.families.base.gaussian import HALF_LOG_2PI
from pmmle.families.binomial import BinomialDensity
from pmmle.families.categorical import CategoricalDensity
from pmmle.families.exponential import ExponentialDensity
from pmmle.families.independent import IndependentDensity
from pmmle.families.multinomial import MultinomialDensity
from pmmle.families.mv_normal import MvNormalDensity
from pmmle.families.normal import NormalDensity
from pmmle.families.parts import split
from pmmle.families.poisson import PoissonDensity
from pmmle.graph.backend.tensors import Tensor
from pmmle.graph.from_family.parameters import Tensors, half_logdet, is_plain
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.simulation import simulate

NAME = "x"


def declare_rows(bound: BoundFamily, rows: Rows, params: Tensors) -> None:
    """Add the rows to the model in context. Labels are their positions among the levels."""
    width = len(bound.schema.names)
    what = f"A PyMC model of {rows.n_rows:,} rows by {width:,} columns"
    refuse_if_huge(rows.n_rows * width, what, "Use a sample of the rows.")
    block = rows.block()
    discrete = all(part.density.discrete for part in split(bound.density, width))
    cells = np.nan_to_num(block.floats).astype(np.int64 if discrete else float)
    law = RowLaw(bound, rows, {name: value.ndim for name, value in params.items()})
    if (block.weights != 1).any():
        pm.Potential(NAME, block.weights * law.logp(pt.as_tensor(cells), None, *params.values()))
    elif block.seen is None and (dist := _native(bound, cells)) is not None:
        observed = cells.ravel() if dist.ndim == 1 else cells
        pm.modelcontext(None).register_rv(dist, NAME, observed=observed)
    else:
        axes = (",".join(f"p{j}_{i}" for i in range(n)) for j, n in enumerate(law.ndims.values()))
        pm.CustomDist(
            NAME,
            np.zeros(width),
            *params.values(),
            logp=law.logp,
            random=law.random,
            signature=f"(d),{','.join(f'({each})' for each in axes)}->(d)",
            dtype=cells.dtype.name,
            class_name=type(bound.family).__name__,
            observed=cells,
        )


@dataclass(frozen=True, eq=False)
class RowLaw:
    """The density and the draws of whole rows. Cells that `like` lacks are integrated out.

    The methods take a row of zeros, which tells PyMC the width, and then the parameters.
    """

    bound: BoundFamily
    like: Rows
    ndims: dict[str, int]

    def _named(self, values: tuple[Any, ...]) -> dict[str, Any]:
        """Name the parameters, and drop the leading axes of length 1 that PyMC adds."""
        pairs = zip(self.ndims.items(), values, strict=True)
        return {name: value[(0,) * (value.ndim - ndim)] for (name, ndim), value in pairs}

    def logp(self, cells: Tensor, _: Any, *values: Tensor) -> Tensor:
        params, seen = self._named(values), self.like.block().seen
        parts = split(self.bound.density, len(self.bound.schema.names))
        terms = 0.0
        for part in parts:
            own = part.columns
            mask = None if seen is None or seen[:, own].all() else seen[:, own]
            x = cells[:, own].astype("float64")
            terms += _logp(part.density, x if mask is None else x * mask, mask, part.inner(params))
        if self.bound.n_components == 1:
            return pt.sum(terms, axis=0)
        return pt.logsumexp(pt.log(params["w"])[:, None] + terms, axis=0)

    def random(self, _: Array, *values: Array, rng: np.random.Generator, size: Any) -> Array:
        params = self.bound.complete(self._named(values))
        drawn = read_new(self.bound.schema, simulate(self.bound, params, self.like, rng))
        return np.nan_to_num(drawn.in_memory().block().floats)


def _native(bound: BoundFamily, cells: Array) -> Tensor | None:
    """Return the rows' distribution as one of PyMC's own, where there is one."""
    density, model = bound.density, pm.modelcontext(None)
    if isinstance(density, IndependentDensity) or not all(map(is_plain, density.parameters)):
        return None
    joint = isinstance(density, MvNormalDensity | MultinomialDensity)
    if bound.mixed and (bound.n_components == 1 or not (joint or bound.schema.flat)):
        return None
    given = {each.name: model[each.name] for each in density.parameters}
    if isinstance(density, BinomialDensity) and not density.binary:
        given["n"] = density.trials.astype(int).reshape(density.parameters[0].shape)
    if isinstance(density, MultinomialDensity):
        given["n"] = cells.sum(axis=1)[:, None] if bound.mixed else cells.sum(axis=1)
    kind = _NATIVE[type(density)]
    kind = pm.Bernoulli if kind is pm.Binomial and "n" not in given else kind
    shape = cells.shape[:1] if bound.schema.flat and not joint else cells.shape
    if bound.mixed:
        return pm.Mixture.dist(model["w"], kind.dist(**given), shape=shape)
    return kind.dist(**given, shape=shape)


_NATIVE: dict[type, Any] = {
    NormalDensity: pm.Normal,
    MvNormalDensity: pm.MvNormal,
    BinomialDensity: pm.Binomial,
    CategoricalDensity: pm.Categorical,
    MultinomialDensity: pm.Multinomial,
    ExponentialDensity: pm.Exponential,
    PoissonDensity: pm.Poisson,
}


@singledispatch
def _logp(density: Any, x: Tensor, seen: Array | None, params: Tensors) -> Tensor:
    """Return the log densities (components × rows) of rows whose missing cells hold 0.

    Matrix products take the place of sums over columns, which makes the gradients cheap.
    """
    raise NotImplementedError(f"{type(density).__name__} has no PyMC form.")


def _over_seen(by_column: Tensor, seen: Array | None) -> Tensor:
    """Sum a term of each component and column over each row's observed cells."""
    return by_column.sum(axis=-1, keepdims=True) if seen is None else by_column @ seen.T


@_logp.register
def _(density: NormalDensity, x: Tensor, seen: Array | None, params: Tensors) -> Tensor:
    spread = params[density.spread.kind]
    sigma = (spread if density.power == 1 else pt.sqrt(spread)) * np.ones(density.mu.domain.size)
    squares = ((x.T - params["mu"][..., None]) / sigma[..., None]) ** 2
    misfit = (squares if seen is None else squares * seen.T).sum(axis=1)
    return -misfit / 2 - _over_seen(HALF_LOG_2PI + pt.log(sigma), seen)


@_logp.register
def _(density: MvNormalDensity, x: Tensor, seen: Array | None, params: Tensors) -> Tensor:
    gaps, eye = x.T - params["mu"][..., None], np.eye(density.width)
    if seen is None:
        root = pt.linalg.cholesky(params["cov"])
        z = pt.linalg.solve_triangular(root, eye, lower=True) @ gaps
        return -(z**2).sum(axis=1) / 2 - half_logdet(root)[:, None] - len(eye) * HALF_LOG_2PI
    # Each pattern of missing cells has its own covariance, with the identity in their places.
    patterns, own = np.unique(seen, axis=0, return_inverse=True)
    own = own.ravel()  # NumPy 2.0.0 gives it two axes.
    both = patterns[:, :, None] * patterns[:, None, :]
    root = pt.linalg.cholesky(params["cov"][:, None] * both + eye * (1 - both))
    whitener = pt.linalg.solve_triangular(root, eye, lower=True)[:, own]
    z = (whitener * (gaps.mT * seen)[:, :, None, :]).sum(axis=-1)
    return -(z**2).sum(axis=-1) / 2 - half_logdet(root)[:, own] - seen.sum(axis=1) * HALF_LOG_2PI


@_logp.register
def _(density: BinomialDensity, x: Tensor, seen: Array | None, params: Tensors) -> Tensor:
    failures = (density.trials if seen is None else density.trials * seen) - x
    ways = pt.gammaln(x + failures + 1) - pt.gammaln(x + 1) - pt.gammaln(failures + 1)
    terms = _log(params["p"]) @ x.T + _log(1 - params["p"]) @ failures.T
    return terms if density.binary else terms + ways.sum(axis=1)


@_logp.register
def _(density: CategoricalDensity, x: Tensor, seen: Array | None, params: Tensors) -> Tensor:
    lengths = density.simplexes.lengths
    columns = np.arange(len(lengths)).repeat(lengths)
    chosen = pt.eq(x[:, columns], np.concatenate([np.arange(length) for length in lengths]))
    return _log(params["p"]) @ (chosen * (np.ones(()) if seen is None else seen[:, columns])).T


@_logp.register
def _(density: MultinomialDensity, x: Tensor, seen: Array | None, params: Tensors) -> Tensor:
    return _log(params["p"]) @ x.T + pt.gammaln(x.sum(axis=1) + 1) - pt.gammaln(x + 1).sum(axis=1)


@_logp.register
def _(density: ExponentialDensity, x: Tensor, seen: Array | None, params: Tensors) -> Tensor:
    return _over_seen(pt.log(params["lam"]), seen) - params["lam"] @ x.T


@_logp.register
def _(density: PoissonDensity, x: Tensor, seen: Array | None, params: Tensors) -> Tensor:
    return _log(params["mu"]) @ x.T - _over_seen(params["mu"], seen) - pt.gammaln(x + 1).sum(axis=1)


def _log(value: Tensor) -> Tensor:
    """Take a logarithm that stays finite at 0, so that a count of 0 times it is 0."""
    return pt.log(pt.maximum(value, np.finfo(float).tiny))
