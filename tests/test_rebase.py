"""`rebase`: moving a state to new hyperparameters without its rows."""

import functools

import jax
import numpy as np
import pytest
from oracles import dense_posterior

import jaxgp_online as gp

pytestmark = pytest.mark.usefixtures("overfilling")

KERNEL, NOISE = gp.kernels.RBF([1.0, 1.5, 2.0], 1.3), 0.1
OTHER = gp.kernels.RBF([2.0, 0.8, 1.2], 0.6)
MODELS = {
    "sogp": gp.SOGP(KERNEL, NOISE, capacity=12),
    "pog": gp.POG(KERNEL, NOISE, capacity=12),
    "exact": gp.ExactGP(KERNEL, NOISE, capacity=12),
}
TEST = np.random.default_rng(1).uniform(-2, 2, (12, 3))
each_method = pytest.mark.parametrize("method", MODELS)


def rows(count, width=2.0):
    random = np.random.default_rng(0)
    X = random.uniform(-width, width, (count, 3))
    return X, np.sin(X).sum(1) + 0.3 * random.normal(size=count)


@functools.cache
def learnt(method, count):
    return gp.update(gp.init(MODELS[method], 3), *rows(count))[0]


def posterior(state, X=TEST):
    return gp.predict(state, X, full_cov=True)


def kept_rows(state):
    kept = jax.device_get(state.dictionary)
    return kept.inputs[kept.mask], kept.targets[kept.mask]


def assert_close(actual, expected, tolerance):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=tolerance, rtol=0, equal_nan=False)


@each_method
@pytest.mark.parametrize("count", [0, 9, 500])
@pytest.mark.parametrize("factor", [1, 1 + 1e-12], ids=["same", "nearly"])
def test_the_same_hyperparameters_change_nothing(method, count, factor):
    state = learnt(method, count)
    moved = gp.rebase(state, state.model.replace(noise_variance=NOISE * factor))
    assert_close(posterior(moved), posterior(state), 1e-8)
    is_exact = isinstance(state.model, gp.ExactGP)  # which does not count the rows that it skips
    assert moved.num_seen == (min(count, state.model.capacity) if is_exact else count)
    assert_close(kept_rows(moved), kept_rows(state), 0)


@each_method
@pytest.mark.parametrize("count", [9, 12])
@pytest.mark.parametrize(("kernel", "noise"), [(OTHER, NOISE), (KERNEL, 0.02), (OTHER, 0.7)])
def test_with_nothing_pruned_it_matches_the_dense_gp(method, count, kernel, noise):
    moved = gp.rebase(
        learnt(method, count), MODELS[method].replace(kernel=kernel, noise_variance=noise)
    )
    assert_close(posterior(moved), dense_posterior(kernel, noise, *rows(count), TEST), 1e-7)


@each_method
def test_the_moved_state_goes_on_learning(method):
    X, y = rows(12)
    state, _ = gp.update(gp.init(MODELS[method], 3), X[:6], y[:6])
    moved = gp.rebase(state, MODELS[method].replace(kernel=OTHER, noise_variance=0.3))
    state, _ = gp.update(moved, X[6:], y[6:])
    assert_close(posterior(state), dense_posterior(OTHER, 0.3, X, y, TEST), 1e-7)


@pytest.mark.parametrize("method", ["sogp", "pog"])
def test_another_kernel_class_and_a_larger_capacity(method):
    kernel = gp.kernels.Matern32(1.5) + gp.kernels.Linear(0.2)
    moved = gp.rebase(learnt(method, 12), MODELS[method].replace(kernel=kernel, capacity=20))
    assert moved.dictionary.mask.shape == (20,)
    assert_close(posterior(moved), dense_posterior(kernel, NOISE, *rows(12), TEST), 1e-7)


def test_a_pruned_pog_refits_its_dictionary():
    state = learnt("pog", 500)
    moved = gp.rebase(state, state.model.replace(kernel=OTHER, noise_variance=0.3))
    assert_close(posterior(moved), dense_posterior(OTHER, 0.3, *kept_rows(state), TEST), 1e-7)


def test_a_pruned_sogp_is_exact_under_a_new_noise_and_variance():
    def absorbed(model):
        return gp.absorb(gp.init(model, dictionary=rows(12)[0]), *rows(500))

    model = MODELS["sogp"].replace(kernel=KERNEL.replace(variance=0.4), noise_variance=2.0)
    moved = gp.rebase(absorbed(MODELS["sogp"]), model)
    assert_close(posterior(moved), posterior(absorbed(model)), 1e-7)


def test_a_pruned_sogp_comes_back_from_another_kernel():
    state = learnt("sogp", 500)
    away = gp.rebase(state, state.model.replace(kernel=OTHER, noise_variance=0.3))
    assert_close(posterior(gp.rebase(away, state.model)), posterior(state), 1e-8)


def test_a_smaller_capacity_projects_sogp_onto_the_points_that_stay():
    moved = gp.rebase(learnt("sogp", 12), MODELS["sogp"].replace(capacity=5))
    assert (moved.size, moved.num_seen) == (5, 12)
    expected = gp.absorb(gp.init(MODELS["sogp"], dictionary=kept_rows(moved)[0]), *rows(12))
    assert_close(posterior(moved), posterior(expected), 1e-7)


@pytest.mark.parametrize("method", ["pog", "exact"])
def test_a_smaller_capacity_refits_the_rows_that_stay(method):
    moved = gp.rebase(learnt(method, 12), MODELS[method].replace(capacity=5))
    assert (moved.size, moved.num_seen) == (5, 12)
    assert_close(kept_rows(moved), [part[moved.dictionary.rows] for part in rows(12)], 0)
    assert_close(posterior(moved), dense_posterior(KERNEL, NOISE, *kept_rows(moved), TEST), 1e-7)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-3), (np.float32, 0.05)])
@pytest.mark.parametrize("stretch", [0.8, 1 + 1e-6, 5])
def test_an_ill_conditioned_dictionary_stays_close_to_the_dense_gp(dtype, tolerance, stretch):
    line = np.linspace(-1, 1, 300)[:, None] * np.ones(3)
    y = np.sin(2 * line[:, 0]) + 0.3 * np.random.default_rng(0).normal(size=300)
    state, _ = gp.update(gp.init(MODELS["sogp"], 3, dtype), line, y)
    kernel = KERNEL.replace(lengthscale=stretch * KERNEL.lengthscale)
    result = posterior(gp.rebase(state, state.model.replace(kernel=kernel)), line[::25])
    assert result[0].dtype == dtype
    assert_close(result, dense_posterior(kernel, NOISE, line, y, line[::25]), tolerance)


def test_float32_with_nothing_pruned_is_close_to_the_dense_gp():
    state, _ = gp.update(gp.init(MODELS["sogp"], 3, np.float32), *rows(12))
    moved = gp.rebase(state, MODELS["sogp"].replace(kernel=OTHER, noise_variance=0.3))
    assert {leaf.dtype for leaf in jax.tree.leaves(moved.model)} == {np.dtype("float32")}
    assert_close(posterior(moved), dense_posterior(OTHER, 0.3, *rows(12), TEST), 2e-3)


@pytest.fixture(scope="module")
def slope_in_noise():
    @jax.jit
    @jax.grad
    def slope(noise):
        moved = gp.rebase(state, state.model.replace(noise_variance=noise))
        return gp.predict(moved, TEST)[0].sum()

    state = learnt("sogp", 9)
    return slope


@pytest.mark.parametrize("noise", [0.3, NOISE], ids=["other", "same"])
def test_the_gradient_matches_the_dense_gp(slope_in_noise, noise):
    up, down = (dense_posterior(KERNEL, noise + h, *rows(9), TEST)[0].sum() for h in (1e-6, -1e-6))
    np.testing.assert_allclose(slope_in_noise(noise), (up - down) / 2e-6, rtol=1e-5)


def test_bad_arguments_are_named():
    state = learnt("sogp", 9)
    with pytest.raises(TypeError, match="SOGP state cannot be rebased to POG"):
        gp.rebase(state, MODELS["pog"])
    with pytest.raises(TypeError, match="Expected a model"):
        gp.rebase(state, OTHER)
    with pytest.raises(TypeError, match="Expected a state"):
        gp.rebase(state.model, state)
    with pytest.raises(ValueError, match="2 values of lengthscale"):
        gp.rebase(state, state.model.replace(kernel=gp.kernels.RBF([1.0, 2.0])))
    with pytest.raises(ValueError, match="less extreme"):
        gp.rebase(state, state.model.replace(kernel=KERNEL.replace(lengthscale=[1e-320] * 3)))
