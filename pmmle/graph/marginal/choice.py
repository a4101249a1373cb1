"""Which integrator removes each hidden variable."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy.sparse.csgraph import connected_components

from pmmle.core.arrays import Values
from pmmle.graph.backend.tensors import Tensor
from pmmle.graph.marginal.change_point import ChangePoint
from pmmle.graph.marginal.enumeration import Enumeration
from pmmle.graph.marginal.integrator import Group, Integrator
from pmmle.graph.marginal.random_effects import RandomEffects
from pmmle.graph.marginal.ranges import ranges_of
from pmmle.graph.reading.roles import Roles
from pmmle.graph.reading.terms import Terms, uses

#: In order of preference. The first that applies to a group of variables removes it.
INTEGRATORS: tuple[type[Integrator], ...] = (ChangePoint, Enumeration, RandomEffects)


def integrators_for(density: Terms, roles: Roles, point: Values) -> list[Integrator]:
    """Sum out each group of discrete variables, and then integrate out the continuous ones."""
    return [
        next(found for kind in INTEGRATORS if (found := kind.of(density, roles, group, point)))
        for group in _groups(density, roles, point)
    ]


def _groups(density: Terms, roles: Roles, point: Values) -> Iterator[Group]:
    def reached(rvs: list[Tensor]) -> list[str]:
        return [name for name, term in density.terms.items() if uses([term], density, rvs)]

    if rvs := roles.discrete:
        states = ranges_of(density, rvs, point)
        own = [set(reached([rv])) for rv in rvs]
        count, labels = connected_components(np.array([[bool(a & b) for a in own] for b in own]))
        for label in range(count):
            members = list(itertools.compress(rvs, labels == label))
            yield Group(members, reached(members), {rv.name: states[rv.name] for rv in members})
    if roles.continuous:
        yield Group(roles.continuous, reached(roles.continuous), {})
