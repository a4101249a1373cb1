"""Changes to a model that PyMC could not sample, or could not store the draws of."""

import pymc as pm

from pmmle.core.variables import escaped
from pmmle.graph.backend.assertions import conditions_in, log_indicator, remove_checks
from pmmle.graph.backend.dims import startable_transforms
from pmmle.graph.backend.models import add_potential, graph_of, model_of

#: The potential that keeps the sampler where the model's assertions hold.
ASSERTIONS = "the model's assertions"


def prepared(model: pm.Model) -> pm.Model:
    """Copy a model, with its assertions as a potential, and dims that PyMC can start and store."""
    graph, copies = graph_of(model)
    free = [copies[rv] for rv in model.free_RVs]
    if conditions := conditions_in([copies[v] for v in model.basic_RVs + model.potentials], free):
        add_potential(graph, log_indicator(conditions), ASSERTIONS)
    remove_checks(graph, free)
    copy = model_of(graph, model)
    copy.rvs_to_transforms.update(startable_transforms(copy))
    for table in copy.coords, copy.dim_lengths:
        table.update({escaped(dim): table.pop(dim) for dim in list(table)})
    for name, dims in copy.named_vars_to_dims.items():
        copy.named_vars_to_dims[name] = tuple(map(escaped, dims))
    return copy
