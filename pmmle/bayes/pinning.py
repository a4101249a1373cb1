"""Holding the values that a fit was given in ``fixed=`` while the rest is sampled."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pymc.model.transform.conditioning import change_value_transforms
from pytensor.xtensor import as_xtensor

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.graph.backend.tensors import Tensor, has_dims, like, plain

# The transforms that treat each element on its own, by the names that ``pymc.dims`` gives them too.
_ELEMENTWISE = ("log", "log_exp_m1", "logodds", "interval", "circular")


def pinned(model: pm.Model, fixed: Values) -> pm.Model:
    """Return `model` with the elements of `fixed` that are not NaN held at their values.

    A whole variable becomes a constant. The rest of a partly fixed one keeps its prior, given
    the fixed elements.
    """
    whole = {name: held for name, held in fixed.items() if not np.isnan(held).any()}
    if whole:
        model = pm.do(model, {name: held.astype(model[name].dtype) for name, held in whole.items()})
    transforms = {
        model[name]: _pin(model[name], model.rvs_to_transforms[model[name]], held)
        for name, held in fixed.items()
        if name not in whole
    }
    return change_value_transforms(model, transforms) if transforms else model


def _pin(rv: Tensor, inner: Any, held: Array) -> Any:
    if inner is None or inner.name in _ELEMENTWISE:
        return _PinnedElements(held, inner)
    if inner.name == "simplex":
        return _PinnedSimplex(held, rv.type.dims.index(inner.core_dim) if has_dims(rv) else -1)
    raise InputError(
        f"compare_bayes cannot hold only some elements of {rv.name}, whose {inner.name} constraint "
        f"ties them together. Fix all of {rv.name}, or write the known values into the model."
    )


class _PinnedElements(Transform):  # type: ignore[misc]
    """A fixed element keeps a coordinate, which moves nothing and is standard normal."""

    name = "pinned"

    def __init__(self, held: Array, inner: Any = None) -> None:
        self.free, self.held, self.inner = np.isnan(held), np.nan_to_num(held), inner

    def forward(self, value: Any, *inputs: Any) -> Any:
        return self._merged(value, self.inner.forward(value, *inputs) if self.inner else value, 0)

    def backward(self, y: Any, *inputs: Any) -> Any:
        return self._merged(y, self.inner.backward(y, *inputs) if self.inner else y, self.held)

    def log_jac_det(self, y: Any, *inputs: Any) -> Any:
        own = self.inner.log_jac_det(y, *inputs) if self.inner else y * 0
        return self._merged(y, own, -(plain(y) ** 2) / 2)

    def _merged(self, shaped: Tensor, free: Tensor, held: Any) -> Tensor:
        """Join the free and the fixed elements in a variable of the same type as `shaped`."""
        if has_dims(free):
            free = free.transpose(*shaped.dims)
        return like(shaped, pt.where(self.free, plain(free), held))


class _PinnedSimplex(_PinnedElements):
    """The free elements share what the fixed ones leave, by a softmax.

    A softmax ignores a common shift, so the log of its denominator is made standard normal too.
    """

    def __init__(self, held: Array, axis: int) -> None:
        super().__init__(held)
        self.axis = axis

    def forward(self, value: Any, *inputs: Any) -> Any:
        return self._merged(value, pt.log(plain(value)), 0)

    def backward(self, y: Any, *inputs: Any) -> Any:
        rest = 1 - self.held.sum(axis=self.axis, keepdims=True)
        return self._merged(y, rest * pt.exp(plain(y) - self._log_total(y)), self.held)

    def log_jac_det(self, y: Any, *inputs: Any) -> Any:
        total = self._log_total(y)
        terms = plain(self._merged(y, plain(y) - total, -(plain(y) ** 2) / 2))
        rows = terms.sum(axis=self.axis) - total.sum(axis=self.axis) ** 2 / 2
        if has_dims(y):
            return as_xtensor(rows, dims=[dim for dim in y.dims if dim != y.dims[self.axis]])
        return rows

    def _log_total(self, y: Any) -> Any:
        # A row with nothing free sums over its idle coordinates, to stay finite.
        counted = self.free | ~self.free.any(axis=self.axis, keepdims=True)
        return pt.log(pt.sum(pt.exp(plain(y)) * counted, axis=self.axis, keepdims=True))
