"""Derivatives along a stack of directions: all at once where PyTensor can, or else one by one."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property

import numpy as np

from pmmle.core.arrays import Array
from pmmle.graph.backend.compiling import Compiled, batched
from pmmle.graph.backend.tensors import Tensor
from pmmle.optimise.differences import difference_slopes


class Stacked(Compiled):
    """Graphs that are linear in `direction`, as a function of `vector` and a stack of directions.

    Not every operation can take a stack, and one that cannot may raise anything, when its graph is
    built or when it runs.
    """

    def __init__(
        self,
        vector: Tensor,
        direction: Tensor,
        outputs: Sequence[Tensor],
        data: Sequence[Tensor],
        at_once: bool = True,
    ) -> None:
        self._inputs, self._outputs, self._data = [vector, direction], outputs, data
        self._at_once: Compiled | None = None
        with suppress(Exception):
            if at_once:
                stack, stacked = batched(outputs, direction)
                self._at_once = Compiled([vector, stack], stacked, data, "python")

    @cached_property
    def _singly(self) -> Compiled:
        return Compiled(self._inputs, self._outputs, self._data, "python")

    def bind(self, data: Sequence[Array]) -> Callable[..., list[Array]]:
        bound = cache(lambda function: function.bind(data))

        def run(x: Array, directions: Array) -> list[Array]:
            if self._at_once is not None:
                with suppress(Exception):
                    return list(bound(self._at_once)(x, directions))
            results = [bound(self._singly)(x, direction) for direction in directions]
            return [np.stack(slopes) for slopes in zip(*results, strict=True)]

        return run


class Slopes(Stacked):
    """The first derivatives of `values`, which are differenced where these cannot be run."""

    def __init__(
        self,
        vector: Tensor,
        direction: Tensor,
        outputs: Sequence[Tensor],
        data: Sequence[Tensor],
        values: Sequence[Tensor],
    ) -> None:
        super().__init__(vector, direction, outputs, data)
        self._values = cache(lambda: Compiled([vector], values, data, "python"))

    def bind(self, data: Sequence[Array]) -> Callable[..., list[Array]]:
        exact = super().bind(data)

        def run(x: Array, directions: Array) -> list[Array]:
            with suppress(Exception):
                return exact(x, directions)
            slopes = difference_slopes(self._values().bind(data), x, directions.T)
            return [np.moveaxis(slope, -1, 0) for slope in slopes]

        return run
