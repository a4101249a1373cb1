"""Parameters that are whole numbers, such as a binomial's n.

Their densities are gamma functions and bounds, which hold between the integers too. The search
climbs that smooth likelihood, and then tries the integers on both sides of its peak.
"""

from collections.abc import Mapping, Sequence

import pymc as pm
from pytensor.graph import ancestors

from pmmle.graph.backend.tensors import (
    REARRANGING,
    Tensor,
    computed_in,
    depends_on,
    operation_name,
    parents_of,
)

# The arguments that are a size or a bound, counted from the end.
_SIZES = {
    "binomial": [-2],
    "beta_binomial": [-3],
    "multinomial": [-2],
    "dirichlet_multinomial": [-2],
    "hypergeometric": [-3, -2, -1],
    "negative_binomial": [-2],
    "discrete_uniform": [-2, -1],
    "uniform": [-2, -1],
    "gamma": [-2],
}
_ROUNDING = {"Floor", "Ceil", "RoundHalfToEven", "Cast"}
_ARITHMETIC = {
    "Add",
    "Sub",
    "Neg",
    "Mul",
    *_ROUNDING,
    *REARRANGING - {"Subtensor", "AdvancedSubtensor"},
}


def sets_a_size(model: pm.Model, rv: Tensor, potentials: Sequence[Tensor]) -> bool:
    """Say whether a discrete variable is, up to arithmetic, a size or a bound of the likelihood."""
    if rv.type.shape not in ((), (1,)) or parents_of(model, rv.owner.inputs):
        return False
    if getattr(rv.owner.op, "name", None) in ("bernoulli", "categorical"):
        return False
    sizes, graph = [], [*model.observed_RVs, *potentials]
    for variable in (v for v in ancestors(graph, blockers=model.free_RVs) if v.owner):
        op, inputs = variable.owner.op, variable.owner.inputs
        if base := getattr(op, "base_rv_op", None):  # A truncation appends its two bounds.
            sizes += inputs[-2:]
            op, inputs = base, inputs[:-2]
        sizes += [inputs[place] for place in _SIZES.get(getattr(op, "name", None) or "", ())]
        # A likelihood that is written out has its sizes in factorials.
        sizes += inputs if operation_name(variable) == "GammaLn" else []
    indices = [v for v in ancestors(graph) if v.owner and "Subtensor" in operation_name(v)]
    is_index = any(rv in parents_of(model, v.owner.inputs[1:]) for v in indices)
    return not is_index and any(_is_arithmetic(size, rv) for size in sizes)


def _is_arithmetic(variable: Tensor, rv: Tensor) -> bool:
    if variable is rv or not variable.owner:
        return variable is rv
    passes = operation_name(variable) in _ARITHMETIC
    return passes and any(_is_arithmetic(parent, rv) for parent in variable.owner.inputs)


def relaxed(outputs: Sequence[Tensor], reals: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """Rebuild graphs with real numbers in place of integers. They agree at the integers."""
    if not depends_on(outputs, reals):
        return list(outputs)
    new, whole = dict(reals), set(reals)
    for node in (result.owner for result in computed_in(outputs)):
        if not any(variable in new for variable in node.inputs):
            continue
        inputs, result = [new.get(v, v) for v in node.inputs], node.outputs[0]
        name = operation_name(result)
        if name in _ROUNDING and node.inputs[0] in whole:
            new[result] = inputs[0]
        else:
            new.update(zip(node.outputs, node.op.make_node(*inputs).outputs, strict=True))
        if name in _ARITHMETIC and all(
            v in whole or "int" in getattr(v, "dtype", "") for v in node.inputs
        ):
            whole.add(result)
    return [new.get(output, output) for output in outputs]
