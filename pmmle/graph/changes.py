"""Other data for a model: for its program as it stands, where that serves, or else for a copy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pytensor.graph import ancestors

from pmmle.core.arguments import one_of
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.graph.backend.precision import wide_dtype
from pmmle.graph.backend.tensors import Tensor, is_discrete, is_shared_data, plain, reads, through
from pmmle.graph.program import Program
from pmmle.graph.reading.known import value_of
from pmmle.graph.reading.terms import Terms, check_whole


@dataclass(frozen=True)
class Changes:
    """New values by name, of `observed` variables and of ``pm.Data``."""

    observed: Values = field(default_factory=dict)
    data: Values = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.observed or self.data)

    def __or__(self, later: Changes) -> Changes:
        return Changes(self.observed | later.observed, self.data | later.data)

    def applied_to(self, density: Terms) -> Terms:
        known = {name: self.data.get(name, values) for name, values in density.known.items()}
        return replace(density, observed=density.observed | self.observed, known=known)

    def suit(self, program: Program) -> bool:
        """Say whether a program holds for these values too."""
        model, density = program.model, program.density
        if any(new.shape != density.observed[name].shape for name, new in self.observed.items()):
            return False
        sources = {_source(model.rvs_to_values[model[name]]) for name in self.observed}
        # What else reads a ``pm.Data`` has it as a constant. Its shape does no harm.
        readers = [*model.basic_RVs, *model.potentials, *model.deterministics]
        for name, new in self.data.items():
            variable, old = model[name], value_of(model[name])
            values = (
                v
                for rv in model.observed_RVs
                if _source(v := model.rvs_to_values[rv]) is not variable
            )
            if np.array_equal(new, old):
                continue
            if (
                new.shape != old.shape
                or not program.has_fixed_shapes
                or variable in ancestors(values)
            ):
                return False
            if name not in density.known and (
                variable not in sources or reads(readers, [variable])
            ):
                return False
        # An index may be out of range, which a new program reports.
        has_index = any(self.data[n].dtype.kind in "iu" for n in self.data.keys() & density.known)
        return (
            not has_index
            or program.joint(self.applied_to(density)).value(program.generic) > -np.inf
        )


UNCHANGED = Changes()


def read_changes(program: Program, given: Any) -> Changes:
    """Check a user's new values."""
    model = program.model
    names = [variable.name for variable in (*model.observed_RVs, *model.data_vars)]
    if not isinstance(given, Mapping):
        raise InputError(
            f"For a PyMC model, data is a dict with new values for any of {names}, not a "
            f"{type(given).__name__}."
        )
    changes = Changes()
    for key, values in given.items():
        one_of("data", name := str(getattr(key, "name", key)), names)
        (changes.observed if model[name] in model.observed_RVs else changes.data)[name] = _numbers(
            model[name], values
        )
    for rv in model.observed_RVs:
        # An observed variable and the ``pm.Data`` that holds its values change together.
        if (source := _source(model.rvs_to_values[rv])) in model.data_vars:
            own, held = changes.observed.get(rv.name), changes.data.get(source.name)
            if own is not None and held is not None and not np.array_equal(own, held):
                raise InputError(
                    f"{rv.name!r} and {source.name!r} are the same data. Give one of them."
                )
            if (values := held if own is None else own) is not None:
                changes.observed[rv.name], changes.data[source.name] = (
                    _numbers(rv, values),
                    _numbers(source, values),
                )
    return changes


def _source(value: Tensor) -> Tensor:
    """Return the shared variable that an observed value is, but for its type; or None."""
    *_, first = through([plain(value)], ["Cast", "SpecifyShape"])
    return first if is_shared_data(first) else None


def _numbers(variable: Tensor, given: Any) -> Array:
    name = variable.name
    try:
        values = np.array(given)
        values = values if values.dtype.kind in "biuf" else values.astype(float)
    except (TypeError, ValueError):
        raise InputError(f"data[{name!r}] must be numbers, not {given!r:.80}.") from None
    if values.ndim != variable.ndim:
        raise InputError(
            f"data[{name!r}] has the shape {values.shape}, but must have {variable.ndim} axes."
        )
    if np.isnan(values).any() or np.ma.is_masked(given):
        raise InputError(
            f"data[{name!r}] has missing values. Drop those rows, or declare the model anew on "
            "these data, so that PyMC imputes them."
        )
    if not variable.dtype.startswith("float") or (variable.owner and is_discrete(variable)):
        check_whole(name, values)
    typed = values.astype(
        wide_dtype(variable.dtype) if variable.owner else variable.dtype, copy=False
    )
    if typed.dtype.kind != "f" and (typed != values).any():
        raise InputError(
            f"data[{name!r}] has values that its type, {typed.dtype}, cannot hold. "
            "Declare the model anew."
        )
    return typed
