"""Following each row of a log density back through the graph, to the elements that it uses."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from pmmle.core.arrays import Array, quietly
from pmmle.graph.backend.compiling import without_c
from pmmle.graph.backend.derivatives import NO_DERIVATIVE
from pmmle.graph.backend.interpreter import performed
from pmmle.graph.backend.tensors import Tensor, is_elementwise, operation_name
from pmmle.graph.predictors.coefficients import Coefficients
from pmmle.graph.predictors.design import Product, RowDensity, numbered
from pmmle.graph.predictors.expression import (
    Expression,
    NoStructureError,
    applied,
    apply,
    number,
)
from pmmle.graph.predictors.graph import GraphOnData
from pmmle.graph.predictors.places import Places, numbering
from pmmle.graph.predictors.splitting import split
from pmmle.graph.predictors.summands import SHORT, Summand, summands
from pmmle.graph.predictors.tabulating import tabulated

# A sum of effects may be this long.
_LONGEST_SUM = 5000
# Elements that are read, and those times the rows.
_MOST_STEPS, _MOST_CELLS = 100_000, 200_000_000

_KEEPING_ORDER = {"Reshape", "SpecifyShape", "ViewOp"}
# For each operation that only moves elements, how many of its inputs hold these.
_SOURCES = {
    **dict.fromkeys([*_KEEPING_ORDER, "DimShuffle", "Alloc", "Subtensor", "AdvancedSubtensor"], 1),
    **dict.fromkeys(["Join", "MakeVector"]),
    **dict.fromkeys(["IncSubtensor", "AdvancedIncSubtensor"], 2),
}


class Structure(NamedTuple):
    """Sets of rows whose log densities add up to a model's, and their predictors' coefficients.

    `extent` is the size of the largest array from which those are computed.
    """

    rows: list[RowDensity]
    coefficients: Coefficients
    extent: int


@quietly
def read_structure(graph: GraphOnData) -> Structure:
    """Read the structure, or raise `NoStructureError`."""
    offsets: dict[Tensor, int] = {}
    parts = (part for term in graph.graph.terms for part in summands(graph, Summand(term)))
    try:
        rows = [_Reader(graph, offsets, part).read() for part in parts if graph.size(part.graph)]
    except RecursionError as error:
        raise NoStructureError from error
    try:
        extent = max((graph.extents.get(each, 0) for each in offsets), default=0)
        return Structure(rows, graph.graph.coefficients(tuple(offsets)), extent)
    except NO_DERIVATIVE as error:
        raise NoStructureError from error


class _Reader:
    """Reads the rows of one term. `offsets` gives each graph's place among the coefficients."""

    def __init__(self, graph: GraphOnData, offsets: dict[Tensor, int], summand: Summand) -> None:
        self.graph, self.offsets, self.summand = graph, offsets, summand
        self.moving, self.random = graph.graph.moving, graph.graph.random
        self.count = graph.size(summand.graph)
        self.leaves: dict[Expression, Product] = {}
        self.known: dict[tuple[Tensor, Places], Expression] = {}
        self.arranged: dict[Tensor, Array] = {}

    def read(self) -> RowDensity:
        term, weight, factors, is_check = self.summand
        density = self.at(term, Places.every(self.count))
        if is_check:
            density = apply("Switch", density, number(0), number(-np.inf))
        for factor, power in factors:
            density = apply("Mul" if power > 0 else "TrueDiv", density, self.at(factor, Places(0)))
        return tabulated(split(self.count, apply("Mul", number(weight), density), self.leaves))

    def at(self, variable: Tensor, places: Places) -> Expression:
        """Return the expression for the element of `variable` that each row uses."""
        if (variable, places) not in self.known:
            if len(self.known) > _MOST_STEPS:
                raise NoStructureError
            self.known[variable, places] = self._read(variable, places)
        return self.known[variable, places]

    def _read(self, variable: Tensor, places: Places) -> Expression:
        if variable not in self.moving:
            return self._column(np.ravel(self.graph.value(variable))[places.index])
        if variable is self.graph.graph.u:
            return self._leaf(Product(effect=places.positions))
        sources = self._sources(variable, places) if variable.owner else None
        if sources and len(sources) == 1:
            return self.at(*sources[0][:2])
        is_random = variable in self.random
        # Without effects nothing needs a function of a single coordinate as a coefficient.
        is_scalar = (
            self.graph.graph.u is None
            and variable.owner
            and is_elementwise(variable)
            and self.graph.size(variable) == 1
        )
        if is_random or is_scalar or self.graph.extents.get(variable, 0) >= max(self.count, 2):
            try:
                return self._chosen(sources) if sources else self._computed(variable, places)
            except NoStructureError:
                if is_random:
                    raise
        return self._leaf(Product(coefficient=self._offset(variable) + places.positions))

    def _leaf(self, product: Product) -> Expression:
        return numbered("element", self.leaves, product)

    def _column(self, values: Array) -> Expression:
        first = values.flat[0]
        if not values.ndim or (values[-1] == first and (values == first).all()):
            return number(first)
        return self._leaf(
            Product(np.ascontiguousarray(values, bool if values.dtype == bool else float))
        )

    def _offset(self, variable: Tensor) -> int:
        if variable not in self.offsets:
            self.offsets[variable] = 1 + sum(map(self.graph.size, self.offsets))
        return self.offsets[variable]

    # Operations that move elements

    def _sources(self, result: Tensor, places: Places) -> list[tuple[Tensor, Places, Any]] | None:
        """List the inputs that the rows' elements come from, each with a mask of its rows."""
        name, node = operation_name(result), result.owner
        op = getattr(node.op, "core_op", node.op)
        if name not in _SOURCES or (op is not node.op and name == "MakeVector"):
            return None
        sources = node.inputs[: _SOURCES[name]]
        is_moving = not self.moving.isdisjoint(node.inputs[len(sources) :])
        if is_moving or not getattr(op, "set_instead_of_inc", True):
            return None
        sizes = [self.graph.size(source) for source in sources]
        is_in_order = name == "DimShuffle" and list(op.shuffle) == sorted(op.shuffle)
        if sizes == [1] or (op is node.op and (is_in_order or name in _KEEPING_ORDER)):
            return [(sources[0], Places(0) if sizes == [1] else places, True)]
        found = np.ravel(self._arranged(result, sources))[places.index].astype(int)
        if len(sources) == 1:
            return [(sources[0], Places.of(found), True)]
        starts, listed = np.cumsum([0, *sizes]), []
        owners = np.searchsorted(starts, found, side="right") - 1
        for k in np.unique(owners):
            # The other rows take an element that they then ignore: of their own row, if possible.
            others = (
                (found[owners == k].flat[0] - starts[k])
                if name != "Join"
                else self._nearest(result, k, places)
            )
            listed.append(
                (
                    sources[k],
                    Places.of(np.where(owners == k, found - starts[k], others)),
                    owners == k,
                )
            )
        return listed

    def _arranged(self, result: Tensor, sources: list[Tensor]) -> Array:
        """Let an operation move the elements' numbers, which run on from source to source."""
        if result not in self.arranged:
            starts = np.cumsum([0, *map(self.graph.size, sources)])
            numbers = (
                numbering(self.graph.shape(v)) + k for v, k in zip(sources, starts, strict=False)
            )
            others = map(self.graph.value, result.owner.inputs[len(sources) :])
            # Some operations give their results the type of their inputs in the graph.
            holes = [each.type.clone(dtype="int64")() for each in sources]
            node = result.owner
            op = type(node.op)("int64") if operation_name(result) == "MakeVector" else node.op
            with without_c():
                node = op.make_node(*holes, *node.inputs[len(sources) :])
                self.arranged[result] = performed(node, *numbers, *others)
        return self.arranged[result]

    def _nearest(self, joined: Tensor, source: int, places: Places) -> Array:
        """Return the elements of one part of a concatenation that are nearest along its axis."""
        node, shape = joined.owner, self.graph.shape(joined)
        op = getattr(node.op, "core_op", node.op)
        axis = op.axis + (0 if op is node.op else node.op.batch_ndim(node))
        shapes = [self.graph.shape(each) for each in node.inputs]
        along = np.arange(shape[axis]) - sum(each[axis] for each in shapes[:source])
        nearest = numbering(shapes[source]).take(along, axis, mode="clip")
        return np.asarray(places.within(nearest, shape).positions)

    def _chosen(self, sources: list[tuple[Tensor, Places, Any]]) -> Expression:
        if len(sources) > SHORT:
            raise NoStructureError
        result = self.at(*sources[0][:2])
        for source, places, own in sources[1:]:
            result = apply("Switch", self._column(own), self.at(source, places), result)
        return result

    # Operations that compute

    def _computed(self, result: Tensor, places: Places) -> Expression:
        name, node, shape = operation_name(result), result.owner, self.graph.shape(result)
        op = getattr(node.op, "core_op", node.op)
        if name == "LogAddExp" or (is_elementwise(result) and len(node.outputs) == 1):
            inputs = node.inputs[-1:] if name == "Second" else node.inputs
            parts = [self._broadcast(each, places, shape) for each in inputs]
            if result.dtype != "bool":
                pairs = zip(parts, inputs, strict=True)
                is_number = (name != "Switch" or place for place in range(len(parts)))
                parts = [
                    apply("Indicator", part) if next(is_number) and v.dtype == "bool" else part
                    for part, v in pairs
                ]
            if name == "Cast" and inputs[0].dtype == "bool":
                return parts[0]
            return (
                apply("LogSumExp", *parts) if name == "LogAddExp" else applied(op.scalar_op, parts)
            )
        if name in ("Dot", "StructuredDot"):
            return self._product(result, places)
        if op is not node.op:
            raise NoStructureError
        if name in ("Softmax", "LogSoftmax"):
            [source] = node.inputs
            total = apply("LogSumExp", *self._along(source, op.axis, places, shape))
            log = apply("Sub", self.at(source, places), total)
            return log if name == "LogSoftmax" else apply("Exp", log)
        if name == "All":
            return reduce(lambda a, b: apply("AND", a, b), self._conditions(result, places))
        if name in ("Sum", "LogSumExp") and node.inputs[0].dtype != "bool":
            terms = self._along(node.inputs[0], op.axis, places, None)
            return apply("Add" if name == "Sum" else name, *terms)
        if name in ("Max", "Min", "Prod"):
            return applied(op.scalar_op, self._along(node.inputs[0], op.axis, places, None))
        raise NoStructureError

    def _broadcast(self, source: Tensor, places: Places, shape: tuple[int, ...]) -> Expression:
        own = self.graph.shape(source)
        return self.at(source, places if own == shape else places.within(numbering(own), shape))

    def _lanes(self, source: Tensor, axes: Any) -> Array:
        """Number the elements of `source`, with all those along `axes` on the first axis."""
        shape = self.graph.shape(source)
        axes = range(len(shape)) if axes is None else [a % len(shape) for a in np.atleast_1d(axes)]
        kept = [1 if axis in axes else length for axis, length in enumerate(shape)]
        return np.moveaxis(numbering(shape), axes, range(len(axes))).reshape(-1, *kept)

    def _along(
        self, source: Tensor, axes: Any, places: Places, shape: tuple[int, ...] | None
    ) -> Iterator[Expression]:
        lanes = self._lanes(source, axes)
        self._check_length(len(lanes), source, places)
        return (self.at(source, places.within(lane, shape or lane.shape)) for lane in lanes)

    def _check_length(self, length: int, source: Tensor, places: Places) -> None:
        most = _LONGEST_SUM if source in self.random else SHORT
        if not 0 < length <= most or length * (1 if places.is_shared else self.count) > _MOST_CELLS:
            raise NoStructureError

    def _conditions(self, result: Tensor, places: Places) -> Iterator[Expression]:
        """Read a check of all rows' parameters as one of each row's own."""
        [source], axes, count = result.owner.inputs, result.owner.op.axis, self.count
        lanes = self._lanes(source, axes)
        if not places.is_shared or len(lanes) < 2 or (len(lanes) % count and count % len(lanes)):
            return self._along(source, axes, places, None)
        elements = lanes.reshape(len(lanes), -1)[:, places.index]
        if len(elements) < count:
            if source not in self.random or operation_name(source) == "MakeVector":
                return self._along(source, axes, places, None)
            elements = elements.repeat(count // len(elements))
        elif operation_name(source) == "MakeVector":
            return self._along(source, axes, places, None)
        self._check_length(len(elements) // count, source, places)
        is_last = self.graph.shape(source)[-1] == count
        table = elements.reshape(-1, count) if is_last else elements.reshape(count, -1).T
        return (self.at(source, Places.of(each)) for each in table)

    def _product(self, result: Tensor, places: Places) -> Expression:
        left, right = result.owner.inputs
        shape, (*_, length) = self.graph.shape(result), self.graph.shape(left)
        if len(shape) == 2 and not self.moving.issuperset([left, right]):
            return self._with_matrix(result, places)
        self._check_length(length, result, places)
        rows, columns = (numbering(self.graph.shape(each)) for each in (left, right))
        if min(rows.ndim, columns.ndim) < 2:
            raise NoStructureError
        terms = [
            apply(
                "Mul",
                self.at(left, places.within(rows[..., :, k, None], shape)),
                self.at(right, places.within(columns[..., None, k, :], shape)),
            )
            for k in range(length)
        ]
        return apply("Add", *terms)

    def _with_matrix(self, result: Tensor, places: Places) -> Expression:
        """Read the product of a known matrix and another array."""
        known, other = result.owner.inputs
        shape = self.graph.shape(result)
        rows, columns = np.arange(shape[0])[:, None], np.arange(shape[1])[None]
        if known in self.moving:
            known, other, rows, columns = other, known, columns, rows
            matrix, elements = self.graph.value(known).T, numbering(self.graph.shape(other)).T
        else:
            matrix, elements = self.graph.value(known), numbering(self.graph.shape(other))
        row = places if 1 in shape and rows.size > 1 else places.within(rows, shape)
        column = places.within(columns, shape)
        matrix = csr_array(matrix) if issparse(matrix) else matrix
        matrix = matrix[[row.index] if row.is_shared else row.index].astype(float, copy=False)
        if other not in self.random and column.is_shared and not row.is_shared:
            coefficients = self._offset(other) + elements[:, column.index]
            return self._leaf(Product(coefficient=coefficients, matrix=matrix))
        # The k-th term is of each row's k-th entry that is not 0.
        matrix = csr_array(matrix)
        lengths, terms = np.diff(matrix.indptr), []
        self._check_length(max(lengths.max(), 1), result, places)
        for k in range(lengths.max()):
            entries = (matrix.indptr[:-1] + np.minimum(k, lengths - 1)).clip(0)
            own = Places.of(elements[matrix.indices[entries], column.positions])
            weights = self._column(matrix.data[entries] * (k < lengths))
            terms.append(apply("Mul", weights, self.at(other, own)))
        return apply("Add", *terms)
