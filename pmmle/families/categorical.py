"""Labels, each a draw from several outcomes."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pmmle.core.arguments import refuse_if_huge
from pmmle.core.arrays import Array, Values, flat_stack
from pmmle.core.labels import composed
from pmmle.data import Block, Schema, Scorer, Support
from pmmle.data.schema import merge_levels
from pmmle.families.base.domains import Simplexes
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import Totals
from pmmle.families.densities.density import Symbolic, finite_log, project
from pmmle.families.densities.family import Family, column_coords
from pmmle.families.densities.shares import Shares
from pmmle.families.kernels import loops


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


class CategoricalDensity(Shares):
    """Independent label columns. Their probabilities lie end to end, in the order of `levels`.

    Kernels use *slots*: the same, with one more before each column for its missing cells.
    """

    pymc_name = "Categorical"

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
        super().__init__(
            Parameter.of("p", domain, coords, known, np.array(places)), len(self.levels)
        )
        columns = np.arange(len(self.levels))
        self.offsets = (domain.starts + columns).astype(np.uint32)
        self.slots = np.arange(domain.size) + columns.repeat(domain.lengths) + 1
        self.n_slots = domain.size + len(columns)
        self.least_rows = self.n_slots // len(columns)

    def statistics(self, block: Block, weights: Array, params: Values | None = None) -> Totals:
        stacked = flat_stack(weights)
        table = np.zeros((len(stacked) + 2, self.n_slots))
        loops.tally(block.codes, self.offsets, stacked, table)
        total = table[:-2].take(self.slots, axis=1).reshape(*weights.shape[:-1], -1)
        return Totals(np.add.reduceat(total, self.simplexes.starts, axis=-1), total)

    def scorer(self, params: Values) -> Scorer:
        table = np.zeros((*params["p"].shape[:-1], self.n_slots))
        table[..., self.slots] = np.log(params["p"])
        return partial(_look_up, self.offsets, table)

    def indicators(self, block: Block) -> Array:
        """Return a column of 0 and 1 for each level."""
        table = np.zeros((len(block), self.n_slots))
        np.put_along_axis(table, block.codes + self.offsets, 1.0, axis=1)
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

        slots = (block.codes + self.offsets).ravel()
        rows = np.arange(len(block) + 1) * len(self.offsets)
        return project(
            csr_array((np.ones(len(slots)), slots, rows), (len(block), self.n_slots)), rng
        )

    def carried(self, stats: Totals, source: CategoricalDensity) -> Totals:
        cells = [(j, composed(label)) for j, own in enumerate(self.levels) for label in own]
        old = [(j, composed(label)) for j, own in enumerate(source.levels) for label in own]
        position = {cell: i for i, cell in enumerate(old)}
        padded = np.concatenate([stats.total, 0 * stats.total[..., :1]], axis=-1)
        return Totals(stats.count, padded[..., [position.get(cell, -1) for cell in cells]])

    def predictive(self, a: Array) -> Scorer:
        return self.scorer({"p": a / self.simplexes.sums(a)})

    def pymc_logp(self, x: Symbolic, seen: Array | None, params: dict[str, Symbolic]) -> Symbolic:
        import pytensor.tensor as pt

        lengths = self.simplexes.lengths
        columns = np.arange(len(lengths)).repeat(lengths)
        chosen = pt.eq(x[:, columns], np.concatenate([np.arange(length) for length in lengths]))
        counted = chosen * (np.ones(()) if seen is None else seen[:, columns])
        return finite_log(params["p"]) @ counted.T


def _look_up(offsets: Array, table: Array, block: Block) -> Array:
    stacked = flat_stack(table)
    out = np.empty((len(stacked), len(block)))
    loops.look_up(block.codes, offsets, stacked, out)
    return out.reshape(*table.shape[:-1], len(block))
