"""The ``pmmle`` command: fit model files, check their formulas, and compare with Bayes."""

import argparse
import multiprocessing
import os
import signal
import sys
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from pmmle.cli.outcome import Job, Outcome, summary
from pmmle.core.errors import InputError
from pmmle.report.page import as_text, printable
from pmmle.storage import destination, write_file

AGREES, DISAGREES, FAILED, INTERRUPTED = 0, 1, 2, 130

# Each worker loads PyMC and compiles, which takes about half a gigabyte.
MOST_WORKERS = 4


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    options = _parser().parse_args(argv)
    try:
        _check(options.files, options.report)
        outcomes = _run_all(options)
        if options.report and not all(outcome.error for outcome in outcomes):
            _write_report(options.report, outcomes)
    except (InputError, OSError, BrokenProcessPool) as error:
        _say(f"pmmle: {error}")
        return FAILED
    except KeyboardInterrupt:
        _say("pmmle: interrupted")
        return INTERRUPTED
    if any(outcome.error for outcome in outcomes):
        return FAILED
    return DISAGREES if any(outcome.fit_agrees is False for outcome in outcomes) else AGREES


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pmmle",
        description="Fit PyMC models by maximum likelihood, and print the formula, pm.find_MAP, "
        "pmmle.fit and the posterior side by side.",
        epilog="The exit status is 1 if a fit disagrees with its formula, and 2 on an error.",
    )
    parser.add_argument(
        "files",
        metavar="MODEL.py",
        type=Path,
        nargs="+",
        help="a Python file that defines `model`, and may define `formula`",
    )
    parser.add_argument("--report", metavar="FILE", type=Path, help="write one HTML report")
    parser.add_argument("--no-bayes", action="store_true", help="do not sample the posterior")
    parser.add_argument("--version", action="version", version=f"pmmle {version('pmmle')}")
    return parser


def _check(files: Sequence[Path], report: Path | None) -> None:
    """Refuse what can be seen to fail, before any time is spent."""
    for path in files:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name the files in it, as in {path / '*.py'}.")
        if not path.exists():
            raise InputError(f"there is no file {path}.")
    if report is None:
        return
    # The slip `pmmle --report models/*.py` would otherwise overwrite the first model.
    if report.suffix == ".py" or (report.exists() and any(map(report.samefile, files))):
        raise InputError(f"--report would overwrite {report}. Name an HTML file after --report.")
    destination(report)


def _run_all(options: argparse.Namespace) -> list[Outcome]:
    workers = min(len(options.files), os.cpu_count() or 1, MOST_WORKERS)
    jobs = [
        Job(path, not options.no_bayes, bool(options.report), alone=workers == 1)
        for path in options.files
    ]
    outcomes = []
    with closing(_outcomes(jobs, workers)) as pending:
        for number, job in enumerate(jobs, start=1):
            # An error in the only file is then the only line.
            if len(jobs) > 1:
                _say(f"[{number}/{len(jobs)}] {job.path}")
            outcomes.append(outcome := next(pending))
            if outcome.error:
                _say(f"pmmle: {outcome.error}")
            else:
                print(f"{printable(outcome.name)}\n{as_text(outcome.brief)}\n", flush=True)
    if len(outcomes) > 1:
        print(as_text(summary(outcomes)), flush=True)
    return outcomes


def _outcomes(jobs: Sequence[Job], workers: int) -> Generator[Outcome, None, None]:
    """Run the files side by side: most of the time goes to compiling, which uses one core."""
    if workers == 1:
        yield from map(_run, jobs)
        return
    context = multiprocessing.get_context("spawn")
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers, context, _prepare_worker) as pool:
        futures = [pool.submit(_run, job) for job in jobs]
        try:
            yield from (future.result() for future in futures)
        finally:
            if not all(future.done() for future in futures):
                for worker in set(multiprocessing.active_children()) - others:
                    worker.terminate()


def _run(job: Job) -> Outcome:
    # Imported here, so that only a process that runs a file waits for PyMC.
    from pmmle.cli.model_file import run

    return run(job)


def _prepare_worker() -> None:
    # On Ctrl-C the parent ends its workers, which so print no traceback of their own.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _write_report(path: Path, outcomes: Sequence[Outcome]) -> None:
    from pmmle.report.comparison.document import document

    if len(outcomes) == 1:
        page = document(outcomes[0].name, outcomes[0].full)
    else:
        chapters = [(outcome.name, outcome.full) for outcome in outcomes]
        page = document(f"pmmle: {len(outcomes)} models", summary(outcomes), chapters)
    write_file(path, page.encode())
    _say(f"Wrote {path}")


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
