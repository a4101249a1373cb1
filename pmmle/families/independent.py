"""Columns of mixed kinds, each group with its own family."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import iadd
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError, listing, unknown_name
from pmmle.core.labels import spelled_as
from pmmle.data import Block, Claim, Schema, Scorer
from pmmle.families.base.parameter import HashableDict
from pmmle.families.base.statistics import Parts
from pmmle.families.densities.density import Density, Part, Revisit, Symbolic
from pmmle.families.densities.family import Family, cannot_hold, require_family


@dataclass(frozen=True, repr=False, eq=False)
class Independent(Family):
    """Groups of columns that are independent of each other, each with its own family.

    A parameter keeps its name if only one group has it. Otherwise it gains the group's first
    column, as in ``mu_age``, and so do dims. Columns that are not listed are left out.

    Parameters
    ----------
    parts : dict
        From a column, or a tuple of columns, to a family. Arrays have the columns 0, 1, 2, ...

    Examples
    --------
    >>> import pmmle
    >>> family = pmmle.Independent({"age": pmmle.Normal(), "pet": pmmle.Categorical()})
    >>> fit = pmmle.fit(family, {"age": [30, 40, 50], "pet": ["cat", "dog", "cat"]})
    >>> list(fit.params)
    ['mu', 'sigma', 'p']
    """

    parts: Mapping[Any, Family]

    composite = True

    def __post_init__(self) -> None:
        if not isinstance(self.parts, Mapping) or not self.parts:
            raise InputError("Independent takes a dict such as {'age': Normal(), ('a', 'b'): ...}.")
        for family in self.parts.values():
            require_family(family, "Independent")
            if family.composite:
                raise cannot_hold(self, family)
        object.__setattr__(self, "parts", HashableDict(self.parts))

    # The order of the parts is the order of the parameters, so it counts.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Independent) and [*self.parts.items()] == [*other.parts.items()]

    def __hash__(self) -> int:
        return hash(self.parts)

    def _groups(self, names: Sequence[Hashable]) -> Iterator[tuple[Array, bool, Family]]:
        """Yield each part's positions among `names`, whether it is one column, and its family."""
        position = {name: j for j, name in enumerate(names)}
        for key, family in zip(spelled_as(self.parts, names), self.parts.values(), strict=True):
            flat = key in position or not isinstance(key, tuple | range | frozenset)
            listed = sorted(key) if isinstance(key, frozenset) else key
            columns = [key] if flat else spelled_as(listed, names)
            for column in columns:
                if column not in position:
                    raise unknown_name("Independent", column, names)
            if not columns:
                raise InputError(f"Independent gives {family!r} no columns.")
            yield np.array([position[column] for column in columns]), flat, family

    def claim(self, names: Sequence[Hashable]) -> tuple[Sequence[Hashable], tuple[Claim, ...]]:
        uses = Counter(int(j) for columns, _, _ in self._groups(names) for j in columns)
        if twice := [repr(names[j]) for j, count in uses.items() if count > 1]:
            raise InputError(f"Independent lists {listing(twice)} twice. Give it one family.")
        chosen = [names[j] for j in sorted(uses)]
        return chosen, tuple(
            Claim(columns, family.support([chosen[j] for j in columns]))
            for columns, _, family in self._groups(chosen)
        )

    def bind(self, schema: Schema) -> IndependentDensity:
        groups = [
            (columns, family.bind(schema.select(columns, flat)))
            for columns, flat, family in self._groups(schema.names)
        ]
        names = Counter(each.name for _, density in groups for each in density.parameters)
        dims = Counter(
            dim
            for _, density in groups
            for dim in {dim for each in density.parameters for dim in each.coords}
        )
        parts = []
        for columns, density in groups:
            suffix = f"_{schema.names[columns[0]]}"
            renamed = tuple(
                replace(
                    each,
                    name=each.name + suffix * (names[each.name] > 1),
                    coords={dim + suffix * (dims[dim] > 1): x for dim, x in each.coords.items()},
                )
                for each in density.parameters
            )
            parts.append(Part(columns, density, renamed))
        return IndependentDensity(tuple(parts))


class IndependentDensity(Density[Parts]):
    """The product of the densities of its `parts`."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = tuple(parts)
        densities = [part.density for part in parts]
        self.parameters = tuple(each for part in parts for each in part.parameters)
        self.discrete = any(density.discrete for density in densities)
        self.sufficient = all(density.sufficient for density in densities)
        self.few_rows = max((density.few_rows for density in densities), default=0)
        self.least_rows = max((density.least_rows for density in densities), default=1)

    @property
    def parts(self) -> tuple[Part, ...]:
        return self._parts

    def by_part(self, stats: Parts) -> Iterator[tuple[Part, Any]]:
        return zip(self.parts, stats.parts, strict=True)

    def _on(self, block: Block) -> Iterator[tuple[Part, Block]]:
        return ((part, block.select(part.columns)) for part in self.parts)

    def statistics(self, block: Block, weights: Array, params: Values | None = None) -> Parts:
        each = (p.density.statistics(own, weights, p.inner(params)) for p, own in self._on(block))
        return Parts(tuple(each))

    def estimate(
        self, stats: Parts, shared: Collection[str] = (), current: Values | None = None
    ) -> Values:
        return _united(
            part.outer(part.density.estimate(own, part.kinds(shared), part.inner(current)))
            for part, own in self.by_part(stats)
        )

    def m_step(
        self, stats: Parts, shared: Collection[str], current: Values, revisit: Revisit
    ) -> Values:
        values: Values = {}
        for position, (part, own) in enumerate(self.by_part(stats)):
            again = self.revisit_part(position, current, revisit)
            values |= part.outer(
                part.density.m_step(own, part.kinds(shared), part.inner(current), again)
            )
        return values

    def revisit_part(self, position: int, others: Values, revisit: Revisit) -> Revisit:
        """Narrow a pass over the rows to the parameters and statistics of one part."""
        return lambda own: revisit(others | self.parts[position].outer(own)).parts[position]

    def scorer(self, params: Values) -> Scorer:
        each = [(part.columns, part.density.scorer(part.inner(params))) for part in self.parts]
        return partial(sum_of_parts, each)

    def log_constant(self, block: Block) -> Array | float:
        return sum((part.density.log_constant(own) for part, own in self._on(block)), 0.0)

    def loglik(self, stats: Parts, params: Values) -> Array:
        return np.asarray(
            sum(p.density.loglik(own, p.inner(params)) for p, own in self.by_part(stats))
        )

    def gradient(self, stats: Parts, params: Values) -> Values:
        return _united(
            part.outer(part.density.gradient(own, part.inner(params)))
            for part, own in self.by_part(stats)
        )

    def information(self, stats: Parts, params: Values) -> Array:
        from scipy.linalg import block_diag

        each = (p.density.information(own, p.inner(params)) for p, own in self.by_part(stats))
        return np.asarray(block_diag(*each))

    def observed_information(self, block: Block, weights: Array, params: Values) -> Array:
        from scipy.linalg import block_diag

        each = (
            p.density.observed_information(own, weights, p.inner(params))
            for p, own in self._on(block)
        )
        return np.asarray(block_diag(*each))

    def scores(self, block: Block, params: Values) -> Array:
        return np.hstack([p.density.scores(own, p.inner(params)) for p, own in self._on(block)])

    def standard_errors(
        self, stats: Parts, params: Values, shared: Collection[str]
    ) -> Values | None:
        errors: Values = {}
        for part, own in self.by_part(stats):
            found = part.density.standard_errors(own, part.inner(params), part.kinds(shared))
            if found is None:
                return None
            errors |= part.outer(found)
        return errors

    def deviances(self, stats: Parts, params: Values, others: Values) -> Values | None:
        deviances: Values = {}
        for part, own in self.by_part(stats):
            if (
                found := part.density.deviances(own, part.inner(params), part.inner(others))
            ) is None:
                return None
            deviances |= part.outer(found)
        return deviances

    def draw(self, params: Values, like: Block, rng: np.random.Generator) -> Array:
        drawn = np.empty(like.values.shape)
        for part, own in self._on(like):
            drawn[:, part.columns] = Block(part.density.draw(part.inner(params), own, rng)).floats
        return drawn

    def states(self, like: Block, n_components: int, varying: Collection[str]) -> list[float]:
        return [
            count
            for part, own in self._on(like)
            if any(each.name in varying for each in part.parameters)
            for count in part.density.states(own, n_components, varying)
        ]

    def outcomes(self) -> list[int] | None:
        each = [part.density.outcomes() for part in self.parts]
        return [count for own in each if own for count in own] if all(each) else None

    def units(self, params: Values) -> Values:
        return _united(part.outer(part.density.units(part.inner(params))) for part in self.parts)

    def embed(self, block: Block, rng: np.random.Generator) -> Array:
        return np.hstack([part.density.embed(own, rng) for part, own in self._on(block)])

    def carried(self, stats: Parts, source: IndependentDensity) -> Parts:
        pairs = zip(self.by_part(stats), source.parts, strict=True)
        return Parts(tuple(p.density.carried(own, old.density) for (p, own), old in pairs))

    def pymc_logp(self, x: Symbolic, seen: Array | None, params: dict[str, Symbolic]) -> Symbolic:
        total = 0.0
        for part in self.parts:
            mask = None if seen is None or seen[:, part.columns].all() else seen[:, part.columns]
            total += part.density.pymc_logp(x[:, part.columns], mask, part.inner(params))
        return total


def sum_of_parts(scorers: Sequence[tuple[Array, Scorer]], block: Block) -> Array:
    """Add up the log densities of groups of columns."""
    each = (scorer(block.select(columns)) for columns, scorer in scorers)
    return reduce(iadd, each) if scorers else np.zeros((1, len(block)))


def _united(each: Iterable[Values]) -> Values:
    return {name: value for values in each for name, value in values.items()}
