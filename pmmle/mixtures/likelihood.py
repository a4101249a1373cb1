"""A family with its data, as the likelihood that inference works on."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import FitError, InputError
from pmmle.core.executors import Runner
from pmmle.core.objective import Space
from pmmle.core.variables import Variable
from pmmle.core.verdict import Verdict
from pmmle.data import Block, Data, Rows, read_new
from pmmle.data.fingerprint import digest
from pmmle.families.base.linear import row_totals
from pmmle.families.base.passes import Summary, needs_filling, summarise, total_constant
from pmmle.inference.likelihood import Likelihood, Peak
from pmmle.mixtures import information as curvature
from pmmle.mixtures import verdicts as judging
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.em.finishing import MOST_STEPS, aligned, ordered
from pmmle.mixtures.em.rate import large_verdict
from pmmle.mixtures.em.search import MixtureSearch
from pmmle.mixtures.em.seeding import given_start, pooled
from pmmle.mixtures.em.step import EM, Expectation, expect
from pmmle.mixtures.simulation import as_table, simulate
from pmmle.optimise.multistart import Start

# The exact Hessian is a dense matrix. It is quick up to one size, and possible up to the other.
MOST_QUICK, MOST_DENSE = 1000, 4000

# A verdict of this many multiplications is made at once, even where it only confirms the fit.
CHEAP = 2e9


class FamilyLikelihood(Likelihood):
    """The likelihood of a family, or of a mixture, on checked data.

    Parameters
    ----------
    bound : BoundFamily
    data : Data
        The rows, in their own order. Pass them `guarded` if the user may edit them.
    summary : Summary, optional
        The rows' summary, if it is at hand. A closed form then reads `data` only to simulate.
    """

    def __init__(self, bound: BoundFamily, data: Data, summary: Summary | None = None) -> None:
        self.bound, self._data = bound, data
        self.variables, self.title = bound.variables, repr(bound.family)
        self.n_obs = data.n_obs if summary is None else float(summary.n_obs)
        self.n_obs = int(self.n_obs) if self.n_obs.is_integer() else self.n_obs
        self.closed = bound.n_components == 1 and not needs_filling(bound.density, data)
        if summary is not None:
            self.summary = summary
        self._request: tuple[Mapping[Any, Any] | None, int | None] = None, None
        self._last: tuple[bytes, Values, Expectation] | None = None

    @property
    def data(self) -> Data:
        """The rows as fitted. Raises `InputError` if the user has edited them since."""
        self._data.verify()
        return self._data

    @cached_property
    def summary(self) -> Summary:
        """The statistics of all the rows, with no leading axis."""
        return summarise(self.bound.density, self._data)

    @cached_property
    def _folded(self) -> Data:
        # A closed form has not needed this until now, and the user has had time to edit.
        return (self.data if self.closed else self._data).folded()

    @property
    def _working(self) -> Data:
        """The folded rows, for work after the fit."""
        self._folded.verify()
        return self._folded

    @cached_property
    def _constant(self) -> float:
        if self.closed:
            return float(self.summary.constant)
        return total_constant(self.bound.density, self._folded)

    @cached_property
    def _dimension(self) -> int | None:
        if self.closed:
            return self.bound.dimension
        return judging.dimension(self.bound, self._glimpse, self._working)

    @cached_property
    def _glimpse(self) -> Rows:
        return self._folded.sample(4096, np.random.default_rng(0))

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.bound.space

    # The function and its derivatives

    @quietly
    def _expect(self, x: Array) -> tuple[Values, Expectation]:
        """Return the E step at `x`. The last is kept, as callers often ask again."""
        if (last := self._last) is not None and last[0] == x.tobytes():
            return last[1:]
        params, density = self.bound.at(x), self.bound.density
        if self.closed:
            stats = self.summary.statistics[None]
            loglik = np.nan_to_num(
                density.loglik(stats, params)[0], posinf=np.nan, neginf=-np.inf, nan=np.nan
            )
            step = Expectation(np.asarray(loglik), np.array([self.n_obs]), stats)
        else:
            step = expect(density, self._working, params)
        self._last = x.tobytes(), params, step
        return params, step

    def value(self, x: Array) -> float:
        return float(self._expect(x)[1].loglik) + self._constant

    @quietly
    def gradient(self, x: Array) -> tuple[float, Array]:
        return self.value(x), curvature.gradient(self.bound, *self._expect(x))

    def information(self, x: Array, directions: Array) -> Array | None:
        if len(x) > MOST_DENSE:
            return None
        data = None if self.closed else self._working
        return np.asarray(curvature.information(self.bound, *self._expect(x), data) @ directions)

    def score_products(self, x: Array, directions: Array) -> Array:
        return curvature.score_products(self.bound, self.bound.at(x), self.data, directions)

    def natural(self, x: Array) -> Values:
        return self.bound.publish(self.bound.at(x))

    def coordinates(self, params: Values) -> Array:
        return self.bound.coordinates(self.bound.adopt(params))

    def tangents(self, x: Array, directions: Array) -> Values:
        return self.bound.tangents(x, directions)

    def constants(self) -> Values:
        return judging.constants(self.bound)

    # Solving

    def solve(self, rng: np.random.Generator, near: Peak | None = None) -> Peak:
        runner = Runner(progressbar=False)
        if near is None or self.closed:
            return self.search(*self._request, rng, runner)
        space, model = EM(self.bound), self.bound.adopt(near.params)
        # Step off the edges, which other data may not share.
        start = space.params(space.roots(model, 1e-4))
        peak = self._climb(start, 1, rng, runner, model)
        return peak if peak.loglik < np.inf else self._climb(start, None, rng, runner, model)

    @quietly
    def search(
        self,
        initvals: Mapping[Any, Any] | None,
        starts: int | None,
        rng: np.random.Generator,
        runner: Runner,
    ) -> Peak:
        """Find the maximum: by the formula, or by EM from `starts` starts in all."""
        self._request = deepcopy(initvals), starts
        given = None if initvals is None else given_start(self.bound, self._data, initvals)
        if self.closed:
            return self._formula()
        if self.bound.n_components == 1:
            given, starts = given or pooled(self.bound, self._folded), 1
        return self._climb(given, starts, rng, runner)

    def _formula(self) -> Peak:
        density, stats = self.bound.density, self.summary.statistics[None]
        params = {"w": np.ones(1)} | density.estimate(stats)
        loglik = float(density.loglik(stats, params)[0]) + self._constant
        if not loglik > -np.inf:
            raise FitError(f"The data are impossible under {self.title}. Check its known values.")
        return Peak(
            self.bound.publish(params),
            loglik,
            (Start(loglik, 0, "converged" if loglik < np.inf else "unbounded"),),
        )

    @quietly
    def _climb(
        self,
        given: Values | None,
        starts: int | None,
        rng: np.random.Generator,
        runner: Runner,
        model: Values | None = None,
    ) -> Peak:
        space = EM(self.bound)
        solution, ends = MixtureSearch(space, self._folded, rng, runner).run(given, starts)
        params = (
            ordered(solution.params) if model is None else aligned(space, solution.params, model)
        )
        ends = [replace(end, loglik=end.loglik + self._constant) for end in ends]
        loglik, path = solution.loglik + self._constant, solution.path + self._constant
        return Peak(self.bound.publish(params), loglik, tuple(ends), path)

    def require_distinct_rows(self) -> None:
        """Refuse a mixture with more components than distinct rows."""
        count = self.bound.n_components
        if count == 1 or self._glimpse.count_distinct(count) >= count:
            return
        if (distinct := self._folded.count_distinct(count)) >= count:
            return
        # One roll of a die tells nothing of the dice, however many: that is a verdict to give.
        if count > self.n_obs or not judging.is_single_draw(self.bound, self._glimpse):
            raise InputError(
                f"{self.title} has {count} components, but the data has only {distinct} distinct "
                f"row{'s' * (distinct > 1)}. Use fewer components."
            )

    # Judging

    def verdict_due(self, peak: Peak) -> bool:
        """Say whether to judge the fit at once: a warning is likely, and affordable."""
        params = self.bound.adopt(peak.params)
        if peak.loglik == np.inf:
            return True
        on_edge = any(each.domain.on_edge(params[each.name]).any() for each in self.bound.free)
        if self.closed:
            return on_edge
        size = self.space.size
        affordable = size**2 * (self._folded.n_rows + 20 * size) < CHEAP
        steps = max(start.iterations for start in peak.starts)
        doubtful = on_edge or steps > 1000 or self._data.missing
        if self._has_spare(params) or judging.spike_cautions(self.bound, params, self.n_obs):
            return True
        unfinished = steps >= MOST_STEPS
        return self._dimension != self.bound.dimension or unfinished or (doubtful and affordable)

    def _has_spare(self, params: Values) -> bool:
        return judging.has_spare_component(self.bound, params, self._folded)

    def known_verdict(self, peak: Peak) -> Verdict | None:
        params = self.bound.adopt(peak.params)
        if self.closed:
            return judging.closed_verdict(self.bound, params, self.summary.statistics[None])
        self._folded.verify()
        if peak.loglik == np.inf or self._has_spare(params):
            return judging.void_verdict(self.bound, params, collapsed=peak.loglik == np.inf)
        if (size := self.space.size) <= MOST_QUICK:
            return None
        return large_verdict(self.bound, params, self._working, needed=size > MOST_DENSE)

    def known_dimension(self) -> int | None:
        # Past the limit there is no rank to take: every parameter counts.
        large = self._dimension is None and self.space.size > MOST_DENSE
        return self.bound.dimension if large else self._dimension

    def cautions(self, peak: Peak, verdict: Verdict) -> list[str]:
        if peak.loglik == np.inf:
            return judging.collapse_causes(self.bound, self.bound.adopt(peak.params), self.n_obs)
        if self.closed or self.space.size <= MOST_DENSE:
            return judging.spike_cautions(self.bound, self.bound.adopt(peak.params), self.n_obs)
        if any(np.isfinite(errors).any() for errors in verdict.se.values()):
            return []
        return [
            f"No standard errors: they need a Hessian, and {self.space.size:,} parameters are "
            f"past its limit of {MOST_DENSE:,}. Use fit.confint(method='bootstrap')."
        ]

    def has_inside(self, null: Likelihood) -> bool:
        count = null.bound.n_components if isinstance(null, FamilyLikelihood) else 1
        return count == self.bound.n_components

    def criteria(self, peak: Peak, n_params: int | None = None) -> dict[str, float]:
        if not self.bound.mixed or peak.loglik == np.inf:
            return {}
        params, count = self.bound.adopt(peak.params), self.bound.n_components
        n_params = self.bound.dimension if n_params is None else n_params
        doubt = judging.entropy(self.bound, params, self._working)
        measures = {
            "icl": n_params * float(np.log(self.n_obs)) - 2 * peak.loglik + 2 * doubt,
            "entropy": 1 - doubt / (self.n_obs * float(np.log(count))) if count > 1 else np.nan,
        }
        tabular = self.bound.density.outcomes() and not self._data.missing
        if tabular and (patterns := self._folded.patterns()) is not None:
            measures |= judging.table_fit(self.bound, params, patterns, n_params)
        return measures

    # Rows

    def hidden_estimates(self, peak: Peak) -> list[tuple[Variable, Array]]:
        if not self.bound.mixed or peak.loglik == np.inf:
            return []
        self._data.require_order()
        shares = self.bound.row_memberships(self.bound.adopt(peak.params), self.data.in_memory())
        coords = {"row": range(len(shares))} | self.bound.lead
        return [(Variable("membership", coords, "per_row"), shares)]

    def logpdf(self, params: Values, data: Any) -> Any:
        return self.bound.logpdf(params, data)

    def memberships(self, params: Values, data: Any) -> Any:
        return self.bound.memberships(params, data)

    def simulate(self, params: Values, rng: np.random.Generator) -> Any:
        return simulate(self.bound, self.bound.usable(params), self.data.in_memory(), rng)

    def with_data(self, simulated: Any) -> FamilyLikelihood:
        replica = FamilyLikelihood(self.bound, read_new(self.bound.schema, simulated))
        replica._request = self._request
        return replica

    def thinned(self, most: int, rng: np.random.Generator) -> FamilyLikelihood:
        """Return the same family on about `most` rows that stand for all, or on all if fewer."""
        return FamilyLikelihood(self.bound, self.data.sample(most, rng))

    def table(self) -> tuple[Any, Array]:
        """Return the rows as fitted, in the form that users give them, and their weights."""
        block = self.data.in_memory().block()
        return as_table(self.bound.schema, block.values), block.weights

    def fingerprint(self) -> str:
        return f"{digest(self.data):016x}"

    def checksum(self) -> float | None:
        # A model may code labels in any way.
        if self.bound.schema.levels or not isinstance(self._data, Rows):
            return None
        return self.data.reduce(_sum_of_squares)


def _sum_of_squares(block: Block) -> float:
    return float(
        row_totals(block.filled.power(2) if block.sparse else block.filled**2) @ block.weights
    )
