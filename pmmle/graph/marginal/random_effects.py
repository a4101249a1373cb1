"""Continuous hidden variables, which are integrated out together. `integrals` has the methods."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np
from pytensor.graph import graph_replace

from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import FitError, InputError, listing
from pmmle.core.variables import Labelled
from pmmle.graph.backend.derivatives import Joint, Marginal
from pmmle.graph.backend.tensors import Tensor, computed_in
from pmmle.graph.integrals.by_probes import ByProbes
from pmmle.graph.integrals.by_rows import ByRows
from pmmle.graph.integrals.elimination import MOST_DENSE, TooDenseError
from pmmle.graph.integrals.joint import JointDensity
from pmmle.graph.integrals.mode import Modes
from pmmle.graph.integrals.rule import Integral
from pmmle.graph.marginal.effects import Effects, effects_of
from pmmle.graph.marginal.integrator import AtEstimates, Group, Integrator
from pmmle.graph.predictors.expression import NoStructureError
from pmmle.graph.predictors.graph import DensityGraph
from pmmle.graph.predictors.reading import read_structure
from pmmle.graph.reading.labels import describe
from pmmle.graph.reading.roles import Roles
from pmmle.graph.reading.terms import Terms, uses


class RandomEffects(Integrator):
    """Integrates out all the random effects together, as one vector.

    `graphs` holds the hidden variables, and the deterministic ones that follow from them.
    """

    def __init__(self, density: Terms, roles: Roles, effects: Effects) -> None:
        self.density, self.effects = density, effects
        self.hidden = [rv.name for rv in roles.continuous]
        self.replaces, self.terms = effects.replaces, effects.terms
        self.graphs = {name: density.free[name] for name in self.hidden} | {
            name: graph
            for name, graph in density.derived.items()
            if uses([graph], density, roles.continuous)
            and not uses([graph], density, roles.discrete)
        }

    @classmethod
    def of(cls, density: Terms, roles: Roles, group: Group, point: Values) -> Self | None:
        if group.states:
            return None
        hidden = [rv.name for rv in group.variables]
        for name in group.terms:
            if _has_corner(density, density.terms[name], group.variables, point):
                raise InputError(
                    f"{listing(map(repr, hidden))} cannot be integrated out: the distribution of "
                    f"{name!r} has a corner, where the integral needs a smooth peak. Use a "
                    "StudentT instead, or pass latent=[] if these are parameters."
                )
        return cls(density, roles, effects_of(density, roles, point))

    def expressed(self, graphs: Sequence[Tensor]) -> list[Tensor]:
        """Put the vector of effects in place of the variables that it stands for."""
        return list(graph_replace(list(graphs), self.effects.natural, strict=False))

    @quietly
    def integral(self, joint: Joint, graph: DensityGraph, generic: Array) -> Integral:
        """Return Laplace's approximation on some data, given parameters in general position."""
        try:
            density = self._joint_density(joint, graph, generic)
        except TooDenseError:
            raise InputError(
                f"{listing(map(repr, self.hidden))} cannot be integrated out: too many of their "
                f"elements are coupled with one another. The limit is {MOST_DENSE:,} levels in all "
                "crossed factors but the largest, and lower for a model that has no linear "
                "predictors. Merge levels, or drop one of the crossed factors."
            ) from None
        return Integral(Modes(density.distinct(generic)), joint.space)

    def _joint_density(self, joint: Joint, graph: DensityGraph, generic: Array) -> JointDensity:
        start = self.effects.start
        trial = start + np.random.default_rng(0).uniform(0, 0.1, len(start))
        with suppress(NoStructureError):
            on_data = graph.on(joint.data, [generic, trial])
            density = ByRows(read_structure(on_data), joint, start)
            if on_data.agrees_with(lambda: density.given(generic).values(trial[None]).sum()):
                return density
        if joint.derivatives.information is None:
            raise InputError(
                f"{listing(map(repr, self.hidden))} cannot be integrated out: that needs second "
                "derivatives, and PyTensor has none for this model. Use distributions that have "
                "them, or pass latent=[] to treat these as parameters."
            )
        return ByProbes(joint, generic, start, self.effects.blocks)

    def method(self, marginal: Marginal) -> str:
        if not isinstance(marginal, Integral) or marginal.density.is_quadratic:
            return "Integrated out exactly: {}."
        if (rule := marginal.rule) is None:
            return "The likelihood is approximate: Laplace's method integrated out {}."
        if rule.is_grid:
            return (
                f"Integrated out by adaptive Gauss-Hermite quadrature, {len(rule):,} nodes: {{}}."
            )
        return (
            "Integrated out by Laplace's method, corrected by importance sampling with "
            f"{len(rule):,} draws: {{}}."
        )

    def estimates(self, at: AtEstimates, roles: Roles) -> Labelled:
        """Return the modes, and what is derived from them."""
        return self.labelled(at(list(self.graphs.values())))

    def labelled(self, values: Sequence[Array], draws: int = 0) -> Labelled:
        """Label an array for each of `graphs`, after so many axes of draws."""
        pairs = zip(self.graphs, values, strict=True)
        return [(describe(self.density.model, name, np.shape(x)[draws:]), x) for name, x in pairs]

    def check(self, at: AtEstimates, marginal: Marginal, x: Array) -> None:
        mode = marginal.modes.at(x) if isinstance(marginal, Integral) else None
        if (
            mode
            and isinstance(marginal, Integral)
            and not marginal.density.holds_at(x, mode.node[0])
        ):
            raise FitError(
                f"The elements of {listing(map(repr, self.hidden))} are coupled differently at the "
                "estimates than at the start, so the integral cannot be trusted. Give initvals= "
                "nearer the answer."
            )


def _has_corner(density: Terms, term: Tensor, rvs: list[Tensor], point: Values) -> bool:
    """Say whether a log density takes the size or the sign of what the effects can negate."""
    turning = (result.owner.inputs[0] for result in computed_in([term], "Abs", "Sign"))
    arguments = [argument for argument in turning if uses([argument], density, rvs)]
    if not arguments:
        return False
    # A positive effect, such as a spread of its own for each group, stays positive.
    real = [rv.name for rv in rvs if density.model.rvs_to_transforms[rv] is None]
    low, high = (
        density.at(arguments, point | {name: point[name] + far for name in real})
        for far in (-1e9, 1e9)
    )
    return any((np.sign(a) * np.sign(b) < 0).any() for a, b in zip(low, high, strict=True))
