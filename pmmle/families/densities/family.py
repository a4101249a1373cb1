"""What a family is: a value that users write, and the density that it becomes on their columns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar

import numpy as np

from pmmle.core.errors import InputError
from pmmle.core.labels import Coords
from pmmle.data import Claim, Schema, Support
from pmmle.families.base.domains import Domain
from pmmle.families.base.parameter import Parameter, frozen
from pmmle.families.densities.density import Density


@dataclass(frozen=True, repr=False)
class Family(ABC):
    """A kind of distribution for the rows of a table. It is an immutable value."""

    #: The fields that are parameters: known if given, and otherwise estimated.
    parameter_names: ClassVar[tuple[str, ...]] = ()
    #: Whether it is made of other families.
    composite: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name in self.parameter_names:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, frozen(name, value))

    def __repr__(self) -> str:
        words = [
            ("" if field.default is MISSING else f"{field.name}=") + repr(value)
            for field in fields(self)
            if (value := getattr(self, field.name)) != field.default
        ]
        return f"{type(self).__name__}({', '.join(words)})"

    def support(self, names: Sequence[Hashable]) -> Support:
        """Return the values that these columns may hold, or refuse the columns."""
        return Support()

    def claim(self, names: Sequence[Hashable]) -> tuple[Sequence[Hashable], tuple[Claim, ...]]:
        """Choose from a table's columns, and give the support of those chosen, by new position."""
        return names, (Claim(np.arange(len(names)), self.support(names)),)

    @abstractmethod
    def bind(self, schema: Schema) -> Density[Any]:
        """Return the density of one component on these columns."""

    def _by_column(self, schema: Schema, **domains: type[Domain]) -> Iterator[Parameter]:
        """Yield parameters that have one value for each column."""
        for name, domain in domains.items():
            yield Parameter.of(
                name, domain(len(schema.names)), column_coords(schema), getattr(self, name)
            )


def column_coords(schema: Schema) -> Coords:
    """Return the dims of a parameter that has one value for each column."""
    return {} if schema.flat else {"column": schema.names}


def require_family(family: object, owner: str) -> None:
    """Refuse what is not a family."""
    if isinstance(family, type) and issubclass(family, Family):
        raise InputError(f"{owner} got the class {family.__name__}. Write {family.__name__}().")
    if not isinstance(family, Family):
        raise InputError(f"{owner} needs a family such as pmmle.Normal(), not {family!r:.80}.")


def cannot_hold(owner: Family, family: Family) -> InputError:
    """Build the error for families that are nested in the wrong way."""
    return InputError(
        f"{type(owner).__name__} cannot hold {type(family).__name__}. List all columns in one "
        "Independent, and put one Mixture around it."
    )
