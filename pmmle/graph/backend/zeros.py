"""Logs of probabilities that are exactly 0, such as that of seeing a species that is absent.

Such a state has no weight in a sum over states. But its slope is infinite, and the product of the
two would make the whole gradient NaN.
"""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt

from pmmle.graph.backend.rewrites import rewritten
from pmmle.graph.backend.tensors import Tensor, depends_on, operation_name

_POLES = {"Log": 0.0, "Log1p": -1.0}


def with_level_zeros(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """Return equal graphs, in which a log of 0 has a slope of 0 in `inputs`."""

    def level(log: Tensor) -> Tensor | None:
        pole, argument = _POLES.get(operation_name(log)), log.owner.inputs[0]
        if pole is None or not depends_on([argument], inputs):
            return None
        is_zero = pt.eq(argument, pole)
        return pt.switch(is_zero, -np.inf, log.owner.op(pt.switch(is_zero, 1.0, argument)))

    return rewritten(outputs, level)
