"""Any density as a list of parts. Only an `Independent` has more than one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pmmle.families.base.density import Density
from pmmle.families.base.statistics import Parts
from pmmle.families.independent import IndependentDensity, Part


def split(density: Density[Any], width: int) -> tuple[Part, ...]:
    """Return the parts of a density on `width` columns."""
    if isinstance(density, IndependentDensity):
        return density.parts
    return (Part(np.arange(width), density, density.parameters),)


def joined(parts: Sequence[Part], width: int) -> Density[Any]:
    """Invert `split`, also for some of the parts or of their columns."""
    if len(parts) == 1 and np.array_equal(parts[0].columns, np.arange(width)):
        return parts[0].density
    return IndependentDensity(tuple(parts))


def parts_of(density: Density[Any], stats: Any, width: int) -> Iterator[tuple[Part, Any]]:
    """Pair each part of a density with its statistics."""
    own = stats.parts if isinstance(stats, Parts) else [stats]
    return zip(split(density, width), own, strict=True)


def shared_kinds(part: Part, shared: frozenset[str]) -> frozenset[str]:
    """Return the shared parameters of a part, under the names that its density knows."""
    return frozenset(each.kind for each in part.parameters if each.name in shared)
