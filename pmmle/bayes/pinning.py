"""Holding the values that a fit was given in ``fixed=`` while the rest is sampled."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import (
    IntervalTransform,
    LogOddsTransform,
    LogTransform,
    SimplexTransform,
    Transform,
)
from pymc.model.transform.conditioning import change_value_transforms

from pmmle.errors import InputError
from pmmle.likelihood import Array, Values


def pinned(model: pm.Model, fixed: Values) -> pm.Model:
    """Return `model` with the elements of `fixed` that are not NaN held at their values.

    A whole variable becomes a constant. The rest of a partly fixed one keeps its prior, given
    the fixed elements.
    """
    whole = {name: held for name, held in fixed.items() if not np.isnan(held).any()}
    if whole:
        model = pm.do(model, {name: held.astype(model[name].dtype) for name, held in whole.items()})
    transforms = {
        model[name]: _pin(name, model.rvs_to_transforms[model[name]], held)
        for name, held in fixed.items()
        if name not in whole
    }
    return change_value_transforms(model, transforms) if transforms else model


def _pin(name: str, inner: Any, held: Array) -> Any:
    if isinstance(inner, SimplexTransform):
        return _PinnedSimplex(held)
    if inner is None or isinstance(inner, LogTransform | LogOddsTransform | IntervalTransform):
        return _PinnedElements(held, inner)
    raise InputError(
        f"compare_bayes cannot hold only some elements of {name}, whose {inner.name} constraint "
        f"ties them together. Fix all of {name}, or write the known values into the model."
    )


class _PinnedElements(Transform):  # type: ignore[misc]
    """A fixed element keeps a coordinate, which moves nothing and is standard normal."""

    name = "pinned"

    def __init__(self, held: Array, inner: Any = None) -> None:
        self.free, self.held, self.inner = np.isnan(held), np.nan_to_num(held), inner

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.where(self.free, self.inner.forward(value, *inputs) if self.inner else value, 0)

    def backward(self, y: Any, *inputs: Any) -> Any:
        return pt.where(self.free, self.inner.backward(y, *inputs) if self.inner else y, self.held)

    def log_jac_det(self, y: Any, *inputs: Any) -> Any:
        return pt.where(
            self.free, self.inner.log_jac_det(y, *inputs) if self.inner else 0, -y * y / 2
        )


class _PinnedSimplex(_PinnedElements):
    """The free elements share what the fixed ones leave, by a softmax.

    A softmax ignores a common shift, so the log of its denominator is made standard normal too.
    """

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.where(self.free, pt.log(value), 0)

    def backward(self, y: Any, *inputs: Any) -> Any:
        rest = 1 - self.held.sum(axis=-1, keepdims=True)
        return pt.where(self.free, rest * pt.exp(y - self._log_total(y)), self.held)

    def log_jac_det(self, y: Any, *inputs: Any) -> Any:
        total = self._log_total(y)
        return pt.where(self.free, y - total, -y * y / 2).sum(axis=-1) - total[..., 0] ** 2 / 2

    def _log_total(self, y: Any) -> Any:
        # A row with nothing free sums over its idle coordinates, to stay finite.
        counted = self.free | ~self.free.any(axis=-1, keepdims=True)
        return pt.log(pt.sum(pt.exp(y) * counted, axis=-1, keepdims=True))
