"""Adaptive Gauss-Hermite quadrature, for effects in small independent groups."""

from collections.abc import Iterator

import numpy as np
from scipy.special import roots_hermitenorm

from pmmle.graph.integrals.joint import JointDensity
from pmmle.graph.integrals.rule import Rule, log_total

#: The most effects in a group.
MOST_IN_GROUP = 3
# Nodes along each axis.
_COUNTS = 3, 5, 8, 12, 17, 25, 37, 55, 83, 125, 187, 281
# Nodes times rows, for one value of the likelihood; nodes times groups, which are kept in memory.
_MOST_CELLS, _MOST_WEIGHTS = 1_000_000_000, 50_000_000
# From this many nodes on, the grid widens towards its ends, by a factor e over `_REACH` scores.
_STRETCHED, _REACH = 25, 5.0


def grids(density: JointDensity) -> Iterator[tuple[int, Rule]]:
    """Yield ever finer rules, each with its nodes along an axis, for as long as they fit."""
    axes = int(density.sizes.max())
    for count in _COUNTS:
        nodes = count**axes
        if nodes * density.cells > _MOST_CELLS or nodes * len(density.sizes) > _MOST_WEIGHTS:
            return
        yield count, grid(count, axes)


def grid(count: int, axes: int) -> Rule:
    """Return the product of Gauss-Hermite rules.

    An integrand that needs many nodes has a tail far heavier than the normal's, as a gamma or a
    Student t effect has, or as a group with no successes has. Stretched nodes reach it.
    """
    scores, weights = roots_hermitenorm(count)
    logs = np.log(weights)
    if count >= _STRETCHED:
        wider = _REACH * np.sinh(scores / _REACH)
        scores, logs = wider, logs + np.log(np.cosh(scores / _REACH)) + (scores**2 - wider**2) / 2
    chosen = np.indices([count] * axes).reshape(axes, -1).T
    logs = (logs - log_total(logs))[chosen].sum(axis=1, keepdims=True)
    return Rule(scores[chosen], logs)
