"""Spreading series over cores, or over a cluster, through joblib."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ..._base.blas import one_blas_thread

_BATCHES_PER_WORKER = 16  # few enough to cost little, and enough for the workers to end together
_MOST_IN_BATCH = 256

Result = TypeVar("Result")


def spread(function: Callable[..., Result], jobs: Sequence[tuple], n_jobs: int | None) -> list:
    """The function's result for each tuple of arguments. It is the same wherever that is run."""
    if len(jobs) < 2:
        return _run(function, jobs)
    import joblib  # only here, since one series has no use for it

    workers = joblib.effective_n_jobs(n_jobs)
    if workers == 1:
        return _run(function, jobs)
    size = min(len(jobs) // (workers * _BATCHES_PER_WORKER) + 1, _MOST_IN_BATCH)
    batches = (jobs[start : start + size] for start in range(0, len(jobs), size))
    # A series adds to its rows in place, so they must not come as read-only memory maps.
    parallel = joblib.Parallel(n_jobs, batch_size=1, max_nbytes=None)
    results = parallel(joblib.delayed(_run)(function, batch) for batch in batches)
    return [result for batch in results for result in batch]


def _run(function: Callable[..., Result], jobs: Sequence[tuple]) -> list[Result]:
    with one_blas_thread():
        return [function(*arguments) for arguments in jobs]
