"""Work that Python drives, outside any trace and perhaps on a thread of its own."""

import contextlib
import os
import threading
from collections.abc import Iterator

import jax
from jax._src.xla_bridge import backends_are_initialized

_lost_threads = False


def _note_fork() -> None:
    global _lost_threads
    _lost_threads = backends_are_initialized()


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
