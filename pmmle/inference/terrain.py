"""Sorting the directions around a summit: curved, level, running off, or closed by an edge."""

from dataclasses import dataclass

import numpy as np

from pmmle.errors import InputError
from pmmle.inference.curvature import LEVEL, information, reach
from pmmle.inference.maximiser import Frame, Summit
from pmmle.inference.probes import jitter
from pmmle.inference.steps import FARTHEST, Point, holding, visit
from pmmle.likelihood import Array, Likelihood, Objective

# A rise or fall in the log-likelihood that is beyond doubt.
_CLEAR = 1e-5


@dataclass(frozen=True)
class Terrain:
    """The directions around a summit, as the columns of arrays.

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
    infinite : bool
        Whether the likelihood itself runs to infinity.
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
    kinked: bool
    converged: bool
    finite_limit: bool
    shortfall: float
    scale: Array
    frame: Frame | None

    @property
    def regular(self) -> bool:
        return not (self.level.size or self.running.size or self.walls.size or self.edges.size)


def survey(likelihood: Likelihood, summit: Summit) -> Terrain:
    """Classify every direction around `summit`."""
    space, curvature, ends = likelihood.space, summit.curvature, summit.ends
    closed = space.closed(ends)
    endless = space.scales & (ends > 0)
    running = _units(curvature.scale, endless)
    level = _units(curvature.scale, curvature.numb & ~closed & ~endless)
    axes, walls = np.empty((space.size, 0)), _units(curvature.scale, summit.walled)

    if summit.outcome == "unbounded":
        running = np.hstack([running, _units(curvature.scale, _collapsed(likelihood, summit))])
    elif summit.outcome == "drifting":
        axes, irregular = _split(likelihood, summit)
        running, level = (
            np.hstack([running, _drift(likelihood, summit)]),
            np.hstack([level, irregular]),
        )
    elif summit.outcome == "converged":
        axes, irregular = _split(likelihood, summit)
        away = _way_out(likelihood, summit, irregular)
        can_score = summit.kinked.any() and not away.size
        if (scored := _axes_from_scores(likelihood, summit) if can_score else None) is not None:
            axes = scored
        else:
            running, level = np.hstack([running, away]), np.hstack([level, irregular])
            # With no standard error to give, a corner is a limit like any other.
            walls = _units(curvature.scale, summit.walled | summit.kinked)
    if (closed.any() or running.size) and axes.size and not summit.kinked.any():
        steep = _steep(likelihood, summit, axes.any(axis=1) & ~running.any(axis=1))
        axes, walls = holding(axes, steep), _units(curvature.scale, summit.walled | steep)
    for low, high in summit.flat:
        way = (high - low)[:, None] / np.linalg.norm((high - low) / curvature.scale)
        if (
            np.linalg.matrix_rank(np.hstack([level, way]) / curvature.scale[:, None], tol=1e-6)
            > level.shape[1]
        ):
            level = np.hstack([level, way])
    return Terrain(
        x=summit.x,
        value=summit.value,
        ends=np.where(closed, ends, 0.0),
        axes=axes,
        inside=_orthonormal(axes, curvature.scale)
        if axes.size
        else _rest(summit, running, level, walls),
        level=level,
        running=running,
        walls=walls,
        edges=_units(curvature.scale, closed),
        flat=summit.flat,
        kinked=bool(summit.kinked.any()) and axes.shape[1] == space.dimension,
        infinite=summit.outcome == "unbounded",
        converged=summit.outcome == "converged" and not running.size,
        finite_limit=summit.outcome in ("converged", "drifting") and bool(running.size),
        shortfall=summit.doubt,
        scale=curvature.scale,
        frame=summit.frame() and Frame(axes, curvature.scale, ends),
    )


def _units(scale: Array, mask: Array) -> Array:
    units = np.zeros((len(scale), mask.sum()))
    units[mask, np.arange(mask.sum())] = scale[mask]
    return units


def _rest(summit: Summit, *others: Array) -> Array:
    """Stand in for the curved directions where none could be measured."""
    claimed = np.hstack(others).any(axis=1) | summit.curvature.numb
    return _units(summit.curvature.scale, ~claimed)


def _orthonormal(directions: Array, scale: Array) -> Array:
    scaled = directions / scale[:, None]
    gram = scaled.T @ scaled
    lengths = np.sqrt(gram.diagonal())
    if np.allclose(gram / lengths / lengths[:, None], np.eye(len(gram)), atol=1e-3):
        return np.asarray(directions / lengths)
    return np.asarray(np.linalg.qr(scaled)[0] * scale[:, None])


def _split(objective: Objective, summit: Summit) -> tuple[Array, Array]:
    """Separate the directions whose curvature is real from the rest.

    The size of a curvature cannot tell: a badly conditioned design has a tiny real one, and a
    curved ridge has a tiny false one. A real one stays the same a little way off.
    """
    curvature, x = summit.curvature, summit.x
    # A logarithm's standard error in the thousands is no curvature to speak of.
    in_logs = np.abs(curvature.directions[objective.space.bounded]).max(axis=0, initial=0.0)
    curved = curvature.strengths > np.maximum(LEVEL, (in_logs / 3000) ** 2)
    axes = curvature.directions[:, curved] / np.sqrt(curvature.strengths[curved])
    rest = curvature.directions[:, ~curved]
    signs = np.random.default_rng(0).choice([-1.0, 1.0], axes.shape[1])
    step = reach(x, curvature.scale)
    behind, ahead = (objective.gradient(x + way * step * axes @ signs)[1] for way in (-1, 1))
    if np.allclose((behind - ahead) @ axes / (2 * step), signs, atol=0.1):
        return axes, rest

    # Curvatures far below the rest can be false by so much that they would swamp the test.
    doubtful = np.flatnonzero(curvature.strengths[curved] < 1e-6)
    false = [i for i in doubtful if not _holds(objective, x, axes[:, i], step)]
    rest, axes = np.hstack([rest, axes[:, false]]), np.delete(axes, false, axis=1)
    moved = x + axes @ (summit.gradient @ axes)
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


def _steep(objective: Objective, summit: Summit, free: Array) -> Array:
    """Mask the `free` coordinates whose curvature is only the foot of a wall.

    As a spread runs to 0, or a skewness to infinity, a tail becomes a hard limit of the data. A
    twentieth of a standard error should cost next to nothing, and there costs more than one.
    """
    steps = _units(summit.curvature.scale / 20, free)

    def is_steep(step: Array) -> bool:
        return any(
            visit(objective, summit.x + k * step).value < summit.value - 0.5 for k in (-1, 1)
        )

    any_is = is_steep(steps @ np.random.default_rng(0).choice([-1.0, 1.0], free.sum()))
    steep = np.zeros_like(free)
    steep[free] = [any_is and is_steep(step) for step in steps.T]
    return steep


def _way_out(objective: Objective, summit: Summit, irregular: Array) -> Array:
    """Return an irregular direction along which the likelihood has risen and never falls."""
    x, scale = summit.x, summit.curvature.scale
    space = objective.space
    # Shares and probabilities have nowhere to run to.
    can_run = space.scales | ~space.bounded
    for travelled in (x, x - summit.origin) if irregular.size else ():
        way = irregular @ (irregular.T @ (travelled * can_run / scale**2))
        length = np.linalg.norm(way / scale)
        moves = np.abs(way / scale) > 1e-3 * length
        if (moves & ~can_run).any() or not (moves & ~space.closed(way)).any():
            continue
        most = min(10.0, 8 / np.abs(way[space.bounded]).max(initial=0.1))
        beyond = [visit(objective, x + times * way).value for times in (most / 10, most)]
        if visit(objective, x - way).value < summit.value - _CLEAR < min(beyond):
            return np.asarray(way[:, None] / length)
    return irregular[:, :0]


def _drift(objective: Objective, summit: Summit) -> Array:
    """Return the coordinates that were still changing by a good part of their size."""
    change = np.abs(summit.x - summit.origin)
    return _units(
        summit.curvature.scale,
        change > 0.05 * np.where(objective.space.bounded, 1, np.abs(summit.x)),
    )


def _collapsed(objective: Objective, summit: Summit) -> Array:
    """Find the coordinates that take the likelihood to infinity."""
    space, x = objective.space, summit.x
    bounded = space.bounded
    blamed = bounded & (np.abs(x) >= FARTHEST) & (summit.gradient * np.sign(x) > 0.1)
    if blamed.any():
        return np.asarray(blamed)
    noise = jitter(objective, Point(x, summit.value))
    for index in np.flatnonzero(bounded):
        # Widening the spread that collapsed makes the last digits harmless again.
        calmer = x.copy()
        calmer[index] -= 5 * np.sign(x[index]) if space.ceiling[index] else -5
        blamed[index] = jitter(objective, visit(objective, calmer)) < noise / 100
    blamed = blamed if blamed.any() else summit.walled
    return np.asarray(blamed if blamed.any() else bounded if bounded.any() else ~bounded)


def _axes_from_scores(likelihood: Likelihood, summit: Summit) -> Array | None:
    """Take the information from the spread of the rows' scores, since a kink has no curvature."""
    free = likelihood.space.movable(summit.x) & ~summit.walled & ~summit.curvature.numb
    units = _units(summit.curvature.scale, free)
    try:
        products = likelihood.score_products(summit.x, units)
    except InputError:
        return None
    # A smooth coordinate does have a curvature, which a few rows give far better than their scores.
    smooth, mixed = (
        (summit.curvature.directions.any(axis=1) & (summit.curvature.diagonal > 0))[free],
        products.copy(),
    )
    scale = summit.curvature.scale
    mixed[:, smooth] = units.T @ information(
        likelihood, summit.x, summit.gradient, units[:, smooth], scale
    )
    mixed[smooth] = mixed[:, smooth].T
    for matrix in mixed, products:
        sizes = np.sqrt(matrix.diagonal())
        strengths, turn = np.linalg.eigh(np.nan_to_num(matrix / sizes / sizes[:, None]))
        if strengths.min() > 1e-12:
            return np.asarray(units / sizes @ turn / np.sqrt(strengths))
    return None
