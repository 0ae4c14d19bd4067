"""Runs one contender, and records its time, memory and error."""

import argparse
import functools
import importlib
import math
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import common
import jax
import numpy as np

from .contenders import Contender
from .task import Step, Task

_MARK_GROWTH = 1.4
_MOST_PASSES = 7


def measure(options: argparse.Namespace, contender: Contender, task: Task) -> dict[str, Any]:
    common.configure(options, announce=False)
    if options.device == "gpu":  # a CPU's products are always at full precision
        jax.config.update("jax_default_matmul_precision", "highest")
    run = getattr(importlib.import_module(f".{contender.module}", __package__), contender.function)
    steps = functools.partial(run, task, *contender.arguments)
    resting = _megabytes("VmRSS")
    # A first step is thrown away, so that compilation is not charged to the rows.
    first = common.seconds(lambda: next(steps()).rows)
    marks, step = _follow(steps(), task, options.budget)
    peak = _megabytes("VmHWM") - resting
    marks = _with_median_times(marks, steps, options.budget)
    return {
        "name": contender.name,
        "streams": contender.streams,
        "start_up": max(first - marks[0]["seconds"], 0.0),
        "peak_megabytes": peak,
        "state_bytes": step.state_bytes,
        "marks": marks,
    }


def _follow(steps: Iterator[Step], task: Task, budget: float) -> tuple[list[dict[str, Any]], Step]:
    """Rows, time and error at ever wider intervals, and at the end. Scoring is off the clock."""
    marks: list[dict[str, Any]] = []
    scoring, due = 0.0, 1.0
    for count, (step, seconds) in enumerate(_timed(steps, budget), 1):
        mark = {"steps": count, "rows": step.rows, "seconds": seconds, "smse": None}
        if count >= due:
            marks.append(mark)
            due = count * _MARK_GROWTH
            if scoring <= 0.5 + seconds / 10:  # some predict so slowly that scores must be rationed
                start = time.perf_counter()
                mark["smse"] = common.smse(step.test_mean(), task.data.y_test)
                scoring += time.perf_counter() - start
    if mark["smse"] is None:
        mark["smse"] = common.smse(step.test_mean(), task.data.y_test)
    return (marks if marks[-1] is mark else [*marks, mark]), step


def _with_median_times(
    marks: list[dict[str, Any]], steps: Callable[[], Iterator[Step]], budget: float
) -> list[dict[str, Any]]:
    """Repeat a pass that leaves room in the budget: one short pass can be off by a factor of 2."""
    passes = [[mark["seconds"] for mark in marks]]
    for _ in range(min(int(budget / marks[-1]["seconds"]), _MOST_PASSES) - 1):
        times = [seconds for _, seconds in _timed(steps(), math.inf)]
        passes.append([times[mark["steps"] - 1] for mark in marks])
    medians = np.median(passes, axis=0).tolist()
    return [mark | {"seconds": median} for mark, median in zip(marks, medians, strict=True)]


def _timed(steps: Iterator[Step], budget: float) -> Iterator[tuple[Step, float]]:
    """Each step with the time spent so far, up to the step that crosses the budget."""
    spent = 0.0
    while spent < budget:
        start = time.perf_counter()
        if (step := next(steps, None)) is None:
            return
        spent += time.perf_counter() - start
        yield step, spent


def _megabytes(field: str) -> float:
    """Linux alone tells this process's own peak: `ru_maxrss` starts from its parent's."""
    status = Path("/proc/self/status")
    found = re.search(rf"{field}:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 / 1e6 if found else math.nan
