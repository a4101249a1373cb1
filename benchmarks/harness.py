"""What every benchmark shares: a timer, and one row of the table."""

import statistics
import time
import warnings
from dataclasses import dataclass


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
