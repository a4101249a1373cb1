"""A parameter as the numerics hold it, and as users see it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.errors import InputError
from pmmle.core.labels import Coords, read_array
from pmmle.families.base.domains import Domain


@dataclass(frozen=True, eq=False)
class Parameter:
    """One named parameter of a density.

    Attributes
    ----------
    name, kind : str
        They differ only inside an `Independent`: ``mu_age`` is of kind ``mu``.
    domain : Domain
        `domain.shape` is the shape that the numerics use.
    coords : mapping
        The dims that users see, and their labels.
    places : array, optional
        Where the values lie in the flattened array that users see, if that has further cells,
        which are 0: off the diagonal of a covariance, or at levels that a column lacks.
    known : array, optional
        The value, if it was given and so is not estimated.
    """

    name: str
    kind: str
    domain: Domain
    coords: Coords
    places: Array | None = None
    known: Array | None = None

    @classmethod
    def of(
        cls, name: str, domain: Domain, coords: Coords, known: Any, places: Array | None = None
    ) -> Parameter:
        """Build a parameter, and check its known value if it has one."""
        parameter = cls(name, name, domain, coords, places)
        return parameter if known is None else replace(parameter, known=parameter.accept(known))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that users see."""
        return tuple(len(labels) for labels in self.coords.values())

    def publish(self, value: Array, filler: Any = 0) -> Array:
        """Arrange values, or their errors or statuses, as users see them. Leading axes stay."""
        lead = value.shape[: value.ndim - len(self.domain.shape)]
        if self.places is None:
            return value.reshape(*lead, *self.shape) if lead + self.shape else value.reshape(())
        public = np.full((*lead, int(np.prod(self.shape))), filler, dtype=value.dtype)
        public[..., self.places] = value
        return public.reshape(*lead, *self.shape)

    def adopt(self, public: Array) -> Array:
        """Invert `publish`."""
        lead = public.shape[: public.ndim - len(self.shape)]
        if self.places is None:
            return public.reshape((*lead, *self.domain.shape))
        return public.reshape(*lead, -1)[..., self.places[: self.domain.size]]

    def accept(self, given: Any, lead: Coords | None = None) -> Array:
        """Check a value that a user typed, and return it as the numerics hold it."""
        try:
            public = read_array(self.name, given, {**(lead or {}), **self.coords})
        except InputError as error:
            hint = "" if lead else " In a mixture, a known value holds for every component."
            raise InputError(f"{error}{hint}") from None
        value = np.array(self.adopt(public))
        if not (self.domain.contains(value) and np.array_equal(self.publish(value), public)):
            form = "" if self.places is None else ", with 0 in the cells that the family lacks"
            raise InputError(f"{self.name} must be {self.domain.rule}{form}, not {given!r:.200}.")
        return value

    def take(self, value: Array, columns: Array) -> Array:
        """Return the values for some continuous columns, unless one value serves them all."""
        if self.shape[:1] != self.domain.shape[:1]:
            return value
        return (
            value[..., columns]
            if len(self.domain.shape) == 1
            else value[..., columns[:, None], columns]
        )

    def select(self, columns: Array) -> Parameter:
        """Return the parameter of some continuous columns."""
        width = len(columns)
        return replace(
            self,
            domain=type(self.domain)(width)
            if self.shape[:1] == self.domain.shape[:1]
            else self.domain,
            coords={dim: [labels[j] for j in columns] for dim, labels in self.coords.items()},
            places=None if self.places is None else np.arange(width) * (width + 1),
            known=None if self.known is None else self.take(self.known, columns),
        )


class HashableDict(dict[Hashable, Any]):
    """Values by label, inside a family, and so hashable."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def frozen(name: str, value: Any) -> Any:
    """Return numbers as nested tuples, or by label, so that a family is an immutable value."""
    if hasattr(value, "iloc"):
        value = value.to_dict("index") if value.ndim == 2 else value.to_dict()
    if isinstance(value, Mapping):
        return HashableDict({label: frozen(name, each) for label, each in value.items()})
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a number or an array, not {value!r:.80}.") from error
    return tuple(frozen(name, each) for each in array) if array.ndim else float(array)
