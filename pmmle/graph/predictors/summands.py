"""Opening up a log density that is already summed, such as a walk's or a ``Potential``'s."""

from typing import NamedTuple

import numpy as np

from pmmle.graph.backend.tensors import Tensor, operation_name
from pmmle.graph.predictors.graph import GraphOnData

#: An axis up to this long is written out term by term.
SHORT = 64


class Summand(NamedTuple):
    """The elements of a `graph`, each times a `weight` and scalar graphs to the power 1 or -1.

    One that `is_check` adds nothing where it is true, and is impossible elsewhere.
    """

    graph: Tensor
    weight: float = 1.0
    factors: tuple[tuple[Tensor, int], ...] = ()
    is_check: bool = False


def summands(on_data: GraphOnData, whole: Summand) -> list[Summand]:
    """Split a summand, if that leads to more rows."""
    term, size = whole.graph, on_data.size(whole.graph)
    # The sum over a mixture's components is best left in the row, but not one over many effects.
    if on_data.extents.get(term, 0) <= size * (1 if term in on_data.graph.random else SHORT):
        return [whole]
    parts = [part for each in _opened(on_data, whole) for part in summands(on_data, each)]
    return parts if any(on_data.size(part.graph) > size for part in parts) else [whole]


def _opened(on_data: GraphOnData, whole: Summand) -> list[Summand]:
    term, weight = whole.graph, whole.weight
    name, inputs, size = operation_name(term), term.owner.inputs, on_data.size
    if name in ("Reshape", "SpecifyShape", "ViewOp", "DimShuffle", "Sum", "Neg"):
        return [whole._replace(graph=inputs[0], weight=-weight if name == "Neg" else weight)]
    if name in ("Add", "Sub"):
        signs = [1, -1] if name == "Sub" else [1] * len(inputs)
        return [
            whole._replace(graph=each, weight=sign * weight * size(term) / size(each))
            for each, sign in zip(inputs, signs, strict=True)
        ]
    main = max(inputs, key=lambda each: (size(each), on_data.extents.get(each, 0)))
    main = inputs[1] if name == "Switch" else main
    others = [each for each in inputs if each is not main]
    if len(others) + 1 < len(inputs) or any(size(each) > 1 for each in others):
        return []
    if name == "Mul" or (name == "TrueDiv" and main is inputs[0]):
        factors = ((each, 1 if name == "Mul" else -1) for each in others)
        return [whole._replace(graph=main, factors=(*whole.factors, *factors))]
    if name == "Switch" and inputs[0] not in on_data.graph.random:
        is_check = inputs[2] not in on_data.graph.moving and on_data.value(inputs[2]) == -np.inf
        return [whole._replace(graph=main), Summand(inputs[0], is_check=True)] if is_check else []
    return []
