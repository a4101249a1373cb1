"""What a family is: a value that users write, and the density that it becomes on their columns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any, ClassVar

import numpy as np

from pmmle.data import Claim, Schema, Support
from pmmle.families.base.density import Density
from pmmle.families.base.parameter import Coords, frozen


@dataclass(frozen=True, repr=False)
class Family(ABC):
    """A kind of distribution for the rows of a table. It is an immutable value."""

    #: The fields that are parameters: known if given, and otherwise estimated.
    parameter_names: ClassVar[tuple[str, ...]] = ()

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


def column_coords(schema: Schema) -> Coords:
    """Return the dims of a parameter that has one value for each column."""
    return {} if schema.flat else {"column": schema.names}
