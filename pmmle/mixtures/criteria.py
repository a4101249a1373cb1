"""Measures of a mixture's fit beyond AIC and BIC."""

import math
from functools import partial

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.data import Block, Data, Rows, Scorer
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.structures import bayes_in_place


@quietly
def criteria(
    bound: BoundFamily, params: Values, data: Data, loglik: float, n_params: int
) -> dict[str, float]:
    """Return ICL and the entropy, and for complete tables of finitely many rows, G² and χ²."""
    count, job = (
        bound.n_components,
        partial(_entropy, bound.density.scorer(params), np.log(params["w"])),
    )
    doubt = data.reduce(job, count, bound.density.least_rows)
    measures = {
        "icl": n_params * float(np.log(data.n_obs)) - 2 * loglik + 2 * doubt,
        "entropy": 1 - doubt / (data.n_obs * float(np.log(count))) if count > 1 else np.nan,
    }
    if bound.density.outcomes() and not data.missing and (patterns := data.patterns()) is not None:
        measures |= _table_fit(bound, params, patterns, n_params)
    return measures


@quietly
def _entropy(scorer: Scorer, log_w: Array, block: Block) -> float:
    bayes_in_place(shares := scorer(block), log_w, np.ones(len(block)))
    return float(-(shares * np.log(np.maximum(shares, 1e-300))).sum(axis=0) @ block.weights)


def _table_fit(
    bound: BoundFamily, params: Values, patterns: Rows, n_params: int
) -> dict[str, float]:
    """Compare the counts of the distinct rows with those expected. Unseen patterns cost nothing."""
    assert patterns.weights is not None
    seen, n_obs = patterns.weights, patterns.n_obs
    log_ratio = np.log(seen / n_obs) - bound.row_densities(params, patterns)
    cells = math.prod(bound.density.outcomes() or ())
    with np.errstate(over="ignore"):
        return {
            "g2": max(2 * float(seen @ log_ratio), 0.0),
            "chi2": max(float(seen @ np.exp(log_ratio)) - n_obs, 0.0),
            "df_resid": cells - 1 - n_params if cells < 1e300 else np.inf,
        }
