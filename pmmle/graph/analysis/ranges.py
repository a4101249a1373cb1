"""Where each coordinate may plausibly lie: within its bounds, its prior, or the data's values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.special import expit, logit

from pmmle.core.arrays import Array
from pmmle.core.objective import Space
from pmmle.graph.program import Program
from pmmle.graph.reading.terms import Terms
from pmmle.graph.simulation import prior_sampler

_PRIOR_DRAWS = 40
_KNOTS = np.linspace(0, 1, 7)
# A range stops this share short of an edge, where no climb could start.
_INSIDE = 1e-3


@dataclass(frozen=True)
class Ranges:
    """For each coordinate, knots that cut its range into equally plausible parts.

    They are on the scale of the parameter itself: a frequency is searched evenly, not its log.
    """

    space: Space
    knots: Array

    @classmethod
    def of(cls, space: Space, draws: Array, x: Array) -> Ranges:
        """Cover the priors' `draws` (rows of coordinates, NaN if improper), and well beyond `x`."""
        here, size = _unfolded(space, x), len(x)
        proper = np.isfinite(draws).any(axis=0)
        sample = np.where(proper, _unfolded(space, draws), here)
        knots = np.nanquantile(np.where(np.isfinite(sample), sample, np.nan), _KNOTS, axis=0)
        spread = np.where(proper, np.ptp(knots, axis=0) / 2, 2 * np.maximum(np.abs(here), 5))
        reach = np.where(np.abs(here) < 1e3 * (np.abs(knots).max(axis=0) + spread), here, knots[0])
        low = np.where(space.bounded, 0, np.minimum(knots[0] - spread, reach - np.abs(reach)))
        high = np.where(space.ceiling, 1, np.maximum(knots[-1] + spread, reach + np.abs(reach)))
        even = np.linspace(low, high, len(_KNOTS))
        # With no prior to go by, the second set of knots fills the gaps of the first.
        between = (even + np.vstack([even[1:], high[None]])) / 2
        both = np.vstack([even, np.where(proper, knots, between)]).reshape(-1, size)
        return cls(space, np.sort(both, axis=0))

    def places(self, index: int, shares: Array) -> Array:
        """Return the values of one coordinate at `shares` of its range."""
        knots, shares = self.knots[:, index], np.clip(shares, _INSIDE, 1 - _INSIDE)
        values = np.interp(shares, np.linspace(0, 1, len(knots)), knots)
        if self.space.bounded[index]:
            return np.asarray(logit(values) if self.space.ceiling[index] else np.log(values))
        return np.asarray(values)

    def point(self, shares: Array) -> Array:
        """Map a point of the unit cube to coordinates."""
        return np.array([self.places(index, share) for index, share in enumerate(shares)])


def _unfolded(space: Space, x: Array) -> Array:
    return np.where(space.ceiling, expit(x), np.where(space.floor, np.exp(x), x))


def space_filling_points(size: int, rng: np.random.Generator) -> Iterator[Array]:
    """Fill the unit cube evenly, in steps of the generalised golden ratio, from a random corner.

    SciPy has such sequences too, but importing them takes longer than a small fit.
    """
    ratio = 2.0
    for _ in range(30):
        ratio = (1 + ratio) ** (1 / (size + 1))
    origin, step = rng.random(size), ratio ** -np.arange(1.0, size + 1)
    # In many dimensions the first steps are nearly equal, so the sequence is taken in strides.
    return ((origin + k * step) % 1 for k in count(0, size))


def prior_draws(program: Program) -> Array:
    """Return coordinates drawn from the priors, one draw in each row; NaN where there is none."""
    draw, rng = prior_sampler(program.model, program.roles.parameters), np.random.default_rng(0)
    rows = np.full((_PRIOR_DRAWS, program.parameters.space.size), np.nan)
    for row in rows:
        values = draw(rng)
        x = program.coordinates_of(program.start | values)
        for name in values:
            row[program.parameters.blocks[name]] = x[program.parameters.blocks[name]]
    return rows


def data_columns(density: Terms) -> list[Array]:
    """Return samples of the observed values and of each predictor."""
    arrays = [array for array in density.predictors(density.terms.values()) if array.size > 2]
    observed = list(density.observed.values())
    samples = [np.ravel(a)[:: 1 + a.size // 2000].astype(float) for a in arrays + observed]
    return [s for s in (s[np.isfinite(s)] for s in samples) if len(s) and s.std() > 0]
