"""A model with its discrete hidden variables summed out, which NUTS can sample alone."""

import pymc as pm
from pytensor.graph import graph_replace

from pmmle.graph.backend.models import add_potential, graph_of, model_of
from pmmle.graph.backend.tensors import depends_on, plain
from pmmle.graph.program import Program


def summed_out(program: Program) -> pm.Model:
    """Replace the discrete hidden variables, and the data that depend on them, by potentials.

    Each potential holds the marginal log density of the independent groups. The priors stay. A
    model in which a continuous variable's distribution depends on a discrete one stays as it is.
    """
    model, density = program.model, program.density
    graph, copies = graph_of(model)
    discrete = [copies[rv] for rv in program.roles.discrete]
    kept = [output for output in graph.outputs if not depends_on([output], discrete)]
    if any(copies[rv] not in kept for rv in program.roles.continuous + program.roles.parameters):
        return model
    inputs = {hole: plain(copies[model[name]]) for name, hole in density.free.items()}
    inputs |= {density.data[name]: values for name, values in density.observed.items()}
    inputs = {hole: hole.type.filter_variable(value) for hole, value in inputs.items()}
    dropped = [output for output in graph.outputs if output not in kept]
    for integrator in (each for each in program.integrators if each is not program.effects):
        terms = graph_replace(integrator.terms, inputs, strict=False)
        for term, ending in zip(terms, ["summed_out", "other_rows"], strict=False):
            add_potential(graph, term, "_".join([*integrator.hidden, ending]))
    for output in dropped:
        graph.remove_output(graph.outputs.index(output))
    return model_of(graph, model)
