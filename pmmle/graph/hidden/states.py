"""The values that a discrete hidden variable can take, and the rows that each element reaches."""

from collections.abc import Callable

import numpy as np
from pytensor.xtensor.type import XTensorType

from pmmle.errors import InputError
from pmmle.graph.density import Density
from pmmle.graph.tensor import Tensor, depends_on, distribution_name
from pmmle.likelihood import Array, Values

# Which inputs of each distribution, counted from the end, are its smallest and largest value.
_RANGES = {"discrete_uniform": (-2, -1), "binomial": (None, -2), "beta_binomial": (None, -3)}


def states_of(density: Density, rv: Tensor, start: Values) -> Array:
    """List every value that some element of `rv` can take."""
    node = rv.owner
    kind = distribution_name(rv)
    if kind == "bernoulli":
        return np.arange(2)
    if kind == "categorical":
        p = node.inputs[-1]
        axis = (
            p.type.dims.index(node.op.core_dims[0][0][0]) if isinstance(p.type, XTensorType) else -1
        )
        return np.arange(np.shape(density.at(density.in_inputs([p]), start)[0])[axis])
    if kind not in _RANGES:
        raise InputError(
            f"The hidden variable {rv.name!r} cannot be summed out: its values ({kind or node.op}) "
            "have no known upper limit. Give it a Categorical, Bernoulli, Binomial or "
            "DiscreteUniform distribution, or hold it with fixed=."
        )
    ends = density.in_inputs([node.inputs[at] for at in _RANGES[kind] if at is not None])
    if depends_on(ends, density.free.values()):
        raise InputError(
            f"The hidden variable {rv.name!r} cannot be summed out: its range depends on another "
            "random variable. Give it a constant range, and exclude values with a Potential."
        )
    values = density.at(ends, start)
    return np.arange(int(np.min(values[0])) if len(values) == 2 else 0, int(np.max(values[-1])) + 1)


def owners(rows: Callable[[Array], Array], states: Array, size: int) -> Array | None:
    """Find the element that each row depends on: -1 for none. None if some row has several.

    `rows` maps a stack of values of the variable to the rows' log densities. Changing the elements
    whose index has a given bit set, and then the others, reads off that bit for all rows at once.
    """
    positions = np.random.default_rng(0).integers(len(states), size=size)
    shifts = np.arange(len(states))[:, None]

    def reached(chosen: Array) -> Array:
        values = np.nan_to_num(
            rows(states[(positions + shifts * chosen) % len(states)]), nan=np.inf
        )
        return np.asarray((values != values[0]).any(axis=0))

    any_element = reached(np.ones(size, dtype=bool))
    index = np.where(any_element, 0, -1)
    for bit in range(max(size - 1, 0).bit_length()):
        has_bit = (np.arange(size) >> bit) & 1 == 1
        by_set, by_clear = reached(has_bit), reached(~has_bit)
        if (by_set & by_clear).any() or (any_element != (by_set | by_clear)).any():
            return None
        index[by_set] += 1 << bit
    return index
