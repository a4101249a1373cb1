"""The route from a family and its data to their maximum."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from pmmle.core.errors import InputError
from pmmle.core.executors import Runner
from pmmle.data import Data, read
from pmmle.data.threads import own_cores
from pmmle.families.densities.family import Family, require_family
from pmmle.inference.likelihood import Peak
from pmmle.mixtures.bound import BoundFamily
from pmmle.mixtures.em.first import given_start
from pmmle.mixtures.identifiability import is_single_draw
from pmmle.mixtures.on_rows import OnRows, Request, likelihood_on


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
        return solve_bound(
            BoundFamily.of(family, rows.schema), rows, (deepcopy(initvals), starts), rng, runner
        )


def solve_bound(
    bound: BoundFamily, rows: Data, request: Request, rng: np.random.Generator, runner: Runner
) -> tuple[OnRows, Peak]:
    """Find the maximum on checked rows, of which each component needs a distinct one."""
    if request[0] is not None and bound.n_components == 1:
        given_start(
            bound, rows, request[0]
        )  # A formula needs no start, but a wrong one is refused.
    count = bound.n_components
    distinct = rows.count_distinct(count) if count > 1 else 1
    # One roll of a die tells nothing of the dice, however many: that is a verdict to give.
    if distinct < count and (
        count > rows.n_obs or not is_single_draw(bound, rows.sample(4096, np.random.default_rng(0)))
    ):
        raise InputError(
            f"{bound.family!r} has {count} components, but the data has only {distinct} "
            f"distinct row{'s' * (distinct > 1)}. Use fewer components."
        )
    likelihood = likelihood_on(bound, rows, request)
    return likelihood, likelihood.search(*request, rng, runner)
