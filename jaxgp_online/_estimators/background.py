"""Tuning on a worker thread, while the learner that it will replace goes on."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import jax
import numpy as np

from .._base.host import Worker, on_host
from .._base.parameters import warn
from .kept import BLOCK_ROWS
from .learner import Learner, learn_block
from .schedule import commit, is_due, retuned_if_due
from .settings import Settings

_SHORT_BACKLOG = 4 * BLOCK_ROWS  # which the caller learns in the time of a few blocks
_LONGEST_BACKLOG = 2**17  # beyond which the caller waits, so that memory stays bounded


class Job(NamedTuple):
    """A learner in the making, and the rows that have been committed since it was begun."""

    result: "Future[Learner]"
    backlog: tuple[np.ndarray, ...] = ()

    @classmethod
    def started(cls, work: Callable[[], Learner]) -> "Job":
        result: Future[Learner] = Future()

        def run() -> None:
            try:
                with on_host():
                    result.set_result(jax.device_get(work()))
            except BaseException as error:
                result.set_exception(error)

        Worker(target=run, name="jaxgp_online tuning").start()
        return cls(result)


def attended(
    learner: Learner, job: Job | None, settings: Settings, *, may_start: bool, wait: bool = False
) -> tuple[Learner, Job | None]:
    """Swap in what the worker has finished, and start it again if a tuning is due."""
    while job and (wait or job.result.done() or sum(map(len, job.backlog)) > _LONGEST_BACKLOG):
        if (error := job.result.exception()) is not None:
            warn(
                f"Tuning in the background failed ({type(error).__name__}: {error}). No row is "
                "lost, and the earlier fit goes on. Call `tune()` to see the whole error."
            )
            return learner._replace(tuned_at=learner.seen), None
        catch_up = _catching_up(job, settings)
        if sum(map(len, job.backlog)) > _SHORT_BACKLOG and not wait:
            return learner, Job.started(catch_up)
        learner, job = catch_up(), None
    if job is None and may_start and is_due(learner, settings):
        job = Job.started(lambda: retuned_if_due(learner, settings))
    return learner, job


def _catching_up(job: Job, settings: Settings) -> Callable[[], Learner]:
    def catch_up() -> Learner:
        learner = job.result.result()
        if not job.backlog:
            return learner
        learner, rest = commit(learner, settings, np.concatenate(job.backlog), False, lambda *_: 0)
        return learn_block(learner, settings, rest, scored=True) if len(rest) else learner

    return catch_up
