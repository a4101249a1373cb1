"""Helpers on PyTensor's variables that every part of the graph work uses."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.transforms import _default_transform
from pymc.distributions.truncated import TruncatedRV
from pytensor.compile import SharedVariable
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.xtensor.type import XTensorType, as_xtensor
from pytensor.xtensor.vectorization import XRV

from pmmle.core.arrays import Array

# PyTensor ships no usable types.
type Tensor = Any

#: Operations that only move or repeat the values of their inputs.
REARRANGING = frozenset(
    {
        *("DimShuffle", "Reshape", "SpecifyShape", "Alloc", "Join", "MakeVector", "ViewOp"),
        *("Subtensor", "AdvancedSubtensor", "Identity", "Cast"),
    }
)

_RANDOM = (RandomVariable, SymbolicRandomVariable, XRV)

COMPARISONS = frozenset({"LT", "LE", "GT", "GE", "EQ", "NEQ"})


def depends_on(tensors: Iterable[Tensor], sources: Iterable[Tensor]) -> bool:
    """Say whether any of `tensors` is computed from any of `sources`."""
    wanted = set(sources)
    return any(variable in wanted for variable in ancestors(tensors))


def reads(tensors: Iterable[Tensor], sources: Iterable[Tensor]) -> bool:
    """Say whether any of `tensors` depends on the values, not just the shapes, of `sources`."""
    return bool(sources_of(tensors, set(sources)))


def sources_of(tensors: Iterable[Tensor], sources: Collection[Tensor]) -> set[Tensor]:
    """Return the nearest of `sources` whose values, not just shapes, `tensors` depend on."""

    def inputs(variable: Tensor) -> list[Tensor]:
        node = variable.owner
        ends = node is None or variable in sources or isinstance(node.op, Shape | Shape_i)
        return [] if ends else node.inputs

    return {variable for variable in walk(tensors, inputs) if variable in sources}


def distribution_name(rv: Tensor) -> str | None:
    """Return PyTensor's name for a random variable's distribution, such as ``"normal"``."""
    op = rv.owner.op
    return getattr(getattr(op, "core_op", op), "name", None)


def arguments_of(rv: Tensor) -> list[Tensor]:
    """List the arrays that set a variable's distribution, and any that it mixes or censors."""
    found = []
    for each in rv.owner.inputs:
        if each.owner and isinstance(each.owner.op, _RANDOM) and each.name is None:
            found += arguments_of(each)
        elif isinstance(each.type, pt.TensorType | XTensorType):
            found.append(each)
    return found


def uncensored(rv: Tensor) -> Tensor:
    """Return the variable that `rv` censors, or `rv` itself."""
    return rv.owner.inputs[0] if isinstance(rv.owner.op, CensoredRV) else rv


def is_discrete(rv: Tensor) -> bool:
    """Say whether a variable is discrete. PyMC types some truncated and censored ones as floats."""
    op, inputs = rv.owner.op, rv.owner.inputs
    if not rv.dtype.startswith("float"):
        return True
    if isinstance(op, TruncatedRV):
        return is_discrete(op.base_rv_op.make_node(*inputs[:-2]).default_output())
    if isinstance(op, CensoredRV):
        return is_discrete(inputs[0])
    return isinstance(op, MixtureRV) and all(map(is_discrete, inputs[2:]))


def is_shared_data(variable: Tensor) -> bool:
    """Say whether a variable holds numbers that ``set_value`` can change."""
    return isinstance(variable, SharedVariable) and not isinstance(variable.type, RandomType)


def plain(variable: Tensor) -> Tensor:
    """Return a ``pymc.dims`` variable as a plain tensor, and any other as it is."""
    return variable.values if isinstance(variable.type, XTensorType) else variable


def like(variable: Tensor, tensor: Tensor) -> Tensor:
    """Give a plain tensor the type of `variable`, so that it can take its place in a graph."""
    tensor = pt.as_tensor(tensor).astype(variable.dtype)
    if isinstance(variable.type, XTensorType):
        tensor = as_xtensor(tensor, dims=variable.type.dims)
    return variable.type.filter_variable(tensor)


def operation_name(variable: Tensor) -> str:
    """Return the name of what computes `variable`, such as ``"Exp"`` or ``"Dot"``."""
    op = variable.owner.op
    return type(op.scalar_op if isinstance(op, Elemwise) else getattr(op, "core_op", op)).__name__


def parents_of(model: pm.Model, tensors: Iterable[Tensor]) -> set[Tensor]:
    """Return the nearest random variables whose values, not just shapes, `tensors` depend on."""
    return sources_of(tensors, set(model.basic_RVs))


def is_constant(model: pm.Model, rv: Tensor) -> bool:
    """Say whether a free variable has all its probability on one known value."""
    return distribution_name(rv) == "diracdelta" and not parents_of(model, rv.owner.inputs)


def computed_in(outputs: Iterable[Tensor], *names: str) -> list[Tensor]:
    """List, in the order of computing, the results of the operations of these names, or of all."""
    results = (node.outputs[0] for node in toposort(list(outputs)))
    return [result for result in results if not names or operation_name(result) in names]


def through(outputs: Iterable[Tensor], names: Collection[str]) -> list[Tensor]:
    """List the variables that reach `outputs` by the operations of these names alone."""

    def inputs(variable: Tensor) -> list[Tensor]:
        return variable.owner.inputs if variable.owner and operation_name(variable) in names else []

    return list(walk(outputs, inputs))


def constants_in(outputs: Iterable[Tensor]) -> list[Array]:
    """List the dense arrays in graphs that hold more than one number: the predictors."""
    constants = (v for v in ancestors(outputs) if isinstance(v, pt.variable.DenseTensorConstant))
    return [constant.data for constant in constants if constant.data.size > 1]


def is_random(graph: Tensor) -> bool:
    """Say whether a graph draws random numbers."""
    return any(isinstance(variable.type, RandomType) for variable in ancestors([graph]))


def has_dims(variable: Tensor) -> bool:
    """Say whether a variable is one of ``pymc.dims``."""
    return isinstance(variable.type, XTensorType)


def default_transform(rv: Tensor) -> Any:
    """Return the transform that PyMC would give a variable, whichever the user gave it."""
    return None if has_dims(rv) else _default_transform(rv.owner.op, rv)


def is_elementwise(variable: Tensor) -> bool:
    """Say whether each element of a result comes from the same elements of its inputs."""
    return isinstance(variable.owner.op, Elemwise)


def frozen(outputs: Sequence[Tensor], inputs: Mapping[Tensor, Tensor] = {}) -> list[Tensor]:
    """Put `inputs` in place, and constants in that of any other shared data."""
    shared = (v for v in ancestors(outputs) if is_shared_data(v) and v not in inputs)
    constants = {v: v.type.make_constant(v.get_value(), v.name) for v in shared}
    return list(graph_replace(list(outputs), constants | dict(inputs), strict=False))
