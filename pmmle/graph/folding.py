"""Folding the factors of a directional derivative, before it is run on a stack of directions.

Such a graph is linear in the direction. A chain of elementwise steps on it is one multiplication
by a factor that all directions share, so a regression's Hessian costs what X'DX does.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add, mul

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Sum

from pmmle.graph.snapshot import Tensor
from pmmle.graph.tidying import is_filled_with

# A sum of parts that depend on the direction, each with a factor that does not; None stands for 1.
type Form = dict[Tensor, Tensor | None]

_MOST_PARTS = 3


def fold(outputs: Sequence[Tensor], direction: Tensor) -> list[Tensor]:
    """Return graphs equal to `outputs`, with few operations that depend on `direction`."""
    forms: dict[Tensor, Form] = {direction: {direction: None}}
    built: dict[Tensor, Tensor] = {}

    def build(variable: Tensor) -> Tensor:
        if variable in forms and variable not in built:
            parts = (part if f is None else f * part for part, f in forms[variable].items())
            built[variable] = reduce(add, parts)
        return built.get(variable, variable)

    for node in toposort(outputs):
        inputs = [forms.get(variable) for variable in node.inputs]
        if not any(inputs):
            continue
        form = _combined(node, inputs)
        if form is None or len(form) > _MOST_PARTS:
            results = (
                _summed(node, inputs[0]) or node.op.make_node(*map(build, node.inputs)).outputs
            )
            forms.update({old: {new: None} for old, new in zip(node.outputs, results, strict=True)})
        else:
            forms[node.outputs[0]] = form
    return [build(output) for output in outputs]


def _combined(node: Apply, inputs: list[Form | None]) -> Form | None:
    """Return the form of an elementwise step that is linear; None for any other step."""
    if not isinstance(node.op, Elemwise) or node.outputs[0].dtype != "float64":
        return None
    op, moving = node.op.scalar_op, [form for form in inputs if form]
    others = [variable for variable, form in zip(node.inputs, inputs, strict=True) if not form]
    if isinstance(op, ps.Add) and not others:
        return _sum(moving)
    if isinstance(op, ps.Neg | ps.Sub) and not others:
        return _sum([*moving[:-1], {part: -_one(f) for part, f in moving[-1].items()}])
    if isinstance(op, ps.Mul) and len(moving) == 1:
        return {part: reduce(mul, others, _one(f)) for part, f in moving[0].items()}
    if isinstance(op, ps.TrueDiv) and not inputs[1]:
        return {part: _one(f) / others[0] for part, f in moving[0].items()}
    if (
        isinstance(op, ps.Switch)
        and not inputs[0]
        and all(is_filled_with(v, 0) for v in others[1:])
    ):
        condition, zero = others[0], others[1] if len(others) > 1 else 0.0
        chosen = {p: pt.switch(condition, _one(f), zero) for p, f in (inputs[1] or {}).items()}
        passed = {p: pt.switch(condition, zero, _one(f)) for p, f in (inputs[2] or {}).items()}
        return _sum([chosen, passed])
    return None


def _one(factor: Tensor | None) -> Tensor:
    return pt.constant(1.0, dtype="float64") if factor is None else factor


def _sum(forms: list[Form]) -> Form:
    total: Form = {}
    for form in forms:
        for part, factor in form.items():
            total[part] = _one(total[part]) + _one(factor) if part in total else factor
    return total


def _summed(node: Apply, form: Form | None) -> list[Tensor] | None:
    """Sum a vector's form part by part, as inner products."""
    if not isinstance(node.op, Sum) or not form or node.inputs[0].ndim != 1 or node.outputs[0].ndim:
        return None
    length = node.inputs[0].type.shape
    if None in length:
        return None
    totals = []
    for part, factor in form.items():
        weights = pt.broadcast_to(_one(factor), length)
        totals.append(part[0] * weights.sum() if part.type.shape == (1,) else pt.dot(part, weights))
    return [reduce(add, totals)]
