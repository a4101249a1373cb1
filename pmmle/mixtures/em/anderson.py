"""Anderson acceleration of EM, safeguarded, for many runs at once.

The last few EM steps show how the step changes with the point. The next point tried is where, by
that linear model, the step would vanish; how far off it lies is the estimate of the distance left.
"""

import numpy as np

from pmmle.core.arrays import EPS, Array
from pmmle.data.compiled import SUMS, kernel
from pmmle.families.base.domains import FLOOR

# How many steps are remembered.
MEMORY = 10

ROUNDING = 8 * EPS
AT_FLOOR = 3 * FLOOR**0.5


class Anderson:
    """The memory of each run, and the point that it tries next. Points are flat vectors of roots.

    Attributes
    ----------
    trial : array
    plain : boolean array
        Whether the trial is a plain EM step, which needs no safeguard.
    """

    def __init__(self, ahead: Array, edges: Array) -> None:
        count, size = ahead.shape
        self.trial, self.edges = ahead.copy(), edges
        self.plain = np.ones(count, dtype=bool)
        self._changes = np.empty((count, 2 * MEMORY, size))
        # Steps remembered; the longest move allowed, in EM steps; the longest lately needed; the
        # last promise; the last move.
        self._pace = np.tile([0.0, 4.0, 1.0, 0.0, 1.0], (count, 1))
        self._work, self._system = np.empty((3, size)), np.empty((MEMORY, MEMORY + 1))

    def advance(
        self, active: Array, kept: Array, images: Array, units: Array, roots: Array, ahead: Array
    ) -> Array:
        """Move the `active` runs to their trials where `kept`, and choose their next trials.

        `images` is one EM step from each trial. `roots` and `ahead` are updated in place. Returns
        the distance left from `ahead`, in `units`; the rise that this promises for one row; and
        that promise as a share of the last. All are infinite where the trial was not kept.
        """
        outlook = np.full((3, len(active)), np.inf)
        own = self.trial, self._changes, self._pace, self.plain, self._work, self._system
        _advance(active, kept, images, units, self.edges, roots, ahead, *own, outlook)
        return outlook


@kernel(
    "i8[1], b1[1], f8[2], f8[2], b1[1], f8[2]!, f8[2]!, "
    "f8[2]!, f8[3]!, f8[2]!, b1[1]!, f8[2]!, f8[2]!, f8[2]!",
    SUMS,
)
def _advance(
    active: Array,
    kept: Array,
    images: Array,
    units: Array,
    edges: Array,
    roots: Array,
    ahead: Array,
    trial: Array,
    changes: Array,
    pace: Array,
    plain: Array,
    work: Array,
    system: Array,
    outlook: Array,
) -> None:
    size = len(edges)
    metric, step, move = work[0], work[1], work[2]
    for a in range(len(active)):
        run = active[a]
        if not kept[a]:  # Fall back on the plain step, and start to learn again.
            for i in range(size):
                trial[run, i] = ahead[run, i]
            pace[run, 0], pace[run, 1] = 0.0, max(2.0, pace[run, 4] / 2)
            plain[run] = True
            continue

        # Remember how the step (first half of `changes`) and its end (second half) have changed.
        slot, depth = int(pace[run, 0]) % MEMORY, min(int(pace[run, 0]) + 1, MEMORY)
        pace[run, 0] += 1
        for i in range(size):
            point, image = trial[run, i], images[a, i]
            step[i] = image - point
            changes[run, slot, i] = step[i] - (ahead[run, i] - roots[run, i])
            changes[run, MEMORY + slot, i] = image - ahead[run, i]
            roots[run, i], ahead[run, i], move[i] = point, image, step[i]
            resting = edges[i] & (image < AT_FLOOR)
            noise = abs(step[i]) < ROUNDING * (abs(image) + 8 * units[a, i])
            metric[i] = 0.0 if resting | noise else 1 / (units[a, i] * units[a, i])

        # Least squares for the blend of changes that cancels the step, by Gauss-Jordan.
        for p in range(depth):
            for q in range(p, depth + 1):
                other, total = changes[run, q] if q < depth else step, 0.0
                for i in range(size):
                    total += changes[run, p, i] * other[i] * metric[i]
                system[p, q] = total
                if q < depth:
                    system[q, p] = total
            system[p, p] = system[p, p] * (1 + 1e-10) + 1e-300
        for p in range(depth):
            for q in range(depth):
                factor = system[q, p] / system[p, p] * (q != p)
                for column in range(depth + 1):
                    system[q, column] -= factor * system[p, column]
        for p in range(depth):
            blend = system[p, depth] / system[p, p]
            for i in range(size):
                move[i] -= blend * changes[run, MEMORY + p, i]

        along = length = step_length = 1e-300
        for i in range(size):
            along += move[i] * step[i] * metric[i]
            length += move[i] * move[i] * metric[i]
            step_length += step[i] * step[i] * metric[i]
        reach, limit = np.sqrt(length / step_length), pace[run, 1]
        # A move against the step leads to a saddle: go the other way instead.
        forward = along > 0
        shrink = min(1.0, limit / reach) * (1 if forward else -1)
        pace[run, 4] = min(reach, limit)
        pace[run, 1] = min(limit * (2.5 if reach > limit else 1.0), 1e6)
        pace[run, 2] = max(min(reach, 1e6) if forward else limit, 0.8 * pace[run, 2], 1.0)
        left = stride = 0.0
        for i in range(size):
            image = ahead[run, i]
            point = image + shrink * (move[i] - step[i])
            if edges[i] and point < 0.1 * image:  # Approach 0 only as EM does, and gradually.
                point = image if step[i] > 0 else 0.1 * image
            trial[run, i] = point if metric[i] > 0 else image
            left = max(left, (move[i] - step[i]) * (move[i] - step[i]) * metric[i])
            stride = max(stride, step[i] * step[i] * metric[i])
        plain[run] = False
        promise = along if forward else limit * step_length
        outlook[1, a], outlook[2, a] = promise, min(1.0, promise / pace[run, 3])
        pace[run, 3] = promise
        outlook[0, a] = max(np.sqrt(left), np.sqrt(stride) * max(pace[run, 2] - 1, 0.01))
