"""Latent structures: how rows come to belong to components."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from pmmle.core.arrays import Array, Values, flat_stack
from pmmle.data import Data
from pmmle.families.base.domains import Simplexes
from pmmle.families.kernels import loops

# The logarithm of the smallest normal float.
UNDERFLOW = -708.0


class Structure(ABC):
    """Turns the components' log densities into responsibilities, and has its own M step.

    Its parameter is ``w``, with one entry for each component. It `is_hidden` if nothing but the
    components' densities tells them apart.
    """

    def __init__(self, n_components: int) -> None:
        self.n_components, self.is_hidden = n_components, n_components > 1

    def groups(self, data: Data) -> list[tuple[Data, slice]]:
        """Divide the rows by the run of components that they may belong to."""
        return [(data, slice(0, self.n_components))]

    @abstractmethod
    def responsibilities(
        self, logs: Array, params: Values, weights: Array, cutoff: float = UNDERFLOW
    ) -> Array:
        """Turn `logs` (... × components × rows), in place, into responsibilities times `weights`.

        Returns each row's log density. A responsibility below ``exp(cutoff)`` becomes 0.
        """

    @abstractmethod
    def estimate(self, counts: Array) -> Values:
        """Take the M step, given the responsibilities' sum for each component."""

    @abstractmethod
    def scores(self, params: Values) -> Array:
        """Return the gradient of the log probability of each label (labels × coordinates)."""

    @abstractmethod
    def information(self, counts: Array, params: Values) -> Array:
        """Return minus the Hessian of the labels' log probability, were they known."""


class FreeWeights(Structure):
    """Each row draws its component by itself, with the probabilities ``w``."""

    def responsibilities(
        self, logs: Array, params: Values, weights: Array, cutoff: float = UNDERFLOW
    ) -> Array:
        return bayes_in_place(logs, np.log(params["w"]), weights, cutoff)

    def estimate(self, counts: Array) -> Values:
        return {"w": counts / counts.sum(axis=-1, keepdims=True)}

    def scores(self, params: Values) -> Array:
        return np.asarray(np.eye(self.n_components) - params["w"])

    def information(self, counts: Array, params: Values) -> Array:
        return Simplexes([self.n_components]).curvature(params["w"], counts.sum())


class KnownLabels(FreeWeights):
    """Each row's class is known, and with it the few components that the row may belong to."""

    def __init__(self, classes: Sequence[Data | None], each: int) -> None:
        super().__init__(len(classes) * each)
        self.classes, self.each, self.is_hidden = classes, each, False

    def span(self, position: int) -> slice:
        """Return the components of one class."""
        return slice(position * self.each, (position + 1) * self.each)

    def groups(self, data: Data) -> list[tuple[Data, slice]]:
        return [(rows, self.span(k)) for k, rows in enumerate(self.classes) if rows is not None]


def bayes_in_place(logs: Array, log_w: Array, weights: Array, cutoff: float = UNDERFLOW) -> Array:
    """Apply Bayes' rule in place; see `Structure.responsibilities`."""
    stacked = logs.reshape(log_w.size // log_w.shape[-1], *logs.shape[-2:])
    totals, work = np.empty((len(stacked), logs.shape[-1])), np.empty((2, loops.TILE))
    loops.normalise(stacked, flat_stack(log_w), weights, cutoff, totals, work)
    return totals.reshape(*log_w.shape[:-1], logs.shape[-1])


def components(params: Values, which: int | slice) -> Values:
    """Return the parameters of some components."""
    lead = (slice(None),) * (params["w"].ndim - 1)
    return {name: value[*lead, which] for name, value in params.items()}
