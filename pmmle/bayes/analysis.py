"""All that follows from a fit and its posterior, each part computed when first asked for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from pmmle.bayes import checks
from pmmle.bayes.draws import thinned
from pmmle.bayes.posterior import Posterior
from pmmle.bayes.propriety import infinite_range
from pmmle.bayes.subject import Subject
from pmmle.core.arguments import DEFAULT_SEED
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import FitError, InputError
from pmmle.core.variables import escaped
from pmmle.core.verdict import BOUNDARY, OK, UNIDENTIFIED
from pmmle.inference.elements import select
from pmmle.report.comparison import findings, page
from pmmle.report.page import Banner, PagePart, Text
from pmmle.result import Names, fit_of

# Each profile interval costs a few dozen fits, so a longer table has Wald intervals.
MOST_PROFILED = 40
PROFILE_POINTS = 11
LOO_DRAWS, REPLICATES = 1000, 30


class Analysis:
    """What a `Comparison` delegates to."""

    def __init__(
        self, subject: Subject, posterior: Posterior, var_names: Names, prob: float
    ) -> None:
        self.posterior, self.estimate = posterior, posterior.estimate
        self._subject, self._fit, self._prob = subject, fit_of(posterior.estimate, quiet=True), prob
        self._var_names, self._chosen = var_names, select(posterior.estimate.variables, var_names)
        self._profiles: dict[str, pd.DataFrame] = {}

    @property
    def title(self) -> str:
        return f"ML beside Bayes: {self.estimate.title}"

    @cached_property
    def draws(self) -> Array:
        """The chosen values × chains × draws."""
        posterior = self.posterior.idata["posterior"]
        last = {
            name: np.moveaxis(posterior[escaped(name)].to_numpy(), (0, 1), (-2, -1))
            for name, _ in self._chosen.runs
        }
        draws = self._chosen.pick(last, trailing=2).astype(float)
        # An angle's draws are summarised on the circle, around the estimate.
        centres = self._chosen.pick(self.estimate.params)
        return self._chosen.near(self.estimate.variables, draws.T, centres).T

    @cached_property
    def summary(self) -> pd.DataFrame:
        summary = checks.draw_summary(self.draws, self._prob).set_axis(self._chosen.labels)
        heavy = checks.has_heavy_tail(self.draws)
        if heavy.any():
            # A probability that piles up at 0 looks heavy too, but it has a mean.
            is_share = ((self.draws >= 0) & (self.draws <= 1)).all(axis=(1, 2))
            heavy &= ~is_share | self._chosen.pick(infinite_range(self.estimate))
            summary.loc[heavy, ["mean", "sd", "mcse"]] = np.nan
        return summary

    @cached_property
    def _diagnostics(self) -> pd.DataFrame:
        """The summary, with a row for the worst element of each variable that it leaves out."""
        rows, shown = [self.summary], Counter(escaped(name) for name, _ in self._chosen.each())
        for name in self.posterior.sampled:
            draws = self.posterior.idata["posterior"][name].to_numpy().astype(float)
            draws = np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0)
            if shown[name] < len(draws):
                others = checks.draw_summary(draws, self._prob)
                worst = others.min().to_dict() | {"r_hat": others["r_hat"].max()}
                rows.append(pd.DataFrame([worst], index=[name]))
        return pd.concat(rows)

    @cached_property
    def table(self) -> pd.DataFrame:
        chosen, verdict = self._chosen, self.estimate.verdict
        limits = self._limits(chosen.pick(verdict.status))
        table = self.summary.copy()
        ml = {
            "estimate": chosen.pick(self.estimate.params),
            "se": chosen.pick(self.estimate.se),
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
    def varying(self) -> set[str]:
        return set(self.summary.index[findings.varies(self.summary)])

    @cached_property
    def featured(self) -> list[str]:
        return findings.most_telling(self.table, checks.MOST_PANELS)

    @cached_property
    def _diverging(self) -> Array | None:
        stats = self.posterior.idata.children.get("sample_stats")
        if stats is None or "diverging" not in stats:
            return None
        return np.asarray(stats["diverging"].to_numpy())

    @cached_property
    def sampling_verdict(self) -> Banner | None:
        if not np.isfinite(self.draws).all():
            return findings.OVERFLOW
        if self.posterior.is_exact:
            return None
        divergences = 0 if self._diverging is None else int(self._diverging.sum())
        chains, draws = self.draws.shape[1:]
        peaks = self.posterior.peaks
        return findings.sampling_verdict(self._diagnostics, divergences, chains, draws, peaks)

    @cached_property
    def verdicts(self) -> list[PagePart]:
        """Say whether the draws can be trusted, whether the two answers agree, and why not."""
        table, trouble = self.table, self.sampling_verdict
        if trouble and (trouble.tone == "bad" or self.posterior.peaks > 1):
            return [trouble]
        pull = pd.Series(0.0, table.index)
        if findings.differing(table).any() and not self._subject.is_flat:
            pull[:] = self._chosen.pick(self.posterior.pull())
        return [
            findings.agreement_verdict(table, self._fit.converged),
            *([trouble] if trouble else []),
            *map(Text, findings.explanations(table, pull)),
        ]

    @cached_property
    def _notes(self) -> list[PagePart]:
        subject, likelihood = self._subject, self.estimate.likelihood
        if subject.is_flat:
            prior = page.flat_prior(v.name for v in likelihood.variables if v.role == "parameter")
        else:
            prior = page.proper_prior(subject.describe_prior())
        _, chains, draws = self.draws.shape
        notes = [
            page.intervals(self._interval),
            prior,
            f"Posterior: {self.posterior.sampler}, {chains:,} × {draws:,} draws.",
            *self.posterior.remarks,
            *self.estimate.notes,
        ]
        return [Text(note, "muted") for note in notes]

    @cached_property
    def loo(self) -> dict[str, float] | str:
        rng = np.random.default_rng(DEFAULT_SEED)
        rows = self._subject.row_densities(thinned(self.posterior.idata, LOO_DRAWS), rng)
        return rows if isinstance(rows, str) else checks.leave_one_out(rows)

    def brief(self) -> list[PagePart]:
        table = page.shortened(self.table, self._prob)
        return [Text(self.title, "heading"), *self.verdicts, *table, *self._notes]

    def draws_of(self, labels: Sequence[str]) -> Values:
        return {label: self.draws[self._chosen.labels.index(label)] for label in labels}

    def profiles_of(self, labels: Sequence[str]) -> dict[str, pd.DataFrame]:
        for label in self.estimate.runner.track(labels, "Profiling", len(labels)):
            has_peak = self._fit.converged and self.table.loc[label, "status"] in (OK, BOUNDARY)
            if has_peak and label not in self._profiles:
                self._profiles[label] = self._fit.profile(label, points=PROFILE_POINTS)
        return self._profiles

    def full(self) -> list[PagePart]:
        """Return the content of the report, verdict first."""
        import matplotlib.pyplot as plt

        # The file must look the same whatever style the user's session has set.
        with plt.style.context("default"), plt.ioff():
            return list(self._full())

    def _full(self) -> Iterator[PagePart]:
        from pmmle.report.comparison import sections

        rng, subject = np.random.default_rng(DEFAULT_SEED), self._subject
        yield from self.verdicts
        yield from page.fit_trouble(self.estimate)
        yield page.whole(self.table, self._prob)
        yield from self._notes
        if self.featured:
            draws = self.draws_of(self.featured)
            yield from sections.posteriors(draws, self.table, self.profiles_of(self.featured))
            yield from sections.sampling(
                draws, self.table, self._diverging, self.posterior.is_exact
            )
        try:
            data_sets = subject.replicates(thinned(self.posterior.idata, REPLICATES), rng)
            yield from sections.predictions(*checks.predictive_columns(data_sets))
        except (InputError, FitError) as error:
            yield from sections.no_predictions(str(error))
        yield from sections.accuracy(
            self._fit.aic, self._fit.n_params, self.loo, subject.random_effects
        )
        if shares := type(subject)(self.estimate, subject.prior).responsibilities(rng):
            yield from sections.mixture(self.estimate.peak.path, *shares)
