"""The curvature at a point, measured so that neither units nor offsets cost accuracy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pmmle.core.arrays import EPS, Array
from pmmle.core.objective import Objective
from pmmle.optimise.differences import difference_information
from pmmle.optimise.tolerances import INERT, LEVEL, SATURATED

# The Hessian is dense: at this size it takes 800 MB, and minutes to decompose.
MOST_COORDINATES = 10_000


@dataclass(frozen=True)
class Curvature:
    """The information matrix in its principal directions.

    Attributes
    ----------
    scale : array (size,)
        Each coordinate's standard error were the others known: the unit of length.
    directions : array (size, k)
        Principal directions of unit length. They leave inert and held coordinates alone.
    strengths : array (k,)
        Minus the second derivative along each: all positive at a regular maximum.
    diagonal : array (size,)
        Minus the second derivative along each coordinate.
    """

    scale: Array
    directions: Array
    strengths: Array
    diagonal: Array
    inert: Array

    @cached_property
    def sizes(self) -> Array:
        return np.maximum(np.abs(self.strengths), LEVEL)

    def pull(self, gradient: Array) -> Array:
        """Return the slope along each direction; 0 where slope and curvature are both noise."""
        slopes = gradient @ self.directions
        noise = 1e-10 * max(1.0, np.abs(slopes).max(initial=0.0))
        return np.where((self.sizes <= LEVEL) & (np.abs(slopes) < noise), 0.0, slopes)

    def newton(self, gradient: Array, damping: float = 0.0) -> Array:
        """Return the Newton step, turned uphill where the curvature has the wrong sign."""
        return np.asarray(self.directions @ (self.pull(gradient) / (self.sizes + damping)))

    def distance(self, gradient: Array) -> float:
        """Return the squared distance to the maximum, in standard errors."""
        return float(np.sum(self.pull(gradient) ** 2 / self.sizes))


def information(
    objective: Objective, x: Array, gradient: Array, directions: Array, scale: Array
) -> Array:
    """Return minus the Hessian times `directions`: exactly if possible, else by differences."""
    exact = objective.information(x, directions)
    if exact is not None and np.isfinite(exact).all():
        return exact
    return difference_information(objective, x, gradient, directions, reach(x, scale))


def blur(x: Array, scale: Array) -> float:
    """Return the rounding of `x` in standard errors, which is also the log-likelihood's noise."""
    return float(EPS * np.abs(x / scale).max(initial=0.0))


def reach(x: Array, scale: Array) -> float:
    """Return a step, in standard errors, that is small but well clear of the rounding of `x`."""
    return float(np.clip(np.cbrt(blur(x, scale)), 1e-4, 0.1))


def measure(
    objective: Objective, x: Array, value: float, gradient: Array, free: Array, guess: Array
) -> Curvature:
    """Measure the curvature over the `free` coordinates, given a `guess` at their scale."""
    space, size = objective.space, len(x)
    bounded = space.bounded
    index = np.flatnonzero(free)
    probes = np.zeros((size, len(index)))
    probes[index, np.arange(len(index))] = guess[index]
    matrix = information(objective, x, gradient, probes, guess)[index] / guess[index]
    matrix = np.nan_to_num((matrix + matrix.T) / 2, posinf=0.0, neginf=0.0)

    diagonal = np.zeros(size)
    diagonal[index] = matrix.diagonal()
    # Where the likelihood is straight, the slope has to set the unit instead.
    straight = np.where(bounded, np.abs(gradient) / 2, gradient**2 / (100 + 100 * abs(value)))
    weights = np.maximum(np.abs(diagonal), straight)

    inert = bounded & (np.abs(diagonal) < 4 * INERT) & (np.abs(gradient) < INERT)
    # A shape parameter on its way to infinity must stop early, before its gamma functions cancel.
    fading = (gradient > 0) & (gradient < min(1e-6 * (10 + abs(value)), 1e-2))
    inert |= space.scales & fading & (decay(gradient, diagonal) > 0)
    inert |= space.ceiling & (x >= SATURATED) & (gradient >= 0) & (np.abs(diagonal) < 1e-4)
    inert = free & (inert | _only_noise(objective, x, value, gradient, weights))
    if inert.any():
        matrix, index = matrix[np.ix_(~inert[index], ~inert[index])], index[~inert[index]]

    scale = np.where(inert, 1.0, guess)
    scale[index] = _balance(matrix, weights[index], guess[index])
    strengths, turn = np.linalg.eigh(matrix * scale[index] * scale[index, None])
    directions = np.zeros((size, len(index)))
    directions[index] = turn * scale[index, None]
    _resolve_weak(objective, x, gradient, scale, directions, strengths)
    return Curvature(scale, directions, strengths, diagonal, inert)


def _only_noise(
    objective: Objective, x: Array, value: float, gradient: Array, weights: Array
) -> Array:
    """Mask the coordinates whose derivatives are what rounding left of terms that cancel.

    Scaling would blow it up to look like any other, so the values themselves are asked.
    """
    unit = 1 / np.sqrt(weights)
    suspects = ~objective.space.bounded & np.isfinite(unit) & (unit > 1e4 * np.abs(x))
    suspects &= np.abs(gradient) * np.where(x == 0, 1e-2, np.abs(x)) < 1e-6
    # Were the derivatives real, this step would change the value by 5e-5 or more.
    length = np.minimum(0.01 * unit, 1e-4 / np.abs(gradient))
    for index in np.flatnonzero(suspects):
        step = np.where(np.arange(len(x)) == index, length, 0.0)
        changes = np.array([objective.value(x + k * step) - value for k in (-1, 1)])
        # It changes nothing, or else it leaves a flat top, and so loses far more either way.
        suspects[index] = (np.abs(changes).max() < 5e-6 or changes.max() < -1) and abs(value) < 1e8
    return np.asarray(suspects)


def decay(gradient: Array, diagonal: Array) -> Array:
    """Return k where the likelihood nears its limit as exp(-k |x|), with k of 1 or 2; else 0."""
    rate = diagonal / np.where(gradient == 0, np.inf, np.abs(gradient))
    nearest = rate.round().clip(1, 2)
    return np.where(np.abs(rate - nearest) < 0.05, nearest, 0.0)


def _balance(matrix: Array, weights: Array, guess: Array) -> Array:
    """Return scales that bring every entry to at most 1, an indefinite matrix's too."""
    scale = np.where(weights > 1e-280, 1 / np.sqrt(np.maximum(weights, 1e-280)), guess)
    for _ in range(10):
        largest = np.abs(matrix * scale * scale[:, None]).max(axis=0, initial=1.0)
        if largest.max(initial=1.0) < 2:
            break
        scale = scale / np.sqrt(largest)
    return scale


def _resolve_weak(
    objective: Objective,
    x: Array,
    gradient: Array,
    scale: Array,
    directions: Array,
    strengths: Array,
) -> None:
    """Measure the weakest directions again by themselves, in place.

    Forming a Hessian squares the condition number, and so drowns them in rounding error. Its
    product with one such direction does not, which gives the accuracy of a QR decomposition.
    """
    for threshold in 1e-6, 1e-12, 1e-18:
        weak = np.abs(strengths) < threshold
        if not weak.any():
            return
        stretch = 1 / np.sqrt(threshold)
        products = information(objective, x, gradient, directions[:, weak] * stretch, scale)
        block = np.nan_to_num(directions.T @ products / stretch, posinf=0.0, neginf=0.0)
        # Remove what the weak directions still hold of the strong ones.
        leak = block[~weak] / strengths[~weak, None]
        rest = block[weak] - block[~weak].T @ leak
        strengths[weak], turn = np.linalg.eigh((rest + rest.T) / 2)
        directions[:, weak] = (directions[:, weak] - directions[:, ~weak] @ leak) @ turn
