"""Starts from fits to a few rows. Some subsets miss every outlier, or lie in one component."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from pmmle.core.arrays import Array
from pmmle.core.objective import Objective
from pmmle.graph.backend.compiling import Compiled
from pmmle.graph.backend.derivatives import NO_DERIVATIVE, Joint
from pmmle.graph.likelihood import ModelLikelihood
from pmmle.graph.predictors.regression import Regression
from pmmle.optimise.maximiser import Climb, Counted
from pmmle.optimise.steps import Point, bfgs, holding, visit

_SUBSETS = 16
# With more coefficients than this, hardly any subset is clean.
_MOST_COEFFICIENTS = 12


class _Subset(Objective):
    def __init__(self, joint: Joint, function: Compiled, rows: Array) -> None:
        self.space, self._function, self._rows = joint.space, partial(joint.run, function), rows

    def value(self, x: Array) -> float:
        return self.gradient(x)[0]

    def gradient(self, x: Array) -> tuple[float, Array]:
        try:
            value, slopes = self._function(x, self._rows)
        except NO_DERIVATIVE:
            return -np.inf, x
        return float(value) if np.isfinite(slopes).all() else -np.inf, slopes


def subset_fits(
    likelihood: ModelLikelihood, objective: Counted, best: Climb, rng: np.random.Generator
) -> list[Point]:
    """Fit the coefficients to as many rows as they number, and score each fit on all the rows."""
    program, space, joint = likelihood.program, likelihood.space, likelihood.joint
    size = int(np.sum(~space.bounded))
    if program.random_effects or size > _MOST_COEFFICIENTS or best.outcome == "unbounded":
        return []
    if isinstance(marginal := likelihood.marginal, Regression):
        rows = marginal.count
        of_rows: Callable[[Array], Objective] = marginal.of_rows
    elif (function := program.derivatives.subset) is not None:
        rows = sum(map(len, joint.run(program.derivatives.rows, best.x)))
        of_rows = partial(_Subset, joint, function)
    else:
        return []
    if rows < 2 * size:
        return []
    basis = holding(best.basis(space), space.bounded) * np.sqrt(rows / size)
    points = []
    for _ in range(_SUBSETS):
        subset = Counted(of_rows(rng.choice(rows, size, replace=False)))
        x = bfgs(subset, visit(subset, best.x), basis, 10, 1e-3)[0].x
        objective.calls += subset.calls
        # A fit that ignores the outliers is good only with a spread that does too.
        narrower = (visit(objective, x - shrink * space.scales) for shrink in (0, 1, 2))
        points.append(max(narrower, key=lambda point: point.value))
    return points
