"""From graphs to callables, on the back end that suits the work ahead."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pymc.pytensorf import compile as compile_with_generators
from pymc.pytensorf import (
    find_rng_nodes,
    replace_rng_nodes,
    reseed_rngs,
    resolve_backend_compile_kwargs,
    rewrite_pregrad,
)
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph import graph_replace, vectorize_graph
from pytensor.graph.basic import Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import MergeOptimizer, in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.link.vm import VMLinker
from pytensor.scan.op import Scan
from pytensor.tensor.rewriting.math import local_pow_specialize, local_useless_reduce

from pmmle.core.arguments import one_of
from pmmle.core.arrays import Array, Values
from pmmle.core.errors import InputError
from pmmle.graph.backend.folding import fold
from pmmle.graph.backend.interpreter import Interpreter, can_interpret
from pmmle.graph.backend.precision import widened
from pmmle.graph.backend.rewrites import tidy, without_nudges
from pmmle.graph.backend.tensors import Tensor, has_dims
from pmmle.graph.backend.ufuncs import split_long, use_numpy

BACKENDS = {"python": None, "numba": "NUMBA", "c": "CVM"}

# PyTensor's Python back end, for graphs that PyMC compiles. The last rewrite lets it run long sums.
PYTHON_MODE = get_mode("FAST_COMPILE").register((split_long, 100))

# Compiling is not thread-safe.
_LOCK = threading.RLock()


@contextmanager
def without_c() -> Iterator[None]:
    """Keep PyTensor from running a C compiler, which costs a second for each operation."""
    with _LOCK, pytensor.config.change_flags(cxx=""), np.errstate(all="ignore"):
        yield


@contextmanager
def in_double() -> Iterator[None]:
    """Build graphs in double precision, whatever the user's ``floatX`` is."""
    with _LOCK, pytensor.config.change_flags(floatX="float64"):
        yield


@contextmanager
def quickly() -> Iterator[None]:
    """Have PyMC use the Python back end: it compiles in a tenth of a second, Numba in several."""
    with without_c(), pytensor.config.change_flags(mode=PYTHON_MODE):
        yield


def model_function(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], random: bool = False
) -> Callable[..., list[Array]]:
    """Compile graphs of a model as they stand, for a few calls.

    The function takes a dict with the inputs by name and, if it is `random`, a generator.
    """
    with quickly():
        # The generators are replaced in place, so no other thread may do the same meanwhile.
        outputs = replace_rng_nodes(list(outputs)) if random else list(outputs)
        function = compile_with_generators(list(inputs), outputs, on_unused_input="ignore")
        generators = find_rng_nodes(outputs)

    def call(values: Values, rng: np.random.Generator | None = None) -> list[Array]:
        with quickly():
            if rng is not None:
                reseed_rngs(generators, int(rng.integers(2**62)))
            return [
                np.array(x)
                for x in function(*(np.asarray(values[v.name], v.dtype) for v in inputs))
            ]

    return call


def choose_backend(requested: str | None, outputs: Sequence[Tensor]) -> str:
    """Prefer NumPy, which compiles in milliseconds, unless the graph loops in Python."""
    loops = any(isinstance(op, Scan) for op in ops_in(outputs))
    backend = ("numba" if loops else "python") if requested is None else str(requested).lower()
    one_of("backend", backend, BACKENDS)
    try:
        if backend != "python":
            pytensor.config.base_compiledir.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=pytensor.config.base_compiledir).close()
    except OSError as error:
        if requested is None:
            return "python"
        raise InputError(
            f"backend={requested!r} needs a folder for its cache ({error}). Name one in "
            "PYTENSOR_FLAGS=base_compiledir=FOLDER, or leave backend= out."
        ) from error
    return backend


def compile_arguments(backend: str | None, given: dict[str, Any] | None) -> dict[str, Any]:
    """Return what ``pm.sample`` makes of its arguments ``backend`` and ``compile_kwargs``."""
    return dict(resolve_backend_compile_kwargs(backend, given))


def ops_in(outputs: Sequence[Tensor]) -> list[Any]:
    """List the operations of a graph."""
    return [variable.owner.op for variable in ancestors(outputs) if variable.owner]


def lowered(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Return graphs of plain axes in double precision, with invalid parameters impossible."""
    # PyMC's CAR sums a scalar along an axis, which runs only once that sum is rewritten away.
    checks = in2out(local_check_parameter_to_ninf_switch, local_useless_reduce)
    if any(has_dims(variable) for variable in ancestors(outputs)):
        outputs = rewrite_graph(list(outputs), include=("lower_xtensor",), clone=True)
    return widened(rewrite_graph(list(outputs), include=(), custom_rewrite=checks, clone=True))


@in_double()
def stabilised(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Rewrite such forms as ``log(sigmoid(x))``, which must happen before differentiating."""
    with without_c():
        graph = FunctionGraph(outputs=list(outputs), copy_inputs=False)
        without_nudges.rewrite(graph)
        graph = rewrite_pregrad(graph)
        in2out(local_pow_specialize).rewrite(graph)
        split_long.rewrite(graph)
    return list(graph.outputs)


def evaluate(outputs: Sequence[Tensor], values: dict[Tensor, Array]) -> list[Array]:
    """Compute graphs once."""
    if all(isinstance(output, Constant) for output in outputs):
        return [output.data for output in outputs]
    return _Function(list(values), lowered(outputs), "python", once=True)(*values.values())


@in_double()
def gradient_of(cost: Tensor, wrt: Tensor) -> Tensor:
    """Differentiate; what `cost` does not depend on has a slope of 0."""
    return pytensor.grad(cost, wrt, disconnected_inputs="ignore")


@in_double()
def batched(outputs: Sequence[Tensor], direction: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Let graphs that are linear in `direction` take a stack of them; return it and the outputs."""
    stack = pt.matrix(shape=(None, *direction.type.shape))
    with without_c():
        stacked = vectorize_graph(fold(tidy(outputs), direction), {direction: stack})
    return stack, [
        new if new.ndim > old.ndim else pt.broadcast_to(new, (stack.shape[0], *new.shape))
        for old, new in zip(outputs, stacked, strict=True)
    ]


class Compiled:
    """A compiled graph. What depends on the data alone is computed once for each data set."""

    @in_double()
    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        data: Sequence[Tensor],
        backend: str,
    ) -> None:
        if backend == "python":
            with without_c():
                outputs = tidy(outputs)
        steady = _steady_frontier(inputs, outputs)
        holes = [variable.type() for variable in steady]
        outputs = graph_replace(list(outputs), dict(zip(steady, holes, strict=True)))
        self._prepare = _Function(data, steady, "python")
        self._run = _Function([*inputs, *holes], outputs, backend)

    def bind(self, data: Sequence[Array]) -> Callable[..., list[Array]]:
        """Return the function of the inputs alone, on these data."""
        steady = self._prepare(*data)
        return lambda *arguments: self._run(*arguments, *steady)


def _steady_frontier(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
    """Return the largest subgraphs that do not depend on `inputs`."""
    moving, frontier = set(inputs), {}
    for node in toposort(outputs):
        if not moving.isdisjoint(node.inputs):
            moving.update(node.outputs)
            frontier.update(dict.fromkeys(node.inputs))
    frontier.update(dict.fromkeys(outputs))
    return [v for v in frontier if v not in moving and not isinstance(v, Constant)]


class _Function:
    """A PyTensor function that any thread may call."""

    def __init__(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], backend: str, once: bool = False
    ) -> None:
        self._flags, self._is_linked = without_c if backend == "python" else nullcontext, False
        # PyTensor's functions and inner graphs keep their inputs in storage of their own.
        self._lock: AbstractContextManager[Any] = threading.RLock()
        with _LOCK, self._flags(), np.errstate(all="ignore"):
            if backend == "python":
                graph = FunctionGraph(list(inputs), list(outputs), copy_inputs=False)
                use_numpy.rewrite(graph)
                MergeOptimizer().rewrite(graph)
                if can_interpret(graph):
                    self._function = Interpreter(graph, checked=once)
                    self._lock = nullcontext() if self._function.is_reentrant else self._lock
                    return
                outputs, mode = graph.outputs, Mode(VMLinker(use_cloop=False, c_thunks=False), None)
            else:
                mode = get_mode(BACKENDS[backend])
            self._function = pytensor.function(
                list(inputs), list(outputs), mode=mode, on_unused_input="ignore", trust_input=True
            )

    def __call__(self, *arguments: Array) -> list[Array]:
        with self._lock, np.errstate(all="ignore"):
            if self._is_linked:
                return list(self._function(*arguments))
        # Inner graphs are linked at their first call, by a C compiler if there is one.
        with _LOCK, self._lock, self._flags(), np.errstate(all="ignore"):
            results = list(self._function(*arguments))
            self._is_linked = True
            return results
