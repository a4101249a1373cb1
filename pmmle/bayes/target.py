"""A PyMC model that is ready to be sampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pmmle.bayes.evaluator import Evaluator
from pmmle.bayes.symmetry import MixtureVariables, Symmetry, find_symmetries
from pmmle.core.arrays import Values


@dataclass(frozen=True)
class Target:
    """A model to sample, with what the ML fit knows of it.

    Attributes
    ----------
    start : dict of arrays
        Every free variable at the ML estimate, moved inside where that lies on a boundary.
    hierarchical : bool
        Whether there are random effects. Their joint peak says little of where the mass is.
    """

    evaluator: Evaluator
    start: Values
    mixtures: Sequence[MixtureVariables] = ()
    hierarchical: bool = False

    @cached_property
    def symmetries(self) -> list[Symmetry]:
        return find_symmetries(self.evaluator, self.mixtures, self.start)

    def relabel(self, draws: Values) -> Values:
        for symmetry in self.symmetries:
            if symmetry.exchangeable:
                draws = symmetry.relabel(draws, self.start)
        return draws
