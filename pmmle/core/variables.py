"""Named quantities with labelled axes, as users see them."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.labels import Coords


@dataclass(frozen=True)
class Variable:
    """A named quantity on its natural scale.

    Attributes
    ----------
    coords : mapping
        The labels along each dim, in the order of the axes.
    role : str
        ``"derived"`` is a function of the parameters. ``"per_row"`` is one too, with as many
        values as the data, so tables leave it out unless asked.
    is_integer : bool
        Whether it is whole in results, though real in the coordinates.
    turn : float
        For an angle, the length of a full turn, such as 2π or 360. Otherwise infinite.
    """

    name: str
    coords: Coords = field(default_factory=dict)
    role: Literal["parameter", "derived", "per_row"] = "parameter"
    is_integer: bool = False
    turn: float = np.inf

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(labels) for labels in self.coords.values())

    def labels(self) -> list[str]:
        """Label each element as ArviZ does: ``mu``, ``b[age]``, ``cov[x, y]``."""
        if not self.coords:
            return [self.name]
        cells = itertools.product(*self.coords.values())
        return [f"{self.name}[{', '.join(map(str, cell))}]" for cell in cells]


#: Arrays, each with the variable that labels it.
type Labelled = list[tuple[Variable, Array]]


def unwrapped(angles: Array, centre: Array, turn: Array | float) -> Array:
    """Move angles to within half a `turn` of `centre`."""
    return np.asarray(centre + (angles - centre + turn / 2) % turn - turn / 2)


def escaped(name: str) -> str:
    """Percent-encode a slash, which both refuse, and an ending that means something to PyMC."""
    # A colon ends a submodel's prefix, and sigma_log__ is how PyMC names a transformed variable.
    if name.endswith(":") or (name.endswith("__") and name.count("_") > 2):
        name = f"{name[:-1]}%{ord(name[-1]):X}"
    return name.replace("/", "%2F")


def renamed(variable: Variable) -> Variable:
    """Escape the name of a variable and those of its dims."""
    coords = {escaped(dim): labels for dim, labels in variable.coords.items()}
    return replace(variable, name=escaped(variable.name), coords=coords)


def value_dim(name: str) -> str:
    """Name the dim along which a discrete variable's probabilities lie."""
    return f"{name}_value"


def point_estimates(latent: Iterable[tuple[Variable, Array]]) -> Iterator[tuple[Variable, Array]]:
    """Yield the values of the hidden variables: a discrete one at its most probable values."""
    for variable, values in latent:
        coords = dict(variable.coords)
        if states := coords.pop(value_dim(variable.name), None):
            values = np.asarray(np.array(states)[values.argmax(axis=-1)])
        yield replace(variable, coords=coords), values


def parameters_where(variables: Iterable[Variable], masks: Values) -> list[str]:
    """Label the masked elements of the parameters: a whole variable where all its elements are."""
    names: list[str] = []
    for variable in variables:
        hit = np.ravel(masks.get(variable.name, False))
        if variable.role == "parameter" and hit.any():
            names += [variable.name] if hit.all() else itertools.compress(variable.labels(), hit)
    return names
