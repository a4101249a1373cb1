"""How many parameters a mixture has, where theory tells."""

import numpy as np

from pmmle.core.arrays import Array
from pmmle.data import Block, Data, Rows
from pmmle.families.base.domains import Covariance
from pmmle.mixtures.bound import BoundFamily


def dimension(bound: BoundFamily, sample: Rows, data: Data) -> int | None:
    """Return the number of parameters at a generic point, where theory gives it."""
    block = sample.block()
    if block.seen is None or block.seen.all(axis=1).any():
        return bound.dimension if _is_identified(bound, block) else None
    if bound.density.discrete:
        return None
    if not bound.density.fills_gaps:
        return bound.dimension
    # Two columns that no row holds together have no covariance to learn.
    together, lost = data.reduce(_seen_together), 0
    position = {name: j for j, name in enumerate(bound.schema.names)}
    for each in bound.free:
        if isinstance(each.domain, Covariance):
            own = [position[name] for name in next(iter(each.coords.values()))]
            apart = int((together[np.ix_(own, own)] == 0).sum()) // 2
            lost += apart * len(bound.places[each.name])
    return bound.dimension - lost


def _seen_together(block: Block) -> Array:
    seen = np.ones(block.values.shape) if block.seen is None else block.seen
    return np.asarray(seen.T @ seen)


def _is_identified(bound: BoundFamily, block: Block) -> bool:
    """Say whether theory shows that complete rows identify all parameters, at a generic point.

    For discrete pieces that is Kruskal's condition. False means only that it does not show it.
    """
    count = bound.n_components
    if count == 1:
        return True
    varying = {each.name for each in bound.free} - bound.shared
    states = bound.density.states(block, count, varying)
    if np.inf in states:
        return True
    groups = [1.0, 1.0, 1.0]
    for size in sorted(states, reverse=True)[:200]:
        groups[int(np.argmin(groups))] *= size
    return sum(min(count, size) for size in groups) >= 2 * count + 2


def is_single_draw(bound: BoundFamily, sample: Rows) -> bool:
    """Say whether each row is one roll of a die, so that any mixture is just another die."""
    every = {each.name for each in bound.density.parameters}
    states = bound.density.states(sample.block(), bound.n_components, every)
    return len(states) == 1 and states[0] < np.inf
