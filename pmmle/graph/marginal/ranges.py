"""The values that a discrete hidden variable can take, read off its log density.

A density marks what is impossible by comparing the value with bounds, and switching to minus
infinity. So a range can end only where such a comparison turns, and a few trials find its ends.
"""

from collections.abc import Callable, Iterator
from itertools import product
from math import prod

import numpy as np
import pytensor.tensor as pt

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.graph.backend.compiling import without_c
from pmmle.graph.backend.dependence import owners
from pmmle.graph.backend.rewrites import is_filled_with, rewritten, tidy
from pmmle.graph.backend.tensors import (
    COMPARISONS,
    Tensor,
    computed_in,
    is_discrete,
    operation_name,
    reads,
)
from pmmle.graph.reading.terms import Terms

# Stands for a density's own minus infinity, to tell it from a probability that rounded to 0.
_RULED_OUT = -1e300

# Bounds that other hidden variables set are tried in each joint state of these, up to so many.
_MOST_SETTINGS = 10_000


def ranges_of(density: Terms, rvs: list[Tensor], point: Values) -> Values:
    """List every value that some element of each of `rvs`, which follow their parents, can take."""
    ranges: Values = {}
    for rv in rvs:
        ranges[rv.name] = _range(density, rv.name, ranges, point)
    return ranges


def _range(density: Terms, name: str, earlier: Values, point: Values) -> Array:
    hidden = density.free[name]
    smooth = [hole for n, hole in density.free.items() if not is_discrete(density.model[n])]
    with without_c():
        [term] = tidy([density.terms[name]])
    if density.at([term], point)[0].shape != point[name].shape:
        raise _refusal(name, "its elements have one joint distribution")

    gaps = [gap for gap in _gaps(term) if reads([gap], [hidden]) and not reads([gap], smooth)]
    parents = {n: values for n, values in earlier.items() if reads(gaps, [density.free[n]])}
    inputs = [hidden, *(density.free[parent] for parent in parents)]
    term = _marked(term, hidden, smooth + [density.free[n] for n in earlier if n not in parents])
    gaps_at, term_at = (_filling(density, inputs, graphs, point) for graphs in (gaps, [term]))
    if prod(map(len, parents.values())) > _MOST_SETTINGS or any(
        _is_tangled(density, gaps, parent, values, point) for parent, values in parents.items()
    ):
        raise _refusal(name, "its range depends on too many other hidden values")

    ends = []
    for setting in product(*parents.values()):
        trials = _near_turns(gaps_at(0, *setting), gaps_at(1, *setting))
        for inwards in trials, trials[::-1]:
            end = next((k for k in inwards if _is_possible(term_at, k, *setting)), None)
            if not trials or end == inwards[0]:
                raise _refusal(name, "its values have no known limit, or one that a parameter sets")
            ends += [] if end is None else [end]
    if not ends:
        raise _refusal(name, "its distribution allows no value")
    return np.arange(min(ends), max(ends) + 1)


def _refusal(name: str, reason: str) -> InputError:
    return InputError(
        f"The hidden variable {name!r} cannot be summed out: {reason}. Give each element a "
        "constant, finite range, as with pm.Truncated(..., upper=), or hold it with fixed=."
    )


def _marked(term: Tensor, hidden: Tensor, unknown: list[Tensor]) -> Tensor:
    """Mark the values that `term` rules out, whatever the variables `unknown` are."""

    def mark(output: Tensor) -> Tensor | None:
        name, (first, *rest) = operation_name(output), output.owner.inputs
        if name not in ("Switch", "Sub") or not reads([output], [hidden]):
            return None
        if name == "Sub":
            # A normalising constant rules nothing out, and may have rounded to minus infinity.
            is_constant = reads(rest, unknown) and not reads(rest, [hidden])
            new = pt.second(rest[0], first) if is_constant else None
        else:
            branches = [_RULED_OUT if is_filled_with(each, -np.inf) else each for each in rest]
            new = pt.switch(first, *branches) if branches != rest else None
            if reads([first], unknown) and (branches != rest or not reads([first], [hidden])):
                # Either branch may be taken.
                new = pt.second(first, pt.maximum(*rest))
        return new

    return rewritten([term], mark)[0]


def _gaps(term: Tensor) -> Iterator[Tensor]:
    """Yield the difference between the two sides of each comparison."""
    for comparison in computed_in([term], *COMPARISONS):
        left, right = comparison.owner.inputs
        yield left.astype("float64") - right


def _filling(
    density: Terms, inputs: list[Tensor], outputs: list[Tensor], point: Values
) -> Callable[..., list[Array]]:
    """Compile graphs as a function of one number for all the elements of each input."""
    function = density.function(inputs, outputs, point) if outputs else lambda *_: []
    return lambda *numbers: function(
        *(np.full(v.type.shape, k).astype(v.dtype) for v, k in zip(inputs, numbers, strict=True))
    )


def _near_turns(at_zero: list[Array], at_one: list[Array]) -> list[int]:
    """Return, in order, the whole numbers around those at which linear gaps close."""
    with np.errstate(all="ignore"):
        turns = [np.ravel(a / (a - b)) for a, b in zip(at_zero, at_one, strict=True)]
        found = np.concatenate([[], *turns])
    found = found[np.abs(found) < 2**53].round()
    return np.unique(found[:, None] + [-1, 0, 1]).astype(int).tolist()  # type: ignore[no-any-return]


def _is_possible(term_at: Callable[..., list[Array]], *numbers: int) -> bool:
    try:
        [values] = term_at(*numbers)
    except IndexError:
        return False
    return not (np.isfinite(values) & (values < _RULED_OUT / 2)).all()


def _is_tangled(
    density: Terms, gaps: list[Tensor], parent: str, states: Array, point: Values
) -> bool:
    """Say whether a bound depends on several elements of `parent`, which are only tried alike."""
    hole = density.free[parent]
    function = density.function([hole], [pt.concatenate([gap.ravel() for gap in gaps])], point)

    def rows(stack: Array) -> Array:
        values = stack.reshape(-1, *hole.type.shape).astype(hole.dtype)
        return np.array([function(np.asarray(each))[0] for each in values])

    return owners(rows, states, point[parent].size) is None
