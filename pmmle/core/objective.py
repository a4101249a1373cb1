"""A function of a vector of unconstrained coordinates, as the maximiser sees it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pmmle.core.arrays import Array

# A log or logit this far out is 4e-18 from its edge: it stands for an exact 0 or 1.
EDGE = 40.0


@dataclass(frozen=True)
class Space:
    """The constraints behind a flat vector whose coordinates each range over all reals.

    Every edge of the parameter space is one coordinate at infinity.

    Attributes
    ----------
    floor, ceiling : boolean arrays
        Where minus, or plus, infinity is such an edge: a log has a floor, a logit has both.
    simplexes : integer arrays
        Each row of each array lists the coordinates of one simplex, its softmax. All K elements
        have a coordinate, so that each can reach 0 alone; one of them is redundant.
    """

    floor: Array
    ceiling: Array
    simplexes: tuple[Array, ...] = ()

    @property
    def size(self) -> int:
        return len(self.floor)

    @property
    def dimension(self) -> int:
        return self.size - sum(len(rows) for rows in self.simplexes)

    @cached_property
    def bounded(self) -> Array:
        """Mask the logs and logits."""
        return self.floor | self.ceiling

    @cached_property
    def scales(self) -> Array:
        """Mask the logs of quantities that may grow without limit."""
        mask = self.floor & ~self.ceiling
        for rows in self.simplexes:
            mask[rows] = False
        return mask

    def closed(self, ways: Array) -> Array:
        """Mask the coordinates that end at an edge when they move with the signs of `ways`."""
        return (self.floor & (ways < 0)) | (self.ceiling & (ways > 0))

    def movable(self, x: Array) -> Array:
        """Mask out each simplex's largest coordinate, which never needs to move."""
        mask = np.ones(self.size, dtype=bool)
        for rows in self.simplexes:
            mask[rows[np.arange(len(rows)), x[rows].argmax(axis=1)]] = False
        return mask


class Objective(ABC):
    """A smooth function of a flat vector, to be maximised. It is only called at finite points."""

    space: Space
    #: The relative error of the gradient: rounding, unless it rests on differences.
    gradient_error: float = 1e-11
    #: Whether a gradient takes so long that every one should count.
    is_dear: bool = False

    @abstractmethod
    def value(self, x: Array) -> float:
        """Return the log-likelihood; minus infinity or NaN where `x` is impossible."""

    @abstractmethod
    def gradient(self, x: Array) -> tuple[float, Array]:
        """Return the log-likelihood and its gradient."""

    def information(self, x: Array, directions: Array) -> Array | None:
        """Return minus the Hessian times `directions` (size × k); None has it differenced."""
        return None

    def cancellation(self, x: Array) -> float:
        """Return the error in the value where huge gamma functions should cancel."""
        return 0.0
