"""Computing expressions for all rows, as a straight run of NumPy calls on blocks of them."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from pmmle.core.arrays import Array
from pmmle.data.threads import in_threads
from pmmle.graph.predictors.expression import FUNCTIONS, Expression, in_order

#: Arrays of this many cells stay in the processor's cache.
BLOCK = 32_768

type Inputs = Mapping[Expression, Any]


def evaluate(
    outputs: tuple[Expression, ...], inputs: Inputs, shape: tuple[int, ...]
) -> list[Array]:
    """Compute `outputs` as arrays of `shape`, whose last axis is the rows. Do not write to them."""
    leaves, function = _compiled(outputs)
    values, rows = [inputs[each] for each in leaves], shape[-1]
    if rows <= 2 * BLOCK:
        return [_filled(result, shape) for result in function(*values)]
    results = [np.empty(shape) for _ in outputs]

    def fill(first: int) -> None:
        block = slice(first, first + BLOCK)
        with np.errstate(all="ignore"):
            parts = function(*(v[..., block] if np.shape(v)[-1:] == (rows,) else v for v in values))
        for result, part in zip(results, parts, strict=True):
            result[..., block] = part

    list(in_threads(fill, range(0, rows, BLOCK)))
    return results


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
