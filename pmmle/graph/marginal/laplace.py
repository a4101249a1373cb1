"""Laplace's method, for continuous hidden variables. It is exact for linear Gaussian models."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pytensor.graph import graph_replace

from pmmle.core.arrays import Array, Values
from pmmle.core.errors import FitError, InputError, listing
from pmmle.core.variables import Labelled
from pmmle.graph.backend.derivatives import Joint, Marginal
from pmmle.graph.backend.tensors import Tensor, computed_in
from pmmle.graph.marginal.effects import Effects, effects_of
from pmmle.graph.marginal.inner_mode import InnerProblem, LaplaceMarginal, probe_inner_problem
from pmmle.graph.marginal.integrator import AtEstimates, Group, Integrator
from pmmle.graph.reading.labels import describe
from pmmle.graph.reading.roles import Roles
from pmmle.graph.reading.terms import Terms, uses


class Laplace(Integrator):
    """Integrates out all the random effects together, as one inner vector."""

    def __init__(self, density: Terms, hidden: list[str], effects: Effects) -> None:
        self.density, self.hidden, self.effects = density, hidden, effects
        self.replaces, self.terms, self.inner = effects.replaces, effects.terms, effects.u
        self._problem: InnerProblem | None = None

    @classmethod
    def of(cls, density: Terms, roles: Roles, group: Group, point: Values) -> Self | None:
        if group.states:
            return None
        hidden = [rv.name for rv in group.variables]
        for name in group.terms:
            if _has_corner(density, density.terms[name], group.variables, point):
                raise InputError(
                    f"{listing(map(repr, hidden))} cannot be integrated out: the distribution of "
                    f"{name!r} has a corner, where the approximation needs a smooth peak. Use a "
                    "StudentT instead, or pass latent=[] if these are parameters."
                )
        return cls(density, hidden, effects_of(density, roles, point))

    def expressed(self, graphs: Sequence[Tensor]) -> list[Tensor]:
        return list(graph_replace(list(graphs), self.effects.natural, strict=False))

    def marginal(self, joint: Joint, generic: Array) -> LaplaceMarginal:
        if self._problem is None:
            self._problem = probe_inner_problem(
                joint, generic, self.effects.start, self.effects.blocks, self.hidden
            )
        return LaplaceMarginal(joint, self._problem)

    def method(self) -> str:
        if self._problem and self._problem.quadratic:
            return "Integrated out exactly: {}."
        return "The likelihood is approximate: Laplace's method integrated out {}."

    def estimates(self, at: AtEstimates, roles: Roles) -> Labelled:
        """Return the modes, and what is derived from them."""
        density = self.density
        modes = {name: density.free[name] for name in self.hidden}
        for name, graph in density.derived.items():
            if uses([graph], density, roles.continuous) and not uses(
                [graph], density, roles.discrete
            ):
                modes[name] = graph
        pairs = zip(modes, at(list(modes.values())), strict=True)
        return [(describe(density.model, name, np.shape(mode)), mode) for name, mode in pairs]

    def check(self, at: AtEstimates, marginal: Marginal, x: Array) -> None:
        assert isinstance(marginal, LaplaceMarginal)
        if not marginal.has_pattern(x):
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
