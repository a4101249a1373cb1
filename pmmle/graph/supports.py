"""What remains of a prior once it is dropped: the set of values that it allows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms as tr
from pymc.distributions.continuous import PositiveContinuous, UnitContinuous
from pymc.distributions.truncated import TruncatedRV
from pytensor.xtensor.type import XTensorType

from pmmle.graph.tensor import Tensor

_NAMED_BOUNDS = {"log": (0.0, np.inf), "log_exp_m1": (0.0, np.inf), "logodds": (0.0, 1.0)}
_BASE_STEPS = [(PositiveContinuous, tr.log), (UnitContinuous, tr.logodds)]


@dataclass(frozen=True)
class Support:
    """Bounds on each element, which may depend on other variables, and a joint constraint.

    Attributes
    ----------
    joint : pymc transform, optional
        What ties the elements together (simplex, order, zero sum, covariance), on plain tensors.
    axis : int
        The axis along which a simplex lies.
    """

    lower: Tensor
    upper: Tensor
    joint: Any = None
    axis: int = -1

    @property
    def kind(self) -> str:
        return "box" if self.joint is None else str(self.joint.name)


def support_of(model: pm.Model, rv: Tensor) -> Support:
    """Read a free variable's support from its transforms."""
    # A user may have switched the default transform off; the support is still the same.
    transform = model.rvs_to_transforms[rv] or _default_transform(rv)
    steps = _steps(transform)
    if isinstance(transform, tr.Ordered):
        steps = [*_steps(_default_transform(rv)), transform]
    support = Support(pt.constant(-np.inf), pt.constant(np.inf))
    if isinstance(rv.owner.op, TruncatedRV):
        # Truncating keeps the limits of the distribution underneath.
        steps += [step for kind, step in _BASE_STEPS if isinstance(rv.owner.op.base_rv_op, kind)]
    for step in steps:
        if step.name in _NAMED_BOUNDS:
            support = _narrow(support, *_NAMED_BOUNDS[step.name])
        elif step.name == "interval":
            support = _narrow(support, *_interval(step, rv))
        elif support.joint is not None:
            support = replace(support, joint=tr.ChainedTransform([support.joint, step]))
        else:
            support = _with_joint(support, step, rv)
    return support


def _default_transform(rv: Tensor) -> Any:
    if isinstance(rv.type, XTensorType):
        return None
    return tr._default_transform(rv.owner.op, rv)


def _steps(transform: Any) -> list[Any]:
    if isinstance(transform, tr.ChainedTransform):
        return [step for link in transform.transform_list for step in _steps(link)]
    return [] if transform is None else [transform]


def _interval(step: Any, rv: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(rv.type, XTensorType):
        dims = rv.type.dims
        return tuple(
            bound.expand_dims([d for d in dims if d not in bound.dims]).transpose(*dims).values
            for bound in (step.lower, step.upper)
        )
    return step.get_a_and_b(rv.owner.inputs)[:2]  # type: ignore[no-any-return]


def _narrow(support: Support, lower: Tensor, upper: Tensor) -> Support:
    def tighter(old: Tensor, new: Tensor, choose: Any) -> Tensor:
        new = pt.as_tensor(new).astype("float64")
        return new if old.owner is None and np.isinf(old.data).all() else choose(old, new)

    lower, upper = (
        tighter(support.lower, lower, pt.maximum),
        tighter(support.upper, upper, pt.minimum),
    )
    return replace(support, lower=lower, upper=upper)


def _with_joint(support: Support, step: Any, rv: Tensor) -> Support:
    if isinstance(step, tr.Ordered) and step.positive:
        return replace(_narrow(support, 0.0, np.inf), joint=tr.Ordered(ascending=step.ascending))
    if not isinstance(rv.type, XTensorType):
        return replace(support, joint=step)
    dims = rv.type.dims
    if step.name == "simplex":
        return replace(support, joint=tr.simplex, axis=dims.index(step.core_dim))
    if step.name == "zerosum":
        axes = [dims.index(dim) - len(dims) for dim in step.dims]
        return replace(support, joint=tr.ZeroSumTransform(axes))
    return replace(support, joint=tr.circular if step.name == "circular" else step)
