"""A family on known columns: all that EM, inference and the classifier ask of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.data import Block
from pmmle.families.base.parameter import Parameter
from pmmle.families.base.statistics import Statistics

type Scorer = Callable[[Block], Array]


class Density[S: Statistics](ABC):
    """A family on known columns and levels: `statistics`, `estimate` and `scorer`.

    Parameters are a dict of arrays by name, known ones included. Parameters, statistics and row
    weights share any number of leading axes, of which the last holds components or classes.
    Callers silence NumPy's floating-point warnings.

    Attributes
    ----------
    discrete : bool
        Whether any column is discrete.
    fills_gaps : bool
        Whether missing cells make `statistics` depend on the parameters, so that EM is needed.
    least_rows : int
        The fewest rows in a block that repay the cost of merging its statistics.
    few_rows : int
        A component of fewer rows may be one of the `spikes`.
    """

    parameters: tuple[Parameter, ...]
    discrete = True
    fills_gaps = False
    least_rows = 1
    few_rows = 0

    @abstractmethod
    def statistics(self, block: Block, weights: Array, params: Values | None = None) -> S:
        """Summarise the rows under `weights` (... × rows), which replace the block's own.

        Without `params`, a density that `fills_gaps` fills them roughly, which is only a start.
        """

    @abstractmethod
    def estimate(
        self, stats: S, shared: Collection[str] = (), current: Values | None = None
    ) -> Values:
        """Maximise the likelihood; NaN where no row has weight.

        Those in `shared` are equal across components. Where that has no formula, improve `current`.
        """

    @abstractmethod
    def scorer(self, params: Values) -> Scorer:
        """Return a function from a block to its log densities (... × rows), less `log_constant`."""

    def log_constant(self, block: Block) -> Array | float:
        """Return the part of each row's log density that no parameter enters."""
        return 0.0

    @abstractmethod
    def loglik(self, stats: S, params: Values) -> Array:
        """Return what `scorer` sums to over the rows behind `stats`."""

    @abstractmethod
    def gradient(self, stats: S, params: Values) -> Values:
        """Differentiate `loglik` by each parameter's free coordinates."""

    @abstractmethod
    def information(self, stats: S, params: Values) -> Array:
        """Return minus the Hessian of `loglik` for one component, over all free coordinates."""

    def lost_information(self, block: Block, weights: Array, params: Values) -> Array:
        """Return what `information` overstates because `statistics` filled these rows' gaps."""
        return np.zeros((sum(each.domain.size for each in self.parameters),) * 2)

    @abstractmethod
    def scores(self, block: Block, params: Values) -> Array:
        """Return each row's gradient for one component (rows × all free coordinates)."""

    @abstractmethod
    def standard_errors(self, stats: S, params: Values) -> Values:
        """Return the standard errors of the closed form, given its estimates."""

    @abstractmethod
    def draw(self, params: Values, like: Block, rng: np.random.Generator) -> Any:
        """Draw as many rows as `like` has from one component, in a block's encoding."""

    def states(self, like: Block, n_components: int, varying: Collection[str]) -> list[float]:
        """Count the outcomes of each independent piece of a row, to judge identifiability.

        A piece that alone identifies the components counts as infinite. Only the parameters
        in `varying` differ between the components.
        """
        return [np.inf]

    def outcomes(self) -> list[int] | None:
        """Count the values that each column can take, if they are finitely many."""
        return None

    def units(self, params: Values) -> Values:
        """Return the change in each parameter's roots that is large for one row, if not 1."""
        return {}

    def spikes(self, params: Values, counts: Array) -> Array | float:
        """Return the log-likelihood that components of few rows owe to being far thinner than most.

        Any sample has a few rows that nearly coincide, or nearly lie in a plane, by chance.
        """
        return 0.0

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

    def filled_columns(self) -> Array | None:
        """Return the columns that `fills_gaps` is about, if they are not all."""
        return None

    def carried(self, stats: S, source: Any) -> S:
        """Return statistics of the density `source`, which had fewer levels, as this one's."""
        return stats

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


def project(features: Any, rng: np.random.Generator, size: int = 128) -> Array:
    """Return sparse features densely; if they are many, by a projection that keeps distances."""
    from scipy.sparse import csr_array

    width = features.shape[1]
    if width > size:
        signs, targets = rng.choice([-1.0, 1.0], width), rng.integers(size, size=width)
        features = features @ csr_array((signs, targets, np.arange(width + 1)), (width, size))
    return np.asarray(features.toarray())
