"""The one interface that inference sees. PyMC models and families both supply it."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.objective import Objective
from pmmle.core.variables import Variable
from pmmle.core.verdict import Verdict
from pmmle.optimise.multistart import Start


@dataclass(frozen=True)
class Peak:
    """The best point that a solver found.

    Attributes
    ----------
    params : dict of arrays
        Every variable on its natural scale, exactly on a boundary where it lies on one.
    path : array, optional
        The log-likelihood at each iteration of the winning run.
    shape : optional
        What the generic maximiser measured at the point, so that it is not measured again.
    rivals : tuple of arrays
        The coordinates of other peaks that are nearly as high.
    settled : bool
        False if new peaks were still appearing when the search ended.
    notes : tuple of str
        What else the search learned, for every display of the fit.
    """

    params: Values
    loglik: float
    starts: tuple[Start, ...] = ()
    path: Array | None = None
    shape: Any = None
    rivals: tuple[Array, ...] = ()
    settled: bool = True
    notes: tuple[str, ...] = ()


class Likelihood(Objective):
    """A model together with its data. It is immutable and can be pickled."""

    variables: tuple[Variable, ...]
    n_obs: float

    #: What was fitted, in a few words, and remarks that every display of the fit repeats.
    title: str
    notes: tuple[str, ...] = ()

    #: The relative error of the gradient: rounding, unless it rests on differences.
    gradient_error: float = 1e-11

    #: The hidden variables that were summed or integrated out, and the potentials counted.
    hidden: tuple[str, ...] = ()
    potentials: tuple[str, ...] = ()

    @abstractmethod
    def natural(self, x: Array) -> Values:
        """Map coordinates to every variable. An infinite coordinate gives its edge exactly."""

    @abstractmethod
    def coordinates(self, params: Values) -> Array:
        """Invert `natural`. The result is finite: a value on an edge lies `EDGE` or more out."""

    @abstractmethod
    def tangents(self, x: Array, directions: Array) -> Values:
        """Differentiate `natural` along `directions` (size × k); the last axis has length k."""

    @abstractmethod
    def score_products(self, x: Array, directions: Array) -> Array:
        """Sum over rows the outer products of their scores along `directions` (k × k)."""

    @abstractmethod
    def solve(self, rng: np.random.Generator, near: Peak | None = None) -> Peak:
        """Search as the fit itself did, or climb from `near`, and keep its order of components."""

    @abstractmethod
    def simulate(self, params: Values, rng: np.random.Generator) -> Any:
        """Draw a data set like the observed one, in the form that users get."""

    @abstractmethod
    def with_data(self, simulated: Any) -> Likelihood:
        """Return the same model on what `simulate` drew, here or in a model of the same data."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Digest the observed values, so that fits of different data can be told apart.

        Several digests, from coarse to fine, are joined by slashes.
        """

    def checksum(self) -> float | None:
        """Sum the squares of the observed numbers, which a family and a model can both do."""
        return None

    def element(self, x: Array, name: str, index: int) -> tuple[float, Array]:
        """Return one element of a variable, by its flat index, and that element's gradient."""
        slopes = self.tangents(x, np.eye(len(x)))[name].reshape(-1, len(x))
        return float(self.natural(x)[name].flat[index]), slopes[index]

    def constants(self) -> Values:
        """Mask, by variable, the elements that are held fixed."""
        return {}

    def known_verdict(self, peak: Peak) -> Verdict | None:
        """Return the verdict where formulas give it, which spares a Hessian."""
        return None

    def known_dimension(self) -> int | None:
        """Return the number of parameters where theory gives it, which spares a rank."""
        return None

    def cautions(self, peak: Peak, verdict: Verdict) -> list[str]:
        """Return sentences particular to this model, to end the fit's warning or to raise one."""
        return []

    def is_edge_of_data(self, beyond: Array) -> bool:
        """Say whether impossible coordinates are so because of some rows, not of a constraint."""
        return False

    def has_inside(self, null: Likelihood) -> bool:
        """Say whether `null` lies in this model's regular interior, as chi-squared requires."""
        return True

    def criteria(self, peak: Peak, n_params: int) -> dict[str, float]:
        """Return further measures of fit: ``icl``, ``entropy``, ``g2``, ``chi2``, ``df_resid``."""
        return {}

    def hidden_estimates(self, peak: Peak) -> list[tuple[Variable, Array]]:
        """Return the posterior probabilities or conditional modes of the hidden variables."""
        return []

    def logpdf(self, params: Values, data: Any) -> Array:
        """Return the log density of each new row."""
        raise InputError(
            "logpdf needs the fit of a family. For a PyMC model, use pm.set_data and "
            "pm.compute_log_likelihood on fit.to_datatree()."
        )

    def memberships(self, params: Values, data: Any) -> Array:
        """Return each new row's probability of belonging to each component."""
        raise InputError(
            "predict and predict_proba need the fit of a pmmle.Mixture. For the hidden variables "
            "of a PyMC model, see fit.latent."
        )
