"""Successes among a fixed number of trials."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.labels import read_array
from pmmle.data import Block, Schema, Scorer, Support
from pmmle.families.base.domains import Probability
from pmmle.families.base.parameter import Parameter, frozen
from pmmle.families.base.statistics import Totals
from pmmle.families.densities.density import Symbolic, finite_log
from pmmle.families.densities.family import Family, column_coords
from pmmle.families.densities.linear import (
    LinearDensity,
    affine_scorer,
    binomial_deviance,
    linear_scorer,
    log_factorial,
    times_log,
    unless_forbidden,
)
from pmmle.families.priors.counts import BetaPrior


@dataclass(frozen=True, repr=False)
class Bernoulli(Family):
    """Columns of 0 and 1, or of booleans. The estimate is each column's share of ones.

    Parameters
    ----------
    p : float or one per column, optional
        The probability of a 1. If given, it is known.
    """

    p: Any = None
    parameter_names = ("p",)

    def support(self, names: Sequence[Hashable]) -> Support:
        rule = (
            "Bernoulli takes only 0 and 1. Threshold measurements first (x > 0.5), or use "
            "Categorical() for other labels."
        )
        return Support(rule, low=0, high=1, integer=True)

    def bind(self, schema: Schema) -> BinomialDensity:
        return BinomialDensity(schema, np.ones(len(schema.names)), self.p)


@dataclass(frozen=True, repr=False)
class Binomial(Family):
    """Counts of successes in `n` trials. The estimate is each column's share of successes.

    Parameters
    ----------
    n : int or one per column
        Where it differs from row to row, give successes and failures to `Multinomial`.
    p : float or one per column, optional
        The probability of a success. If given, it is known.
    """

    n: Any
    p: Any = None
    parameter_names = ("p",)

    def __post_init__(self) -> None:
        super().__post_init__()
        n = frozen("n", self.n)
        trials = np.array(list(n.values()) if isinstance(n, dict) else n)
        if not ((trials >= 1) & (trials < np.inf) & (trials == np.rint(trials))).all():
            raise InputError(f"n must be a whole number of trials, at least 1, not {self.n!r:.80}.")
        object.__setattr__(self, "n", int(n) if isinstance(n, float) else n)

    def _trials(self, names: Sequence[Hashable]) -> Array:
        try:
            return read_array("n", self.n, {"column": names})
        except InputError as error:
            raise InputError(
                f"n must be one number, or one for each of the {len(names)} columns. Where the "
                "trials differ from row to row, fit Multinomial() to successes and failures."
            ) from error

    def support(self, names: Sequence[Hashable]) -> Support:
        limit = f"n = {self.n}" if isinstance(self.n, int) else "the column's n"
        rule = f"Binomial takes whole numbers from 0 to {limit}."
        return Support(rule, low=0, high=self._trials(names), integer=True)

    def bind(self, schema: Schema) -> BinomialDensity:
        return BinomialDensity(schema, self._trials(schema.names), self.p)


class BinomialDensity(LinearDensity):
    """Independent binomial columns, with `trials` for each."""

    def __init__(self, schema: Schema, trials: Array, known: Any) -> None:
        super().__init__(Parameter.of("p", Probability(len(trials)), column_coords(schema), known))
        self.trials = trials
        self.binary = bool((trials == 1).all())
        self.pymc_name = "Bernoulli" if self.binary else "Binomial"

    def _failures(self, stats: Totals) -> Array:
        """Count the failures. Where there are none, rounding must not leave a trace."""
        trials = stats.count * self.trials
        return np.where(stats.total < trials * (1 - 1e-14), trials - stats.total, 0.0)

    def _from_totals(self, stats: Totals) -> Array:
        return np.asarray(stats.total / (stats.total + self._failures(stats)))

    def _slope(self, stats: Totals, value: Array) -> Array:
        return np.asarray(stats.total * (1 - value) - self._failures(stats) * value)

    def _error(self, count: Array, value: Array) -> Array:
        return np.asarray(np.sqrt(value * (1 - value) / (count * self.trials)))

    def scorer(self, params: Values) -> Scorer:
        p = params["p"]
        log_yes, log_no = np.log(p), np.log1p(-p)
        if p.min() > 0 and p.max() < 1:
            return affine_scorer(log_yes - log_no, self.trials * log_no)
        never, always = p == 0, p == 1
        log_yes, log_no = np.where(never, 0.0, log_yes), np.where(always, 0.0, log_no)
        finite = affine_scorer(log_yes - log_no, self.trials * log_no)
        violations = affine_scorer(1.0 * never - always, self.trials * always)
        return partial(unless_forbidden, finite, violations)

    def log_constant(self, block: Block) -> Array | float:
        if self.binary:
            return 0.0
        yes = block.floats if block.sparse else block.filled
        ways = log_factorial(self.trials) - log_factorial(yes) - log_factorial(self.trials - yes)
        return np.asarray(ways.sum(axis=1))

    def deviances(self, stats: Totals, params: Values, others: Values) -> Values:
        return {
            "p": binomial_deviance(stats.total, self._failures(stats), params["p"], others["p"])
        }

    def loglik(self, stats: Totals, params: Values) -> Array:
        p, failures = params["p"], self._failures(stats)
        terms = times_log(stats.total, p) + np.where(failures > 0, failures * np.log1p(-p), 0.0)
        return np.asarray(terms.sum(axis=-1))

    def information(self, stats: Totals, params: Values) -> Array:
        return np.diag(stats.count * self.trials * params["p"] * (1 - params["p"]))

    def draw(self, params: Values, like: Block, rng: np.random.Generator) -> Array:
        if self.binary:
            return np.asarray(rng.random(like.values.shape) < params["p"], dtype=np.int8)
        return np.asarray(rng.binomial(self.trials.astype(int), params["p"], like.values.shape))

    def states(self, like: Block, n_components: int, varying: Collection[str]) -> list[float]:
        enough = self.trials >= max(2, 2 * n_components - 1)
        return list(np.where(enough, np.inf, self.trials + 1))

    def outcomes(self) -> list[int]:
        return [int(n) + 1 for n in self.trials]

    def embed(self, block: Block, rng: np.random.Generator) -> Array:
        if block.sparse or not self.binary:
            return super().embed(block, rng)
        return block.floats if block.seen is None else np.where(block.seen, block.floats, 0.5)

    def smoothed(self, stats: Totals, amount: float, sizes: Array | None) -> Totals:
        return Totals(stats.count + 2 * amount / self.trials, stats.total + amount)

    def smoothed_estimate(
        self,
        stats: Totals,
        amount: float,
        sizes: Array | None,
        shared: Collection[str],
        fitted: Values | None,
    ) -> Values:
        # In a column of which a class saw nothing, the two outcomes are equally likely.
        return {
            "p": np.nan_to_num(
                self.estimate(self.smoothed(stats, amount, None), shared)["p"], nan=0.5
            )
        }

    def discriminant(
        self, params: Values, stats: Totals, amount: float, shared: Collection[str]
    ) -> Scorer:
        if not amount or self.parameters[0].known is not None:
            return self.scorer(params)
        # A probability cannot come closer to 1 than 1e-16, but the count of failures can to 0.
        counts = np.array([stats.total, self._failures(stats)]) + amount
        if "p" in shared:
            counts[:] = counts.sum(axis=1, keepdims=True)
        yes, no = np.log(counts / counts.sum(axis=0))
        return linear_scorer(yes - no, self.trials * no)

    def prior(self, stats: Totals, shared: frozenset[str], narrowest: bool) -> BetaPrior:
        return BetaPrior(self, shared, np.ones(self.width), np.ones(self.width))

    def pymc_distribution(self, given: dict[str, Symbolic], cells: Array) -> Symbolic:
        trials = self.trials.astype(int).reshape(self.parameters[0].shape)
        return super().pymc_distribution(given if self.binary else given | {"n": trials}, cells)

    def pymc_logp(self, x: Symbolic, seen: Array | None, params: dict[str, Symbolic]) -> Symbolic:
        import pytensor.tensor as pt

        failures = (self.trials if seen is None else self.trials * seen) - x
        ways = pt.gammaln(x + failures + 1) - pt.gammaln(x + 1) - pt.gammaln(failures + 1)
        terms = finite_log(params["p"]) @ x.T + finite_log(1 - params["p"]) @ failures.T
        return terms if self.binary else terms + ways.sum(axis=1)
