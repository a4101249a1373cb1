"""The words that go with a verdict: which parameters, the cause, and a remedy."""

from collections.abc import Iterator

import numpy as np

from pmmle.core.arrays import Values
from pmmle.core.errors import listing
from pmmle.core.verdict import BOUNDARY, OK, UNBOUNDED, UNIDENTIFIED, Verdict
from pmmle.inference.likelihood import Likelihood, Peak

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
    "Not converged: the search stopped at a point that could not be confirmed as a maximum, so "
    "the values are only where it ended. Try initvals= nearer the answer or more starts=, and "
    "check the model for jumps or kinks."
)


def advice(likelihood: Likelihood, peak: Peak, verdict: Verdict) -> str:
    """Return what the user must know about a fit, or nothing when it is sound."""
    paragraphs = []
    if not verdict.converged and not _names_where(likelihood, _having(UNBOUNDED, verdict)):
        paragraphs.append(_NOT_CONVERGED)
    if not peak.settled:
        paragraphs.append(
            f"A higher peak may exist: after {len(peak.starts)} starts, new peaks were still "
            "appearing. Try more starts=, narrower priors, or initvals= near the answer."
        )
    for status, explanation in _EXPLANATIONS.items():
        if names := _names_where(likelihood, _having(status, verdict)):
            paragraphs.append(f"{status.capitalize()}: {listing(names)}. {explanation}")
    if spans := list(_flat_top(likelihood, verdict)):
        names = _names_where(
            likelihood, {n: np.isfinite(s[0]) for n, s in verdict.flat_top.items()}
        )
        paragraphs.append(
            f"Unidentified: {listing(names)}. The likelihood has a flat top: any value of "
            f"{listing(spans)} is a maximum. The estimate is the middle. Use fit.confint() for "
            "its uncertainty."
        )
    if verdict.converged and (names := _names_where(likelihood, _lacking(verdict))):
        paragraphs.append(f"No standard error for {listing(names)}. Use fit.confint() instead.")
    return "\n".join([*paragraphs, *likelihood.cautions(peak, verdict)])


def _flat_top(likelihood: Likelihood, verdict: Verdict) -> Iterator[str]:
    for variable in likelihood.variables:
        if variable.role == "parameter" and variable.name in verdict.flat_top:
            lows, highs = verdict.flat_top[variable.name].reshape(2, -1)
            for label, low, high in zip(variable.labels(), lows, highs, strict=True):
                if high > low:
                    digits = 3 + int(np.log10(1 + max(abs(low), abs(high)) / (high - low)))
                    yield f"{label} between {low:.{digits}g} and {high:.{digits}g}"


def _having(status: str, verdict: Verdict) -> Values:
    """Mask the elements with a status, but for those on a flat top, which has its own words."""
    return {
        name: (marks == status) & np.isnan(verdict.flat_top.get(name, [np.nan])[0])
        for name, marks in verdict.status.items()
    }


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
