"""Letting the transforms of ``pymc.dims`` take initial values, which PyMC passes without dims."""

from typing import Any

import pymc as pm
from pymc.logprob.transforms import Transform

from pmmle.graph.backend.tensors import Tensor, has_dims, like, plain


def startable_transforms(model: pm.Model) -> dict[Tensor, Any]:
    """Return the model's transforms, in a form that takes an array for any variable."""
    return {
        rv: _WithDims(rv, transform) if transform and has_dims(rv) else transform
        for rv, transform in model.rvs_to_transforms.items()
    }


class _WithDims(Transform):  # type: ignore[misc]
    def __init__(self, rv: Tensor, inner: Any) -> None:
        self.name, self.shaped, self.inner = inner.name, rv.type(), inner

    def forward(self, value: Any, *inputs: Any) -> Any:
        return self.inner.forward(like(self.shaped, plain(value)), *inputs)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.inner.backward(value, *inputs)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self.inner.log_jac_det(value, *inputs)
