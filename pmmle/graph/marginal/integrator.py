"""What every way of removing hidden variables from a model has in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self

from pmmle.core.arrays import Array, Values
from pmmle.core.variables import Labelled
from pmmle.graph.backend.derivatives import Marginal
from pmmle.graph.backend.tensors import Tensor
from pmmle.graph.reading.roles import Roles
from pmmle.graph.reading.terms import Terms

#: Computes graphs of the parameters and the random effects at the estimates.
type AtEstimates = Callable[[list[Tensor]], list[Array]]


class Integrator(ABC):
    """Removes some hidden variables from a model's log densities.

    Attributes
    ----------
    hidden, replaces : names
        The variables that it removes, and the log densities in place of which it gives `terms`.
    cells : int
        The size of its largest arrays.

    """

    density: Terms
    hidden: list[str]
    replaces: list[str]
    terms: list[Tensor]
    cells: int = 0

    @classmethod
    @abstractmethod
    def of(cls, density: Terms, roles: Roles, group: Group, point: Values) -> Self | None:
        """Return the integrator for a group of variables, or None if it does not apply.

        `point` has every free variable in general position, so that no dependence is missed.
        """

    @abstractmethod
    def method(self, marginal: Marginal) -> str:
        """Say how the variables were removed, in a sentence with ``{}`` for their names."""

    @abstractmethod
    def estimates(self, at: AtEstimates, roles: Roles) -> Labelled:
        """Return what the data say of the hidden values."""

    @abstractmethod
    def check(self, at: AtEstimates, marginal: Marginal, x: Array) -> None:
        """Test at the estimates what was assumed at the start; raise `FitError` if it fails."""


class Group(NamedTuple):
    """Hidden variables of one kind that share log densities, and the names of those.

    `states` lists the values that each can take, if they are discrete.
    """

    variables: list[Tensor]
    terms: list[str]
    states: Values
