"""A sum of log densities as a function of one vector: compiled once, then bound to any data."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import pushforward
from pytensor.scalar.loop import ScalarLoop

from pmmle.core.arrays import Array
from pmmle.core.objective import Objective, Space
from pmmle.graph.backend.compiling import Compiled, gradient_of, in_double, ops_in
from pmmle.graph.backend.stacking import Slopes, Stacked
from pmmle.graph.backend.tensors import Tensor, computed_in, depends_on
from pmmle.optimise.differences import difference_gradient

# An operation with no derivative, or with a faulty one, may raise anything. Differences then serve.
NO_DERIVATIVE = Exception
# What a graph that ran at the start may raise elsewhere: for a singular matrix, an index out of
# range, or an assertion within a loop.
IMPOSSIBLE = (ValueError, ArithmeticError, IndexError, AssertionError, RuntimeError)
# Derivatives along many directions are taken in stacks of about this many cells.
_CELLS_AT_ONCE = 2_000_000
#: The overhead of running a graph is worth this many cells.
CALL = 4000


class Derivatives:
    """The functions of `terms`, each compiled when first needed; None where PyTensor has none."""

    def __init__(
        self, vector: Tensor, terms: Sequence[Tensor], data: Sequence[Tensor], backend: str
    ) -> None:
        self.vector, self.terms, self.data, self.backend = vector, terms, data, backend
        self.total = sum(term.sum() for term in self.terms)

    def compile(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Compiled:
        """Compile for NumPy a function of the vector and of further `inputs`."""
        return Compiled([self.vector, *inputs], outputs, self.data, "python")

    @cached_property
    def _slope(self) -> Tensor | None:
        try:
            slope = gradient_of(self.total, self.vector)
        except NO_DERIVATIVE:
            return None
        # Derivatives of incomplete gamma and beta functions are loops. In Python, differences of
        # the values are far quicker.
        return None if has_loops([slope]) and self.backend == "python" else slope

    @cached_property
    def value(self) -> Compiled:
        if self.backend != "python" and self.gradient is not None:
            return self.gradient
        return Compiled([self.vector], [self.total], self.data, self.backend)

    @cached_property
    def gradient(self) -> Compiled | None:
        if self._slope is None:
            return None
        return Compiled([self.vector], [self.total, self._slope], self.data, self.backend)

    @cached_property
    def information(self) -> Compiled | None:
        """Minus the Hessian times each of a stack of directions."""
        if self._slope is None:
            return None
        direction = self.vector.type()
        try:
            product = gradient_of(-(self._slope * direction).sum(), self.vector)
        except NO_DERIVATIVE:
            return None
        return Stacked(self.vector, direction, [product], self.data)

    @cached_property
    def rows(self) -> Compiled:
        return self.compile([], [term.ravel() for term in self.terms])

    @cached_property
    def weighted(self) -> Compiled:
        """The gradient of the rows' weighted sum."""
        weights, rows = pt.dvector(), pt.concatenate([term.ravel() for term in self.terms])
        return self.compile([weights], [gradient_of((weights * rows).sum(), self.vector)])

    @cached_property
    def subset(self) -> Compiled | None:
        """The log-likelihood of chosen rows, with its gradient."""
        if self.gradient is None:
            return None
        chosen = pt.lvector()
        total = pt.concatenate([term.ravel() for term in self.terms])[chosen].sum()
        return self.compile([chosen], [total, gradient_of(total, self.vector)])

    @cached_property
    def log_gammas(self) -> Compiled | None:
        """The largest log gamma function that depends on the parameters, if there is any."""
        own = [v for v in computed_in(self.terms, "GammaLn") if depends_on([v], [self.vector])]
        # At a pole, a gamma function is exactly infinite, and rules a value out.
        sizes = [pt.switch(v.owner.inputs[0] > 1, v, 0.0).max() for v in own]
        return self.compile([], [pt.stack(sizes).max()]) if sizes else None

    @cached_property
    def row_slopes(self) -> Compiled | None:
        if self._slope is None:
            return None
        return compile_slopes([term.ravel() for term in self.terms], self.vector, self.data)


def has_loops(outputs: Sequence[Tensor]) -> bool:
    """Say whether graphs loop over each element, which takes long in Python."""
    return any(isinstance(getattr(op, "scalar_op", 0), ScalarLoop) for op in ops_in(outputs))


@in_double()
def compile_slopes(
    outputs: list[Tensor], vector: Tensor, data: Sequence[Tensor]
) -> Compiled | None:
    """Compile the derivatives of `outputs` along a stack of directions."""
    direction = vector.type()
    try:
        slopes = [
            pushforward(output, vector, direction, disconnected_outputs="ignore")
            if output.dtype.startswith("float") and depends_on([output], [vector])
            # A whole number moves in jumps, so it has no slope.
            else pt.full(output.shape, np.nan if depends_on([output], [vector]) else 0.0)
            for output in outputs
        ]
    except NO_DERIVATIVE:
        return None
    return Slopes(vector, direction, slopes, data, outputs)


class Marginal(Objective):
    """The log-likelihood of the parameters alone. `work` is that of a gradient, in cells."""

    work: float

    def point(self, x: Array) -> Array | None:
        """Return `x`, followed by the mode of any random effects; None if they have none."""
        return x

    @abstractmethod
    def largest_log_gamma(self, x: Array) -> float:
        """Return the largest log gamma function of the parameters in any row, or else 0."""


class OnData:
    """Runs compiled functions on one data set."""

    def __init__(self, data: list[Array]) -> None:
        self.data, self._bound = data, dict[Compiled, Callable[..., list[Array]]]()

    def run(self, function: Compiled, *arguments: Any) -> list[Array]:
        if function not in self._bound:
            self._bound[function] = function.bind(self.data)
        return self._bound[function](*arguments)


class Joint(OnData, Marginal):
    """The log densities on one data set. `cells` is the size of their largest arrays."""

    def __init__(
        self, derivatives: Derivatives, data: list[Array], space: Space, cells: int
    ) -> None:
        super().__init__(data)
        self.derivatives, self.space, self.cells = derivatives, space, cells
        self.work = cells + CALL

    def run_stacked(self, function: Compiled, x: Array, directions: Array) -> list[Array]:
        """Call a function of a stack of directions. They are columns, here and in the results."""
        width = max(1, _CELLS_AT_ONCE // (self.cells + len(x)))
        parts = [
            self.run(function, x, np.ascontiguousarray(directions.T[first : first + width]))
            for first in range(0, directions.shape[1], width)
        ]
        return [np.moveaxis(np.concatenate(pieces), 0, -1) for pieces in zip(*parts, strict=True)]

    def value(self, x: Array) -> float:
        function = self.derivatives.value
        try:
            return float(self.run(function, x)[0])
        except IMPOSSIBLE:
            return -np.inf

    def largest_log_gamma(self, x: Array) -> float:
        function = self.derivatives.log_gammas
        return 0.0 if function is None else float(self.run(function, x)[0])

    def exact_gradient(self, x: Array) -> tuple[float, Array] | None:
        if (function := self.derivatives.gradient) is None:
            return None
        try:
            value, slopes = self.run(function, x)
        except NO_DERIVATIVE:
            return self.value(x), np.full(len(x), np.nan)
        return float(value), slopes

    def gradient(self, x: Array) -> tuple[float, Array]:
        exact = self.exact_gradient(x)
        # A branch that is not taken can still put a NaN into the gradient.
        if exact and (np.isfinite(exact[1]).all() or not np.isfinite(exact[0])):
            return exact
        return difference_gradient(self.value, x, self.space.bounded)

    def information(self, x: Array, directions: Array) -> Array | None:
        if not directions.size:
            return directions
        # Compiled gradients are so quick that differencing them beats compiling again.
        function = self.derivatives.information if self.derivatives.backend == "python" else None
        try:
            return None if function is None else self.run_stacked(function, x, directions)[0]
        except NO_DERIVATIVE:
            return None
