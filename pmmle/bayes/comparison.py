"""The result of `compare_bayes`. What is costly in it is computed when first asked for."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from pmmle.bayes import checks
from pmmle.bayes.posterior import Posterior
from pmmle.bayes.subject import Subject, thinned
from pmmle.errors import FitError, InputError, listing, warn
from pmmle.likelihood import BOUNDARY, DEFAULT_SEED, OK, UNIDENTIFIED, Array, Values
from pmmle.report.comparison import findings, page
from pmmle.report.page import Banner, Block, Text, as_html, as_text
from pmmle.result import Fit, Names
from pmmle.storage import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each profile interval costs a few dozen fits, so a longer table has Wald intervals.
MOST_PROFILED = 40
MOST_PLOTTED = 36
PROFILE_POINTS = 11
LOO_DRAWS, REPLICATES = 1000, 30


class Comparison:
    """An ML fit beside a posterior, as `pmmle.compare_bayes` returns it."""

    def __init__(
        self, subject: Subject, posterior: Posterior, var_names: Names, prob: float
    ) -> None:
        self._subject, self._posterior, self._prob = subject, posterior, prob
        self._var_names, self._chosen = var_names, posterior.estimate.select(var_names)
        self._estimate, self._fit = posterior.estimate, Fit(posterior.estimate)
        self._profiles: dict[str, pd.DataFrame] = {}

    @property
    def idata(self) -> xr.DataTree:
        """The draws, for ArviZ, with mixture components labelled as in the table."""
        return self._posterior.idata

    @property
    def table(self) -> pd.DataFrame:
        """One row for each value, labelled as in `Fit.summary`.

        ML gives ``estimate``, ``se``, ``ml_lower``, ``ml_upper`` and ``status``. The posterior
        gives ``mean``, ``sd``, ``posterior_lower`` and ``posterior_upper``. ``distance`` is
        ``(mean - estimate) / se``. ``mcse``, ``ess_bulk``, ``ess_tail`` and ``r_hat`` are ArviZ's.
        """
        return self._table.copy()

    @property
    def loo(self) -> pd.Series:
        """Leave-one-out accuracy: ``elpd``, its ``se``, ``p_loo``, and the share ``unreliable``.

        ``-2 * elpd`` is on the scale of AIC. A row is unreliable if its Pareto k is too high.
        """
        if isinstance(self._loo, str):
            raise InputError(f"There is no LOO for this fit: {self._loo}.")
        return pd.Series(self._loo)

    def plot(self, var_names: Names = None) -> Figure:
        """Draw posteriors, with the profile likelihood and the ML estimate laid over them.

        Parameters
        ----------
        var_names : str or list of str, optional
            Rows of the table. By default, up to six: the worst sampled and the most different.
        """
        from pmmle.report.comparison import plots

        labels = self._featured if var_names is None else self._estimate.select(var_names).labels
        if absent := [label for label in labels if label not in self._varying]:
            raise InputError(f"There is no posterior of {listing(absent)} in the table to draw.")
        if not 0 < len(labels) <= MOST_PLOTTED:
            raise InputError(
                f"A plot holds 1 to {MOST_PLOTTED} values, not {len(labels):,}. Name them in "
                'var_names, as in ["mu", "b[age]"].'
            )
        return plots.posteriors(self._draws_of(labels), self._table, self._profiles_of(labels))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file, with no outside parts: verdict, table, plots and diagnostics.

        A file that is already at `path` is replaced only once the new one is complete.
        """
        from pmmle.report.comparison.document import document

        with replacing(path) as draft:
            draft.write_text(document(self._title, report_blocks(self)), encoding="utf-8")

    def __repr__(self) -> str:
        return as_text(self._brief())

    def _repr_html_(self) -> str:
        return as_html(self._brief())

    @property
    def _title(self) -> str:
        return f"ML beside Bayes: {self._estimate.likelihood.title}"

    @cached_property
    def _draws(self) -> Array:
        """The chosen values × chains × draws."""
        posterior = self.idata["posterior"]
        last = {
            name: np.moveaxis(posterior[name].to_numpy(), (0, 1), (-2, -1))
            for name, _ in self._chosen.runs
        }
        return self._chosen.pick(last, trailing=2).astype(float)

    @cached_property
    def _summary(self) -> pd.DataFrame:
        return checks.draw_summary(self._draws, self._prob).set_axis(self._chosen.labels)

    @cached_property
    def _table(self) -> pd.DataFrame:
        chosen, verdict = self._chosen, self._estimate.verdict
        limits = self._limits(chosen.pick(verdict.status))
        table = self._summary.copy()
        ml = {
            "estimate": chosen.pick(self._estimate.peak.params),
            "se": chosen.pick(verdict.se),
            "ml_lower": limits["lower"].to_numpy(),
            "ml_upper": limits["upper"].to_numpy(),
            "status": chosen.pick(verdict.status),
        }
        for position, (name, column) in enumerate(ml.items()):
            table.insert(position, name, column)
        # A constant, such as the diagonal of a correlation matrix, has only rounding to compare.
        unit = table["se"].where((table["se"] > 0) & (table["sd"] > 0))
        distance = (table["mean"] - table["estimate"]) / unit
        table.insert(table.columns.get_loc("mcse"), "distance", distance)
        return table

    def _limits(self, status: Array) -> pd.DataFrame:
        """Return the confidence intervals. Tracing an unidentified value is slow, and idle."""
        labels = self._chosen.labels
        if self._interval == "wald":
            return self._fit.confint(self._var_names, self._prob, "wald")
        traced = dict.fromkeys(np.compress(status != UNIDENTIFIED, labels).tolist())
        return self._fit.confint(list(traced), self._prob).reindex(labels)

    @property
    def _interval(self) -> str:
        return "profile" if len(self._chosen.labels) <= MOST_PROFILED else "wald"

    @cached_property
    def _varying(self) -> set[str]:
        return set(self._summary.index[self._summary["sd"] > 0])

    @cached_property
    def _featured(self) -> list[str]:
        return findings.most_telling(self._table, checks.MOST_PANELS)

    @cached_property
    def _diverging(self) -> Array | None:
        stats = self.idata.children.get("sample_stats")
        if stats is None or "diverging" not in stats:
            return None
        return np.asarray(stats["diverging"].to_numpy())

    @cached_property
    def _sampling_verdict(self) -> Banner | None:
        if self._posterior.is_exact:
            return None
        divergences = 0 if self._diverging is None else int(self._diverging.sum())
        total, peaks = self._draws[0].size, self._posterior.peaks
        return findings.sampling_verdict(self._summary, divergences, total, peaks)

    @cached_property
    def _verdicts(self) -> list[Block]:
        """Say whether the draws can be trusted, whether the two answers agree, and why not."""
        table, trouble = self._table, self._sampling_verdict
        if trouble and trouble.tone == "bad":
            return [trouble]
        pull = pd.Series(0.0, table.index)
        if findings.differing(table).any() and not self._subject.is_flat:
            pull[:] = self._chosen.pick(self._posterior.pull())
        return [
            findings.agreement_verdict(table, self._fit.converged),
            *([trouble] if trouble else []),
            *map(Text, findings.explanations(table, pull)),
        ]

    @cached_property
    def _notes(self) -> list[Block]:
        subject, likelihood = self._subject, self._estimate.likelihood
        if subject.is_flat:
            prior = page.flat_prior(v.name for v in likelihood.variables if v.role == "parameter")
        else:
            prior = page.proper_prior(subject.describe_prior())
        _, chains, draws = self._draws.shape
        notes = [
            page.intervals(self._interval),
            prior,
            f"Posterior: {self._posterior.sampler}, {chains:,} × {draws:,} draws.",
            *self._posterior.remarks,
            *likelihood.notes,
        ]
        return [Text(note, "muted") for note in notes]

    @cached_property
    def _loo(self) -> dict[str, float] | str:
        rng = np.random.default_rng(DEFAULT_SEED)
        rows = self._subject.row_densities(thinned(self.idata, LOO_DRAWS), rng)
        return rows if isinstance(rows, str) else checks.leave_one_out(rows)

    def _brief(self) -> list[Block]:
        table = page.shortened(self._table, self._prob)
        return [Text(self._title, "heading"), *self._verdicts, *table, *self._notes]

    def _draws_of(self, labels: Sequence[str]) -> Values:
        return {label: self._draws[self._chosen.labels.index(label)] for label in labels}

    def _profiles_of(self, labels: Sequence[str]) -> dict[str, pd.DataFrame]:
        for label in self._estimate.runner.track(labels, "Profiling", len(labels)):
            has_peak = self._fit.converged and self._table.loc[label, "status"] in (OK, BOUNDARY)
            if has_peak and label not in self._profiles:
                self._profiles[label] = self._fit.profile(label, points=PROFILE_POINTS)
        return self._profiles


def warn_if_unsound(comparison: Comparison) -> None:
    """Issue a `FitWarning` if the summary of the draws cannot be trusted."""
    if (verdict := comparison._sampling_verdict) and verdict.tone == "bad":
        warn(verdict.text)


def verdict_of(comparison: Comparison) -> list[Block]:
    """Return the banners and sentences with which the displays of `comparison` begin."""
    return comparison._verdicts


def report_blocks(comparison: Comparison) -> list[Block]:
    """Return the content of the report, verdict first."""
    import matplotlib.pyplot as plt

    # The file must look the same whatever style the user's session has set.
    with plt.style.context("default"), plt.ioff():
        return list(_report_blocks(comparison))


def _report_blocks(self: Comparison) -> Iterator[Block]:
    from pmmle.report.comparison import sections

    rng, subject = np.random.default_rng(DEFAULT_SEED), self._subject
    yield from self._verdicts
    yield from page.fit_trouble(self._estimate)
    yield page.whole(self._table, self._prob)
    yield from self._notes
    if self._featured:
        draws = self._draws_of(self._featured)
        yield from sections.posteriors(draws, self._table, self._profiles_of(self._featured))
        yield from sections.sampling(draws, self._table, self._diverging, self._posterior.is_exact)
    try:
        data_sets = subject.replicates(thinned(self.idata, REPLICATES), rng)
        yield from sections.predictions(*checks.predictive_columns(data_sets))
    except (InputError, FitError) as error:
        yield from sections.no_predictions(str(error))
    yield from sections.accuracy(
        self._fit.aic, self._fit.n_params, self._loo, subject.random_effects
    )
    if shares := type(subject)(self._estimate, subject.prior).memberships(rng):
        yield from sections.mixture(self._estimate.peak.path, *shares)
