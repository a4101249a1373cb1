"""The default prior of a family that has no conjugate one: wide, and in the units of the data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pmmle.core.arrays import Array, Values
from pmmle.families.base.domains import Covariance, Domain, Positive
from pmmle.families.kernels.cholesky import diagonal
from pmmle.families.priors.prior import Prior

# A positive parameter may lie a factor of 50 from its first estimate, and a location ten spreads.
LOG_SPREAD, SPREADS = 2.0, 10.0


@dataclass(frozen=True, eq=False)
class WeakPrior(Prior):
    """For each parameter apart: a normal, a log-normal or an inverse Wishart."""

    settings: Mapping[str, Mapping[str, tuple[Array, Domain]]]

    @classmethod
    def around(cls, density: Any, shared: frozenset[str], estimate: Values, units: Values) -> Self:
        """Centre the prior on the components' first estimates."""
        settings = {}
        for each in density.parameters:
            value, width = estimate[each.name], each.domain.shape[0]
            if isinstance(each.domain, Covariance):
                psi = np.diag(np.exp(_average(np.log(diagonal(value)))))
                settings[each.name] = {
                    "nu": (np.array([width + 2.0]), Positive(1)),
                    "psi": (psi, each.domain),
                }
                continue
            if each.domain.floor:
                value, spread = np.log(value), np.full(width, LOG_SPREAD)
            else:
                spread = SPREADS * np.exp(_average(np.log(units[each.name])))
            centre = _average(value)
            spread = spread + _average(np.abs(value - centre))
            settings[each.name] = {
                "mu": (centre, Domain(width)),
                "sigma": (spread, Positive(width)),
            }
        return cls(density, shared, settings)

    def hyperparameters(self, kind: str) -> dict[str, tuple[Array, Domain]]:
        return dict(self.settings[kind])

    def replaced(self, kind: str, name: str, value: Array) -> Self:
        own = {**self.settings[kind], name: (value, self.settings[kind][name][1])}
        return replace(self, settings={**self.settings, kind: own})

    def formula(self, kind: str) -> str:
        return f"{self._distribution(kind)}({', '.join(self.settings[kind])})"

    def declare(
        self, kind: str, name: str, cells: Array, layout: dict[str, Any], spread: Any
    ) -> Any:
        import pymc as pm

        from pmmle.families.priors.distributions import inverse_wishart

        first, second = (value for value, _ in self.settings[kind].values())
        if "psi" in self.settings[kind]:
            return inverse_wishart(name, first[0], second, **layout)
        return getattr(pm, self._distribution(kind))(name, first[cells], second[cells], **layout)

    def _distribution(self, kind: str) -> str:
        if "psi" in self.settings[kind]:
            return "InverseWishart"
        [domain] = (each.domain for each in self.density.parameters if each.name == kind)
        return "LogNormal" if domain.floor else "Normal"


def _average(values: Array) -> Array:
    """Average the finite values over the components; 0 where there is none."""
    finite = np.isfinite(values)
    return np.asarray(np.where(finite, values, 0.0).sum(axis=0) / np.maximum(finite.sum(axis=0), 1))
