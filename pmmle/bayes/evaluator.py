"""A PyMC model as plain functions of arrays, for the few calls before and after sampling."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import ancestors

from pmmle.core.arrays import Array, Values
from pmmle.graph.backend.compiling import model_function


def free_behind(model: pm.Model, variables: Sequence[Any], stop: Sequence[Any] = ()) -> list[str]:
    """Name the free variables that `variables` depend on, by paths that do not cross `stop`."""
    free = set(model.free_RVs)
    return [variable.name for variable in ancestors(variables, stop) if variable in free]


class Evaluator:
    """Moves between *values*, on the natural scale, and *points*, on the sampler's scale.

    Parameters
    ----------
    priors : names
        The free variables and potentials whose densities make up the prior. The others, hidden
        variables among them, belong to the likelihood.
    """

    def __init__(self, model: pm.Model, priors: Collection[str]) -> None:
        self.model = model
        terms = [*model.basic_RVs, *model.potentials]
        self._prior_terms = [term for term in terms if term.name in priors]
        self._other_terms = [term for term in terms if term.name not in priors]

    def point(self, values: Values) -> Values:
        names = [self.model.rvs_to_values[rv].name for rv in self.model.free_RVs]
        return dict(zip(names, self._forward(values), strict=True))

    def values(self, point: Values) -> Values:
        names = [rv.name for rv in self.model.free_RVs]
        return dict(zip(names, self._backward(point), strict=True))

    def allows(self, values: Values) -> bool:
        """Say whether `values` meet the constraints that only transforms impose, such as order."""
        again = self.values(self.point(values))
        return all(np.allclose(again[name], values[name], rtol=1e-6, atol=0) for name in again)

    def log_prior(self, values: Values) -> float:
        return float(self._log_prior(self.point(values))[0])

    def log_likelihood(self, values: Values) -> float:
        return float(self._log_likelihood(self.point(values))[0])

    def pointwise(self, values: Values) -> list[Array]:
        """Return the log density of each row, for every term of `row_terms`."""
        return self._pointwise(self.point(values))

    @property
    def row_terms(self) -> list[Any]:
        return [term for term in self._other_terms if term not in self.model.free_RVs]

    @cached_property
    def _forward(self) -> Callable[[Values], list[Array]]:
        transforms = self.model.rvs_to_transforms
        return model_function(
            self.model.free_RVs,
            [
                rv if transforms[rv] is None else transforms[rv].forward(rv, *rv.owner.inputs)
                for rv in self.model.free_RVs
            ],
        )

    @cached_property
    def _backward(self) -> Callable[[Values], list[Array]]:
        return self._of_point(self.model.replace_rvs_by_values(self.model.free_RVs))

    @cached_property
    def _log_prior(self) -> Callable[[Values], list[Array]]:
        return self._total(self._prior_terms)

    @cached_property
    def _log_likelihood(self) -> Callable[[Values], list[Array]]:
        return self._total(self._other_terms)

    @cached_property
    def _pointwise(self) -> Callable[[Values], list[Array]]:
        return self._of_point(self.model.logp(self.row_terms, sum=False))

    def _total(self, terms: list[Any]) -> Callable[[Values], list[Array]]:
        return self._of_point([self.model.logp(terms, jacobian=False) if terms else pt.zeros(())])

    def _of_point(self, outputs: Sequence[Any]) -> Callable[[Values], list[Array]]:
        return model_function(self.model.value_vars, outputs)
