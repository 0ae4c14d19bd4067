"""Work that Python drives, outside any trace and perhaps on a thread of its own."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator

import jax
from jax.extend.backend import get_backend, register_backend_cache

_lost_threads = False

# `jax.clear_caches` resets the count that `_note_fork` reads, and empties this cache with it.
_witness = functools.cache(lambda: None)
_witness()
register_backend_cache(_witness, "jaxgp_online's record of cleared caches")


def _note_fork() -> None:
    """Whether the parent had begun to start a backend, which it counts as a miss of a cache.

    Asking JAX itself would wait for a lock, which a thread that was not copied may hold for good.
    """
    global _lost_threads
    were_cleared = _witness.cache_info().currsize == 0
    _lost_threads = were_cleared or get_backend.cache_info().misses > 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def refuse_if_forked() -> None:
    if _lost_threads:
        raise RuntimeError(
            "This process was forked from one that had used JAX, whose threads a fork does not "
            "copy, so this call would hang. Start workers with "
            '`multiprocessing.get_context("spawn")`, or with joblib.'
        )


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """Compute on the CPU in float64, whatever the caller's settings, even inside their trace."""
    refuse_if_forked()
    with jax.enable_x64(), jax.default_device("cpu"), jax.core.eval_context():
        yield


class Worker(threading.Thread):
    """A thread that gives up once the program ends. A daemon would be killed inside XLA."""


def give_up_if_ending() -> None:
    """The program goes on for as long as any thread does that Python waits for."""
    if isinstance(threading.current_thread(), Worker):
        others = (thread for thread in threading.enumerate() if not isinstance(thread, Worker))
        if not any(thread.is_alive() and not thread.daemon for thread in others):
            raise SystemExit
