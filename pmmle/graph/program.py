"""Everything compiled for one model. A fit, its profiles and its bootstrap all share it."""

import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from pmmle.core.arguments import names_in
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.variables import Variable
from pmmle.graph.backend.compiling import Compiled, choose_backend, gradient_of, in_double
from pmmle.graph.backend.derivatives import NO_DERIVATIVE, Derivatives, Joint, compile_slopes
from pmmle.graph.backend.models import initial_values
from pmmle.graph.backend.tensors import (
    Tensor,
    is_constant,
)
from pmmle.graph.marginal.choice import integrators_for
from pmmle.graph.reading.labels import describe, read_values
from pmmle.graph.reading.parameters import parameters_of
from pmmle.graph.reading.roles import assign_roles
from pmmle.graph.reading.rows import count_rows
from pmmle.graph.reading.supports import supports_in
from pmmle.graph.reading.terms import terms_of, uses
from pmmle.graph.simulation import Simulator
from pmmle.optimise.curvature import MOST_COORDINATES


class Program:
    """The graphs of a model's likelihood, each compiled when first needed."""

    @in_double()
    def __init__(
        self,
        model: pm.Model,
        fixed: Mapping[str, Any],
        latent: Sequence[str] | None,
        drop: Sequence[str] | None,
        backend: str | None,
    ) -> None:
        self._recipe = uuid.uuid4().hex, (model, fixed, latent, drop, backend)
        self.model = model
        self.start = initial_values(model)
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
        self.roles = roles = assign_roles(model, support_of, latent, drop, self.fixed)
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
                f"{MOST_COORDINATES:,}. If some are random effects, name them in latent=."
            )
        self.x, self.data = self.parameters.x, list(density.data.values())
        self.backend = choose_backend(backend, list(density.terms.values()))

        derived = {n: g for n, g in density.derived.items() if not uses([g], density, roles.hidden)}
        counted = [density.terms[variable.name] for variable in roles.observed + roles.potentials]
        sample = density.at([*counted, *derived.values()], self.start)
        self.term_shapes = [np.shape(term) for term in sample[: len(counted)]]
        self.n_obs, self.row_keys = count_rows(density, roles, self.term_shapes, self.start)
        #: The number of log densities, which sets the scale of the log-likelihood.
        self.n_terms = sum(math.prod(shape) for shape in self.term_shapes)
        self.outputs = {rv.name: density.free[rv.name] for rv in roles.parameters} | derived
        self.variables = (
            *(self._describe_parameter(rv.name) for rv in roles.parameters),
            *map(self._describe_derived, derived, map(np.shape, sample[len(counted) :])),
        )
        self._elements: dict[str, Compiled | None] = {}

        needs = roles.discrete + roles.continuous
        self.integrators = integrators_for(density, roles, self.generic_values) if needs else []
        self._inner = [each.inner for each in self.integrators if each.inner is not None]
        self.random_effects = sum(inner.type.shape[0] for inner in self._inner)
        size = self.parameters.space.size + self.random_effects
        self.vector = pt.vector(shape=(size,), dtype="float64") if self._inner else self.x
        sizes = [values.size for values in density.observed.values()]
        self.cells = max(self.n_terms, sum(sizes), *(each.cells for each in self.integrators))

    def __reduce__(self) -> tuple[Any, ...]:
        # Models hold closures, which only cloudpickle can carry to another process.
        return _rebuild, (self._pickled,)

    @cached_property
    def _pickled(self) -> bytes:
        return bytes(cloudpickle.dumps(self._recipe))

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
        """Express graphs in `vector`, which is `x` followed by any continuous hidden variables."""
        for integrator in self.integrators:
            outputs = integrator.expressed(outputs)
        graphs, pieces = self.parameters.in_x(outputs), [self.x, *self._inner]
        ends = np.cumsum([0, *(piece.type.shape[0] for piece in pieces)]).tolist()
        parts = {
            piece: self.vector[a:b] for piece, a, b in zip(pieces, ends, ends[1:], strict=False)
        }
        return list(graph_replace(graphs, parts, strict=False)) if self._inner else graphs

    def compile(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Compiled:
        return Compiled(inputs, outputs, self.data, "python")

    def joint(self, observed: Values) -> Joint:
        """Bind the log densities to a data set."""
        return Joint(self.derivatives, list(observed.values()), self.parameters.space, self.cells)

    @cached_property
    def terms(self) -> list[Tensor]:
        """All log densities as graphs of `vector`, with the discrete variables summed out."""
        replaced = {name for each in self.integrators for name in each.replaces}
        own = [term for name, term in self.density.terms.items() if name not in replaced]
        added = [term for each in self.integrators for term in each.terms]
        return self.in_joint(own + self.parameters.limits + added)

    @cached_property
    def derivatives(self) -> Derivatives:
        return Derivatives(
            self.vector, self.terms, self.data, self.backend, bool(self.roles.discrete)
        )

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

    def values_at(self, x: Array) -> Values:
        """Map the flat vector to the parameters and what is derived from them."""
        values = self.natural.bind(list(self.density.observed.values()))(x)
        return dict(zip(self.outputs, values, strict=True))

    def coordinates_of(self, values: Values) -> Array:
        """Map natural values to the flat vector. One on an edge is infinite."""
        arguments = (np.asarray(values[v.name], v.dtype) for v in self.parameters.natural)
        return self.coordinates.bind(list(self.density.observed.values()))(*arguments)[0]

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
