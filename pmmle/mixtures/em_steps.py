"""EM as the lecture has it, one step at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from pmmle.core.arguments import whole_number
from pmmle.core.arrays import Values, quietly
from pmmle.core.errors import FitError, InputError
from pmmle.data import Data, read
from pmmle.families.densities.passes import total_constant
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.em.first import given_start
from pmmle.mixtures.em.step import plain_steps
from pmmle.mixtures.mixture import Mixture


@dataclass(frozen=True, repr=False)
class Step:
    """One point on EM's path.

    Attributes
    ----------
    iteration : int
        The number of M steps taken: 0 at the start.
    params : dict of arrays
        By name, with the components in the order of `initvals`.
    loglik : float
        The log-likelihood of `params`.
    """

    iteration: int
    params: Values
    loglik: float
    _bound: BoundFamily
    _data: Data

    @cached_property
    def responsibilities(self) -> Any:
        """The E step at `params`: each row's probability of each component."""
        self._data.verify()
        return self._bound.row_responsibilities(self._bound.adopt(self.params), self._data)

    def __repr__(self) -> str:
        return f"Step(iteration={self.iteration}, loglik={self.loglik:.6f}, params={self.params})"


def em_steps(
    mixture: Mixture,
    data: Any,
    initvals: Mapping[str, Any],
    *,
    weights: Any = None,
    max_steps: int = 1000,
) -> Iterator[Step]:
    """Take plain E and M steps, with no acceleration, restarts or reordering.

    Parameters
    ----------
    mixture : Mixture
    data : array or table
    initvals : dict
        The start, by parameter name, with one entry for each component. Weights left out are
        equal, and other parameters left out are those of a single component.
    weights : array or column name, optional
        Frequencies.
    max_steps : int
        The steps end here, or earlier if they no longer change anything or a component collapses.

    Yields
    ------
    Step
        The start, and then the result of each M step: `iteration`, `params`, `loglik`, and the
        `responsibilities` that the next M step uses.

    Examples
    --------
    >>> import pmmle
    >>> coins = pmmle.Mixture(pmmle.Binomial(10), 2)
    >>> start, first, *rest = pmmle.em_steps(coins, [5, 9, 8, 4, 7], {"p": [0.6, 0.5]})
    >>> first.params["p"].round(2).tolist()
    [0.71, 0.58]
    """
    if not isinstance(mixture, Mixture):
        raise InputError(f"em_steps needs a pmmle.Mixture, not {mixture!r:.80}.")
    whole_number("max_steps", max_steps, 0)
    rows = read(mixture, data, weights).guarded()
    bound = BoundFamily.of(mixture, rows.schema)
    return _steps(bound, rows, quietly(given_start)(bound, rows, initvals), max_steps)


def _steps(bound: BoundFamily, data: Data, start: Values, max_steps: int) -> Iterator[Step]:
    constant, last = total_constant(bound.density, data), start
    for iteration, (params, step) in enumerate(
        islice(plain_steps(bound, data, start), max_steps + 1)
    ):
        data.verify()
        if iteration > 1 and all(np.allclose(params[n], last[n], 1e-14, 1e-300) for n in params):
            return
        if bound.is_degenerate(params):
            yield Step(iteration, bound.publish(params), np.inf, bound, data)
            return
        if not np.isfinite(step.loglik):
            raise FitError("Some row is impossible in every component. Move initvals off 0 and 1.")
        yield Step(iteration, bound.publish(params), float(step.loglik) + constant, bound, data)
        last = params
