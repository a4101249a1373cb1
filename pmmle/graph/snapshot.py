"""Private copies of the user's model, which later edits cannot reach."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_fn
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pytensor.tensor import TensorConstant
from pytensor.xtensor.type import XTensorConstant

from pmmle.errors import InputError, unknown_name
from pmmle.graph.compiling import without_c
from pmmle.graph.tensor import Tensor
from pmmle.likelihood import Values


def resolve_model(model: Any) -> pm.Model:
    """Return `model`, or the one in context."""
    if model is None:
        model = pm.Model.get_context(error_if_none=False)
        if model is None:
            raise InputError("There is no model: pass one, or call this inside `with pm.Model():`.")
    if not isinstance(model, pm.Model):
        raise InputError(
            f"Expected a pm.Model, but got {type(model).__name__!r}. With a family, data goes "
            "second: pmmle.fit(pmmle.Normal(), data). For Bambi, call model.build() and pass "
            "model.backend.model."
        )
    return model.root


def graph_of(model: pm.Model) -> tuple[Any, dict[Tensor, Tensor]]:
    """Return ``fgraph_from_model(model)``, which on its own refuses a model with initial values."""
    stand_in = object.__new__(type(model))
    vars(stand_in).update(vars(model), rvs_to_initial_values={})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected variables likely created by GP")
        graph, copies = fgraph_from_model(stand_in)
    return graph, copies


def model_of(graph: Any, original: pm.Model) -> pm.Model:
    """Turn a graph back into a model, whose variables keep the order they had in `original`."""
    model = model_from_fgraph(graph, mutate_fgraph=True)
    listed = original.basic_RVs + original.deterministics + original.potentials
    place = {variable.name: index for index, variable in enumerate(listed)}
    for variables in model.free_RVs, model.observed_RVs, model.deterministics, model.potentials:
        variables.sort(key=lambda variable: place.get(variable.name, len(place)))
    return model


def snapshot(model: pm.Model, *, initvals: bool = True) -> pm.Model:
    """Copy a model with its data, and with its initial values unless `initvals` is false."""
    graph, _ = graph_of(model)
    # Constants are shared with the original, and may point into the user's own arrays.
    arrays = [
        v for v in graph.variables if isinstance(v, TensorConstant | XTensorConstant) and v.ndim
    ]
    graph.replace_all([(v, type(v)(v.type, v.data.copy(), v.name)) for v in arrays])
    copy = model_of(graph, model)
    for rv, value in model.rvs_to_initial_values.items() if initvals else ():
        copy.set_initval(copy[rv.name], value)
    return copy


def initial_values(model: pm.Model, overrides: Values | None = None) -> Values:
    """Return where PyMC would start each free variable, on the natural scale."""
    with without_c():
        point = make_initial_point_fn(model=model, overrides=overrides, return_transformed=False)
        return {name: np.asarray(value) for name, value in point(0).items()}


def names_in(given: Iterable[Any] | None, argument: str, known: Iterable[str]) -> list[str]:
    """Read an argument that lists variables or their names."""
    single = isinstance(given, str) or hasattr(given, "owner")
    names = [str(getattr(item, "name", item)) for item in ([given] if single else given or ())]
    known = list(known)
    for name in names:
        if name not in known:
            raise unknown_name(argument, name, known)
    return names


def by_name(given: Mapping[Any, Any] | None, argument: str) -> dict[str, Any]:
    """Read an argument that maps variables, or their names, to values."""
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{argument} must be a dict from names to values, not {given!r}.")
    return {str(getattr(key, "name", key)): value for key, value in (given or {}).items()}
