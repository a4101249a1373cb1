"""Many runs of accelerated EM at once. Those that cannot win are set aside."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np

from pmmle.core.arrays import EPS, Array
from pmmle.data import Data
from pmmle.mixtures.degeneracy import spikes
from pmmle.mixtures.em.anderson import Anderson
from pmmle.mixtures.em.step import EM

RUNNING, CONVERGED, COLLAPSED, FAILED = range(4)

# Distances are in units that are large for one row. Starts are compared this near their peak,
# and a fit of few rows, whose steps cost nothing, ends this near.
LOOSE, TIGHT = 1e-4, 1e-9
# Past this many steps, rounding alters a run's path. Ending it nearer the peak keeps the result
# the same however the rows are partitioned.
LONG_RUN = 80

# A run goes on while REACH × gain + RIDGE × √gain (at most NEAR) would put it in the lead.
# A young run may still be on a plateau, and gets YOUTH / steps² more reach.
REACH, RIDGE, NEAR, YOUTH = 3, 70, 25, 150

# Log-likelihoods closer than this belong to one peak.
SAME_PEAK = 2e-3


@dataclass
class Runs:
    """The state of several runs of EM. Each field has one entry for each run.

    Attributes
    ----------
    roots, loglik, ahead
        The point reached, its log-likelihood, and the point one plain step further.
    gain, distance
        Estimates of the rise in log-likelihood to come, and of the way left from `ahead`.
    handicap
        What the log-likelihood owes to spikes on a few rows, which does not count in the race.
    """

    roots: Array
    loglik: Array
    ahead: Array
    gain: Array
    distance: Array
    handicap: Array
    steps: Array
    state: Array
    paths: Array

    def __len__(self) -> int:
        return len(self.loglik)

    def __getitem__(self, which: Array | list[int]) -> Runs:
        return Runs(*(array[which] for array in vars(self).values()))

    def __setitem__(self, which: Array | list[int], runs: Runs) -> None:
        for array, new in zip(vars(self).values(), vars(runs).values(), strict=True):
            array[which] = new

    @classmethod
    def joined(cls, each: Sequence[Runs]) -> Runs:
        if len(each) == 1:
            return each[0]
        return cls(*(np.concatenate([getattr(r, f.name) for r in each]) for f in fields(cls)))

    @property
    def standing(self) -> Array:
        """The log-likelihood less the handicap, and −∞ for runs that are out."""
        return np.where(self.state <= CONVERGED, self.loglik - self.handicap, -np.inf)


def tight(data: Data) -> float:
    """Return the distance left at which a fit ends: at most a thousandth of a standard error."""
    return float(min(TIGHT if data.n_obs < 5000 else 3e-8, 1e-3 / data.n_obs**0.5))


def begin(em: EM, data: Data, roots: Array) -> Runs:
    """Start a run from each of `roots`."""
    loglik, ahead = em.step(data, roots)
    count = len(roots)
    paths = np.fromiter(([value] for value in loglik.tolist()), dtype=object, count=count)
    state = np.where(np.isfinite(loglik), RUNNING, FAILED)
    gain, distance = np.full((2, count), np.inf)
    handicap, steps = np.zeros(count), np.ones(count, dtype=int)
    runs = Runs(roots.copy(), loglik, ahead, gain, distance, handicap, steps, state, paths)
    runs.state[em.collapsed(roots)] = COLLAPSED
    _set_aside(runs, np.flatnonzero(em.collapsed(ahead) & (runs.state == RUNNING)))
    return runs


def race(
    em: EM, data: Data, runs: Runs, tolerance: float, most: int, bar: float = -np.inf
) -> Iterator[None]:
    """Advance `runs` in place, yielding after each step, until the best has converged.

    The others pause once they cannot catch up with it, or with `bar`, and resume if it collapses.
    No run takes more than `most` steps.
    """
    runs.state[(runs.state == CONVERGED) & (runs.distance > tolerance)] = RUNNING
    if not len(active := _contenders(runs, most, bar)):
        return
    edges = np.tile(em.edges, em.bound.n_components)
    memory = Anderson(_flat(runs.ahead), edges)
    while len(active):
        long = tolerance < LOOSE and runs.steps[active].max() > LONG_RUN
        _step(em, data, runs, memory, active, min(tolerance, TIGHT / 5) if long else tolerance)
        yield
        active = _contenders(runs, most, bar)


def _contenders(runs: Runs, most: int, bar: float) -> Array:
    standing = runs.standing
    leader = standing.argmax()
    behind = max(standing[leader], bar) - standing
    reach = (REACH + YOUTH / runs.steps**2) * runs.gain
    ridge = np.minimum(RIDGE * np.sqrt(runs.gain), NEAR)
    # A small gain may be that of a long, flat ridge, unless the run is at the leader's peak.
    hopeful = reach + ridge * (behind > SAME_PEAK) > behind + SAME_PEAK
    hopeful[leader] |= standing[leader] > bar + SAME_PEAK
    return np.asarray((hopeful & (runs.state == RUNNING) & (runs.steps < most)).nonzero()[0])


def _step(
    em: EM, data: Data, runs: Runs, memory: Anderson, active: Array, tolerance: float
) -> None:
    """Try the next point of each active run, and keep it if the likelihood did not fall."""
    trial = memory.trial[active].reshape(-1, *runs.roots.shape[1:])
    params = em.params(trial)
    loglik, images = em.step(data, trial, params)
    rise = loglik - runs.loglik[active]
    sound = np.isfinite(loglik) & ~em.collapsed(images)
    plain = memory.plain[active]
    kept = sound & (plain | (rise >= -64 * EPS * (np.abs(loglik) + data.n_obs)))
    state = _flat(images), _flat(em.units(params)), _flat(runs.roots), _flat(runs.ahead)
    distance, promise, slowing = memory.advance(active, kept, *state)
    runs.distance[active] = distance
    runs.steps[active] += 1
    runs.state[active[distance < tolerance]] = CONVERGED

    moved, loglik = active[kept], loglik[kept]
    runs.gain[moved] = np.maximum(rise * slowing, promise * (data.n_obs / trial.shape[1]))[kept]
    runs.loglik[moved] = loglik
    runs.handicap[moved] = spikes(em.bound.density, params, data.n_obs).sum(axis=-1)[kept]
    for path, value in zip(runs.paths[moved], loglik.tolist(), strict=True):
        path.append(value)
    if (ended := plain & ~sound).any():
        runs.roots[active[ended]], runs.ahead[active[ended]] = trial[ended], images[ended]
        _set_aside(runs, active[ended])


def _flat(roots: Array) -> Array:
    return roots.reshape(len(roots), -1)


def _set_aside(runs: Runs, ended: Array) -> None:
    """End runs in which the point ahead has collapsed."""
    # A component that no row belongs to has vanished, which is no sign of an infinite peak.
    vanished = runs.ahead[ended, :, 0].min(axis=-1) < 1e-6
    runs.state[ended] = np.where(vanished, FAILED, COLLAPSED)
