"""Computing expressions for all rows, as a straight run of NumPy calls."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from pmmle.core.arrays import Array
from pmmle.graph.predictors.expression import FUNCTIONS, ONE, ZERO, Expression, apply, in_order

type Inputs = Mapping[Expression, Any]


def evaluate(
    outputs: tuple[Expression, ...], inputs: Inputs, shape: tuple[int, ...]
) -> list[Array]:
    """Compute `outputs` as arrays of `shape`. Do not write to them."""
    leaves, function = _compiled(outputs)
    return [_filled(result, shape) for result in function(*[inputs[each] for each in leaves])]


def _filled(values: Any, shape: tuple[int, ...]) -> Array:
    if getattr(values, "shape", None) == shape:
        return np.ascontiguousarray(values, float)
    return np.full(shape, values, float)


@lru_cache(maxsize=512)
def _compiled(outputs: tuple[Expression, ...]) -> tuple[list[Expression], Callable[..., list[Any]]]:
    steps = in_order(outputs)
    names = {step: f"v{place}" for place, step in enumerate(steps)}
    last_use = {each: step for step in steps for each in step.inputs}
    leaves = [step for step in steps if step in step.leaves]
    lines = [f"def formula({', '.join(names[each] for each in leaves)}):"]
    for step in (step for step in steps if step.inputs):
        lines.append(f" {names[step]} = {step.name}({', '.join(names[v] for v in step.inputs)})")
        # Memory that is freed at once is still in the cache when it is used again.
        spent = (v for v in set(step.inputs) if v.inputs and last_use[v] is step)
        lines += [f" del {names[each]}" for each in spent if each not in outputs]
    lines.append(f" return [{', '.join(names[output] for output in outputs)}]")
    scope: dict[str, Any] = FUNCTIONS | {
        names[step]: step.key for step in steps if step.name == "number"
    }
    exec("\n".join(lines), scope)
    return leaves, scope["formula"]


@lru_cache(maxsize=256)
def log_gammas(function: Expression) -> tuple[Expression, ...]:
    """Return the log gamma functions of predictors, for each row. Near a pole they count as 0."""
    steps = in_order([function])
    places = {step.inputs[0]: step.inputs[1] for step in steps if step.name == "Take"}
    found = []
    for step in (step for step in steps if step.name == "GammaLn"):
        size = apply("Switch", apply("GT", *step.inputs, ONE), step, ZERO)
        found.append(apply("Take", size, places[step]) if step in places else size)
    return tuple(found)
