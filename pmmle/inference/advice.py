"""The words that go with a verdict: which parameters, the cause, and a remedy."""

from collections.abc import Iterator, Sequence

import numpy as np

from pmmle.core.arrays import Values
from pmmle.core.errors import listing
from pmmle.core.variables import Variable, parameters_where
from pmmle.core.verdict import BOUNDARY, UNBOUNDED, UNIDENTIFIED, Verdict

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


def advice(
    variables: Sequence[Variable],
    params: Values,
    verdict: Verdict,
    unsettled: int | None,
    doubt: str = "",
) -> Iterator[str]:
    """Yield what the user must know.

    `unsettled` counts the starts, if new peaks still appeared. `doubt` is as in `Peak`.
    """
    troubles = {status: _named(variables, _having(status, verdict)) for status in _EXPLANATIONS}
    blamed = _named(variables, verdict.blamed)
    infinite = _named(variables, {name: np.isinf(value) for name, value in params.items()})
    if not verdict.converged and not troubles[UNBOUNDED]:
        yield doubt or _NOT_CONVERGED
    if unsettled:
        yield (
            f"A higher peak may exist: after {unsettled} starts, new peaks were still "
            "appearing. Try more starts=, narrower priors, or initvals= near the answer."
        )
    for status, names in troubles.items():
        if status == UNBOUNDED and names and verdict.finite_limit and names == infinite:
            yield f"Unbounded: {names}. The likelihood has no maximum: it is highest at infinity."
        elif status == UNBOUNDED and blamed not in ("", names):
            yield f"Unbounded: {blamed}. {_EXPLANATIONS[status]} None of {names} has an estimate."
        elif names:
            yield f"{status.capitalize()}: {names}. {_EXPLANATIONS[status]}"
    if spans := list(_flat_top(variables, verdict)):
        names = _named(variables, {n: np.isfinite(s[0]) for n, s in verdict.flat_top.items()})
        yield (
            f"Unidentified: {names}. The likelihood has a flat top: any value of "
            f"{listing(spans)} is a maximum. The estimate is the middle. Use fit.confint() for "
            "its uncertainty."
        )
    if verdict.converged and (names := _named(variables, verdict.no_error)):
        yield f"No standard error for {names}. Use fit.confint() instead."


def _flat_top(variables: Sequence[Variable], verdict: Verdict) -> Iterator[str]:
    for variable in variables:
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


def _named(variables: Sequence[Variable], masks: Values) -> str:
    return listing(parameters_where(variables, masks))
