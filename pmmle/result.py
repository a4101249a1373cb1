"""The result of every fit. It labels what inference computes, and computes nothing itself."""

from __future__ import annotations

import math
import os
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from pmmle.core.arguments import DEFAULT_SEED, generator, one_of, probability
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError, warn
from pmmle.core.results import Predictor, Results, kept
from pmmle.inference.elements import select
from pmmle.inference.estimate import Estimate
from pmmle.inference.likelihood import Simulating, require
from pmmle.report.datatree import as_datatree, labelled
from pmmle.storage.tables import Tables

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

    from pmmle.report.page import PagePart

type Names = str | Sequence[str] | None

# A saved fit holds the covariance of up to this many elements, even if nobody asked for it yet.
MOST_SAVED_COVARIANCE = 1000


class Fit:
    """A maximum-likelihood fit, as `pmmle.fit` returns it.

    It is immutable, and what is costly in it is computed when first asked for.
    """

    __slots__ = ("_estimate", "_results", "_tables")

    def __init__(
        self, results: Results, estimate: Estimate | None, tables: Tables | None = None
    ) -> None:
        self._results, self._estimate, self._tables = results, estimate, tables or Tables()

    def __repr__(self) -> str:
        from pmmle.report.page import as_text

        return as_text(self._page())

    def _repr_html_(self) -> str:
        from pmmle.report.page import as_html

        return as_html(self._page())

    @property
    def params(self) -> xr.Dataset:
        """The estimates on their natural scale, with the model's names, dims and coords."""
        return self._dataset(self._results.params)

    @property
    def se(self) -> xr.Dataset:
        """Standard errors from the observed information; NaN wherever `status` is not "ok"."""
        return self._dataset(self._results.se)

    @property
    def status(self) -> xr.Dataset:
        """Each element's: "ok", "fixed", "boundary", "unidentified", "unbounded", "unconverged"."""
        return self._dataset(self._results.verdict.status)

    @property
    def converged(self) -> bool:
        """Whether the point was checked to be a maximum, on a boundary or a ridge too."""
        return self._results.verdict.converged

    @property
    def loglik(self) -> float:
        """The log-likelihood, with all constants, no prior and no Jacobian."""
        return self._results.loglik

    @property
    def n_params(self) -> int:
        """The model's dimension at a generic point, without fixed values or redundancy."""
        return self._results.n_params

    @property
    def n_obs(self) -> float:
        """The number of rows, counted with their weights; NaN if a model does not show it."""
        return self._results.n_obs

    @property
    def aic(self) -> float:
        """``2 n_params - 2 loglik``; NaN unless the fit converged."""
        return self._penalised(2.0)

    @property
    def bic(self) -> float:
        """``n_params log(n_obs) - 2 loglik``; NaN unless the fit converged and `n_obs` is known."""
        return self._penalised(math.log(self.n_obs or math.nan))

    @property
    def icl(self) -> float:
        """Mixtures: `bic` plus twice the entropy of the responsibilities. Otherwise NaN."""
        return self._measures().get("icl", math.nan)

    @property
    def entropy(self) -> float:
        """Mixtures: how cleanly the rows divide, from 0 (not at all) to 1. Otherwise NaN."""
        return self._measures().get("entropy", math.nan)

    @property
    def g2(self) -> float:
        """Latent classes on complete rows: the deviance from the saturated table. Otherwise NaN."""
        return self._measures().get("g2", math.nan)

    @property
    def chi2(self) -> float:
        """Pearson's statistic, where there is a `g2`."""
        return self._measures().get("chi2", math.nan)

    @property
    def df_resid(self) -> float:
        """The degrees of freedom of `g2` and `chi2`."""
        return self._measures().get("df_resid", math.nan)

    @property
    def starts(self) -> pd.DataFrame:
        """Where each start ended: its log-likelihood, iterations and outcome."""
        import pandas as pd

        rows = [asdict(start) for start in self._results.starts]
        return pd.DataFrame(rows, columns=["loglik", "iterations", "outcome"]).rename_axis("start")

    @property
    def hidden(self) -> tuple[str, ...]:
        """The names of the variables that were summed or integrated out."""
        return self._results.hidden

    @property
    def potentials(self) -> tuple[str, ...]:
        """The names of the potentials that count as likelihood."""
        return self._results.potentials

    @property
    def latent(self) -> xr.Dataset:
        """The hidden variables: probabilities of discrete ones, modes of continuous ones."""
        return labelled(kept(self._results.latent))

    @property
    def latent_se(self) -> xr.Dataset:
        """Standard errors of the random effects in `latent`, counting those of the parameters."""
        return labelled(kept(self._results.latent_se))

    def summary(self, var_names: Names = None, *, method: str = "observed") -> pd.DataFrame:
        """Tabulate the estimates with their standard errors and status.

        Parameters
        ----------
        var_names : str or list of str, optional
            Variables (``"b"``) or elements (``"b[age]"``). By default, all but the
            ``Deterministic`` variables that have a value for every row.
        method : {"observed", "sandwich"}
            The sandwich stays valid when the model's distribution is wrong.

        Returns
        -------
        DataFrame
            Columns ``estimate``, ``se`` and ``status``.
        """
        import pandas as pd

        one_of("method", method, ["observed", "sandwich"])
        results = self._results
        chosen = select(results.variables, var_names)

        def robust() -> Array:
            return chosen.pick(kept(self._estimate).standard_errors(method))

        columns = {
            "estimate": chosen.pick(results.params),
            "se": chosen.pick(results.se)
            if method == "observed"
            else self._tables.get(f"se {method}", chosen.labels, robust),
            "status": chosen.pick(results.verdict.status),
        }
        return pd.DataFrame(columns, index=chosen.labels)

    def cov(self, var_names: Names = None, *, method: str = "observed") -> pd.DataFrame:
        """Return the covariance of the estimates on their natural scale.

        The arguments are those of `summary`. An element that is not "ok" has NaN throughout.
        """
        import pandas as pd

        chosen = select(self._results.variables, var_names)
        matrix = self._tables.get(
            f"cov {method}",
            chosen.labels,
            lambda: kept(self._estimate).covariance(chosen, method),
            square=True,
        )
        return pd.DataFrame(matrix, index=chosen.labels, columns=chosen.labels)

    def confint(
        self,
        var_names: Names = None,
        prob: float = 0.95,
        method: str = "profile",
        *,
        draws: int = 1000,
        random_seed: int | None = DEFAULT_SEED,
    ) -> pd.DataFrame:
        """Compute confidence intervals.

        Parameters
        ----------
        var_names : str or list of str, optional
            As in `summary`.
        prob : float
            The nominal coverage.
        method : {"profile", "wald", "sandwich", "bootstrap"}
            Profile likelihood; the estimate plus and minus a multiple of the observed or the
            sandwich standard error; percentiles of a parametric bootstrap.
        draws, random_seed : int
            The number of bootstrap replicates, and their seed.

        Returns
        -------
        DataFrame
            Columns ``lower`` and ``upper``.
        """
        import pandas as pd

        from pmmle.inference.intervals import confidence_limits

        chosen = select(self._results.variables, var_names)
        compute = partial(
            confidence_limits,
            self._results,
            self._estimate,
            chosen,
            prob,
            method,
            draws,
            random_seed,
        )
        call = f"confint {method} {prob!r}" + f" {draws!r} {random_seed!r}" * (
            method == "bootstrap"
        )
        repeatable = method != "bootstrap" or isinstance(random_seed, int)
        limits = self._tables.get(call, chosen.labels, compute) if repeatable else compute()
        return pd.DataFrame(limits, index=chosen.labels, columns=["lower", "upper"])

    def profile(
        self, name: str, other: str | None = None, *, points: int | None = None, prob: float = 0.999
    ) -> pd.DataFrame:
        """Trace the profile log-likelihood of one element, or of two on a grid.

        Parameters
        ----------
        name, other : str
            Labels as in `summary`, such as ``"mu"`` or ``"b[age]"``.
        points : int, optional
            Points along each axis: 41 for one element and 15 for two.
        prob : float
            Each axis spans the profile interval of this probability.

        Returns
        -------
        DataFrame
            A column for each label, then ``loglik`` and ``deviance``, which is twice its fall.
        """
        import pandas as pd

        from pmmle.inference.intervals import profile_grid

        labels = [name] if other is None else [name, other]
        table = self._tables.get(
            f"profile {labels!r} {points!r} {prob!r}",
            (),
            lambda: profile_grid(kept(self._estimate), labels, points, prob),
        )
        return pd.DataFrame(table, columns=[*labels, "loglik", "deviance"])

    def simulate(self, random_seed: int | None = DEFAULT_SEED) -> Any:
        """Draw a data set like the observed one from the fitted model.

        A family gives rows. A PyMC model gives a dict from each observed variable to its values.
        """
        likelihood = require(kept(self._estimate).likelihood, Simulating)
        return likelihood.simulate(self._results.params, generator(random_seed))

    def refit(
        self, data: Any, *, weights: Any = None, random_seed: int | None = DEFAULT_SEED
    ) -> Fit:
        """Fit the same model to other data, with the same options. Nothing is compiled again.

        Parameters
        ----------
        data : dict or table
            What `simulate` returns. For a PyMC model, new values by the names of observed
            variables and ``pm.Data``; the others keep theirs. New shapes take a new compilation.
            For a family, a table with the same columns and levels.
        weights : array or column name, optional
            For a family, as in `pmmle.fit`. By default, the column that held this fit's weights,
            if the table has it. Otherwise each row counts once.
        random_seed : int or None
            As in `pmmle.fit`.

        Returns
        -------
        Fit
        """
        estimate = kept(self._estimate)
        found = require(estimate.likelihood, Simulating).refit(
            data, weights, generator(random_seed), estimate.runner
        )
        return fit_of(Estimate(*found, estimate.runner))

    def logpdf(self, data: Any) -> Array:
        """Return the fitted log density of each new row (family fits)."""
        densities: Array = self._predictor().logpdf(self._results.params, data)
        return densities

    def predict_proba(self, data: Any) -> Array:
        """Return each new row's probability of belonging to each component (mixture fits)."""
        shares: Array = self._predictor().responsibilities(self._results.params, data)
        return shares

    def predict(self, data: Any) -> Array:
        """Return each new row's most probable component (mixture fits)."""
        labels: Array = self.predict_proba(data).argmax(axis=1)
        return labels

    def plot(self, columns: Hashable | list[Hashable] | None = None) -> Figure:
        """Draw the fitted density over the data, with each component of a mixture.

        Parameters
        ----------
        columns : name or list of names, optional
            Up to 12 columns of a family, or observed variables of a PyMC model. A model's density
            is simulated, and pooled over the rows.
        """
        from pmmle.report.density_plot import plot_fit

        return plot_fit(kept(self._estimate), columns)

    def plot_profile(
        self, name: str, other: str | None = None, *, points: int | None = None, prob: float = 0.95
    ) -> Figure:
        """Draw the profile of one element, or the joint confidence regions of two.

        The arguments are those of `profile`, but `prob` is that of the interval or region marked.
        """
        from pmmle.report.profile_plot import plot_profile

        wider = max(0.999, 1 - (1 - probability(prob)) / 50)
        profile = self.profile(name, other, points=points, prob=wider)
        return plot_profile(profile, self.summary([name] if other is None else [name, other]), prob)

    def to_datatree(
        self, draws: int | None = None, *, random_seed: int | None = DEFAULT_SEED
    ) -> xr.DataTree:
        """Return the fit in the form that ArviZ and PyMC's predictive functions take.

        Parameters
        ----------
        draws : int, optional
            By default the group ``posterior``, where those libraries look, holds the estimates as
            its one draw. With `draws` it holds that many from their normal approximation.

        Returns
        -------
        DataTree
            Groups ``posterior``, ``params``, ``se`` and ``status``; for a PyMC model also
            ``observed_data``.
        """
        return as_datatree(self._results, self._estimate, draws, generator(random_seed))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as NetCDF, for `pmmle.load`. A failed write leaves an existing file whole.

        The file holds the tables, with the intervals and profiles computed so far, but no data.
        """
        from pmmle.storage.netcdf import write

        shown = (v for v in self._results.variables if v.role != "per_row")
        if sum(math.prod(variable.shape) for variable in shown) <= MOST_SAVED_COVARIANCE:
            with suppress(InputError):  # The other tables are worth saving without it.
                self.cov()
        write(path, self._results, self._estimate, self._tables)

    def _measures(self) -> dict[str, float]:
        measures = {"loglik": self.loglik, "aic": self.aic, "bic": self.bic}
        measures |= self._results.criteria
        return (
            measures | {"icl": math.nan} if "icl" in measures and not self.converged else measures
        )

    def _predictor(self) -> Predictor:
        if self._results.predictor is None:
            raise InputError(
                "logpdf needs the fit of a family, and predict and predict_proba that of a "
                "pmmle.Mixture. For a PyMC model, see fit.latent, or use pm.set_data and "
                "pm.compute_log_likelihood on fit.to_datatree()."
            )
        return self._results.predictor

    def _page(self) -> list[PagePart]:
        from pmmle.report.fit_page import fit_page

        return fit_page(self._results, self._measures())

    def _penalised(self, penalty: float) -> float:
        return penalty * self.n_params - 2 * self.loglik if self.converged else math.nan

    def _dataset(self, values: Values) -> xr.Dataset:
        return labelled((v, values[v.name]) for v in self._results.variables)


def fit_of(estimate: Estimate, *, quiet: bool = False) -> Fit:
    """Return the `Fit` of a live estimate, after the one warning that it may call for."""
    if not quiet and estimate.advice:
        warn(estimate.advice)
    return Fit(estimate, estimate)


def results_of(fit: Fit) -> Results:
    """Return the plain results behind a `Fit`, for the layers above."""
    if not isinstance(fit, Fit):
        raise InputError(f"Expected the result of pmmle.fit, but got a {type(fit).__name__}.")
    return fit._results


def estimate_of(fit: Fit) -> Estimate:
    """Return what is behind a `Fit` that was not loaded."""
    results_of(fit)
    return kept(fit._estimate)


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote. Nothing in the file is run as code.

    The fit has all its tables, and a family's fit still predicts. What needs the data, such as a
    new profile, raises `InputError`.
    """
    from pmmle.storage.netcdf import read

    results, tables = read(path)
    return Fit(results, None, tables)
