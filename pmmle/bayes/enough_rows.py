"""Too few rows for a flat prior on the spread of a normal distribution in a PyMC model.

With n values, m free means and k free standard deviations, the likelihood falls like the
(n - m)th power of the spread once the means are integrated out, so n - m must exceed k.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
import pymc as pm

from pmmle.bayes.evaluator import free_behind, quick_function
from pmmle.bayes.propriety import refuse_flat
from pmmle.graph.tensor import plain
from pmmle.likelihood import Values

LOCATION_SCALE = (pm.Normal, pm.LogNormal, pm.StudentT, pm.Laplace, pm.Logistic, pm.Gumbel)


def check_rows(model: pm.Model, values: Values, endless: Values, observed: Values) -> None:
    """Refuse a spread with too few rows. `endless` marks the free elements of infinite range."""
    sizes = {name: int(mask.sum()) for name, mask in endless.items() if mask.any()}
    users = defaultdict(list)
    for rv in model.observed_RVs:
        if rv.name in observed and isinstance(rv.owner.op, (*LOCATION_SCALE, pm.MvNormal)):
            *_, spread = rv.owner.op.dist_params(rv.owner)
            users[tuple(name for name in free_behind(model, [spread]) if name in sizes)].append(rv)
    for spreads, rvs in users.items():
        if not spreads:
            continue
        data = [observed[rv.name] for rv in rvs]
        cells = sum(int(np.sum(~np.isnan(np.ma.filled(rows, np.nan)))) for rows in data)
        elsewhere = free_behind(model, [rv for rv in model.observed_RVs if rv not in rvs], rvs)
        means = sum(
            sizes.get(name, 0) for name in {*free_behind(model, rvs)} - {*spreads, *elsewhere}
        )
        count = sum(sizes[name] for name in spreads)
        width = np.shape(data[0])[-1] if isinstance(rvs[0].owner.op, pm.MvNormal) else 0
        if width and count >= width * (width + 1) // 2:
            cells, least = cells // width, 2 * width + 1 + -(-means // width)
        else:
            # A covariance is the square of a spread.
            power = _power(model, rvs[0], spreads, values) / (2 if width else 1)
            least = means + int(np.round(count / power, 3)) + 1 if power > 0 else 0
        if cells < least:
            refuse_flat(list(spreads), f"it needs at least {least} rows, and there are {cells}")


def _power(model: pm.Model, rv: Any, spreads: Collection[str], values: Values) -> float:
    """Return how the spread grows with its parameters: 1 for an sd, ½ for a variance."""
    *_, spread = rv.owner.op.dist_params(rv.owner)
    known = [free for free in model.free_RVs if free.name in values]
    function = quick_function(known, [plain(spread).max()])
    near, far = (
        function(values | {name: factor * (1 + np.abs(values[name])) for name in spreads})[0]
        for factor in (1e6, 2e6)
    )
    return float(np.log2(far / near)) if 0 < near < np.inf and far > 0 else 0.0
