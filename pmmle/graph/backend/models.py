"""Private copies of the user's model, which later edits cannot reach."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.initial_point import make_initial_point_expression
from pymc.model.fgraph import (
    fgraph_from_model,
    model_deterministic,
    model_free_rv,
    model_from_fgraph,
    model_observed_rv,
    model_potential,
)
from pymc.pytensorf import toposort_replace
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import ancestors
from pytensor.graph.basic import Constant

from pmmle.core.arrays import Values
from pmmle.core.errors import InputError
from pmmle.data.threads import in_threads
from pmmle.graph.backend.assertions import unchecked
from pmmle.graph.backend.compiling import model_function, ops_in, without_c
from pmmle.graph.backend.dims import startable_transforms
from pmmle.graph.backend.tensors import Tensor, default_transform, is_shared_data, like

_LARGE = 1_000_000


def resolve_model(model: Any) -> pm.Model:
    """Return `model`, or the one in context."""
    if model is None:
        model = pm.Model.get_context(error_if_none=False)
        if model is None:
            raise InputError("There is no model: pass one, or call this inside `with pm.Model():`.")
    if not isinstance(model, pm.Model):
        raise InputError(
            f"Expected a pm.Model or a bambi.Model, but got {type(model).__name__!r}. With a "
            "family, data goes second: pmmle.fit(pmmle.Normal(), data)."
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


def model_of(graph: Any, original: pm.Model, beside: Mapping[str, str] = {}) -> pm.Model:
    """Turn a graph back into a model, whose variables keep the order they had in `original`.

    `beside` gives new variables the places of old ones.
    """
    model = model_from_fgraph(graph, mutate_fgraph=True)
    listed = original.basic_RVs + original.deterministics + original.potentials
    place = {variable.name: index for index, variable in enumerate(listed)}
    place |= {new: place[old] for new, old in beside.items()}
    for variables in model.free_RVs, model.observed_RVs, model.deterministics, model.potentials:
        variables.sort(key=lambda variable: place.get(variable.name, len(place)))
    return model


def with_starts_of(original: pm.Model, copy: pm.Model) -> pm.Model:
    """Give a copy's free variables the initial values that they have in the original."""
    starts = {rv.name: value for rv, value in original.rvs_to_initial_values.items()}
    for rv in copy.free_RVs:
        copy.set_initval(rv, starts.get(rv.name))
    return copy


def add_potential(graph: Any, term: Tensor, name: str) -> None:
    """Add a potential to a model's graph."""
    graph.add_output(model_potential(term, name), import_missing=True)


def free_variable(old: Tensor, prior: Tensor, transform: Any, name: str | None = None) -> Tensor:
    """Return a free variable for a model's graph, with the dims and name of an `old` one."""
    return _free(name or old.name, prior, transform, old.owner.op.dims)


def _free(name: str, prior: Tensor, transform: Any, dims: Sequence[Any] = ()) -> Tensor:
    value = prior.type(name)
    if transform is not None:
        value = transform.forward(prior, *prior.owner.inputs).type(f"{name}_{transform.name}__")
        value.tag.transform = transform
    return model_free_rv(prior, value, transform, name, *dims)


def distribution_in(variable: Tensor) -> Tensor:
    """Return the distribution of a free variable of a model's graph."""
    return variable.owner.inputs[0]


def replace_by_parts(
    graph: Any, old: Tensor, names: Sequence[str], build: Callable[..., Tensor]
) -> None:
    """Make a free variable a ``Deterministic`` of new ones.

    `build` gets its distribution, and for each name a function from a distribution to a variable.
    """

    def named(name: str, prior: Tensor) -> Tensor:
        graph.add_output(new := _free(name, prior, default_transform(prior)), import_missing=True)
        return new

    whole = old.type.filter_variable(
        build(distribution_in(old), *(partial(named, n) for n in names))
    )
    graph.remove_output(graph.outputs.index(old))
    graph.replace(old, whole, import_missing=True)
    graph.add_output(model_deterministic(whole, old.name, *old.owner.op.dims), import_missing=True)


def replace_in(graph: Any, pairs: list[tuple[Tensor, Tensor]]) -> None:
    """Replace variables in a model's graph, though the new ones may depend on the old."""
    toposort_replace(graph, pairs)


def snapshot(model: pm.Model, *, initvals: bool = True) -> pm.Model:
    """Copy a model with its data, and with its initial values unless `initvals` is false."""
    graph, copies = graph_of(model)
    # Constants are shared with the original, and may point into the user's own arrays.
    arrays = [v for v in graph.variables if isinstance(v, Constant) and np.ndim(v.data)]
    graph.replace_all([(v, type(v)(v.type, _copy_of(v.data), v.name)) for v in arrays])
    # PyMC copies the values of pm.Data, but of no other shared variable.
    shared = [
        new for old, new in copies.items() if is_shared_data(new) and new.container is old.container
    ]
    graph.replace_all([(v, v.type.make_constant(v.get_value(), v.name)) for v in shared])
    copy = model_of(graph, model)
    return with_starts_of(model, copy) if initvals else copy


def _copy_of(values: Any) -> Any:
    """Copy an array. Most of the time goes to mapping new pages, which threads share out."""
    if not isinstance(values, np.ndarray) or values.size < _LARGE:
        return values.copy()
    copy = np.empty_like(values, order="C")
    parts = list(zip(np.array_split(copy, 8), np.array_split(values, 8), strict=True))
    list(in_threads(lambda pair: np.copyto(*pair), parts))
    return copy


def with_values(model: pm.Model, observed: Values, data: Values) -> pm.Model:
    """Copy a model, with new values for some observed variables and ``pm.Data``."""
    copy = snapshot(model)
    for name, values in data.items():
        axes = zip(copy.named_vars_to_dims.get(name, ()), values.shape, strict=False)
        coords = {d: range(n) for d, n in axes if copy.coords.get(d) and len(copy.coords[d]) != n}
        copy.set_data(name, values, coords=coords)
    graph, copies = graph_of(copy)
    for name, values in observed.items():
        old = copies[copy[name]]
        rv, value = old.owner.inputs[:2]
        if any(map(is_shared_data, ancestors([value]))) and np.array_equal(
            value.eval(mode="FAST_COMPILE"), values
        ):
            continue
        dims = old.owner.op.dims
        if None not in rv.type.shape and rv.type.shape != values.shape:
            rv, dims = change_dist_size(rv, values.shape[: rv.ndim - rv.owner.op.ndim_supp]), ()
        new = model_observed_rv(rv, like(rv, values), name, *dims)
        if new.type.shape == old.type.shape:
            graph.replace(old, new, import_missing=True)
        else:
            graph.remove_output(graph.outputs.index(old))
            graph.add_output(new, import_missing=True)
    return with_starts_of(model, model_of(graph, model))


def is_transparent(model: pm.Model) -> bool:
    """Say whether a model's graph shows all its data: not if it calls a user's function."""
    ops = ops_in([*model.basic_RVs, *model.potentials, *model.deterministics])
    is_custom = any(
        isinstance(op, CustomDistRV | CustomSymbolicDistRV | FromFunctionOp) for op in ops
    )
    others = [*ops, *filter(None, model.rvs_to_transforms.values())]
    return not is_custom and all(
        type(each).__module__.startswith(("pymc.", "pytensor.")) for each in others
    )


def initial_values(model: pm.Model, overrides: Values | None = None) -> Values:
    """Return where PyMC would start each free variable, on the natural scale."""
    given = {model[name]: values for name, values in (overrides or {}).items()}
    return _point(model, model.rvs_to_initial_values | given, startable_transforms(model))


def central_values(model: pm.Model, known: Values) -> Values:
    """Put each free variable but the `known` ones at PyMC's centre of its distribution."""
    return _point(model, {model[name]: values for name, values in known.items()}, {})


def _point(model: pm.Model, given: dict[Tensor, Any], transforms: dict[Tensor, Any]) -> Values:
    # PyMC's transforms keep a variable's type only under the floatX with which it was made.
    is_single = any(rv.dtype == "float32" for rv in model.free_RVs)
    with without_c(), pytensor.config.change_flags(floatX="float32" if is_single else "float64"):
        graphs = make_initial_point_expression(
            free_rvs=model.free_RVs, rvs_to_transforms=transforms, initval_strategies=given
        )
        # The search leaves a start at which an assertion fails.
        point = model_function([], unchecked(graphs), random=True)({}, np.random.default_rng(0))
    return {rv.name: np.asarray(value) for rv, value in zip(model.free_RVs, point, strict=True)}
