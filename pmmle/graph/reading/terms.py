"""A model's log densities as plain graphs of its free variables and its observed values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob import conditional_logp
from pytensor.graph import graph_replace

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.graph.backend.assertions import guarded, unchecked
from pmmle.graph.backend.compiling import Compiled, evaluate, lowered
from pmmle.graph.backend.precision import wide_dtype
from pmmle.graph.backend.tensors import (
    Tensor,
    depends_on,
    frozen,
    is_discrete,
    is_random,
    like,
    operation_name,
    parents_of,
    plain,
)
from pmmle.graph.reading.normalising import normalised
from pmmle.graph.reading.roles import Roles


@dataclass(frozen=True)
class Terms:
    """Graphs whose only inputs are `free` and `data`: one plain tensor for each variable's name.

    Attributes
    ----------
    terms : dict
        The elementwise log density of each observed variable, potential and hidden variable.
    derived : dict
        The deterministic variables.
    draws : dict
        The observed variables as random draws, given the parameters.
    observed : dict
        The values of `data`.
    """

    model: pm.Model
    free: dict[str, Tensor]
    data: dict[str, Tensor]
    terms: dict[str, Tensor]
    derived: dict[str, Tensor]
    draws: dict[str, Tensor]
    observed: Values

    def in_inputs(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Express graphs of the model's random variables in `free` and `data`."""
        inputs = self.free | self.data
        values = {self.model[name]: like(self.model[name], v) for name, v in inputs.items()}
        return lowered(frozen(graph_replace([plain(v) for v in outputs], values, strict=False)))

    def function(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], point: Values
    ) -> Callable[..., list[Array]]:
        """Compile graphs as a function of `inputs`, with the other variables at `point`."""
        values = {v: np.asarray(point[n], v.dtype) for n, v in self.free.items() if v not in inputs}
        values |= {self.data[name]: observed for name, observed in self.observed.items()}
        return Compiled(inputs, outputs, list(values), "python").bind(list(values.values()))

    def at(self, outputs: Sequence[Tensor], point: Values) -> list[Array]:
        """Compute graphs of `free` and `data` once."""
        values = {v: np.asarray(point[name], v.dtype) for name, v in self.free.items()}
        try:
            return evaluate(outputs, values | {self.data[n]: v for n, v in self.observed.items()})
        except Exception as error:
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"The model cannot be computed at its start ({type(error).__name__}: {reason}). "
                "Check its shapes and indices, and give an initval where the start matters."
            ) from error


def terms_of(model: pm.Model, roles: Roles, start: Values) -> Terms:
    """Derive the log densities, without those of the priors."""
    observed = _observed_values(model)
    free = {
        rv.name: pt.TensorType(wide_dtype(rv.dtype), start[rv.name].shape)(rv.name)
        for rv in model.free_RVs
    }
    data = {name: pt.TensorType(v.dtype.name, v.shape)(name) for name, v in observed.items()}
    inputs = free | data

    # Idle cells need a value only where they leave the same node as observed ones.
    paired = [rv for rv in roles.idle if set(rv.owner.outputs) & set(roles.observed)]
    valued = roles.observed + roles.discrete + roles.continuous + paired
    given = {rv: like(rv, free[rv.name]) for rv in roles.parameters}
    rvs = dict(zip(valued, frozen(graph_replace(valued, given, strict=False)), strict=True))
    values = {rvs[rv]: like(rvs[rv], inputs[rv.name]) for rv in valued}
    try:
        logps = conditional_logp(values, warn_rvs=False)
    except (NotImplementedError, RuntimeError) as error:
        raise InputError(f"PyMC cannot derive this model's log density: {error}") from error

    names = [rv.name for rv in valued if rv not in paired]
    owners = [rvs[model[name]] for name in names]
    # A CustomDist's log density may bring in shared data of its own.
    terms = lowered(frozen([normalised(rv, plain(logps[values[rv]])) for rv in owners]))
    density = Terms(
        model,
        free,
        data,
        terms=dict(zip(names, terms, strict=True)),
        derived={},
        draws={rv.name: plain(rvs[rv]) for rv in roles.observed},
        observed=observed,
    )
    derived = [v for v in model.deterministics if not parents_of(model, [v]) & set(roles.idle)]
    graphs = density.in_inputs(roles.potentials + derived)
    for variable, graph in zip(roles.potentials + derived, graphs, strict=True):
        if variable in roles.potentials:
            density.terms[variable.name] = graph.astype("float64")
        elif not is_random(graph):
            density.derived[variable.name] = graph
    variables = list(inputs.values())
    density.derived.update(
        zip(density.derived, unchecked([*density.derived.values()], variables), strict=True)
    )
    for name, term in density.terms.items():
        density.terms[name] = guarded(term, variables)
        if is_random(term):
            raise InputError(
                f"The log density of {name!r} is itself random, so it has no maximum. Remove the "
                "pm.Simulator, pm.Minibatch or unnamed .dist() draw behind it."
            )
    return density


def _observed_values(model: pm.Model) -> Values:
    values = {}
    for rv in model.observed_RVs:
        graph = plain(model.rvs_to_values[rv])
        if operation_name(rv) == "MinibatchRandomVariable" or is_random(graph):
            raise InputError(f"{rv.name!r} sees minibatches. Give it all the data instead.")
        [graph] = lowered(frozen([graph]))
        values[rv.name] = np.array(evaluate([graph], {})[0])
        if is_discrete(rv):
            _check_whole(rv.name, graph)
    return values


def _check_whole(name: str, graph: Tensor) -> None:
    """Refuse fractions as a discrete variable's data. PyMC casts them, in the graph or before."""
    is_cast = graph.owner and operation_name(graph) == "Cast"
    [given] = evaluate(graph.owner.inputs if is_cast else [graph], {})
    fractions = np.argwhere(given != np.trunc(given))
    if len(fractions):
        row = fractions[0].tolist()
        raise InputError(
            f"The observed value {name}{row or ''} = {given[*row]} is not a whole number, and the "
            f"distribution of {name!r} takes no others. Round the data if they are counts, or "
            "use a continuous distribution."
        )


def uses(outputs: Sequence[Tensor], density: Terms, rvs: Sequence[Tensor]) -> bool:
    """Say whether graphs in `density`'s inputs depend on any of the variables `rvs`."""
    return depends_on(outputs, (density.free[rv.name] for rv in rvs))
