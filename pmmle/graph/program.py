"""Everything compiled for one model. A fit, its profiles and its bootstrap all share it."""

import uuid
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError, pushforward
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.scalar.loop import ScalarLoop

from pmmle.errors import InputError
from pmmle.graph.compiling import Compiled, batched, choose_backend, gradient_of, ops_in, stabilised
from pmmle.graph.density import density_of, uses
from pmmle.graph.labels import describe, read_values
from pmmle.graph.parameters import parameters_of
from pmmle.graph.roles import assign_roles
from pmmle.graph.simulation import Simulator
from pmmle.graph.snapshot import Tensor, initial_values, names_in
from pmmle.likelihood import Variable

# The Hessian is dense: at this size it takes 800 MB, and minutes to decompose.
MOST_PARAMETERS = 10_000
_NO_DERIVATIVE = (NullTypeGradError, NotImplementedError, AttributeError, TypeError)


class Program:
    """The graphs of a model's likelihood, each compiled when first needed."""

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
        self.fixed = read_values(fixed, free, "fixed")
        self.roles = roles = assign_roles(model, latent, drop, self.fixed)
        self.dropped = tuple(names_in(drop, "drop", (p.name for p in model.potentials)))
        self.density = density = density_of(model, roles, self.start)
        self.parameters = parameters_of(density, roles.parameters, self.start, self.fixed)
        if self.parameters.space.size > MOST_PARAMETERS:
            raise InputError(
                f"The model has {self.parameters.space.size:,} parameters, past the limit of "
                f"{MOST_PARAMETERS:,}. If some are random effects, name them in latent=."
            )
        self.x = self.parameters.x
        self.states: dict[str, Any] = {}
        self.backend = choose_backend(backend, list(density.terms.values()))

        derived = {n: g for n, g in density.derived.items() if not uses([g], density, roles.hidden)}
        counted = [density.terms[variable.name] for variable in roles.observed + roles.potentials]
        sample = density.at([*counted, *derived.values()], self.start)
        self.term_shapes = [np.shape(term) for term in sample[: len(counted)]]
        self.row_keys = self._row_keys()
        self.n_obs = self._count_rows()
        self.outputs = {rv.name: density.free[rv.name] for rv in roles.parameters} | derived
        self.variables = (
            *(variable for variable in free if variable.name in self.outputs),
            *map(self._describe_derived, derived, map(np.shape, sample[len(counted) :])),
        )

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
        sizes = dict(zip(self.row_keys, self.term_shapes, strict=True))
        lumps = [p.name for p in self.roles.potentials if sizes.get(p.name) == ()]
        total = sum(int(np.prod(shape)) for key, shape in sizes.items() if key not in lumps)
        if not total and not lumps:
            raise InputError("The model's observed data have no rows, so there is nothing to fit.")
        return total

    def _describe_derived(self, name: str, shape: tuple[int, ...]) -> Variable:
        rows = {shape[0] for shape in self.term_shapes if shape} | {self.n_obs}
        rows |= {len(values) for values in self.density.observed.values() if values.ndim}
        # A few rows may match a parameter's length by chance, and flood nothing anyway.
        per_row = any(length in rows and length > self.x.type.shape[0] for length in shape)
        return describe(self.model, name, shape, "per_row" if per_row else "derived")

    def in_x(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Express graphs of the natural values in the flat vector."""
        return list(graph_replace(list(outputs), self.parameters.natural, strict=False))

    def compile(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], heavy: bool = True
    ) -> Compiled:
        """Compile for the chosen back end what is called often, and the rest for NumPy."""
        backend = self.backend if heavy else "python"
        return Compiled(inputs, outputs, list(self.density.data.values()), backend)

    @cached_property
    def terms(self) -> list[Tensor]:
        """The log-likelihood of each independent row, as graphs of `x`."""
        return stabilised(self.in_x([*self.density.terms.values(), *self.parameters.limits]))

    @cached_property
    def total(self) -> Tensor:
        return sum(term.sum() for term in self.terms)

    @cached_property
    def slope(self) -> Tensor | None:
        """The gradient's graph, or None where differences of values must, or had better, serve."""
        try:
            slope = gradient_of(self.total, self.x)
        except _NO_DERIVATIVE:
            return None
        # Derivatives of incomplete gamma and beta functions are loops, far too slow in Python.
        loops = any(
            isinstance(getattr(op, "scalar_op", None), ScalarLoop) for op in ops_in([slope])
        )
        return None if loops and self.backend == "python" else slope

    @cached_property
    def value(self) -> Compiled:
        return self.compile([self.x], [self.total])

    @cached_property
    def gradient(self) -> Compiled | None:
        return None if self.slope is None else self.compile([self.x], [self.total, self.slope])

    @cached_property
    def information(self) -> Compiled | None:
        """Minus the Hessian times a stack of directions, if second derivatives exist."""
        if self.slope is None or self.backend != "python":
            # Compiled gradients are so quick that differencing them beats compiling again.
            return None
        direction = self.x.type()
        try:
            product = gradient_of(-(self.slope * direction).sum(), self.x)
            stacks, products = batched([product], direction)
        except _NO_DERIVATIVE:
            return None
        return self.compile([self.x, *stacks], products)

    @cached_property
    def row_values(self) -> Compiled:
        return self.compile([self.x], [term.ravel() for term in self.terms], heavy=False)

    @cached_property
    def row_slopes(self) -> Compiled | None:
        return (
            self._slopes([term.ravel() for term in self.terms]) if self.slope is not None else None
        )

    @cached_property
    def natural(self) -> Compiled:
        outputs = [self.outputs[variable.name] for variable in self.variables]
        return self.compile([self.x], self.in_x(outputs), heavy=False)

    @cached_property
    def tangents(self) -> Compiled | None:
        return self._slopes(self.in_x([self.outputs[v.name] for v in self.variables]))

    def _slopes(self, outputs: list[Tensor]) -> Compiled | None:
        direction = self.x.type()
        try:
            slopes = [
                pushforward(output, self.x, direction, disconnected_outputs="ignore")
                if output.dtype.startswith("float") and self.x in ancestors([output])
                else pt.zeros(output.shape)
                for output in outputs
            ]
            stacks, stacked = batched(slopes, direction)
        except _NO_DERIVATIVE:
            return None
        return self.compile([self.x, *stacks], stacked, heavy=False)

    @cached_property
    def elements(self) -> dict[str, Compiled | None]:
        return {}

    def element(self, name: str) -> Compiled | None:
        """One element of a variable and its gradient, given `x` and the element's index."""
        if name not in self.elements:
            index = pt.lscalar()
            value = self.in_x([self.outputs[name]])[0].ravel()[index].astype("float64")
            try:
                outputs = [value, gradient_of(value, self.x)]
                self.elements[name] = self.compile([self.x, index], outputs, heavy=False)
            except _NO_DERIVATIVE:
                self.elements[name] = None
        return self.elements[name]

    @cached_property
    def coordinates(self) -> Compiled:
        return self.compile(
            list(self.parameters.natural), [self.parameters.coordinates], heavy=False
        )

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.density, self.roles)


@lru_cache(maxsize=4)
def _rebuild(pickled: bytes) -> Program:
    """Compile once in each worker, however many jobs it gets."""
    return Program(*cloudpickle.loads(pickled)[1])
