"""The search for a mixture's highest peak: many starts race, and the best is run to the end.

On large data they race on a sample, and only the best few distinct peaks meet all the rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import FitError
from pmmle.core.executors import Runner
from pmmle.core.results import Start
from pmmle.data import Data, Rows
from pmmle.data.threads import own_cores
from pmmle.mixtures.em.finishing import Solution, finish
from pmmle.mixtures.em.first import pooled
from pmmle.mixtures.em.race import (
    COLLAPSED,
    CONVERGED,
    FAILED,
    LOOSE,
    SAME_PEAK,
    Runs,
    begin,
    race,
    tight,
)
from pmmle.mixtures.em.seeding import Seeder
from pmmle.mixtures.em.step import EM, expect, m_step

# By default, starts come in waves until this many fresh ones have reached the best peak.
# If none has, as a move found it, there may be three times the most.
WAVE, CONFIRMATIONS, MOST_STARTS = 24, 16, 240

# No further wave begins after this many multiplications, which take a few seconds.
PATIENCE = 2e10

# The most steps for a start in the race, and the most starts that go on from a sample.
RACE_STEPS, FINALISTS = 200, 3

# The starts of one job hold about this many responsibilities, or roots, at most.
JOB_CELLS = 1 << 18

# From this many components on, a fresh start seldom places all well, and moves pay at once.
MANY = 6

# A sample that proves too small grows by this factor, up to this many rows.
GROWTH, LARGEST_SAMPLE = 6, 50_000


@dataclass(frozen=True)
class MixtureSearch:
    """One search. Its log-likelihoods lack the density's constant."""

    em: EM
    data: Data
    rng: np.random.Generator
    runner: Runner

    @quietly
    def run(self, given: Values | None, count: int | None) -> tuple[Solution, list[Start]]:
        """Race `count` starts in all, `given` first."""
        with own_cores():
            groups, sampled = [], []
            if given is not None:
                groups.append(begin(self.em, self.data, self._parted(given)))
                sampled.append(np.zeros(1, dtype=bool))
            if count != len(groups):
                runs, sample = self._heats(count and count - len(groups))
                groups.append(runs)
                sampled.append(self._promote(runs, sample))
            runs, estimated = Runs.joined(groups), np.concatenate(sampled)
            return self._final(runs, estimated), _report(runs, estimated)

    def _parted(self, given: Values) -> Array:
        """Return the roots of a start, with equal components nudged apart, as EM never would."""
        roots = self.em.roots(given)
        if len(np.unique(roots[:, 1:], axis=0)) < len(roots):
            roots = roots + 0.01 * self.em.units(given) * self.rng.standard_normal(roots.shape)
        return roots[None]

    def _heats(self, count: int | None) -> tuple[Runs, Rows]:
        """Race on ever larger samples, until one shows every component clearly."""
        bound, data = self.em.bound, self.data
        # A component needs this many rows for a fair estimate; discrete rows tell less.
        enough = (200 if bound.density.discrete else 30) + bound.density.least_rows // 4
        size = max(1000, 4 * enough * bound.n_components, min(data.n_rows // 100, LARGEST_SAMPLE))
        for growths_left in 2, 1, 0:
            whole = data.n_rows <= 2 * size
            sample = data.in_memory() if whole else data.sample(size, self.rng)
            sample = sample if sample is data else sample.folded()
            last = whole or not growths_left or size >= LARGEST_SAMPLE
            # By default, a first sample is only trusted if the first wave agrees on it.
            trial = count is None and growths_left == 2 and not last
            runs = self._waves(sample, count or (WAVE if trial else None))
            rarest = runs.roots[runs.standing.argmax(), :, 0].min() ** 2 * sample.n_obs
            # Outliers, and components too rare for the sample, collapse on it.
            clear = rarest >= enough / 2 and (runs.state == COLLAPSED).mean() < 0.25
            if last or (clear and (not trial or _confirmations(runs) >= WAVE / 4)):
                break
            size *= GROWTH
        return runs, sample

    def _waves(self, sample: Rows, count: int | None) -> Runs:
        """Race `count` starts; by default, until the best peak is confirmed or the work is long.

        The first wave is of fresh starts. Later ones also try moves from the best peak so far.
        """
        seeder, k = Seeder.on(self.em, sample, self.rng), self.em.bound.n_components
        first = WAVE if count is None else count
        runs = self._wave(seeder, range(-(-first // 3) if k >= MANY else first), 0, None)
        fresh = np.ones(len(runs), dtype=bool)
        row_cost = 2.0 * k * (20 + (sample.row_cells if sample.sparse else self.em.size))
        while len(runs) < (count or MOST_STARTS * (1 if _confirmations(runs, fresh) else 3)):
            tired = runs.steps.sum() * sample.n_rows * row_cost > PATIENCE
            if count is None and (tired or _confirmations(runs, fresh) >= CONFIRMATIONS):
                break
            size = WAVE if count is None else min(-(-count // 3), count - len(runs))
            movable = k > 2 and np.isfinite(runs.standing.max())
            moves = (size + 1) // 2 * movable
            numbers = range(fresh.sum(), fresh.sum() + size - moves)
            runs = Runs.joined([runs, self._wave(seeder, numbers, moves, runs)])
            fresh = np.append(fresh, np.arange(size) < len(numbers))
        return runs

    def _wave(self, seeder: Seeder, numbers: range, moves: int, earlier: Runs | None) -> Runs:
        """Race fresh starts and moves, in jobs that do not depend on where they run."""
        cells = self.em.bound.n_components * max(seeder.sample.n_rows, 4 * self.em.size)
        per_job = min(max(JOB_CELLS // cells, 4), WAVE)
        kinds = np.array([*numbers, *[-1] * moves])
        shares = np.array_split(kinds, -(-len(kinds) // per_job))
        plans = zip(shares, self.rng.integers(1 << 62, size=len(shares)), strict=True)
        leader = None if earlier is None else earlier[[int(earlier.standing.argmax())]]
        tolerance = tight(self.data) if seeder.sample is self.data and len(shares) == 1 else LOOSE
        job = partial(_race_starts, seeder, leader, tolerance)
        return Runs.joined(self.runner.map(job, plans, "Starts"))

    def _promote(self, runs: Runs, sample: Rows) -> Array:
        """Move the best distinct peaks of the sample to all the data. Mark those left behind.

        Their log-likelihoods become estimates: the sample's, scaled, and level with the leader's.
        """
        if sample is self.data:
            return np.zeros(len(runs), dtype=bool)
        standing, left = runs.standing, np.ones(len(runs), dtype=bool)
        order = np.argsort(-standing, kind="stable")
        # Another sample could rank the peaks differently by about this much.
        doubt = 10 + 3 * self.em.bound.dimension**0.5
        close = order[standing[order] > standing.max() - doubt]
        if sample.n_obs == self.data.n_obs:
            close = close[:1]
        chosen = close[_distinct(self.em, runs.ahead[close], sample.n_obs)]
        if len(chosen):
            self._move(runs, chosen, left)
            behind = (standing - standing.max()) * (self.data.n_obs / sample.n_obs)
            runs.loglik[left] = runs.loglik[chosen[0]] + (behind + runs.handicap)[left]
        return left

    def _move(self, runs: Runs, chosen: Array, left: Array) -> None:
        """Restart some runs on all the data, from where they ended on the sample."""
        roots, edges = runs.ahead[chosen], self.em.edges
        # What the sample never showed must not be impossible.
        roots[..., edges] = np.maximum(roots[..., edges], 1e-3)
        moved = begin(self.em, self.data, roots)
        moved.steps += runs.steps[chosen]
        runs[chosen], left[chosen] = moved, False

    def _final(self, runs: Runs, estimated: Array) -> Solution:
        """Finish the best run. If all on the full data collapse, bring in more from the sample."""
        while True:
            if len(chosen := np.flatnonzero(~estimated)):
                finalists = runs[chosen]
                solution = finish(self.em, self.data, finalists, self.runner)
                runs[chosen] = finalists
                if solution is not None:
                    return solution
            if not len(waiting := np.flatnonzero(estimated & (runs.state <= CONVERGED))):
                return self._collapse(runs)
            self._move(runs, waiting[np.argsort(-runs.loglik[waiting])[:FINALISTS]], estimated)

    def _collapse(self, runs: Runs) -> Solution:
        """Return where the most promising run collapsed, as there is no proper maximum."""
        if not len(collapsed := np.flatnonzero(runs.state == COLLAPSED)):
            raise FitError(
                f"No start of {self.em.bound.family!r} had a finite likelihood. Check that "
                "initvals and known parameters allow every row, or use fewer components."
            )
        run = collapsed[np.nan_to_num(runs.loglik[collapsed], nan=-np.inf).argmax()]
        bound, params = self.em.bound, self.em.params(runs.roots[run], 0.0)
        # EM cannot hold a singular covariance: take the last step again, or find it in all rows.
        if not bound.is_degenerate(params):
            params = m_step(bound, self.data, expect(bound, self.data, params), params)
        elif bound.is_degenerate(whole := pooled(bound, self.data)):
            params = whole
        if not bound.is_degenerate(params):
            params = self.em.params(runs.ahead[run], 0.0)
        return Solution(params, np.inf, np.array(runs.paths[run]))


@quietly
def _race_starts(
    seeder: Seeder, leader: Runs | None, tolerance: float, plan: tuple[Array, int]
) -> Runs:
    """Seed some starts, and race them against each other and `leader`: an executor's job."""
    kinds, entropy = plan
    em, sample = seeder.em, seeder.sample
    with own_cores():
        best, bar = (None, -np.inf) if leader is None else (leader.ahead[0], leader.standing[0])
        runs = begin(em, sample, seeder.starts(kinds, best, np.random.default_rng(entropy)))
        for _ in race(em, sample, runs, tolerance, RACE_STEPS, bar):
            pass
    return runs


def _distinct(em: EM, peaks: Array, n_obs: float) -> list[int]:
    """Choose the first few peaks that differ by more than the noise in `n_obs` rows."""
    chosen: list[int] = []
    for number, roots in enumerate(peaks):
        noise = em.units(em.params(roots)) / (roots[:, :1] * n_obs**0.5)
        gaps = (
            max(
                (((peaks[other] - own) / unit) ** 2).mean(1).min()
                for own, unit in zip(roots, noise, strict=True)
            )
            for other in chosen
        )
        if len(chosen) < FINALISTS and all(gap > 0.25 for gap in gaps):
            chosen.append(number)
    return chosen


def _confirmations(runs: Runs, fresh: Array | slice = slice(None)) -> int:
    standing = runs.standing
    return int((standing[fresh] > standing.max() - 3 * SAME_PEAK).sum())


def _report(runs: Runs, estimated: Array) -> list[Start]:
    settled = (runs.distance < LOOSE) | (runs.gain < SAME_PEAK / 10)
    outcomes = np.where(settled & ~estimated, "converged", "stopped")
    outcomes[runs.handicap > 0] = "spurious"
    outcomes[runs.state == COLLAPSED], outcomes[runs.state == FAILED] = "unbounded", "failed"
    logliks = np.where(runs.state == COLLAPSED, np.inf, runs.standing + runs.handicap)
    return [*map(Start, logliks.tolist(), runs.steps.tolist(), outcomes.tolist())]
