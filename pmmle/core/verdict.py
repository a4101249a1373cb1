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
    """The status of every element, and whether the point is a maximum.

    Attributes
    ----------
    finite_limit : bool
        Whether parameters run off to infinity while the likelihood stays bounded.
    flat_top : dict of arrays
        Where the maximum is a flat top, its lower and upper ends along a first axis; NaN for the
        elements that it does not move.
    no_error : dict of arrays
        Masks of the elements that are ok, yet have no standard error.
    blamed : dict of arrays
        Where the likelihood is infinite, masks of the elements that make it so.
    """

    status: Values
    converged: bool
    finite_limit: bool = False
    flat_top: Values = field(default_factory=dict)
    no_error: Values = field(default_factory=dict)
    blamed: Values = field(default_factory=dict)

    @property
    def has_finite_top(self) -> bool:
        """Whether the log-likelihood is the highest there is, be it only reached in a limit."""
        return self.converged or self.finite_limit

    def stopped_short(self) -> Verdict:
        """Return the verdict on a point that is neither a maximum nor on the way to a limit."""
        status = {n: np.where(s == FIXED, s, UNCONVERGED) for n, s in self.status.items()}
        return Verdict(status, False)
