"""Random effects that look like parameters with a prior: ``tau * z`` for a standard normal z."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cached_property

import numpy as np
import pymc as pm
from pytensor.graph import ancestors, graph_replace

from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import InputError
from pmmle.graph.backend.assertions import unchecked
from pmmle.graph.backend.compiling import Compiled, lowered
from pmmle.graph.backend.derivatives import IMPOSSIBLE
from pmmle.graph.backend.tensors import (
    REARRANGING,
    Tensor,
    arguments_of,
    computed_in,
    distribution_name,
    frozen,
    is_discrete,
    like,
    operation_name,
    plain,
    reads,
    sources_of,
)
from pmmle.graph.reading.known import known_inputs, value_of
from pmmle.graph.reading.supports import Supports

_LINEAR = {
    *REARRANGING,
    *("Add", "Sub", "Neg", "Sum", "CumOp", "IncSubtensor", "AdvancedIncSubtensor", "Switch"),
    *("Split", "Repeat", "ExtractDiag", "AllocDiag", "Second", "CheckParameterValue"),
}
_PRODUCTS = {"Mul", "Dot", "TrueDiv", "StructuredDot", "Einsum", "SolveTriangular", "Solve", "Scan"}
#: A variable with this many values, one for each row, may be a measurement model.
MANY = 30
# Each element of a scale up to this size is tried by itself.
_FEW_ELEMENTS = 40


class Lookalikes:
    """The variables that would be parameters, and how they reach the data.

    `counted` are the observed variables, potentials and `hidden` variables.
    """

    def __init__(
        self,
        model: pm.Model,
        counted: list[Tensor],
        hidden: Collection[Tensor],
        start: Values,
        support_of: Supports,
    ) -> None:
        self.model, self.counted, self.hidden, self.start = model, counted, set(hidden), start
        self.support_of = support_of
        self.inputs = {rv: plain(rv).type(rv.name) for rv in model.basic_RVs}
        self.known = known_inputs(model)

    def vectors(self, excluded: Collection[str]) -> list[Tensor]:
        """List those with a fixed, proper distribution: the longest first, and then the real."""
        found = [
            rv
            for rv in self.model.free_RVs
            if rv not in self.hidden and rv.name not in excluded and self.start[rv.name].size > 1
            if not (is_discrete(rv) or "flat" in str(distribution_name(rv)))
            if not sources_of(rv.owner.inputs, self.inputs)
        ]
        return sorted(found, key=lambda rv: (-self.start[rv.name].size, self._is_positive(rv)))

    def non_centred(self, vectors: list[Tensor]) -> list[Tensor]:
        """Choose those that reach the data only multiplied by parameters that can scale them."""
        scaled, found = [rv for rv in vectors if self._can_grow(rv) and self._products(rv)], []
        for rv in scaled:
            if not (products := self._products(rv)):
                continue
            partners = [v for v in self._scales_for(rv) if reads(products, [self.inputs[v]])]
            # Effects that are added up before they are scaled must grow together.
            factors = [
                v for p in products for v in p.owner.inputs if not reads([v], [self.inputs[rv]])
            ]
            siblings = [v for v in scaled if v is not rv and not reads(factors, [self.inputs[v]])]
            if self._absorbs(rv, products[:1], partners) or self._is_level(rv, partners, siblings):
                self.hidden.add(rv)
                found.append(rv)
        return found

    def refuse_if_by_row(self, vectors: list[Tensor], named: list[str]) -> None:
        """Ask about a variable with a value for each row. `named` are the hidden variables."""
        rows = {v.type.shape[0] for v in self.model.observed_RVs if v.ndim}
        long = [rv for rv in vectors if self.start[rv.name].size >= MANY and rv not in self.hidden]
        if None in rows and long:
            rows = {len(v) for v in self._seen(self._point) if v.ndim}
        own = [rv for rv in long if set(self.start[rv.name].shape) & rows and self._is_by_row(rv)]
        shared = (v for v in self.model.free_RVs if v not in own and v not in self.hidden)
        if own and any(reads(self._graphs, [self.inputs[v]]) for v in shared):
            names = [rv.name for rv in own]
            raise InputError(
                f"{', '.join(map(repr, names))} has a fixed distribution and a value for each row, "
                "which can mean two things. If that distribution is part of the model, as for a "
                f"true value behind a measurement, pass latent={named + names!r}. If it is only a "
                f"prior, and each value is to be estimated, pass latent={named!r}."
            )

    # What the graph shows

    @cached_property
    def _graphs(self) -> list[Tensor]:
        """All that the data see of the free variables."""
        seen = [
            plain(g) for v in self.counted for g in (arguments_of(v) if v in self.inputs else [v])
        ]
        values = {rv: like(rv, hole) for rv, hole in self.inputs.items()}
        graphs = frozen(graph_replace(seen, values, strict=False), self.known) if seen else []
        return unchecked(lowered(graphs)) if seen else []

    @cached_property
    def _users(self) -> dict[Tensor, list[Tensor]]:
        users = defaultdict[Tensor, list[Tensor]](list)
        for result in (v for v in ancestors(self._graphs) if v.owner):
            name = operation_name(result)
            inputs = result.owner.inputs[1:] if name == "Second" else result.owner.inputs
            for each in () if name in ("Shape", "Shape_i") else inputs:
                users[each].append(result)
        return users

    def _scales_for(self, rv: Tensor) -> list[Tensor]:
        """List the parameters that might scale `rv`. Of two vectors, the longer is the effect."""
        return [
            other
            for other in self.model.free_RVs
            if other is not rv and other not in self.hidden and not is_discrete(other)
            if self.start[other.name].size <= self.start[rv.name].size
            if "simplex" not in self.support_of(other).kind
        ]

    def _products(self, rv: Tensor) -> list[Tensor]:
        """List the products of `rv` with parameters, unless it reaches the data without one."""
        size, scales = self.start[rv.name].size, [self.inputs[v] for v in self._scales_for(rv)]
        longer = [self.inputs[v] for v in self.hidden if self.start[v.name].size > size]
        shorter = [v for v in scales if self.start[v.name].size < size]
        products: list[Tensor] = []
        pending, visited = [(self.inputs[rv], False)], set()
        while pending:
            variable, is_scaled = pending.pop()
            if variable in self._graphs and not is_scaled:
                return []
            for result in (v for v in self._users[variable] if (v, is_scaled) not in visited):
                visited.add((result, is_scaled))
                name, inputs = operation_name(result), result.owner.inputs
                is_product = name in _PRODUCTS and not (name == "TrueDiv" and inputs[1] is variable)
                factors = (v for v in inputs if v is not variable) if is_product else ()
                # A threshold for an effect, as in slope * (ability - difficulty), is a parameter.
                is_beside = not is_scaled and reads([result], longer)
                if is_beside and name == "Sub":
                    return []
                if any(
                    reads([v], shorter if is_beside else scales) and not reads([v], longer)
                    for v in factors
                ):
                    products.append(result)
                    pending.append((result, True))
                elif is_product or name in _LINEAR:
                    pending.append((result, is_scaled))
                elif not is_scaled:
                    return []
        return products

    def _absorbs(self, rv: Tensor, products: list[Tensor], partners: list[Tensor]) -> bool:
        """Say whether a parameter only shapes the variable, as a Gaussian process's length does.

        It then reaches the data through a product alone, which has a value for each of `rv`'s.
        """
        behind, own = set(ancestors(self._graphs, blockers=products)), [self.inputs[rv]]
        inner = [v for v in partners if self.inputs[v] not in behind]
        if not any(self.start[v.name].size < self.start[rv.name].size for v in inner):
            return False
        if any(reads([v], own) for v in computed_in(products, "AdvancedSubtensor")):
            return False
        return all(
            v.size == self.start[rv.name].size for v in self._function(products)(self._point)
        )

    # What trials show

    def _bounds(self, rv: Tensor) -> list[Array]:
        support = self.support_of(rv)
        return [
            np.asarray(getattr(bound, "data", np.nan)) for bound in (support.lower, support.upper)
        ]

    def _is_positive(self, rv: Tensor) -> bool:
        return bool(np.all(self._bounds(rv)[0] == 0))

    def _can_grow(self, rv: Tensor) -> bool:
        lower, upper = self._bounds(rv)
        is_open = np.all((lower < 0) & (upper > 0)) or np.all((lower == 0) & np.isinf(upper))
        return bool(is_open) and self.support_of(rv).kind in ("box", "zerosum")

    @cached_property
    def _point(self) -> Values:
        """The start, moved so that no value is 0 and no two are equal."""
        rng, point = np.random.default_rng(0), dict(self.start)
        for rv in (rv for rv in self.model.free_RVs if not is_discrete(rv)):
            values = point[rv.name].astype(float)
            shares = rng.uniform(0.01, 0.1, values.shape)
            point[rv.name] = np.asarray(np.where(values == 0, shares, values * (1 - shares)))
        observed = lowered(
            frozen([plain(self.model.rvs_to_values[v]) for v in self.model.observed_RVs])
        )
        found = Compiled([], observed, [], "python").bind([])()
        return point | {rv.name: x for rv, x in zip(self.model.observed_RVs, found, strict=True)}

    def _function(self, graphs: list[Tensor]) -> Function:
        holes = list(self.inputs.values())
        function = Compiled(holes, graphs, list(self.known.values()), "python").bind(
            [*map(value_of, self.known)]
        )
        return lambda point: function(*(np.asarray(point[v.name], v.dtype) for v in holes))

    @cached_property
    def _seen(self) -> Function:
        free = [self.inputs[rv] for rv in self.model.free_RVs]
        observed = [self.inputs[rv] for rv in self.model.observed_RVs]
        return self._function([*observed, *(g for g in self._graphs if reads([g], free))])

    def _slope(self, rv: Tensor, way: Array) -> Array:
        """Differentiate all that the data see, relative to its size, along a change of `rv`."""
        ahead, behind = (
            np.concatenate(
                [
                    np.ravel(v)
                    for v in self._seen(self._point | {rv.name: x})[len(self.model.observed_RVs) :]
                ]
            )
            for x in (self._point[rv.name] + k * way for k in (1e-4, -1e-4))
        )
        return np.asarray(np.nan_to_num((ahead - behind) / (np.abs(ahead) + np.abs(behind))))

    def _ways(self, rv: Tensor) -> Iterator[Array]:
        values = self._point[rv.name]
        yield values
        if 1 < values.size <= _FEW_ELEMENTS:
            yield from np.eye(values.size).reshape(-1, *values.shape) * values
        elif values.size > 1:
            yield np.full(values.shape, np.abs(values).min())

    @quietly
    def _is_level(self, rv: Tensor, partners: list[Tensor], siblings: list[Tensor]) -> bool:
        """Say whether `partners` can undo a scaling of `rv`, and of `siblings` that share them."""
        try:
            own = self._slope(rv, self._point[rv.name])
            others = [self._slope(v, w) for v in partners for w in self._ways(v)]
            others += [self._slope(v, self._point[v.name]) for v in siblings if v not in partners]
        except IMPOSSIBLE:
            return False
        columns = np.array([slope / size for slope in others if (size := np.linalg.norm(slope))]).T
        if not (own.any() and columns.size):
            return False
        rest = own - columns @ np.linalg.lstsq(columns, own, rcond=1e-7)[0]
        return bool(np.linalg.norm(rest) < 1e-6 * np.linalg.norm(own) + 1e-14 * np.sqrt(len(own)))

    @quietly
    def _is_by_row(self, rv: Tensor) -> bool:
        """Say whether an element changes just one row of something that the data see."""
        values, count = self._point[rv.name], len(self.model.observed_RVs)
        here = self._seen(self._point)
        shapes = {
            v.shape for v in here[:count] if v.ndim and len(v) in values.shape and len(v) >= MANY
        }
        moved = values.copy()
        moved.flat[values.size // 2] *= 0.9
        there = self._seen(self._point | {rv.name: moved})
        changes = [
            a != b for a, b in zip(here[count:], there[count:], strict=True) if (a != b).any()
        ]
        return bool(changes) and all(
            any(change.ndim >= len(shape) and len(change) == shape[0] for shape in shapes)
            and change.reshape(len(change), -1).any(axis=1).sum() == 1
            for change in changes
        )


type Function = Callable[[Values], list[Array]]
