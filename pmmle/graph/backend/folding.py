"""Folding the factors of a directional derivative, before it is run on a stack of directions.

Such a graph is linear in the direction. A chain of elementwise steps on it is one multiplication
by a factor that all directions share, so a regression's Hessian costs what X'DX does. Sums of
different parts stay where they are: the accuracy along a weak direction comes from their
cancelling early.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add, mul
from typing import NamedTuple

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Sum

from pmmle.graph.backend.rewrites import is_filled_with
from pmmle.graph.backend.tensors import Tensor

_ONE = pt.constant(1.0, dtype="float64")


class _Scaled(NamedTuple):
    """A part that depends on the direction, times a factor that does not."""

    part: Tensor
    factor: Tensor = _ONE


def fold(outputs: Sequence[Tensor], direction: Tensor) -> list[Tensor]:
    """Return graphs equal to `outputs`, with few operations that depend on `direction`."""
    forms = {direction: _Scaled(direction)}

    def build(variable: Tensor) -> Tensor:
        part, factor = forms.get(variable, _Scaled(variable))
        return part if factor is _ONE else factor * part

    for node in toposort(outputs):
        inputs = [forms.get(variable) for variable in node.inputs]
        if not any(inputs):
            continue
        if form := _elementwise(node, inputs) or _summed(node, inputs[0]):
            forms[node.outputs[0]] = form
        else:
            results = node.op.make_node(*map(build, node.inputs)).outputs
            forms.update(zip(node.outputs, map(_Scaled, results), strict=True))
    return [build(output) for output in outputs]


def _elementwise(node: Apply, inputs: list[_Scaled | None]) -> _Scaled | None:
    """Fold an elementwise step that is linear in a single part."""
    parts = {form.part for form in inputs if form}
    if not isinstance(node.op, Elemwise) or node.outputs[0].dtype != "float64" or len(parts) > 1:
        return None
    op, [part] = node.op.scalar_op, parts
    factors = [form.factor if form else v for v, form in zip(node.inputs, inputs, strict=True)]
    added = [
        bool(form) or is_filled_with(v, 0) for v, form in zip(node.inputs, inputs, strict=True)
    ]
    if isinstance(op, ps.Add) and all(added):
        return _Scaled(part, reduce(add, factors))
    if isinstance(op, ps.Mul) and sum(map(bool, inputs)) == 1:
        return _Scaled(part, reduce(mul, factors, _ONE))
    is_linear = (
        (isinstance(op, ps.Neg | ps.Sub) and all(added))
        or (isinstance(op, ps.TrueDiv) and not inputs[1])
        or (isinstance(op, ps.Switch) and not inputs[0] and all(added[1:]))
    )
    return _Scaled(part, node.op(*factors)) if is_linear else None


def _summed(node: Apply, form: _Scaled | None) -> _Scaled | None:
    """Fold the sum of a vector into an inner product."""
    if not isinstance(node.op, Sum) or not form or node.outputs[0].ndim:
        return None
    length = node.inputs[0].type.shape
    if len(length) != 1 or None in length or form.factor is _ONE:
        return None
    weights = pt.broadcast_to(form.factor, length)
    if form.part.type.shape == (1,):
        return _Scaled(form.part[0], weights.sum())
    return _Scaled(pt.dot(form.part, weights))
