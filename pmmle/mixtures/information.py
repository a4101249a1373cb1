"""Derivatives of a mixture's log-likelihood, from those of its components and its structure.

The observed information is what it would be were the labels known, less the variance of the score
over the labels (Louis's identity).
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.data import Block, Data, Scorer
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.em.step import NEGLIGIBLE, Expectation
from pmmle.mixtures.structures import components


def gradient(bound: BoundFamily, params: Values, step: Expectation) -> Array:
    """Return the gradient, which is that of the E step's expected log-likelihood."""
    slopes = bound.density.gradient(step.statistics, params)
    slopes["w"] = (step.counts @ bound.structure.scores(params))[None]
    result = np.empty(bound.space.size)
    for name, places in bound.places.items():
        if places.size:
            result[places] = slopes[name].sum(axis=0) if name in bound.shared else slopes[name]
    return result


@quietly
def information(bound: BoundFamily, params: Values, step: Expectation, data: Data | None) -> Array:
    """Return minus the Hessian, given the E step at `params`. A closed form needs no `data`."""
    if data is None:
        result = np.zeros((bound.space.size,) * 2)
        for k in range(bound.n_components):
            _add(
                result,
                bound,
                k,
                bound.density.information(step.statistics[k], components(params, k)),
            )
    else:
        result = _over_rows(_information, bound, params, data)
    if (count := bound.n_components) > 1:
        result[:count, :count] += bound.structure.information(step.counts, params)
    return result


@quietly
def score_products(bound: BoundFamily, params: Values, data: Data, directions: Array) -> Array:
    """Sum the outer products of the rows' scores along `directions`."""
    return _over_rows(partial(_score_products, directions), bound, params, data)


def _over_rows(job: Callable[..., Array], bound: BoundFamily, params: Values, data: Data) -> Array:
    """Sum a job over blocks of rows, giving it the responsibilities by component."""
    total, size = np.zeros(()), bound.space.size
    for rows, span in bound.structure.groups(data):
        scorer = bound.density.scorer(components(params, span))
        each = partial(_with_responsibilities, job, bound, params, span, scorer)
        total = total + rows.reduce(each, size, min(size, 1024))
    return total


@quietly
def _with_responsibilities(
    job: Callable[..., Array],
    bound: BoundFamily,
    params: Values,
    span: slice,
    scorer: Scorer,
    block: Block,
) -> Array:
    shares = scorer(block)
    bound.structure.responsibilities(
        shares, components(params, span), np.ones(len(block)), NEGLIGIBLE
    )
    return job(bound, params, block, dict(enumerate(shares, span.start)))


def _information(
    bound: BoundFamily, params: Values, block: Block, shares: dict[int, Array]
) -> Array:
    size = bound.space.size
    result = np.zeros((size, size))
    for k, share in shares.items():
        own = bound.density.observed_information(
            block, share * block.weights, components(params, k)
        )
        _add(result, bound, k, own)
    # Rows whose label is certain add no variance.
    if not (unsure := np.count_nonzero(list(shares.values()), axis=0) > 1).any():
        return result
    if unsure.mean() < 0.9:
        block = Block(block.values[unsure], block.weights[unsure])
        shares = {k: share[unsure] for k, share in shares.items()}
    mean = np.zeros((size, len(block)))
    for k, share in shares.items():
        scores, places = _scores(bound, params, k, block)
        scores *= np.sqrt(share * block.weights)
        result[np.ix_(places, places)] -= scores @ scores.T
        scores *= np.sqrt(share)
        mean[places] += scores
    return np.asarray(result + mean @ mean.T)


def _score_products(
    directions: Array, bound: BoundFamily, params: Values, block: Block, shares: dict[int, Array]
) -> Array:
    mean = np.zeros((directions.shape[1], len(block)))
    for k, share in shares.items():
        scores, places = _scores(bound, params, k, block)
        mean += directions[places].T @ scores * share
    return np.asarray(mean * block.weights @ mean.T)


def _add(result: Array, bound: BoundFamily, k: int, own: Array) -> None:
    """Add one component's information to that of the whole vector."""
    result[np.ix_(*[_places(bound, k)] * 2)] += own[np.ix_(*[_estimated(bound)] * 2)]


def _estimated(bound: BoundFamily) -> Array:
    """Mark which of a density's free coordinates belong to parameters that are not known."""
    every = bound.density.parameters
    return np.repeat([each.known is None for each in every], [each.domain.size for each in every])


def _places(bound: BoundFamily, k: int) -> Array:
    """Return where those coordinates lie in the flat vector, for component `k`."""
    own = [bound.places[each.name][0 if each.name in bound.shared else k] for each in bound.free]
    return np.concatenate([np.empty(0, dtype=int), *own])


def _scores(bound: BoundFamily, params: Values, k: int, block: Block) -> tuple[Array, Array]:
    """Return the complete-data scores (coordinates × rows) under label `k`, and their places."""
    scores = bound.density.scores(block, components(params, k)).T[_estimated(bound)]
    if (count := bound.n_components) == 1:
        return scores, _places(bound, k)
    label = np.broadcast_to(bound.structure.scores(params)[k, :, None], (count, len(block)))
    return np.vstack([label, scores]), np.append(np.arange(count), _places(bound, k))
