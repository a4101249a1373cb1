"""Rows of counts over one set of outcomes."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.data import Block, Schema, Scorer, Support, row_totals
from pmmle.families.base.domains import Simplexes
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import Totals
from pmmle.families.densities.density import Symbolic, finite_log, project
from pmmle.families.densities.family import Family
from pmmle.families.densities.linear import (
    linear_scorer,
    log_factorial,
    log_factorials,
    weighted_sums,
)
from pmmle.families.densities.shares import Shares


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
        return MultinomialDensity(
            Parameter.of("p", domain, {"column": schema.names}, self.p), domain.size
        )


class MultinomialDensity(Shares):
    """Counts over the columns, given each row's total."""

    joint, pymc_name = True, "Multinomial"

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

    def predictive(self, a: Array) -> Scorer:
        return partial(_dirichlet_multinomial, a)

    def pymc_distribution(self, given: dict[str, Symbolic], cells: Array) -> Symbolic:
        # A mixture's components lie along an axis after that of the rows.
        totals = cells.sum(axis=1, keepdims=given["p"].ndim > 1)
        return super().pymc_distribution(given | {"n": totals}, cells)

    def pymc_logp(self, x: Symbolic, seen: Array | None, params: dict[str, Symbolic]) -> Symbolic:
        import pytensor.tensor as pt

        ways = pt.gammaln(x.sum(axis=1) + 1) - pt.gammaln(x + 1).sum(axis=1)
        return finite_log(params["p"]) @ x.T + ways


def _dirichlet_multinomial(a: Array, block: Block) -> Array:
    """Only counts above 0 contribute, so sparse rows cost what they hold."""
    from scipy.sparse import csr_array
    from scipy.special import gammaln

    counts, whole = csr_array(block.filled, copy=True), a.sum(axis=1, keepdims=True)
    out = gammaln(whole) - gammaln(whole + row_totals(counts))
    values, at = counts.data, counts.indices
    for c, log_gammas in enumerate(gammaln(a)):
        counts.data = gammaln(a[c, at] + values) - log_gammas[at]
        out[c] += row_totals(counts)
    return np.asarray(out)
