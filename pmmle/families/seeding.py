"""Where EM starts: first clusterings of several kinds, or the user's own values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from pmmle.data import Block, Data
from pmmle.data.compiled import SUMS, kernel
from pmmle.errors import InputError, unknown_name
from pmmle.families.bound import BoundFamily
from pmmle.families.em import Chart, maximise
from pmmle.families.passes import summarise
from pmmle.likelihood import Array, Values

# Each start's kind, in turn: tries for each centre (0: any row), steps of k-means, and the share
# of each row that is spread over all components at random. No one kind suits all data.
KINDS = np.array([(4, 5, 0.0), (0, 0, 0.5), (1, 0, 0.02), (0, 0, 0.02), (2, 2, 0.1), (0, 0, 0.9)])

# EM recovers only slowly from a probability of 0, so discrete starts are always a little blurred.
LEAST_BLUR = 0.02


def seed(
    chart: Chart, block: Block, points: Array, numbers: range, rng: np.random.Generator
) -> Array:
    """Return the roots of the starts with these `numbers`. `points` is features × rows."""
    bound, count = chart.bound, chart.bound.n_components
    tries, sweeps, blur = KINDS[np.array(numbers) % len(KINDS)].T
    labels = np.empty((len(numbers), len(block)), dtype=np.int64)
    chances = rng.random((len(numbers), count, int(KINDS[:, 0].max())))
    work, centres = np.empty((3, len(block))), np.empty((count, len(points) + 1))
    plan = np.array([tries, sweeps], dtype=np.int64)
    _cluster(points, block.weights, plan, chances, labels, centres, work)

    blur = np.maximum(blur, LEAST_BLUR * bound.density.discrete)[:, None, None]
    shares = rng.random((len(numbers), count, len(block)))
    shares *= blur * (2 / count)
    shares += (1 - blur) * (labels[:, None] == np.arange(count)[:, None])
    shares *= block.weights
    stats = bound.density.statistics(block, shares)
    return chart.roots(maximise(bound, shares.sum(axis=-1), stats, None))


@kernel("f8[2], f8[1], i8[2], f8[3], i8[2]!, f8[2]!, f8[2]!", SUMS)
def _cluster(
    points: Array,
    weights: Array,
    plan: Array,
    chances: Array,
    labels: Array,
    centres: Array,
    work: Array,
) -> None:
    """Label the rows for each start by greedy k-means++ and steps of k-means, as `plan` says."""
    width, size = points.shape
    nearest, gaps = work[0], work[1]
    for s in range(len(labels)):
        label, tries = labels[s], plan[0, s]
        for sweep in range(plan[1, s] + 1):
            for i in range(size):
                nearest[i] = 1e300
            for k in range(len(centres)):
                # The first sweep draws candidates for the centre; a last round settles on one.
                rounds = tries if sweep == 0 and k > 0 and tries > 1 else 0
                best, lowest = 0, np.inf
                for attempt in range(rounds + 1):
                    if sweep == 0:
                        row = best
                        if attempt < rounds or rounds == 0:
                            total = 0.0
                            for i in range(size):
                                far = nearest[i] if k > 0 and tries > 0 else 1.0 * (nearest[i] > 0)
                                total += weights[i] * far
                                gaps[i] = total
                            row = 0
                            while row < size - 1 and gaps[row] <= total * chances[s, k, attempt]:
                                row += 1
                        for j in range(width):
                            centres[k, j] = points[j, row]
                    for i in range(size):
                        gaps[i] = 0.0
                    for j in range(width):
                        centre = centres[k, j]
                        for i in range(size):
                            gaps[i] += (points[j, i] - centre) * (points[j, i] - centre)
                    if attempt < rounds:
                        total = 0.0
                        for i in range(size):
                            total += weights[i] * (gaps[i] if gaps[i] < nearest[i] else nearest[i])
                        if total < lowest:
                            best, lowest = row, total
                for i in range(size):
                    label[i] = k if gaps[i] < nearest[i] else label[i]
                    nearest[i] = gaps[i] if gaps[i] < nearest[i] else nearest[i]
            for k in range(len(centres) * (sweep < plan[1, s])):
                mass = 0.0
                for i in range(size):
                    gaps[i] = weights[i] * (label[i] == k)
                    mass += gaps[i]
                for j in range(width * (mass > 0)):
                    total = 0.0
                    for i in range(size):
                        total += gaps[i] * points[j, i]
                    centres[k, j] = total / mass


def pooled(bound: BoundFamily, data: Data) -> Values:
    """Return equal components, each the (rough, if cells need filling) fit of all the rows."""
    stats = summarise(bound.density, data).statistics[None]
    w = np.full(bound.n_components, 1 / bound.n_components)
    return bound.complete({"w": w} | bound.density.estimate(stats))


def given_start(bound: BoundFamily, data: Data, initvals: Mapping[Any, Any]) -> Values:
    """Check the user's start. What it leaves out is the same in every component."""
    if not isinstance(initvals, Mapping):
        raise InputError(f"initvals must be a dict by parameter name, not {initvals!r:.80}.")
    free = {each.name: each for each in ([bound.weights] if bound.mixed else []) + bound.free}
    known = {each.name for each in bound.density.parameters} - set(free)
    lead = (bound.n_components,) if bound.mixed else ()
    params = {}
    for name, value in initvals.items():
        if name not in free and name not in known:
            raise unknown_name("initvals", name, free)
        if name in free:
            params[name] = free[name].accept(value, () if name == "w" else lead)
        if name in bound.shared and name in free and np.ptp(params[name], axis=0).any():
            raise InputError(f"{name} is shared, so initvals must give all components one value.")
    params.setdefault("w", np.full(bound.n_components, 1 / bound.n_components))
    return bound.complete(params if set(free) <= set(params) else pooled(bound, data) | params)
