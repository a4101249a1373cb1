"""Components that have collapsed, that rest on a few rows, or that are spare.

Families, classifiers and PyMC models are all held to these rules.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pmmle.core.arrays import Array, Values, quietly
from pmmle.core.errors import listing
from pmmle.families.base.parameter import Parameter
from pmmle.families.densities.density import Density, Part

# A variance below this share of the components' average is suspect, if few rows lie behind it.
# Thinner peaks are so narrow that a search finds them only by luck.
THIN = 0.04


class Collapse(NamedTuple):
    """A parameter of one component that makes the likelihood infinite, and the columns to blame."""

    component: int
    part: Part
    parameter: Parameter
    blamed: Array
    flaw: str

    def columns(self, names: Sequence[Hashable]) -> str:
        return listing(
            repr(names[j])
            for j in self.part.columns[np.broadcast_to(self.blamed, len(self.part.columns))]
        )


def collapses(density: Density[Any], params: Values) -> Iterator[Collapse]:
    """Yield the first such parameter of each part and component."""
    for part in density.parts:
        found: set[int] = set()
        for each in (p for p in part.parameters if p.known is None and not p.domain.attainable):
            value = params[each.name]
            for k in np.flatnonzero(
                each.domain.on_edge(value).reshape(len(value), -1).any(axis=1)
            ).tolist():
                if k not in found:
                    found.add(k)
                    yield Collapse(k, part, each, *each.domain.flaw(value[k]))


def spike_gains(relative_variances: Array, counts: Array, few_rows: int) -> Array:
    """Return the log-likelihood that components of few rows owe to being far thinner than most.

    Any sample has a few rows that nearly coincide, or nearly lie in a plane, by chance.
    """
    thin = (relative_variances.min(axis=-1) < THIN) & (counts < few_rows)
    return np.where(
        thin, -counts / 2 * np.log(relative_variances.clip(1e-300, 1)).sum(axis=-1), 0.0
    )


def spikes(density: Density[Any], params: Values, n_obs: float) -> Array:
    """Return the `spike_gains` of a family's components."""
    counts, gains = params["w"] * n_obs, np.zeros(params["w"].shape)
    for part in density.parts if (counts < density.few_rows).any() else ():
        if (shares := part.density.relative_variances(part.inner(params), params["w"])) is not None:
            gains += spike_gains(shares, counts, part.density.few_rows)
    return gains


def spike_caution(gains: Array, counts: Array) -> list[str]:
    """Name a component that has such a gain."""
    return [
        f"Component {k} rests on about {counts[k]:.2g} rows and is far thinner than the others. "
        "Chance alone makes such peaks, and they flatter AIC and BIC. Unless those rows are a "
        "group that you know, use fewer components or share the spread, as in shared=['cov']."
        for k in np.flatnonzero(gains)[:1]
    ]


def has_spare_component(responsibilities: Array, weights: Array, counts: Array) -> bool:
    """Say whether fewer components fit as well: one has no rows, or two coincide.

    `responsibilities` (components × rows) and `weights` may be of a sample. `counts` is the weight
    of each component in all the rows.
    """
    return bool(counts.min() < 1e-7 or coinciding(responsibilities, weights, counts).any())


@quietly
def coinciding(responsibilities: Array, weights: Array, counts: Array) -> Array:
    """Mark the components whose density is that of another."""
    ratios = responsibilities / counts[:, None]
    products = ratios * weights @ ratios.T
    # About the variance of two densities' log ratio. What parting them gains goes with its square.
    gaps = (products.diagonal() + products.diagonal()[:, None]) / products - 2
    np.fill_diagonal(gaps, np.inf)
    return np.asarray((counts.sum() * gaps**2 < 1e-4).any(axis=1))
