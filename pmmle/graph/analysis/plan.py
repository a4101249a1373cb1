"""What a search reads off a model's graph. It holds for any data, so all replicates share it."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Any

from pmmle.core.arrays import Array
from pmmle.graph.analysis.components import Components
from pmmle.graph.analysis.concavity import has_single_peak
from pmmle.graph.analysis.ranges import prior_draws
from pmmle.graph.analysis.thresholds import Thresholds
from pmmle.graph.program import Program


class Plan:
    """The readings of one program, each made when first needed."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def __reduce__(self) -> tuple[Any, ...]:
        return _plan_of, (self.program,)

    @cached_property
    def has_single_peak(self) -> bool:
        return not self.program.parameters.space.size or has_single_peak(self.program)

    @cached_property
    def prior_draws(self) -> Array:
        return prior_draws(self.program)

    @cached_property
    def thresholds(self) -> Thresholds:
        return Thresholds(self.program)

    @cached_property
    def components(self) -> Components:
        return Components(self.program)


@lru_cache(maxsize=4)
def _plan_of(program: Program) -> Plan:
    """Read a program once in each worker, however many jobs it gets."""
    return Plan(program)
