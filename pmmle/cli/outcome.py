"""One model file as a job, and what comes of it. Both are plain data that can cross processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pmmle.core.errors import listing
from pmmle.report.numbers import MISSING, counted
from pmmle.report.page import Banner, PagePart, TextTable


@dataclass(frozen=True)
class Outcome:
    """The blocks for the terminal and for the report, and a few words for the summary."""

    name: str
    brief: Sequence[PagePart] = ()
    full: Sequence[PagePart] = ()
    fit_agrees: bool | None = None
    find_map_agrees: bool | None = None
    status: str = MISSING
    posterior: str = MISSING
    error: str = ""


@dataclass(frozen=True)
class Job:
    """A file to run. If it is `alone`, it has every core and shows its own progress."""

    path: Path
    bayes: bool
    report: bool
    alone: bool


def summary(outcomes: Sequence[Outcome]) -> list[PagePart]:
    """Give the verdict on several files, and a row for each."""
    words = {True: "agrees", False: "DISAGREES", None: MISSING}
    rows = [
        [o.name, words[o.find_map_agrees].lower(), words[o.fit_agrees], o.status, o.posterior]
        if not o.error
        else [o.name, MISSING, "ERROR", MISSING, MISSING]
        for o in outcomes
    ]
    flagged = [place for place, o in enumerate(outcomes) if o.error or o.fit_agrees is False]
    checked = sum(o.fit_agrees is not None for o in outcomes)
    if flagged:
        names = listing(outcomes[place].name for place in flagged)
        banner = Banner(f"An error, or a fit that disagrees with its formula: {names}.", "bad")
    elif checked:
        banner = Banner(f"Every fit agrees with its formula ({checked} checked).", "good")
    else:
        banner = Banner(f"{counted(len(outcomes), 'model')} ran. None defines a formula.", "good")
    header = ["model", "find_MAP", "pmmle.fit", "ML status", "posterior"]
    return [banner, TextTable(header, rows, words=range(5), flagged=flagged)]
