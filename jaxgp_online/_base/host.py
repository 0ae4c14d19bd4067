"""Work that Python drives, outside any trace and perhaps on a thread of its own."""

import contextlib
import threading
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """Compute values in float64, whatever the caller's settings, and even inside their trace."""
    with jax.enable_x64(), jax.core.eval_context():
        yield


class Worker(threading.Thread):
    """A thread that gives up once the program ends. A daemon would be killed inside XLA."""


def give_up_if_ending() -> None:
    if isinstance(threading.current_thread(), Worker) and not threading.main_thread().is_alive():
        raise SystemExit
