"""A family on known columns: all that EM, inference, the classifier and PyMC ask of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.data import Block, Scorer
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import Moments, Statistics
from pmmle.families.priors.prior import Prior
from pmmle.families.priors.weak import WeakPrior

#: Passes over the rows again, with the same weights, for their statistics at other parameters.
type Revisit = Callable[[Values], Any]
#: A PyTensor variable. PyTensor ships no usable types.
type Symbolic = Any


class Density[S: Statistics](ABC):
    """The distribution of one component on known columns and levels.

    Parameters are a dict of arrays by name, known ones included. Parameters, statistics and row
    weights share any number of leading axes, of which the last holds components or classes.
    Callers silence NumPy's floating-point warnings.

    Attributes
    ----------
    width : int
        The number of columns.
    discrete, joint : bool
        Whether any column is discrete, and whether the columns depend on one another.
    sufficient : bool
        Whether the statistics of complete rows give the likelihood at any parameters. If not, they
        hold only at the parameters at which they were taken.
    fills_gaps : bool
        Whether missing cells are filled in by their expectations, which then takes EM.
    least_rows : int
        The fewest rows in a block that repay the cost of merging its statistics.
    few_rows : int
        A component of fewer rows may be a spike.
    pymc_name : str
        PyMC's distribution with the same parameters.
    limit : str
        What it means, and what to do, if a shape is at its limit of infinity.
    """

    parameters: tuple[Parameter, ...]
    width: int
    pymc_name: str
    limit = ""
    discrete = sufficient = True
    joint = fills_gaps = False
    least_rows, few_rows = 1, 5

    # The likelihood

    @abstractmethod
    def scorer(self, params: Values) -> Scorer:
        """Return a function from a block to its log densities, less `log_constant`."""

    def log_constant(self, block: Block) -> Array | float:
        """Return the part of each row's log density that no parameter enters."""
        return 0.0

    @abstractmethod
    def statistics(self, block: Block, weights: Array, params: Values | None = None) -> S:
        """Summarise the rows under `weights` (... × rows), which replace the block's own.

        Statistics that depend on `params` are, without them, only good for a start.
        """

    @abstractmethod
    def loglik(self, stats: S, params: Values) -> Array:
        """Return what `scorer` sums to over the rows behind `stats`."""

    @abstractmethod
    def gradient(self, stats: S, params: Values) -> Values:
        """Differentiate `loglik` by each parameter's free coordinates."""

    @abstractmethod
    def information(self, stats: S, params: Values) -> Array:
        """Return minus the Hessian for one component, were nothing hidden within a row."""

    def observed_information(self, block: Block, weights: Array, params: Values) -> Array:
        """Return minus the Hessian of the weighted rows' log density, for one component."""
        return self.information(self.statistics(block, weights, params), params)

    @abstractmethod
    def scores(self, block: Block, params: Values) -> Array:
        """Return each row's gradient for one component (rows × all free coordinates)."""

    @abstractmethod
    def draw(self, params: Values, like: Block, rng: np.random.Generator) -> Any:
        """Draw as many rows as `like` has from one component, in a block's encoding."""

    # Its maximum

    @abstractmethod
    def estimate(
        self, stats: S, shared: Collection[str] = (), current: Values | None = None
    ) -> Values:
        """Maximise the likelihood, or give a start if `stats` do not suffice; NaN without rows.

        Those in `shared` are equal across components. Where that has no formula, improve `current`.
        """

    def m_step(
        self, stats: S, shared: Collection[str], current: Values, revisit: Revisit
    ) -> Values:
        """Improve on `current`, at which `stats` were taken."""
        return self.estimate(stats, shared, current)

    def starts(self, stats: S) -> list[Values]:
        """Return starts for a single component, enough to find its highest peak."""
        return [self.estimate(stats)]

    def standard_errors(self, stats: S, params: Values, shared: Collection[str]) -> Values | None:
        """Return the standard errors at the maximum, given the labels, if a formula gives them."""
        return None

    def deviances(self, stats: S, params: Values, others: Values) -> Values | None:
        """Return each element's profile deviance at `others`, if a formula gives it.

        `params` is the maximum for one component. Outside the domain it is NaN or negative.
        """
        return None

    def units(self, params: Values) -> Values:
        """Return the change in each parameter's roots that is large for one row, if not 1."""
        return {}

    def embed(self, block: Block, rng: np.random.Generator) -> Array:
        """Place the rows (rows × features) so that distance suggests a first clustering."""
        if block.sparse:
            return project(block.filled, rng)
        seen = 1.0 if block.seen is None else block.seen
        weights = block.weights[:, None] * seen
        total = weights.sum(axis=0) + 1e-300
        centred = (block.filled - (weights * block.filled).sum(axis=0) / total) * seen
        spread = np.sqrt((weights * centred**2).sum(axis=0) / total)
        return np.asarray(centred / np.where(spread > 0, spread, 1.0))

    # What can go wrong

    def states(self, like: Block, n_components: int, varying: Collection[str]) -> list[float]:
        """Count the outcomes of each independent piece of a row, to judge identifiability.

        A piece that alone identifies the components counts as infinite. Only the parameters
        in `varying` differ between the components.
        """
        return [np.inf]

    def outcomes(self) -> list[int] | None:
        """Count the values that each column can take, if they are finitely many."""
        return None

    def centre_and_spread(self, params: Values) -> tuple[Array, Array] | None:
        """Return each continuous column's mean and standard deviation, or what stands for them."""
        return None

    def relative_variances(self, params: Values, w: Array) -> Array | None:
        """Return each component's variances, along its axes, as shares of the average ones."""
        if (both := self.centre_and_spread(params)) is None:
            return None
        return np.asarray(both[1] ** 2 / (w[..., None] * both[1] ** 2).sum(axis=-2, keepdims=True))

    # Smoothing, for the classifier. See ``docs/classifiers.md``.

    def sizes(self, stats: S, columns: Moments | None) -> Array | None:
        """Return what each continuous column is smoothed towards; 0 if it never varies.

        `columns` holds the moments of the observed cells, if the gaps in `stats` were filled.
        """
        return None

    def smoothed(self, stats: S, amount: float, sizes: Array | None) -> S:
        """Return the statistics by class with some smoothing."""
        return stats

    def smoothed_estimate(
        self,
        stats: S,
        amount: float,
        sizes: Array | None,
        shared: Collection[str],
        fitted: Values | None,
    ) -> Values:
        """Return the smoothed estimates. `fitted` is the maximum, if it took EM to find."""
        return self.estimate(self.smoothed(stats, amount, sizes), shared, fitted)

    def discriminant(
        self, params: Values, stats: S, amount: float, shared: Collection[str]
    ) -> Scorer:
        """Score rows under those estimates, up to a term that all classes share."""
        return self.scorer(params)

    def carried(self, stats: S, source: Any) -> S:
        """Return statistics of the density `source`, which had fewer levels, as this one's."""
        return stats

    # Bayes. PyMC is imported only here, when it is asked for.

    def prior(self, stats: S, shared: frozenset[str], narrowest: bool) -> Prior:
        """Return the default prior, which takes its units from the components' statistics.

        A spread is set by the `narrowest` component, or else by all of them pooled.
        """
        estimate = self.estimate(stats)
        return WeakPrior.around(self, shared, estimate, self.units(estimate))

    def pymc_distribution(self, given: dict[str, Symbolic], cells: Array) -> Symbolic:
        """Return PyMC's class for complete `cells`, bound to the parameters as users see them."""
        import pymc as pm

        return partial(getattr(pm, self.pymc_name).dist, **given)

    @abstractmethod
    def pymc_logp(self, x: Symbolic, seen: Array | None, params: dict[str, Symbolic]) -> Symbolic:
        """Return the log densities (components × rows) of rows whose missing cells hold 0."""

    # Its pieces

    @property
    def parts(self) -> tuple[Part, ...]:
        """The groups of columns, of which only an `Independent` has several."""
        return (Part(np.arange(self.width), self, self.parameters),)

    def by_part(self, stats: S) -> Iterator[tuple[Part, Any]]:
        """Pair each of the `parts` with its statistics."""
        return zip(self.parts, [stats], strict=True)

    def select(self, columns: Array) -> Self:
        """Return the density of some continuous columns, which is built from its parameters."""
        return type(self)(*(each.select(columns) for each in self.parameters))

    def with_known(self, lead: tuple[int, ...], **estimates: Array) -> Values:
        """Put known values in place of their estimates, and give all the leading axes `lead`."""
        values = {}
        for parameter in self.parameters:
            value = estimates[parameter.name] if parameter.known is None else parameter.known
            shape = (*lead, *parameter.domain.shape)
            values[parameter.name] = (
                value if value.shape == shape else np.broadcast_to(value, shape)
            )
        return values


class Part(NamedTuple):
    """Some columns, their density, and its parameters under the names that they have outside."""

    columns: Array
    density: Density[Any]
    parameters: tuple[Parameter, ...]

    def inner(self, params: Any) -> Any:
        """Pick this part's values, under the names that its density knows."""
        return (
            None if params is None else {each.kind: params[each.name] for each in self.parameters}
        )

    def outer(self, values: Values) -> Values:
        """Invert `inner`."""
        return {each.name: values[each.kind] for each in self.parameters if each.kind in values}

    def kinds(self, names: Collection[str]) -> frozenset[str]:
        """Pick this part's parameters from `names`, and name them as its density does."""
        return frozenset(each.kind for each in self.parameters if each.name in names)


class Paddable[S: Statistics](Density[S]):
    """A density that is smoothed by adding noise to each cell, which EM can do at every step."""

    @abstractmethod
    def padded(self, stats: S, extra: Array, divisor: float = 1.0) -> S:
        """Add to each column's sum of squares, or of waits, and then divide."""

    def smoothed(self, stats: Any, amount: float, sizes: Array | None) -> S:
        if sizes is None or not amount:
            return stats  # type: ignore[no-any-return]
        return self.padded(stats, amount * sizes * stats.count, 1 + amount)


def over_seen(by_column: Symbolic, seen: Array | None) -> Symbolic:
    """Sum a term of each component and column over each row's observed cells."""
    return by_column.sum(axis=-1, keepdims=True) if seen is None else by_column @ seen.T


def finite_log(value: Symbolic) -> Symbolic:
    """Take a logarithm that stays finite at 0, so that a count of 0 times it is 0."""
    import pytensor.tensor as pt

    return pt.log(pt.maximum(value, np.finfo(float).tiny))


def project(features: Any, rng: np.random.Generator, size: int = 128) -> Array:
    """Return sparse features densely; if they are many, by a projection that keeps distances."""
    from scipy.sparse import csr_array

    width = features.shape[1]
    if width > size:
        signs, targets = rng.choice([-1.0, 1.0], width), rng.integers(size, size=width)
        features = features @ csr_array((signs, targets, np.arange(width + 1)), (width, size))
    return np.asarray(features.toarray())
