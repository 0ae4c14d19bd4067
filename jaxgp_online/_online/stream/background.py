"""Tuning on a worker thread, while the output that it will replace goes on."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from ..._base.host import Worker
from ..._base.parameters import warn
from ..settings import Settings
from . import streaming
from .output import Output

_SHORT_BACKLOG = 8  # which the caller learns in a few milliseconds
_MOST_ROUNDS = 4  # of the worker's catching up; then the caller takes what is left
_LONGEST_BACKLOG = 2**17  # beyond which the caller waits, so that memory stays bounded


class Job(NamedTuple):
    """An output in the making, and the rows that have come since it was begun."""

    result: "Future[Output]"
    process: int
    rounds: int
    backlog: tuple[np.ndarray, ...] = ()
    length: int = 0

    @classmethod
    def started(cls, work: Callable[[], Output], rounds: int = 0) -> "Job":
        result: Future[Output] = Future()

        def run() -> None:
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)

        try:
            Worker(target=run, name="jaxgp_online tuning").start()
        except RuntimeError:  # some Pythons start no thread once the main one has returned
            run()
        return cls(result, os.getpid(), rounds)

    def behind(self, table: np.ndarray) -> "Job":
        parts = (*self.backlog, table)
        parts = parts if len(parts) < 256 else (np.concatenate(parts),)
        return self._replace(backlog=parts, length=self.length + len(table))


def learn(
    output: Output,
    job: Job | None,
    settings: Settings,
    table: np.ndarray,
    on_rows: Callable[[int], object],
) -> tuple[Output, Job | None]:
    while len(table):
        output, count = streaming.learn_block(output, settings, table)
        job, table = job and job.behind(table[:count]), table[count:]
        if output.model is None:
            output = streaming.retuned(output, settings)
        elif job is None and streaming.is_due(output, True):
            job = Job.started(lambda old=output: streaming.retuned(old, settings))  # type: ignore[misc]
        output, job = attended(output, job, settings)
        on_rows(count)
    return output, job


def attended(
    output: Output, job: Job | None, settings: Settings, *, wait: bool = False
) -> tuple[Output, Job | None]:
    """Swap in what the worker has finished, once that has caught up with the stream."""
    if job is None or job.process != os.getpid():  # a fork copies no thread
        return output, None
    if not (wait or job.result.done() or job.length > _LONGEST_BACKLOG):
        return output, job
    if (error := job.result.exception()) is not None:
        warn(
            f"Tuning in the background failed ({type(error).__name__}: {error}). No row is "
            "lost, and the earlier fit goes on. Call `tune()` to see the whole error."
        )
        return output._replace(
            schedule=output.schedule.tuned(output.seen)._replace(rise=None)
        ), None

    def caught_up(retune: bool) -> Output:
        table = np.concatenate(job.backlog) if job.backlog else np.zeros(0)
        return streaming.learn(job.result.result(), settings, table, retune, int)

    if wait or job.length <= _SHORT_BACKLOG or (job.rounds >= _MOST_ROUNDS and job.length <= 512):
        return caught_up(wait), None
    return output, Job.started(lambda: caught_up(True), job.rounds + 1)
