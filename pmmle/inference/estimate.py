"""A likelihood with its peak, and all that follows from the two, each computed once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError, unknown_name, warn
from pmmle.core.executors import Runner
from pmmle.core.variables import Variable
from pmmle.core.verdict import OK, UNBOUNDED, Verdict
from pmmle.inference.advice import advice
from pmmle.inference.elements import Elements, select
from pmmle.inference.examination import Examination, examine
from pmmle.inference.likelihood import Likelihood, Peak
from pmmle.inference.rank import generic_dimension
from pmmle.optimise.curvature import MOST_COORDINATES

# A covariance table of this many rows takes 3.2 GB.
MOST_COVARIANCE_ROWS = 20_000


@dataclass(frozen=True)
class Estimate:
    """What a `Fit` delegates to."""

    likelihood: Likelihood
    peak: Peak
    runner: Runner = field(default_factory=Runner)

    @cached_property
    def x(self) -> Array:
        """The peak's coordinates."""
        return self.likelihood.coordinates(self.peak.params)

    @cached_property
    def examination(self) -> Examination:
        if (size := self.likelihood.space.size) > MOST_COORDINATES:
            raise InputError(
                f"This needs the full information matrix, and the fit's {size:,} parameters are "
                f"past the limit of {MOST_COORDINATES:,}. Use fit.se, or confint with "
                "method='wald' or 'bootstrap'."
            )
        return examine(self.likelihood, self.peak)

    @cached_property
    def verdict(self) -> Verdict:
        """Status and standard errors. Computing them issues the fit's one warning."""
        verdict = self.likelihood.known_verdict(self.peak) or self.examination.verdict
        if message := advice(self.likelihood, self.peak, verdict):
            warn(message)
        return verdict

    @cached_property
    def advice(self) -> str:
        """The words of that warning."""
        return advice(self.likelihood, self.peak, self.verdict)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.likelihood.notes + self.peak.notes

    @cached_property
    def unbounded(self) -> bool:
        if self.verdict.converged:
            return False
        return any((status == UNBOUNDED).any() for status in self.verdict.status.values())

    @cached_property
    def has_finite_top(self) -> bool:
        """Whether the log-likelihood is the highest there is, be it only reached in a limit."""
        if self.verdict.converged or self.likelihood.known_verdict(self.peak):
            return self.verdict.converged
        return self.examination.shape.finite_limit

    @cached_property
    def criteria(self) -> dict[str, float]:
        return self.likelihood.criteria(self.peak, self.n_params)

    @cached_property
    def n_params(self) -> int:
        known = self.likelihood.known_dimension()
        if known is not None:
            return known
        return generic_dimension(self.likelihood, self.examination.shape)

    @cached_property
    def hidden_estimates(self) -> list[tuple[Variable, Array]]:
        return self.likelihood.hidden_estimates(self.peak)

    def select(self, var_names: str | Sequence[str] | None) -> Elements:
        return select(self.likelihood.variables, var_names)

    def standard_errors(self, method: str) -> Values:
        if method == "observed":
            return self.verdict.se
        return self.examination.spread(self._root(method))

    def covariance(self, chosen: Elements, method: str) -> Array:
        """Carry the covariance of the coordinates to `chosen` by the delta method."""
        if len(chosen.labels) > MOST_COVARIANCE_ROWS:
            raise InputError(
                f"A covariance table of {len(chosen.labels):,} elements is past the limit of "
                f"{MOST_COVARIANCE_ROWS:,}. Choose fewer with var_names."
            )
        slopes = self.examination.slopes(self._root(method), chosen)
        slopes[chosen.pick(self.verdict.status) != OK] = np.nan
        return slopes @ slopes.T

    def _root(self, method: str) -> Array:
        """Return R such that R R' is the covariance of the coordinates."""
        if method not in ("observed", "sandwich"):
            raise unknown_name("method", method, ["observed", "sandwich"])
        axes = self.examination.shape.axes
        if method == "observed" or not axes.size:
            return axes
        # The information is the identity along these axes, so only the filling remains.
        filling = self.likelihood.score_products(self.examination.shape.x, axes)
        spreads, turn = np.linalg.eigh(filling)
        return np.asarray(axes @ turn * np.sqrt(spreads.clip(0)))
