"""Sorting the directions around a climb: curved, level, running off, or closed by an edge."""

from dataclasses import dataclass

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError
from pmmle.core.objective import Objective
from pmmle.inference.likelihood import Likelihood, WithRows, require
from pmmle.optimise.curvature import information, reach
from pmmle.optimise.maximiser import Climb, Frame
from pmmle.optimise.steps import holding, visit
from pmmle.optimise.tolerances import LEVEL

# A rise or fall in the log-likelihood that is beyond doubt.
_CLEAR = 1e-5


@dataclass(frozen=True)
class Geometry:
    """The directions around a climb, as the columns of arrays.

    Attributes
    ----------
    axes : array
        The curved directions, one standard error long: ``axes @ axes.T`` is the covariance.
    inside : array
        The same directions at unit length, as those of the other kinds are.
    level, running, walls, edges : arrays
        Where the likelihood is level, rises for ever, becomes impossible, or meets a constraint.
    flat : tuple of pairs of arrays
        The ends of the level directions that are only a flat top.
    infinite, stopped : bool
        Whether the likelihood itself runs to infinity, and whether the climb gave up.
    blamed : array
        The directions that make the likelihood infinite.
    kinked : bool
        Whether corners are all that is irregular here, so that `axes` span every direction.
    finite_limit : bool
        Whether the parameters run off while the likelihood stays bounded.
    shortfall : float
        How much higher the likelihood may be, in the limit or by rounding.
    """

    x: Array
    value: float
    ends: Array
    axes: Array
    inside: Array
    level: Array
    running: Array
    walls: Array
    edges: Array
    flat: tuple[tuple[Array, Array], ...]
    infinite: bool
    blamed: Array
    stopped: bool
    kinked: bool
    converged: bool
    finite_limit: bool
    shortfall: float
    scale: Array
    frame: Frame | None

    @property
    def regular(self) -> bool:
        return not (self.level.size or self.running.size or self.walls.size or self.edges.size)


def geometry_at(likelihood: Likelihood, climb: Climb) -> Geometry:
    """Classify every direction around `climb`."""
    space, curvature, ends = likelihood.space, climb.curvature, climb.ends
    closed = space.closed(ends)
    endless = space.scales & (ends > 0)
    running = _units(curvature.scale, endless)
    level = _units(curvature.scale, curvature.inert & ~closed & ~endless)
    axes, walls = np.empty((space.size, 0)), _units(curvature.scale, climb.walled)

    if climb.outcome == "drifting":
        axes, irregular = _split(likelihood, climb)
        running, level = (
            np.hstack([running, _drift(likelihood, climb)]),
            np.hstack([level, irregular]),
        )
    elif climb.outcome == "converged":
        axes, irregular = _split(likelihood, climb)
        away = _way_out(likelihood, climb, irregular)
        can_score = climb.kinked.any() and not away.size
        if (scored := _axes_from_scores(likelihood, climb) if can_score else None) is not None:
            axes = scored
        else:
            running, level = np.hstack([running, away]), np.hstack([level, irregular])
            # With no standard error to give, a corner is a limit like any other.
            walls = _units(curvature.scale, climb.walled | climb.kinked)
    if (closed.any() or running.size) and axes.size and not climb.kinked.any():
        steep = _steep(likelihood, climb, axes.any(axis=1) & ~running.any(axis=1))
        axes, walls = holding(axes, steep), _units(curvature.scale, climb.walled | steep)
    infinite = np.full(space.size, climb.outcome == "unbounded") | climb.infinite
    running = np.hstack([running, _units(curvature.scale, infinite)])
    for low, high in climb.flat:
        way = (high - low)[:, None] / np.linalg.norm((high - low) / curvature.scale)
        if (
            np.linalg.matrix_rank(np.hstack([level, way]) / curvature.scale[:, None], tol=1e-6)
            > level.shape[1]
        ):
            level = np.hstack([level, way])
    return Geometry(
        x=climb.x,
        value=climb.value,
        ends=np.where(closed, ends, 0.0),
        axes=axes,
        inside=_orthonormal(axes, curvature.scale)
        if axes.size
        else _rest(climb, running, level, walls),
        level=level,
        running=running,
        walls=walls,
        edges=_units(curvature.scale, closed),
        flat=climb.flat,
        kinked=bool(climb.kinked.any()) and axes.shape[1] == space.dimension,
        infinite=bool(infinite.any()),
        blamed=_units(curvature.scale, infinite & climb.blamed),
        stopped=climb.outcome == "stopped",
        converged=climb.outcome == "converged" and not running.size,
        finite_limit=climb.outcome in ("converged", "drifting")
        and running.size > 0
        and not infinite.any(),
        shortfall=climb.doubt,
        scale=curvature.scale,
        frame=climb.frame() and Frame(axes, curvature.scale, ends),
    )


def _units(scale: Array, mask: Array) -> Array:
    units = np.zeros((len(scale), mask.sum()))
    units[mask, np.arange(mask.sum())] = scale[mask]
    return units


def _rest(climb: Climb, *others: Array) -> Array:
    """Stand in for the curved directions where none could be measured."""
    claimed = np.hstack(others).any(axis=1) | climb.curvature.inert
    return _units(climb.curvature.scale, ~claimed)


def _orthonormal(directions: Array, scale: Array) -> Array:
    scaled = directions / scale[:, None]
    gram = scaled.T @ scaled
    lengths = np.sqrt(gram.diagonal())
    if np.allclose(gram / lengths / lengths[:, None], np.eye(len(gram)), atol=1e-3):
        return np.asarray(directions / lengths)
    return np.asarray(np.linalg.qr(scaled)[0] * scale[:, None])


def _split(objective: Objective, climb: Climb) -> tuple[Array, Array]:
    """Separate the directions whose curvature is real from the rest.

    The size of a curvature cannot tell: a badly conditioned design has a tiny real one, and a
    curved ridge has a tiny false one. A real one stays the same a little way off.
    """
    curvature, x = climb.curvature, climb.x
    # A logarithm's standard error in the thousands is no curvature to speak of.
    in_logs = np.abs(curvature.directions[objective.space.bounded]).max(axis=0, initial=0.0)
    curved = curvature.strengths > np.maximum(LEVEL, (in_logs / 3000) ** 2)
    axes = curvature.directions[:, curved] / np.sqrt(curvature.strengths[curved])
    rest = curvature.directions[:, ~curved]
    signs = np.random.default_rng(0).choice([-1.0, 1.0], axes.shape[1])
    step = reach(x, curvature.scale)
    ahead = objective.gradient(x + step * axes @ signs)[1]
    behind = (
        2 * climb.gradient - ahead
        if objective.is_dear
        else objective.gradient(x - step * axes @ signs)[1]
    )
    if np.allclose((behind - ahead) @ axes / (2 * step), signs, atol=0.1):
        return axes, rest

    # Curvatures far below the rest can be false by so much that they would swamp the test.
    doubtful = np.flatnonzero(curvature.strengths[curved] < 1e-6)
    false = [i for i in doubtful if not _holds(objective, x, axes[:, i], step)]
    rest, axes = np.hstack([rest, axes[:, false]]), np.delete(axes, false, axis=1)
    moved = x + axes @ (climb.gradient @ axes)
    gradient = objective.gradient(moved)[1]
    again = axes.T @ information(objective, moved, gradient, axes, curvature.scale)
    ratios, turn = np.linalg.eigh(np.nan_to_num(again + again.T) / 2)
    axes = axes @ turn
    steady = np.abs(ratios - 1) < 0.05
    steady[steady] = [_holds(objective, x, axis, step) for axis in axes.T[steady]]
    irregular = np.hstack([rest, axes[:, ~steady]])
    return axes[:, steady], _orthonormal(
        irregular, curvature.scale
    ) if irregular.size else irregular


def _holds(objective: Objective, x: Array, axis: Array, step: float) -> bool:
    """Say whether the slope along `axis` changes as a unit curvature would have it."""
    for length in step, step / 30, step * 30:
        behind, ahead = (objective.gradient(x + way * length * axis)[1] for way in (-1, 1))
        if abs((behind - ahead) @ axis / (2 * length) - 1) < 0.1:
            return True
    return False


def _steep(objective: Objective, climb: Climb, free: Array) -> Array:
    """Mask the `free` coordinates whose curvature is only the foot of a wall.

    As a spread runs to 0, or a skewness to infinity, a tail becomes a hard limit of the data. A
    twentieth of a standard error should cost next to nothing, and there costs more than one.
    """
    steps = _units(climb.curvature.scale / 20, free)

    def is_steep(step: Array) -> bool:
        return any(visit(objective, climb.x + k * step).value < climb.value - 0.5 for k in (-1, 1))

    any_is = is_steep(steps @ np.random.default_rng(0).choice([-1.0, 1.0], free.sum()))
    steep = np.zeros_like(free)
    steep[free] = [any_is and is_steep(step) for step in steps.T]
    return steep


def _way_out(objective: Objective, climb: Climb, irregular: Array) -> Array:
    """Return an irregular direction along which the likelihood has risen and never falls."""
    x, scale = climb.x, climb.curvature.scale
    space = objective.space
    # Shares and probabilities have nowhere to run to.
    can_run = space.scales | ~space.bounded
    for travelled in (x, x - climb.origin) if irregular.size else ():
        way = irregular @ (irregular.T @ (travelled * can_run / scale**2))
        length = np.linalg.norm(way / scale)
        moves = np.abs(way / scale) > 1e-3 * length
        if (moves & ~can_run).any() or not (moves & ~space.closed(way)).any():
            continue
        most = min(10.0, 8 / np.abs(way[space.bounded]).max(initial=0.1))
        beyond = [visit(objective, x + times * way).value for times in (most / 10, most)]
        if visit(objective, x - way).value < climb.value - _CLEAR < min(beyond):
            return np.asarray(way[:, None] / length)
    return irregular[:, :0]


def _drift(objective: Objective, climb: Climb) -> Array:
    """Return the coordinates that were still changing by a good part of their size."""
    change = np.abs(climb.x - climb.origin)
    return _units(
        climb.curvature.scale,
        change > 0.05 * np.where(objective.space.bounded, 1, np.abs(climb.x)),
    )


def _axes_from_scores(likelihood: Likelihood, climb: Climb) -> Array | None:
    """Take the information from the spread of the rows' scores, since a kink has no curvature."""
    free = (
        likelihood.space.movable(climb.x) & ~climb.walled & ~climb.curvature.inert & ~climb.infinite
    )
    units = _units(climb.curvature.scale, free)
    try:
        products = require(likelihood, WithRows).score_products(climb.x, units)
    except InputError:
        return None
    # A smooth coordinate does have a curvature, which a few rows give far better than their scores.
    smooth, mixed = (
        (climb.curvature.directions.any(axis=1) & (climb.curvature.diagonal > 0))[free],
        products.copy(),
    )
    scale = climb.curvature.scale
    mixed[:, smooth] = units.T @ information(
        likelihood, climb.x, climb.gradient, units[:, smooth], scale
    )
    mixed[smooth] = mixed[:, smooth].T
    for matrix in mixed, products:
        sizes = np.sqrt(matrix.diagonal())
        strengths, turn = np.linalg.eigh(np.nan_to_num(matrix / sizes / sizes[:, None]))
        if strengths.min() > 1e-12:
            return np.asarray(units / sizes @ turn / np.sqrt(strengths))
    return None
