"""The contenders written in JAX: this library, and the two rival fixed-memory methods."""

from collections.abc import Callable, Iterator
from typing import Any

import common
import jax
import numpy as np

import jaxgp_online as gp

from . import random_features, streaming_sparse
from .task import BATCH_ROWS, Step, Task

_ABSORBED_ROWS = 4000
_HYPERPARAMETERS = common.KIN40K_VARIANCE, common.KIN40K_NOISE


def update(task: Task, method: str) -> Iterator[Step]:
    state = _empty(task, getattr(gp, method))
    for rows, X, y in task.batches(BATCH_ROWS):
        state, _ = gp.update(state, X, y)
        yield _step(task, rows, state, gp.predict)


def absorb(task: Task, multiple: int) -> Iterator[Step]:
    capacity = multiple * task.capacity
    model = common.kin40k_model(gp.SOGP, capacity, task.data.X)
    state = gp.init(model, dictionary=task.data.X[:capacity])
    for rows, X, y in task.batches(_ABSORBED_ROWS):
        state = gp.absorb(state, X, y)
        yield _step(task, rows, state, gp.predict)


def streaming_sparse_gp(task: Task, steps: int) -> Iterator[Step]:
    task = task.scaled()
    state = streaming_sparse.init(task.data.X[: task.capacity], *_HYPERPARAMETERS)
    for rows, X, y in task.batches(BATCH_ROWS):
        state = streaming_sparse.update(state, X, y, steps=steps)
        yield _step(task, rows, state, streaming_sparse.predict)


def random_feature_regression(task: Task) -> Iterator[Step]:
    task, num_inputs = task.scaled(), task.data.X.shape[1]
    numbers = _bytes(_empty(task, gp.SOGP)) // np.dtype(task.precision).itemsize
    pairs = random_features.most_pairs(numbers, num_inputs)
    state = random_features.init(jax.random.key(0), num_inputs, pairs, *_HYPERPARAMETERS)
    for rows, X, y in task.batches(BATCH_ROWS):
        state, _ = random_features.update(state, X, y)
        yield _step(task, rows, state, random_features.predict)


def _empty(task: Task, method: Any) -> Any:
    return gp.init(common.kin40k_model(method, task.capacity, task.data.X), task.data.X.shape[1])


def _bytes(state: Any) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(state))


def _step(task: Task, rows: int, state: Any, predict: Callable[..., Any]) -> Step:
    jax.block_until_ready(state)
    return Step(rows, task.on_test_rows(lambda X: predict(state, X)[0]), _bytes(state))
