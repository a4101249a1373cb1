"""The prior of one density's parameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.data import Block, Scorer, row_totals
from pmmle.families.base.domains import Domain, Positive
from pmmle.families.base.parameter import Parameter


@dataclass(frozen=True, eq=False)
class Prior(ABC):
    """The distribution of the free parameters of a density that has no further parts.

    Attributes
    ----------
    shared : set of str
        The parameters that are equal across components.
    """

    density: Any
    shared: frozenset[str]

    @abstractmethod
    def hyperparameters(self, kind: str) -> dict[str, tuple[Array, Domain]]:
        """Return those of one parameter by name, each with the values that it may take."""

    def replaced(self, kind: str, name: str, value: Array) -> Self:
        """Return the prior with another value for one of them."""
        changes: dict[str, Any] = {name: value}
        return replace(self, **changes)

    @abstractmethod
    def formula(self, kind: str) -> str:
        """Write one parameter's distribution in terms of its hyperparameters."""

    @abstractmethod
    def declare(
        self, kind: str, name: str, cells: Array, layout: dict[str, Any], spread: Any
    ) -> Any:
        """Add the `cells` of one parameter to the PyMC model in context.

        `layout` holds the variable's shape and dims, and `spread` the density's last parameter.
        """

    def given(self, parameter: Parameter, name: str, value: Any) -> Self:
        """Return the prior with a hyperparameter that a user typed for `parameter`."""
        domain = self.hyperparameters(parameter.kind)[name][1]
        title = f"{name} in the prior of {parameter.name}"
        if np.isscalar(value) or domain.shape != parameter.domain.shape:
            rule = Domain(1) if type(domain) is Domain else Positive(1)
            unit = np.eye(domain.shape[0]) if len(domain.shape) == 2 else np.ones(domain.shape)
            checked = unit * Parameter(title, name, rule, {}).accept(value)
        else:
            checked = replace(parameter, name=title, domain=domain).accept(value)
        # Of all the priors, only the inverse Wishart has a matrix, and it limits the other one.
        if (
            name == "nu"
            and len(parameter.domain.shape) == 2
            and checked <= (least := parameter.shape[0] - 1)
        ):
            raise InputError(
                f"{title} must exceed {least}, one less than the number of columns, but is "
                f"{checked.item():g}."
            )
        return self.replaced(parameter.kind, name, checked)


class ConjugatePrior(Prior):
    """A prior whose posterior has the same form.

    Its other fields are the hyperparameters. In a posterior they have a leading component axis,
    which has length 1 where the parameter is shared. Callers silence NumPy's warnings.
    """

    def flat(self) -> Self:
        """Return the prior that is flat in the parameters, as users see them."""
        return self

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


def for_each(n_components: int, value: Array) -> Array:
    """Repeat a value that may be shared, so that each component has one."""
    return np.broadcast_to(value, (n_components, *value.shape[1:]))


def cell_by_cell(law: Callable[..., Array], settings: tuple[Array, ...], block: Block) -> Array:
    """Sum ``law(cell, *settings)`` over the observed cells of each row, for each component."""
    out = np.empty((len(settings[0]), len(block)))
    for c, own in enumerate(zip(*settings, strict=True)):
        if block.sparse:  # Start from a row of zeros, and correct it at the cells that are stored.
            zeros, stored = law(np.zeros(1), *own), block.filled.copy()
            at = stored.indices
            stored.data = law(stored.data, *(setting[at] for setting in own)) - zeros[at]
            out[c] = zeros.sum() + row_totals(stored)
        else:
            terms = law(block.floats, *own)
            out[c] = (terms if block.seen is None else np.where(block.seen, terms, 0.0)).sum(axis=1)
    return out
