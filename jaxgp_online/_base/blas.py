"""Holding BLAS to one thread. NumPy, SciPy and XLA each have a pool, and they would fight."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)
_limited = threading.Lock()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the process's, and only the thread that set it can lift it again."""
    with contextlib.ExitStack() as stack:
        if _limited.acquire(blocking=False):
            stack.callback(_limited.release)
            stack.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield
