"""One value for each hidden variable, out of what ``fit.latent`` holds."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np

from pmmle.likelihood import Array, Variable


def value_dim(name: str) -> str:
    """Name the dim along which a discrete variable's probabilities lie."""
    return f"{name}_value"


def point_estimates(
    latent: Iterable[tuple[Variable, Array]], hidden: Collection[str]
) -> Iterator[tuple[Variable, Array]]:
    """Yield those of `latent` that are `hidden`: a discrete one at its most probable values."""
    for variable, values in latent:
        if variable.name in hidden:
            coords = dict(variable.coords)
            if states := coords.pop(value_dim(variable.name), None):
                values = np.asarray(np.array(states)[values.argmax(axis=-1)])
            yield replace(variable, coords=coords), values
