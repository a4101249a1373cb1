"""The coefficients of the predictors as a function of the coordinates."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import graph_replace
from scipy.sparse import csr_array, eye_array, vstack

from pmmle.core.arrays import Array
from pmmle.graph.backend.compiling import Compiled, gradient_of
from pmmle.graph.backend.derivatives import OnData, has_loops
from pmmle.graph.backend.stacking import Stacked
from pmmle.graph.backend.tensors import Tensor
from pmmle.graph.predictors.expression import NoStructureError

# Derivatives are sparse past this many parameters, and are taken so many cells at a time.
_DENSE, _CELLS_AT_ONCE = 100, 2_000_000
# For fewer parameters, a graph that takes a stack of directions costs more to build than it saves.
_STACKED = 16


class Coefficients:
    """The constant 1, and the coordinates themselves. `data` runs any graphs."""

    def at(self, data: OnData, x: Array) -> Array:
        return np.append(1.0, x)

    def pull(self, data: OnData, x: Array, slopes: Array) -> Array:
        """Turn slopes in the coefficients into slopes in the coordinates."""
        return slopes[1:].copy()

    def derivatives(self, data: OnData, x: Array, slopes: Array) -> tuple[Any, Any]:
        """Return the Jacobian, and the Hessian of the sum with `slopes` as weights."""
        size = len(x)
        if size > _DENSE:
            return eye_array(size + 1, size, k=-1, format="csr"), csr_array((size, size))
        return np.eye(size + 1, size, -1), np.zeros((size, size))


class FunctionsOfCoordinates(Coefficients):
    """The constant 1 and the elements of `graphs`, end to end."""

    def __init__(self, x: Tensor, graphs: Sequence[Tensor], data: Sequence[Tensor]) -> None:
        self._x, self._data = x, data
        vector = pt.concatenate(
            [pt.ones(1), *(graph.astype("float64").ravel() for graph in graphs)]
        )
        self._slopes = vector.type()
        self._pulled = gradient_of((vector * self._slopes).sum(), x)
        if has_loops([self._pulled]):
            raise NoStructureError
        self._values = Compiled([x], [vector], data, "python")
        self._gradient = Compiled([x, self._slopes], [self._pulled], data, "python")

    def at(self, data: OnData, x: Array) -> Array:
        return data.run(self._values, x)[0]

    def pull(self, data: OnData, x: Array, slopes: Array) -> Array:
        return data.run(self._gradient, x, slopes)[0]

    def derivatives(self, data: OnData, x: Array, slopes: Array) -> tuple[Any, Any]:
        size, point = len(x), np.append(x, slopes)
        width, parts = max(_CELLS_AT_ONCE // len(point), 1), []
        for first in range(0, size, width):
            [products] = data.run(
                self._hessian, point, np.eye(min(width, size - first), size, first)
            )
            parts.append(csr_array(products) if size > _DENSE else products)
        both = vstack(parts).T.tocsr() if size > _DENSE else np.vstack(parts).T
        return both[size:], both[:size]

    @cached_property
    def _hessian(self) -> Stacked:
        """That of the weighted sum in the coordinates and the weights holds both derivatives."""
        x, slopes, point, direction = self._x, self._slopes, pt.dvector(), self._x.type()
        [size], along = x.type.shape, (self._pulled * direction).sum()
        parts = {x: point[:size], slopes: point[size:]}
        parts = {old: old.type.filter_variable(new) for old, new in parts.items()}
        both = pt.concatenate([gradient_of(along, x), gradient_of(along, slopes)])
        outputs = [graph_replace(both, parts, strict=False)]
        return Stacked(point, direction, outputs, self._data, at_once=size >= _STACKED)
