"""The sentences of a comparison: whether to trust it, where the two answers differ, and why."""

import numpy as np
import pandas as pd

from pmmle.core.errors import listing
from pmmle.core.verdict import BOUNDARY, UNBOUNDED, UNIDENTIFIED
from pmmle.report.numbers import counted
from pmmle.report.page import Banner

# In standard errors. Nearer than this, the two answers would lead to the same conclusions.
APART = 0.5
NARROWER = 0.7

# Vehtari et al. (2021) ask for R-hat under 1.01 and 400 effective draws.
GOOD_R_HAT, BAD_R_HAT = 1.01, 1.05
ENOUGH_DRAWS = 400
BAD_DIVERGENT_SHARE = 0.01

OVERFLOW = Banner(
    "Do not trust the posterior's summary. Some draws are not finite, which suggests that the "
    "posterior is not proper. Use narrower priors.",
    "bad",
)

_WITHOUT_STANDARD_ERROR = {
    BOUNDARY: (
        "ML lies on a limit of the range for {}. A posterior mean averages over all plausible "
        "values, so it always lies inside."
    ),
    UNIDENTIFIED: (
        "The data cannot determine {}. The ML value is one of many that fit equally well, and "
        "it is the prior that chooses among them in the posterior. Even a flat prior on them "
        "can pull the values derived from them."
    ),
    UNBOUNDED: "ML has no finite answer for {}. Only the prior keeps the posterior finite.",
}


def sampling_verdict(
    table: pd.DataFrame, divergences: int, chains: int, length: int, peaks: int
) -> Banner | None:
    """Say what is wrong with the draws, if anything is."""
    apart = table.index[table["r_hat"] > GOOD_R_HAT]
    ess = table[["ess_bulk", "ess_tail"]].min(axis=1)
    draws, problems = chains * length, []
    if peaks > 1:
        problems.append(
            f"The posterior has at least {peaks} separate peaks, so neither one estimate nor one "
            "mean describes it: look at the plots. If the peaks differ only in labels or signs, "
            "constrain the model to one of them."
        )
    if len(apart):
        problems.append(
            f"The chains disagree on {listing(apart)} (R-hat up to {table['r_hat'].max():.3f})."
        )
    if divergences:
        problems.append(
            f"{counted(divergences, 'draw')} of {draws:,} diverged; try target_accept=0.95, or "
            "another parameterisation."
        )
    if (ess < ENOUGH_DRAWS).any():
        problems.append(
            f"There are as few as {ess.min():.0f} effective draws, for "
            f"{listing(table.index[ess < ENOUGH_DRAWS])}."
        )
    if peaks == 1 and (len(apart) or (ess < ENOUGH_DRAWS).any()):
        problems.append("Try more draws= and tune=.")
    if (
        peaks > chains
        or table["r_hat"].max() > BAD_R_HAT
        or divergences > BAD_DIVERGENT_SHARE * draws
    ):
        return Banner(" ".join(["Do not trust the posterior's summary.", *problems]), "bad")
    return Banner(" ".join(["Check the sampling.", *problems]), "caution") if problems else None


def varies(table: pd.DataFrame) -> pd.Series:
    """Mark the rows that are not constants. A heavy tail leaves no sd to tell by."""
    return (table["sd"] != 0) & np.isfinite(table["posterior_upper"] - table["posterior_lower"])


def differing(table: pd.DataFrame) -> pd.Series:
    """Mark the rows whose two answers are apart by more than Monte Carlo error explains."""
    return table["distance"].abs() > APART + 2 * table["mcse"] / table["se"]


def notable(table: pd.DataFrame) -> pd.Series:
    """Mark the rows that the sentences speak of."""
    return (
        differing(table)
        | table["mean"].isna()
        | table["status"].isin(list(_WITHOUT_STANDARD_ERROR))
    )


def agreement_verdict(table: pd.DataFrame, converged: bool) -> Banner:
    """Say in one line whether ML and Bayes agree."""
    if not converged and not (table["status"] == UNBOUNDED).any():
        return Banner("The ML fit did not converge, so its side of the table is in doubt.", "bad")
    if count := int(notable(table).sum()):
        where = f" on {count:,} of {len(table):,} values" if len(table) > 1 else ""
        return Banner(f"ML and Bayes differ{where}.", "caution")
    if table["distance"].isna().all():
        return Banner("ML gives no standard error here by which to measure agreement.", "caution")
    most = np.ceil(100 * table["distance"].abs().max()) / 100
    return Banner(
        f"ML and Bayes agree: no posterior mean is more than {most:.2f} standard errors from its "
        "estimate.",
        "good",
    )


def explanations(table: pd.DataFrame, pull: pd.Series) -> list[str]:
    """Say where the two differ and why. `pull` is how far the prior moves each posterior mean."""
    table = table.iloc[np.argsort(-table["distance"].abs().fillna(0).to_numpy(), kind="stable")]
    apart = differing(table)
    narrower = (
        table["distance"].notna()
        & (table["ess_bulk"] > 50)
        & (table["sd"] < NARROWER * table["se"])
    )
    share = pull.reindex(table.index) / (table["mean"] - table["estimate"])
    # A prior that has narrowed the posterior has less left to move, by the ratio of variances.
    by_prior = apart & (share * np.where(narrower, (table["se"] / table["sd"]) ** 2, 1) > 0.5)
    by_shape, narrower = apart & ~by_prior & ~narrower, narrower & ~by_prior
    sentences = []
    if by_prior.any():
        sentences.append(
            f"The prior pulls {_how_far(table[by_prior])}. If that is not intended, widen the "
            'prior, or compare with prior="flat".'
        )
    if by_shape.any() and (table["status"] == UNIDENTIFIED).any():
        sentences.append(
            f"Skew, or the prior on unidentified values, moves {_how_far(table[by_shape])}."
        )
    elif by_shape.any():
        sentences.append(
            f"The shape of the likelihood moves {_how_far(table[by_shape])}. ML takes "
            "the peak, while a mean leans towards the longer tail, as it does for a spread or a "
            "rare event. The gap closes as rows are added."
        )
    if narrower.any():
        sentences.append(
            f"The posterior of {listing(table.index[narrower])} is much narrower than "
            "the standard error implies: a limit of the range adds information, or the prior "
            "does, as even a flat one can for a derived value."
        )
    if len(labels := table.index[table["mean"].isna()]):
        sentences.append(
            f"The posterior of {listing(labels)} has so heavy a tail that its mean is infinite "
            "or cannot be estimated. Read the interval instead."
        )
    for status, sentence in _WITHOUT_STANDARD_ERROR.items():
        if len(labels := table.index[table["status"] == status]):
            sentences.append(sentence.format(listing(labels)))
    return sentences


def _how_far(rows: pd.DataFrame) -> str:
    most = f"{'up to ' if len(rows) > 1 else ''}{rows['distance'].abs().max():.1f}"
    return f"the posterior mean of {listing(rows.index)} away from ML, by {most} standard errors"


def most_telling(table: pd.DataFrame, count: int) -> list[str]:
    """Choose the worst sampled and most different labels: first of each variable and status."""
    varying = table[varies(table)]
    if len(varying) > count:
        # A symmetric matrix lists each element twice.
        varying = varying[
            ~varying[["posterior_lower", "posterior_upper"]].map(lambda x: f"{x:.10g}").duplicated()
        ]
    interest = varying["distance"].abs().fillna(APART) + 100 * (varying["r_hat"] > GOOD_R_HAT)
    interest = interest.sort_values(ascending=False, kind="stable")
    variables = [label.partition("[")[0] for label in interest.index]
    seen_before = pd.DataFrame(
        {"of": variables, "is": table.loc[interest.index, "status"]}
    ).duplicated()
    chosen = set(seen_before.sort_values(kind="stable").index[:count])
    return [label for label in table.index if label in chosen]
