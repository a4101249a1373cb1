"""The lie of a posterior before it is sampled: its peaks and their shapes.

Chains that all start at the ML estimate would agree with each other whatever else the posterior
holds. So scouts climb from scattered points, and every peak that matters gets a chain.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from pmmle.core.arrays import Array
from pmmle.core.objective import Objective
from pmmle.optimise.curvature import measure
from pmmle.optimise.differences import difference_information

CLIMBS = 6
SCOUT_REACHES = np.geomspace(4, 60, 12)
LEAST_MASS = 0.05
VALLEY_DEPTH = 2.0
HOPELESS_FALL = 30.0


@dataclass(frozen=True)
class Mode:
    """A point, with a normal approximation to the posterior around it.

    Attributes
    ----------
    root : array
        At a peak, R such that R R' is the covariance. Elsewhere, each coordinate's own scale.
    """

    y: Array
    height: float
    root: Array

    @property
    def variances(self) -> Array:
        return np.asarray(np.sum(self.root**2, axis=1) if self.root.ndim == 2 else self.root**2)

    @property
    def log_mass(self) -> float:
        return self.height + float(np.linalg.slogdet(self.root)[1])

    def at(self, u: Array) -> Array:
        """Return the point that lies `u` standard deviations away."""
        return np.asarray(self.y + (self.root @ u if self.root.ndim == 2 else self.root * u))

    def nearby(self, density: Objective, rng: np.random.Generator) -> Array:
        """Draw a start for a chain, moving it closer while it is implausible."""
        u = rng.standard_normal(len(self.y))
        for shrunk in 0.5 ** np.arange(20):
            if density.value(self.at(shrunk * u)) > self.height - 2 * len(u) - 10:
                return self.at(shrunk * u)
        return self.y

    def is_normal(self, density: Objective, rng: np.random.Generator) -> bool:
        """Say whether the approximation is close enough to serve as the sampler's fixed metric."""
        if self.root.ndim == 1:
            return False
        draws = rng.standard_normal((64, len(self.y)))
        misfits = [density.value(self.at(u)) + u @ u / 2 for u in draws]
        return bool(np.std(misfits) < max(0.7, 0.35 * np.sqrt(len(self.y))))


def local_scales(density: Objective, y: Array) -> Mode:
    """Stay at `y`, and only measure how far each coordinate can move alone."""
    height, slope = density.gradient(y)
    units = (1.0 * (np.arange(len(y)) == j)[:, None] for j in range(len(y)))
    bends = np.abs([np.vdot(u, difference_information(density, y, slope, u, 0.01)) for u in units])
    return Mode(y, height, np.where((bends > 0) & (bends < np.inf), bends, 1.0) ** -0.5)


def mode_above(density: Objective, y: Array) -> Mode | None:
    """Climb from `y` to a peak. A funnel or a cliff has none."""
    scale, every = np.ones(len(y)), np.ones(len(y), dtype=bool)
    for _ in range(CLIMBS):
        height, slope = density.gradient(y)
        if not np.isfinite(slope).all():
            return None
        curvature = measure(density, y, height, slope, every, scale)
        here = Mode(y, height, curvature.directions / np.sqrt(curvature.sizes))
        if curvature.distance(slope) < 1e-3:
            return _widened(density, here) if curvature.strengths.min() > 1e-12 else None
        y, scale = _climb(density, here, np.zeros(len(y))), curvature.scale
    return None


def other_modes(
    density: Objective,
    home: Mode,
    starts_elsewhere: Iterable[Array],
    canonical: Callable[[Array], Array | None],
    rng: np.random.Generator,
) -> list[Mode]:
    """Return the peaks that hold a fair share of the posterior, the largest first.

    Climbs set out from `starts_elsewhere` and from around `home`. `canonical` gives the labels
    of `home`, or returns None for one that is to be passed over.
    """
    offsets = [np.linalg.solve(home.root, y - home.y) for y in starts_elsewhere]
    offsets += [reach * rng.standard_normal(len(home.y)) for reach in SCOUT_REACHES]
    found = [home]

    def is_new(y: Array) -> bool:
        return all(_valley_between(density, y, mode.y) for mode in found)

    for offset in offsets:
        y = _climb(density, home, offset)
        if not density.value(y) > max(mode.height for mode in found) - HOPELESS_FALL:
            continue
        end = canonical(y)
        mode = mode_above(density, end) if end is not None and is_new(end) else None
        if mode and (top := canonical(mode.y)) is not None and is_new(top):
            found.append(mode)
    found.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in found if mode.log_mass > found[0].log_mass + np.log(LEAST_MASS)]


def _widened(density: Objective, peak: Mode) -> Mode:
    """Measure a peak again over a good part of its width, where rounding no longer matters."""
    steps = 0.2 * peak.root.T
    changes = [density.gradient(peak.y - s)[1] - density.gradient(peak.y + s)[1] for s in steps]
    bends = np.array(changes) @ peak.root / 0.4
    if not np.isfinite(bends).all():
        return peak
    strengths, axes = np.linalg.eigh((bends + bends.T) / 2)
    return replace(peak, root=peak.root @ axes / np.sqrt(strengths)) if strengths[0] > 0 else peak


def _climb(density: Objective, base: Mode, offset: Array) -> Array:
    """Run L-BFGS in units of the spread at `base`, which frees it from the model's units."""

    def cost(u: Array) -> tuple[float, Array]:
        height, slope = density.gradient(base.at(u))
        if not (np.isfinite(height) and np.isfinite(slope).all()):
            return np.inf, np.zeros_like(u)
        return base.height - height, -base.root.T @ slope

    options = {"maxfun": 200, "gtol": 1e-3}
    return base.at(minimize(cost, offset, jac=True, method="L-BFGS-B", options=options).x)


def _valley_between(density: Objective, a: Array, b: Array) -> bool:
    first, *between, last = (density.value(a + t * (b - a)) for t in np.linspace(0, 1, 9))
    return not np.min(between) > min(first, last) - VALLEY_DEPTH
