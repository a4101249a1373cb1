"""Many runs of k-means at once, for the first clusterings of a mixture."""

import numpy as np

from pmmle.core.arrays import Array
from pmmle.data.compiled import SUMS, kernel

# The most candidates for a centre.
MOST_TRIES = 5


def cluster(
    points: Array, weights: Array, count: int, plans: Array, rng: np.random.Generator
) -> Array:
    """Label the rows once for each plan: the tries for each centre, and the steps of k-means."""
    labels = np.zeros((len(plans), len(weights)), dtype=np.int64)
    chances = rng.random((len(plans), count, MOST_TRIES))
    work, centres = np.empty((2, len(weights))), np.empty((count, len(points)))
    _cluster(
        points, weights, np.array(plans.T, np.int64, order="C"), chances, labels, centres, work
    )
    return labels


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
        scatter = np.inf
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
            before, scatter = scatter, 0.0
            for i in range(size):
                scatter += weights[i] * nearest[i]
            if sweep == plan[1, s] or scatter > 0.995 * before:
                break
            for k in range(len(centres)):
                mass = 0.0
                for i in range(size):
                    gaps[i] = weights[i] * (label[i] == k)
                    mass += gaps[i]
                for j in range(width if mass > 0 else 0):
                    total = 0.0
                    for i in range(size):
                        total += gaps[i] * points[j, i]
                    centres[k, j] = total / mass
