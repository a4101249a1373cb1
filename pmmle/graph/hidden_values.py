"""The uncertainty of the random effects, and of the variables that are derived from them."""

from __future__ import annotations

from functools import partial

import numpy as np

from pmmle.core.arrays import Array, quietly
from pmmle.core.variables import Labelled
from pmmle.graph.backend.derivatives import Joint, compile_slopes
from pmmle.graph.integrals.mode import Modes
from pmmle.graph.integrals.posterior import variances
from pmmle.graph.program import Program
from pmmle.optimise.differences import difference_slopes

# Draws of a derived variable with more values than this in all are left for PyMC to compute.
_MOST_DERIVED = 20_000_000


class HiddenValues:
    """The random effects of a `program` on some data. `modes` are those of all the groups."""

    def __init__(self, program: Program, joint: Joint, modes: Modes) -> None:
        assert program.effects is not None
        self.program, self.effects, self.joint, self.modes = program, program.effects, joint, modes
        self.graphs = program.in_joint(list(self.effects.graphs.values()))
        self.function = program.derivatives.compile([], self.graphs)

    def _at(self, x: Array, scores: Array | None = None) -> list[Array]:
        """Compute the variables at the mode, or some normal scores away from it."""
        u = np.full(self.program.random_effects, np.nan)
        if np.isfinite(x).all() and (mode := self.modes.at(x)):
            u = mode.node if scores is None else mode.node + mode.factor.colour(scores)
        return self.joint.run(self.function, np.append(x, u))

    @quietly
    def errors(self, x: Array, axes: Array) -> Labelled:
        """Add to the variance at given parameters that of the mode, as these vary along `axes`."""
        squares = [
            self._variance(x, graph, v) for graph, v in zip(self.graphs, self._at(x), strict=True)
        ]
        for axis in axes.T:
            for square, slope in zip(
                squares, difference_slopes(self._at, x, axis[:, None]), strict=True
            ):
                square += slope[..., 0] ** 2
        return self.effects.labelled([np.sqrt(square) for square in squares])

    def _variance(self, x: Array, graph: object, values: Array) -> Array:
        program, mode = self.program, self.modes.at(x)
        slopes = compile_slopes([graph], program.vector, program.data)
        if mode is None or slopes is None or values.dtype.kind != "f":
            return np.full(values.shape, np.nan)
        run = partial(self.joint.run_stacked, slopes, np.append(x, mode.node))

        def times(columns: Array) -> Array:
            return run(np.pad(columns, [(len(x), 0), (0, 0)]))[0].reshape(values.size, -1)

        return variances(mode.factor, times, self.effects.effects.blocks, values.size).reshape(
            values.shape
        )

    @quietly
    def draws(self, points: Array, rng: np.random.Generator) -> Labelled:
        """Draw the variables once for each row of `points`, which are the parameters' draws."""
        needed = {*self.effects.hidden, *self.program.walks.values()}
        pairs = zip(self.effects.graphs, self._at(points[0]), strict=True)
        kept = [name in needed or v.size * len(points) <= _MOST_DERIVED for name, v in pairs]
        drawn: list[list[Array]] = [[] for _ in kept]
        for x in points:
            values = self._at(x, rng.standard_normal((1, self.program.random_effects)))
            for is_kept, own, value in zip(kept, drawn, values, strict=True):
                own += [value] * is_kept
        found = self.effects.labelled([np.array(own) for own in drawn], draws=1)
        return [pair for pair, is_kept in zip(found, kept, strict=True) if is_kept]
