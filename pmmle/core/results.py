"""What a fit shows and saves, whether it is live or was loaded from a file."""

from dataclasses import dataclass
from typing import Any, Protocol

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.core.variables import Labelled, Variable
from pmmle.core.verdict import Verdict

#: By name, digests of the observed data. A name may allow several.
type Fingerprint = dict[str, list[str]]


class Predictor(Protocol):
    """A density with a formula, which needs no data to score new rows."""

    def logpdf(self, params: Values, data: Any) -> Any:
        """Return the log density of each new row."""

    def responsibilities(self, params: Values, data: Any) -> Any:
        """Return each new row's probability of belonging to each component."""


@dataclass(frozen=True)
class Start:
    """Where one start ended. The outcomes are listed in ``docs/verdicts.md``."""

    loglik: float
    iterations: int
    outcome: str


@dataclass(eq=False, repr=False)
class Results:
    """The plain results of a fit. A live fit computes the last eight when first asked for.

    Attributes
    ----------
    advice : str
        What the user must know about the fit, or nothing when it is sound.
    path : array, optional
        The log-likelihood at each iteration of the winning run.
    restriction : tuple of float
        For REML, numbers that identify the fixed part of the model.
    fingerprint, latent, latent_se : optional
        None where a file could not keep them.
    """

    title: str
    variables: tuple[Variable, ...]
    n_obs: float
    params: Values
    loglik: float
    starts: tuple[Start, ...]
    path: Array | None
    notes: tuple[str, ...]
    hidden: tuple[str, ...]
    potentials: tuple[str, ...]
    restriction: tuple[float, ...]
    predictor: Predictor | None
    verdict: Verdict
    advice: str
    se: Values
    n_params: int
    criteria: dict[str, float]
    fingerprint: Fingerprint | None
    latent: Labelled | None
    latent_se: Labelled | None


def kept[T](value: T | None) -> T:
    """Return a part of a fit, or refuse because the fit was loaded without it."""
    if value is None:
        raise InputError(
            "This needs the data, and a saved fit holds only results: its tables, and the "
            "intervals and profiles computed before it was saved. Fit the model again for anything "
            "further; confint(method='wald') needs no data."
        )
    return value
