"""A model's mixtures, read off its log densities, so that the families' rules hold for them too."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from pmmle.core.arrays import Array, quietly
from pmmle.core.objective import EDGE
from pmmle.graph.backend.compiling import Compiled
from pmmle.graph.backend.derivatives import Joint
from pmmle.graph.backend.tensors import (
    REARRANGING,
    Tensor,
    computed_in,
    depends_on,
    is_discrete,
    operation_name,
    through,
)
from pmmle.graph.program import Program
from pmmle.mixtures.degeneracy import has_spare_component, spike_gains

# Operations by which a log density can enter the log-likelihood as it is.
_ADDING = {
    *REARRANGING,
    "Add",
    "Sub",
    "Neg",
    "Mul",
    "Sum",
    "Switch",
    "Check",
    "CheckParameterValue",
}


class Components:
    """Each mixture's table: the log of weight times density (components × rows)."""

    def __init__(self, program: Program) -> None:
        self.program = program
        sums = (v for v in through(program.terms, _ADDING) if v.owner)
        self._tables = [table for v in sums if (table := _table(v, program.vector)) is not None]
        # Extra zeros are a component with no parameters to collapse or to swap.
        inflated = computed_in(program.density.draws.values(), "DiracDeltaRV")
        self.any = len(self._tables) > len(inflated)

    @cached_property
    def _function(self) -> Compiled:
        return self.program.derivatives.compile([], self._tables)

    def tables(self, joint: Joint, point: Array) -> list[Array]:
        return joint.run(self._function, point) if self._tables else []

    @cached_property
    def _at_origin(self) -> list[tuple[Array, Array]]:
        """Each table where components with like parameters coincide, and with other weights."""
        program, space = self.program, self.program.parameters.space
        origin = np.zeros(program.vector.type.shape[0])
        for name, block in program.parameters.blocks.items():
            if program.parameters.supports[name].kind == "ordered":
                origin[block[1:]] = -EDGE * space.floor[block[1:]]
        shifted, joint = origin.copy(), program.joint(program.density)
        shifted[: space.size] += (space.bounded & ~space.scales) * np.random.default_rng(0).random(
            space.size
        )
        return list(zip(self.tables(joint, origin), self.tables(joint, shifted), strict=True))

    @cached_property
    def counts(self) -> tuple[int, ...]:
        return tuple(sorted(len(table) for table, _ in self._at_origin))

    @cached_property
    @quietly
    def _alike(self) -> list[bool]:
        """Whether each mixture is as a family's is: of like components, with free weights."""
        return [
            table.shape[1] > 1
            and np.allclose(table - table[:, :1], (table - table[:, :1])[0], rtol=1e-6, atol=1e-6)
            and bool(np.ptp(other - table, axis=0).max() > 1e-6)
            for table, other in self._at_origin
        ]

    def _shares(self, joint: Joint, point: Array) -> Iterator[tuple[Array, Array]]:
        for table in itertools.compress(self.tables(joint, point), self._alike) if self.any else ():
            yield table, responsibilities_in(table)

    def has_spare(self, joint: Joint, point: Array) -> bool:
        return any(
            has_spare_component(shares, np.ones(shares.shape[1]), shares.sum(axis=1))
            for _, shares in self._shares(joint, point)
        )

    def spikes(self, joint: Joint, point: Array) -> Iterator[tuple[Array, Array]]:
        """Yield each mixture's `spike_gains`, and its components' rows."""
        observed, supports = self.program.roles.observed, self.program.parameters.supports
        matrices = (
            self.program.start[n] for n, s in supports.items() if s.kind.startswith("cholesky-cov")
        )
        width = max((_width(m) for m in matrices), default=1)
        if observed and all(map(is_discrete, observed)):
            return
        rows = {n for y in self.program.density.observed.values() for n in (y.size, *y.shape[:1])}
        for table, shares in self._shares(joint, point):
            # Where a state belongs to a group of rows, a high density may only mean a small group.
            if rows and table.shape[1] not in rows:
                continue
            counts = shares.sum(axis=1)
            heights = np.vecdot(shares, np.nan_to_num(table)) / counts - np.log(
                counts / counts.sum()
            )
            # A normal's mean log density is minus half the log of its variance, plus a constant.
            variances = np.exp(-2 * (heights - np.nanmin(heights)))
            relative = variances / np.nansum(counts * variances) * counts.sum()
            gains = spike_gains(relative[:, None], counts, 2 * width + 3) * (counts > 0.5)
            # The rows of a potential may be discrete, unless their density passes 1.
            yield np.nan_to_num(gains * (bool(observed) | (heights > 0))), counts


def responsibilities_in(table: Array) -> Array:
    """Return each component's probability for each row of a table."""
    from scipy.special import softmax

    return np.asarray(softmax(table, axis=0))


def _width(matrix: Array) -> int:
    is_square = matrix.ndim > 1 and matrix.shape[-1] == matrix.shape[-2]
    return matrix.shape[-1] if is_square else math.isqrt(2 * matrix.shape[-1])


def _table(result: Tensor, vector: Tensor) -> Tensor | None:
    """Return the logs of the terms, if `result` is the log of a sum of several exponentials."""
    name, inputs = operation_name(result), result.owner.inputs
    inner = operation_name(inputs[0]) if name == "Log" and inputs[0].owner else None
    if name == "LogSumExp" and len(result.owner.op.axis) == 1:
        terms, table = inputs * 2, pt.moveaxis(inputs[0], result.owner.op.axis[0], 0)
    elif name == "LogAddExp":
        terms, table = inputs, pt.stack(pt.broadcast_arrays(*inputs))
    elif inner == "Add":
        terms = [v for v in through(inputs, ["Add"]) if not v.owner or operation_name(v) != "Add"]
        table = pt.log(pt.stack(pt.broadcast_arrays(*terms)))
    elif inner == "Sum" and len(axes := list(inputs[0].owner.op.axis or [])) == 1:
        terms, table = (
            inputs[0].owner.inputs * 2,
            pt.log(pt.moveaxis(inputs[0].owner.inputs[0], axes[0], 0)),
        )
    else:
        return None
    exponentials = [computed_in([term], "Exp") if inner else [term] for term in terms]
    if sum(depends_on(own, [vector]) for own in exponentials) < 2:
        return None
    return table.reshape((table.shape[0], -1))
