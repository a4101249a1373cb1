"""The one way in which pmmle compiles a loop."""

import re
from collections.abc import Callable
from functools import cache, partial, wraps

# Sums may be reordered, which lets them vectorise. NaN and infinity keep their meaning.
SUMS = frozenset({"contract", "reassoc", "nsz"})


def kernel[**P, R](
    arguments: str, fastmath: frozenset[str] = frozenset({"contract"})
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Compile a function with Numba when it is first called: once, cached on disk, without the GIL.

    In `arguments`, ``f8[2]`` is a contiguous float64 matrix to read and ``f8[2]!`` one to write.
    """

    def spell(match: re.Match[str]) -> str:
        return f"Array({match[1]}, {match[2]}, 'C', readonly={not match[3]})"

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @cache
        def compiled() -> Callable[P, R]:
            from numba import njit

            signature = "(" + re.sub(r"(\w+)\[(\d)\](!?)", spell, arguments) + ",)"
            jit = partial(njit, signature, nogil=True, fastmath=set(fastmath), error_model="numpy")
            try:
                result: Callable[P, R] = jit(cache=True)(function)
            except (RuntimeError, OSError):  # No folder can be written to, or the disk is full.
                result = jit(cache=False)(function)
            return result

        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            return compiled()(*args, **kwargs)

        return call

    return decorate
