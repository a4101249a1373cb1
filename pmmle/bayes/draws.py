"""Taking draws out of a tree."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pmmle.core.arrays import Values

if TYPE_CHECKING:
    import xarray as xr


def thinned(idata: xr.DataTree, most: int | None = None) -> Values:
    """Return at most `most` evenly spaced draws of each variable, with chains laid end to end."""
    posterior = idata["posterior"]
    total = posterior.sizes["chain"] * posterior.sizes["draw"]
    return {
        str(name): draws.to_numpy().reshape(total, *draws.shape[2:])[
            :: math.ceil(total / (most or total))
        ]
        for name, draws in posterior.data_vars.items()
    }
