"""A fit that was read from a file. It has its results, but neither the data nor a PyMC model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.variables import Variable
from pmmle.core.verdict import Verdict
from pmmle.inference.estimate import Estimate
from pmmle.inference.likelihood import Likelihood, Peak
from pmmle.mixtures.bound import BoundFamily


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise InputError(
        "This needs the data, and a saved fit holds only results: its tables, and the intervals "
        "and profiles computed before it was saved. Fit the model again for anything further; "
        "confint(method='wald') needs no data."
    )


@dataclass(frozen=True, eq=False)
class SavedLikelihood(Likelihood):
    """What the likelihood said when the fit was saved. None marks what was too large to keep."""

    variables: tuple[Variable, ...]
    title: str
    n_obs: float
    dimension: int
    digest: str | None
    measures: dict[str, float]
    warnings: list[str]
    latent: list[tuple[Variable, Array]] | None
    bound: BoundFamily | None
    notes: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    potentials: tuple[str, ...] = ()

    value = gradient = natural = coordinates = tangents = score_products = _refuse
    solve = simulate = with_data = _refuse
    space = property(_refuse)

    def known_dimension(self) -> int:
        return self.dimension

    def fingerprint(self) -> str:
        return self.digest or _refuse()

    def criteria(self, peak: Peak, n_params: int | None = None) -> dict[str, float]:
        return dict(self.measures)

    def cautions(self, peak: Peak, verdict: Verdict) -> list[str]:
        return list(self.warnings)

    def hidden_estimates(self, peak: Peak) -> list[tuple[Variable, Array]]:
        return _refuse() if self.latent is None else self.latent

    def has_inside(self, null: Likelihood) -> bool:
        counts = (getattr(getattr(x, "bound", None), "n_components", 1) for x in (self, null))
        return len(set(counts)) == 1 and self.hidden == null.hidden

    def logpdf(self, params: Values, data: Any) -> Any:
        return self.bound.logpdf(params, data) if self.bound else super().logpdf(params, data)

    def memberships(self, params: Values, data: Any) -> Any:
        if self.bound is None:
            return super().memberships(params, data)
        return self.bound.memberships(params, data)


def restored(
    likelihood: SavedLikelihood, peak: Peak, verdict: Verdict, finite_top: bool, advice: str | None
) -> Estimate:
    """Return the estimate with its verdict in place, so that its warning is not issued again."""
    estimate = Estimate(likelihood, peak)
    vars(estimate).update(verdict=verdict, has_finite_top=finite_top)
    if advice is not None:  # Without it, the words follow from the statuses.
        vars(estimate)["advice"] = advice
    return estimate
