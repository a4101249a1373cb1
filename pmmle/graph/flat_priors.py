"""A model with flat priors: the textbook route from MAP to maximum likelihood."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import Continuous
from pymc.distributions import transforms as tr
from pytensor.graph import graph_replace
from pytensor.tensor.random.op import RandomVariable

from pmmle.graph.backend.models import (
    add_potential,
    distribution_in,
    free_variable,
    graph_of,
    initial_values,
    model_of,
    replace_in,
    snapshot,
)
from pmmle.graph.backend.tensors import Tensor, depends_on, is_constant, is_discrete, like
from pmmle.graph.from_bambi import pymc_model
from pmmle.graph.reading.roles import assign_roles
from pmmle.graph.reading.supports import PriorSupport, supports_in
from pmmle.graph.reading.walks import has_first_prior, with_flat_first

# A whole number with no bound is uniform up to this far from 0.
_LARGEST_WHOLE = 2**31


class _FlatRV(RandomVariable):  # type: ignore[misc]
    name = "flat_between"
    signature = "(),(),()->()"
    dtype = "floatX"
    _print_name = ("Flat", "\\operatorname{Flat}")

    @classmethod
    def rng_fn(cls, *args: Any) -> None:
        raise NotImplementedError("A flat prior cannot be sampled from.")


class _Flat(Continuous):  # type: ignore[misc]
    """A density of 1 between two bounds, which may be infinite, with a point to start from."""

    rv_op = _FlatRV()

    @staticmethod
    def support_point(
        rv: Tensor, size: Tensor, lower: Tensor, upper: Tensor, start: Tensor
    ) -> Tensor:
        low = pt.switch(pt.isinf(lower), pt.switch(pt.isinf(upper), 0.0, upper - 2), lower)
        inside = (low + pt.switch(pt.isinf(upper), low + 2, upper)) / 2
        return pt.full(size, pt.switch((lower < start) & (start < upper), start, inside))

    @staticmethod
    def logp(value: Tensor, lower: Tensor, upper: Tensor, start: Tensor) -> Tensor:
        return pt.switch((lower <= value) & (value <= upper), pt.zeros_like(value), -np.inf)


def flat(
    model: pm.Model | None = None,
    *,
    latent: Sequence[str] | None = None,
    drop: Sequence[str] | None = None,
) -> pm.Model:
    """Copy a model, with each parameter's prior made flat on the same support.

    The mode of the posterior is then the maximum-likelihood estimate, so ``pm.find_MAP`` looks
    for it, and ``pm.sample`` still runs. The priors are flat on the scale on which the
    parameters are declared. Hidden variables keep their distributions, but for a walk's first
    value.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default, the model in context. It is left unchanged.
    latent, drop : list of str, optional
        As in `pmmle.fit`.

    Returns
    -------
    pymc.Model
        With the same names, dims, coords and starting point.

    Examples
    --------
    >>> import pymc as pm, pmmle
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[9.0, 10.0, 11.0])
    >>> float(pm.logp(pmmle.flat(model)["mu"], 25.0).eval())
    0.0
    """
    model = snapshot(pymc_model(model)[0])
    start = initial_values(model)
    support_of = supports_in(model, start)
    roles = assign_roles(model, start, support_of, latent, drop)
    graph, copies = graph_of(model)
    named = {variable: copies[variable] for variable in model.named_vars.values()}

    replacements = []
    for rv in (rv for rv in roles.parameters if not is_constant(model, rv)):
        support, shape = support_of(rv), start[rv.name].shape
        lower, upper = graph_replace([support.lower, support.upper], named, strict=False)
        if is_discrete(rv):
            ends = (bound.clip(-_LARGEST_WHOLE, _LARGEST_WHOLE) for bound in (lower, upper))
            prior, transform = pm.DiscreteUniform.dist(*ends, size=shape), None
        else:
            prior = _Flat.dist([lower, upper, start[rv.name]], size=shape)
            transform = _transform(model, support, shape)
        named[rv] = like(rv, free_variable(copies[rv], prior, transform))
        replacements.append((copies[rv], named[rv]))
        if support.has_holes:
            holes = graph_replace(support.indicator(), named, strict=False)
            add_potential(graph, holes, f"{rv.name}_support")
    for rv in (rv for rv in roles.continuous if has_first_prior(model, rv)):
        walk = free_variable(copies[rv], with_flat_first(distribution_in(copies[rv])), None)
        graph.replace(copies[rv], walk, import_missing=True)
    replace_in(graph, replacements)
    for potential in set(model.potentials) - set(roles.potentials):
        graph.remove_output(graph.outputs.index(copies[potential]))

    flattened = model_of(graph, model)
    for rv in roles.hidden:
        flattened.set_initval(flattened[rv.name], model.rvs_to_initial_values[rv])
    for rv in filter(is_discrete, roles.parameters):
        flattened.set_initval(flattened[rv.name], start[rv.name])
    return flattened


def _transform(model: pm.Model, support: PriorSupport, shape: tuple[int, ...]) -> Any:
    """Rebuild PyMC's transform, with the bounds read from the flat variable's own inputs."""
    if support.spreads:
        return _BoundedSpreads(support.spreads, shape[-1])
    if support.is_circular:
        return tr.circular
    bounds = [support.lower, support.upper]
    steps = [] if support.joint is None else [support.joint]
    if not depends_on(bounds, model.named_vars.values()):
        lower, upper = (bound.eval(mode="FAST_COMPILE") for bound in bounds)
        if np.isinf(lower).all() and np.isinf(upper).all():
            return support.joint
        if (lower == 0).all() and (np.isinf(upper).all() or (upper == 1).all()):
            steps.insert(0, tr.logodds if (upper == 1).all() else tr.log)
            return tr.ChainedTransform(steps) if len(steps) > 1 else steps[0]
    steps.insert(0, tr.Interval(bounds_fn=_own_bounds))
    return tr.ChainedTransform(steps) if len(steps) > 1 else steps[0]


def _own_bounds(rng: Tensor, size: Tensor, lower: Tensor, upper: Tensor, start: Tensor) -> Tensor:
    return lower, upper


class _BoundedSpreads(tr.Transform):  # type: ignore[misc]
    """A packed Cholesky factor whose rows' lengths, the standard deviations, lie between bounds.

    A diagonal entry stands for its row's length, and each other entry is divided by the diagonal.
    """

    name = "bounded-cholesky"
    ndim_supp = 1

    def __init__(self, spreads: PriorSupport, length: int) -> None:
        self.sd = tr.Interval(bounds_fn=lambda *_: (spreads.lower, spreads.upper))
        self.rows, columns = np.tril_indices(int(np.sqrt(2 * length)))
        self.diagonal = np.flatnonzero(self.rows == columns)

    def _lengths(self, packed: Tensor) -> Tensor:
        return pt.sqrt(packed**2 @ np.eye(len(self.diagonal))[self.rows])

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        ratios = value / value[..., self.diagonal[self.rows]]
        return ratios[..., self.diagonal].set(self.sd.forward(self._lengths(value)))

    def backward(self, y: Tensor, *inputs: Tensor) -> Tensor:
        ratios = y[..., self.diagonal].set(1)
        sds = self.sd.backward(y[..., self.diagonal])
        return ratios * (sds / self._lengths(ratios))[..., self.rows]

    def log_jac_det(self, y: Tensor, *inputs: Tensor) -> Tensor:
        own, before = y[..., self.diagonal], np.arange(len(self.diagonal))
        turning = before * pt.log(self.sd.backward(own))
        turning -= (before + 1) * pt.log(self._lengths(y[..., self.diagonal].set(1)))
        return (self.sd.log_jac_det(own) + turning).sum(axis=-1)
