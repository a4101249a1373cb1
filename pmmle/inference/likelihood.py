"""What inference sees of a model or a family: one small likelihood, and two optional protocols."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.executors import Runner
from pmmle.core.objective import Objective
from pmmle.core.results import Fingerprint, Predictor, Start
from pmmle.core.variables import Labelled, Variable
from pmmle.core.verdict import Verdict
from pmmle.optimise.maximiser import Climb


@dataclass(frozen=True)
class Peak:
    """The best point that a solver found.

    Attributes
    ----------
    params : dict of arrays
        Every variable on its natural scale, exactly on a boundary where it lies on one.
    path : array, optional
        The log-likelihood at each iteration of the winning run.
    climb : Climb, optional
        What Newton's method measured at the point, if that is what found it.
    rivals : tuple of arrays
        The coordinates of other peaks that are nearly as high.
    settled : bool
        False if new peaks were still appearing when the search ended.
    notes : tuple of str
        What else the search learned, for every display of the fit.
    doubt : str
        Why the point is not known to be the maximum, though the climb converged.
    """

    params: Values
    loglik: float
    starts: tuple[Start, ...] = ()
    path: Array | None = None
    climb: Climb | None = None
    rivals: tuple[Array, ...] = ()
    settled: bool = True
    notes: tuple[str, ...] = ()
    doubt: str = ""


class Likelihood(Objective):
    """A log-likelihood of coordinates, and the map from these to named variables.

    It is immutable and can be pickled. The methods that are not abstract let theory spare
    inference some work.

    Attributes
    ----------
    title, notes
        What was fitted, in a few words, and remarks that every display of the fit repeats.
    hidden, potentials : names
        The hidden variables that were summed or integrated out, and the potentials counted.
    latent_sizes : tuple of int
        The number of random effects, then of the components in each mixture. A test between two
        fits that differ in these is not chi-squared.
    restriction : tuple of float
        For REML, numbers that identify the fixed part of the model.
    correlations : boolean array or False
        The coordinates of correlations between random effects.
    predictor : Predictor, optional
        What gives the density of new rows.
    """

    title: str
    variables: tuple[Variable, ...]
    n_obs: float
    notes: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    potentials: tuple[str, ...] = ()
    latent_sizes: tuple[int, ...] = (0,)
    restriction: tuple[float, ...] = ()
    correlations: Array | np.bool = np.False_
    predictor: Predictor | None = None

    @abstractmethod
    def natural(self, x: Array) -> Values:
        """Map coordinates to every variable. An infinite coordinate gives its edge exactly."""

    @abstractmethod
    def coordinates(self, params: Values) -> Array:
        """Invert `natural`. The result is finite: a value on an edge lies far out."""

    @abstractmethod
    def tangents(self, x: Array, directions: Array) -> Values:
        """Differentiate `natural` along `directions` (size × k); the last axis has length k."""

    def element(self, x: Array, name: str, index: int) -> tuple[float, Array]:
        """Return one element of a variable, by its flat index, and that element's gradient."""
        slopes = self.tangents(x, np.eye(len(x)))[name].reshape(-1, len(x))
        return float(self.natural(x)[name].flat[index]), slopes[index]

    def constants(self) -> Values:
        """Mask, by variable, the elements that are held fixed."""
        return {}

    def known_verdict(self, peak: Peak) -> Verdict | None:
        """Return the verdict where it takes no Hessian."""
        return None

    def known_errors(self, peak: Peak) -> Values | None:
        """Return the standard errors where they take no Hessian."""
        return None

    def known_limits(self, peak: Peak, cutoff: float) -> Values | None:
        """Return the profile limits at a deviance, lower and upper, where they take no climbs."""
        return None

    def known_dimension(self) -> int | None:
        """Return the number of parameters where it takes no rank."""
        return None

    def cautions(self, peak: Peak, verdict: Verdict) -> list[str]:
        """Return sentences particular to this model, to end the fit's warning or to raise one."""
        return []


class WithRows(Likelihood):
    """A likelihood that has its rows, not just their statistics."""

    @abstractmethod
    def score_products(self, x: Array, directions: Array) -> Array:
        """Sum over rows the outer products of their scores along `directions` (k × k)."""

    @abstractmethod
    def fingerprint(self) -> Fingerprint:
        """Digest the observed values, so that fits of different data can be told apart."""

    @abstractmethod
    def hidden_estimates(self, peak: Peak, most: float = np.inf) -> Labelled:
        """Return the posterior probabilities or the conditional modes of the hidden variables.

        Raises `InputError` for a table of responsibilities with more than `most` cells.
        """

    def hidden_errors(self, x: Array, axes: Array) -> Labelled:
        """Return the standard errors of the random effects, given the axes of the parameters'."""
        return []

    def hidden_draws(self, points: Array, rng: np.random.Generator) -> Labelled:
        """Draw the random effects, given the data and each row of `points` as coordinates."""
        return []

    def criteria(self, peak: Peak, n_params: int) -> dict[str, float]:
        """Return further measures of fit: ``icl``, ``entropy``, ``g2``, ``chi2``, ``df_resid``."""
        return {}

    def is_edge_of_data(self, beyond: Array) -> bool:
        """Say whether impossible coordinates are so because of some rows, not of a constraint."""
        return False


class Simulating(WithRows):
    """A likelihood that can draw data, and be fitted to them."""

    @abstractmethod
    def simulate(self, params: Values, rng: np.random.Generator) -> Any:
        """Draw a data set like the observed one, in the form that users get."""

    @abstractmethod
    def with_data(self, simulated: Any) -> Simulating:
        """Return the same model on what `simulate` drew, here or in a model of the same data."""

    @abstractmethod
    def solve(self, rng: np.random.Generator, near: Peak | None = None) -> Peak:
        """Search as the fit itself did, or climb from `near`, and keep its order of components."""

    @abstractmethod
    def refit(
        self, data: Any, weights: Any, rng: np.random.Generator, runner: Runner
    ) -> tuple[Simulating, Peak]:
        """Check a user's new data, and fit the same model to them as to its own."""

    def observed_data(self) -> Labelled:
        """Return the observed variables, for a tree that ArviZ reads."""
        return []

    def predictions(self, sample: Values, rng: np.random.Generator) -> Labelled:
        """Draw the hidden variables on which no data depend, once for each draw in `sample`."""
        return []


def require[P: WithRows](likelihood: Likelihood, protocol: type[P]) -> P:
    """Return a likelihood that has an optional protocol, and refuse one that lacks it."""
    if not isinstance(likelihood, protocol):
        raise InputError(
            "This needs the rows, and the fit of a classifier's class has not kept them. Fit the "
            "class by itself: pmmle.fit(family, X[y == label])."
        )
    return likelihood
