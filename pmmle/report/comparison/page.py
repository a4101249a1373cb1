"""The table of a comparison as it is displayed, and the notes below it."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from pmmle.core.errors import listing
from pmmle.core.verdict import OK
from pmmle.inference.estimate import Estimate
from pmmle.report.comparison.findings import GOOD_R_HAT, most_telling, notable
from pmmle.report.fit_page import verdict_banners
from pmmle.report.numbers import MISSING, fixed, rounded
from pmmle.report.page import Banner, PagePart, Text, TextTable

MOST_ROWS, TELLING_ROWS = 30, 12
MOST_PRIOR_LINES = 12


def whole(table: pd.DataFrame, prob: float) -> TextTable:
    """Lay out every row, rounded to its uncertainty."""
    interval = f"{100 * prob:g}% interval"
    header = ["", "ML", interval, "Bayes", interval, "distance", "R-hat", "ESS"]
    flagged = np.flatnonzero(notable(table) | (table["r_hat"] > GOOD_R_HAT)).tolist()
    return TextTable(header, [_cells(row) for row in table.itertuples()], flagged=flagged)


def shortened(table: pd.DataFrame, prob: float) -> list[PagePart]:
    """Lay out a short table whole, and of a long one the rows that tell most."""
    if len(table) <= MOST_ROWS:
        return [whole(table, prob)]
    labels = most_telling(table, TELLING_ROWS)
    note = (
        f"These are the {len(labels)} most telling of {len(table):,} values; .table has them all."
    )
    return [whole(table[table.index.isin(labels)], prob), Text(note, "muted")]


def fit_trouble(estimate: Estimate) -> list[PagePart]:
    """Return the fit's own verdict, unless all is well."""
    return [b for b in verdict_banners(estimate) if isinstance(b, Banner) and b.tone != "good"]


def intervals(method: str) -> str:
    """Say what the columns hold."""
    kind = "from the profile likelihood" if method == "profile" else "Wald intervals"
    return (
        f"Bayes is the posterior mean, with an equal-tailed interval; ML's intervals are {kind}. "
        "The distance is Bayes minus ML, in standard errors."
    )


def proper_prior(lines: Sequence[str]) -> str:
    """Show the prior, from one line for each parameter."""
    more = f"; and {len(lines) - MOST_PRIOR_LINES} more" if len(lines) > MOST_PRIOR_LINES else ""
    shown = "; ".join(line.rstrip(".") for line in lines[:MOST_PRIOR_LINES])
    return f"Prior: {shown or 'none'}{more}."


def flat_prior(names: Iterable[str]) -> str:
    """Say on which scale the prior is flat."""
    return (
        f"Prior: flat in {listing(names, MOST_PRIOR_LINES)}, on the scale declared. "
        "Flat on another scale, such as a logarithm or a square, would give another posterior but "
        "the same ML estimate."
    )


def _cells(row: pd.Series) -> list[str]:
    spread = min((s for s in (row.se, row.sd) if s > 0 and row.sd != 0), default=math.nan)

    def between(lower: float, upper: float) -> str:
        if math.isnan(lower) and math.isnan(upper):
            return MISSING
        return f"{rounded(lower, spread)} to {rounded(upper, spread)}"

    return [
        str(row.Index),
        rounded(row.estimate, spread),
        between(row.ml_lower, row.ml_upper),
        rounded(row.mean, spread),
        between(row.posterior_lower, row.posterior_upper),
        fixed(round(row.distance, 2) + 0.0) if row.status == OK else row.status,
        fixed(row.r_hat, 3),
        fixed(row.ess_bulk, 0),
    ]
