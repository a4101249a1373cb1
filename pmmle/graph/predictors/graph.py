"""A model's log densities, prepared once for reading on any data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pmmle.core.arrays import Array
from pmmle.graph.backend.compiling import Compiled, without_c
from pmmle.graph.backend.rewrites import tidy
from pmmle.graph.backend.tensors import Tensor, computed_in, operation_name
from pmmle.graph.predictors.coefficients import Coefficients, FunctionsOfCoordinates

_MOST_CHECKED = 200_000


class DensityGraph:
    """Graphs of the coordinates `x`, any random effects `u`, and `data`.

    Attributes
    ----------
    moving, random : sets
        The variables whose values depend on `x` or `u`, and on `u`.
    """

    def __init__(
        self, terms: Sequence[Tensor], x: Tensor, u: Tensor | None, data: Sequence[Tensor]
    ) -> None:
        with without_c():
            self.terms = tidy(terms, keep_softmax=True)
        self.x, self.u, self.data = x, u, data
        self._inputs = [x] if u is None else [x, u]
        self.moving, self.random = set(self._inputs), set(self._inputs[1:])
        self.results = []
        for node in (result.owner for result in computed_in(self.terms)):
            is_shape = operation_name(node.outputs[0]) in ("Shape", "Shape_i")
            if not (is_shape or self.moving.isdisjoint(node.inputs)):
                self.results += node.outputs
                self.moving.update(node.outputs)
                self.random.update(() if self.random.isdisjoint(node.inputs) else node.outputs)
        used = [*self.terms, *(v for result in self.results for v in result.owner.inputs)]
        self._steady = [v for v in dict.fromkeys(used) if v not in self.moving and v.owner]
        self._unsized = [v for v in self.results if None in getattr(v.type, "shape", ())]
        wanted = [*self._steady, *(pt.as_tensor(v.shape) for v in self._unsized)]
        # On large data, the check of a reading would cost as much as several steps of the climb.
        sizes = (math.prod(n or 1 for n in term.type.shape) for term in self.terms)
        is_checked = sum(sizes) <= _MOST_CHECKED
        wanted.append(sum(term.sum() for term in self.terms) if is_checked else pt.constant(np.nan))
        self._function = Compiled(self._inputs, wanted, data, "python")
        self._coefficients: dict[tuple[Tensor, ...], Coefficients] = {(x,): Coefficients()}

    def on(self, data: Sequence[Array], point: Sequence[Array]) -> GraphOnData:
        """Compute what depends on the data alone. `point` is a possible `x` and `u`."""
        *found, total = self._function.bind(data)(*point)
        values = dict(zip(self.data, data, strict=True)) | dict(
            zip(self._steady, found, strict=False)
        )
        lengths = (tuple(shape.tolist()) for shape in found[len(self._steady) :])
        on_data = GraphOnData(
            self, values, dict(zip(self._unsized, lengths, strict=True)), {}, float(total)
        )
        for result in self.results:
            inputs = (on_data.extents.get(each, 0) for each in result.owner.inputs)
            on_data.extents[result] = max(on_data.size(result), *inputs)
        return on_data

    def coefficients(self, graphs: tuple[Tensor, ...]) -> Coefficients:
        if graphs not in self._coefficients:
            self._coefficients[graphs] = FunctionsOfCoordinates(self.x, graphs, self.data)
        return self._coefficients[graphs]


@dataclass(frozen=True)
class GraphOnData:
    """The known values, the shapes, and the `total` log density at the point that gave these.

    An extent is the size of the largest array on the way to a result.
    """

    graph: DensityGraph
    values: dict[Tensor, Any]
    shapes: dict[Tensor, tuple[int, ...]]
    extents: dict[Tensor, int]
    total: float

    def value(self, variable: Tensor) -> Any:
        return self.values.get(variable, getattr(variable, "data", None))

    def shape(self, variable: Tensor) -> tuple[int, ...]:
        if variable not in self.graph.moving:
            return tuple(np.shape(self.value(variable)))
        return tuple(self.shapes.get(variable, getattr(variable.type, "shape", ())))

    def size(self, variable: Tensor) -> int:
        return math.prod(self.shape(variable))

    def agrees_with(self, total: Callable[[], float]) -> bool:
        """Check a reading by the `total` that it gives, if the graph's own is finite."""
        return not np.isfinite(self.total) or math.isclose(
            total(), self.total, rel_tol=1e-8, abs_tol=1e-8
        )
