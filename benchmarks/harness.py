"""What every benchmark shares: a timer, and one row of the table."""

import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path


@dataclass(frozen=True)
class Comparison:
    """pmmle beside a peer. `ours` and `theirs` are seconds, for equal work.

    `check` shows that the accuracy is equal. A row without a peer reports memory or scaling.
    """

    work: str
    peer: str | None
    ours: float
    theirs: float | None
    target: float | None = None
    check: str = ""

    def row(self):
        cells = [self.work, self.peer or "", f"{self.ours:.3g} s", "", "", "", self.check]
        if self.theirs is not None:
            ratio = self.theirs / self.ours
            missed = " (missed)" if self.target and ratio < self.target else ""
            goal = f"{self.target:g}x{missed}" if self.target else ""
            cells[3:6] = f"{self.theirs:.3g} s", f"{ratio:.{1 if ratio >= 0.1 else 2}f}x", goal
        return "| " + " | ".join(cells) + " |"


def timed(job, repeats=5, budget=3.0):
    """Return the median seconds of up to `repeats` runs, fewer once past `budget`, and a result."""
    seconds = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        while len(seconds) < repeats and sum(seconds) < budget:
            began = time.perf_counter()
            result = job()
            seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), result


def alone(job, *arguments):
    """Run a function in a new process, in which nothing has been fitted yet."""
    context = get_context("forkserver")
    context.set_forkserver_preload(["pymc", "pmmle.fitting", "pmmle.graph.solving"])
    with ProcessPoolExecutor(1, mp_context=context) as pool:
        return pool.submit(job, *arguments).result()


def load_kernels():
    """Load the compiled loops, as R's ``library`` does, by a tiny fit that shares nothing else."""
    import pymc as pm

    import pmmle

    with pm.Model():
        effect = pm.Normal("u", 0, pm.HalfNormal("sd"), shape=3)[[0, 0, 1, 1, 2, 2]]
        pm.Geometric("y", pm.math.sigmoid(effect), observed=[1, 1, 3, 4, 9, 12])
        pmmle.fit(starts=1)


def first_fit(model, **options):
    """Fit a model with its standard errors, after the imports. Return the fit and its figures."""
    import pandas  # noqa: F401
    import scipy.optimize
    import scipy.stats  # noqa: F401
    import xarray  # noqa: F401

    import pmmle.fitting
    import pmmle.graph.solving

    def job():
        fit = pmmle.fit(model, progressbar=False, **options)
        return fit, fit.se

    seconds, (fit, _) = timed(job, repeats=1)
    # Unlike getrusage, this does not inherit the parent's peak.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return fit, {"seconds": seconds, "loglik": fit.loglik, "memory": int(peak) / 1e6}
