"""A second fit of a model whose ``pm.Data`` alone have changed takes the first one's program."""

import pickle
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
from pytensor.graph import ancestors

from pmmle.core.errors import InputError
from pmmle.graph.analysis.plan import Plan
from pmmle.graph.backend.models import is_transparent, snapshot
from pmmle.graph.changes import UNCHANGED, Changes, read_changes
from pmmle.graph.program import Options, Program
from pmmle.graph.reading.known import value_of

# A kept program holds a copy of the data for as long as the model lives, so these must be small.
_MOST_BYTES = 100_000_000


class _Kept(NamedTuple):
    """A plan, with the variables and the description of the model that it was made for."""

    plan: Plan
    variables: list[Any]
    description: bytes


_KEPT = WeakKeyDictionary[pm.Model, _Kept]()


def plan_for(model: pm.Model, options: Options) -> tuple[Plan, Changes]:
    """Return the plan of a model as it is now, and how its data differ from the plan's own."""
    variables = [
        *model.named_vars.values(),
        *model.rvs_to_values.values(),
        *model.rvs_to_transforms.values(),
    ]
    description, kept = _description(model, options), _KEPT.get(model)
    if (
        kept
        and kept.description == description
        and [*map(id, kept.variables)] == [*map(id, variables)]
    ):
        values = {variable.name: value_of(variable) for variable in model.data_vars}
        with suppress(InputError):  # A new program says what is wrong with the data.
            if (changes := read_changes(kept.plan.program, values)).suit(kept.plan.program):
                return kept.plan, changes
    plan = Plan(Program(snapshot(model), options))
    if description:
        _KEPT[model] = _Kept(plan, variables, description)
    return plan, UNCHANGED


def _description(model: pm.Model, options: Options) -> bytes:
    """Write down all that a program depends on, but for the graph and ``pm.Data``."""
    if not model.data_vars or not is_transparent(model):
        return b""
    graphs = [*model.named_vars.values(), *(model.rvs_to_values[rv] for rv in model.observed_RVs)]
    leaves = [v for v in ancestors(graphs) if not v.owner and hasattr(v, "dtype")]
    if sum(np.size(value_of(v)) * 8 for v in leaves) > _MOST_BYTES:
        return b""
    arrays = [value_of(v) for v in leaves if v not in model.data_vars]
    starts = list(model.rvs_to_initial_values.values())
    try:
        return pickle.dumps([arrays, starts, model.coords, model.named_vars_to_dims, options])
    except (pickle.PicklingError, TypeError, AttributeError):
        return b""
