"""EM accelerated by SQUAREM, on many starts at once; those that cannot win are set aside.

A cycle takes two plain steps, extrapolates through them, and takes a third from there. It is kept
only if the likelihood rose. Unlike a secant method, it is repelled by saddles, as EM is. See
Varadhan and Roland (2008), Scandinavian Journal of Statistics 35, 335-353.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np

from pmmle.data import Data
from pmmle.families.em import Chart
from pmmle.likelihood import Array

RUNNING, CONVERGED, COLLAPSED, FAILED = range(4)

# Distances left, in units that are large for one row: to end a fit, and to compare starts.
TIGHT, LOOSE = 1e-9, 1e-4

# A start goes on while this many more gains like its last would put it in the lead.
REACH = 20

# Log-likelihoods closer than this belong to one peak.
SAME_PEAK = 1e-3

EPSILON = float(np.finfo(float).eps)


@dataclass
class Runs:
    """The state of several runs of EM. Each field has one entry for each run.

    Attributes
    ----------
    roots, loglik, ahead
        The point reached, its log-likelihood, and the point one plain step further.
    gain, distance
        The last cycle's rise in log-likelihood, and an estimate of the way left.
    slowness
        An estimate of 1 / (1 − rate of convergence): the way left, in plain steps.
    stride
        The longest extrapolation allowed, which grows while extrapolations succeed.
    """

    roots: Array
    loglik: Array
    ahead: Array
    gain: Array
    distance: Array
    slowness: Array
    stride: Array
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
        return cls(*(np.concatenate([getattr(r, f.name) for r in each]) for f in fields(cls)))

    @property
    def standing(self) -> Array:
        """The log-likelihood, but −∞ for runs that are out."""
        return np.where(self.state <= CONVERGED, self.loglik, -np.inf)


def begin(chart: Chart, data: Data, roots: Array) -> Runs:
    """Start a run from each of `roots`."""
    loglik, ahead = chart.step(data, roots)
    count = len(roots)
    paths = np.empty(count, dtype=object)
    paths[:] = [() for _ in range(count)]
    state = np.where(np.isfinite(loglik), RUNNING, FAILED)
    gain, distance = np.full((2, count), np.inf)
    slowness, stride, steps = np.ones(count), np.full(count, 4.0), np.ones(count, dtype=int)
    runs = Runs(roots.copy(), loglik, ahead, gain, distance, slowness, stride, steps, state, paths)
    runs.state[chart.collapsed(roots)] = COLLAPSED
    _set_aside(chart, runs, ahead)
    _record(runs, loglik)
    return runs


def race(chart: Chart, data: Data, runs: Runs, tolerance: float, most: int) -> Iterator[None]:
    """Advance `runs` in place, yielding after each cycle, until the best has converged.

    The others pause once they cannot catch up, and resume if the leader collapses. No run takes
    more than about `most` steps.
    """
    runs.state[(runs.state == CONVERGED) & (runs.distance > tolerance)] = RUNNING
    while (active := _contenders(runs, most)).any():
        if active.all():
            _cycle(chart, data, runs, tolerance)
        else:
            some = runs[active]
            _cycle(chart, data, some, tolerance)
            runs[active] = some
        yield


def _contenders(runs: Runs, most: int) -> Array:
    standing = runs.standing
    leader = standing.argmax()
    hopeful = standing + REACH * runs.gain > standing[leader] + SAME_PEAK
    hopeful[leader] = True
    return np.asarray(hopeful & (runs.state == RUNNING) & (runs.steps < most))


def _cycle(chart: Chart, data: Data, runs: Runs, tolerance: float) -> None:
    """Take one cycle of every run, in place."""
    params = chart.params(runs.ahead)
    units = chart.units(params)
    plain_loglik, second = chart.step(data, runs.ahead, params)
    change = runs.ahead - runs.roots
    bend = second - runs.ahead - change
    ratio = np.nan_to_num(_length(change / units) / _length(bend / units), nan=1.0, posinf=1e9)
    stride = np.minimum(np.maximum(ratio, 1.0), runs.stride)
    alpha = stride[:, None, None]

    _, settled = chart.step(data, runs.roots + alpha * (2 * change + alpha * bend))
    loglik, ahead = chart.step(data, settled)
    noise = 64 * EPSILON * (np.abs(plain_loglik) + data.n_obs)
    rose = (loglik >= plain_loglik - noise) & ~chart.collapsed(settled)
    if not rose.all():
        loglik = np.where(rose, loglik, plain_loglik)
        settled[~rose], ahead[~rose] = runs.ahead[~rose], second[~rose]
    runs.stride = np.where(rose, np.maximum(runs.stride, 4 * stride), np.maximum(stride / 4, 1.0))

    # A failed extrapolation gains little, which says nothing of what is left to gain.
    runs.gain = np.where(rose, loglik - runs.loglik, np.fmax(loglik - runs.loglik, runs.gain / 2))
    runs.slowness = np.maximum(np.minimum(ratio, 1e5), np.maximum(runs.slowness * 0.8, 1.0))
    left = np.maximum(np.abs(ahead - settled) - 8 * EPSILON * (np.abs(settled) + 8 * units), 0.0)
    runs.distance = (left / units).max(axis=(1, 2)) * runs.slowness
    runs.roots, runs.loglik, runs.ahead, runs.steps = settled, loglik, ahead, runs.steps + 3
    runs.state = np.where(runs.distance < tolerance, CONVERGED, RUNNING)
    runs.state[~np.isfinite(loglik)] = FAILED
    _set_aside(chart, runs, ahead)
    _record(runs, plain_loglik, loglik)


def _length(roots: Array) -> Array:
    flat = roots.reshape(len(roots), -1)
    return np.asarray(np.sqrt(np.vecdot(flat, flat)))


def _set_aside(chart: Chart, runs: Runs, ahead: Array) -> None:
    """End the runs whose next step collapses a component, at that step."""
    if (ending := chart.collapsed(ahead) & (runs.state <= CONVERGED)).any():
        # A component that no row belongs to has vanished, which is no sign of an infinite peak.
        vanished = ahead[..., 0].min(axis=-1) < 1e-6
        runs.state[ending] = np.where(vanished, FAILED, COLLAPSED)[ending]
        runs.roots[ending] = ahead[ending]


def _record(runs: Runs, *logliks: Array) -> None:
    for run, values in enumerate(zip(*(each.tolist() for each in logliks), strict=True)):
        runs.paths[run] += values
