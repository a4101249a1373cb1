"""The sections of a report that follow its table: each a heading, and plots with their captions."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import listing
from pmmle.report.comparison import plots
from pmmle.report.comparison.document import Picture
from pmmle.report.numbers import MISSING, counted, fixed
from pmmle.report.page import PagePart, Text, TextTable

FEWEST_FOR_OVERVIEW = 13
FEWEST_FOR_RANKS = 50

_PREDICTIONS = Text("Posterior predictive check", "heading")


def posteriors(
    draws: Values, table: pd.DataFrame, profiles: Mapping[str, pd.DataFrame]
) -> Iterator[PagePart]:
    """Show the posteriors under their profile likelihoods, and a long table at a glance."""
    yield Text("Posterior and likelihood", "heading")
    if len(table) >= FEWEST_FOR_OVERVIEW:
        yield Picture.of(plots.overview(table), f"All {len(table):,} values at once.")
    caption = (
        "The profile likelihood is scaled to the height of the posterior. Where the two curves "
        "coincide, ML and Bayes say the same."
    )
    if len(draws) < len(table):
        caption += f" Shown are {len(draws)} of {len(table):,} values: the most different."
    yield Picture.of(plots.posteriors(draws, table, profiles), caption)


def sampling(
    draws: Values, table: pd.DataFrame, diverging: Array | None, is_exact: bool
) -> Iterator[PagePart]:
    """Show the divergences, traces and ranks."""
    yield Text("Sampling", "heading")
    if is_exact:
        divergences = "The draws are exact and independent, so there can be no divergences."
    elif diverging is None:
        divergences = "This sampler does not record divergences."
    else:
        divergences = f"Divergences: {int(diverging.sum()):,} in {counted(diverging.size, 'draw')}."
    yield Text(
        f"{divergences} Largest R-hat: {fixed(table['r_hat'].max(), 3)}. Fewest effective draws: "
        f"{fixed(table['ess_bulk'].min(), 0)} in the bulk, {fixed(table['ess_tail'].min(), 0)} in "
        "the tails."
    )
    yield Picture.of(
        plots.traces(draws, diverging),
        "Trace plots, one colour for each chain. Sound chains overlap and show no drift. A black "
        "tick marks a divergence.",
    )
    chains, length = next(iter(draws.values())).shape
    if chains > 1 and length >= FEWEST_FOR_RANKS:
        yield Picture.of(
            plots.ranks(draws),
            "Rank plots: how far each chain's ranks depart from uniform. Sound chains stay near "
            "zero, and a p-value below α says that they differ.",
        )


def predictions(observed: Values, replicated: Values) -> Iterator[PagePart]:
    """Show the observed columns among their replicates (data sets × rows)."""
    if not observed:
        yield from no_predictions("The model has no observed variable to simulate.")
        return
    yield _PREDICTIONS
    counts = {label: x for label, x in observed.items() if _has_levels(x, replicated[label])}
    measures = {label: x for label, x in observed.items() if label not in counts}
    caption = "In a model that fits, the data look like one more of the simulated sets."
    if measures:
        figure = plots.predicted_distributions(measures, replicated)
        yield Picture.of(figure, f"Cumulative distributions. {caption}")
    if counts:
        figure = plots.predicted_counts(counts, replicated)
        yield Picture.of(figure, f"How often each value occurs. {caption}")


def no_predictions(reason: str) -> Iterator[PagePart]:
    """Say why there is no predictive check."""
    yield _PREDICTIONS
    yield Text(f"There is none. {reason}")


def accuracy(
    aic: float, n_params: int, loo: Mapping[str, float] | str, hidden: Sequence[str]
) -> Iterator[PagePart]:
    """Set LOO beside AIC. In place of its figures, `loo` may say why there are none."""
    yield Text("Expected error on new data", "heading")
    rows = [["AIC (ML)", fixed(aic), MISSING, f"{n_params:,}"]]
    notes = ["Both estimate −2 times the log-likelihood of new data. Lower is better."]
    if isinstance(loo, str):
        notes = [f"There is no LOO to set beside AIC: {loo}."]
    else:
        rows.append(
            ["LOO (Bayes)", fixed(-2 * loo["elpd"]), fixed(2 * loo["se"]), fixed(loo["p_loo"], 1)]
        )
        if loo["unreliable"]:
            notes.append(
                f"LOO is in doubt: {max(loo['unreliable'], 0.001):.1%} of the rows sway the "
                "posterior too much to be left out by reweighting (their Pareto k is high)."
            )
        if hidden:
            notes.append(
                f"AIC integrates {listing(hidden)} out and LOO takes them as sampled, so the two "
                "answer different questions and cannot be compared."
            )
    yield TextTable(["", "value", "se", "parameters"], rows)
    yield Text(" ".join(notes), "muted")


def mixture(path: Array | None, memberships: Array, weights: Array) -> Iterator[PagePart]:
    """Show the path of the log-likelihood, if there is one, and the memberships."""
    yield Text("The mixture", "heading")
    sure = weights @ (memberships.max(axis=1) > 0.9) / weights.sum()
    caption = (
        f"Each row's memberships at the ML estimate: {sure:.0%} of the rows belong to one "
        "component with a probability above 0.9."
    )
    if path is None or len(path) < 2:
        yield Picture.of(plots.mixture(None, memberships, weights), caption)
    else:
        caption = f"Left: the path of the best start (EM, for a family). Right: e{caption[1:]}"
        yield Picture.of(plots.mixture(path, memberships, weights), caption)


def _has_levels(observed: Array, replicated: Array) -> bool:
    if observed.dtype.kind not in "fiu":
        return True
    whole = np.all(replicated == np.round(replicated))
    return bool(whole and len(np.unique(np.append(observed, replicated))) <= plots.MOST_LEVELS)
