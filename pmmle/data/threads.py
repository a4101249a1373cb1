"""Blocks of rows on all cores. The split never depends on the thread count, so nor do results.

Jobs use ``np.dot`` for products with a small result, for which ``@`` would keep the GIL.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

# Only one caller at a time spreads its work. Others, nested or concurrent, find the cores taken.
_CORES = threading.Lock()
_owner = threading.local()


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    """Return the threads of one process. Starting them takes as long as a pass over a block."""
    return ThreadPoolExecutor(count, thread_name_prefix="pmmle")


@contextmanager
def own_cores() -> Iterator[None]:
    """Take over BLAS's threads, as many as it was allowed, for `in_threads` to use."""
    if not _CORES.acquire(blocking=False):
        yield
        return
    try:
        allowed = [library.num_threads for library in _blas().lib_controllers]
        count = min(allowed, default=os.cpu_count() or 1)
        with _blas().limit(limits=1):
            _owner.pool = (os.getpid(), _pool(count, os.getpid())) if count > 1 else None
            yield
    finally:
        _owner.pool = None
        _CORES.release()


def in_threads[T, R](job: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Yield ``job(item)`` for each item, in order."""
    if len(items) < 2:
        yield from map(job, items)
        return
    with own_cores():
        # A forked process inherits the pool but not its threads.
        process, pool = getattr(_owner, "pool", None) or (None, None)
        yield from pool.map(job, items) if pool and process == os.getpid() else map(job, items)
