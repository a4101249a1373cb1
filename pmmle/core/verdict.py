"""The statuses that an estimate can have."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from pmmle.core.arrays import Values

OK, FIXED, BOUNDARY = "ok", "fixed", "boundary"

UNIDENTIFIED, UNBOUNDED, UNCONVERGED = "unidentified", "unbounded", "unconverged"

STATUS_DTYPE = np.dtype(f"U{len(UNIDENTIFIED)}")


@dataclass(frozen=True)
class Verdict:
    """The status and standard error of every element, and whether the point is a maximum.

    Attributes
    ----------
    flat_top : dict of arrays
        Where the maximum is a flat top, its lower and upper ends along a first axis; NaN for the
        elements that it does not move.
    """

    status: Values
    se: Values
    converged: bool
    flat_top: Values = field(default_factory=dict)

    def stopped_short(self) -> Verdict:
        """Return the verdict on a point that is neither a maximum nor on the way to a limit."""
        status = {n: np.where(s == FIXED, s, UNCONVERGED) for n, s in self.status.items()}
        return Verdict(status, {name: se * np.nan for name, se in self.se.items()}, False)
