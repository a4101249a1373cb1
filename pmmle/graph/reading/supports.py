"""What remains of a prior once it is dropped: the set of values that it allows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms as tr
from pytensor.graph import ancestors, graph_replace

from pmmle.core.arrays import Array, Values
from pmmle.graph.backend.compiling import without_c
from pmmle.graph.backend.tensors import (
    Tensor,
    default_transform,
    depends_on,
    distribution_name,
    has_dims,
    is_elementwise,
    like,
    plain,
)
from pmmle.graph.reading.prior_density import prior_range

_NAMED_BOUNDS = {
    "log": (0.0, np.inf),
    "log_exp_m1": (0.0, np.inf),
    "logodds": (0.0, 1.0),
    "circular": (-np.pi, np.pi),
}
# The commonest priors, whose default transforms map onto exactly their supports. Knowing that
# spares deriving their densities.
_FAITHFUL = {
    *("normal", "halfnormal", "lognormal", "truncated_normal", "t", "halfstudentt", "cauchy"),
    *("halfcauchy", "laplace", "uniform", "beta", "gamma", "invgamma", "exponential"),
    *("flat", "half_flat", "multivariate_normal", "dirichlet", "wishart", "lkjcorr"),
    "ZeroSumNormal",
}


@dataclass(frozen=True)
class PriorSupport:
    """Bounds on each element, which may depend on other variables, and a joint constraint.

    Attributes
    ----------
    joint : pymc transform, optional
        What ties the elements together (simplex, order, zero sum, covariance), on plain tensors.
    axis : int
        The axis along which a simplex lies.
    spreads : PriorSupport, optional
        Of a covariance's Cholesky factor, the bounds on its standard deviations, if there are any.
    log_density : tensor, optional
        That of an uncommon prior, by which the estimate is checked.
    has_holes : bool
        Whether that density is 0 somewhere between the bounds.
    is_circular : bool
        Whether PyMC takes the two bounds for one point of a circle.
    """

    lower: Tensor
    upper: Tensor
    joint: Any = None
    axis: int = -1
    spreads: PriorSupport | None = None
    log_density: Tensor = None
    has_holes: bool = False
    is_circular: bool = False

    @property
    def kind(self) -> str:
        if isinstance(self.joint, tr.ChainedTransform):
            return " and ".join(step.name for step in _steps(self.joint))
        return "box" if self.joint is None else str(self.joint.name)

    def indicator(self) -> Tensor:
        """Return 0 where the prior has density, and minus infinity in its holes."""
        return pt.switch(self.log_density > -np.inf, 0.0, -np.inf).sum()


type Supports = Callable[[Tensor], PriorSupport]


def supports_in(model: pm.Model, start: Values) -> Supports:
    """Return a function from each free variable to its support, which it reads only once."""
    return cache(partial(_support_of, model, start))


def _support_of(model: pm.Model, start: Values, rv: Tensor) -> PriorSupport:
    """Take the values at which the prior has density, and which its transform can reach."""
    support = _of_distribution(model, start, rv, start[rv.name])
    steps = _steps(model.rvs_to_transforms[rv])
    if distribution_name(rv) in _FAITHFUL or _is_joint(rv):
        # A user may have switched the default transform off; the support is still the same.
        default = _steps(default_transform(rv))
        steps = [s for s in default if s.name == "interval" or s.name not in _names(steps)] + steps
    for place, step in enumerate(steps):
        support = _constrained(
            support, step, rv, partial(_at, model, start), place == len(steps) - 1
        )
    if support.kind == "cholesky-cov-packed" and (spreads := rv.owner.inputs[-1]).owner:
        ones = np.ones((*start[rv.name].shape[:-1], int(np.sqrt(2 * start[rv.name].shape[-1]))))
        own = _narrow(_of_distribution(model, start, spreads, ones, ask=True), 0.0, np.inf)
        lower, upper = _at(model, start, [own.lower, own.upper])
        if lower.any() or np.isfinite(upper).any():
            return replace(support, spreads=own, log_density=None)
    return support


def _of_distribution(
    model: pm.Model, start: Values, distribution: Tensor, inside: Array, ask: bool = False
) -> PriorSupport:
    is_known = distribution_name(distribution) in _FAITHFUL or _is_covariance(distribution)
    everywhere = PriorSupport(pt.constant(-np.inf), pt.constant(np.inf))
    if is_known and (not ask or getattr(default_transform(distribution), "name", "log") == "log"):
        return everywhere
    if (found := prior_range(model, distribution, start, inside)) is None:
        return everywhere
    return PriorSupport(
        found.lower, found.upper, log_density=found.log_density, has_holes=found.has_holes
    )


def _is_covariance(rv: Tensor) -> bool:
    return "LKJCholeskyCov" in type(rv.owner.op).__name__


def _is_joint(rv: Tensor) -> bool:
    return bool(getattr(rv.owner.op, "ndim_supp", 0))


def _steps(transform: Any) -> list[Any]:
    if isinstance(transform, tr.ChainedTransform):
        return [step for link in transform.transform_list for step in _steps(link)]
    return [] if transform is None else [transform]


def _names(steps: list[Any]) -> set[str]:
    return {step.name for step in steps}


def _at(model: pm.Model, start: Values, graphs: list[Tensor]) -> list[Array]:
    values = {rv: like(rv, start[rv.name]) for rv in model.free_RVs}
    with without_c():
        return [g.eval(mode="FAST_COMPILE") for g in graph_replace(graphs, values, strict=False)]


def _constrained(
    support: PriorSupport,
    step: Any,
    rv: Tensor,
    at: Callable[[list[Tensor]], list[Array]],
    last: bool,
) -> PriorSupport:
    """Keep the values that one step of a transform can reach."""
    if step.name in _NAMED_BOUNDS:
        support = replace(support, is_circular=step.name == "circular")
        return _narrow(support, *_NAMED_BOUNDS[step.name])
    if step.name == "interval":
        return _narrow(support, *_interval(step, rv))
    if support.joint is not None:
        return replace(support, joint=tr.ChainedTransform([support.joint, step]))
    if type(step).__module__.startswith("pymc.") or (ends := _reach(step, rv)) is None:
        return _with_joint(support, step, rv)
    lower, upper = (
        pt.switch(abs(end) < 1e30, end, endless) if (abs(value) < 1e30).any() else endless
        for endless, end, value in zip((-np.inf, np.inf), ends, at(ends), strict=True)
    )
    return _narrow(support, lower, upper)


def _reach(step: Any, rv: Tensor) -> list[Tensor] | None:
    """Return the range of a user's transform, if it treats each element by itself."""
    if has_dims(rv):
        return None
    y = rv.type()
    image = step.backward(y, *rv.owner.inputs)
    between = (v for v in ancestors([image]) if v.owner and depends_on([v], [y]))
    if not all(is_elementwise(variable) for variable in between):
        return None
    ends = [
        step.backward(pt.constant(far, dtype="float64"), *rv.owner.inputs)
        for far in (-1e100, 1e100)
    ]
    return [pt.minimum(*ends), pt.maximum(*ends)]


def _interval(step: Any, rv: Tensor) -> tuple[Tensor, Tensor]:
    if has_dims(rv):
        dims = rv.type.dims
        return tuple(
            plain(bound.expand_dims([d for d in dims if d not in bound.dims]).transpose(*dims))
            for bound in (step.lower, step.upper)
        )
    return step.get_a_and_b(rv.owner.inputs)[:2]  # type: ignore[no-any-return]


def _narrow(support: PriorSupport, lower: Tensor, upper: Tensor) -> PriorSupport:
    def tighter(old: Tensor, new: Tensor, choose: str) -> Tensor:
        new = pt.as_tensor(new)
        if all(isinstance(bound, pt.TensorConstant) for bound in (old, new)):
            return pt.constant(getattr(np, choose)(old.data, new.data), dtype="float64")
        is_open = isinstance(old, pt.TensorConstant) and np.isinf(old.data).all()
        return new.astype("float64") if is_open or old is new else getattr(pt, choose)(old, new)

    lower, upper = (
        tighter(support.lower, lower, "maximum"),
        tighter(support.upper, upper, "minimum"),
    )
    return replace(support, lower=lower, upper=upper)


def _with_joint(support: PriorSupport, step: Any, rv: Tensor) -> PriorSupport:
    if isinstance(step, tr.Ordered) and step.positive:
        return replace(_narrow(support, 0.0, np.inf), joint=tr.Ordered(ascending=step.ascending))
    if not has_dims(rv):
        is_own = type(step).__module__.startswith("pymc.")
        return replace(support, joint=step if is_own else _GivenInputs(step, rv.owner.inputs))
    dims = rv.type.dims
    if step.name == "simplex":
        return replace(support, joint=tr.simplex, axis=dims.index(step.core_dim))
    if step.name == "zerosum":
        axes = [dims.index(dim) - len(dims) for dim in step.dims]
        return replace(support, joint=tr.ZeroSumTransform(axes))
    return replace(support, joint=step)


class _GivenInputs(tr.Transform):  # type: ignore[misc]
    """A user's transform, with the inputs of the distribution that it was written for."""

    def __init__(self, transform: Any, inputs: list[Tensor]) -> None:
        self.transform, self.inputs = transform, inputs
        self.name, self.ndim_supp = transform.name, transform.ndim_supp

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.transform.forward(value, *self.inputs)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.transform.backward(value, *self.inputs)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.transform.log_jac_det(value, *self.inputs)
