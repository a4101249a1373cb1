"""The words that go with a verdict: which parameters, the cause, and a remedy."""

import numpy as np

from pmmle.errors import listing
from pmmle.likelihood import (
    BOUNDARY,
    OK,
    UNBOUNDED,
    UNIDENTIFIED,
    Likelihood,
    Peak,
    Values,
    Verdict,
)

_EXPLANATIONS = {
    UNBOUNDED: (
        "The likelihood has no maximum: it keeps rising as these run to infinity, or to a spread "
        "of 0, so the values shown are only where the search stopped. Usual causes are a "
        "predictor that separates the outcomes, constant data, a perfect fit, or a mixture "
        "component on a single point. Simplify the model, add data, or use proper priors with "
        "pmmle.compare_bayes."
    ),
    UNIDENTIFIED: (
        "The likelihood is level along these, so other values fit the data equally well. Remove "
        "or fix a redundant parameter, use fewer components or more measurements per row, or "
        "report only combinations whose status is ok."
    ),
    BOUNDARY: (
        "The maximum lies on a limit of the allowed range, where a standard error is not valid. "
        "Use fit.confint() for a one-sided interval."
    ),
}
_NOT_CONVERGED = (
    "Not converged: the search stopped at a point that could not be confirmed as a maximum. "
    "Try initvals= nearer the answer or more starts=, and check the model for jumps or kinks."
)


def advice(likelihood: Likelihood, peak: Peak, verdict: Verdict) -> str:
    """Return what the user must know about a fit, or nothing when it is sound."""
    paragraphs = []
    for status, explanation in _EXPLANATIONS.items():
        if names := _names_where(likelihood, _having(status, verdict)):
            paragraphs.append(f"{status.capitalize()}: {listing(names)}. {explanation}")
    if not verdict.converged and not _names_where(likelihood, _having(UNBOUNDED, verdict)):
        paragraphs.insert(0, _NOT_CONVERGED)
    if verdict.converged and (names := _names_where(likelihood, _lacking(verdict))):
        paragraphs.append(
            f"No standard error for {listing(names)}: the likelihood has a corner at its maximum. "
            "Use fit.confint() instead."
        )
    return "\n".join([*paragraphs, *likelihood.cautions(peak, verdict)])


def _having(status: str, verdict: Verdict) -> Values:
    return {name: marks == status for name, marks in verdict.status.items()}


def _lacking(verdict: Verdict) -> Values:
    return {name: (verdict.status[name] == OK) & np.isnan(se) for name, se in verdict.se.items()}


def _names_where(likelihood: Likelihood, masks: Values) -> list[str]:
    """Name the masked parameters: as a whole where all their elements are."""
    names = []
    for variable in likelihood.variables:
        hit = np.ravel(masks[variable.name])
        if variable.role != "parameter" or not hit.any():
            continue
        if hit.all():
            names.append(variable.name)
        else:
            labels = variable.labels()
            names += [labels[index] for index in np.flatnonzero(hit)]
    return names
