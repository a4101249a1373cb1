"""The route from a family and its data to their maximum."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from pmmle.core.executors import Runner
from pmmle.data import read
from pmmle.data.threads import own_cores
from pmmle.families.densities.family import Family, require_family
from pmmle.inference.likelihood import Peak
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.on_rows import OnRows, solve_bound


def solve_family(
    family: Family,
    data: Any,
    *,
    weights: Any = None,
    initvals: Mapping[Any, Any] | None = None,
    starts: int | None = None,
    rng: np.random.Generator,
    runner: Runner,
) -> tuple[OnRows, Peak]:
    """Check the data, and find the family's maximum on it."""
    require_family(family, "fit")
    with own_cores():  # Once, so that the same threads serve every pass.
        rows = read(family, data, weights).guarded()
        likelihood, peak = solve_bound(
            BoundFamily.of(family, rows.schema), rows, (deepcopy(initvals), starts), rng, runner
        )
    likelihood.weights_name = weights if isinstance(weights, str) else None
    return likelihood, peak
