"""How many rows a model's data have, and which of its log densities describe the same ones."""

from typing import NamedTuple

import numpy as np
import pymc as pm

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.graph.backend.tensors import Tensor, constants_in, distribution_name, parents_of
from pmmle.graph.reading.roles import Roles
from pmmle.graph.reading.terms import Terms

#: A potential ``x`` is of rows with frequencies if the model has data named ``x_weights``.
WEIGHTS = "{}_weights"


class RowCount(NamedTuple):
    """The number of rows, NaN if the model hides it, and a key for each log density's rows."""

    n_obs: float
    keys: list[str]


def count_rows(
    terms: Terms, roles: Roles, shapes: list[tuple[int, ...]], start: Values
) -> RowCount:
    """Count the rows, given the shapes of the observed variables' and potentials' log densities."""
    model, counted = terms.model, roles.observed + roles.potentials
    lengths = {
        variable.name: _length(terms, variable, shape, start)
        for variable, shape in zip(counted, shapes, strict=True)
    }
    keys: dict[str, str] = {}
    for place, variable in enumerate(counted):
        alike = (
            other for other in counted[:place] if lengths[other.name] == lengths[variable.name]
        )
        twin = next((other for other in alike if _same_rows(model, roles, other, variable)), None)
        keys[variable.name] = variable.name if twin is None else keys[twin.name]
    groups = {key: lengths[key] for key in keys.values()}
    sums = [p for p in roles.potentials if not shapes[counted.index(p)]]
    # A sum may be of any number of rows, unless it holds no data but for rows that are known.
    hidden = (array.shape[0] for array in constants_in(terms.terms[p.name] for p in sums))
    if (sums and not any(groups.values())) or not set(hidden) <= set(lengths.values()):
        return RowCount(np.nan, list(keys.values()))
    if not any(groups.values()):
        raise InputError("The model's observed data have no rows, so there is nothing to fit.")
    labels = (key for key in groups if _labels_the_rest(terms.observed.get(key), groups, key))
    return RowCount(
        next(map(groups.get, labels), None) or sum(groups.values()), list(keys.values())
    )


def _length(terms: Terms, variable: Tensor, shape: tuple[int, ...], start: Values) -> float:
    """Count the rows of one observed variable or potential."""
    model, name = terms.model, variable.name
    if name not in terms.observed:
        weights = model.named_vars.get(WEIGHTS.format(name))
        return (
            float(weights.get_value().sum())
            if weights in model.data_vars
            else shape[0]
            if shape
            else 0
        )
    stem = name.removesuffix("_observed")
    if (gaps := f"{stem}_unobserved") in start and model[stem].ndim > 1:
        # PyMC has flattened the cells that are there. A row counts if it has any.
        whole = terms.in_inputs([model[stem]])
        one, other = (
            terms.at(whole, start | {gaps: np.full_like(start[gaps], k)})[0] for k in (0, 1)
        )
        return int((one == other).reshape(len(one), -1).any(axis=1).sum())
    values = terms.observed[name]
    # A single vector of counts or shares is one row. A time series has a row for each value.
    is_one_row = values.ndim == 1 and not shape and distribution_name(variable) in _COMPOSITIONS
    return 1 if is_one_row or not values.ndim else len(values)


_COMPOSITIONS = {"multinomial", "dirichlet_multinomial", "dirichlet"}


def _same_rows(model: pm.Model, roles: Roles, one: Tensor, other: Tensor) -> bool:
    """Say whether two log densities of equal length are columns of one table, not two samples."""
    first, second = (model.named_vars_to_dims.get(v.name, (None,))[:1] for v in (one, other))
    if any(first) and any(second):
        return bool(first == second)
    if other in roles.potentials or distribution_name(one) != distribution_name(other):
        return True
    parents = [parents_of(model, rv.owner.inputs) for rv in (one, other)]
    by_row = {rv for rv in roles.hidden if rv.type.shape[:1] == one.type.shape[:1]}
    return one in parents[1] or other in parents[0] or bool(parents[0] & parents[1] & by_row)


def _labels_the_rest(values: Array | None, groups: dict[str, float], key: str) -> bool:
    """Say whether a variable holds the classes by which the others' rows were divided."""
    if values is None or values.ndim != 1 or values.dtype.kind == "f" or len(groups) < 3:
        return False
    sizes = np.unique(values, return_counts=True)[1]
    return set(sizes.tolist()) == {
        length for name, length in groups.items() if name != key and length
    }
