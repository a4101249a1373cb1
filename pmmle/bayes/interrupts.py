"""Ctrl-C that stops sampling for good.

``pm.sample`` catches KeyboardInterrupt, goes on to the next chain and returns what it has. A
comparison made from half-tuned chains would look like any other, so none is made.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Stopped(BaseException):
    """An interrupt that PyMC does not catch."""


@contextmanager
def stopping_on_interrupt() -> Iterator[None]:
    """Let Ctrl-C leave the block as a KeyboardInterrupt, whatever inside would catch one."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    process = os.getpid()

    def stop(*_: object) -> None:
        # Forked chains inherit this handler, and end quietly on the usual exception.
        raise _Stopped if os.getpid() == process else KeyboardInterrupt

    signal.signal(signal.SIGINT, stop)
    try:
        yield
    except _Stopped:
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
