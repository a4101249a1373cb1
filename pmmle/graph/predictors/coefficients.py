"""The coefficients of the predictors as a function of the coordinates."""

from collections.abc import Sequence
from functools import cached_property

import pytensor.tensor as pt

from pmmle.graph.backend.compiling import Compiled, gradient_of
from pmmle.graph.backend.tensors import Tensor


class Coefficients:
    """The constant 1 and the elements of `graphs`, end to end."""

    def __init__(self, x: Tensor, graphs: Sequence[Tensor], data: Sequence[Tensor]) -> None:
        self.x, self.data = x, data
        self.vector = pt.concatenate([pt.ones(1), *(g.astype("float64").ravel() for g in graphs)])
        self.slopes = self.vector.type()
        self.pulled = gradient_of((self.vector * self.slopes).sum(), x)

    @cached_property
    def values(self) -> Compiled:
        return Compiled([self.x], [self.vector], self.data, "python")

    @cached_property
    def gradient(self) -> Compiled:
        """The slopes in `x`, given `x` and the slopes in the coefficients."""
        return Compiled([self.x, self.slopes], [self.pulled], self.data, "python")
