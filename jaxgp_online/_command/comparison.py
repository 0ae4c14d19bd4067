"""Stream one problem through each method, and score it on the test rows."""

import time
from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

import jaxgp_online as gp
from jaxgp_online._command import tuning
from jaxgp_online._command.problem import Problem

_EXACT_ROWS = 2000
_METHODS = {"POG": gp.POG, "SOGP": gp.SOGP}


class Scores(NamedTuple):
    """Test scores in the target's units. SMSE is NaN if the test targets do not vary."""

    smse: float
    mae: float
    nlpd: float
    coverage: float


class Run(NamedTuple):
    method: str
    tuned: bool
    state: gp.State
    info: gp.Info
    scores: Scores
    seconds_per_row: float


def default_capacity(rows: int) -> int:
    return min(max(rows // 4, 10), 200, rows)


def compare(problem: Problem, capacity: int, plan: tuning.Plan, progress: bool) -> list[Run]:
    """POG and SOGP before and after tuning, SOGP on a trained dictionary, and two baselines."""
    X, y, width = problem.X, problem.y, problem.X.shape[1]
    plain, runs = tuning.untuned(width, problem.untuned_lengthscale), []
    bar = "{desc}{n} of {total} stages done [{elapsed}]"
    with tqdm(total=len(_METHODS) + 3, bar_format=bar, disable=not progress, leave=False) as stages:
        stages.set_description("starting values")
        start = tuning.starting_values(X, y)
        for name, method in _METHODS.items():
            stages.update()
            stages.set_description(name)
            before, guess = (
                method(values.kernel, values.noise_variance, capacity=capacity)
                for values in (plain, start)
            )
            after = tuning.refine(guess, X, y, plan)
            runs += [_run(name, False, gp.init(before, width), X, y, problem)]
            runs += [_run(name, True, gp.init(after, width), X, y, problem)]
        stages.update()
        stages.set_description("trained SOGP")
        trained = tuning.train_dictionary(start, X, y, capacity)
        runs += [_run("trained SOGP", True, trained, X, y, problem)]
        stages.update()
        stages.set_description("baselines")
        subset = tuning.sample_in_order(X, y, capacity)
        small = gp.init(start.replace(capacity=capacity), width)
        runs += [_run("random subset", True, small, *subset, problem)]
        if len(y) <= _EXACT_ROWS:
            whole = gp.init(start.replace(capacity=len(y)), width)
            runs += [_run("exact GP", True, whole, X, y, problem)]
    return runs


def score(y: np.ndarray, mean: np.ndarray, variance: np.ndarray, unit: float) -> Scores:
    """Score standardised predictions, where one standard unit is `unit` of the target's."""
    errors, variance = y - mean, np.maximum(variance, np.finfo(float).eps)
    return Scores(
        float(np.mean(errors**2) / np.var(y)) if np.ptp(y) > 0 else np.nan,
        float(np.mean(np.abs(errors)) * unit),
        float(np.mean(errors**2 / variance + np.log(2 * np.pi * variance)) / 2 + np.log(unit)),
        float(np.mean(np.abs(errors) <= NormalDist().inv_cdf(0.975) * np.sqrt(variance))),
    )


def _run(name: str, tuned: bool, empty: gp.State, X: Any, y: Any, problem: Problem) -> Run:
    jax.block_until_ready(gp.update(empty, X[:1], y[:1]))  # compiles for every length
    began = time.perf_counter()
    state, info = jax.block_until_ready(gp.update(empty, X, y))
    seconds = time.perf_counter() - began
    mean, variance = jax.device_get(gp.predict(state, problem.X_test, noise=problem.noisy_test))
    scores = score(problem.y_test, mean, variance, float(problem.target_scale.deviation))
    return Run(name, tuned, state, info, scores, seconds / len(y))
