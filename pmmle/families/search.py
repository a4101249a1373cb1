"""The search for a mixture's highest peak: many starts race, and the best is run to the end."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from pmmle.data import Data, Rows
from pmmle.data.threads import own_cores
from pmmle.errors import FitError
from pmmle.families.bound import BoundFamily
from pmmle.families.em import Chart
from pmmle.families.finishing import Summit, finish
from pmmle.families.passes import quietly
from pmmle.families.race import (
    COLLAPSED,
    CONVERGED,
    FAILED,
    LOOSE,
    SAME_PEAK,
    Runs,
    begin,
    race,
)
from pmmle.families.seeding import seed
from pmmle.likelihood import Array, Start, Values
from pmmle.parallel import Runner

# By default, starts come in waves until this many have reached the best peak, and a third of the
# first wave is enough.
WAVE, CONFIRMATIONS, MOST_STARTS = 24, 8, 192

# No further wave begins after this many multiplications, which take a few seconds.
PATIENCE = 2e10

# The most steps for a start in the race, and the most starts that go on from a sample.
RACE_STEPS, FINALISTS = 300, 3

# The starts of one job hold about this many memberships, or roots, at most.
JOB_CELLS = 1 << 18


def sample_size(bound: BoundFamily, data: Data) -> int:
    """Return how many rows the starts race on: enough to show every component."""
    per_component = 20 * min(len(bound.schema.names), 100) + 200
    return int(max(4096, bound.n_components * per_component, min(data.n_rows / 40, 50_000)))


@dataclass(frozen=True)
class Search:
    """What one search needs. `sample` is `data` itself, unless that is large or lives elsewhere."""

    chart: Chart
    data: Data
    runner: Runner

    @quietly
    def run(
        self, sample: Rows | None, given: Values | None, count: int | None, rng: np.random.Generator
    ) -> tuple[Summit, list[Start]]:
        """Race `count` starts in all, `given` first. The log-likelihoods lack the constant."""
        chart, data = self.chart, self.data
        with own_cores():
            groups = [] if given is None else [begin(chart, data, self._parted(given, rng))]
            estimated = np.zeros(len(groups), dtype=bool)
            if sample is not None:
                runs = self._waves(sample, None if count is None else count - len(groups), rng)
                guessed = (
                    np.zeros(len(runs), bool) if sample is data else self._promote(runs, sample)
                )
                groups, estimated = [*groups, runs], np.append(estimated, guessed)
            runs = Runs.joined(groups)
            summit = self._final(runs, estimated)
        return summit, _report(runs, estimated)

    def _parted(self, given: Values, rng: np.random.Generator) -> Array:
        """Return the roots of a start, with equal components nudged apart, as EM never would."""
        roots = self.chart.roots(given)
        if len(np.unique(roots[:, 1:], axis=0)) < len(roots):
            roots = roots + 0.01 * self.chart.units(given) * rng.standard_normal(roots.shape)
        return roots[None]

    def _waves(self, sample: Rows, count: int | None, rng: np.random.Generator) -> Runs:
        """Race `count` starts; by default, until the best peak is confirmed or the work is long."""
        bound = self.chart.bound
        points = np.ascontiguousarray(bound.density.embed(sample.block(), rng).T, dtype=float)
        job = partial(_race_starts, self.chart, sample, points)
        cells = bound.n_components * max(sample.n_rows, self.chart.size)
        per_job = int(np.clip(JOB_CELLS // cells, 6, 2 * WAVE))
        row_cost = 20 + (sample.row_cells if sample.sparse else self.chart.size)
        done: list[Runs] = []
        total = 0
        while True:
            first, total = total, count or max(WAVE, 2 * total)
            edges = np.linspace(first, total, -((first - total) // per_job) + 1).astype(int)
            plans = zip(
                map(range, edges, edges[1:]), rng.integers(1 << 62, size=len(edges)), strict=False
            )
            done += self.runner.map(job, plans, "Starts")
            runs = Runs.joined(done) if len(done) > 1 else done[0]
            standing = runs.standing
            confirmed = (standing > standing.max() - 10 * SAME_PEAK).sum() >= CONFIRMATIONS
            work = 2.0 * runs.steps.sum() * bound.n_components * sample.n_rows * row_cost
            if count or confirmed or total >= MOST_STARTS or work > PATIENCE:
                return runs

    def _promote(self, runs: Runs, sample: Rows) -> Array:
        """Move the best distinct peaks of the sample to all the data. Mark those left behind.

        Their log-likelihoods become estimates: the sample's, scaled, and level with the leader's.
        """
        standing = runs.standing
        order = np.argsort(-standing, kind="stable")
        distinct = np.diff(standing[order], prepend=np.inf) < -10 * SAME_PEAK
        # Another sample could rank peaks differently by about this much.
        doubt = 5 + self.chart.bound.dimension / 2 if sample.n_obs != self.data.n_obs else 0.1
        chosen = order[distinct & (standing[order] > standing.max() - doubt)][:FINALISTS]
        left = np.ones(len(runs), dtype=bool)
        if len(chosen):
            self._move(runs, chosen, left)
            behind = (standing - standing.max()) * (self.data.n_obs / sample.n_obs)
            runs.loglik[left] = runs.loglik[chosen[0]] + behind[left]
        return left

    def _move(self, runs: Runs, chosen: Array, left: Array) -> None:
        """Restart some runs on all the data, from where they ended on the sample."""
        roots = runs.roots[chosen]
        # What the sample never showed must not be impossible, nor a spread 0.
        roots[..., self.chart.edges] = np.fmax(np.abs(roots[..., self.chart.edges]), 1e-3)
        moved = begin(self.chart, self.data, roots)
        moved.steps += runs.steps[chosen]
        runs[chosen], left[chosen] = moved, False

    def _final(self, runs: Runs, estimated: Array) -> Summit:
        """Finish the best run. If all on the full data collapse, bring in others from the sample."""
        while True:
            if len(chosen := np.flatnonzero(~estimated)):
                finalists = runs[chosen]
                summit = finish(self.chart, self.data, finalists, self.runner)
                runs[chosen] = finalists
                if summit is not None:
                    return summit
            waiting = np.flatnonzero(estimated & (runs.state <= CONVERGED))
            if not len(waiting):
                break
            self._move(runs, waiting[np.argsort(-runs.loglik[waiting])[:FINALISTS]], estimated)
        if not len(collapsed := np.flatnonzero(runs.state == COLLAPSED)):
            raise FitError(
                f"No start of {self.chart.bound.family!r} had a finite likelihood. Check that "
                "initvals and known parameters allow every row, or use fewer components."
            )
        run = collapsed[np.nan_to_num(runs.loglik[collapsed], nan=-np.inf).argmax()]
        params = self.chart.params(runs.roots[run], 0.0)
        return Summit(params, np.inf, np.array(runs.paths[run]), converged=False)


@quietly
def _race_starts(chart: Chart, sample: Rows, points: Array, plan: tuple[range, int]) -> Runs:
    """Seed some starts and race them. This is the job that an executor runs."""
    numbers, entropy = plan
    with own_cores():
        roots = seed(chart, sample.block(), points, numbers, np.random.default_rng(entropy))
        runs = begin(chart, sample, roots)
        for _ in race(chart, sample, runs, LOOSE, RACE_STEPS):
            pass
    return runs


def _report(runs: Runs, estimated: Array) -> list[Start]:
    settled = (runs.distance < LOOSE) | (runs.gain < SAME_PEAK / 20)
    outcomes = np.where(settled & ~estimated, "converged", "stopped")
    outcomes[runs.state == COLLAPSED], outcomes[runs.state == FAILED] = "unbounded", "failed"
    logliks = np.where(runs.state == COLLAPSED, np.inf, runs.standing)
    return [*map(Start, logliks.tolist(), runs.steps.tolist(), outcomes.tolist())]
