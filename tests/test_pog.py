import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import (
    CAPACITY,
    MODELS,
    NOISE,
    assert_trees_close,
    brute_force_pog,
    condition,
    dense_posterior,
    gram,
    hellinger,
    kept_rows,
    stream,
    updated,
)

import jaxgp_online as gp

X, y = stream(90)
X_TEST, _ = stream(20, seed=1)
SMOOTH = gp.kernels.RBF(1.5)  # so that several points can be redundant at once
LATE_BUDGET = MODELS["pog"].replace(kernel=SMOOTH, epsilon=lambda count: 0.6 * (count > 45))


def test_capacity_removes_what_brute_force_would():
    state, info = jax.device_get(updated(MODELS["pog"], X, y))
    assert (kept_rows(state), info.size.tolist()) == brute_force_pog(MODELS["pog"], X, y)
    assert_array_equal(info.status[:CAPACITY], gp.Status.ADDED)
    assert_array_equal(info.status[CAPACITY:], gp.Status.FORCED)


@pytest.mark.parametrize(
    "model",
    [LATE_BUDGET, MODELS["pog-newest-each-limited-scheduled"].replace(kernel=SMOOTH)],
    ids=["process-total", "newest-each-limited"],
)
def test_epsilon_removes_what_brute_force_would(model):
    state, info = jax.device_get(updated(model, X, y))
    removals = 1 - np.diff(info.size, prepend=0)

    assert removals.max() > 1
    assert (kept_rows(state), info.size.tolist()) == brute_force_pog(model, X, y)
    assert_array_equal(info.status, np.where(removals > 0, gp.Status.PRUNED, gp.Status.ADDED))


@pytest.mark.parametrize("name", ["pog", "pog-epsilon", "pog-newest-each-limited-scheduled"])
def test_the_posterior_is_the_exact_one_of_the_kept_rows(name):
    inputs, targets = stream(3000)
    state, _ = updated(MODELS[name], inputs, targets)
    kept = kept_rows(state)
    expected = dense_posterior(MODELS[name].kernel, NOISE, inputs[kept], targets[kept], X_TEST)
    assert_trees_close(gp.predict(state, X_TEST, full_cov=True), expected)


def test_a_total_budget_bounds_the_whole_error_of_each_row():
    state, K = gp.init(LATE_BUDGET, 2), gram(SMOOTH, X)
    errors = []
    for row in range(len(y)):
        grown = [*kept_rows(state), row]
        state, _ = gp.update(state, X[row : row + 1], y[row : row + 1])
        laws = (condition(K, NOISE, y, seen, grown) for seen in (grown, kept_rows(state)))
        errors.append(hellinger(*laws))
    assert 0.5 < max(errors) <= 0.6


def test_the_last_point_is_never_removed():
    _, info = updated(MODELS["pog"].replace(epsilon=100.0), X, y)
    assert_array_equal(info.size, 1)
