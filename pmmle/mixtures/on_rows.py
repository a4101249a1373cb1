"""A family's likelihood that keeps the user's rows: to simulate, compare, and for the sandwich."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.executors import QUIET, Runner
from pmmle.core.results import Fingerprint
from pmmle.core.variables import Labelled, Variable
from pmmle.data import Data, has_column, read_again, read_new
from pmmle.data.fingerprint import fingerprint_of_table
from pmmle.data.threads import own_cores
from pmmle.families.densities.passes import needs_filling, summarise
from pmmle.inference.likelihood import Peak, Simulating
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.criteria import criteria
from pmmle.mixtures.em.first import given_start
from pmmle.mixtures.identifiability import is_single_draw
from pmmle.mixtures.information import score_products
from pmmle.mixtures.likelihood import ClosedForm, FamilyLikelihood, Iterative
from pmmle.mixtures.simulation import simulate

#: A user's ``initvals`` and ``starts``, which data simulated for a test get too.
type Request = tuple[Mapping[Any, Any] | None, int | None]


class OnRows(FamilyLikelihood, Simulating):
    """What a family's likelihood can do with its rows, whatever way it is computed."""

    _data: Data
    request: Request
    #: The column that held the weights, if one did.
    weights_name: str | None = None

    @property
    def data(self) -> Data:
        """The rows as fitted. Raises `InputError` if the user has edited them since."""
        self._data.verify()
        return self._data

    def score_products(self, x: Array, directions: Array) -> Array:
        return score_products(self.bound, self.bound.at(x), self.data, directions)

    def fingerprint(self) -> Fingerprint:
        return fingerprint_of_table(self.data)

    def criteria(self, peak: Peak, n_params: int) -> dict[str, float]:
        if not self.bound.mixed or peak.loglik == np.inf:
            return {}
        return criteria(
            self.bound, self.bound.adopt(peak.params), self._distinct(), peak.loglik, n_params
        )

    def hidden_estimates(self, peak: Peak, most: float = np.inf) -> Labelled:
        if not self.bound.mixed or peak.loglik == np.inf:
            return []
        if self._data.n_rows * self.bound.n_components > most:
            raise InputError(f"The responsibilities of all rows are past the limit of {most:,}.")
        self._data.require_order()
        shares = self.bound.row_responsibilities(
            self.bound.adopt(peak.params), self.data.in_memory()
        )
        coords = {"row": range(len(shares))} | self.bound.lead
        return [(Variable("membership", coords, "per_row"), shares)]

    def simulate(self, params: Values, rng: np.random.Generator) -> Any:
        return simulate(self.bound, self.bound.usable(params), self.data.in_memory(), rng)

    def with_data(self, simulated: Any) -> OnRows:
        return likelihood_on(self.bound, read_new(self.bound.schema, simulated), self.request)

    def solve(self, rng: np.random.Generator, near: Peak | None = None) -> Peak:
        return (
            self.search(*self.request, rng, QUIET) if near is None else self.solve_near(near, rng)
        )

    def refit(
        self, data: Any, weights: Any, rng: np.random.Generator, runner: Runner
    ) -> tuple[OnRows, Peak]:
        if weights is None and self.weights_name and has_column(data, self.weights_name):
            weights = self.weights_name
        with own_cores():
            rows = read_again(self.bound.schema, data, weights).guarded()
            likelihood, peak = solve_bound(self.bound, rows, self.request, rng, runner)
        likelihood.weights_name = weights if isinstance(weights, str) else self.weights_name
        return likelihood, peak

    def _distinct(self) -> Data:
        return self.data


class _ClosedOnRows(OnRows, ClosedForm):
    def __init__(self, bound: BoundFamily, data: Data, request: Request) -> None:
        ClosedForm.__init__(self, bound, summarise(bound.density, data)[None])
        self._data, self.request = data, request


class _IterativeOnRows(OnRows, Iterative):
    def __init__(self, bound: BoundFamily, data: Data, request: Request) -> None:
        Iterative.__init__(self, bound, data.folded())
        self._data, self.request = data, request

    def _distinct(self) -> Data:
        self.rows.verify()
        return self.rows


def likelihood_on(bound: BoundFamily, data: Data, request: Request = (None, None)) -> OnRows:
    """Return the likelihood of checked rows, which must be `guarded` if the user may edit them."""
    closed = (
        bound.n_components == 1
        and bound.density.sufficient
        and not needs_filling(bound.density, data)
    )
    return (_ClosedOnRows if closed else _IterativeOnRows)(bound, data, request)


def solve_bound(
    bound: BoundFamily, rows: Data, request: Request, rng: np.random.Generator, runner: Runner
) -> tuple[OnRows, Peak]:
    """Find the maximum on checked rows, of which each component needs a distinct one."""
    if request[0] is not None and bound.n_components == 1:
        given_start(
            bound, rows, request[0]
        )  # A formula needs no start, but a wrong one is refused.
    count = bound.n_components
    distinct = rows.count_distinct(count) if count > 1 else 1
    # One roll of a die tells nothing of the dice, however many: that is a verdict to give.
    if distinct < count and (
        count > rows.n_obs or not is_single_draw(bound, rows.sample(4096, np.random.default_rng(0)))
    ):
        raise InputError(
            f"{bound.family!r} has {count} components, but the data has only {distinct} "
            f"distinct row{'s' * (distinct > 1)}. Use fewer components."
        )
    likelihood = likelihood_on(bound, rows, request)
    return likelihood, likelihood.search(*request, rng, runner)
