"""Which of a model's variables are parameters, which are hidden, and what counts as data."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from pmmle.core.arguments import names_in
from pmmle.core.arrays import Values
from pmmle.core.errors import InputError, listing
from pmmle.graph.backend.tensors import Tensor, is_discrete, parents_of
from pmmle.graph.reading.integers import sets_a_size
from pmmle.graph.reading.noncentred import Lookalikes
from pmmle.graph.reading.supports import Supports


@dataclass(frozen=True)
class Roles:
    """A model's variables by the part that they play in its likelihood.

    Attributes
    ----------
    discrete, continuous : lists
        Hidden variables, to be summed and integrated out.
    idle : list
        Hidden variables on which no data depend, such as predictions and most imputed cells.
        They integrate to 1.
    """

    parameters: list[Tensor]
    discrete: list[Tensor]
    continuous: list[Tensor]
    idle: list[Tensor]
    observed: list[Tensor]
    potentials: list[Tensor]

    @property
    def hidden(self) -> list[Tensor]:
        return self.discrete + self.continuous + self.idle


def assign_roles(
    model: pm.Model,
    start: Values,
    support_of: Supports,
    latent: Iterable[Any] | None = None,
    drop: Iterable[Any] | None = None,
    fixed: Values | None = None,
) -> Roles:
    """Apply the rule for what is hidden, or the user's `latent` in its place."""
    fixed = fixed or {}
    dropped = names_in(drop, "drop", [potential.name for potential in model.potentials])
    potentials = [potential for potential in model.potentials if potential.name not in dropped]
    if not model.observed_RVs and not potentials:
        raise InputError("The model has no likelihood: give a variable data with observed=.")
    free = in_order(model, model.free_RVs)
    parents = {rv: parents_of(model, rv.owner.inputs) for rv in model.basic_RVs}
    direct = parents_of(model, potentials).union(*(parents[rv] for rv in model.observed_RVs))
    bounds: dict[Tensor, set[Tensor]] = {rv: set() for rv in free}
    for rv in (rv for rv in free if parents[rv] and not is_discrete(rv)):
        bounds[rv] = parents_of(model, [support_of(rv).lower, support_of(rv).upper])

    hidden = {rv for rv in free if is_discrete(rv) and not sets_a_size(model, rv, potentials)}
    hidden |= {rv for rv in free if is_imputed(model, rv)}
    # What only shapes other variables' distributions makes those variables hidden.
    seen = direct.union(*(parents[rv] for rv in hidden))
    if latent is None:
        hyper = {rv for rv in free if rv not in seen and rv not in hidden}
        hidden |= {rv for rv in free if (parents[rv] - bounds[rv]) & hyper}
        counted = [*model.observed_RVs, *potentials, *(rv for rv in free if rv in hidden)]
        lookalikes = Lookalikes(model, counted, hidden, start, support_of)
        hidden.update(lookalikes.non_centred(vectors := lookalikes.vectors(fixed)))
        named = (
            rv for rv in free if rv in hidden and not (is_discrete(rv) or is_imputed(model, rv))
        )
        lookalikes.refuse_if_by_row(vectors, [rv.name for rv in named])
    else:
        hidden |= {model[name] for name in names_in(latent, "latent", [rv.name for rv in free])}
    for rv in hidden:
        if rv.name in fixed and np.isnan(fixed[rv.name]).any():
            raise InputError(f"fixed= cannot hold only part of the hidden variable {rv.name!r}.")
    hidden = {rv for rv in hidden if rv.name not in fixed}

    needed = direct | {rv for rv in hidden if _shares_a_density(model, rv)}
    for rv in reversed(free):
        if rv in needed:
            needed |= parents[rv] if rv in hidden else bounds[rv]
    # A variable drawn given the parameters, but with no data below it, is a prediction.
    hidden |= {rv for rv in free if rv not in needed and parents[rv] and rv.name not in fixed}
    for rv in free:
        if rv not in hidden and bounds[rv] & hidden:
            raise InputError(
                f"The bounds of the parameter {rv.name!r} depend on the hidden variable "
                f"{listing(v.name for v in bounds[rv] & hidden)}. Name both or neither in latent=."
            )
    return Roles(
        parameters=[rv for rv in free if rv not in hidden],
        discrete=[rv for rv in free if rv in hidden & needed and is_discrete(rv)],
        continuous=[rv for rv in free if rv in hidden & needed and not is_discrete(rv)],
        idle=[rv for rv in free if rv in hidden - needed],
        observed=list(model.observed_RVs),
        potentials=potentials,
    )


def in_order(model: pm.Model, rvs: Iterable[Tensor]) -> list[Tensor]:
    """Sort variables so that each follows its parents, and otherwise keeps its place."""
    ordered: dict[Tensor, None] = {}
    place = {rv: index for index, rv in enumerate(rvs)}

    def add(rv: Tensor) -> None:
        if rv not in ordered:
            for parent in sorted(parents_of(model, rv.owner.inputs) & set(place), key=place.get):  # type: ignore[arg-type]
                add(parent)
            ordered[rv] = None

    for rv in place:
        add(rv)
    return list(ordered)


def is_imputed(model: pm.Model, rv: Tensor) -> bool:
    """Say whether a variable holds the missing cells of an observed one."""
    stem = rv.name.removesuffix("_unobserved")
    return bool(stem != rv.name and f"{stem}_observed" in model.named_vars)


def _shares_a_density(model: pm.Model, rv: Tensor) -> bool:
    """Say whether missing cells sit in rows of a multivariate density, beside observed ones."""
    siblings = set(rv.owner.outputs) & set(model.observed_RVs)
    return bool(siblings) and bool(rv.owner.op.ndim_supp)
