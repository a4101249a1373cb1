"""The likelihood of a PyMC model, behind the interface that inference sees."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from pmmle.core.arrays import EPS, Array, Values, quietly
from pmmle.core.errors import InputError, listing
from pmmle.core.objective import EDGE
from pmmle.core.results import Fingerprint
from pmmle.core.variables import Labelled, point_estimates
from pmmle.core.verdict import FIXED, UNIDENTIFIED, Verdict
from pmmle.data.fingerprint import fingerprint_of_arrays
from pmmle.graph.analysis.bounds import binding_bounds
from pmmle.graph.analysis.doubtful_roles import role_cautions
from pmmle.graph.analysis.fixed_part import fixed_part
from pmmle.graph.analysis.plan import Plan
from pmmle.graph.backend.compiling import Compiled
from pmmle.graph.backend.derivatives import IMPOSSIBLE, Marginal
from pmmle.graph.backend.models import central_values
from pmmle.graph.changes import UNCHANGED, Changes
from pmmle.graph.hidden_values import HiddenValues
from pmmle.graph.integrals.by_rows import ByRows
from pmmle.graph.integrals.mode import Modes
from pmmle.graph.integrals.rule import Integral, Rule
from pmmle.graph.marginal.integrator import AtEstimates
from pmmle.graph.marginal.restricted import Restricted, not_linear
from pmmle.graph.predictors.expression import NoStructureError
from pmmle.graph.predictors.reading import read_structure
from pmmle.graph.predictors.regression import Regression
from pmmle.graph.reading.labels import describe
from pmmle.graph.reading.roles import is_imputed
from pmmle.inference.examination import examine
from pmmle.inference.likelihood import Peak, WithRows
from pmmle.mixtures.degeneracy import spike_caution
from pmmle.optimise.differences import difference_gradient, difference_slopes
from pmmle.optimise.maximiser import Effort
from pmmle.optimise.tolerances import CLOSE, CLOSE_IF_DEAR, SATURATED

# A search on a sample takes so many rows, if these are no more than that share of them all.
_SAMPLE_ROWS, _ROWS_PER_PARAMETER, _LARGEST_SHARE = 2000, 150, 0.25


# From this many rows on, a climb spares every gradient that it can.
_MANY_ROWS = 20_000


class Sample[L](NamedTuple):
    """The likelihood of a `share` of the rows."""

    likelihood: L
    share: float


class ModelLikelihood(WithRows):
    """A compiled model together with data: its own, or with `changes` to them."""

    title = "PyMC model"

    def __init__(
        self, plan: Plan, changes: Changes = UNCHANGED, n_obs: float | None = None
    ) -> None:
        self.plan, self.program = plan, (program := plan.program)
        self.changes, self.density = changes, changes.applied_to(program.density)
        self.observed = self.density.observed
        self.model, self.fixed, self.dropped = program.model, program.fixed, program.dropped
        self.space, self.variables = program.parameters.space, program.variables
        self.n_obs = program.n_obs if n_obs is None else n_obs
        self.hidden = tuple(program.walks.get(rv.name, rv.name) for rv in program.roles.hidden)
        self.potentials = tuple(potential.name for potential in program.roles.potentials)
        self.joint, effects = program.joint(self.density), program.effects
        self.integral = (
            effects.integral(self.joint, program.graph, program.generic) if effects else None
        )
        self.marginal: Marginal = self.integral or self._regression() or self.joint
        if program.options.reml:
            self.marginal = restricted = self._restricted()
            self.restriction, self.title = restricted.fixed.signature, "PyMC model, by REML"
        is_exact = self.marginal is not self.joint or program.derivatives.gradient
        self.gradient_error = self.marginal.gradient_error if is_exact else 1e-6

    @quietly
    def _regression(self) -> Regression | None:
        """Read the linear predictors, unless most of the work lies in their coefficients."""
        program = self.program
        if program.backend != "python" or not self.space.size:
            return None
        with suppress(NoStructureError, *IMPOSSIBLE):
            on_data = program.graph.on(self.joint.data, [program.generic])
            structure = read_structure(on_data)
            if structure.rows and structure.extent <= max(program.cells / 4, 4 * self.space.size):
                regression = Regression(structure, self.joint)
                return (
                    regression
                    if on_data.agrees_with(lambda: regression.value(program.generic))
                    else None
                )
        return None

    @quietly
    def _restricted(self) -> Restricted:
        fixed = fixed_part(self.program, self.density)
        rows = np.concatenate([*map(np.ravel, self.observed.values())])
        restricted = Restricted(self.marginal, fixed, float(np.sqrt(len(rows)) * rows.std()) or 1.0)
        if self.integral and not self.integral.density.is_quadratic:
            raise not_linear("its random effects are not normal, or do not enter linearly")
        if not restricted.is_quadratic(self.program.generic):
            raise not_linear("a variance depends on the fixed effects")
        return restricted

    def under(self, rule: Rule | None) -> Self:
        """Return the likelihood with another rule for the integral over its random effects."""
        if self.integral is None or rule is self.integral.rule:
            return self
        return self._with(self.integral.under(rule))

    def _with(self, marginal: Marginal) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), marginal=marginal)
        other.integral = marginal if isinstance(marginal, Integral) else None
        return other

    def sample(self) -> Sample[Self] | None:
        """Return the likelihood of a random few of many rows, which peaks near this one."""
        rng, marginal = np.random.default_rng(0), self.marginal
        rows = max(_SAMPLE_ROWS, _ROWS_PER_PARAMETER * self.space.size)
        # A mixture's component may rest on a few rows that no sample holds.
        if self.program.cells * _LARGEST_SHARE < rows or self.plan.components.any:
            return None
        if isinstance(marginal, Regression) and rows < _LARGEST_SHARE * marginal.count:
            share = rows / marginal.count
            small: Marginal = marginal.sample(share, rng)
        elif isinstance(marginal, Integral):
            density = marginal.density
            found = (
                density.sample(rows, rng)
                if isinstance(density, ByRows) and not density.whole
                else None
            )
            if not found or found[1] > _LARGEST_SHARE:
                return None
            small, share = Integral(Modes(found[0]), self.space), found[1]
        else:
            return None
        other = self._with(small)
        other.size_of_data = self.size_of_data * share
        return Sample(other, share)

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        methods, walks = defaultdict[str, list[str]](list), self.program.walks
        for integrator in self.program.integrators:
            method = integrator.method(self.integral or self.joint)
            methods[method] += [walks.get(name, name) for name in integrator.hidden]
        notes = [method.format(listing(names)) for method, names in methods.items()]
        if self.restriction:
            notes.append(
                "REML: the log-likelihood is the restricted one, free of the fixed effects."
            )
        if np.isnan(self.n_obs):
            notes.append("No BIC: a Potential hides the number of rows. Give it as n_obs=.")
        return tuple(notes)

    @cached_property
    def latent_sizes(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.program.random_effects, *self.plan.components.counts

    @cached_property
    def correlations(self) -> Array:  # type: ignore[override]
        parameters, mask = self.program.parameters, np.zeros(self.space.size, dtype=bool)
        for name, block in parameters.blocks.items():
            mask[block] = bool(self.integral) and "cholesky" in parameters.supports[name].kind
        return np.asarray(mask & self.space.ceiling)

    def value(self, x: Array) -> float:
        return self.marginal.value(x)

    def gradient(self, x: Array) -> tuple[float, Array]:
        return self.marginal.gradient(x)

    def information(self, x: Array, directions: Array) -> Array | None:
        return self.marginal.information(x, directions)

    def natural(self, x: Array) -> Values:
        values = self.joint.run(self.program.natural, x)
        pairs = zip(self.variables, values, strict=True)
        return {v.name: np.array(_whole(value) if v.is_integer else value) for v, value in pairs}

    def coordinates(self, params: Values) -> Array:
        inputs = self.program.parameters.natural
        [x] = self.joint.run(
            self.program.coordinates, *(np.asarray(params[v.name], v.dtype) for v in inputs)
        )
        return np.nan_to_num(x, nan=np.nan, posinf=SATURATED, neginf=-EDGE)

    def tangents(self, x: Array, directions: Array) -> Values:
        def values(x: Array) -> list[Array]:
            return self.joint.run(self.program.natural, x)

        slopes = self._slopes(self.program.tangents, values, x, directions)
        return {v.name: slope for v, slope in zip(self.variables, slopes, strict=True)}

    def element(self, x: Array, name: str, index: int) -> tuple[float, Array]:
        if (function := self.program.element(name)) is None:
            return difference_gradient(
                lambda x: float(self.natural(x)[name].flat[index]), x, self.space.bounded
            )
        value, slopes = self.joint.run(function, x, np.array(index))
        return float(value), slopes

    def rows(self, x: Array) -> list[Array]:
        """Return the log density of each row, term by term, if there are no random effects."""
        return self.joint.run(self.program.derivatives.rows, x)

    def cancellation(self, x: Array) -> float:
        largest = np.nan_to_num(self.marginal.largest_log_gamma(x), nan=np.inf)
        return float(EPS * self.size_of_data * largest)

    def is_edge_of_data(self, beyond: Array) -> bool:
        if self.program.random_effects:
            return False
        # A parameter that breaks a constraint makes every row impossible at once.
        lone = sum(values.size for values in self.observed.values()) == 1
        possible = (term > -np.inf for term in self.rows(beyond))
        return any(not rows.all() and (rows.any() or lone) for rows in possible)

    def score_products(self, x: Array, directions: Array) -> Array:
        if self.restriction:
            raise InputError(
                "The sandwich needs a score for each row, which REML has not. Use the profile."
            )
        if self.program.random_effects:
            raise InputError(
                "The sandwich needs independent rows, and random effects tie these together. Use "
                "the profile or the bootstrap."
            )
        terms = self._slopes(self.program.derivatives.row_slopes, self.rows, x, directions)
        if not all(len(term) > 1 or not term.any() for term in terms):
            raise InputError(
                "The sandwich needs a log density for each row, and this model has one that is "
                "already summed. Give it one observation or one term per row, or use the profile."
            )
        keys = range(len(terms)) if self.program.integrators else self.program.row_keys
        rows: dict[Any, Array] = {}
        for key, term in zip(keys, terms, strict=False):
            rows[key, len(term)] = rows.get((key, len(term)), 0) + term
        return np.asarray(sum(scores.T @ scores for scores in rows.values()))

    def _slopes(
        self, exact: Compiled | None, values: Callable[[Array], list[Array]], x: Array, ways: Array
    ) -> list[Array]:
        if exact is None:
            return difference_slopes(values, x, ways)
        slopes = self.joint.run_stacked(exact, x, ways)
        if all(np.isfinite(slope).all() or np.isnan(slope).all() for slope in slopes):
            return slopes
        pairs = zip(slopes, difference_slopes(values, x, ways), strict=True)
        return [np.where(np.isfinite(slope), slope, rough) for slope, rough in pairs]

    def constants(self) -> Values:
        # Besides what was fixed: the diagonal of a correlation matrix, and the like.
        x, noise = self.program.generic, np.random.default_rng(0).normal(size=self.space.size)
        far = x + noise * np.where(self.space.bounded, 1.0, 1e3)
        first, *others = (self.natural(point) for point in (x, far, noise, noise * 1e-6))
        return {
            name: np.all(
                [np.isclose(other[name], value, rtol=1e-14, atol=0) for other in others], 0
            )
            for name, value in first.items()
            if value.dtype.kind == "f" or name in self.fixed
        }

    def hidden_estimates(self, peak: Peak, most: float = np.inf) -> Labelled:
        program, at = self.program, self.at_peak(peak)
        found = [
            pair
            for each in reversed(program.integrators)
            for pair in each.estimates(at, program.roles)
        ]
        # A missing cell that the likelihood leaves out is put at the centre of its distribution.
        if cells := [rv.name for rv in program.roles.idle if is_imputed(self.model, rv)]:
            known = {
                name: x
                for name, x in self.natural(self.x_of(peak)).items()
                if name in program.start
            }
            centres = central_values(
                self.model,
                known | {v.name: x for v, x in point_estimates(found) if v.name in program.start},
            )
            found += [
                (describe(self.model, name, centres[name].shape), centres[name]) for name in cells
            ]
        return found

    @cached_property
    def _hidden_values(self) -> HiddenValues:
        assert self.integral is not None
        whole = self.integral.density.whole
        return HiddenValues(
            self.program, self.joint, Modes(whole) if whole else self.integral.modes
        )

    def hidden_errors(self, x: Array, axes: Array) -> Labelled:
        return self._hidden_values.errors(x, axes) if self.integral else []

    def hidden_draws(self, points: Array, rng: np.random.Generator) -> Labelled:
        return self._hidden_values.draws(points, rng) if self.integral else []

    def x_of(self, peak: Peak) -> Array:
        """Return a peak's coordinates, just inside any edge."""
        return self.coordinates(peak.params) if peak.climb is None else peak.climb.x

    def joint_point(self, x: Array) -> Array:
        """Return `x`, followed by the mode of any random effects; NaN if they have none."""
        point = self.marginal.point(x)
        return (
            np.append(x, np.full(self.program.random_effects, np.nan)) if point is None else point
        )

    def at_peak(self, peak: Peak) -> AtEstimates:
        program, point = self.program, self.joint_point(self.x_of(peak))
        return lambda graphs: self.joint.run(
            program.derivatives.compile([], program.in_joint(graphs)), point
        )

    @quietly
    def spikes(self, x: Array) -> list[tuple[Array, Array]]:
        """Return each mixture's `spike_gains`, with its components' rows."""
        components = self.plan.components
        return list(components.spikes(self.joint, self.joint_point(x))) if components.any else []

    @cached_property
    def size_of_data(self) -> float:
        """The rows or the log densities, whichever are more."""
        return float(np.fmax(self.program.n_terms, self.n_obs))

    @property
    def cost(self) -> float:
        """The work of one evaluation, in cells."""
        return self.marginal.work + self.space.size**2

    @property
    def is_dear(self) -> bool:  # type: ignore[override]
        return self.marginal is not self.joint and self.size_of_data > _MANY_ROWS

    @property
    def effort(self) -> Effort:
        """How to climb this likelihood, by the cost of its Hessian."""
        size = self.space.size
        is_large = size > 20 or self.program.cells * size > 200_000
        lean = (
            size > 200 if isinstance(self.marginal, Regression) else is_large or bool(self.integral)
        )
        return Effort(
            iterations=60 if size > 200 else 500,
            lean=lean,
            far=not self.plan.has_single_peak,
            close=CLOSE_IF_DEAR
            if self.is_dear
            else 100 * CLOSE * self.size_of_data
            if lean or is_large
            else CLOSE,
        )

    def fingerprint(self) -> Fingerprint:
        return fingerprint_of_arrays(list(self.observed.values()))

    @quietly
    def known_verdict(self, peak: Peak) -> Verdict | None:
        """Give a mixture with a spare component a family's verdict, on whichever ridge it ended."""
        components = self.plan.components
        if peak.loglik == np.inf or not components.any:
            return None
        if not components.has_spare(self.joint, self.joint_point(self.x_of(peak))):
            return None
        found = examine(self, peak)
        if not found.verdict.has_finite_top or not (
            found.geometry.level.size or found.geometry.running.size
        ):
            return None
        status = {n: np.where(s == FIXED, s, UNIDENTIFIED) for n, s in found.verdict.status.items()}
        return Verdict(status, converged=True)

    def cautions(self, peak: Peak, verdict: Verdict) -> list[str]:
        cautions = [*self.program.options.cautions, *role_cautions(self.program, verdict.status)]
        for spikes in self.spikes(self.x_of(peak)) if peak.loglik < np.inf else ():
            cautions += spike_caution(*spikes)
        return [
            *cautions,
            *islice(binding_bounds(self.program, self.density, peak.params, verdict.status), 3),
        ]


def _whole(values: Array) -> Array:
    """Undo the rounding error of a trip through the coordinates."""
    return np.where(
        np.isclose(values, values.round(), rtol=1e-12, atol=1e-9), values.round(), values
    )
