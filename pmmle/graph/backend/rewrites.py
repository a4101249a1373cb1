"""The few rewrites that make a graph quick under NumPy.

PyTensor's full set takes longer than a small model's whole fit. What matters is to drop the shape
bookkeeping that differentiation leaves behind, and every operation that would loop in Python.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.conditional import IfElse
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.basic import Alloc
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.rewriting import basic, blockwise, shape, subtensor
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.special import LogAddExp, LogSoftmax, LogSumExp, Softmax
from pytensor.tensor.subtensor import IncSubtensor

from pmmle.graph.backend.tensors import Tensor, operation_name


def _is_static(variable: Tensor) -> bool:
    return None not in getattr(variable.type, "shape", [None])


def _inline(graph: Any, node: Any) -> Any:
    return inline_ofg_node(node)


def _inline_but_softmax(graph: Any, node: Any) -> Any:
    is_kept = isinstance(node.op, Softmax | LogSoftmax | LogSumExp | LogAddExp)
    return None if is_kept else inline_ofg_node(node)


def _static_shape(graph: Any, node: Any) -> Any:
    [variable] = node.inputs
    if not _is_static(variable):
        return None
    lengths = np.array(variable.type.shape, dtype="int64")
    return [pt.constant(lengths[node.op.i] if isinstance(node.op, Shape_i) else lengths)]


def _static_fill(graph: Any, node: Any) -> Any:
    """Stop a fill from computing an array only to read its shape."""
    if not isinstance(node.op.scalar_op, ps.Second) or not _is_static(node.outputs[0]):
        return None
    values, wanted = node.inputs[1], node.outputs[0].type.shape
    return [values if values.type.shape == wanted else pt.alloc(values, *wanted)]


def is_filled_with(variable: Tensor, number: float, depth: int = 4) -> bool:
    """Say whether every element is known to equal `number`."""
    while variable.owner and isinstance(variable.owner.op, Alloc | pt.elemwise.DimShuffle):
        variable = variable.owner.inputs[0]
    if number == 0 and variable.owner and isinstance(variable.owner.op, Elemwise):
        op, inputs = variable.owner.op.scalar_op, variable.owner.inputs
        if isinstance(op, ps.Mul | ps.Neg | ps.TrueDiv):
            factors = inputs[:1] if isinstance(op, ps.TrueDiv) else inputs
            return depth > 0 and any(is_filled_with(factor, 0, depth - 1) for factor in factors)
    return isinstance(variable, pt.TensorConstant) and variable.unique_value == number


def _neutral(graph: Any, node: Any) -> Any:
    """Drop zeros from sums and ones from products."""
    neutral = {ps.Add: 0, ps.Mul: 1}.get(type(node.op.scalar_op))
    if neutral is None:
        return None
    kept = [variable for variable in node.inputs if not is_filled_with(variable, neutral)]
    if len(kept) in (0, len(node.inputs)):
        return None
    result = node.op(*kept) if len(kept) > 1 else kept[0]
    return [result] if result.type == node.outputs[0].type and _is_static(result) else None


def _keep_zero(graph: Any, node: Any) -> Any:
    """Keep the slope of a branch that is not taken at 0, even where it is divided by 0."""
    op = node.op.scalar_op
    for place, factor in enumerate(node.inputs[: 1 if isinstance(op, ps.TrueDiv) else None]):
        inner = factor.owner
        if not isinstance(op, ps.Mul | ps.TrueDiv | ps.Neg) or inner is None:
            continue
        if isinstance(getattr(inner.op, "scalar_op", None), ps.Switch):
            condition, *branches = inner.inputs
            zeros = [is_filled_with(branch, 0) for branch in branches]
            if sum(zeros) == 1:
                live = branches[zeros.index(False)]
                result = node.op(*node.inputs[:place], live, *node.inputs[place + 1 :])
                kept = pt.switch(
                    condition, *(b if z else result for b, z in zip(branches, zeros, strict=True))
                )
                return [kept] if kept.type == node.outputs[0].type else None
    return None


def _one_product(graph: Any, node: Any) -> Any:
    """Multiply one matrix by a stack of vectors at once, not a vector at a time."""
    if not isinstance(node.op.core_op, Dot) or node.outputs[0].ndim != 3:
        return None
    left, right = node.inputs
    if left.type.shape[0] == 1 and right.type.shape[2] == 1:
        return [pt.dot(right.squeeze(2), left.squeeze(0).T)[:, :, None]]
    if right.type.shape[0] == 1 and left.type.shape[1] == 1:
        return [pt.dot(left.squeeze(1), right.squeeze(0))[:, None, :]]
    return None


def _choose_by_switch(graph: Any, node: Any) -> Any:
    """Compute both branches for a stack of ``ifelse``, which cannot run as it is."""
    if not isinstance(node.op.core_op, IfElse):
        return None
    (test, *values), count = node.inputs, len(node.outputs)
    return [
        pt.switch(pt.shape_padright(test, true.ndim - test.ndim), true, false)
        for true, false in zip(values[:count], values[count:], strict=True)
    ]


def _add_to_slices(graph: Any, node: Any) -> Any:
    """Add to the same slice of a stack of vectors.

    There is one such step for each variable, and PyTensor's own rewrite reads the whole graph anew
    for each.
    """
    op = node.op.core_op
    if not isinstance(op, IncSubtensor) or node.op.batch_ndim(node) != 1:
        return None
    whole, part, *ends = node.inputs
    if (whole.ndim, part.ndim) != (2, 2) or not part.type.shape[1]:
        return None
    if not isinstance(op.idx_list[0], slice) or any(end.type.shape != (1,) for end in ends):
        return None
    whole = pt.second(part[:, :1], whole)
    stacked = IncSubtensor((slice(None), *op.idx_list), set_instead_of_inc=op.set_instead_of_inc)
    return [stacked(whole, part, *(end.squeeze() for end in ends))]


def _nudge(graph: Any, node: Any) -> Any:
    """Undo ``switch(p == 1, 1 - tiny, p)``, which hides the form of p from the stable rewrites."""
    if not isinstance(node.op.scalar_op, ps.Switch):
        return None
    test, nudged, value = node.inputs
    if not (test.owner and operation_name(test) == "EQ" and test.owner.inputs[0] is value):
        return None
    edge, near = (
        pt.get_underlying_scalar_constant_value(each, raise_not_constant=False)
        for each in (test.owner.inputs[1], nudged)
    )
    is_nudge = not any(hasattr(each, "owner") for each in (edge, near)) and abs(edge - near) < 1e-12
    return [value] if is_nudge and value.type == node.outputs[0].type else None


without_nudges = in2out(node_rewriter([Elemwise])(_nudge))

_REWRITES = (
    node_rewriter([Blockwise])(_add_to_slices),
    node_rewriter([Blockwise])(_choose_by_switch),
    node_rewriter([Blockwise])(_one_product),
    node_rewriter([Shape, Shape_i])(_static_shape),
    node_rewriter([Elemwise])(_static_fill),
    node_rewriter([Elemwise])(_neutral),
    node_rewriter([Elemwise])(_keep_zero),
    basic.constant_folding,
    basic.local_useless_fill,
    basic.local_useless_alloc,
    blockwise.local_useless_unbatched_blockwise,
    blockwise.local_blockwise_alloc,
    blockwise.local_blockwise_reshape,
    shape.local_useless_specify_shape,
    shape.local_useless_reshape,
    subtensor.local_blockwise_of_subtensor,
    subtensor.local_blockwise_inc_subtensor,
)
_TIDYING = {
    keep_softmax: in2out(node_rewriter([OpFromGraph])(inline), *_REWRITES, ignore_newtrees=False)
    for keep_softmax, inline in ((False, _inline), (True, _inline_but_softmax))
}


def tidy(outputs: Sequence[Tensor], keep_softmax: bool = False) -> list[Tensor]:
    """Return an equal graph with less for NumPy to do. A softmax and its kin may stay whole."""
    graph = FunctionGraph(outputs=list(outputs), copy_inputs=False)
    _TIDYING[keep_softmax].rewrite(graph)
    return list(graph.outputs)


def rewritten(outputs: Sequence[Tensor], rule: Callable[[Tensor], Tensor | None]) -> list[Tensor]:
    """Copy graphs, with the result of each elementwise operation replaced by what `rule` gives."""

    def apply(graph: Any, node: Any) -> Any:
        new = rule(node.outputs[0])
        return None if new is None else [new.astype(node.outputs[0].dtype)]

    graph = FunctionGraph(outputs=list(outputs), copy_inputs=False)
    in2out(node_rewriter([Elemwise])(apply), ignore_newtrees=True).rewrite(graph)
    return list(graph.outputs)
