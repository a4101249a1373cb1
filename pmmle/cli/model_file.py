"""Running one model file: its formula, ``find_MAP``, its fit and its posterior side by side."""

import runpy
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from threadpoolctl import threadpool_limits

from pmmle.bayes import compare_bayes
from pmmle.bayes.analysis import Analysis
from pmmle.bayes.comparison import analysis_of
from pmmle.cli.outcome import Job, Outcome
from pmmle.core.errors import FitError, FitWarning, InputError, listing
from pmmle.core.verdict import OK
from pmmle.fitting import fit
from pmmle.graph.from_bambi import is_bambi
from pmmle.report.comparison.page import fit_trouble
from pmmle.report.fit_page import sizes
from pmmle.report.numbers import MISSING, fixed, rounded
from pmmle.report.page import Banner, PagePart, Text, TextTable
from pmmle.result import Fit, estimate_of
from pmmle.verification import TOLERANCES, side_by_side

MOST_ROWS = 24


def run(job: Job) -> Outcome:
    """Run one file, and report any error as its outcome."""
    try:
        return _examine(job)
    except Exception as error:
        # Whatever one model raises, the others still run, and status 1 keeps its meaning.
        ours = isinstance(error, InputError | FitError)
        first_line = str(error).strip().partition("\n")[0]
        reason = str(error) if ours else f"{type(error).__name__}: {first_line}"
        message = " ".join(f"{job.path}: {reason}".split())
        return Outcome(str(job.path), full=[Banner(message, "bad")], error=message)


def _examine(job: Job) -> Outcome:
    """Do all that the command asks for one file."""
    with (
        _as_script(job.path),
        threadpool_limits(None if job.alone else 1),
        warnings.catch_warnings(),
    ):
        # What they would say is printed with the results.
        warnings.simplefilter("ignore", FitWarning)
        names = _load(job.path)
        fitted = fit(names["model"], latent=names.get("latent"), progressbar=job.alone)
        table, fitted = side_by_side(fitted, names.get("formula"))
        analysis = None
        if job.bayes:
            _stage(job, "sampling")
            shared: dict[str, Any] = {} if job.alone else {"cores": 1}
            bar = job.alone and sys.stdout.isatty()
            analysis = analysis_of(compare_bayes(fitted, progressbar=bar, **shared))
            # Priors that tell components apart may number them otherwise than the formula does.
            if analysis.estimate is estimate_of(fitted):
                table["posterior"] = analysis.table["mean"]
        if job.report:
            _stage(job, "drawing the report")
        return _outcome(job, (names["__doc__"] or "").strip(), fitted, table, analysis)


@contextmanager
def _as_script(path: Path) -> Iterator[None]:
    """Let the file import its neighbours, and keep them from the next file, which has its own."""
    folder, loaded, arguments = path.resolve().parent, set(sys.modules), sys.argv
    sys.path.insert(0, str(folder))
    sys.argv = [str(path)]
    try:
        yield
    finally:
        sys.argv = arguments
        sys.path.remove(str(folder))
        for name in set(sys.modules) - loaded:
            top = name.partition(".")[0]
            source = Path(getattr(sys.modules[name], "__file__", None) or "")
            is_neighbour = source == folder / f"{top}.py" or source.is_relative_to(folder / top)
            if is_neighbour and top != "pmmle":
                del sys.modules[name]


def _load(path: Path) -> dict[str, Any]:
    try:
        names = runpy.run_path(str(path))
        if callable(names.get("formula")):
            names["formula"] = names["formula"]()
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f"line {frame.lineno}: " for frame in frames if frame.filename == str(path)]
        raise InputError(f"{''.join(lines[-1:])}{type(error).__name__}: {error}") from error
    if "model" not in names:
        raise InputError("it defines no `model`. Write `with pm.Model() as model:` in it.")
    if not (isinstance(names["model"], pm.Model) or is_bambi(names["model"])):
        kind = type(names["model"]).__name__
        raise InputError(f"`model` must be a pm.Model or a bambi.Model, not a {kind}.")
    return names


def _stage(job: Job, doing: str) -> None:
    if job.alone:
        print(f"{doing} …", file=sys.stderr, flush=True)


def _outcome(
    job: Job, about: str, fitted: Fit, table: pd.DataFrame, analysis: Analysis | None
) -> Outcome:
    claimed = table[table["claimed"]]
    agrees = {key: bool(claimed[f"{key}_agrees"].all()) for key in TOLERANCES if len(claimed)}
    trouble = fit_trouble(estimate_of(fitted))
    measures = Text(
        f"{sizes(estimate_of(fitted))}; "
        f"log-likelihood {fixed(fitted.loglik)}, AIC {fixed(fitted.aic)}, BIC {fixed(fitted.bic)}"
    )
    check, numbers = _formula_verdict(claimed), [*_table(table), measures]
    bayes = analysis.verdicts if analysis else []
    apart: list[PagePart] = []
    if analysis and "posterior" not in table:
        numbers.append(Text("Below, the components are numbered as the priors prefer.", "muted"))
        apart = analysis.brief()
    full: list[PagePart] = []
    if job.report:
        full = [*check, *(Text(" ".join(part.split()), "muted") for part in about.split("\n\n"))]
        if analysis:
            full += [*numbers, Text("ML beside Bayes", "heading"), *analysis.full()]
        else:
            full += [*trouble, *numbers]
    statuses = sorted({*fitted.summary()["status"]} - {OK})
    return Outcome(
        name=str(job.path),
        brief=[*check, *trouble, *numbers, *(apart or bayes)],
        full=full,
        fit_agrees=agrees.get("fit"),
        find_map_agrees=agrees.get("find_MAP"),
        status=", ".join(statuses) or (OK if fitted.converged else "not converged"),
        posterior=_in_a_word(bayes),
    )


def _in_a_word(verdict: list[PagePart]) -> str:
    tones = [block.tone for block in verdict if isinstance(block, Banner)]
    if not tones:
        return MISSING
    word = {"good": "agrees with ML", "caution": "differs from ML", "bad": "in doubt"}[tones[0]]
    return word + "; check the sampling" * (len(tones) > 1)


def _formula_verdict(claimed: pd.DataFrame) -> list[PagePart]:
    if claimed.empty:
        return []
    gaps = {key: (claimed[key] - claimed["formula"]).abs().max(skipna=False) for key in TOLERANCES}
    if np.isnan(gaps["find_MAP"]):
        textbook = "pm.find_MAP gave no answer."
    elif claimed["find_MAP_agrees"].all():
        textbook = f"pm.find_MAP agrees to {gaps['find_MAP']:.0e}."
    else:
        textbook = f"pm.find_MAP is off by up to {gaps['find_MAP']:.2g}."
    if claimed["fit_agrees"].all():
        closeness = f"to {gaps['fit']:.0e}" if gaps["fit"] else "exactly"
        return [Banner(f"pmmle.fit agrees with the formula {closeness}. {textbook}", "good")]
    labels = listing(claimed.index[~claimed["fit_agrees"]])
    return [
        Banner(
            f"pmmle.fit DISAGREES with the formula on {labels}, by up to {gaps['fit']:.2g}. "
            f"{textbook}",
            "bad",
        )
    ]


def _table(table: pd.DataFrame) -> Iterator[PagePart]:
    wrong = (table["claimed"] & ~table["fit_agrees"]).to_numpy()
    shown = np.sort(np.argsort(~wrong, kind="stable")[:MOST_ROWS])
    titles = {"find_MAP": "pm.find_MAP", "fit": "pmmle.fit", "posterior": "posterior mean"}
    columns = ["formula"] * bool(table["claimed"].any()) + [key for key in titles if key in table]
    rows = [
        [
            str(label),
            # Enough digits to show a disagreement. The posterior mean has Monte Carlo error.
            *(
                rounded(row[key], row["se"] * (1 if key == "posterior" else TOLERANCES["fit"]))
                for key in columns
            ),
            rounded(row["se"], row["se"]),
            "DISAGREES" * bool(row["claimed"] and not row["fit_agrees"]),
        ]
        for label, row in table.iloc[shown].iterrows()
    ]
    header = ["", *(titles.get(key, key) for key in columns), "se", ""]
    yield TextTable(header, rows, flagged=np.flatnonzero(wrong[shown]).tolist())
    if len(table) > MOST_ROWS:
        yield Text(f"These are {MOST_ROWS} of {len(table):,} values.", "muted")
