"""A model's log densities as plain graphs of its free variables and its observed values."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob import conditional_logp
from pytensor.graph import ancestors, graph_replace

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.graph.backend.assertions import guarded, unchecked
from pmmle.graph.backend.compiling import Compiled, evaluate, lowered
from pmmle.graph.backend.precision import wide_dtype
from pmmle.graph.backend.tensors import (
    Tensor,
    constants_in,
    depends_on,
    frozen,
    is_discrete,
    is_random,
    like,
    operation_name,
    parents_of,
    plain,
)
from pmmle.graph.reading.known import known_inputs, value_of
from pmmle.graph.reading.normalising import normalised
from pmmle.graph.reading.roles import Roles, is_imputed

#: A potential ``x`` is of rows with frequencies if the model has data named ``x_weights``.
WEIGHTS = "{}_weights"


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
    inputs, known : dicts
        The further inputs that stand for some of the model's predictors, and their values by name.
    """

    model: pm.Model
    free: dict[str, Tensor]
    data: dict[str, Tensor]
    terms: dict[str, Tensor]
    derived: dict[str, Tensor]
    draws: dict[str, Tensor]
    observed: Values
    inputs: dict[Tensor, Tensor]
    known: Values

    @property
    def given(self) -> dict[Tensor, Array]:
        """The value of each input but the free variables."""
        holes = [*self.data.values(), *self.inputs.values()]
        return dict(zip(holes, [*self.observed.values(), *self.known.values()], strict=True))

    def predictors(self, graphs: Iterable[Tensor]) -> list[Array]:
        """List the arrays of known values in graphs, other than the observed ones."""
        used = set(ancestors(graphs := list(graphs)))
        own = (self.known[hole.name] for hole in self.inputs.values() if hole in used)
        return constants_in(graphs) + [values for values in own if values.size > 1]

    def in_inputs(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Express graphs of the model's random variables in `free` and `data`."""
        inputs = self.free | self.data
        values = {self.model[name]: like(self.model[name], v) for name, v in inputs.items()}
        graphs = graph_replace([plain(v) for v in outputs], values, strict=False)
        return lowered(frozen(graphs, self.inputs))

    def function(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], point: Values
    ) -> Callable[..., list[Array]]:
        """Compile graphs as a function of `inputs`, with the other variables at `point`."""
        values = {v: np.asarray(point[n], v.dtype) for n, v in self.free.items() if v not in inputs}
        values |= self.given
        return Compiled(inputs, outputs, list(values), "python").bind(list(values.values()))

    def at(self, outputs: Sequence[Tensor], point: Values) -> list[Array]:
        """Compute graphs of `free` and `data` once."""
        values = {v: np.asarray(point[name], v.dtype) for name, v in self.free.items()}
        try:
            return evaluate(outputs, values | self.given)
        except Exception as error:
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"The model cannot be computed at its start ({type(error).__name__}: {reason}). "
                "Check its shapes and indices, and give an initval where the start matters."
            ) from error


def terms_of(model: pm.Model, roles: Roles, start: Values) -> Terms:
    """Derive the log densities, without those of the priors."""
    observed = observed_values(model)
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
    # How hidden states and missing cells are tied to rows depends on the predictors' values.
    known = (
        {}
        if roles.discrete or any(is_imputed(model, rv) for rv in roles.hidden)
        else known_inputs(model)
    )
    known = {v: hole for v, hole in known.items() if not hole.name.endswith(WEIGHTS.format(""))}
    rvs = dict(zip(valued, frozen(graph_replace(valued, given, strict=False), known), strict=True))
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
        inputs=known,
        known={hole.name: value_of(variable) for variable, hole in known.items()},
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


def observed_values(model: pm.Model) -> Values:
    """Compute and check the values of the observed variables."""
    values = {}
    for rv in model.observed_RVs:
        graph = plain(model.rvs_to_values[rv])
        if operation_name(rv) == "MinibatchRandomVariable" or is_random(graph):
            raise InputError(f"{rv.name!r} sees minibatches. Give it all the data instead.")
        [graph] = lowered(frozen([graph]))
        values[rv.name] = np.array(evaluate([graph], {})[0])
        if is_discrete(rv):
            is_cast = graph.owner and operation_name(graph) == "Cast"
            check_whole(rv.name, evaluate(graph.owner.inputs if is_cast else [graph], {})[0])
    return values


def check_whole(name: str, given: Array) -> None:
    """Refuse fractions as a discrete variable's data. PyMC casts them, in the graph or before."""
    if given.dtype.kind != "f":
        return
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
