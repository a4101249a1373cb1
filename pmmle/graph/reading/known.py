"""The predictors that a program takes as inputs, so that it serves for other values of them too."""

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import ancestors

from pmmle.core.arrays import Array
from pmmle.graph.backend.tensors import Tensor, computed_in, distribution_name, is_shared_data

# PyTensor sums a constant whenever it looks for an equal one, which takes long past this size.
_LARGE = 20_000


def known_inputs(model: pm.Model) -> dict[Tensor, Tensor]:
    """Give an input to each ``pm.Data`` and each large array that only the rows' densities use."""
    graphs = [*model.observed_RVs, *model.potentials, *model.deterministics]
    if "icar" in map(distribution_name, model.observed_RVs):
        return {}
    in_priors = set(ancestors(model.free_RVs))
    # Whether a walk's steps share one scale is found once, by trial.
    in_priors.update(ancestors(computed_in(graphs, "CumOp")))
    inputs: dict[Tensor, Tensor] = {}
    for variable in (v for v in ancestors(graphs) if not v.owner and v not in in_priors):
        if type(variable.type) is not pt.TensorType:
            continue
        values, is_data = value_of(variable), variable in model.data_vars
        # A single whole number may well be a length.
        if (is_data and (values.ndim or values.dtype.kind == "f")) or values.size >= _LARGE:
            name = variable.name if is_data else f"array {len(inputs)}"
            inputs[variable] = pt.tensor(name, dtype=variable.dtype, shape=values.shape)
    return inputs


def value_of(variable: Tensor) -> Array:
    """Return the array that a constant or a shared variable holds, without copying it."""
    values: Array = variable.get_value(borrow=True) if is_shared_data(variable) else variable.data
    return values
