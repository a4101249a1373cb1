"""Everything compiled for one model. A fit, its profiles and its bootstrap all share it."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.variables import Variable
from pmmle.graph.backend.compiling import Compiled, choose_backend, gradient_of, in_double
from pmmle.graph.backend.models import initial_values, names_in
from pmmle.graph.backend.tensors import (
    Tensor,
    depends_on,
    distribution_name,
    is_constant,
    operation_name,
)
from pmmle.graph.derivatives import NO_DERIVATIVE, Derivatives, Joint, compile_slopes
from pmmle.graph.marginal.effects import effects_of
from pmmle.graph.marginal.enumeration import Enumeration, enumerate_hidden
from pmmle.graph.marginal.laplace import Structure, find_structure
from pmmle.graph.reading.labels import describe, read_values
from pmmle.graph.reading.parameters import parameters_of
from pmmle.graph.reading.roles import assign_roles
from pmmle.graph.reading.supports import supports_in
from pmmle.graph.reading.terms import terms_of, uses
from pmmle.graph.search.concavity import has_single_peak
from pmmle.graph.search.ranges import prior_draws
from pmmle.graph.search.subsets import compile_subset
from pmmle.graph.search.thresholds import Thresholds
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
        self.dropped = tuple(names_in(drop, "drop", (p.name for p in model.potentials)))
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
        self.row_keys = self._row_keys()
        self.n_obs = self._count_rows()
        self.outputs = {rv.name: density.free[rv.name] for rv in roles.parameters} | derived
        self.variables = (
            *(self._describe_parameter(rv.name) for rv in roles.parameters),
            *map(self._describe_derived, derived, map(np.shape, sample[len(counted) :])),
        )
        self._elements: dict[str, Compiled | None] = {}

        self.enumerations = self._enumerate()
        self.effects = effects_of(density, roles, self.start) if roles.continuous else None
        inner = 0 if self.effects is None else len(self.effects.start)
        self.vector = (
            pt.vector(shape=(self.parameters.space.size + inner,), dtype="float64")
            if inner
            else self.x
        )
        sizes = [values.size for values in density.observed.values()]
        self.cells = max(self.n_obs, sum(sizes), *(e.cells for e in self.enumerations))

    def __reduce__(self) -> tuple[Any, ...]:
        # Models hold closures, which only cloudpickle can carry to another process.
        return _rebuild, (self._pickled,)

    @cached_property
    def _pickled(self) -> bytes:
        return bytes(cloudpickle.dumps(self._recipe))

    def _row_keys(self) -> list[Any]:
        """Give the same key to the terms that describe the same rows.

        Observed variables do so when they share named dims, and a potential when it has the shape
        of an earlier term.
        """
        keys: list[Any] = []
        counted = self.roles.observed + self.roles.potentials
        for variable, shape in zip(counted, self.term_shapes, strict=True):
            dims = tuple(self.model.named_vars_to_dims.get(variable.name, ())[: len(shape)])
            twin = self.term_shapes.index(shape)
            if variable in self.roles.potentials and twin < len(keys):
                keys.append(keys[twin])
            else:
                keys.append(dims if dims and all(dims) else variable.name)
        return keys

    def _count_rows(self) -> int:
        shapes = dict(zip(self.row_keys, self.term_shapes, strict=True))
        for key, rv in zip(self.row_keys, self.roles.observed, strict=False):
            # A time series or a Gaussian process has one density for all its values.
            whole = np.prod(shapes[key]) == 1 and "multinomial" not in str(distribution_name(rv))
            if whole or type(rv.owner.op).__module__.endswith("timeseries"):
                shapes[key] = self.density.observed[rv.name].shape
        lumps = [p.name for p in self.roles.potentials if shapes.get(p.name) == ()]
        total = sum(int(np.prod(shape)) for key, shape in shapes.items() if key not in lumps)
        if not total and not lumps:
            raise InputError("The model's observed data have no rows, so there is nothing to fit.")
        return total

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

    def in_x(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        return self.parameters.in_x(outputs)

    def in_joint(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Express graphs in `vector`, which is `x` followed by any continuous hidden variables."""
        if self.effects is None:
            return self.in_x(outputs)
        graphs = self.in_x(graph_replace(list(outputs), self.effects.natural, strict=False))
        size = self.parameters.space.size
        parts = {self.x: self.vector[:size], self.effects.u: self.vector[size:]}
        return list(graph_replace(graphs, parts, strict=False))

    def compile(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Compiled:
        return Compiled(inputs, outputs, self.data, "python")

    def joint(self, observed: Values) -> Joint:
        """Bind the log densities to a data set."""
        return Joint(self.derivatives, list(observed.values()), self.parameters.space, self.cells)

    @cached_property
    def derivatives(self) -> Derivatives:
        replaced, terms = [], list(self.parameters.limits)
        for enumeration in self.enumerations:
            replaced += enumeration.replaces
            terms += enumeration.terms()
        if self.effects is not None:
            replaced += self.effects.replaces
            terms += self.effects.terms
        own = [term for name, term in self.density.terms.items() if name not in replaced]
        graphs, has_zeros = self.in_joint(own + terms), bool(self.enumerations)
        return Derivatives(self.vector, graphs, self.data, self.backend, has_zeros)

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

    def _enumerate(self) -> list[Enumeration]:
        discrete = self.roles.discrete
        return enumerate_hidden(self.density, discrete, self.generic_values) if discrete else []

    def values_at(self, x: Array) -> Values:
        """Map the flat vector to the parameters and what is derived from them."""
        values = self.natural.bind(list(self.density.observed.values()))(x)
        return dict(zip(self.outputs, values, strict=True))

    def coordinates_of(self, values: Values) -> Array:
        """Map natural values to the flat vector. One on an edge is infinite."""
        arguments = (np.asarray(values[v.name], v.dtype) for v in self.parameters.natural)
        return self.coordinates.bind(list(self.density.observed.values()))(*arguments)[0]

    @cached_property
    def structure(self) -> Structure:
        assert self.effects is not None
        joint, names = self.joint(self.density.observed), [rv.name for rv in self.roles.continuous]
        return find_structure(joint, self.generic, self.effects.start, self.effects.blocks, names)

    @cached_property
    def natural(self) -> Compiled:
        return self.compile([self.x], self.in_x(list(self.outputs.values())))

    @cached_property
    def tangents(self) -> Compiled | None:
        return compile_slopes(self.in_x(list(self.outputs.values())), self.x, self.data)

    def element(self, name: str) -> Compiled | None:
        """One element of a variable and its gradient, given `x` and the element's index."""
        if name not in self._elements:
            index = pt.lscalar()
            value = self.in_x([self.outputs[name]])[0].ravel()[index].astype("float64")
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
    def log_gammas(self) -> Compiled | None:
        """The largest log gamma function that depends on the parameters, if there is any."""
        graph = (v for v in ancestors(self.derivatives.terms) if v.owner)
        own = [
            v for v in graph if operation_name(v) == "GammaLn" and depends_on([v], [self.vector])
        ]
        # At a pole, a gamma function is exactly infinite, and rules a value out.
        sizes = [pt.switch(v.owner.inputs[0] > 1, v, 0.0).max() for v in own]
        return self.derivatives.compile([], [pt.stack(sizes).max()]) if sizes else None

    @cached_property
    def has_single_peak(self) -> bool:
        return not self.parameters.space.size or has_single_peak(self)

    @cached_property
    def prior_draws(self) -> Array:
        return prior_draws(self)

    @cached_property
    def thresholds(self) -> Thresholds:
        return Thresholds(self)

    @cached_property
    def subset(self) -> Compiled | None:
        return compile_subset(self.derivatives)

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.density, self.roles)


@lru_cache(maxsize=4)
def _rebuild(pickled: bytes) -> Program:
    """Compile once in each worker, however many jobs it gets."""
    return Program(*cloudpickle.loads(pickled)[1])
