"""Proposing starts, with no knowledge of the units of a model's parameters."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import DenseTensorConstant

from pmmle.errors import FitError, InputError
from pmmle.graph.simulation import prior_sampler
from pmmle.inference.maximiser import Summit
from pmmle.inference.steps import Point, visit
from pmmle.likelihood import Array

if TYPE_CHECKING:
    from pmmle.graph.likelihood import ModelLikelihood


@dataclass(frozen=True)
class Scout:
    """Proposes starts. Each is the best of a few candidates, which cost one evaluation apiece."""

    likelihood: ModelLikelihood
    rng: np.random.Generator

    @property
    def _bounded(self) -> Array:
        return self.likelihood.space.bounded

    @cached_property
    def _prior(self) -> Any:
        program = self.likelihood.program
        return prior_sampler(program.model, program.roles.parameters)

    @cached_property
    def _columns(self) -> list[Array]:
        """Samples of the observed values and of each predictor."""
        program = self.likelihood.program
        graph = ancestors(program.density.terms.values())
        arrays = [v.data for v in graph if isinstance(v, DenseTensorConstant) and v.data.size > 2]
        arrays += self.likelihood.observed.values()
        samples = [np.ravel(a)[:: 1 + a.size // 2000].astype(float) for a in arrays]
        return [s for s in (s[np.isfinite(s)] for s in samples) if len(s) and s.std() > 0]

    def possible(self, x: Array) -> Array:
        """Return `x`, or else some point at which the data are possible."""
        likelihood = self.likelihood
        if visit(likelihood, x).value > -np.inf:
            return x
        _refuse_missing_predictors(likelihood)
        blocks = likelihood.program.parameters.blocks.values()
        for magnitude in (
            [*(0.5 * 3.0 ** np.arange(28)), *(0.1 ** np.arange(1, 10))] if len(x) else []
        ):
            candidates = []
            for attempt in range(24):
                step = self.rng.normal(size=len(x)) * (attempt % 3 == 0)
                for block in blocks:
                    step[block] += self.rng.choice([-1.0, 0.0, 1.0]) * self.rng.uniform(0.5, 1)
                reach = np.where(self._bounded, 2 * np.log1p(magnitude), magnitude)
                candidates.append(x + reach * step)
            if (best := self._best(candidates)).value > -np.inf:
                return best.x
        raise _why_impossible(likelihood, x)

    def proposals(self, first: Array, best: Summit) -> Iterator[Array]:
        """Yield starts around the best peak, from the data, from the priors, and of any size."""
        kinds = [(self._around_peak, 3), (self._from_prior, 8), (self._from_data, 20)]
        if _lost(best).any():
            # On a plateau the peak says little, and a location most likely lies outside the data.
            kinds[0] = self._from_data, 60
            if first[~self._bounded].all() and not self._bounded.all():
                # The user's start may be good and its path unlucky. It also orders equal peaks.
                kinds = [(self._near_first, 8), (self._near_first, 8), kinds[0]]
        kinds.append((self._any_size, 8))
        for kind, count in cycle(kinds):
            candidates = [kind(first, best) for _ in range(count)]
            point = self._best(candidates)
            yield point.x if point.value > -np.inf else self._towards(best.x, candidates[0])

    def _best(self, candidates: list[Array]) -> Point:
        return max((visit(self.likelihood, x) for x in candidates), key=lambda point: point.value)

    def _towards(self, safe: Array, x: Array) -> Array:
        return self._best([safe + (x - safe) * share for share in (0.5, -0.5, 0.01, 0.0)]).x

    def _around_peak(self, first: Array, best: Summit) -> Array:
        # One row's worth of uncertainty is a large move, whatever the units and offsets.
        spread = (
            best.curvature.scale * np.sqrt(max(self.likelihood.n_obs, 1)) * self.rng.uniform(0.5, 2)
        )
        lost = self._bounded & (best.curvature.numb | (best.outcome == "unbounded"))
        # A coefficient that runs off has no uncertainty to go by.
        spread = np.where(
            (spread > 1e4 * np.abs(best.x)) & (np.abs(best.x) > 1), np.abs(best.x), spread
        )
        spread = np.where(self._bounded, 1.0, spread)
        return np.asarray(np.where(lost, first, best.x) + spread * self.rng.normal(size=len(first)))

    def _near_first(self, first: Array, best: Summit) -> Array:
        shift = self.rng.normal(0, 0.4, len(first))
        return np.where(self._bounded, first + 2 * shift, first * np.exp(shift))

    def _any_size(self, first: Array, best: Summit) -> Array:
        size = len(first)
        unknown = self.rng.choice([-1, 1, 1], size) * 10 ** self.rng.uniform(-3, 3, size)
        scaled = np.where(first == 0, unknown, first * np.exp(self.rng.normal(0, 1.5, size)))
        return np.where(self._bounded, first + self.rng.normal(0, 1.5, size), scaled)

    def _from_data(self, first: Array, best: Summit) -> Array:
        """Give parameters the values and spreads of the data: a knot, a peak's place and width."""
        rng, lost, scales = self.rng, _lost(best), self.likelihood.space.scales
        x = np.where(lost, first, best.x)
        blocks = [b for b in self.likelihood.program.parameters.blocks.values() if len(b)]
        chosen = rng.integers(len(blocks))
        for place, block in enumerate(blocks):
            if self._columns and (place == chosen or lost[block].any()):
                column = self._columns[rng.integers(len(self._columns))]
                sizes = column.std() * 10 ** rng.uniform(-1.3, 0.5, len(block))
                sizes = sizes if rng.random() < 0.75 else 1 / sizes
                values = rng.choice(column, len(block)) if rng.random() < 0.6 else sizes
                other = np.where(self._bounded[block], rng.logistic(size=len(block)), values)
                x[block] = np.where(scales[block], np.log(sizes), other)
        return x

    def _from_prior(self, first: Array, best: Summit) -> Array:
        draw = self._prior(self.rng)
        return self.likelihood.coordinates(draw) if draw else self._any_size(first, best)


def _lost(summit: Summit) -> Array:
    """Mask the coordinates that the climb left on a plateau, a ridge or the way to infinity."""
    curvature = summit.curvature
    faint = curvature.directions[:, curvature.strengths < 1e-10] / curvature.scale[:, None]
    on_ridge = (np.abs(faint) > 0.01).any(axis=1)
    running = (summit.outcome != "converged") | (curvature.scale > 100 * (1 + np.abs(summit.x)))
    return np.asarray(on_ridge | running | curvature.numb)


def _refuse_missing_predictors(likelihood: ModelLikelihood) -> None:
    for name, term in likelihood.program.density.terms.items():
        for constant in ancestors([term]):
            if isinstance(constant, DenseTensorConstant) and constant.data.size > 1:
                gaps = np.argwhere(np.isnan(constant.data.squeeze()))
                if len(gaps):
                    raise InputError(
                        f"A predictor of {name!r} is NaN at {gaps[0].tolist()}. Drop the rows with "
                        "missing predictors, or give that predictor a distribution with observed=."
                    )


def _why_impossible(likelihood: ModelLikelihood, x: Array) -> Exception:
    """Name the first row that is impossible at the start."""
    program = likelihood.program
    density, counted = program.density, program.roles.observed + program.roles.potentials
    terms = density.at(
        [density.terms[v.name] for v in counted], program.start | likelihood.natural(x)
    )
    for variable, term in zip(counted, terms, strict=True):
        if np.isfinite(term).all():
            continue
        row = tuple(int(i) for i in np.argwhere(~np.isfinite(term))[0]) if np.ndim(term) else ()
        where = f"{variable.name}{list(row) if row else ''}"
        if variable.name not in likelihood.observed:
            return FitError(
                f"The potential {where} is {term[row]} at the start, and no parameter values were "
                "found that make the likelihood finite. Check it, or give initvals= that it allows."
            )
        value = likelihood.observed[variable.name][row]
        return InputError(
            f"The observed value {where} = {value} is impossible at every parameter value tried. "
            "Check that the distribution's support includes it and that this row's predictors are "
            "finite; if so, give initvals= (or other fixed= values)."
        )
    return FitError("No start was found at which the likelihood is finite. Give initvals=.")
