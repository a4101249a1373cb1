"""The end of the best run: full precision, exact zeros, and one order of the components."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.executors import Runner
from pmmle.data import Data
from pmmle.mixtures.em.race import CONVERGED, Runs, begin, race, tight
from pmmle.mixtures.em.step import EM, expect

MOST_STEPS = 3000

# EM below this may be on their way to 0. From here, one step shows which way they go.
NEAR_EDGE = 1e-4


class Solution(NamedTuple):
    """Where EM ended, in internal parameters. `loglik` and `path` lack the constant."""

    params: Values
    loglik: float
    path: Array


def finish(em: EM, data: Data, runs: Runs, runner: Runner) -> Solution | None:
    """Run the best of `runs` to the end, in place. Return None if they all collapse or fail."""
    for releases_left in range(5, -1, -1):
        for _ in runner.track(race(em, data, runs, tight(data), MOST_STEPS), "EM"):
            pass
        best = int(runs.standing.argmax())
        if runs.state[best] > CONVERGED:
            return None
        roots = runs.roots[best] = runs.ahead[best]
        small = em.edges & (roots < NEAR_EDGE)
        if not small.any():
            break
        lifted = np.where(small, NEAR_EDGE, roots)
        rising = small & (em.step(data, lifted[None])[1][0] > NEAR_EDGE * (1 + 1e-4))
        if not (releases_left and rising.any() and _release(em, data, runs, best, rising)):
            _snap(em, data, runs, best, small & ~rising)
            break
    params = em.params(runs.roots[best], 0.0)
    return Solution(params, float(runs.loglik[best]), np.array(runs.paths[best]))


def _release(em: EM, data: Data, runs: Runs, best: int, rising: Array) -> bool:
    """Move roots that would grow, but only over thousands of steps, away from 0, if that helps."""
    trials = np.where(rising, np.array([0.1, 0.01, 0.001])[:, None, None], runs.roots[best])
    trial = begin(em, data, trials)
    freed = trial[[int(trial.standing.argmax())]]
    if not freed.standing[0] > runs.loglik[best]:
        return False
    freed.paths[0], freed.steps = runs.paths[best] + freed.paths[0], runs.steps[[best]] + 2
    runs[[best]] = freed
    return True


def _snap(em: EM, data: Data, runs: Runs, best: int, falling: Array) -> None:
    """Put roots that are falling exactly on 0, unless the likelihood objects."""
    # A small value that is no zero at all shows in the likelihood: try the smallest alone.
    for limit in NEAR_EDGE, NEAR_EDGE / 100:
        zero = falling & (np.abs(runs.roots[best]) < limit)
        roots = np.where(zero, 0.0, runs.roots[best])
        params = em.params(roots, 0.0)
        loglik = expect(em.bound, data, params).loglik
        if loglik > runs.loglik[best] - 1e-9 * (1 + abs(loglik) * 1e-3):
            runs.roots[best], runs.loglik[best] = roots, loglik
            return


def ordered(params: Values) -> Values:
    """Sort the components by falling weight, and those of equal weight by their parameters."""
    count = len(params["w"])
    order = np.argsort(-params["w"], kind="stable")
    ties = np.diff(params["w"][order]) > -1e-7
    if ties.any():
        rank = np.empty(count)
        rank[order] = np.cumsum([False, *~ties])
        values = np.hstack([v.reshape(count, -1) for name, v in params.items() if name != "w"])
        values = values[:, np.ptp(values, axis=0) > 1e-12 * np.abs(values).max(axis=0)]
        keys = np.round((values - values.min(axis=0)) / np.ptp(values, axis=0), 4)
        order = np.lexsort([*keys.T[::-1], rank])
    return {name: value[order] for name, value in params.items()}
