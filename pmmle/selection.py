"""Choosing between fits of the same data: information criteria and the likelihood-ratio test."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pmmle.core.arguments import DEFAULT_SEED, one_of
from pmmle.core.errors import FitError, InputError, warn
from pmmle.core.results import kept
from pmmle.data.fingerprint import same_data
from pmmle.inference.bootstrap import replicate_ratios
from pmmle.inference.nesting import null_law
from pmmle.result import Fit, estimate_of, results_of

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class LRTest:
    """The result of `lr_test`.

    Attributes
    ----------
    statistic : float
        Twice the gain in log-likelihood.
    df : int
        The gain in parameters.
    p_value : float
    method : {"chi2", "chi2_mixture", "bootstrap"}
        Where the p-value comes from.
    is_bound : bool
        Whether no simulated statistic was as large, so that the true p-value may be far smaller.
    """

    statistic: float
    df: int
    p_value: float
    method: str
    is_bound: bool = False

    def __repr__(self) -> str:
        source = {
            "chi2": "chi-squared",
            "chi2_mixture": f"equal mixture of chi-squared on {self.df - 1} and {self.df} df",
            "bootstrap": "parametric bootstrap",
        }[self.method]
        return (
            f"Likelihood-ratio test: statistic {self.statistic:.4g}, df {self.df}, "
            f"p {'<=' if self.is_bound else '='} {self.p_value:.3g} ({source})"
        )


def compare(fits: Mapping[Hashable, Fit]) -> pd.DataFrame:
    """Rank fits of the same data by BIC, best first.

    The fits must all be of densities, or all of probabilities: the two are on different scales.

    Parameters
    ----------
    fits : dict
        From a name to a `Fit`.

    Returns
    -------
    DataFrame
        Columns ``loglik``, ``n_params``, ``aic``, ``bic``, ``d_aic``, ``d_bic`` (the distance from
        the best) and ``converged``; with mixtures, ``icl`` and ``entropy`` too. A fit without a
        maximum has no criteria, and comes last.

    Examples
    --------
    >>> import pmmle
    >>> x = [0.2, 0.3, 0.5, 1.1, 4.0]
    >>> fits = {type(f).__name__: pmmle.fit(f, x) for f in (pmmle.Normal(), pmmle.Exponential())}
    >>> pmmle.compare(fits).index[0]
    'Exponential'
    """
    import pandas as pd

    if not isinstance(fits, Mapping) or not fits:
        raise InputError(
            "compare takes a dict of fits by name, as in {'small': fit1, 'big': fit2}."
        )
    _require_same_data(fits)
    columns = ("loglik", "n_params", "aic", "bic", "converged")
    rows = [{column: getattr(fit, column) for column in columns} for fit in fits.values()]
    table = pd.DataFrame(rows, index=list(fits))
    counts = pd.Series([fit.n_obs for fit in fits.values()], table.index, dtype=float)
    if counts.nunique() > 1:
        table["bic"] += table["n_params"] * np.log(counts.min() / counts)
        warn(
            f"These fits count the rows of the same data differently: {counts.to_dict()}. Every "
            "BIC here takes the fewest. If that is wrong, give pmmle.fit the right n_obs=."
        )
    for place, criterion in enumerate(["aic", "bic"], start=4):
        table.insert(place, f"d_{criterion}", table[criterion] - table[criterion].min())
    extras = [results_of(fit).criteria for fit in fits.values()]
    for criterion in "icl", "entropy":
        if any(criterion in extra for extra in extras):
            values = np.array([extra.get(criterion, np.nan) for extra in extras])
            table[criterion] = np.where(table["bic"].notna(), values, np.nan)
    return table.sort_values("bic", kind="stable")


def lr_test(
    null: Fit,
    full: Fit,
    *,
    method: str | None = None,
    draws: int = 199,
    random_seed: int | None = DEFAULT_SEED,
) -> LRTest:
    """Test a model against a larger one that contains it.

    Parameters
    ----------
    null, full : Fit
        Fits of the same data.
    method : {"chi2", "chi2_mixture", "bootstrap"}, optional
        By default chi-squared, and for one variance against 0 the equal mixture of those on
        ``df - 1`` and ``df`` degrees of freedom. The bootstrap serves when the null lies on any
        other boundary, has fewer components, or leaves a parameter without meaning.
    draws, random_seed : int
        The number of bootstrap replicates, and their seed. The smallest possible p-value is
        ``1 / (draws + 1)``.

    Returns
    -------
    LRTest
        With ``statistic``, ``df``, ``p_value`` and ``method``.

    Examples
    --------
    >>> import pmmle
    >>> x = [0.8, 1.9, 1.2, 0.4]
    >>> pmmle.lr_test(pmmle.fit(pmmle.Normal(mu=0), x), pmmle.fit(pmmle.Normal(), x)).df
    1
    """
    from scipy.special import chdtrc

    one_of("method", method, [None, "chi2", "chi2_mixture", "bootstrap"])
    _require_same_data({"null": null, "full": full})
    for name, fit in ("null", null), ("full", full):
        if not results_of(fit).verdict.has_finite_top:
            raise FitError(f"The {name} fit has no maximum to compare. See its status.")
    df, statistic = full.n_params - null.n_params, 2 * (full.loglik - null.loglik)
    if df <= 0:
        raise InputError(
            f"The null has {null.n_params} parameters and the full model {full.n_params}. Pass the "
            "smaller model first; for models that are not nested, use pmmle.compare."
        )
    if statistic < -2e-2:
        raise InputError(
            f"The null fits better (loglik {null.loglik:.6g}) than the full model "
            f"({full.loglik:.6g}), so it is not nested in it, or the full fit needs more starts=. "
            "Use pmmle.compare."
        )
    statistic = max(statistic, 0.0)
    method = method or null_law(estimate_of(null), estimate_of(full))
    if method == "chi2":
        return LRTest(statistic, df, float(chdtrc(df, statistic)), method)
    if method == "chi2_mixture":
        # With no degrees of freedom, the statistic is 0.
        fewer = chdtrc(df - 1, statistic) if df > 1 else statistic < 1e-6
        return LRTest(statistic, df, float(fewer + chdtrc(df, statistic)) / 2, method)
    ratios = replicate_ratios(estimate_of(null), estimate_of(full), draws, random_seed)
    as_large = int(np.sum(ratios >= statistic - 1e-6))
    return LRTest(statistic, df, (1 + as_large) / (1 + len(ratios)), method, not as_large)


def _require_same_data(fits: Mapping[Any, Fit]) -> None:
    (first, one), *others = ((name, results_of(fit)) for name, fit in fits.items())
    for name, other in others:
        same = same_data(kept(one.fingerprint), kept(other.fingerprint))
        if same is False or (same is None and abs(one.n_obs - other.n_obs) > 0):
            raise InputError(
                f"{first!r} and {name!r} were fitted to different data, so they cannot be "
                "compared. Fit both to the same rows, in the same order and on the same scale."
            )
        _require_same_restriction(f"{first!r} and {name!r}", one.restriction, other.restriction)
        if same is None and np.isnan(one.n_obs + other.n_obs):
            warn(
                f"Make sure that {first!r} and {name!r} were fitted to the same data. It cannot "
                "be checked, as a potential hides them."
            )


def _require_same_restriction(names: str, one: tuple[float, ...], other: tuple[float, ...]) -> None:
    if bool(one) != bool(other):
        raise InputError(
            f"{names} cannot be compared: one was fitted by REML, and a restricted likelihood is "
            "not on the scale of an ordinary one. Fit both without reml=True."
        )
    if not np.allclose(one, other, rtol=1e-6, atol=1e-6):
        raise InputError(
            f"{names} cannot be compared: they are REML fits whose fixed effects differ, so their "
            "likelihoods are of different contrasts of the data. Fit both without reml=True."
        )
