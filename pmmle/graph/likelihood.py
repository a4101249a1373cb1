"""The likelihood of a PyMC model, behind the interface that inference sees."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.objective import EDGE, Objective
from pmmle.core.variables import Variable, unwrapped
from pmmle.core.verdict import Verdict
from pmmle.graph.backend.compiling import Compiled
from pmmle.graph.backend.tensors import distribution_name
from pmmle.graph.bounds import binding_bounds
from pmmle.graph.components import (
    component_counts,
    non_centred_advice,
    non_centred_effects,
)
from pmmle.graph.marginal.hidden_values import describe_likelihood, read_hidden
from pmmle.graph.marginal.laplace import Laplace
from pmmle.graph.program import Program
from pmmle.graph.search.starts import search_model
from pmmle.inference.examination import natural_at_edges
from pmmle.inference.flat_top import centred
from pmmle.inference.likelihood import Likelihood, Peak
from pmmle.optimise.curvature import SATURATED
from pmmle.optimise.differences import EPS, difference_gradient, difference_slopes
from pmmle.optimise.maximiser import CLOSE, Climb, Effort, maximise, quick_climb
from pmmle.optimise.steps import visit


class ModelLikelihood(Likelihood):
    """A compiled model together with observed values: the user's, or simulated ones.

    `first` and `starts` say how its peak is searched for, on any data: the coordinates of the
    first start, and the number of starts if the user gave one.
    """

    title = "PyMC model"

    def __init__(
        self, program: Program, first: Array, starts: int | None, observed: Values | None = None
    ) -> None:
        self.program, self.first, self.starts = program, first, starts
        self.observed = program.density.observed if observed is None else observed
        self.model, self.fixed, self.dropped = program.model, program.fixed, program.dropped
        self.space, self.variables = program.parameters.space, program.variables
        self.n_obs = program.n_obs
        self.hidden = tuple(rv.name for rv in program.roles.hidden)
        self.potentials = tuple(potential.name for potential in program.roles.potentials)
        self.joint = program.joint(self.observed)
        self.laplace = Laplace(self.joint, program.structure) if program.effects else None
        self.marginal: Objective = self.laplace or self.joint
        if self.laplace or program.derivatives.gradient is None:
            self.gradient_error = 1e-6
        self.notes = describe_likelihood(program)

    def __reduce__(self) -> tuple[Any, ...]:
        own = None if self.observed is self.program.density.observed else self.observed
        return type(self), (self.program, self.first, self.starts, own)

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
        if (function := self.program.log_gammas) is None:
            return 0.0
        mode = self.laplace.mode(x) if self.laplace else None
        point = x if self.laplace is None else mode and mode.point
        [largest] = [np.inf] if point is None else self.joint.run(function, point)
        return float(EPS * max(self.n_obs, 1) * np.nan_to_num(largest, nan=np.inf))

    def is_edge_of_data(self, beyond: Array) -> bool:
        if self.laplace:
            return False
        # A parameter that breaks a constraint makes every row impossible at once.
        lone = sum(values.size for values in self.observed.values()) == 1
        possible = (term > -np.inf for term in self.rows(beyond))
        return any(not rows.all() and (rows.any() or lone) for rows in possible)

    def score_products(self, x: Array, directions: Array) -> Array:
        if self.laplace is not None:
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
        keys = range(len(terms)) if self.program.enumerations else self.program.row_keys
        rows: dict[Any, Array] = {}
        for key, term in zip(keys, terms, strict=False):
            rows[key] = rows.get(key, 0) + term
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

    def hidden_estimates(self, peak: Peak) -> list[tuple[Variable, Array]]:
        return read_hidden(self.program, self.joint, self.joint_point(peak))

    def joint_point(self, peak: Peak) -> Array:
        """Return the peak's coordinates, followed by the mode of any random effects."""
        x = self.coordinates(peak.params) if peak.shape is None else peak.shape.x
        mode = self.laplace.mode(x) if self.laplace else None
        return np.asarray(x if mode is None else mode.point)

    @cached_property
    def cost(self) -> float:
        """The work of one evaluation, in cells; the overhead of its calls is worth thousands."""
        passes = 6 + 3 * self.program.structure.pattern.seeds.shape[1] if self.laplace else 1
        return passes * (4000.0 + self.program.cells) + self.space.size**2

    @cached_property
    def effort(self) -> Effort:
        """How to climb this likelihood, by the cost of its Hessian."""
        size = self.space.size
        lean = size > 20 or self.program.cells * size > 200_000 or bool(self.laplace)
        return Effort(
            iterations=60 if size > 200 else 500,
            lean=lean,
            far=not self.program.has_single_peak,
            close=100 * CLOSE * self.n_obs if lean else CLOSE,
        )

    def peak_at(self, climb: Climb, near: Array | None = None) -> Peak:
        """Read a climb on the natural scale, with its angles in range or else `near` others."""
        climb = centred(self, replace(climb, x=self.within_one_turn(climb.x, near)))
        exact, notes = self._at_integers(climb)
        params = natural_at_edges(self, exact.x, exact.ends)
        for name, block in self.program.parameters.blocks.items():
            if exact.walled[block].any():
                params[name] = self._onto_data(params[name], exact.curvature.scale[block].min())
        return Peak(params, exact.value, path=climb.path, shape=climb, notes=notes)

    def within_one_turn(self, x: Array, near: Array | None = None) -> Array:
        """Turn each angle into the range of its prior, or to within half a turn of `near`."""
        parameters, x = self.program.parameters, x.copy()
        for name, (begins, turn) in parameters.angles.items():
            block, free = parameters.blocks[name], np.isnan(self.fixed.get(name, begins * np.nan))
            centre = begins[free] + turn / 2 if near is None else near[block]
            x[block] = unwrapped(x[block], centre, turn)
        return x

    def _at_integers(self, climb: Climb) -> tuple[Climb, tuple[str, ...]]:
        """Hold each whole number at the better of the two beside the climb, and note any tie."""
        held, notes = np.zeros(self.space.size, dtype=bool), []
        for name in (variable.name for variable in self.variables if variable.is_integer):
            own = np.isin(np.arange(len(held)), self.program.parameters.blocks[name])
            params, held = natural_at_edges(self, climb.x, climb.ends), held | own
            effort, climbs = replace(self.effort, lean=False, held=held), {}
            for whole in np.unique([np.floor(params[name]), np.ceil(params[name])]):
                x = self.coordinates(params | {name: np.full_like(params[name], whole)})
                if (start := visit(self, np.where(own, x, climb.x))).value > -np.inf:
                    climbs[whole] = maximise(self, start.x, effort, climb.curvature.scale)
            best = max(climbs.values(), key=lambda climb: round(climb.value, 10), default=climb)
            if (
                climb.outcome == "converged"
                and sum(c.value > best.value - 1e-10 for c in climbs.values()) > 1
            ):
                notes.append(f"{name} = {max(climbs):.0f} fits equally well.")
            climb = replace(best, ends=np.where(own, climb.ends, best.ends))
        return climb, tuple(notes)

    def _onto_data(self, values: Array, scale: float) -> Array:
        """Undo the rounding that keeps a bound, such as a uniform's, off the value it rests on."""
        values = np.where(np.abs(values) < 1e-14 * scale, 0.0, values)
        data = np.sort(np.concatenate([[np.inf], *(v.ravel() for v in self.observed.values())]))
        nearest = data[np.searchsorted(data, values - 1e-12 * np.abs(values))]
        return np.where(np.isclose(nearest, values, rtol=1e-12, atol=0), nearest, values)

    def solve(self, rng: np.random.Generator, near: Peak | None = None) -> Peak:
        if near is None or near.shape is None or not np.isfinite(self.value(near.shape.x)):
            return search_model(self, rng)
        # A threshold has no slope to climb by, and its place changes with the data.
        return (
            search_model(self, rng)
            if near.shape.flat
            else self.climb_from(near.shape.x, near.shape)
        )

    def climb_from(self, x: Array, like: Climb) -> Peak:
        """Climb to the nearest peak, whose shape is expected to be `like` a known one's."""
        if not self.program.parameters.integers and (point := quick_climb(self, x, like.frame())):
            return Peak(natural_at_edges(self, point.x, like.ends), point.value)
        return self.peak_at(maximise(self, x, self.effort, like.curvature.scale), near=x)

    def simulate(self, params: Values, rng: np.random.Generator) -> Values:
        return self.program.simulator(params, rng)

    def with_data(self, simulated: Values) -> ModelLikelihood:
        # Another model of the same data may call its observed variables by other names.
        names = self.observed if set(simulated) == set(self.observed) else simulated
        pairs = list(zip(self.observed.items(), (simulated[name] for name in names), strict=False))
        if len(simulated) != len(self.observed) or any(v.size != new.size for (_, v), new in pairs):
            raise InputError(
                "The two models split the data into observed variables differently, so one cannot "
                "be fitted to the other's simulations. Declare them alike."
            )
        observed = {name: new.reshape(v.shape).astype(v.dtype) for (name, v), new in pairs}
        return type(self)(self.program, self.first, self.starts, observed)

    def fingerprint(self) -> str:
        values = np.concatenate([[], *(v.ravel() for v in self.observed.values())]) + 0.0
        pooled, in_order = (
            hashlib.sha256(v.tobytes()).hexdigest() for v in (np.sort(values), values)
        )
        # Only a single variable has an order of its own: several may split the rows in any way.
        return "/".join(
            [str(len(values) or self.n_obs), pooled, in_order][: 2 + (len(self.observed) == 1)]
        )

    def checksum(self) -> float | None:
        # Categories are coded, and a potential's data are out of sight.
        drawn = (v for v in ancestors(self.program.density.draws.values()) if v.owner)
        if self.potentials or "categorical" in map(distribution_name, drawn):
            return None
        return float(sum(np.sum(np.square(v, dtype=float)) for v in self.observed.values()))

    def has_inside(self, null: Likelihood) -> bool:
        if not isinstance(null, ModelLikelihood):
            return not self.program.roles.continuous and not component_counts(self.program)
        return _hidden_size(self) == _hidden_size(null) and (
            component_counts(self.program) == component_counts(null.program)
        )

    def cautions(self, peak: Peak, verdict: Verdict) -> list[str]:
        names = non_centred_effects(self.program)
        cautions = [non_centred_advice(names)] if names else []
        return [*cautions, *islice(binding_bounds(self.program, peak.params, verdict.status), 3)]


def _whole(values: Array) -> Array:
    """Undo the rounding error of a trip through the coordinates."""
    return np.where(
        np.isclose(values, values.round(), rtol=1e-12, atol=1e-9), values.round(), values
    )


def _hidden_size(likelihood: ModelLikelihood) -> int:
    program = likelihood.program
    return sum(program.start[rv.name].size for rv in program.roles.continuous)
