"""The modes of a posterior, and their shapes, before it is sampled.

Chains that all start at the ML estimate would agree with each other whatever else the posterior
holds. So it is searched as a likelihood is, and every mode that matters gets a chain.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.executors import QUIET
from pmmle.core.objective import Objective
from pmmle.optimise.differences import difference_information
from pmmle.optimise.maximiser import Climb, Effort
from pmmle.optimise.multistart import Climber, End, Proposal, Search

REACHES = np.geomspace(4, 60, 12)
LEAST_MASS = 0.05
VALLEY_DEPTH = 2.0
HOPELESS_FALL = 30.0

# A start for a chain needs no precision.
EFFORT = Effort(iterations=30, lean=True, close=1e-6)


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


def mode_above(density: Objective, y: Array) -> tuple[Mode | None, End]:
    """Climb from `y`. A funnel or a cliff has no mode."""
    end = Climber(density, EFFORT, []).first(y)
    curvature = end.measured.curvature
    is_curved = len(curvature.strengths) == len(y) and curvature.strengths.min() > 1e-12
    if not (is_curved and curvature.distance(end.measured.gradient) < 1e-3):
        return None, end
    return _widened(
        density, Mode(end.x, end.value, curvature.directions / np.sqrt(curvature.sizes))
    ), end


@dataclass
class _Given:
    """Proposes starts that were chosen beforehand."""

    points: list[Array]
    resolved: bool = True
    evaluations: int = 0

    def round(self, best: Climb, peaks: Sequence[End]) -> list[Proposal]:
        return [Proposal(point) for point in self.points]


def all_modes(
    density: Objective,
    home: Mode,
    first: End,
    starts: Iterable[Array],
    canonical: Callable[[Array], Array | None],
    rng: np.random.Generator,
) -> list[Mode]:
    """Return the modes that hold a fair share of the posterior, the largest first.

    Climbs set out from `starts` and from around `home`, where the `first` one ended. `canonical`
    gives a point the labels of `home`, or returns None for one that is to be passed over.
    """
    around = (home.at(reach * rng.standard_normal(len(home.y))) for reach in REACHES)
    points = [y for y in (*starts, *around) if np.isfinite(density.value(y))]
    search, found = Search(Climber(density, EFFORT, []), lambda spike, peak: True, [first]), [home]
    search.run(_Given(points), 1 + len(points), 1.0, QUIET)

    def new(y: Array) -> Array | None:
        own = canonical(y)
        return (
            own
            if own is not None and all(_valley_between(density, own, mode.y) for mode in found)
            else None
        )

    for end in search.ends[1:]:
        if (
            end.value > max(mode.height for mode in found) - HOPELESS_FALL
            and (y := new(end.x)) is not None
        ):
            mode = mode_above(density, y)[0]
            found += [mode] if mode and new(mode.y) is not None else []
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


def _valley_between(density: Objective, a: Array, b: Array) -> bool:
    first, *between, last = (density.value(a + t * (b - a)) for t in np.linspace(0, 1, 9))
    return not np.min(between) > min(first, last) - VALLEY_DEPTH
