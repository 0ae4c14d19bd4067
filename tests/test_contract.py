"""What every method promises, whatever its algebra."""

import subprocess
import sys
from importlib import metadata

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import (
    CAPACITY,
    MODELS,
    NOISE,
    ROWS,
    assert_products_are_precise,
    assert_trees_close,
    dense_log_likelihood,
    dense_posterior,
    kept_rows,
    scanned,
    stream,
    updated,
)

import jaxgp_online as gp

pytestmark = pytest.mark.usefixtures("overfilling")

X, y = stream()
X_TEST, _ = stream(20, seed=1)
METHODS = ["sogp", "pog", "exact"]
BAD_ROWS = [0, 20, 100, 101, 170, ROWS - 1]
X_HOLED, Y_HOLED = X.copy(), y.copy()
X_HOLED[BAD_ROWS[:3], 1] = np.nan, np.inf, np.nan
Y_HOLED[BAD_ROWS[3:]] = np.nan, -np.inf, 1e200


def stack(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def lane(tree, index):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[index], tree)


def assert_same_result(first, second):
    def observable(state, info):
        return info, state.num_seen, state.dictionary, gp.predict(state, X_TEST, full_cov=True)

    assert_trees_close(observable(*first), observable(*second))


@pytest.mark.parametrize("name", [*METHODS, "sogp-published", "sogp-no-cheap-updates"])
def test_with_nothing_pruned_it_is_the_dense_gp(name):
    model = MODELS[name]
    grid = np.stack(np.meshgrid(*2 * [np.linspace(-3, 3, 7)]), -1).reshape(-1, 2)
    inputs, targets = grid + X[:49] / 20, y[:49]
    state, info = updated(model, inputs, targets)
    mean, covariance = dense_posterior(model.kernel, NOISE, inputs, targets, X_TEST)

    assert state.size == state.num_seen == 49
    assert_array_equal(info.status, gp.Status.ADDED)
    assert_array_equal(info.size, np.arange(1, 50))
    assert_trees_close(gp.predict(state, X_TEST, full_cov=True), (mean, covariance), 1e-7)
    assert_trees_close(gp.predict(state, X_TEST), (mean, np.diag(covariance)), 1e-7)
    likelihood = dense_log_likelihood(model.kernel, NOISE, inputs, targets)
    assert_allclose(np.sum(info.log_density), likelihood, rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "cuts", [[], [1, 2, 2, 49, 50, 51, 133], range(1, ROWS)], ids=["whole", "uneven", "rows"]
)
def test_update_is_the_scan_however_the_stream_is_cut(name, cuts):
    state, logs = gp.init(MODELS[name], 2), []
    for batch in zip(np.split(X_HOLED, cuts), np.split(Y_HOLED, cuts), strict=True):
        state, info = gp.update(state, *batch)
        logs.append(info)
    info = gp.Info(*map(np.concatenate, zip(*logs, strict=True)))
    assert_same_result((state, info), scanned(MODELS[name], X_HOLED, Y_HOLED))


@pytest.mark.parametrize("name", MODELS)
def test_update_is_the_scan_on_a_long_batch(name):
    inputs, targets = stream(15 * ROWS, seed=2)
    state, logs = gp.init(MODELS[name], 2), []
    for batch in zip(np.split(inputs, 15), np.split(targets, 15), strict=True):
        state, info = jax.lax.scan(gp.step, state, batch)
        logs.append(info)
    info = gp.Info(*map(np.concatenate, zip(*logs, strict=True)))
    assert_same_result(updated(MODELS[name], inputs, targets), (state, info))


@pytest.mark.parametrize("name", MODELS)
def test_non_finite_rows_are_flagged_and_leave_no_trace(name):
    state, info = jax.device_get(updated(MODELS[name], X_HOLED, Y_HOLED))
    good = np.delete(np.arange(ROWS), BAD_ROWS)

    assert_array_equal(np.flatnonzero(info.status == gp.Status.NON_FINITE), BAD_ROWS)
    assert_array_equal(info.log_density[BAD_ROWS], 0)
    assert_array_equal(np.flatnonzero(np.isnan(info.mean)), BAD_ROWS[:3])
    assert_same_result((state, lane(info, good)), updated(MODELS[name], X[good], y[good]))


@pytest.mark.parametrize("name", MODELS)
def test_info_is_the_prediction_from_before_the_row(name):
    state, _ = updated(MODELS[name], X, y)
    mean, variance = jax.device_get(gp.predict(state, X_TEST, noise=True))
    _, info = gp.update(state, X_TEST[:1], [0.3])
    density = -0.5 * ((0.3 - mean[0]) ** 2 / variance[0] + np.log(2 * np.pi * variance[0]))

    assert_trees_close(info[:3], (mean[:1], variance[:1], [np.array([density])]))
    assert_allclose(variance - NOISE, gp.predict(state, X_TEST)[1], atol=1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_dictionary_holds_the_kept_rows_oldest_first(name):
    state, _ = updated(MODELS[name], X, y)
    inputs, targets, rows, mask = jax.device_get(state.dictionary)

    assert inputs.shape == (CAPACITY, 2)
    assert_array_equal(mask, np.arange(CAPACITY) < int(state.size))
    assert (np.diff(rows[mask]) > 0).all()
    assert_array_equal(inputs[mask], X[rows[mask]])
    assert_array_equal(targets[mask], y[rows[mask]])
    assert_array_equal(rows[~mask], -1)


def test_in_a_trace_a_full_exact_gp_predicts_rows_but_skips_them():
    model = MODELS["exact"]
    state, info = jax.device_get(scanned(model, X, y))
    mean, covariance = dense_posterior(model.kernel, NOISE, X[:50], y[:50], X[50:])

    assert kept_rows(state) == list(range(CAPACITY))
    assert state.num_seen == CAPACITY
    assert_array_equal(info.status[50:], gp.Status.FULL)
    assert_trees_close((info.mean[50:], info.variance[50:]), (mean, np.diag(covariance) + NOISE))


@pytest.mark.parametrize("name", METHODS)
def test_an_empty_state_predicts_the_prior(name):
    state, info = gp.update(gp.init(MODELS[name], 2), np.zeros((0, 2)), [])
    assert info.mean.shape == (0,)
    assert_trees_close(gp.predict(state, X_TEST), (np.zeros(20), np.ones(20)))


@pytest.mark.parametrize("name", ["sogp", "pog-epsilon"])
def test_vmap_over_streams_and_hyperparameters(name):
    """Within `jit`, and with the model built from traced values."""

    def model(lengthscale, noise):
        return MODELS[name].replace(kernel=gp.kernels.RBF(lengthscale), noise_variance=noise)

    def learn(lengthscale, noise, X, y):
        start = gp.init(model(lengthscale, noise), 2)
        result = gp.update(start, X, y)
        return result, jax.lax.scan(gp.step, start, (X, y)), gp.predict(result[0], X_TEST)

    lanes = [(0.7, NOISE, X_HOLED, Y_HOLED), (0.5, 0.05, *stream(seed=3))]
    by_update, by_scan, predictions = jax.jit(jax.vmap(learn))(*stack(lanes))
    for index, (lengthscale, noise, *rows) in enumerate(lanes):
        alone = updated(model(lengthscale, noise), *rows)
        assert_same_result(lane(by_update, index), alone)
        assert_same_result(lane(by_scan, index), alone)
        assert_trees_close(lane(predictions, index), gp.predict(alone[0], X_TEST))


def test_vmap_shares_one_start_among_several_targets():
    start = gp.init(MODELS["exact"], 2)
    results = jax.vmap(lambda targets: gp.update(start, X, targets))(np.stack([y, y**2]))
    assert_same_result(lane(results, 1), gp.update(start, X, y**2))


@pytest.mark.parametrize("name", ["sogp", "pog-newest-each-limited-scheduled"])
def test_gradient_through_update_matches_finite_differences(name):
    """In the hyperparameters and the rows at once, past a missing value and a repeated input."""
    inputs, targets = X[:100].copy(), y[:100].copy()
    inputs[70], targets[30] = inputs[60], np.nan

    def logs(model):
        return model.kernel.log_lengthscale, model.log_noise_variance

    def score(log_lengthscale, log_noise, inputs, targets):
        model = eqx.tree_at(logs, MODELS[name], (log_lengthscale, log_noise))
        state, info = updated(model, inputs, targets)
        return info.log_density.sum() + sum(gp.predict(state, X_TEST)).sum()

    at = [np.log(0.7), np.log(NOISE), inputs, targets]
    gradients = jax.jit(jax.grad(score, argnums=(0, 1, 2, 3)))(*at)
    for index, gradient in enumerate(gradients):
        nudge = 1e-6 * np.random.default_rng(0).normal(size=gradient.shape)
        up, down = (score(*at[:index], at[index] + h, *at[index + 1 :]) for h in (nudge, -nudge))
        assert_allclose(np.sum(np.asarray(gradient) * nudge), (up - down) / 2, rtol=1e-5)


def test_step_accepts_donated_states():
    donating = jax.jit(gp.step, donate_argnums=0)
    start = state = gp.init(MODELS["sogp"], 2)
    for row in zip(X, y, strict=True):
        state, _ = donating(state, row)

    assert max(jax.tree.leaves(start), key=jnp.size).is_deleted()
    expected, _ = updated(MODELS["sogp"], X, y)  # so the model's own arrays have survived
    assert_trees_close(gp.predict(state, X_TEST), gp.predict(expected, X_TEST))


@pytest.mark.parametrize(
    "name", ["sogp-published", "sogp-half-life", "pog-newest-each-limited-scheduled", "exact"]
)
def test_float32_programs_promote_strictly_and_multiply_precisely(name):
    k = gp.kernels
    kernel = k.Matern52([1, 2, 3]) * k.Periodic(active_dims=0) + k.Linear(origin=1.0)
    model = MODELS[name].replace(kernel=kernel + k.RationalQuadratic() * k.Constant())
    inputs, targets = np.ones((5, 3), np.float32), np.ones(5, np.float32)

    def verbs(state, inputs, targets, key):
        state, info = gp.update(state, inputs, targets)
        joint, draw = gp.predict(state, inputs, True, True), gp.sample(state, key)
        return state, info, gp.predict(state, inputs), joint, draw(inputs)

    state = jax.eval_shape(lambda: gp.init(model, 3, np.float32))
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        lowered = jax.jit(verbs).lower(state, inputs, targets, jax.random.key(0))

    assert np.dtype(float) not in {leaf.dtype for leaf in jax.tree.leaves(lowered.out_info)}
    assert_products_are_precise(lowered)


@pytest.mark.parametrize(("name", "count"), [("sogp-half-life", 1600), ("pog-half-life", 5)])
def test_gradient_programs_promote_strictly_and_multiply_precisely(name, count):
    def score(model, inputs, targets):
        return updated(model, inputs, targets)[1].log_density.sum()

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        lowered = jax.jit(jax.grad(score)).lower(MODELS[name], np.ones((count, 3)), np.ones(count))
    assert_products_are_precise(lowered)


def test_importing_changes_no_jax_setting():
    script = (
        "import jax; before = dict(jax.config.values); import jaxgp_online;"
        "print([name for name in before if jax.config.values[name] != before[name]])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_replace_takes_natural_units_and_keeps_the_rest():
    model = MODELS["pog-newest-each-limited-scheduled"]
    changed = model.replace(noise_variance=0.5, capacity=7)

    assert (changed.capacity, changed.distance, changed.max_removals) == (7, "newest", 2)
    assert changed.epsilon is model.epsilon
    assert_allclose([changed.noise_variance, changed.log_noise_variance], [0.5, np.log(0.5)])
    assert_allclose(model.noise_variance, NOISE)
    assert all(eqx.tree_equal(each.replace(), each) for each in MODELS.values())


def test_the_version_is_the_installed_one():
    assert gp.__version__ == metadata.version("jaxgp-online")
