"""How many rows a model's data have, and which of its log densities describe the same ones."""

from typing import NamedTuple

import numpy as np
import pymc as pm

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.graph.backend.tensors import (
    Tensor,
    distribution_name,
    parents_of,
    uncensored,
)
from pmmle.graph.reading.roles import Roles
from pmmle.graph.reading.terms import WEIGHTS, Terms


class RowCount(NamedTuple):
    """The number of rows, NaN if the model hides it, and a key for each log density's rows."""

    n_obs: float
    keys: list[str]


def count_rows(
    terms: Terms, roles: Roles, shapes: list[tuple[int, ...]], start: Values
) -> RowCount:
    """Count the rows, given the shapes of the observed variables' and potentials' log densities."""
    model, counted = terms.model, roles.observed + roles.potentials
    lengths, spans = {}, {}
    for variable, shape in zip(counted, shapes, strict=True):
        seen = _rows_seen(terms, variable.name, start)
        length = _length(terms, variable, shape) if seen is None else int(seen.sum())
        lengths[variable.name], spans[variable.name] = length, length if seen is None else len(seen)
    keys = _tables(model, roles, lengths)
    groups: dict[str, float] = {}
    # A column with gaps is shorter than the others, and still of their table.
    for name, key in _tables(model, roles, spans).items():
        groups[key] = max(groups.get(key, 0), lengths[name])
    sums = [p for p in roles.potentials if not shapes[counted.index(p)]]
    # A sum may be of any number of rows, unless it holds no data but for rows that are known.
    hidden = (array.shape[0] for array in terms.predictors(terms.terms[p.name] for p in sums))
    if (sums and not any(groups.values())) or not set(hidden) <= set(lengths.values()):
        return RowCount(np.nan, list(keys.values()))
    if not any(groups.values()):
        raise InputError("The model's observed data have no rows, so there is nothing to fit.")
    labels = (key for key in groups if _labels_the_rest(terms, groups, key))
    return RowCount(
        next(map(groups.get, labels), None) or sum(groups.values()), list(keys.values())
    )


def _tables(model: pm.Model, roles: Roles, lengths: dict[str, float]) -> dict[str, str]:
    """Give each log density the name of the first one that describes the same rows."""
    keys, counted = dict[str, str](), roles.observed + roles.potentials
    for place, variable in enumerate(counted):
        alike = (v for v in counted[:place] if lengths[v.name] == lengths[variable.name])
        twin = next((other for other in alike if _same_rows(model, roles, other, variable)), None)
        keys[variable.name] = variable.name if twin is None else keys[twin.name]
    return keys


def _rows_seen(terms: Terms, name: str, start: Values) -> Array | None:
    """Mask the rows that have a cell, if PyMC has flattened a variable to impute its gaps."""
    stem = name.removesuffix("_observed")
    if name not in terms.observed or (gaps := f"{stem}_unobserved") not in start:
        return None
    whole = terms.in_inputs([terms.model[stem]])
    one, other = (terms.at(whole, start | {gaps: np.full_like(start[gaps], k)})[0] for k in (0, 1))
    return np.asarray((one == other).reshape(len(one), -1).any(axis=1))


def _length(terms: Terms, variable: Tensor, shape: tuple[int, ...]) -> float:
    """Count the rows of one observed variable or potential."""
    model, name = terms.model, variable.name
    if name not in terms.observed:
        if (weights := model.named_vars.get(WEIGHTS.format(name))) in model.data_vars:
            return float(weights.get_value().sum())
        return shape[0] if shape else 0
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
    # Censored rows are more rows of the same distribution, not another column.
    names = {distribution_name(uncensored(rv)) for rv in (one, other)}
    if other in roles.potentials or len(names) > 1:
        return True
    parents = [parents_of(model, rv.owner.inputs) for rv in (one, other)]
    by_row = {rv for rv in roles.hidden if rv.type.shape[:1] == one.type.shape[:1]}
    return one in parents[1] or other in parents[0] or bool(parents[0] & parents[1] & by_row)


def _labels_the_rest(terms: Terms, groups: dict[str, float], key: str) -> bool:
    """Say whether a variable holds the classes by which the others' rows were divided."""
    values = terms.observed.get(key)
    if values is None or values.ndim != 1 or values.dtype.kind == "f":
        return False
    sizes = set(np.unique(values, return_counts=True)[1].tolist())
    rest = {name: length for name, length in groups.items() if name != key and length}
    if len(rest) == 1:
        # In a two-part model, only the rows that pass the hurdle have an amount.
        names = [distribution_name(terms.model[name]) for name in (key, *rest)]
        return names[0] == "bernoulli" != names[1] and values.sum() in rest.values()
    return sizes == set(rest.values())
