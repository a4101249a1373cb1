"""One step uphill: damped Newton, or a run of L-BFGS where Hessians are dear."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pmmle.core.arrays import EPS, Array
from pmmle.core.objective import Objective
from pmmle.optimise.curvature import Curvature, blur
from pmmle.optimise.tolerances import FARTHEST, SAME_HEIGHT, SATURATED

# No step multiplies a positive quantity by more than e to this power.
_STRIDE = 4.0
_DAMPINGS = np.append(10.0 ** np.arange(16, -26, -0.25), 0.0)


@dataclass(frozen=True)
class Point:
    """A point and its log-likelihood, which is minus infinity where it is impossible."""

    x: Array
    value: float


def visit(objective: Objective, x: Array) -> Point:
    """Evaluate `x`, with its logs and logits kept in range."""
    space = objective.space
    x = np.where(space.bounded, x.clip(-FARTHEST, np.where(space.ceiling, SATURATED, FARTHEST)), x)
    value = objective.value(x) if np.isfinite(x).all() else np.nan
    return Point(x, value if np.isfinite(value) else -np.inf)


def rounding(value: float) -> float:
    """Return the change in a log-likelihood that its own rounding could explain."""
    return 1e-12 + 100 * EPS * abs(value)


def is_just_under(value: float, heights: Sequence[float]) -> bool:
    """Say whether a climb has all but reached the height of a known peak."""
    return any(0 <= height - value < SAME_HEIGHT / 2 for height in heights)


def damped_step(
    objective: Objective, here: Point, gradient: Array, curvature: Curvature, damping: float
) -> tuple[Point, float] | None:
    """Take a Levenberg-Marquardt step. Return the point and the next damping, or None if stuck."""
    pull, sizes = curvature.pull(gradient), curvature.sizes
    moves = pull / (sizes + _DAMPINGS[:, None])
    strides = np.abs(moves @ curvature.directions[objective.space.bounded].T).max(1, initial=0.0)
    moves = moves[: max(1, np.argmax(np.append(strides, np.inf) > _STRIDE))]
    lengths = np.sqrt((moves**2).sum(axis=1))
    promises = moves @ pull - moves**2 @ sizes / 2

    def rung_for(length: float) -> int:
        return max(int(np.searchsorted(lengths, length, side="right")) - 1, 0)

    def to_floor(point: Point, rung: int, close: float) -> Point:
        """Drop back to the floor of a narrow curved valley, whose side a straight step climbs.

        That allows far longer steps, and only there does the Hessian show the valley's curvature.
        """
        along = moves[rung] ** 2 @ sizes / lengths[rung] ** 2
        across = sizes > 30 * along
        near = point.value > here.value - 1e3 * (1 + promises[rung])
        if along > 1e-2 or not across.any() or not near:
            return point
        basis = curvature.directions[:, across] / np.sqrt(sizes[across])
        return bfgs(objective, point, basis, 6, close)[0]

    def attempt(rung: int) -> tuple[Point, float]:
        point = visit(objective, here.x + curvature.directions @ moves[rung])
        if point.value < here.value + 0.75 * promises[rung]:
            point = to_floor(point, rung, 0.1 * promises[rung])
        return point, (point.value - here.value) / promises[rung]

    rung = rung_for(1.1 * lengths[min(np.searchsorted(-_DAMPINGS, -damping), len(lengths) - 1)])
    point, ratio = attempt(rung)
    shortened = False
    while not ratio > 0.05:
        if rung == 0 or promises[rung] < rounding(here.value):
            return None
        rung, shortened = min(rung_for(lengths[rung] / 3), rung - 1), True
        point, ratio = attempt(rung)
    while ratio > 0.75 and not shortened and rung < len(lengths) - 1:
        longer = max(rung_for(3 * lengths[rung]), rung + 1)
        further, its_ratio = attempt(longer)
        if further.value <= point.value or its_ratio < 0.5:
            break
        rung, point, ratio = longer, further, its_ratio
    point = to_floor(point, rung, 1e-7 * promises[rung])
    if ratio > 1.1 and rung == len(lengths) - 1:
        # A log that has little left to gain must not be dragged along by those that have.
        idle = objective.space.bounded & (np.abs(gradient) < 1)
        point = stretch(objective, np.where(idle, point.x, here.x), point, 1e-3)
    return point, _DAMPINGS[rung] * (0.3 if ratio > 0.75 else 1.0 if ratio > 0.25 else 3.0)


def stretch(objective: Objective, origin: Array, point: Point, worth: float) -> Point:
    """Double the step from `origin` to `point` for as long as that gains more than `worth`."""
    for _ in range(60):
        step = point.x - origin
        stride = np.abs(step[objective.space.bounded]).max(initial=_STRIDE)
        further = visit(objective, point.x + step * _STRIDE / stride)
        if further.value <= point.value + worth:
            break
        point = further
    return point


def fine_step(
    objective: Objective, here: Point, gradient: Array, curvature: Curvature, shrink: float
) -> tuple[Point, Array] | None:
    """Take a Newton step whose gain is lost in rounding, if it brings the gradient down."""
    x = here.x + curvature.newton(gradient)
    value, slopes = objective.gradient(x)
    closer = curvature.distance(slopes) < shrink * curvature.distance(gradient)
    if closer and value > here.value - 1e-7 - 100 * (rounding(value) + blur(x, curvature.scale)):
        return Point(x, value), slopes
    return None


def bfgs(
    objective: Objective,
    here: Point,
    basis: Array,
    iterations: int,
    close: float = 0.0,
    noise: float = 0.0,
    heights: Sequence[float] = (),
    enough: float = 0.0,
    has_arrived: Callable[[Point, Array], bool] | None = None,
) -> tuple[Point, bool]:
    """Run BFGS along the columns of `basis`, and say whether it came `close` to a maximum.

    Levelling off just under one of the `heights` of known peaks counts as close, and so does a
    point and slope of which `has_arrived` holds. At a kink the
    slope never vanishes, so there it stops once a step promises less than `enough`. Its weak Wolfe
    search converges at kinks too (Lewis and Overton, 2013). SciPy's searches ask for a small
    slope, which no point on a kink has.
    """
    inverse, bounded = np.eye(basis.shape[1]), objective.space.bounded
    slope = objective.gradient(here.x)[1] @ basis
    slack, close = (10 * (rounding(here.value) + noise), close + 30 * noise**2) if close else (0, 0)
    for _ in range(iterations):
        way, short, long = inverse @ slope, 0.0, np.inf
        if not np.isfinite(way).all():  # The slope overflowed, or the last step showed no bend.
            return here, False
        known = is_just_under(here.value, heights)
        if max(slope @ way, slope @ slope) <= close or slope @ way < (
            2 * SAME_HEIGHT if known else enough
        ):
            return here, True
        longest = _STRIDE / np.abs((basis @ way)[bounded]).max(initial=1e-9)
        length = min(1.0, longest)
        for _ in range(8 if close else 45):
            x = here.x + basis @ (length * way)
            value, gradient = objective.gradient(x)
            if not here.value + 1e-6 * length * (slope @ way) - slack < value < np.inf:
                long = length
            elif gradient @ basis @ way > 0.7 * (slope @ way):
                short = length
            else:
                break
            if short >= longest:
                return visit(objective, x), False
            length = (short + long) / 2 if long < np.inf else min(2 * length, longest)
        else:
            return visit(objective, here.x + basis @ (short * way)), False
        step, change = length * way, slope - gradient @ basis
        bend, image = step @ change, inverse @ change
        half = np.outer(step, (1 + change @ image / bend) * step / 2 - image) / bend
        inverse += half + half.T
        here, slope = Point(x, value), gradient @ basis
        if has_arrived and has_arrived(here, gradient):
            return here, True
    return here, False


def holding(basis: Array, held: Array) -> Array:
    """Return the axes that remain of `basis` once the `held` coordinates cannot move."""
    rows = basis[held & basis.any(axis=1)]
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    turn = np.linalg.qr(rows.T, mode="complete")[0][:, len(rows) :]
    return np.where(held[:, None], 0.0, basis @ turn)


def quasi_newton(objective: Objective, here: Point, curvature: Curvature | None) -> Point:
    """Run L-BFGS for about the cost of two Hessians, in the metric of the last one."""
    from scipy.optimize import minimize

    basis = None if curvature is None else curvature.directions / np.sqrt(curvature.sizes + 1e-12)
    best = here

    def downhill(z: Array) -> tuple[float, Array]:
        nonlocal best
        x = here.x + (z if basis is None else basis @ z)
        in_range = (np.abs(x - here.x)[objective.space.bounded] < 5 * _STRIDE).all()
        value, gradient = objective.gradient(x) if in_range else (-np.inf, x)
        if not np.isfinite(value + gradient.sum()):
            return 1 + abs(here.value), np.zeros_like(z)
        if value > best.value:
            best = Point(x, value)
        return here.value - value, -(gradient if basis is None else gradient @ basis)

    size = len(here.x) if basis is None else basis.shape[1]
    options = {"maxfun": 20 + size // 2, "maxcor": 30, "ftol": 1e-14, "gtol": 1e-7}
    if size:
        minimize(downhill, np.zeros(size), jac=True, method="L-BFGS-B", options=options)
    return best
