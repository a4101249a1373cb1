"""NumPy versions of the elementwise operations that PyTensor's Python back end loops over."""

from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.elemwise import Elemwise
from scipy.special import polygamma

from pmmle.likelihood import Array


def softplus(x: Array) -> Array:
    """Return ``log(1 + exp(x))``."""
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


def log1mexp(x: Array) -> Array:
    """Return ``log(1 - exp(x))``."""
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def trigamma(x: Array) -> Array:
    """Return the second derivative of the log gamma function."""
    return np.asarray(polygamma(1, x))


def second(shaped: Array, values: Array) -> Array:
    """Broadcast `values` against `shaped`."""
    return np.broadcast_to(values, np.broadcast_shapes(np.shape(shaped), np.shape(values)))


_VECTORISED = {
    ps.Softplus: (f"{__name__}.softplus", 1, 1),
    ps.Log1mexp: (f"{__name__}.log1mexp", 1, 1),
    ps.TriGamma: (f"{__name__}.trigamma", 1, 1),
    ps.Second: (f"{__name__}.second", 2, 1),
    ps.Identity: ("numpy.array", 1, 1),
    ps.Clip: ("numpy.clip", 3, 1),
}


@node_rewriter([Elemwise])  # type: ignore[untyped-decorator]
def _vectorise(graph: Any, node: Any) -> Any:
    spec = _VECTORISED.get(type(node.op.scalar_op))
    if spec is None or node.op.nfunc_spec == spec:
        return None
    return Elemwise(node.op.scalar_op, nfunc_spec=spec).make_node(*node.inputs).outputs


use_numpy = in2out(_vectorise)
