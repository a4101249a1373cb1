"""Draws from several outcomes: one label per cell, or a row of counts."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pmmle.data import Block, Schema, Support
from pmmle.data.schema import merge_levels
from pmmle.data.text import composed
from pmmle.errors import InputError
from pmmle.families import kernels
from pmmle.families.domains import Simplexes
from pmmle.families.family import Density, Family, Scorer, column_coords, flat_stack, project
from pmmle.families.linear import (
    linear_scorer,
    log_factorial,
    log_factorials,
    row_totals,
    times_log,
    weighted_sums,
)
from pmmle.families.parameter import Parameter, refuse_if_huge
from pmmle.families.statistics import Totals
from pmmle.likelihood import Array, Values


@dataclass(frozen=True, repr=False)
class Categorical(Family):
    """Columns of labels, of any type. The estimate is the share of each label in each column.

    ``p`` has the dims ``column`` and ``level``. The levels are those of all columns together, and
    ``p`` is fixed at 0 where a column lacks one.

    Parameters
    ----------
    p : sequence or mapping by label, optional
        If given, it is known.

    Examples
    --------
    >>> import pmmle
    >>> fit = pmmle.fit(pmmle.Categorical(), ["red", "blue", "red", "green"])
    >>> float(fit.params["p"].sel(level="red"))
    0.5
    """

    p: Any = None
    parameter_names = ("p",)

    def support(self, names: Sequence[Hashable]) -> Support:
        return Support(labels=True)

    def bind(self, schema: Schema) -> CategoricalDensity:
        return CategoricalDensity(schema, self.p)


@dataclass(frozen=True, repr=False)
class Multinomial(Family):
    """Rows of counts, one column for each outcome. The estimate is each outcome's share.

    Each row's total is taken as given, and totals may differ. Sparse matrices stay sparse.

    Parameters
    ----------
    p : one per column, optional
        If given, it is known.
    """

    p: Any = None
    parameter_names = ("p",)

    def support(self, names: Sequence[Hashable]) -> Support:
        if len(names) < 2:
            raise InputError(
                "Multinomial needs a column of counts for each outcome, and got one column. Write "
                "a single row as [[3, 5, 2]]; for a sequence of labels, use Categorical()."
            )
        rule = "Multinomial takes counts: 0, 1, 2 and so on. For labels, use Categorical()."
        gaps = "the row's total is then unknown. If it means none, fill in 0; else drop the row."
        return Support(rule, low=0, integer=True, gaps=gaps)

    def bind(self, schema: Schema) -> MultinomialDensity:
        domain = Simplexes([len(schema.names)])
        return MultinomialDensity(Parameter.of("p", domain, {"column": schema.names}, self.p))


class Shares(Density[Totals]):
    """What both densities share: totals by outcome, and probabilities in proportion to them."""

    def __init__(self, p: Parameter) -> None:
        assert isinstance(p.domain, Simplexes)
        self.parameters, self.simplexes = (p,), p.domain

    def estimate(
        self, stats: Totals, shared: Collection[str] = (), current: Values | None = None
    ) -> Values:
        total = stats.pooled("p" in shared).total
        return self.with_known(stats.total.shape[:-1], p=total / self.simplexes.sums(total))

    def loglik(self, stats: Totals, params: Values) -> Array:
        return np.asarray(times_log(stats.total, params["p"]).sum(axis=-1))

    def gradient(self, stats: Totals, params: Values) -> Values:
        return {"p": self._surplus(stats.total, params["p"])}

    def _surplus(self, total: Array, p: Array) -> Array:
        return np.asarray(total - self.simplexes.sums(total) * p)

    def information(self, stats: Totals, params: Values) -> Array:
        return self.simplexes.curvature(params["p"], self.simplexes.sums(stats.total))

    def standard_errors(self, stats: Totals, params: Values) -> Values:
        return {"p": np.sqrt(params["p"] * (1 - params["p"]) / self.simplexes.sums(stats.total))}


class CategoricalDensity(Shares):
    """Independent label columns. Their probabilities lie end to end, in the order of `levels`.

    Kernels use *slots*: the same, with one more before each column for its missing cells.
    """

    def __init__(self, schema: Schema, known: Any) -> None:
        # A column with no label yet keeps a place, so that every simplex has an element.
        self.levels = [schema.levels[j] or (None,) for j in range(len(schema.names))]
        union = merge_levels(self.levels)
        what = f"A table of {len(self.levels):,} columns by {len(union):,} levels"
        refuse_if_huge(len(self.levels) * len(union), what, "Are some columns measurements or IDs?")
        position = {label: i for i, label in enumerate(union)}
        places = [j * len(union) + position[x] for j, own in enumerate(self.levels) for x in own]
        domain = Simplexes([len(own) for own in self.levels])
        coords = {**column_coords(schema), "level": union}
        super().__init__(Parameter.of("p", domain, coords, known, np.array(places)))
        columns = np.arange(len(self.levels))
        self.starts = (domain.starts + columns).astype(np.uint32)
        self.slots = np.arange(domain.size) + columns.repeat(domain.lengths) + 1
        self.n_slots = domain.size + len(columns)
        self.least_rows = self.n_slots // len(columns)

    def statistics(self, block: Block, weights: Array, params: Values | None = None) -> Totals:
        stacked = flat_stack(weights)
        table = np.zeros((len(stacked) + 2, self.n_slots))
        kernels.tally(block.codes, self.starts, stacked, table)
        total = table[:-2].take(self.slots, axis=1).reshape(*weights.shape[:-1], -1)
        return Totals(np.add.reduceat(total, self.simplexes.starts, axis=-1), total)

    def scorer(self, params: Values) -> Scorer:
        table = np.zeros((*params["p"].shape[:-1], self.n_slots))
        table[..., self.slots] = np.log(params["p"])
        return partial(_look_up, self.starts, table)

    def indicators(self, block: Block) -> Array:
        """Return a column of 0 and 1 for each level."""
        table = np.zeros((len(block), self.n_slots))
        np.put_along_axis(table, block.codes + self.starts, 1.0, axis=1)
        return table.take(self.slots, axis=1)

    def scores(self, block: Block, params: Values) -> Array:
        chosen = self.indicators(block)
        if block.seen is None:
            return np.asarray(chosen - params["p"])
        return np.asarray(chosen - block.seen.repeat(self.simplexes.lengths, axis=1) * params["p"])

    def draw(self, params: Values, like: Block, rng: np.random.Generator) -> Array:
        each = np.split(params["p"], self.simplexes.starts[1:])
        return np.stack([rng.choice(len(p), len(like), p=p / p.sum()) for p in each], axis=1)

    def states(self, like: Block, n_components: int, varying: Collection[str]) -> list[float]:
        return list(self.simplexes.lengths.astype(float))

    def outcomes(self) -> list[int]:
        return [len(own) for own in self.levels]

    def embed(self, block: Block, rng: np.random.Generator) -> Array:
        if self.n_slots <= 512:
            return self.indicators(block)
        from scipy.sparse import csr_array

        slots = (block.codes + self.starts).ravel()
        rows = np.arange(len(block) + 1) * len(self.starts)
        return project(
            csr_array((np.ones(len(slots)), slots, rows), (len(block), self.n_slots)), rng
        )

    def carried(self, stats: Totals, source: CategoricalDensity) -> Totals:
        cells = [(j, composed(label)) for j, own in enumerate(self.levels) for label in own]
        old = [(j, composed(label)) for j, own in enumerate(source.levels) for label in own]
        position = {cell: i for i, cell in enumerate(old)}
        padded = np.concatenate([stats.total, 0 * stats.total[..., :1]], axis=-1)
        return Totals(stats.count, padded[..., [position.get(cell, -1) for cell in cells]])


def _look_up(starts: Array, table: Array, block: Block) -> Array:
    stacked = flat_stack(table)
    out = np.empty((len(stacked), len(block)))
    kernels.look_up(block.codes, starts, stacked, out)
    return out.reshape(*table.shape[:-1], len(block))


class MultinomialDensity(Shares):
    """Rows of counts over one set of outcomes."""

    def statistics(self, block: Block, weights: Array, params: Values | None = None) -> Totals:
        return Totals(weights.sum(axis=-1, keepdims=True), weighted_sums(weights, block.filled))

    def scorer(self, params: Values) -> Scorer:
        return linear_scorer(np.log(params["p"]))

    def log_constant(self, block: Block) -> Array:
        return np.asarray(log_factorial(row_totals(block.filled)) - log_factorials(block))

    def scores(self, block: Block, params: Values) -> Array:
        return self._surplus(block.floats if block.sparse else block.filled, params["p"])

    def draw(self, params: Values, like: Block, rng: np.random.Generator) -> Any:
        totals, p = row_totals(like.filled).astype(int), params["p"] / params["p"].sum()
        if not like.sparse or totals.sum() > len(like) * len(p):
            return rng.multinomial(totals, p)
        from scipy.sparse import csr_array

        cells = np.arange(len(like)).repeat(totals), rng.choice(len(p), totals.sum(), p=p)
        return csr_array((np.ones(totals.sum(), dtype=int), cells), like.values.shape)

    def states(self, like: Block, n_components: int, varying: Collection[str]) -> list[float]:
        draws = int(row_totals(like.filled).max())
        if draws >= max(2, 2 * n_components - 1):
            return [np.inf]
        # Beyond three, draws from the same outcomes are worth less than separate columns.
        return [self.simplexes.size] * min(draws, 3)

    def embed(self, block: Block, rng: np.random.Generator) -> Array:
        # Distances between the roots of shares are Hellinger's.
        scale = 1 / np.maximum(row_totals(block.filled), 1)[:, None]
        if block.sparse:
            return project(block.filled.multiply(scale).tocsr().sqrt(), rng)
        return np.asarray(np.sqrt(block.filled * scale))
