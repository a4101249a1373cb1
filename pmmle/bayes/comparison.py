"""The result of `compare_bayes`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr

from pmmle.bayes.analysis import Analysis
from pmmle.core.errors import InputError, listing
from pmmle.inference.elements import select
from pmmle.report.page import as_html, as_text
from pmmle.result import Names
from pmmle.storage import write_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PLOTTED = 36


class Comparison:
    """An ML fit beside a posterior, as `pmmle.compare_bayes` returns it."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis

    @property
    def idata(self) -> xr.DataTree:
        """The draws, for ArviZ, with mixture components labelled as in the table."""
        return self._analysis.posterior.idata

    @property
    def table(self) -> pd.DataFrame:
        """One row for each value, labelled as in `Fit.summary`.

        ML gives ``estimate``, ``se``, ``ml_lower``, ``ml_upper`` and ``status``. The posterior
        gives ``mean``, ``sd``, ``posterior_lower`` and ``posterior_upper``. ``distance`` is
        ``(mean - estimate) / se``. ``mcse``, ``ess_bulk``, ``ess_tail`` and ``r_hat`` are ArviZ's.
        """
        return self._analysis.table.copy()

    @property
    def loo(self) -> pd.Series:
        """Leave-one-out accuracy: ``elpd``, its ``se``, ``p_loo``, and the share ``unreliable``.

        ``-2 * elpd`` is on the scale of AIC. A row is unreliable if its Pareto k is too high.
        """
        if isinstance(self._analysis.loo, str):
            raise InputError(f"There is no LOO for this fit: {self._analysis.loo}.")
        return pd.Series(self._analysis.loo)

    def plot(self, var_names: Names = None) -> Figure:
        """Draw posteriors, with the profile likelihood and the ML estimate laid over them.

        Parameters
        ----------
        var_names : str or list of str, optional
            Rows of the table. By default, up to six: the worst sampled and the most different.
        """
        from pmmle.report.comparison import plots

        analysis = self._analysis
        labels = (
            analysis.featured
            if var_names is None
            else select(analysis.estimate.variables, var_names).labels
        )
        if absent := [label for label in labels if label not in analysis.varying]:
            raise InputError(f"There is no posterior of {listing(absent)} in the table to draw.")
        if not 0 < len(labels) <= MOST_PLOTTED:
            raise InputError(
                f"A plot holds 1 to {MOST_PLOTTED} values, not {len(labels):,}. Name them in "
                'var_names, as in ["mu", "b[age]"].'
            )
        return plots.posteriors(
            analysis.draws_of(labels), analysis.table, analysis.profiles_of(labels)
        )

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file, with no outside parts: verdict, table, plots and diagnostics.

        A file that is already at `path` is replaced only once the new one is complete.
        """
        from pmmle.report.comparison.document import document

        write_file(path, document(self._analysis.title, self._analysis.full()).encode())

    def __repr__(self) -> str:
        return as_text(self._analysis.brief())

    def _repr_html_(self) -> str:
        return as_html(self._analysis.brief())


def analysis_of(comparison: Comparison) -> Analysis:
    """Return what is behind a `Comparison`, for the command."""
    return comparison._analysis
