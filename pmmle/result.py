"""The result of every fit. It labels what inference computes, and computes nothing itself."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from pmmle.errors import InputError
from pmmle.inference.estimate import Estimate
from pmmle.likelihood import DEFAULT_SEED, Array, Values, Variable

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

type Names = str | Sequence[str] | None


class Fit:
    """A maximum-likelihood fit, as `pmmle.fit` returns it.

    It is immutable, and what is costly in it is computed when first asked for.
    """

    __slots__ = ("_estimate",)

    def __init__(self, estimate: Estimate) -> None:
        self._estimate = estimate

    @property
    def params(self) -> xr.Dataset:
        """The estimates on their natural scale, with the model's names, dims and coords."""
        return self._dataset(self._estimate.peak.params)

    @property
    def se(self) -> xr.Dataset:
        """Standard errors from the observed information; NaN wherever `status` is not "ok"."""
        return self._dataset(self._estimate.verdict.se)

    @property
    def status(self) -> xr.Dataset:
        """For each element: "ok", "fixed", "boundary", "unidentified" or "unbounded"."""
        return self._dataset(self._estimate.verdict.status)

    @property
    def converged(self) -> bool:
        """Whether the point was checked to be a maximum, on a boundary or a ridge too."""
        return self._estimate.verdict.converged

    @property
    def loglik(self) -> float:
        """The log-likelihood, with all constants, no prior and no Jacobian."""
        return self._estimate.peak.loglik

    @property
    def n_params(self) -> int:
        """The model's dimension at a generic point, without fixed values or redundancy."""
        return self._estimate.n_params

    @property
    def n_obs(self) -> float:
        """The number of rows, counted with their weights."""
        return self._estimate.likelihood.n_obs

    @property
    def aic(self) -> float:
        """``2 n_params - 2 loglik``; NaN if anything is unbounded."""
        return self._penalised(2.0)

    @property
    def bic(self) -> float:
        """``n_params log(n_obs) - 2 loglik``; NaN if anything is unbounded or there are no rows."""
        return self._penalised(math.log(self.n_obs) if self.n_obs else math.nan)

    @property
    def starts(self) -> pd.DataFrame:
        """Where each start ended: its log-likelihood, iterations and outcome."""
        import pandas as pd

        rows = [asdict(start) for start in self._estimate.peak.starts]
        return pd.DataFrame(rows, columns=["loglik", "iterations", "outcome"]).rename_axis("start")

    @property
    def hidden(self) -> tuple[str, ...]:
        """The names of the variables that were summed or integrated out."""
        return self._estimate.likelihood.hidden

    @property
    def potentials(self) -> tuple[str, ...]:
        """The names of the potentials that count as likelihood."""
        return self._estimate.likelihood.potentials

    @property
    def latent(self) -> xr.Dataset:
        """The hidden variables: probabilities of discrete ones, modes of continuous ones."""
        return _labelled(self._estimate.hidden_estimates)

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

        estimate = self._estimate
        chosen = estimate.select(var_names)
        columns = {
            "estimate": chosen.pick(estimate.peak.params),
            "se": chosen.pick(estimate.standard_errors(method)),
            "status": chosen.pick(estimate.verdict.status),
        }
        return pd.DataFrame(columns, index=chosen.labels)

    def cov(self, var_names: Names = None, *, method: str = "observed") -> pd.DataFrame:
        """Return the covariance of the estimates on their natural scale.

        The arguments are those of `summary`. An element that is not "ok" has NaN throughout.
        """
        import pandas as pd

        chosen = self._estimate.select(var_names)
        matrix = self._estimate.covariance(chosen, method)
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

        chosen = self._estimate.select(var_names)
        limits = confidence_limits(self._estimate, chosen, prob, method, draws, random_seed)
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
        table = profile_grid(self._estimate, labels, points, prob)
        return pd.DataFrame(table, columns=[*labels, "loglik", "deviance"])

    def simulate(self, random_seed: int | None = DEFAULT_SEED) -> Any:
        """Draw a data set like the observed one from the fitted model.

        A family gives rows. A PyMC model gives a dict from each observed variable to its values.
        """
        rng = np.random.default_rng(random_seed)
        return self._estimate.likelihood.simulate(self._estimate.peak.params, rng)

    def logpdf(self, data: Any) -> Array:
        """Return the fitted log density of each new row (family fits)."""
        return self._estimate.likelihood.logpdf(self._estimate.peak.params, data)

    def predict_proba(self, data: Any) -> Array:
        """Return each new row's probability of belonging to each component (mixture fits)."""
        return self._estimate.likelihood.memberships(self._estimate.peak.params, data)

    def predict(self, data: Any) -> Array:
        """Return each new row's most probable component (mixture fits)."""
        return np.asarray(self.predict_proba(data).argmax(axis=1))

    def _penalised(self, penalty: float) -> float:
        return math.nan if self._estimate.unbounded else penalty * self.n_params - 2 * self.loglik

    def _dataset(self, values: Values) -> xr.Dataset:
        return _labelled((v, values[v.name]) for v in self._estimate.likelihood.variables)


def estimate_of(fit: Fit) -> Estimate:
    """Return what is behind a `Fit`, for the layers above."""
    if not isinstance(fit, Fit):
        raise InputError(f"Expected the result of pmmle.fit, but got a {type(fit).__name__}.")
    return fit._estimate


def _labelled(pairs: Iterable[tuple[Variable, Array]]) -> xr.Dataset:
    import xarray as xr

    arrays = {
        variable.name: xr.DataArray(
            np.array(values),
            dims=list(variable.coords),
            coords={dim: list(labels) for dim, labels in variable.coords.items()},
        )
        for variable, values in pairs
    }
    return xr.Dataset(arrays)
