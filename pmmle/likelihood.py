"""The one interface that inference sees. PyMC models and families both supply it."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pmmle.errors import InputError

type Array = NDArray[Any]
type Values = dict[str, Array]

DEFAULT_SEED = 0

# A log or logit this far out is 4e-18 from its edge: it stands for an exact 0 or 1.
EDGE = 40.0

OK, FIXED, BOUNDARY = "ok", "fixed", "boundary"
UNIDENTIFIED, UNBOUNDED, UNCONVERGED = "unidentified", "unbounded", "unconverged"
STATUS_DTYPE = np.dtype(f"U{len(UNIDENTIFIED)}")


def unwrapped(angles: Array, centre: Array, turn: Array | float) -> Array:
    """Move angles to within half a `turn` of `centre`."""
    return np.asarray(centre + (angles - centre + turn / 2) % turn - turn / 2)


@dataclass(frozen=True)
class Variable:
    """A named quantity on its natural scale.

    Attributes
    ----------
    coords : mapping
        The labels along each dim, in the order of the axes.
    role : str
        ``"derived"`` is a function of the parameters. ``"per_row"`` is one too, with as many
        values as the data, so tables leave it out unless asked.
    is_integer : bool
        Whether it is whole in results, though real in the coordinates.
    turn : float
        For an angle, the length of a full turn, such as 2π or 360. Otherwise infinite.
    """

    name: str
    coords: Mapping[str, Sequence[Hashable]] = field(default_factory=dict)
    role: Literal["parameter", "derived", "per_row"] = "parameter"
    is_integer: bool = False
    turn: float = np.inf

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(labels) for labels in self.coords.values())

    def labels(self) -> list[str]:
        """Label each element as ArviZ does: ``mu``, ``b[age]``, ``cov[x, y]``."""
        if not self.coords:
            return [self.name]
        cells = itertools.product(*self.coords.values())
        return [f"{self.name}[{', '.join(map(str, cell))}]" for cell in cells]


@dataclass(frozen=True)
class Space:
    """The constraints behind a flat vector whose coordinates each range over all reals.

    Every edge of the parameter space is one coordinate at infinity.

    Attributes
    ----------
    floor, ceiling : boolean arrays
        Where minus, or plus, infinity is such an edge: a log has a floor, a logit has both.
    simplexes : integer arrays
        Each row of each array lists the coordinates of one simplex, its softmax. All K elements
        have a coordinate, so that each can reach 0 alone; one of them is redundant.
    """

    floor: Array
    ceiling: Array
    simplexes: tuple[Array, ...] = ()

    @property
    def size(self) -> int:
        return len(self.floor)

    @property
    def dimension(self) -> int:
        return self.size - sum(len(rows) for rows in self.simplexes)

    @cached_property
    def bounded(self) -> Array:
        """Mask the logs and logits."""
        return self.floor | self.ceiling

    @cached_property
    def scales(self) -> Array:
        """Mask the logs of quantities that may grow without limit."""
        mask = self.floor & ~self.ceiling
        for rows in self.simplexes:
            mask[rows] = False
        return mask

    def closed(self, ways: Array) -> Array:
        """Mask the coordinates that end at an edge when they move with the signs of `ways`."""
        return (self.floor & (ways < 0)) | (self.ceiling & (ways > 0))

    def movable(self, x: Array) -> Array:
        """Mask out each simplex's largest coordinate, which never needs to move."""
        mask = np.ones(self.size, dtype=bool)
        for rows in self.simplexes:
            mask[rows[np.arange(len(rows)), x[rows].argmax(axis=1)]] = False
        return mask


@dataclass(frozen=True)
class Start:
    """Where one start ended. The outcomes are listed in ``docs/verdicts.md``."""

    loglik: float
    iterations: int
    outcome: str


@dataclass(frozen=True)
class Peak:
    """The best point that a solver found.

    Attributes
    ----------
    params : dict of arrays
        Every variable on its natural scale, exactly on a boundary where it lies on one.
    path : array, optional
        The log-likelihood at each iteration of the winning run.
    shape : optional
        What the generic maximiser measured at the point, so that it is not measured again.
    rivals : tuple of arrays
        The coordinates of other peaks that are nearly as high.
    settled : bool
        False if new peaks were still appearing when the search ended.
    notes : tuple of str
        What else the search learned, for every display of the fit.
    """

    params: Values
    loglik: float
    starts: tuple[Start, ...] = ()
    path: Array | None = None
    shape: Any = None
    rivals: tuple[Array, ...] = ()
    settled: bool = True
    notes: tuple[str, ...] = ()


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


class Objective(ABC):
    """A smooth function of a flat vector, to be maximised. It is only called at finite points."""

    space: Space

    @abstractmethod
    def value(self, x: Array) -> float:
        """Return the log-likelihood; minus infinity or NaN where `x` is impossible."""

    @abstractmethod
    def gradient(self, x: Array) -> tuple[float, Array]:
        """Return the log-likelihood and its gradient."""

    def information(self, x: Array, directions: Array) -> Array | None:
        """Return minus the Hessian times `directions` (size × k); None has it differenced."""
        return None


class Likelihood(Objective):
    """A model together with its data. It is immutable and can be pickled."""

    variables: tuple[Variable, ...]
    n_obs: float

    #: What was fitted, in a few words, and remarks that every display of the fit repeats.
    title: str
    notes: tuple[str, ...] = ()

    #: The relative error of the gradient: rounding, unless it rests on differences.
    gradient_error: float = 1e-11

    #: The hidden variables that were summed or integrated out, and the potentials counted.
    hidden: tuple[str, ...] = ()
    potentials: tuple[str, ...] = ()

    @abstractmethod
    def natural(self, x: Array) -> Values:
        """Map coordinates to every variable. An infinite coordinate gives its edge exactly."""

    @abstractmethod
    def coordinates(self, params: Values) -> Array:
        """Invert `natural`. The result is finite: a value on an edge lies `EDGE` or more out."""

    @abstractmethod
    def tangents(self, x: Array, directions: Array) -> Values:
        """Differentiate `natural` along `directions` (size × k); the last axis has length k."""

    @abstractmethod
    def score_products(self, x: Array, directions: Array) -> Array:
        """Sum over rows the outer products of their scores along `directions` (k × k)."""

    @abstractmethod
    def solve(self, rng: np.random.Generator, near: Peak | None = None) -> Peak:
        """Search as the fit itself did, or climb from `near`, and keep its order of components."""

    @abstractmethod
    def simulate(self, params: Values, rng: np.random.Generator) -> Any:
        """Draw a data set like the observed one, in the form that users get."""

    @abstractmethod
    def with_data(self, simulated: Any) -> Likelihood:
        """Return the same model on what `simulate` drew, here or in a model of the same data."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Digest the observed values, so that fits of different data can be told apart.

        Several digests, from coarse to fine, are joined by slashes.
        """

    def checksum(self) -> float | None:
        """Sum the squares of the observed numbers, which a family and a model can both do."""
        return None

    def element(self, x: Array, name: str, index: int) -> tuple[float, Array]:
        """Return one element of a variable, by its flat index, and that element's gradient."""
        slopes = self.tangents(x, np.eye(len(x)))[name].reshape(-1, len(x))
        return float(self.natural(x)[name].flat[index]), slopes[index]

    def constants(self) -> Values:
        """Mask, by variable, the elements that are held fixed."""
        return {}

    def known_verdict(self, peak: Peak) -> Verdict | None:
        """Return the verdict where formulas give it, which spares a Hessian."""
        return None

    def known_dimension(self) -> int | None:
        """Return the number of parameters where theory gives it, which spares a rank."""
        return None

    def cautions(self, peak: Peak, verdict: Verdict) -> list[str]:
        """Return sentences particular to this model, to end the fit's warning or to raise one."""
        return []

    def cancellation(self, x: Array) -> float:
        """Return the error in the log-likelihood where huge gamma functions should cancel."""
        return 0.0

    def is_edge_of_data(self, beyond: Array) -> bool:
        """Say whether impossible coordinates are so because of some rows, not of a constraint."""
        return False

    def has_inside(self, null: Likelihood) -> bool:
        """Say whether `null` lies in this model's regular interior, as chi-squared requires."""
        return True

    def criteria(self, peak: Peak, n_params: int) -> dict[str, float]:
        """Return further measures of fit: ``icl``, ``entropy``, ``g2``, ``chi2``, ``df_resid``."""
        return {}

    def hidden_estimates(self, peak: Peak) -> list[tuple[Variable, Array]]:
        """Return the posterior probabilities or conditional modes of the hidden variables."""
        return []

    def logpdf(self, params: Values, data: Any) -> Array:
        """Return the log density of each new row."""
        raise InputError(
            "logpdf needs the fit of a family. For a PyMC model, use pm.set_data and "
            "pm.compute_log_likelihood on fit.to_datatree()."
        )

    def memberships(self, params: Values, data: Any) -> Array:
        """Return each new row's probability of belonging to each component."""
        raise InputError(
            "predict and predict_proba need the fit of a pmmle.Mixture. For the hidden variables "
            "of a PyMC model, see fit.latent."
        )
