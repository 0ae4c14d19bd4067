"""Tuning on a worker thread, while the learner that it will replace goes on."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import jax
import numpy as np

from .._base.host import Worker, on_host
from .._base.parameters import warn
from .kept import BLOCK_ROWS
from .learner import Learner, learn_block
from .schedule import commit, is_due, next_block, retuned_if_due
from .settings import AUTO, Settings

_SHORT_BACKLOG = 4 * BLOCK_ROWS  # which the caller learns in the time of a few blocks
_LONGEST_BACKLOG = 2**17  # beyond which the caller waits, so that memory stays bounded


class Job(NamedTuple):
    """A learner in the making, and the rows that have been committed since it was begun."""

    result: "Future[Learner]"
    backlog: tuple[np.ndarray, ...] = ()

    @classmethod
    def finished(cls, learner: Learner) -> "Job":
        result: Future[Learner] = Future()
        result.set_result(learner)
        return cls(result)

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
    if job and (wait or job.result.done() or sum(map(len, job.backlog)) > _LONGEST_BACKLOG):
        if (error := job.result.exception()) is not None:
            warn(
                f"Tuning in the background failed ({type(error).__name__}: {error}). No row is "
                "lost, and the earlier fit goes on. Call `tune()` to see the whole error."
            )
            return learner._replace(tuned_at=learner.seen), None
        if wait or sum(map(len, job.backlog)) <= _SHORT_BACKLOG:
            caught_up, broke = _caught_up(job, settings, restarts=wait)
            if wait or not broke:
                return attended(caught_up, None, settings, may_start=may_start)
        return learner, Job.started(functools.partial(_restarting, job, settings))
    if job is None and may_start and is_due(learner, settings):
        job = Job.started(lambda: retuned_if_due(learner, settings))
    return learner, job


def has_broken(learner: Learner, settings: Settings) -> bool:
    """Whether "auto" would restart now. The signs fade, so rows that show them are replayed."""
    return settings.half_life == AUTO and learner.monitor.has_changed


def _restarting(job: Job, settings: Settings) -> Learner:
    return _caught_up(job, settings, restarts=True)[0]


def _caught_up(job: Job, settings: Settings, *, restarts: bool) -> tuple[Learner, bool]:
    """The job's learner after its backlog, and whether the stream broke in that."""
    learner, broke = job.result.result(), False
    table = np.concatenate(job.backlog) if job.backlog else np.zeros(0)
    while len(table):
        block, table = np.split(table, [next_block(learner.seen, False)])
        learner, rest = commit(learner, settings, block, False, lambda *_: 0)
        learner = learn_block(learner, settings, rest, scored=True) if len(rest) else learner
        if has_broken(learner, settings):
            learner, broke = retuned_if_due(learner, settings) if restarts else learner, True
    return learner, broke
