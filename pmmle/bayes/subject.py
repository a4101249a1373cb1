"""What a comparison needs of a fit. PyMC models and families each supply it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.objective import EDGE
from pmmle.core.variables import escaped
from pmmle.families.densities.m_step import LIMIT
from pmmle.inference.estimate import Estimate
from pmmle.inference.likelihood import Likelihood

if TYPE_CHECKING:
    from pmmle.bayes.symmetry import Symmetry
    from pmmle.bayes.target import Target

#: Checks of a posterior look at no more rows, drawn at random, and columns than these.
MOST_ROWS, MOST_COLUMNS = 2000, 12

# A log or logit that stood on its edge starts this far out instead.
INSIDE = 4.0


@dataclass(frozen=True)
class RowDensities:
    """The log density of some rows under each draw (draws × rows).

    Attributes
    ----------
    weights : array
        How many rows of the data each stands for.
    remainder : float
        The log-likelihood of all rows less the weighted sum of these, at typical parameters.
        It corrects for the luck of a subsample.
    """

    values: Array
    weights: Array
    remainder: float = 0.0


class Subject(ABC):
    """A fit together with the prior under which it is to be sampled."""

    #: The hidden variables that the fit integrated out and that the sampler draws.
    random_effects: Sequence[str] = ()

    def __init__(self, estimate: Estimate, prior: Any) -> None:
        self.estimate, self.prior = estimate, prior
        self.is_flat = isinstance(prior, str) and prior == "flat"

    @abstractmethod
    def describe_prior(self) -> list[str]:
        """Write out a proper prior, one parameter to a line."""

    @abstractmethod
    def check_proper(self) -> None:
        """Refuse flat priors that give no proper posterior."""

    @abstractmethod
    def target(self) -> Target:
        """Return the PyMC model to sample."""

    def exact_draws(self, count: int, rng: np.random.Generator) -> Values | None:
        """Draw from the conjugate posterior, if there is one."""
        return None

    @abstractmethod
    def row_densities(self, draws: Values, rng: np.random.Generator) -> RowDensities | str:
        """Evaluate the rows under `draws`, or say why the likelihood does not split into rows."""

    @abstractmethod
    def replicates(self, draws: Values, rng: np.random.Generator) -> list[Values]:
        """Return the observed columns by label, then a simulation of them under each draw."""

    @abstractmethod
    def responsibilities(self, rng: np.random.Generator) -> tuple[Array, Array] | None:
        """For a mixture, return the responsibilities at the ML estimate, and the rows' weights."""

    def reordered(self, symmetry: Symmetry, order: Array) -> Values:
        """Return the ML estimate with its components in another order."""
        return symmetry.permute(self.estimate.params, order)

    def unescaped(self, draws: Values) -> Values:
        """Give draws that come from a tree the names that they have in the fit."""
        names = {escaped(v.name): v.name for v in self.estimate.variables}
        return {names.get(name, name): values for name, values in draws.items()}

    def inside(self) -> Values:
        """Return the ML estimate, moved off any boundary, where no chain could start."""
        likelihood, x = self.estimate.likelihood, self.estimate.x.copy()
        for rows in likelihood.space.simplexes:
            x[rows] -= x[rows].max(axis=1, keepdims=True)
        reach = 0.75 * EDGE
        x[likelihood.space.floor & (x < -reach)] = -INSIDE
        x[likelihood.space.ceiling & (x > reach)] = INSIDE
        x[likelihood.space.scales & (x == LIMIT)] = INSIDE
        return likelihood.natural(x)


def completed(likelihood: Likelihood, params: Values) -> Values:
    """Return the parameters of `params`, with the derived variables worked out anew."""
    own = {v.name: params[v.name] for v in likelihood.variables if v.role == "parameter"}
    return likelihood.natural(likelihood.coordinates(params)) | own


def moved_to(estimate: Estimate, params: Values) -> Estimate:
    """Move a fit to an equally good point, such as one with its components in another order."""
    if all(np.array_equal(params[name], old) for name, old in estimate.params.items()):
        return estimate
    # What the search measured belongs to the old point.
    peak = replace(estimate.peak, params=completed(estimate.likelihood, params), climb=None)
    return Estimate(estimate.likelihood, peak, estimate.runner)
