"""What is worked out from draws: their summary, leave-one-out accuracy, and predictive checks."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd

from pmmle.bayes.subject import RowDensities
from pmmle.core.arrays import Array, Values, quietly

FEWEST_ROWS = 3
MOST_PANELS = 6

# A mean exists while Pareto's k is below 1, but past 0.7 no feasible number of draws finds it.
HEAVY_K = 0.7
# Only a range of this many interquartile ranges is worth the test, which needs a tail to fit.
WIDE_RANGE, FEWEST_FOR_TAIL = 30, 400


@quietly
def draw_summary(draws: Array, prob: float) -> pd.DataFrame:
    """Summarise draws of shape (values, chains, draws). A constant has no diagnostics."""
    from arviz_stats.base import array_stats

    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=(1, 2))
    varying = np.ptp(draws, axis=(1, 2)) > 4 * np.spacing(np.abs(draws[:, 0, 0]))
    table = pd.DataFrame(
        {
            "mean": np.where(varying, draws.mean(axis=(1, 2)), draws[:, 0, 0]),
            "sd": draws.std(axis=(1, 2)) * varying,
            "posterior_lower": lower,
            "posterior_upper": upper,
        }
    )
    table[["mcse", "ess_bulk", "ess_tail", "r_hat"]] = np.nan
    if varying.any():
        # In units of its own spread, since ArviZ takes a range below 1e-15 for a constant.
        centre, spread = (table[key].to_numpy()[varying, None, None] for key in ("mean", "sd"))
        z = (draws[varying] - centre) / spread
        table.loc[varying, "mcse"] = array_stats.mcse(z) * spread.ravel()
        table.loc[varying, "ess_bulk"] = array_stats.ess(z, method="bulk")
        table.loc[varying, "ess_tail"] = array_stats.ess(z, method="tail", prob=(0.05, 0.95))
        table.loc[varying, "r_hat"] = array_stats.rhat(z)
    return table


@quietly
def has_heavy_tail(draws: Array) -> Array:
    """Mark the values whose draws (values × chains × draws) can give no mean, by Pareto's k."""
    from arviz_stats.base import array_stats

    heavy = np.zeros(len(draws), dtype=bool)
    low, high = np.quantile(draws, [0.25, 0.75], axis=(1, 2))
    outlying = np.ptp(draws, axis=(1, 2)) > WIDE_RANGE * (high - low)
    for j in np.flatnonzero(outlying & (high > low)) if draws[0].size >= FEWEST_FOR_TAIL else ():
        with warnings.catch_warnings(action="ignore"), suppress(ValueError):
            heavy[j] = array_stats.pareto_khat(draws[j] / (high - low)[j], r_eff=1.0) > HEAVY_K
    return heavy


def leave_one_out(rows: RowDensities) -> dict[str, float] | str:
    """Estimate LOO by ArviZ's Pareto-smoothed importance sampling, or say why not."""
    import arviz as az

    count = rows.weights.sum()
    if count < FEWEST_ROWS:
        return f"the data enter as fewer than {FEWEST_ROWS} independent rows"
    # Repeated rows are worked out once, and a row that no parameter touches needs no work.
    values, where = np.unique(rows.values, axis=1, return_inverse=True)
    weights = np.bincount(where.ravel(), rows.weights)
    varying = np.ptp(values, axis=0) > 1e-12
    elpd, doubtful = values[0].copy(), np.zeros(len(weights), dtype=bool)
    if varying.any():
        tree = az.from_dict({"log_likelihood": {"rows": values[None, :, varying]}})
        with warnings.catch_warnings():
            # The rows that ArviZ would warn of are counted and shown.
            warnings.simplefilter("ignore")
            try:
                result = az.loo(tree, pointwise=True, reff=1.0)
            except ValueError as error:
                return f"ArviZ could not smooth the importance weights ({error})"
        elpd[varying] = result.elpd_i
        doubtful[varying] = ~(result.pareto_k <= result.good_k)
    within = np.logaddexp.reduce(values, axis=0) - np.log(len(values))
    return {
        "elpd": float(weights @ elpd + rows.remainder),
        "se": float(np.sqrt(weights @ (elpd - weights @ elpd / count) ** 2)),
        "p_loo": float(weights @ (within - elpd)),
        "unreliable": float(weights @ doubtful / count),
    }


def predictive_columns(data_sets: list[Values]) -> tuple[Values, Values]:
    """Return the observed columns that vary most, and their replicates (data sets × rows)."""
    observed, *simulated = data_sets
    variety = {label: _variety(column) for label, column in observed.items() if len(column)}
    chosen = set(sorted(variety, key=lambda label: -variety[label])[:MOST_PANELS])
    labels = [label for label in observed if label in chosen]
    return (
        {label: observed[label] for label in labels},
        {label: np.array([data[label] for data in simulated]) for label in labels},
    )


def _variety(column: Array) -> float:
    """Return the share of cells that differ from the commonest."""
    return float(1 - pd.Series(column).value_counts().iloc[0] / len(column))
