"""A family or mixture on known columns: its variables, its coordinates and its predictions."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from pmmle.core.arguments import names_in, refuse_if_huge
from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import FitError, InputError
from pmmle.core.objective import Space
from pmmle.core.variables import Variable
from pmmle.data import Block, Data, Schema, Scorer, read_new
from pmmle.families.base.domains import Simplexes
from pmmle.families.base.parameter import Parameter
from pmmle.families.densities.density import Density
from pmmle.families.densities.family import Family
from pmmle.mixtures.bayes_rule import BayesRule
from pmmle.mixtures.degeneracy import collapses
from pmmle.mixtures.mixture import Mixture, as_mixture
from pmmle.mixtures.structures import FreeWeights, Structure, bayes_in_place


def resolve_shared(density: Density[Any], shared: Collection[str]) -> frozenset[str]:
    """Return the names of the parameters that `shared` means: by name, or all of one kind."""
    known = {word: None for each in density.parameters for word in (each.kind, each.name)}
    names_in(shared, "shared", known)
    return frozenset(p.name for p in density.parameters if p.name in shared or p.kind in shared)


class BoundFamily:
    """A family together with the columns and levels of a table. It holds no data.

    A plain family is treated as one component. *Internal* parameters always have a component
    axis and the weights ``w``; `publish` and `adopt` convert to and from what users see.
    """

    def __init__(
        self,
        family: Family,
        schema: Schema,
        density: Density[Any],
        structure: Structure,
        shared: Collection[str],
    ) -> None:
        self.family, self.schema, self.density, self.structure = family, schema, density, structure
        self.n_components = count = structure.n_components
        self.mixed = isinstance(family, Mixture) or count > 1
        self.shared = frozenset(shared) & {each.name for each in density.parameters}
        self.lead = {"component": range(count)} if self.mixed else {}
        self.weights = Parameter("w", "w", Simplexes([count]), {"component": range(count)})
        self.free = [each for each in density.parameters if each.known is None]
        if structure.is_hidden and all(each.name in self.shared for each in self.free):
            raise InputError(
                f"In {family!r} every parameter is known or shared, so the components cannot "
                "differ. Leave one free, or fit the family without a Mixture."
            )
        for each in density.parameters:
            size = count * float(np.prod(each.shape))
            refuse_if_huge(size, f"{each.name} of {count:,} components", "Use fewer of them.")

    @classmethod
    def of(cls, family: Family, schema: Schema) -> BoundFamily:
        """Bind a family as a user wrote it."""
        mixture, density = as_mixture(family), family.bind(schema)
        return cls(
            family,
            schema,
            density,
            FreeWeights(mixture.n_components),
            resolve_shared(density, mixture.shared),
        )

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
        return any(collapses(self.density, params))

    def constants(self) -> Values:
        """Mask the elements that are known, or are 0 by the family's form."""
        count = self.n_components
        masks = {"w": np.full(count, count == 1)}
        for each in self.density.parameters:
            masks[each.name] = np.full(
                (count, *each.domain.shape), each.domain.constant | (each.known is not None)
            )
        return self.publish(masks, True)

    def logpdf(self, public: Values, data: Any) -> Any:
        """Return the log density of each new row."""
        return self.row_densities(self.usable(public), read_new(self.schema, data))

    def responsibilities(self, public: Values, data: Any) -> Any:
        """Return each new row's probability of belonging to each component."""
        if not self.mixed:
            raise InputError(f"predict needs the fit of a Mixture, not of {self.family!r}.")
        return self.row_responsibilities(self.usable(public), read_new(self.schema, data))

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
    def row_responsibilities(self, params: Values, data: Data) -> Any:
        """Return checked rows' responsibilities (rows × components) at internal parameters."""
        rule = BayesRule(
            self.density.scorer(params), np.log(params["w"]), partial(self._off_edges, params)
        )
        return data.map(rule.responsibilities, self.n_components, self.density.least_rows // 8)

    def _off_edges(self, params: Values, floor: float) -> Scorer:
        raised = {
            each.name: each.domain.from_roots(each.domain.roots(params[each.name], 0.0), floor)
            for each in self.free
            if each.domain.attainable
        }
        return self.density.scorer(params | raised)


@quietly
def _row_densities(density: Density[Any], scorer: Scorer, w: Array, block: Block) -> Array:
    return np.asarray(
        bayes_in_place(scorer(block), np.log(w), block.weights) + density.log_constant(block)
    )
