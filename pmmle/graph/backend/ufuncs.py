"""NumPy versions of the operations that PyTensor's Python back end loops over."""

from itertools import batched
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from scipy.linalg import solve_triangular
from scipy.special import polygamma

from pmmle.core.arrays import Array

# PyTensor's Python back end takes at most 32 operands, the result among them. The Hessian of a
# product of n factors has n³ operands, so products are cut much shorter.
_MOST_INPUTS = {ps.Add: 31, ps.Mul: 6}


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


def solve_lower(a: Array, b: Array) -> Array:
    """Solve a stack of lower triangular systems, by forward substitution over the whole stack."""
    if a[..., 0, 0].size == 1:
        columns = np.moveaxis(b, -2, 0)
        flat = solve_triangular(
            a.reshape(a.shape[-2:]),
            columns.reshape(len(columns), -1),
            lower=True,
            check_finite=False,
        )
        return np.moveaxis(np.reshape(flat, columns.shape), 0, -2)
    x = np.empty(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:])
    for row in range(a.shape[-1]):
        known = a[..., row : row + 1, :row] @ x[..., :row, :]
        x[..., row, :] = (b[..., row, :] - known[..., 0, :]) / a[..., row, row, None]
    return x


def solve_upper(a: Array, b: Array) -> Array:
    """Solve a stack of upper triangular systems."""
    return solve_lower(a[..., ::-1, ::-1], b[..., ::-1, :])[..., ::-1, :]


VECTORISED = {
    ps.Softplus: (f"{__name__}.softplus", 1, 1),
    ps.Log1mexp: (f"{__name__}.log1mexp", 1, 1),
    ps.TriGamma: (f"{__name__}.trigamma", 1, 1),
    ps.Second: (f"{__name__}.second", 2, 1),
    ps.Identity: ("numpy.array", 1, 1),
    ps.Clip: ("numpy.clip", 3, 1),
}
_SOLVERS = (f"{__name__}.solve_upper", 2, 1), (f"{__name__}.solve_lower", 2, 1)


@node_rewriter([Elemwise])  # type: ignore[untyped-decorator]
def _vectorise(graph: Any, node: Any) -> Any:
    spec = VECTORISED.get(type(node.op.scalar_op))
    if spec is None or node.op.nfunc_spec == spec:
        return None
    return Elemwise(node.op.scalar_op, nfunc_spec=spec).make_node(*node.inputs).outputs


@node_rewriter([Blockwise])  # type: ignore[untyped-decorator]
def _solve_at_once(graph: Any, node: Any) -> Any:
    op = node.op.core_op
    if not isinstance(op, SolveTriangular) or op.unit_diagonal or node.op.gufunc_spec in _SOLVERS:
        return None
    a, b = node.inputs
    core = SolveTriangular(lower=op.lower, b_ndim=2)
    solve = Blockwise(core, gufunc_spec=_SOLVERS[op.lower])
    return [solve(a, b) if op.b_ndim == 2 else solve(a, b[..., None])[..., 0]]


@node_rewriter([Elemwise])  # type: ignore[untyped-decorator]
def _split(graph: Any, node: Any) -> Any:
    """Take a long sum or product in several short ones."""
    most = _MOST_INPUTS.get(type(node.op.scalar_op))
    if most is None or len(node.inputs) <= most:
        return None
    parts = [part.astype(node.outputs[0].dtype) for part in node.inputs]
    while len(parts) > 1:
        parts = [node.op(*few) if few[1:] else few[0] for few in batched(parts, most)]
    return parts


split_long = in2out(_split)
use_numpy = in2out(_vectorise, _solve_at_once, _split)
