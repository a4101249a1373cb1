"""Logs of probabilities that are exactly 0, such as that of seeing a species that is absent.

Such a state has no weight in a sum over states. But its slope is infinite, and the product of the
two would make the whole gradient NaN.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.elemwise import Elemwise

from pmmle.graph.backend.tensors import Tensor, depends_on

_POLES = {ps.Log: 0.0, ps.Log1p: -1.0}


def with_level_zeros(outputs: Sequence[Tensor], vector: Tensor) -> list[Tensor]:
    """Return equal graphs, in which a log of 0 has a slope of 0 in `vector`."""

    def level(graph: Any, node: Any) -> Any:
        pole = _POLES.get(type(node.op.scalar_op))
        if pole is None or not depends_on(node.inputs, [vector]):
            return None
        is_zero = pt.eq(node.inputs[0], pole)
        return [pt.switch(is_zero, -np.inf, node.op(pt.switch(is_zero, 1.0, node.inputs[0])))]

    graph = FunctionGraph(outputs=list(outputs), copy_inputs=False)
    in2out(node_rewriter([Elemwise])(level), ignore_newtrees=True).rewrite(graph)
    return list(graph.outputs)
