"""Numbers for display: no more digits than their uncertainty supports."""

import math

MISSING = "–"
UNCERTAIN_DIGITS = 2
PLAIN_DIGITS = 6
FLOAT_DIGITS = 16

# Past this many leading or trailing zeros, an exponent reads better.
MOST_ZEROS = 5


def rounded(value: float, uncertainty: float = math.nan) -> str:
    """Write `value` down to the second digit of `uncertainty`, or to six digits if there is none.

    ``rounded(3.14159, 0.0271)`` is ``"3.142"``, and ``rounded(se, se)`` is the error to match.
    """
    if math.isnan(value):
        return MISSING
    if math.isinf(value) or not 0 < uncertainty < math.inf:
        return f"{value + 0.0:.{PLAIN_DIGITS}g}"
    last = _exponent(uncertainty, UNCERTAIN_DIGITS) - UNCERTAIN_DIGITS + 1
    if value:
        last = max(last, _exponent(value, FLOAT_DIGITS) - FLOAT_DIGITS + 1)
    value = round(float(value), -last) + 0.0
    first = _exponent(value, FLOAT_DIGITS) if value else last + UNCERTAIN_DIGITS - 1
    if first < -MOST_ZEROS or last >= MOST_ZEROS:
        return f"{value:.{first - last}e}" if value else "0"
    return f"{value:.{max(-last, 0)}f}"


def fixed(value: float, decimals: int = 2) -> str:
    """Write a number whose differences matter, such as a log-likelihood."""
    return MISSING if math.isnan(value) else f"{value:,.{decimals}f}"


def counted(count: float, noun: str) -> str:
    """Write ``"1 row"`` or ``"1,200 rows"``. Weights can make a count fractional."""
    number = f"{count:,.0f}" if float(count).is_integer() else f"{count:,.6g}"
    return f"{number} {noun}{'' if count == 1 else 's'}"


def _exponent(value: float, digits: int) -> int:
    """Return the power of ten of the first digit, once `value` is rounded to `digits`."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])
