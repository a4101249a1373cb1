"""Names, dims and coords of a model's variables, and the user's values given by those names."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pymc as pm

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.labels import Coords, read_array
from pmmle.core.variables import Variable
from pmmle.inference.elements import find_element


def describe(
    model: pm.Model,
    name: str,
    shape: tuple[int, ...],
    role: Literal["parameter", "derived", "per_row"] = "parameter",
) -> Variable:
    """Label a variable's axes, with ArviZ's default names where the model gives none."""
    dims = model.named_vars_to_dims.get(name, ())
    coords: dict[str, Sequence[Any]] = {}
    for axis, length in enumerate(shape):
        dim = dims[axis] if len(dims) == len(shape) else None
        labels = model.coords.get(dim) if dim else None
        if labels is not None and len(labels) != length:
            dim = labels = None
        own = dim if dim and dim not in coords else f"{name}_dim_{axis}"
        coords[own] = range(length) if labels is None else labels
    return Variable(name, coords, role)


def read_values(given: Mapping[str, Any], variables: Sequence[Variable], argument: str) -> Values:
    """Turn values for variables or their elements into whole arrays, NaN where none is given."""
    by_name = {variable.name: variable for variable in variables}
    values: Values = {}
    for key, value in sorted(given.items(), key=lambda item: item[0] not in by_name):
        if key in by_name:
            values[key] = _numbers(value, by_name[key].coords, f"{argument}[{key!r}]")
        else:
            variable, index = find_element(variables, key, argument)
            whole = values.setdefault(variable.name, np.full(variable.shape, np.nan))
            whole.flat[index] = _numbers(value, {}, f"{argument}[{key!r}]")
    return values


def _numbers(value: Any, coords: Coords, where: str) -> Array:
    numbers = read_array(where, value, coords, strict=False)
    if np.isinf(numbers).any() or np.isnan(numbers).all():
        raise InputError(f"{where} must be finite, not {value!r}.")
    return numbers
