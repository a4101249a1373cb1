"""Everything compiled for one model. A fit, its profiles and its bootstrap all share it."""

import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from pmmle.core.arguments import names_in
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.variables import Variable
from pmmle.graph.backend.compiling import (
    Compiled,
    choose_backend,
    gradient_of,
    in_double,
    stabilised,
)
from pmmle.graph.backend.derivatives import (
    NO_DERIVATIVE,
    Derivatives,
    Joint,
    OnData,
    compile_slopes,
)
from pmmle.graph.backend.models import initial_values
from pmmle.graph.backend.tensors import (
    Tensor,
    is_constant,
)
from pmmle.graph.backend.zeros import with_level_zeros
from pmmle.graph.marginal.choice import integrators_for
from pmmle.graph.marginal.random_effects import RandomEffects
from pmmle.graph.predictors.graph import DensityGraph
from pmmle.graph.reading.labels import describe, read_values
from pmmle.graph.reading.parameters import parameters_of
from pmmle.graph.reading.roles import assign_roles
from pmmle.graph.reading.rows import count_rows
from pmmle.graph.reading.supports import supports_in
from pmmle.graph.reading.terms import Terms, terms_of, uses
from pmmle.graph.reading.walks import STEPS, has_first_prior, with_first_values
from pmmle.graph.simulation import Simulator
from pmmle.optimise.curvature import MOST_COORDINATES

# Arrays up to this size are computed at the start, which shows any fault in the model at once.
_SMALL = 100_000


class Options(NamedTuple):
    """The arguments of `pmmle.fit` that say what the likelihood is, and how it is computed.

    `cautions` are about the model as it was given, and end every fit's warning.
    """

    fixed: Mapping[str, Any] = {}
    latent: Sequence[str] | None = None
    drop: Sequence[str] | None = None
    backend: str | None = None
    integration: str = "auto"
    reml: bool = False
    cautions: Sequence[str] = ()


class Program:
    """The graphs of a model's likelihood, each compiled when first needed."""

    @in_double()
    def __init__(self, model: pm.Model, options: Options) -> None:
        self._recipe, self.options = (uuid.uuid4().hex, (model, options)), options
        fixed, latent, drop, backend = options[:4]
        #: The model before any change to its walks.
        self.given_model = model
        self.start = initial_values(model)
        #: By the name of a walk's steps, that of the walk.
        self.walks: dict[str, str] = {}
        if any(has_first_prior(model, rv) for rv in model.free_RVs):
            model, latent = self._without_first_priors(model)
        self.model = model
        free = [describe(model, rv.name, self.start[rv.name].shape) for rv in model.free_RVs]
        for name in fixed:
            if name.split("[")[0] in (variable.name for variable in model.deterministics):
                raise InputError(
                    f"fixed= cannot hold {name!r}, which is a Deterministic. Declare it as a free "
                    "variable, or use fit.profile to see the likelihood along it."
                )
        known = (rv.name for rv in model.free_RVs if is_constant(model, rv))
        self.fixed = {name: self.start[name].astype(float) for name in known}
        self.fixed |= read_values(fixed, free, "fixed")
        support_of = supports_in(model, self.start)
        self.roles = roles = assign_roles(model, self.start, support_of, latent, drop, self.fixed)
        self.dropped = tuple(names_in(drop, "drop", [p.name for p in model.potentials]))
        held = {n: np.where(np.isnan(v), self.start[n], v) for n, v in self.fixed.items()}
        self.start = self.start | held
        self.density = density = terms_of(model, roles, self.start)
        self.parameters = parameters_of(
            density, roles.parameters, support_of, self.start, self.fixed
        )
        if self.parameters.space.size > MOST_COORDINATES:
            raise InputError(
                f"The model has {self.parameters.space.size:,} parameters, past the limit of "
                f"{MOST_COORDINATES:,}. If some are random effects, give their spread a prior."
            )
        self.x, self.data = self.parameters.x, list(density.given)
        self.backend = choose_backend(backend, list(density.terms.values()))

        derived = {n: g for n, g in density.derived.items() if not uses([g], density, roles.hidden)}
        counted = [density.terms[variable.name] for variable in roles.observed + roles.potentials]
        shapes = self._shapes([*counted, *derived.values()])
        self.term_shapes = shapes[: len(counted)]
        self.n_obs, self.row_keys = count_rows(density, roles, self.term_shapes, self.start)
        #: The number of log densities, which sets the scale of the log-likelihood.
        self.n_terms = sum(math.prod(shape) for shape in self.term_shapes)
        names = [rv.name for rv in model.free_RVs if rv in roles.parameters]
        self.outputs = {name: density.free[name] for name in names} | derived
        self.variables = (
            *map(self._describe_parameter, names),
            *map(self._describe_derived, derived, shapes[len(counted) :]),
        )
        self._elements: dict[str, Compiled | None] = {}

        needs = roles.discrete + roles.continuous
        self.integrators = integrators_for(density, roles, self.generic_values) if needs else []
        self.effects = next((i for i in self.integrators if isinstance(i, RandomEffects)), None)
        self.u = self.effects.effects.u if self.effects else None
        self.random_effects = 0 if self.u is None else self.u.type.shape[0]
        size = self.parameters.space.size + self.random_effects
        self.vector = pt.vector(shape=(size,), dtype="float64") if self.effects else self.x
        sizes = [values.size for values in density.observed.values()]
        self.cells = max(self.n_terms, sum(sizes), *(each.cells for each in self.integrators))

    def _without_first_priors(self, model: pm.Model) -> tuple[pm.Model, Sequence[str] | None]:
        """Make each hidden walk's first value a parameter, and name what is then hidden."""
        fixed, latent, drop = self.options[:3]
        held = {name: np.zeros(()) for name in fixed}
        roles = assign_roles(model, self.start, supports_in(model, self.start), latent, drop, held)
        walks = [rv for rv in roles.continuous if has_first_prior(model, rv)]
        if not walks:
            return model, latent
        self.walks = {STEPS.format(rv.name): rv.name for rv in walks}
        model = with_first_values(model, walks)
        self.start = initial_values(model)
        return model, [*self.walks, *(rv.name for rv in roles.hidden if rv not in walks)]

    def __reduce__(self) -> tuple[Any, ...]:
        # Models hold closures, which only cloudpickle can carry to another process.
        return _rebuild, (self._pickled,)

    @cached_property
    def _pickled(self) -> bytes:
        return bytes(cloudpickle.dumps(self._recipe))

    def _shapes(self, graphs: list[Tensor]) -> list[tuple[int, ...]]:
        shapes = [graph.type.shape for graph in graphs]
        #: Whether the shapes hold for any values of the data.
        self.has_fixed_shapes = not any(None in shape for shape in shapes)
        if self.has_fixed_shapes and max(map(math.prod, shapes)) > _SMALL:
            return shapes
        return [np.shape(values) for values in self.density.at(graphs, self.start)]

    def _describe_parameter(self, name: str) -> Variable:
        variable = describe(self.model, name, self.start[name].shape)
        angle = self.parameters.angles.get(name)
        is_integer = self.density.free[name] in self.parameters.integers
        return replace(variable, is_integer=is_integer, turn=angle.turn if angle else np.inf)

    def _describe_derived(self, name: str, shape: tuple[int, ...]) -> Variable:
        rows = {shape[0] for shape in self.term_shapes if shape} | {self.n_obs}
        rows |= {len(values) for values in self.density.observed.values() if values.ndim}
        # A few rows may match a parameter's length by chance, and flood nothing anyway.
        per_row = any(length in rows and length > self.x.type.shape[0] for length in shape)
        return describe(self.model, name, shape, "per_row" if per_row else "derived")

    def in_joint(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Express graphs in `vector`, which is `x` followed by any random effects `u`."""
        return self._joined(self._in_coordinates(outputs))

    def _in_coordinates(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        return self.parameters.in_x(self.effects.expressed(outputs) if self.effects else outputs)

    def _joined(self, graphs: list[Tensor]) -> list[Tensor]:
        size = self.parameters.space.size
        parts = {self.x: self.vector[:size], self.u: self.vector[size:]}
        return list(graph_replace(graphs, parts, strict=False)) if self.effects else graphs

    def compile(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Compiled:
        return Compiled(inputs, outputs, self.data, "python")

    def joint(self, density: Terms) -> Joint:
        """Bind the log densities to the values in `density`, which may be other than their own."""
        return Joint(
            self.derivatives, list(density.given.values()), self.parameters.space, self.cells
        )

    @cached_property
    def _terms(self) -> list[Tensor]:
        replaced = {name for each in self.integrators for name in each.replaces}
        own = [term for name, term in self.density.terms.items() if name not in replaced]
        added = [term for each in self.integrators for term in each.terms]
        return self._in_coordinates(own + self.parameters.limits + added)

    @cached_property
    def terms(self) -> list[Tensor]:
        """All log densities as graphs of `vector`, with the discrete variables summed out."""
        return self._joined(self._terms)

    @cached_property
    def _stable_terms(self) -> list[Tensor]:
        terms = stabilised(self._terms)
        # An impossible hidden state has the log of an exact 0.
        return with_level_zeros(terms, [self.x, self.u]) if self.roles.discrete else terms

    @cached_property
    def graph(self) -> DensityGraph:
        return DensityGraph(self._stable_terms, self.x, self.u, self.data)

    @cached_property
    def derivatives(self) -> Derivatives:
        return Derivatives(self.vector, self._joined(self._stable_terms), self.data, self.backend)

    @cached_property
    def generic(self) -> Array:
        """Coordinates near the start at which no two parameters coincide and none is 0."""
        space = self.parameters.space
        x = np.nan_to_num(self.coordinates_of(self.start), posinf=0.0, neginf=0.0)
        noise = np.random.default_rng(0).uniform(0.3, 1, space.size) * (-1) ** np.arange(space.size)
        return np.asarray(x + noise * np.where(space.bounded, 0.5, 1e-2 * (1 + np.abs(x))))

    @cached_property
    def generic_values(self) -> Values:
        """Every free variable at `generic`, with the random effects near their start."""
        point = self.start | self.values_at(self.generic)
        for rv in self.roles.continuous:
            point[rv.name] = (
                point[rv.name] + np.random.default_rng(0).random(point[rv.name].shape) / 100
            )
        return point

    @cached_property
    def _own(self) -> OnData:
        return OnData(list(self.density.given.values()))

    def values_at(self, x: Array) -> Values:
        """Map the flat vector to the parameters and what is derived from them."""
        values = self._own.run(self.natural, x)
        return dict(zip(self.outputs, values, strict=True))

    def coordinates_of(self, values: Values) -> Array:
        """Map natural values to the flat vector. One on an edge is infinite."""
        arguments = (np.asarray(values[v.name], v.dtype) for v in self.parameters.natural)
        return self._own.run(self.coordinates, *arguments)[0]

    @cached_property
    def natural(self) -> Compiled:
        return self.compile([self.x], self.parameters.in_x(list(self.outputs.values())))

    @cached_property
    def tangents(self) -> Compiled | None:
        return compile_slopes(self.parameters.in_x(list(self.outputs.values())), self.x, self.data)

    def element(self, name: str) -> Compiled | None:
        """One element of a variable and its gradient, given `x` and the element's index."""
        if name not in self._elements:
            index = pt.lscalar()
            value = self.parameters.in_x([self.outputs[name]])[0].ravel()[index].astype("float64")
            try:
                outputs = [value, gradient_of(value, self.x)]
                self._elements[name] = self.compile([self.x, index], outputs)
            except NO_DERIVATIVE:
                self._elements[name] = None
        return self._elements[name]

    @cached_property
    def coordinates(self) -> Compiled:
        return self.compile(list(self.parameters.natural), [self.parameters.coordinates])

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.density, self.roles)


@lru_cache(maxsize=4)
def _rebuild(pickled: bytes) -> Program:
    """Compile once in each worker, however many jobs it gets."""
    return Program(*cloudpickle.loads(pickled)[1])
