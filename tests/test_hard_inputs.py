"""Inputs on which GP code commonly fails."""

import contextlib
import gc

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import (
    MODELS,
    NOISE,
    assert_trees_close,
    dense_posterior,
    kept_rows,
    smse,
    stream,
    surface,
    updated,
)

import jaxgp_online as gp

pytestmark = pytest.mark.usefixtures("overfilling")

X, y = stream()
X_TEST, _ = stream(20, seed=1)
every_method = pytest.mark.parametrize("name", ["sogp", "pog", "exact"])
bounded_methods = pytest.mark.parametrize("name", ["sogp", "pog"])
CROWDED = {
    "repeated": np.ones((1000, 2)),
    "1e-8 apart": 1 + 1e-8 * np.arange(2000.0).reshape(1000, 2),
    "sorted": np.column_stack([np.linspace(-3, 3, 1000), np.zeros(1000)]),
}


def noisy(inputs):
    return surface(inputs) + NOISE**0.5 * np.random.default_rng(0).normal(size=len(inputs))


@contextlib.contextmanager
def compilations():
    events = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize("case", CROWDED)
@pytest.mark.parametrize(
    ("name", "dtype", "atol"),
    [
        ("sogp", np.float64, 1e-3),
        ("sogp", np.float32, 0.02),
        ("pog", np.float64, 0.15),  # it keeps 50 rows, whose noise has a deviation of 0.1
        ("pog", np.float32, 0.15),
    ],
)
def test_crowded_inputs_stay_close_to_the_exact_gp(case, name, dtype, atol):
    inputs, targets = CROWDED[case], noisy(CROWDED[case])
    state, info = updated(MODELS[name], inputs, targets, dtype)
    mean, covariance = dense_posterior(MODELS[name].kernel, NOISE, inputs, targets, inputs[50::50])

    assert gp.Status.NON_FINITE not in np.asarray(info.status)
    assert_trees_close(gp.predict(state, inputs[50::50]), (mean, np.diag(covariance)), atol)


@pytest.mark.parametrize("case", CROWDED)
@pytest.mark.parametrize("name", ["pog", "exact"])
def test_crowded_inputs_leave_the_kept_rows_exact(case, name):
    inputs, targets = CROWDED[case], noisy(CROWDED[case])
    state, _ = updated(MODELS[name], inputs, targets)
    kept = kept_rows(state)
    expected = dense_posterior(MODELS[name].kernel, NOISE, inputs[kept], targets[kept], X_TEST)
    assert_trees_close(gp.predict(state, X_TEST, full_cov=True), expected)


@every_method
@pytest.mark.parametrize("case", CROWDED)
def test_tiny_noise_gives_no_negative_variance(name, case):
    inputs = CROWDED[case]
    state, info = updated(MODELS[name].replace(noise_variance=1e-10), inputs, surface(inputs))
    learnt = inputs[kept_rows(state)]
    mean, variance = jax.device_get(gp.predict(state, np.concatenate([learnt, inputs, X_TEST])))

    assert gp.Status.NON_FINITE not in np.asarray(info.status)
    assert np.min(info.variance) >= 0.999e-10
    assert variance.min() >= 0
    assert_allclose(mean[: len(learnt)], surface(learnt), atol=1e-3)


@every_method
def test_timestamps_as_inputs_lose_no_digits(name):
    seconds, test = np.round(60 * X), np.round(60 * X_TEST)
    model = MODELS[name].replace(kernel=gp.kernels.RBF(42.0))
    near, far = (updated(model, seconds + epoch, y)[0] for epoch in (0, 1.7e9))
    assert_trees_close(gp.predict(far, test + 1.7e9), gp.predict(near, test))


@pytest.mark.filterwarnings("error")
def test_float32_warns_only_where_it_would_drop_digits():
    state = gp.init(MODELS["sogp"].replace(kernel=gp.kernels.RBF(60.0)), 2, np.float32)
    gp.update(state, 100 * X, y)
    timestamps = 100 * X + [0, 1.7e9]
    for call in (
        lambda: gp.update(state, timestamps, y),
        lambda: gp.update(state, timestamps[:1], y[:1]),
        lambda: gp.predict(state, timestamps),
    ):
        with pytest.warns(UserWarning, match="Input 1 .* float32") as caught:
            call()
        assert caught[0].filename == __file__


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("scale", [1e-6, 1e3])
def test_results_follow_the_units_of_the_target(name, scale):
    kernel = gp.kernels.RBF(0.7, scale**2)
    model = MODELS[name].replace(kernel=kernel, noise_variance=NOISE * scale**2)
    mean, variance = jax.device_get(gp.predict(updated(model, X, scale * (10 + y))[0], X_TEST))
    expected = gp.predict(updated(MODELS[name], X, 10 + y)[0], X_TEST)
    assert_trees_close((mean / scale, variance / scale**2), expected)


@every_method
@pytest.mark.parametrize("targets", [y[:1], np.zeros(40), np.full(40, 7.0)], ids=["one", "0", "7"])
def test_one_row_or_constant_targets(name, targets):
    inputs = X[: len(targets)]
    expected = dense_posterior(MODELS[name].kernel, NOISE, inputs, targets, X_TEST)
    state, _ = updated(MODELS[name], inputs, targets)
    assert_trees_close(gp.predict(state, X_TEST, full_cov=True), expected, 1e-6)


@bounded_methods
def test_a_column_that_varies_only_late_is_learnt(name):
    inputs, _ = stream(4000)
    inputs[:2000, 1] = 0
    state, _ = updated(MODELS[name].replace(kernel=gp.kernels.RBF(1.5)), inputs, noisy(inputs))
    assert smse(gp.predict(state, X)[0], surface(X)) < 0.1


@pytest.mark.parametrize(
    "convert",
    [
        lambda X, y: (X, y[:, None]),
        lambda X, y: (X.astype(int), y.astype(int)),
        lambda X, y: (X.astype(np.uint8), y.astype(np.uint8)),
        lambda X, y: (X.astype(np.float16), y.astype(object)),
        lambda X, y: (X.tolist(), y.tolist()),
        lambda X, y: (np.asfortranarray(X), jax.device_put(y)),
    ],
    ids=["column", "int", "uint8", "half-and-object", "lists", "fortran-and-jax"],
)
def test_other_containers_give_the_same_as_clean_floats(convert):
    clean = np.round(10 * X + 200), np.round(10 * y + 100)
    start = gp.init(MODELS["sogp"].replace(kernel=gp.kernels.RBF(7.0)), 2)

    def results(X, y):
        state, info = gp.update(start, X, y)
        return info, gp.predict(state, X), gp.step(state, (X[0], y[0]))[1]

    assert_trees_close(results(*convert(*clean)), results(*clean), 0)


def test_masked_values_count_as_missing():
    _, info = updated(MODELS["sogp"], X[:3], np.ma.array([1, 2, 3], mask=[False, True, False]))
    assert_array_equal(np.asarray(info.status) == gp.Status.NON_FINITE, [False, True, False])


@every_method
def test_a_non_finite_test_point_spoils_no_other(name):
    state, _ = updated(MODELS[name], X, y)
    holed = np.concatenate([[[np.nan, 0]], X_TEST])
    mean, variance = jax.device_get(gp.predict(state, holed))
    assert np.isnan([mean[0], variance[0]]).all()
    assert_trees_close((mean[1:], variance[1:]), gp.predict(state, X_TEST))


def test_batches_of_every_length_share_a_few_compilations():
    state, _ = updated(MODELS["sogp"], X, y)
    with compilations() as events:
        for length in range(1, 201):
            state, _ = gp.update(state, X[:length], y[:length])
            gp.predict(state, X[:length])
        jax.jit(lambda x: x + 1)(1.0)  # shows that the listener works
    assert 1 <= len(events) <= 5


@bounded_methods
def test_repeated_updates_compile_nothing_and_hold_no_memory(name):
    def held_after(calls, state):
        for _ in range(calls):
            state, _ = gp.update(state, X[:10], y[:10])
        gc.collect()
        return sum(array.nbytes for array in jax.live_arrays()), state

    early, state = held_after(5, gp.init(MODELS[name], 2))
    with compilations() as events:
        late, _ = held_after(500, state)
    assert not events
    assert late - early <= sum(leaf.nbytes for leaf in jax.tree.leaves(state))


def test_many_test_points_need_linear_memory():
    state, _ = updated(MODELS["sogp"], X, y)
    many = np.tile(X_TEST, (5000, 1))
    expected = [np.tile(np.asarray(part), 5000) for part in gp.predict(state, X_TEST)]
    program = jax.jit(gp.predict).lower(state, many).compile()

    assert program.memory_analysis().temp_size_in_bytes < 4 * many.nbytes
    assert_trees_close(program(state, many), expected)
    assert_trees_close(gp.predict(state, many), expected)


@bounded_methods
def test_a_float32_state_keeps_its_precision_with_x64_on(name):
    state, info = updated(MODELS[name], X[:40], y[:40], np.float32)
    predicted = gp.predict(state, X_TEST, noise=True)
    floats = [leaf for leaf in jax.tree.leaves((state, info, predicted)) if leaf.dtype.kind == "f"]

    assert {leaf.dtype.name for leaf in floats} == {"float32"}
    wide, _ = updated(MODELS[name], X[:40], y[:40])
    assert_trees_close(predicted, gp.predict(wide, X_TEST, noise=True), 0.01)


def test_the_default_precision_is_that_of_jax():
    with jax.enable_x64(False):
        mean, _ = gp.predict(gp.init(MODELS["sogp"], 2), X_TEST)
    assert mean.dtype == np.float32
