"""`absorb` on one device, against a dense projected-process solve."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxgp_online as gp

KERNEL, NOISE = gp.kernels.RBF([1.0, 1.5, 2.0], 1.3), 0.1
MODEL = gp.SOGP(KERNEL, NOISE, capacity=12)
Z, TEST = np.random.default_rng(1).uniform(-2, 2, (2, 12, 3))


def rows(count=2500):
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (count, 3))
    return X, np.sin(X).sum(1) + 0.3 * random.normal(size=count)


def gram(A, B):
    return 1.3 * np.exp(-0.5 * (((A[:, None] - B[None]) / [1.0, 1.5, 2.0]) ** 2).sum(-1))


def projected_process(Z, X, y):
    prior, cross, test = (gram(Z, inputs) for inputs in (Z, X, TEST))
    precision = prior + cross @ cross.T / NOISE
    shrinkage = test.T @ (np.linalg.solve(prior, test) - np.linalg.solve(precision, test))
    mean = test.T @ np.linalg.solve(precision, cross @ y / NOISE)
    return mean, gram(TEST, TEST) - shrinkage


def posterior(state):
    return gp.predict(state, TEST, full_cov=True)


def assert_close(actual, expected, tolerance):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=tolerance, rtol=0, equal_nan=False)


@pytest.fixture(scope="module")
def start():
    return gp.init(MODEL, dictionary=Z)


def test_matches_the_dense_projected_process(start):
    state = gp.absorb(start, *rows())
    assert_close(posterior(state), projected_process(Z, *rows()), 1e-7)
    assert state.num_seen == 2500
    np.testing.assert_array_equal(state.dictionary.inputs, Z)


def test_goes_on_from_a_dictionary_that_update_partly_filled():
    X, y = rows()
    state, _ = gp.update(gp.init(MODEL, 3), X[:7], y[:7])
    state = gp.absorb(state, X[7:], y[7:])
    assert (state.size, state.num_seen) == (7, 2500)
    assert_close(posterior(state), projected_process(X[:7], X, y), 1e-7)


def test_equals_cheap_updates_and_mixes_with_them():
    start, (X, y) = gp.init(MODEL.replace(novelty_tol=1.0), dictionary=Z), rows()
    streamed, info = gp.update(start, X, y)
    assert set(np.asarray(info.status)) == {gp.Status.CHEAP_UPDATE}
    assert_close(posterior(gp.absorb(start, X, y)), posterior(streamed), 1e-9)
    mixed, _ = gp.update(gp.absorb(start, X[:2000], y[:2000]), X[2000:], y[2000:])
    assert_close(posterior(mixed), posterior(streamed), 1e-9)


@pytest.mark.parametrize("cuts", [[1], [1024], [0, 1023, 2048, 2499], range(0, 2500, 37)])
def test_any_cutting_into_batches_gives_the_same(start, cuts):
    state = start
    for X, y in zip(*(np.split(part, cuts) for part in rows()), strict=True):
        state = gp.absorb(state, X, y)
    assert state.num_seen == 2500
    assert_close(posterior(state), posterior(gp.absorb(start, *rows())), 1e-9)


def test_new_lengths_need_no_new_compilation(start, caplog):
    X, y = rows()
    with jax.log_compiles():
        jax.jit(lambda: 0)()  # shows that compilations reach the log
        assert "Compiling" in caplog.text
        state = gp.absorb(gp.absorb(start, X, y), X, y)
        caplog.clear()
        for length in [*range(1, 201), 1024, 1025, 2049]:
            state = gp.absorb(state, *jax.device_put((X[:length], y[:length])))
    assert "Compiling" not in caplog.text


def test_non_finite_and_overflowing_rows_are_skipped(start):
    X, y = rows()
    X[0, 1], X[1], X[2, 0], y[3], y[4], y[5] = np.nan, np.inf, 1e200, np.nan, -np.inf, 1e200
    state = gp.absorb(start, X, y)
    assert state.num_seen == 2494
    assert_close(posterior(state), projected_process(Z, X[6:], y[6:]), 1e-7)
    assert_close(posterior(gp.absorb(state, X[:6], y[:6])), posterior(state), 1e-12)


def test_jit_and_grad_work_through_non_finite_rows():
    @jax.jit
    @jax.value_and_grad
    def total_mean(model):
        return gp.predict(gp.absorb(gp.init(model, dictionary=Z), X, y), TEST)[0].sum()

    X, y = rows()
    X[0], y[-1] = np.nan, np.nan
    value, gradient = total_mean(MODEL)
    np.testing.assert_allclose(value, projected_process(Z, X[1:-1], y[1:-1])[0].sum(), atol=1e-7)
    at, rebuild = ravel_pytree(MODEL)
    up, down = (
        np.array([total_mean(jax.device_get(rebuild(at + shift)))[0] for shift in size * np.eye(5)])
        for size in (1e-5, -1e-5)
    )
    np.testing.assert_allclose(ravel_pytree(gradient)[0], (up - down) / 2e-5, atol=1e-7)


def test_a_dictionary_with_close_and_repeated_points_stays_accurate():
    crowded = np.concatenate([Z[:8], Z[:2], Z[2:4] + 1e-8])
    state = gp.absorb(gp.init(MODEL, dictionary=crowded), *rows())
    assert_close(posterior(state), projected_process(Z[:8], *rows()), 1e-3)


def test_float32_is_kept_and_close():
    X, y = rows(100_000)
    result = posterior(gp.absorb(gp.init(MODEL, dtype=np.float32, dictionary=Z), X, y))
    assert result[0].dtype == np.float32
    assert_close(result, projected_process(Z, X, y), 1e-3)


def test_bad_arguments_are_named(start):
    X, y = rows(5)
    with pytest.raises(TypeError, match="For POG, use `update`"):
        gp.absorb(gp.init(gp.POG(KERNEL, capacity=12), 3), X, y)
    with pytest.raises(ValueError, match="cannot fade"):
        gp.absorb(gp.init(MODEL.replace(half_life=10), 3), X, y)
    with pytest.raises(ValueError, match="dictionary is empty"):
        gp.absorb(gp.init(MODEL, 3), X, y)
    with pytest.raises(ValueError, match=r"shape \(rows, 3\)"):
        gp.absorb(start, X[:, :2], y)
    with pytest.raises(ValueError, match="one target for each"):
        gp.absorb(start, X, y[1:])
    with pytest.raises(TypeError, match="Expected a state"):
        gp.absorb(MODEL, X, y)
