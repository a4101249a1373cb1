"""The prior of one density's parameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.families.base.density import Scorer
from pmmle.families.base.domains import Domain, Positive
from pmmle.families.base.parameter import Parameter


@dataclass(frozen=True, eq=False)
class Prior(ABC):
    """The distribution of the free parameters of a density that has no further parts.

    Its other fields are hyperparameters. In a posterior they have a leading component axis, which
    has length 1 where the parameter is shared. Callers silence NumPy's warnings.

    Attributes
    ----------
    shared : set of str
        The parameters that are equal across components.
    """

    density: Any
    shared: frozenset[str]

    @classmethod
    @abstractmethod
    def weak(cls, density: Any, shared: frozenset[str], stats: Any, narrowest: bool) -> Self:
        """Return the default prior, which takes its units from the components' statistics.

        A spread is set by the `narrowest` component, or else by all of them pooled.
        """

    @abstractmethod
    def flat(self) -> Self:
        """Return the prior that is flat in the parameters, as users see them."""

    @abstractmethod
    def hyperparameters(self, kind: str) -> dict[str, Domain]:
        """Name the fields that concern one parameter, with the values that each may take."""

    @abstractmethod
    def formula(self, kind: str) -> str:
        """Write one parameter's distribution in terms of its hyperparameters."""

    @abstractmethod
    def updated(self, stats: Any) -> Self:
        """Return the posterior, given statistics with a leading component axis."""

    @abstractmethod
    def draw(self, size: int, rng: np.random.Generator) -> Values:
        """Draw the free parameters from a posterior (size × components × ...)."""

    @abstractmethod
    def expected(self) -> Values:
        """Return a posterior's means of the free parameters (components × ...)."""

    @abstractmethod
    def predictive(self, n_components: int) -> Scorer:
        """Average the density over a posterior. Like any scorer, it omits `log_constant`."""

    @property
    def conjugate(self) -> bool:
        """Whether `updated` gives the posterior."""
        return True

    def improper(self) -> tuple[str, str] | None:
        """Name a parameter whose posterior cannot be normalised, and what it would take."""
        return None

    def given(self, parameter: Parameter, name: str, value: Any) -> Self:
        """Return the law with a hyperparameter that a user typed for `parameter`."""
        domain = self.hyperparameters(parameter.kind)[name]
        title = f"{name} in the prior of {parameter.name}"
        if np.isscalar(value) or domain.shape != parameter.domain.shape:
            rule = Domain(1) if type(domain) is Domain else Positive(1)
            unit = np.eye(domain.shape[0]) if len(domain.shape) == 2 else np.ones(domain.shape)
            checked = unit * Parameter(title, name, rule, {}).accept(value)
        else:
            checked = replace(parameter, name=title, domain=domain).accept(value)
        changes: dict[str, Any] = {name: checked}
        return replace(self, **changes)

    def check(self) -> None:
        """Raise `InputError` if the hyperparameters, each valid, make no distribution together."""
        return


def for_each(n_components: int, value: Array) -> Array:
    """Repeat a value that may be shared, so that each component has one."""
    return np.broadcast_to(value, (n_components, *value.shape[1:]))
