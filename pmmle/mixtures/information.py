"""Second derivatives and score products of a mixture, from those of its components.

The observed information is that of the complete data, less the variance of the complete-data score
over the hidden labels and cells (Louis's identity).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.data import Block, Data
from pmmle.families.base.density import Scorer
from pmmle.mixtures.bound import BoundFamily, share_out
from pmmle.mixtures.em.step import NEGLIGIBLE, Expectation


def component(params: Values, k: int) -> Values:
    """Return the parameters of one component."""
    return {name: value[k] for name, value in params.items()}


def gradient(bound: BoundFamily, params: Values, step: Expectation) -> Array:
    """Return the gradient, which is that of the E step's expected log-likelihood."""
    slopes = bound.density.gradient(step.statistics, params)
    slopes["w"] = (step.counts - step.counts.sum() * params["w"])[None]
    result = np.empty(bound.space.size)
    for name, places in bound.places.items():
        if places.size:
            result[places] = slopes[name].sum(axis=0) if name in bound.shared else slopes[name]
    return result


@quietly
def information(bound: BoundFamily, params: Values, step: Expectation, data: Data | None) -> Array:
    """Return minus the Hessian, given the E step at `params`. A closed form needs no `data`."""
    size, estimated = bound.space.size, _estimated(bound)
    result = np.zeros((size, size))
    for k in range(bound.n_components):
        own = bound.density.information(step.statistics[k], component(params, k))
        result[np.ix_(*[_places(bound, k)] * 2)] += own[np.ix_(estimated, estimated)]
    if data is None:
        return result
    complete = result.diagonal().copy()
    if (count := bound.n_components) > 1:
        result[:count, :count] += bound.simplex.curvature(params["w"], step.counts.sum())
        result -= _reduce(_label_variance, bound, params, data)
    if bound.density.fills_gaps and data.missing:
        result -= _reduce(_gap_variance, bound, params, data)
        # Where nothing at all was seen, rounding must not pass for information.
        unseen = np.abs(result.diagonal()) < 1e-12 * complete
        result[unseen] = result[:, unseen] = 0.0
    return result


@quietly
def score_products(bound: BoundFamily, params: Values, data: Data, directions: Array) -> Array:
    """Sum the outer products of the rows' scores along `directions`."""
    return _reduce(partial(_score_products, directions), bound, params, data)


def _reduce(job: Callable[..., Array], bound: BoundFamily, params: Values, data: Data) -> Array:
    each = partial(job, bound, params, bound.density.scorer(params))
    result: Array = data.reduce(each, bound.space.size, min(bound.space.size, 1024))
    return result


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
    scores = bound.density.scores(block, component(params, k)).T[_estimated(bound)]
    if (count := bound.n_components) == 1:
        return scores, _places(bound, k)
    label = np.broadcast_to((np.eye(count)[k] - params["w"])[:, None], (count, len(block)))
    return np.vstack([label, scores]), np.append(np.arange(count), _places(bound, k))


def _memberships(params: Values, scorer: Scorer, block: Block) -> Array:
    shares = scorer(block)
    share_out(shares, params["w"], np.ones(len(block)), cutoff=NEGLIGIBLE)
    return shares


@quietly
def _label_variance(bound: BoundFamily, params: Values, scorer: Scorer, block: Block) -> Array:
    shares = _memberships(params, scorer, block)
    if (unsure := np.count_nonzero(shares, axis=0) > 1).mean() < 0.9:  # The others add nothing.
        block, shares = Block(block.values[unsure], block.weights[unsure]), shares[:, unsure]
    size, root = bound.space.size, np.sqrt(block.weights)
    result, mean = np.zeros((size, size)), np.zeros((size, len(block)))
    for k, share in enumerate(np.sqrt(shares)):
        scores, places = _scores(bound, params, k, block)
        scores *= share * root
        result[np.ix_(places, places)] += scores @ scores.T
        scores *= share
        mean[places] += scores
    return np.asarray(result - mean @ mean.T)


@quietly
def _gap_variance(bound: BoundFamily, params: Values, scorer: Scorer, block: Block) -> Array:
    result, estimated = np.zeros((bound.space.size,) * 2), _estimated(bound)
    for k, share in enumerate(_memberships(params, scorer, block)):
        lost = bound.density.lost_information(block, share * block.weights, component(params, k))
        result[np.ix_(*[_places(bound, k)] * 2)] += lost[np.ix_(estimated, estimated)]
    return result


@quietly
def _score_products(
    directions: Array, bound: BoundFamily, params: Values, scorer: Scorer, block: Block
) -> Array:
    mean = np.zeros((directions.shape[1], len(block)))
    for k, share in enumerate(_memberships(params, scorer, block)):
        scores, places = _scores(bound, params, k, block)
        mean += directions[places].T @ scores * share
    return np.asarray(mean * block.weights @ mean.T)
