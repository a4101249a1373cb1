"""Bambi's models, with the intercepts that Bambi reports.

Bambi centres the predictors, and moves the intercept back only once it has sampled. So in its PyMC
model, ``Intercept`` is the value at the predictors' means.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size

from pmmle.graph.backend.models import (
    distribution_in,
    free_variable,
    graph_of,
    model_of,
    replace_in,
    resolve_model,
    with_starts_of,
)
from pmmle.graph.backend.tensors import (
    Tensor,
    computed_in,
    default_transform,
    distribution_name,
    like,
    operation_name,
    parents_of,
    through,
)

# The location is the last argument but one of these.
_SHIFTING = {"normal", "t", "cauchy", "laplace", "logistic"}
_CENTRED = "{}_centred"


def is_bambi(model: Any) -> bool:
    """Recognise a ``bambi.Model``, without importing Bambi."""
    return "bambi" in sys.modules and isinstance(model, sys.modules["bambi"].Model)


def pymc_model(given: Any) -> tuple[pm.Model, list[str]]:
    """Return the PyMC model for what a user gave, and anything that they must know about it."""
    if is_bambi(given):
        if not given.built:
            given.build()
        return _uncentred(given.backend), []
    model = resolve_model(given)
    intercepts = [intercept for intercept, _ in _centred_parts(model)]
    if not intercepts:
        return model, []
    return _renamed(model, intercepts), [
        f"{_CENTRED.format(rv.name)} is the value at the predictors' means, and not the {rv.name} "
        "that Bambi reports. Pass the Bambi model itself, not its backend.model."
        for rv in intercepts
    ]


def _centred_parts(model: pm.Model) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each intercept that Bambi has added to a product of centred predictors, and that."""
    if "__obs__" not in model.coords:
        return
    for total in computed_in(model.deterministics, "Add"):
        first, last = total.owner.inputs[0], total.owner.inputs[-1]
        parents = parents_of(model, [first])
        products = [
            v for v in through([last], ["DimShuffle"]) if v.owner and operation_name(v) == "Dot"
        ]
        if len(parents) == 1 and products and _is_centred(products[0].owner.inputs[0]):
            yield parents.pop(), products[0]


def _is_centred(matrix: Tensor) -> bool:
    if not isinstance(matrix, pt.TensorConstant):
        return False
    return bool((np.abs(matrix.data.mean(axis=0)) <= 1e-5 * np.abs(matrix.data).max(axis=0)).all())


def _uncentred(backend: Any) -> pm.Model:
    """Copy the model with each intercept moved to where the predictors are 0, its prior with it."""
    model, parts = backend.model, dict(_centred_parts(backend.model))
    graph, copies = graph_of(model)
    pairs = []
    for component in backend.distributional_components.values():
        if (design := component.design_matrix_without_intercept) is None:
            continue
        term = component.component.intercept_term
        old = copies[rv := model[term.alias or term.name]]
        slopes = copies[parts[rv].owner.inputs[1]]
        shift = (design.mean(axis=0).astype(float) @ slopes).sum(axis=() if old.ndim else None)
        prior = _shifted(distribution_in(old), shift)
        new = free_variable(old, prior, default_transform(prior))
        graph.remove_output(graph.outputs.index(old))
        graph.add_output(new, import_missing=True)
        pairs.append((old, like(old, new + shift)))
    if not pairs:
        return model
    replace_in(graph, pairs)
    return with_starts_of(model, model_of(graph, model))


def _shifted(prior: Tensor, shift: Tensor) -> Tensor:
    """Return the distribution of ``prior - shift``."""
    op, inputs = prior.owner.op, prior.owner.inputs
    if distribution_name(prior) == "flat":
        return prior
    if distribution_name(prior) in _SHIFTING:
        return op.make_node(*inputs[:-2], inputs[-2] - shift, inputs[-1]).default_output()

    def moved(shift: Tensor, size: Tensor) -> Tensor:
        return change_dist_size(prior, shift.shape) - shift

    return pm.CustomDist.dist(shift, dist=moved, class_name="Shifted")


def _renamed(model: pm.Model, intercepts: list[Tensor]) -> pm.Model:
    graph, copies = graph_of(model)
    names = {_CENTRED.format(rv.name): rv.name for rv in intercepts}
    pairs = [
        (
            old := copies[rv],
            free_variable(old, distribution_in(old), model.rvs_to_transforms[rv], name),
        )
        for rv, name in zip(intercepts, names, strict=True)
    ]
    replace_in(graph, pairs)
    return with_starts_of(model, model_of(graph, model, names))
