"""Rows whose class is known: a mixture in which each row belongs only to its class's components.

This is for classes that cannot be fitted apart, since they share a parameter, and for EM in them.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import InputError, warn
from pmmle.core.objective import Space
from pmmle.core.verdict import Verdict
from pmmle.data import Data, Schema
from pmmle.families.base.density import Density
from pmmle.families.base.family import Family
from pmmle.families.base.passes import Summary
from pmmle.families.parts import split
from pmmle.families.priors.gaussian import merged
from pmmle.inference.likelihood import Likelihood, Peak
from pmmle.mixtures import information as curvature
from pmmle.mixtures import verdicts as judging
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.em.finishing import MOST_STEPS
from pmmle.mixtures.em.race import RUNNING, begin, race, tight
from pmmle.mixtures.em.step import EM, Expectation, expect, maximise
from pmmle.mixtures.mixture import Mixture


@dataclass(frozen=True, repr=False)
class Given(Family):
    """A family that is a density made elsewhere, and that goes by the name of `family`."""

    density: Density[Any]
    family: Family

    def __repr__(self) -> str:
        return repr(self.family)

    def bind(self, schema: Schema) -> Density[Any]:
        return self.density


@dataclass(frozen=True)
class Forgotten(Data):
    """Stands in for rows of which only the statistics were kept."""

    schema: Schema
    n_rows: int
    n_obs: float
    missing: bool

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(
            "This needs the rows, and the classifier has not kept them. Fit the class by itself: "
            "pmmle.fit(family, X[y == label])."
        )

    each = map = sample = group = in_memory = patterns = refuse


@quietly
def expect_labelled(density: Density[Any], groups: Sequence[Data], params: Values) -> Expectation:
    """Take the E step. The components are in the order of `groups`, equally many for each."""
    axis, each = params["w"].ndim - 1, params["w"].shape[-1] // len(groups)
    steps = []
    for k, rows in enumerate(groups):
        own = (*[slice(None)] * axis, slice(k * each, (k + 1) * each))
        steps.append(expect(density, rows, {name: value[own] for name, value in params.items()}))
    logliks, counts, (first, *others) = zip(*steps, strict=True)
    stats = first.map(lambda *arrays: np.concatenate(arrays, axis), *others)
    return Expectation(np.sum(logliks, axis=0), np.concatenate(counts, axis), stats)


class _LabelledRoots(EM):
    def __init__(self, bound: BoundFamily, groups: Sequence[Data]) -> None:
        super().__init__(bound)
        self.groups = groups

    def step(self, data: Data, roots: Array, params: Values | None = None) -> tuple[Array, Array]:
        params = params or self.params(roots)
        loglik, counts, stats = expect_labelled(self.bound.density, self.groups, params)
        after = self.roots(maximise(self.bound, counts, stats, params))
        return loglik, np.where(np.isnan(after), roots, after)


@quietly
def climb(bound: BoundFamily, groups: Sequence[Data], start: Values) -> Values:
    """Run EM from `start`. Where a spread collapses, it ends with that spread at 0."""
    if bound.is_degenerate(start):
        return start
    space, largest = _LabelledRoots(bound, groups), max(groups, key=lambda rows: rows.n_obs)
    runs = begin(space, largest, space.roots(start)[None])
    for _ in race(space, largest, runs, tight(largest), MOST_STEPS):
        pass
    if runs.state[0] == RUNNING:
        warn("EM did not converge: too many cells may be missing. Try some smoothing.")
    return space.params(runs.roots[0], 0.0)


class LabelledLikelihood(Likelihood):
    """The likelihood of all rows and their labels, showing the parameters of one class.

    Parameters
    ----------
    own, joint : BoundFamily
        The family of one class, and the mixture of the components of all classes.
    params : dict of arrays
        The maximum of `joint`.
    position : int
        Which class to show.
    groups : sequence of Data, optional
        Each class's rows. Without them, `summary` must suffice.
    """

    def __init__(
        self,
        own: BoundFamily,
        joint: BoundFamily,
        params: Values,
        position: int,
        label: Hashable,
        summary: Summary,
        groups: Sequence[Data] | None,
    ) -> None:
        self.bound, self.joint, self.params = own, joint, params
        self.summary, self.groups = summary, groups
        self.span = slice(position * own.n_components, (position + 1) * own.n_components)
        self.variables, self.title = own.variables, f"{own.family!r} in class {label!r}"
        self.n_obs = float(summary.n_obs.sum())
        self.notes = (
            f"All classes share {', '.join(sorted(joint.shared))}, so the log-likelihood and the "
            "counts are those of all the rows and their labels.",
        )

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.joint.space

    @quietly
    def _expect(self, params: Values) -> Expectation:
        if self.groups is None:
            counts, stats = self.summary.n_obs, self.summary.statistics
            loglik = self.joint.density.loglik(stats, params).sum() + counts @ np.log(params["w"])
            return Expectation(loglik, counts, stats)
        for rows in self.groups:
            rows.verify()
        return expect_labelled(self.joint.density, self.groups, params)

    def _loglik(self, step: Expectation) -> float:
        return float(step.loglik + self.summary.constant.sum())

    def value(self, x: Array) -> float:
        return self.gradient(x)[0]

    @quietly
    def gradient(self, x: Array) -> tuple[float, Array]:
        step = self._expect(params := self.joint.at(x))
        value = self._loglik(step)
        return value if value < np.inf else np.nan, curvature.gradient(self.joint, params, step)

    def _shown(self, params: Values) -> Values:
        own = {name: value[self.span] for name, value in params.items()}
        return own | {"w": own["w"] / own["w"].sum()}

    def natural(self, x: Array) -> Values:
        return self.bound.publish(self._shown(self.joint.at(x)))

    def coordinates(self, params: Values) -> Array:
        whole = {name: value.copy() for name, value in self.params.items()}
        for name, value in self.bound.adopt(params).items():
            scale = whole["w"][self.span].sum() if name == "w" else 1.0
            whole[name][slice(value.shape[0]) if name in self.joint.shared else self.span] = (
                value * scale
            )
        return self.joint.coordinates(whole)

    def tangents(self, x: Array, directions: Array) -> Values:
        slopes = {n: s[self.span] for n, s in self.joint.tangents(x, directions).items()}
        if not self.bound.mixed:
            return {variable.name: slopes[variable.name][0] for variable in self.variables}
        w = self.joint.at(x)["w"][self.span, None]
        return slopes | {"w": (slopes["w"] - w / w.sum() * slopes["w"].sum(axis=0)) / w.sum()}

    def constants(self) -> Values:
        return judging.constants(self.bound)

    def solve(self, rng: np.random.Generator, near: Peak | None = None) -> Peak:
        loglik = (
            np.inf
            if self.joint.is_degenerate(self.params)
            else self._loglik(self._expect(self.params))
        )
        return Peak(self.bound.publish(self._shown(self.params)), loglik)

    @quietly
    def known_verdict(self, peak: Peak) -> Verdict | None:
        """Use the formulas, with all rows behind a shared spread, as the means leave it alone."""
        params = self._shown(self.params)
        if peak.loglik == np.inf:
            return judging.void_verdict(self.bound, params, collapsed=True)
        if self.groups is not None or _shares_a_mean(self.joint):
            return None
        stats = self.summary.statistics
        pooled = merged(stats, self.joint.n_components)
        alone, together = (
            judging.closed_verdict(self.bound, params, s) for s in (stats[self.span], pooled)
        )
        se = alone.se | {name: together.se[name] for name in self.joint.shared}
        return Verdict(alone.status, se, alone.converged)

    def known_dimension(self) -> int:
        return self.joint.dimension

    def logpdf(self, params: Values, data: Any) -> Any:
        return self.bound.logpdf(params, data)

    def memberships(self, params: Values, data: Any) -> Any:
        return self.bound.memberships(params, data)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(
            "The fit of a class that shares a parameter with others has standard errors and "
            "profiles, but cannot simulate or be compared. Use pmmle.fit(family, X[y == label])."
        )

    score_products = simulate = with_data = fingerprint = _refuse


def _shares_a_mean(bound: BoundFamily) -> bool:
    parts = split(bound.density, len(bound.schema.names))
    return any(len(p.parameters) > 1 and p.parameters[0].name in bound.shared for p in parts)


def all_components(
    density: Density[Any], family: Family, schema: Schema, count: int, shared: frozenset[str]
) -> BoundFamily:
    """Bind a mixture of `count` components of `density`, of which some parameters are `shared`."""
    names = [each.name for each in density.parameters if each.name in shared]
    return BoundFamily(Mixture(Given(density, family), count, shared=names), schema)
