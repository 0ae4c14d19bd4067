"""Holding BLAS to one thread, whose others would fight XLA's."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)
_lock, _limit, _holders = threading.Lock(), contextlib.ExitStack(), set[object]()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the process's, so the first thread in sets it and the last one out lifts it."""
    holder = object()
    try:
        with _lock:
            _holders.add(holder)
            if len(_holders) == 1:
                _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield
    finally:
        with _lock:
            _holders.discard(holder)
            if not _holders:
                _limit.close()
