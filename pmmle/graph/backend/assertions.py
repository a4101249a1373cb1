"""A model's assertions about its variables. Where one fails, the likelihood is 0."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.conditional import IfElse, ifelse
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import walk
from pytensor.raise_op import CheckAndRaise

from pmmle.graph.backend.tensors import Tensor, reads


def guarded(term: Tensor, variables: Sequence[Tensor]) -> Tensor:
    """Make a log density minus infinity where an assertion about `variables` would raise."""
    conditions = conditions_in([term], variables)
    if not conditions:
        return term
    # A sum keeps the term's derivatives, which tell a model's structure at any point.
    [term] = unchecked([term + log_indicator(conditions)], variables)
    return term


def log_indicator(conditions: Sequence[Tensor]) -> Tensor:
    """Return 0 if all `conditions` hold, and otherwise minus infinity."""
    return pt.switch(pt.all(conditions), np.zeros(()), -np.inf)


def conditions_in(outputs: Sequence[Tensor], variables: Sequence[Tensor]) -> list[Tensor]:
    """List what graphs assert about `variables`. A branch asserts only where it is taken."""

    def inputs(variable: Tensor) -> list[Tensor]:
        node = variable.owner
        return [] if node is None else node.inputs[: 1 if isinstance(node.op, IfElse) else None]

    conditions: list[Tensor] = []
    for node in dict.fromkeys(v.owner for v in walk(outputs, inputs) if v.owner):
        if _is_check(node, variables):
            conditions += map(pt.as_tensor, node.inputs[1:])
        elif isinstance(node.op, IfElse):
            test, *values = node.inputs
            branches = values[: node.op.n_outs], values[node.op.n_outs :]
            own = [conditions_in(branch, variables) for branch in branches]
            if any(own):
                conditions.append(ifelse(test, *(pt.all([np.True_, *each]) for each in own)))
    return conditions


def unchecked(outputs: Sequence[Tensor], variables: Sequence[Tensor] | None = None) -> list[Tensor]:
    """Return graphs without their assertions about `variables`; by default, without any."""
    graph = FunctionGraph(outputs=list(outputs), copy_inputs=False)
    remove_checks(graph, variables)
    return list(graph.outputs)


def remove_checks(graph: FunctionGraph, variables: Sequence[Tensor] | None) -> None:
    """Take the assertions about `variables` out of `graph`. Those about shapes and data stay."""

    def skip(graph: Any, node: Any) -> Any:
        return node.inputs[:1] if variables is None or _is_check(node, variables) else None

    in2out(node_rewriter([CheckAndRaise])(skip)).rewrite(graph)


def _is_check(node: Any, variables: Sequence[Tensor]) -> bool:
    return isinstance(node.op, CheckAndRaise) and reads(node.inputs[1:], variables)
