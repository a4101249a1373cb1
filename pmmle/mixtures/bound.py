"""A family or mixture on known columns: its variables, its coordinates and its predictions."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from pmmle.core.arguments import refuse_if_huge
from pmmle.core.arrays import Array, Values, flat_stack, quietly
from pmmle.core.errors import FitError, InputError, unknown_name
from pmmle.core.objective import Space
from pmmle.core.variables import Variable
from pmmle.data import Block, Data, Schema, read_new
from pmmle.families.base.density import Density, Scorer
from pmmle.families.base.domains import Simplexes
from pmmle.families.base.family import Family
from pmmle.families.base.parameter import Parameter
from pmmle.families.kernels import loops
from pmmle.mixtures.mixture import Mixture

# The logarithm of the smallest normal float.
UNDERFLOW = -708.0


def resolve_shared(density: Density[Any], shared: Collection[str]) -> frozenset[str]:
    """Return the names of the parameters that `shared` means: by name, or all of one kind."""
    known = {word: None for each in density.parameters for word in (each.kind, each.name)}
    for name in shared:
        if name not in known:
            raise unknown_name("shared", name, known)
    return frozenset(p.name for p in density.parameters if p.name in shared or p.kind in shared)


class BoundFamily:
    """A family together with the columns and levels of a table. It holds no data.

    A plain family is treated as one component. *Internal* parameters always have a component
    axis and the weights ``w``; `publish` and `adopt` convert to and from what users see.
    """

    def __init__(self, family: Family, schema: Schema) -> None:
        self.family, self.schema = family, schema
        self.density = family.bind(schema)
        self.mixed = isinstance(family, Mixture)
        self.n_components = count = family.n_components if isinstance(family, Mixture) else 1
        self.shared = resolve_shared(self.density, getattr(family, "shared", ()))
        self.lead = {"component": range(count)} if self.mixed else {}
        self.simplex = Simplexes([count])
        self.weights = Parameter("w", "w", self.simplex, {"component": range(count)})
        self.free = [each for each in self.density.parameters if each.known is None]
        if count > 1 and all(each.name in self.shared for each in self.free):
            raise InputError(
                f"In {family!r} every parameter is known or shared, so the components cannot "
                "differ. Leave one free, or fit the family without a Mixture."
            )
        for each in self.density.parameters:
            size = count * float(np.prod(each.shape))
            refuse_if_huge(size, f"{each.name} of {count:,} components", "Use fewer of them.")

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        own = [
            Variable(each.name, self.lead | dict(each.coords)) for each in self.density.parameters
        ]
        return (Variable("w", self.lead), *own) if self.mixed else tuple(own)

    def publish(self, params: Values, filler: Any = 0) -> Values:
        """Arrange internal values, with the component axis first, as users see them."""
        public = {"w": np.array(params["w"])} if self.mixed else {}
        for each in self.density.parameters:
            value = params[each.name]
            public[each.name] = np.array(each.publish(value if self.mixed else value[0], filler))
        return public

    def adopt(self, public: Values) -> Values:
        """Invert `publish`."""
        params = {"w": np.asarray(public["w"]) if self.mixed else np.ones(1)}
        for each in self.density.parameters:
            value = each.adopt(np.asarray(public[each.name]))
            params[each.name] = value if self.mixed else value[None]
        return params

    def complete(self, params: Values) -> Values:
        """Add the known parameters, and repeat the shared ones for each component."""
        return {"w": params["w"]} | self.density.with_known(params["w"].shape, **params)

    # The flat vector holds the weights, then each free parameter: once if shared, else for each
    # component in turn.

    @cached_property
    def places(self) -> dict[str, Array]:
        """The position in the flat vector of each parameter's coordinates (copies × size)."""
        places = {"w": np.arange(self.n_components * (self.n_components > 1))[None]}
        used = places["w"].size
        for each in self.free:
            copies = 1 if each.name in self.shared else self.n_components
            places[each.name] = used + np.arange(copies * each.domain.size).reshape(copies, -1)
            used += places[each.name].size
        return places

    def _pieces(self) -> Iterator[tuple[Parameter, Array]]:
        every = [self.weights, *self.free] if self.n_components > 1 else self.free
        return ((each, self.places[each.name]) for each in every)

    @cached_property
    def space(self) -> Space:
        size = sum(places.size for places in self.places.values())
        floor, ceiling = np.zeros((2, size), dtype=bool)
        simplexes = []
        for each, places in self._pieces():
            floor[places], ceiling[places] = each.domain.floor, each.domain.ceiling
            simplexes += [
                places[:, rows].reshape(-1, rows.shape[1]) for rows in each.domain.simplexes()
            ]
        return Space(floor, ceiling, tuple(simplexes))

    @property
    def dimension(self) -> int:
        """The number of parameters, if none is redundant."""
        copies = [1 if each.name in self.shared else self.n_components for each in self.free]
        sizes = [each.domain.dimension for each in self.free]
        return self.n_components - 1 + sum(a * b for a, b in zip(copies, sizes, strict=True))

    @quietly
    def coordinates(self, params: Values) -> Array:
        x = np.empty(self.space.size)
        for each, places in self._pieces():
            value = params["w"][None] if each is self.weights else params[each.name]
            x[places] = each.domain.free(value[: len(places)])
        return x

    @quietly
    def at(self, x: Array) -> Values:
        """Return the internal parameters at these coordinates."""
        params = {each.name: each.domain.from_free(x[places]) for each, places in self._pieces()}
        return self.complete(params | {"w": params["w"][0] if "w" in params else np.ones(1)})

    @quietly
    def tangents(self, x: Array, directions: Array) -> Values:
        count = directions.shape[1]
        slopes = {each.name: np.zeros((*each.shape, count)) for each in self.variables}
        for each, places in self._pieces():
            steps = np.moveaxis(directions[places], -1, 0)
            slope = np.moveaxis(each.publish(each.domain.tangent(x[places], steps)), 0, -1)
            slopes[each.name][...] = slope if self.mixed and each is not self.weights else slope[0]
        return slopes

    def is_degenerate(self, params: Values) -> bool:
        """Say whether the likelihood is infinite at these internal parameters."""
        return any(
            not each.domain.attainable and each.domain.on_edge(params[each.name]).any()
            for each in self.free
        )

    def logpdf(self, public: Values, data: Any) -> Any:
        """Return the log density of each new row."""
        return self.row_densities(self.usable(public), read_new(self.schema, data))

    def memberships(self, public: Values, data: Any) -> Any:
        """Return each new row's probability of belonging to each component."""
        if not self.mixed:
            raise InputError(f"predict needs the fit of a Mixture, not of {self.family!r}.")
        return self.row_memberships(self.usable(public), read_new(self.schema, data))

    def usable(self, public: Values) -> Values:
        """Adopt a fit's parameters, and refuse them if they give no density."""
        params = self.adopt(public)
        if self.is_degenerate(params):
            raise FitError(
                "The fit is unbounded: a spread is 0, so it has no density. See fit.status."
            )
        return params

    @quietly
    def row_densities(self, params: Values, data: Data) -> Any:
        """Return each checked row's log density, given internal parameters."""
        job = partial(_row_densities, self.density, self.density.scorer(params), params["w"])
        return data.map(job, self.n_components, self.density.least_rows // 8)

    @quietly
    def row_memberships(self, params: Values, data: Data) -> Any:
        """Return each checked row's memberships (rows × components), given internal parameters."""
        scorer, nearby = self.density.scorer(params), dict(params)
        for each in self.free:
            if each.domain.attainable:
                roots = each.domain.roots(params[each.name], 0.0)
                nearby[each.name] = each.domain.from_roots(roots, 2.0**-50)
        job = partial(_row_memberships, scorer, self.density.scorer(nearby), params["w"])
        return data.map(job, self.n_components, self.density.least_rows // 8)


def share_out(logs: Array, w: Array, weights: Array, cutoff: float = UNDERFLOW) -> Array:
    """Turn `logs` (... × components × rows), in place, into memberships times `weights`.

    Returns each row's log density under the mixture with weights `w`.
    """
    stacked = logs.reshape(w.size // w.shape[-1], *logs.shape[-2:])
    totals, work = np.empty((len(stacked), logs.shape[-1])), np.empty((2, loops.TILE))
    loops.normalise(stacked, flat_stack(np.log(w)), weights, cutoff, totals, work)
    return totals.reshape(*w.shape[:-1], logs.shape[-1])


@quietly
def _row_densities(density: Density[Any], scorer: Scorer, w: Array, block: Block) -> Array:
    return np.asarray(share_out(scorer(block), w, block.weights) + density.log_constant(block))


@quietly
def _row_memberships(scorer: Scorer, nearby: Scorer, w: Array, block: Block) -> Array:
    shares, ones = scorer(block), np.ones(len(block))
    impossible = share_out(shares, w, ones) == -np.inf
    if impossible.any():
        # A row that every component forbids gets the limit as the zeros are approached.
        limit = nearby(block)
        share_out(limit, w, ones)
        shares[:, impossible] = limit[:, impossible]
    return shares.T
