"""A family's rows as an observed variable, or, if they have weights, as a potential."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pmmle.core.arguments import refuse_if_huge
from pmmle.core.arrays import Array
from pmmle.data import Rows, read_new
from pmmle.graph.backend.tensors import Tensor
from pmmle.graph.from_family.parameters import Tensors, is_plain
from pmmle.graph.reading.terms import WEIGHTS
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.simulation import simulate

NAME = "x"


def declare_rows(bound: BoundFamily, rows: Rows, params: Tensors) -> None:
    """Add the rows to the model in context. Labels are their positions among the levels."""
    width = len(bound.schema.names)
    what = f"A PyMC model of {rows.n_rows:,} rows by {width:,} columns"
    refuse_if_huge(rows.n_rows * width, what, "Use a sample of the rows.")
    block = rows.block()
    discrete = all(part.density.discrete for part in bound.density.parts)
    cells = np.nan_to_num(block.floats).astype(np.int64 if discrete else float)
    distribution = RowDistribution(
        bound, rows, {name: value.ndim for name, value in params.items()}
    )
    if (block.weights != 1).any():
        weights = pm.Data(WEIGHTS.format(NAME), block.weights)
        pm.Potential(NAME, weights * distribution.logp(pt.as_tensor(cells), None, *params.values()))
    elif block.seen is None and (dist := _native(bound, cells)) is not None:
        observed = cells.ravel() if dist.ndim == 1 else cells
        pm.modelcontext(None).register_rv(dist, NAME, observed=observed)
    else:
        axes = (
            ",".join(f"p{j}_{i}" for i in range(n))
            for j, n in enumerate(distribution.ndims.values())
        )
        pm.CustomDist(
            NAME,
            np.zeros(width),
            *params.values(),
            logp=distribution.logp,
            random=distribution.random,
            signature=f"(d),{','.join(f'({each})' for each in axes)}->(d)",
            dtype=cells.dtype.name,
            class_name=type(bound.family).__name__,
            observed=cells,
        )


@dataclass(frozen=True, eq=False)
class RowDistribution:
    """The density and the draws of whole rows. Cells that `like` lacks are integrated out.

    The methods take a row of zeros, which tells PyMC the width, and then the parameters.
    """

    bound: BoundFamily
    like: Rows
    ndims: dict[str, int]

    def _named(self, values: tuple[Any, ...]) -> dict[str, Any]:
        """Name the parameters, and drop the leading axes of length 1 that PyMC adds."""
        pairs = zip(self.ndims.items(), values, strict=True)
        return {name: value[(0,) * (value.ndim - ndim)] for (name, ndim), value in pairs}

    def logp(self, cells: Tensor, _: Any, *values: Tensor) -> Tensor:
        params, seen = self._named(values), self.like.block().seen
        x = cells.astype("float64")
        terms = self.bound.density.pymc_logp(x if seen is None else x * seen, seen, params)
        if self.bound.n_components == 1:
            return pt.sum(terms, axis=0)
        return pt.logsumexp(pt.log(params["w"])[:, None] + terms, axis=0)

    def random(self, _: Array, *values: Array, rng: np.random.Generator, size: Any) -> Array:
        params = self.bound.complete(self._named(values))
        drawn = read_new(self.bound.schema, simulate(self.bound, params, self.like, rng))
        return np.nan_to_num(drawn.in_memory().block().floats)


def _native(bound: BoundFamily, cells: Array) -> Tensor | None:
    """Return the rows' distribution as one of PyMC's own, where there is one."""
    density, model = bound.density, pm.modelcontext(None)
    if density.parts[0].density is not density or not all(map(is_plain, density.parameters)):
        return None
    if bound.mixed and (bound.n_components == 1 or not (density.joint or bound.schema.flat)):
        return None
    dist = density.pymc_distribution(
        {each.name: model[each.name] for each in density.parameters}, cells
    )
    shape = cells.shape[:1] if bound.schema.flat and not density.joint else cells.shape
    return pm.Mixture.dist(model["w"], dist(), shape=shape) if bound.mixed else dist(shape=shape)
