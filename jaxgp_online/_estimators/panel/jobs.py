"""Spreading series over cores, or over a cluster, through joblib."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor

from ..._base.blas import one_blas_thread

_BATCHES_PER_CORE = 32  # few enough to cost little, and enough for the cores to end together
_MOST_IN_BATCH = 256
_IDLE_SECONDS = 300  # after which a worker ends, as joblib's own do

Batch = Sequence[tuple]


def spread(function: Callable, jobs: Batch, n_jobs: int | None) -> list:
    """The function's result for each tuple of arguments. It is the same wherever that is run."""
    if len(jobs) < 2:
        return _run(function, jobs)
    import joblib  # only here, since one series has no use for it

    cores = joblib.effective_n_jobs(n_jobs)
    if cores == 1:
        return _run(function, jobs)
    size = min(len(jobs) // (cores * _BATCHES_PER_CORE) + 1, _MOST_IN_BATCH)
    batches = [jobs[start : start + size] for start in range(0, len(jobs), size)]
    if isinstance(joblib.parallel.get_active_backend()[0], joblib.parallel.LokyBackend):
        results = _beside_workers(function, batches, cores - 1)
    else:
        # A series adds to its rows in place, so they must not come as read-only memory maps.
        parallel = joblib.Parallel(n_jobs, batch_size=1, max_nbytes=None)
        results = parallel(joblib.delayed(_run)(function, batch) for batch in batches)
    return [result for batch in results for result in batch]


def _beside_workers(function: Callable, batches: list[Batch], workers: int) -> list[list]:
    """The workers take batches from the front, and this process takes them from the back.

    A worker needs seconds to load JAX. This way one fewer has to, and nothing waits for them.
    """
    try:
        futures = [_pool(workers).submit(_run, function, batch) for batch in batches]
    except BrokenExecutor:  # a worker has been killed since the last call
        _pool.cache_clear()
        futures = [_pool(workers).submit(_run, function, batch) for batch in batches]
    results = []
    try:
        for batch, future in zip(batches[::-1], futures[::-1], strict=True):
            is_done = not future.cancel() and future.done() and future.exception() is None
            results.append(future.result() if is_done else _run(function, batch))
    finally:
        for future in futures:
            future.cancel()
    return results[::-1]


@functools.lru_cache(maxsize=1)
def _pool(workers: int) -> Executor:
    from joblib.externals import loky

    return loky.ProcessPoolExecutor(workers, timeout=_IDLE_SECONDS)


def _run(function: Callable, jobs: Batch) -> list:
    with one_blas_thread():
        return [function(*arguments) for arguments in jobs]
