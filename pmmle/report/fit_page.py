"""The page of one fit: its verdict, its measures, then its estimates."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.results import Results
from pmmle.core.variables import Variable
from pmmle.core.verdict import FIXED, OK
from pmmle.report.numbers import MISSING, counted, fixed, rounded
from pmmle.report.page import Banner, PagePart, Text, TextTable

# A longer table than this is cut down to `MOST_ROWS`.
WHOLE_ROWS, MOST_ROWS = 60, 24
MEASURES = {"loglik": "log-likelihood", "aic": "AIC", "bic": "BIC", "icl": "ICL"}


def fit_page(results: Results, measures: Mapping[str, float]) -> list[PagePart]:
    """Lay out a fit. `measures` holds the log-likelihood and the criteria that apply."""
    return [
        Text(f"Maximum likelihood: {results.title}", "heading"),
        *verdict_banners(results),
        Text(f"{sizes(results)}{''.join(_class_measures(measures))}"),
        Text(
            ", ".join(
                f"{n} {fixed(measures[key])}" for key, n in MEASURES.items() if key in measures
            )
        ),
        *_estimates(results),
        *(Text(note, "muted") for note in (*results.notes, *_starts_note(results))),
    ]


def sizes(results: Results) -> str:
    """Count the observations, if they are known, and the parameters."""
    rows = f"{counted(results.n_obs, 'observation')}, " if results.n_obs > 0 else ""
    return rows + counted(results.n_params, "parameter")


def verdict_banners(results: Results) -> list[PagePart]:
    """Say whether the fit can be trusted, and if not, why and what to do."""
    verdict, message = results.verdict, results.advice
    if not message:
        return [Banner("Converged: the estimates were checked to be a maximum.", "good")]
    if verdict.converged:
        first, *others = f"Converged, but needs attention. {message}".splitlines()
        return [Banner(paragraph, "caution") for paragraph in (first, *others)]
    if not message.startswith("Not converged"):
        message = f"Not converged. {message}"
    return [Banner(paragraph, "bad") for paragraph in message.splitlines()]


def _class_measures(measures: Mapping[str, float]) -> Iterator[str]:
    if "entropy" in measures:
        yield f"; entropy {fixed(measures['entropy'])}"
    if "g2" in measures:
        yield f"; G² {fixed(measures['g2'])} on {measures['df_resid']:,.6g} df"


def _starts_note(results: Results) -> Iterator[str]:
    starts, best = results.starts, results.loglik
    if len(starts) > 1:
        reached = sum(abs(start.loglik - best) <= 0.01 + 1e-10 * abs(best) for start in starts)
        stopped = sum(start.outcome == "stopped" for start in starts)
        early = f" ({stopped} were stopped early)" if stopped else ""
        yield f"Best of {len(starts)} starts{early}; {reached} reached this peak. See fit.starts."


def _estimates(results: Results) -> Iterator[PagePart]:
    variables = [v for v in results.variables if v.role != "per_row"]
    statuses = [np.ravel(results.verdict.status[variable.name]) for variable in variables]
    quota = _fair_share([len(status) for status in statuses])
    rows = [
        row
        for variable, status in zip(variables[:WHOLE_ROWS], statuses, strict=False)
        for row in _rows(results, variable, status, quota)
    ]
    flagged = [position for position, row in enumerate(rows) if row[-1] not in (OK, FIXED, "")]
    yield TextTable(["", "estimate", "se", "status"], rows, words=(0, 3), flagged=flagged)
    if len(variables) > WHOLE_ROWS or any(len(status) > quota for status in statuses):
        tally = Counter(np.concatenate(statuses).tolist())
        kinds = ", ".join(f"{count:,} {status}" for status, count in tally.most_common())
        yield Text(f"fit.summary() lists all {tally.total():,} values: {kinds}.", "muted")


def _fair_share(lengths: list[int]) -> int:
    """Return the most rows for one variable, such that short ones show whole and all fit."""
    if sum(lengths) <= WHOLE_ROWS:
        return WHOLE_ROWS
    fitting = (n for n in range(MOST_ROWS, 1, -1) if np.minimum(lengths, n).sum() <= MOST_ROWS)
    return next(fitting, 1)


def _rows(results: Results, variable: Variable, status: Array, quota: int) -> Iterator[list[str]]:
    values = np.ravel(results.params[variable.name])
    errors = np.ravel(results.se[variable.name])
    for index in _shown(status, quota):
        value, error = float(values[index]), float(errors[index])
        se = rounded(error, error) if status[index] == OK else MISSING
        yield [_label(variable, index), rounded(value, error), se, str(status[index])]
    if len(status) > quota:
        yield [f"… {len(status) - quota:,} more of {variable.name}", "", "", ""]


def _shown(status: Array, quota: int) -> Array:
    """Choose the first elements of each status in turn, so that no kind of trouble is hidden."""
    kinds = (np.flatnonzero(status == kind)[:quota] for kind in np.unique(status))
    turns = [(turn, status[i] == OK, i) for kind in kinds for turn, i in enumerate(kind)]
    return np.sort([index for *_, index in sorted(turns)[:quota]]).astype(int)


def _label(variable: Variable, index: int) -> str:
    cell = map(int, np.unravel_index(index, variable.shape))
    coords = {
        dim: [labels[i]] for (dim, labels), i in zip(variable.coords.items(), cell, strict=True)
    }
    return Variable(variable.name, coords).labels()[0]
