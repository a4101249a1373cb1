"""The likelihood of a family or a mixture: from statistics if they suffice, or else from rows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import FitError
from pmmle.core.executors import QUIET, Runner
from pmmle.core.objective import Space
from pmmle.core.results import Start
from pmmle.core.verdict import Verdict
from pmmle.data import Data, Rows
from pmmle.families.densities.passes import Summary, needs_filling, total_constant
from pmmle.inference.likelihood import Likelihood, Peak
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.degeneracy import has_spare_component
from pmmle.mixtures.em.finishing import ordered
from pmmle.mixtures.em.first import given_start, pooled
from pmmle.mixtures.em.rate import convergence_rate
from pmmle.mixtures.em.search import MixtureSearch
from pmmle.mixtures.em.step import EM, Expectation, estimate, expect
from pmmle.mixtures.identifiability import dimension
from pmmle.mixtures.information import gradient, information
from pmmle.mixtures.limits import formula_limits
from pmmle.mixtures.matching import best_order
from pmmle.mixtures.verdicts import cautions, edge_verdict, formula_errors, void_verdict
from pmmle.optimise.tolerances import FARTHEST

# The exact Hessian is a dense matrix. It is quick up to one size, and possible up to the other.
MOST_QUICK, MOST_DENSE = 1000, 4000
# With this share of the information hidden, a closed form's errors are too small by half as much.
CERTAIN = 1e-4
# EM that ends within the first number of steps had nothing hidden; past the second, it was slow.
AT_ONCE, SLOW = 3, 500


class FamilyLikelihood(Likelihood):
    """The likelihood that follows from an E step, with the `rows` if it returns to them."""

    rows: Data | None = None

    def __init__(self, bound: BoundFamily, n_obs: float) -> None:
        self.bound = self.predictor = bound
        self.variables, self.title = bound.variables, repr(bound.family)
        self.n_obs = int(n_obs) if n_obs.is_integer() else n_obs
        self.latent_sizes = (0, bound.n_components) if bound.n_components > 1 else (0,)
        self._last: tuple[bytes, Values, Expectation] | None = None

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.bound.space

    @property
    @abstractmethod
    def constant(self) -> float:
        """The part of the log-likelihood that no parameter enters."""

    @abstractmethod
    def expect(self, params: Values) -> Expectation:
        """Take the E step at internal parameters."""

    @abstractmethod
    def search(
        self,
        initvals: Mapping[Any, Any] | None,
        starts: int | None,
        rng: np.random.Generator,
        runner: Runner,
    ) -> Peak:
        """Find the maximum, from `starts` starts in all."""

    def solve_near(self, near: Peak, rng: np.random.Generator) -> Peak:
        """Find the maximum beside a peak of other data, and keep its order of components."""
        return self.search(None, None, rng, QUIET)

    @quietly
    def _at(self, x: Array) -> tuple[Values, Expectation]:
        """Return the E step at `x`. The last is kept, as callers often ask again."""
        if (last := self._last) is None or last[0] != x.tobytes():
            last = self._last = x.tobytes(), (params := self.bound.at(x)), self.expect(params)
        return last[1:]

    def value(self, x: Array) -> float:
        value = float(self._at(x)[1].loglik) + self.constant
        return value if value < np.inf else np.nan

    @quietly
    def gradient(self, x: Array) -> tuple[float, Array]:
        return self.value(x), gradient(self.bound, *self._at(x))

    def information(self, x: Array, directions: Array) -> Array | None:
        if len(x) > MOST_DENSE:
            return None
        return information(self.bound, *self._at(x), self.rows) @ directions

    def natural(self, x: Array) -> Values:
        return self.bound.publish(self.bound.at(x))

    def coordinates(self, params: Values) -> Array:
        return self.bound.coordinates(self.bound.adopt(params))

    def tangents(self, x: Array, directions: Array) -> Values:
        return self.bound.tangents(x, directions)

    def constants(self) -> Values:
        return self.bound.constants()

    def cautions(self, peak: Peak, verdict: Verdict) -> list[str]:
        return cautions(self.bound, self.bound.adopt(peak.params), self.n_obs)


class ClosedForm(FamilyLikelihood):
    """Sufficient statistics of each component's own rows."""

    def __init__(self, bound: BoundFamily, summary: Summary) -> None:
        FamilyLikelihood.__init__(self, bound, float(summary.n_obs.sum()))
        self.summary = summary

    @property
    def constant(self) -> float:
        return float(self.summary.constant.sum())

    @quietly
    def expect(self, params: Values) -> Expectation:
        counts, stats = self.summary.n_obs, self.summary.statistics
        loglik = self.bound.density.loglik(stats, params).sum() + counts @ np.log(params["w"])
        return Expectation(loglik, counts, stats)

    @quietly
    def search(
        self,
        initvals: Mapping[Any, Any] | None,
        starts: int | None,
        rng: np.random.Generator,
        runner: Runner,
    ) -> Peak:
        params = estimate(self.bound, self.summary.n_obs, self.summary.statistics)
        loglik = float(self.expect(params).loglik) + self.constant
        if not loglik > -np.inf:
            raise FitError(f"The data are impossible under {self.title}. Check its known values.")
        start = Start(loglik, 0, "converged" if loglik < np.inf else "unbounded")
        return Peak(self.bound.publish(params), loglik, (start,))

    def known_verdict(self, peak: Peak) -> Verdict:
        return edge_verdict(self.bound, self.bound.adopt(peak.params))

    def known_errors(self, peak: Peak) -> Values | None:
        step = Expectation(np.array(peak.loglik), self.summary.n_obs, self.summary.statistics)
        return formula_errors(self.bound, self.bound.adopt(peak.params), step)

    def known_limits(self, peak: Peak, cutoff: float) -> Values | None:
        if self.bound.n_components > 1:
            return None
        return formula_limits(
            self.bound, self.summary.statistics, self.bound.adopt(peak.params), cutoff
        )

    def known_dimension(self) -> int:
        return self.bound.dimension


class Iterative(FamilyLikelihood):
    """Rows, to which EM returns at every step."""

    rows: Data

    def __init__(self, bound: BoundFamily, rows: Data) -> None:
        FamilyLikelihood.__init__(self, bound, rows.n_obs)
        self.rows, self.em = rows, EM(bound)
        self._rates: dict[bytes, float] = {}

    @cached_property
    def constant(self) -> float:
        return total_constant(self.bound.density, self.rows)

    @cached_property
    def glimpse(self) -> Rows:
        """A few thousand rows that stand for all."""
        return self.rows.sample(4096, np.random.default_rng(0))

    def expect(self, params: Values) -> Expectation:
        self.rows.verify()
        return expect(self.bound, self.rows, params)

    @quietly
    def search(
        self,
        initvals: Mapping[Any, Any] | None,
        starts: int | None,
        rng: np.random.Generator,
        runner: Runner,
    ) -> Peak:
        given = None if initvals is None else given_start(self.bound, self.rows, initvals)
        if self.bound.n_components == 1:
            # Only a start of the user's that is asked for alone replaces the search over the peaks.
            given, starts = given if given and starts == 1 else pooled(self.bound, self.rows), 1
        return self.climb(given, starts, rng, runner, ordered)

    @quietly
    def solve_near(self, near: Peak, rng: np.random.Generator) -> Peak:
        em, model = self.em, self.bound.adopt(near.params)

        def matched(params: Values) -> Values:
            order = best_order(em.roots(params), em.roots(model), em.units(model))
            return {name: value[order] for name, value in params.items()}

        # Step off the edges, which other data may not share.
        start = em.params(em.roots(model, 1e-4))
        peak = self.climb(start, 1, rng, QUIET, matched)
        return (
            peak
            if peak.loglik < np.inf or len(model["w"]) == 1
            else self.climb(start, None, rng, QUIET, matched)
        )

    @quietly
    def climb(
        self,
        given: Values | None,
        starts: int | None,
        rng: np.random.Generator,
        runner: Runner,
        arrange: Callable[[Values], Values] = dict,
    ) -> Peak:
        """Run EM from the `given` start and from others, and `arrange` the best's components."""
        if given and starts == 1 and self.bound.is_degenerate(given):
            return Peak(self.bound.publish(given), np.inf, (Start(np.inf, 0, "unbounded"),))
        solution, ends = MixtureSearch(self.em, self.rows, rng, runner).run(given, starts)
        ends = [replace(end, loglik=end.loglik + self.constant) for end in ends]
        loglik, path = solution.loglik + self.constant, solution.path + self.constant
        return Peak(self.bound.publish(arrange(solution.params)), loglik, tuple(ends), path)

    @quietly
    def known_verdict(self, peak: Peak) -> Verdict | None:
        bound, params = self.bound, self.bound.adopt(peak.params)
        if peak.loglik == np.inf:
            # Without a formula for the other columns, a collapse has stopped them short too.
            has_others = self._is_plain and self.known_errors(peak) is not None
            return edge_verdict(bound, params) if has_others else void_verdict(bound, params, True)

        if self._has_spare(params):
            return void_verdict(bound, params, collapsed=False)
        if self._is_regular(peak, params) or self._rate(peak) < 1:
            may_be_idle = self._is_plain and self._has_edge(params) and self._has_formula(peak)
            return edge_verdict(bound, params, self.known_errors(peak) if may_be_idle else None)
        return (
            None if self.space.size <= MOST_DENSE else edge_verdict(bound, params).stopped_short()
        )

    def known_errors(self, peak: Peak) -> Values | None:
        params, errors = self.bound.adopt(peak.params), None
        if self._is_plain or (self.space.size > MOST_QUICK and self._labels_are_certain(peak)):
            # A collapsed column would leave the others with no weight for their rows.
            calm = {name: np.where(value == 0, 1.0, value) for name, value in params.items()}
            step = (
                expect(self.bound, self.rows, calm, params)
                if peak.loglik == np.inf
                else self.expect(params)
            )
            errors = formula_errors(self.bound, params, step)
        if errors is None and (self.space.size > MOST_DENSE or self._is_out_of_range(peak)):
            return {name: np.full(value.shape, np.nan) for name, value in peak.params.items()}
        return errors

    def known_dimension(self) -> int | None:
        # Past the limit there is no rank to take: every parameter counts.
        large = self._dimension is None and self.space.size > MOST_DENSE
        return self.bound.dimension if large else self._dimension

    def cautions(self, peak: Peak, verdict: Verdict) -> list[str]:
        words = super().cautions(peak, verdict)
        if self.space.size > MOST_DENSE and verdict.converged and not self._has_formula(peak):
            words.append(
                f"No standard errors: they need a Hessian, and {self.space.size:,} parameters are "
                f"past its limit of {MOST_DENSE:,}. Use fit.confint(method='bootstrap')."
            )
        if verdict.converged and self._is_out_of_range(peak) and not self._has_formula(peak):
            words.append(
                "No standard errors: a spread lies beyond 1e-50 to 1e50. Rescale the data."
            )
        return words

    @quietly
    def _is_out_of_range(self, peak: Peak) -> bool:
        """Say whether a spread is one that the optimiser would take for 0 or for infinity."""
        return bool((np.abs(self.coordinates(peak.params)[self.space.scales]) > FARTHEST).any())

    @cached_property
    def _is_plain(self) -> bool:
        """Whether neither labels nor cells are hidden."""
        return self.bound.n_components == 1 and not needs_filling(self.bound.density, self.rows)

    @cached_property
    def _dimension(self) -> int | None:
        return dimension(self.bound, self.glimpse, self.rows)

    @quietly
    def _has_formula(self, peak: Peak) -> bool:
        density, few = self.bound.density, self.glimpse.take(np.arange(1))
        params = self.bound.adopt(peak.params)
        exists = density.standard_errors(
            expect(self.bound, few, params).statistics, params, self.bound.shared
        )
        return exists is not None and (self._is_plain or self._labels_are_certain(peak))

    def _labels_are_certain(self, peak: Peak) -> bool:
        return self._took(peak) <= AT_ONCE or self._rate(peak) <= CERTAIN

    def _has_spare(self, params: Values) -> bool:
        if not self.bound.structure.is_hidden:
            return False
        shares = self.bound.row_responsibilities(params, self.glimpse).T
        return has_spare_component(shares, self.glimpse.block().weights, params["w"] * self.n_obs)

    def _is_regular(self, peak: Peak, params: Values) -> bool:
        """Say whether theory shows a strict maximum: inside an identified mixture of whole rows."""
        is_whole = self._took(peak) < SLOW and not self.rows.missing and not self._has_edge(params)
        return is_whole and self._dimension == self.bound.dimension

    def _has_edge(self, params: Values) -> bool:
        attainable = (each for each in self.bound.free if each.domain.attainable)
        return any(each.domain.on_edge(params[each.name]).any() for each in attainable)

    def _took(self, peak: Peak) -> float:
        """Count the winner's steps. A lone start may have begun on a saddle."""
        return np.inf if peak.path is None or len(peak.starts) == 1 else len(peak.path)

    def _rate(self, peak: Peak) -> float:
        params = self.bound.adopt(peak.params)
        if (key := b"".join(value.tobytes() for value in params.values())) not in self._rates:
            self.rows.verify()
            self._rates = {key: convergence_rate(self.em, params, self.rows)}
        return self._rates[key]
