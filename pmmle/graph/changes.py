"""Other data for a model: for its program as it stands, where that serves, or else for a copy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import ancestors

from pmmle.core.arguments import one_of
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.graph.backend.compiling import evaluate
from pmmle.graph.backend.precision import wide_dtype
from pmmle.graph.backend.tensors import (
    Tensor,
    depends_on,
    is_discrete,
    is_shared_data,
    plain,
    reads,
    through,
    uncensored,
)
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
        # An index may be out of range, which raises an error with its cause.
        known = (
            name for name in self.data.keys() & density.known if self.data[name].dtype.kind in "iu"
        )
        if any(not np.array_equal(self.data[name], density.known[name]) for name in known):
            self.applied_to(density).at(list(density.terms.values()), program.start)
        return True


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
    changes, values_of = Changes(), {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    for key, values in given.items():
        one_of("data", name := str(getattr(key, "name", key)), names)
        (changes.observed if model[name] in model.observed_RVs else changes.data)[name] = _numbers(
            model[name], values
        )
    for source in model.data_vars:
        _tie(changes, source, [rv for rv, v in values_of.items() if _source(v) is source], model)
    for name, new in changes.observed.items():
        _check_censoring(program, name, new)
    return changes


def _tie(changes: Changes, source: Tensor, held: list[Tensor], model: pm.Model) -> None:
    """Change observed variables and the ``pm.Data`` that holds their values together."""
    given = {rv.name: changes.observed[rv.name] for rv in held if rv.name in changes.observed}
    if source.name in changes.data:
        values = changes.data[source.name]
    elif given:
        values = next(iter(given.values()))
        is_shared = len(held) > 1 and not all(
            rv.name in given and np.array_equal(given[rv.name], values) for rv in held
        )
        fits = not is_shared and (values.astype(source.dtype) == values).all()
        if not (fits or reads([*model.basic_RVs, *model.potentials], [source])):
            return
    else:
        return
    for name, own in given.items():
        if not np.array_equal(own, values):
            raise InputError(f"{name!r} and {source.name!r} are the same data. Give one of them.")
    changes.data[source.name] = _numbers(source, values)
    changes.observed.update({rv.name: _numbers(rv, values) for rv in held})


def _check_censoring(program: Program, name: str, new: Array) -> None:
    """Refuse values that ignore limits which were made from the old values, as Bambi's are."""
    rv, old = program.model[name], program.density.observed[name]
    if uncensored(rv) is rv or new.shape != old.shape:
        return
    limits = rv.owner.inputs[1:]
    if depends_on(limits, [*program.model.basic_RVs, *program.model.data_vars]):
        return
    ends = np.array(np.broadcast_arrays(old, *evaluate(limits, {}))[1:])
    is_limited, is_censored = np.isfinite(ends).any(axis=0), (ends == old).any(axis=0)
    if is_limited.any() and (is_limited == is_censored).all() and not (ends == new).any():
        raise InputError(
            f"The limits at which {name!r} is censored are the old values of its censored rows, "
            "and no new value lies on one. Declare the model anew on these data."
        )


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
        raise InputError(
            f"data[{name!r}] must be numbers, not {given!r:.80}. Give labels as codes from 0, "
            "in the order of the model's levels."
        ) from None
    if values.ndim != variable.ndim:
        raise InputError(
            f"data[{name!r}] has the shape {values.shape}, but must have {variable.ndim} axes."
        )
    if np.isnan(values).any() or np.ma.is_masked(given):
        raise InputError(
            f"data[{name!r}] has missing values. Drop those rows, or declare the model anew on "
            "these data, so that PyMC imputes them."
        )
    if variable.owner and is_discrete(variable):
        check_whole(name, values)
    typed = values.astype(
        wide_dtype(variable.dtype) if variable.owner else variable.dtype, copy=False
    )
    if typed.dtype.kind != "f" and (typed != values).any():
        raise InputError(
            f"data[{name!r}] must be whole numbers of the type {typed.dtype}, as it was declared "
            "with those. Declare it with floats to give it other values."
        )
    return typed
