"""A hidden walk's first value is a parameter, and a fixed ``init_dist`` is its prior."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.timeseries import AutoRegressiveRV, RandomWalkRV
from pytensor.tensor.random.op import RandomVariable

from pmmle.core.errors import InputError
from pmmle.graph.backend.models import graph_of, model_of, replace_by_parts, with_starts_of
from pmmle.graph.backend.tensors import Tensor, parents_of

#: The names of the two variables that take a walk's place.
FIRST, STEPS = "{}_init", "{}_steps"


def has_first_prior(model: pm.Model, rv: Tensor) -> bool:
    """Say whether a variable is a walk or autoregression that begins with a fixed distribution."""
    op = rv.owner.op
    return isinstance(op, RandomWalkRV | AutoRegressiveRV) and not parents_of(model, [_first(rv)])


def with_first_values(model: pm.Model, walks: list[Tensor]) -> pm.Model:
    """Copy a model, with each walk a ``Deterministic`` of its first value and its steps."""
    graph, copies = graph_of(model)
    for rv in walks:
        names = FIRST.format(rv.name), STEPS.format(rv.name)
        if taken := [name for name in names if name in model.named_vars]:
            raise InputError(
                f"The first value and the steps of the hidden walk {rv.name!r} are named "
                f"{names[0]!r} and {names[1]!r}, but the model has a {taken[0]!r}. Rename that."
            )
        parts = _walk_parts if isinstance(rv.owner.op, RandomWalkRV) else _autoregression_parts
        replace_by_parts(graph, copies[rv], names, parts)
    copy = model_of(graph, model, {FIRST.format(rv.name): rv.name for rv in walks})
    return with_starts_of(model, copy)


def with_flat_first(rv: Tensor) -> Tensor:
    """Return a walk like `rv`, whose first value is flat."""
    op, first = rv.owner.op, _first(rv)
    flat = pm.Flat.dist(shape=first.shape)
    inputs = [flat if each is first else each for each in rv.owner.inputs]
    return op.make_node(*inputs).outputs[rv.index]


def _first(rv: Tensor) -> Tensor:
    return rv.owner.inputs[0 if isinstance(rv.owner.op, RandomWalkRV) else 2]


def _walk_parts(rv: Tensor, named_first: Any, named_steps: Any) -> Tensor:
    # PyMC keeps both with time as their first axis.
    (first, steps), op = rv.owner.inputs[:2], _first(rv).owner.op
    if isinstance(op, RandomVariable):
        rng, size, *arguments = first.owner.inputs
        node = op.make_node(rng, size[1:], *(argument[0] for argument in arguments))
        first = named_first(node.default_output())[None]
    else:
        first = named_first(first)
    totals = pt.concatenate([first, named_steps(steps)]).cumsum(axis=0)
    return pt.moveaxis(totals, 0, -rv.owner.op.ndim_supp)


def _autoregression_parts(rv: Tensor, named_first: Any, named_steps: Any) -> Tensor:
    op, (rho, sigma, first, steps, _) = rv.owner.op, rv.owner.inputs
    first = named_first(first)

    def whole(start: Tensor, rho: Tensor, sigma: Tensor, steps: Tensor) -> Tensor:
        return op.rv_op(rho, sigma, start, steps, op.ar_order, op.constant_term)

    def draw(first: Tensor, rho: Tensor, sigma: Tensor, steps: Tensor, size: Tensor) -> Tensor:
        return whole(pm.DiracDelta.dist(first), rho, sigma, steps)[..., op.ar_order :]

    def logp(value: Tensor, first: Tensor, *others: Tensor) -> Tensor:
        series = pt.concatenate([first, value], axis=-1)
        return pm.logp(whole(pm.Flat.dist(shape=first.shape), *others), series, warn_rvs=False)

    def centre(rv: Tensor, size: Tensor, first: Tensor, *others: Tensor) -> Tensor:
        return pt.full_like(rv, first[..., -1:])

    later = pm.CustomDist.dist(
        *(first, rho, sigma, steps),
        dist=draw,
        logp=logp,
        support_point=centre,
        signature="(o),(r),(),()->(t)",
        class_name="AR",
    )
    return pt.concatenate([first, named_steps(later)], axis=-1)
