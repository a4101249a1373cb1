"""A likelihood with its peak, and all that follows from the two, each computed once."""

# A live fit computes on demand what a loaded one holds as fields.
# mypy: disable-error-code="override"

from functools import cached_property

import numpy as np

from pmmle.core.arguments import one_of
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.executors import QUIET, Runner
from pmmle.core.results import Fingerprint, Results
from pmmle.core.variables import Labelled
from pmmle.core.verdict import OK, Verdict
from pmmle.inference.advice import advice
from pmmle.inference.elements import Elements
from pmmle.inference.examination import Examination, examine
from pmmle.inference.likelihood import Likelihood, Peak, WithRows, require
from pmmle.inference.rank import generic_dimension
from pmmle.optimise.curvature import MOST_COORDINATES

# A covariance table of this many rows takes 3.2 GB.
MOST_COVARIANCE_ROWS = 20_000


class Estimate(Results):
    """The results of a live fit, with the likelihood that they come from."""

    def __init__(self, likelihood: Likelihood, peak: Peak, runner: Runner = QUIET) -> None:
        self.likelihood, self.peak, self.runner = likelihood, peak, runner
        self.title, self.variables = likelihood.title, likelihood.variables
        self.n_obs, self.predictor = likelihood.n_obs, likelihood.predictor
        self.hidden, self.potentials = likelihood.hidden, likelihood.potentials
        self.params, self.loglik = peak.params, peak.loglik
        self.starts, self.path = peak.starts, peak.path
        self.notes, self.restriction = likelihood.notes + peak.notes, likelihood.restriction

    @cached_property
    def x(self) -> Array:
        """The peak's coordinates."""
        return self.likelihood.coordinates(self.params)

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
        verdict = self.likelihood.known_verdict(self.peak) or self.examination.verdict
        return verdict.stopped_short() if self.peak.doubt else verdict

    @cached_property
    def advice(self) -> str:
        words = advice(
            self.variables,
            self.params,
            self.verdict,
            None if self.peak.settled else len(self.starts),
            self.peak.doubt,
        )
        return "\n".join([*words, *self.likelihood.cautions(self.peak, self.verdict)])

    @cached_property
    def se(self) -> Values:
        if not any((status == OK).any() for status in self.verdict.status.values()):
            return self._where_ok(self.params)
        return self._where_ok(self.likelihood.known_errors(self.peak) or self.examination.errors)

    @cached_property
    def n_params(self) -> int:
        known = self.likelihood.known_dimension()
        if known is not None:
            return known
        return generic_dimension(self.likelihood, self.examination.geometry)

    @cached_property
    def criteria(self) -> dict[str, float]:
        if not isinstance(self.likelihood, WithRows):
            return {}
        return self.likelihood.criteria(self.peak, self.n_params)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return require(self.likelihood, WithRows).fingerprint()

    @cached_property
    def latent(self) -> Labelled:
        if not isinstance(self.likelihood, WithRows):
            return []
        return self.likelihood.hidden_estimates(self.peak)

    @cached_property
    def latent_se(self) -> Labelled:
        if not (isinstance(self.likelihood, WithRows) and self.likelihood.latent_sizes[0]):
            return []
        geometry = self.examination.geometry
        errors = self.likelihood.hidden_errors(geometry.x, geometry.axes)
        return errors if self.verdict.converged else [(v, x * np.nan) for v, x in errors]

    def standard_errors(self, method: str) -> Values:
        if method == "observed":
            return self.se
        return self._where_ok(self.examination.lengths(self._root(method)))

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

    def _where_ok(self, errors: Values) -> Values:
        status = self.verdict.status
        return {name: np.where(status[name] == OK, errors[name], np.nan) for name in status}

    def _root(self, method: str) -> Array:
        """Return R such that R R' is the covariance of the coordinates."""
        one_of("method", method, ["observed", "sandwich"])
        geometry = self.examination.geometry
        if method == "observed" or not geometry.axes.size:
            return geometry.axes
        # The information is the identity along these axes, so only the filling remains.
        filling = require(self.likelihood, WithRows).score_products(geometry.x, geometry.axes)
        spreads, turn = np.linalg.eigh(filling)
        return np.asarray(geometry.axes @ turn * np.sqrt(spreads.clip(0)))
