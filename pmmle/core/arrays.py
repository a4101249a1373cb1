"""The array types, and a decorator for arithmetic that may leave the finite numbers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

type Values = dict[str, Array]


#: Silences NumPy in a function, where log 0 and 0/0 are results that the callers judge.
quietly = np.errstate(all="ignore")


def flat_stack(array: Array, trailing: int = 1) -> Array:
    """Merge the leading axes into one, contiguously, as kernels need."""
    shape = array.shape
    split = len(shape) - trailing
    count = 1
    for length in shape[:split]:
        count *= length
    return np.ascontiguousarray(array).reshape(count, *shape[split:])


def each_draw(draws: Values) -> Iterator[Values]:
    """Yield the values of every variable, one draw at a time."""
    for position in range(len(next(iter(draws.values())))):
        yield {name: values[position] for name, values in draws.items()}


#: The spacing of floats at 1.
EPS = float(np.finfo(float).eps)
