"""The information under a grid of nodes, by Louis's formula.

It is the mean information of the data and the effects together, less the variance of their scores.
That takes one pass over the nodes, where differences take two gradients for each parameter.
"""

from typing import Any

import numpy as np
from scipy.sparse import csc_array

from pmmle.core.arrays import Array
from pmmle.graph.integrals.by_rows import ByRows, GivenRows
from pmmle.graph.integrals.rows import RowsAt, RowsGiven
from pmmle.graph.predictors.blocks import summed
from pmmle.graph.predictors.regression import slopes_and_bends


def information(density: ByRows, given: GivenRows, nodes: Array, shares: Array) -> Array:
    """Return the information, given each node's `shares` in the groups."""
    weights, size = shares * density.counts, len(given.x)
    pulled = given.pull_values(nodes, weights)[0]
    jacobian, bends = density.structure.coefficients.derivatives(density.joint, given.x, pulled)
    jacobian = jacobian @ np.eye(size)

    def add(rows: RowsGiven, scores: Array, hessian: Array) -> None:
        # A predictor is a sum of parts, each a design times 1 or times the effect of a slot.
        parts = [
            (name, effects, design.times(jacobian))
            for name, predictor in rows.rows.predictors.items()
            for effects, design in zip(
                [None, *predictor.effects], [predictor.fixed, *predictor.loadings], strict=True
            )
        ]
        parts, groups = [part for part in parts if np.any(part[2])], rows.groups
        means: dict[tuple[int, int], Any] = {}
        for node, own, score in zip(nodes[:, None], weights, scores, strict=True) if parts else ():
            _add_node(rows.at(node), parts, own[groups], groups, score, means)
        for (one, other), mean in means.items():
            left, right = (np.broadcast_to(parts[k][2], (len(groups), size)) for k in (one, other))
            hessian += (product := np.dot(left.T * mean, right)) + product.T * (one != other)

    scores, hessian = summed(add, given.rows, density.cells, (*shares.shape, size), (size, size))
    scores -= np.einsum("qg,qgp->gp", shares, scores)
    spread = (scores * np.sqrt(weights)[..., None]).reshape(-1, size)
    return np.asarray(-hessian - bends - spread.T @ spread)


def _add_node(
    rows: RowsAt,
    parts: list[tuple[Any, Array | None, Array]],
    weights: Array,
    groups: Array,
    scores: Array,
    means: dict[tuple[int, int], Any],
) -> None:
    """Add a node's scores by group, and its weighted second derivatives in each pair of parts."""
    density, [node] = rows.given.rows, rows.nodes
    first, second = slopes_and_bends(density.function, tuple(density.predictors))
    found = [
        np.where(weights > 0, v[0], 0.0) if not weights.all() else v[0]
        for v in rows.compute(*first.values(), *second.values())
    ]
    values = dict(zip([*first, *second], found, strict=True))
    factors = [1.0 if effects is None else node[effects] for _, effects, _ in parts]
    for one, (name, _, changes) in enumerate(parts):
        if name not in first:
            continue
        slopes = values[name] * factors[one]
        if changes.ndim == 1:
            scores += np.outer(np.bincount(groups, slopes, len(scores)), changes)
        else:
            pointers = np.arange(len(groups) + 1)
            scores += csc_array((slopes, groups, pointers), (len(scores), len(groups))) @ changes
        for other in range(one, len(parts)):
            if (bend := values.get((name, parts[other][0]))) is not None:
                means[one, other] = (
                    means.get((one, other), 0.0) + weights * bend * factors[one] * factors[other]
                )
