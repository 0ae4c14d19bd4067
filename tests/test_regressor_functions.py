"""`predict_function` and `sample_y`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressor_cases import SCALE, X_TEST, X, fitted, moments, quick, regressor, truth, y

from jaxgp_online._online.model import joint

PRECISIONS = {"float64": 1e-5, "float32": 3e-2}  # the errors allowed, in predictive deviations


@functools.cache
def large_targets():
    return regressor().fit(X, 1e4 + 2e3 * (y - 3))


def mean_and_variance(model, inputs):
    mean, std = moments(model, inputs)
    return np.array([mean, std**2])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("precision", PRECISIONS)
def test_under_jit_it_predicts_in_the_callers_precision(precision):
    model = large_targets()
    expected_mean, std = moments(model)
    with jax.enable_x64(precision == "float64"):
        mean, variance = jax.device_get(jax.jit(model.predict_function())(X_TEST))
    assert mean.dtype == variance.dtype == precision
    assert_allclose((mean - expected_mean) / std, 0, atol=PRECISIONS[precision])
    assert_allclose(np.sqrt(variance), std, rtol=PRECISIONS[precision])


@pytest.mark.parametrize("precision", PRECISIONS)
def test_derivatives_match_finite_differences_in_the_users_units(precision):
    model, point, step = large_targets(), X[0], 3e-3
    with jax.enable_x64(precision == "float64"):
        f = model.predict_function()

        @jax.jit
        def derivatives(x):
            slopes = [jax.grad(lambda x, i=i: f(x)[i])(x) for i in (0, 1)]
            return slopes, jax.hessian(f)(x)

        slopes, curvatures = map(np.array, jax.device_get(derivatives(point)))

    def at(offset):
        return mean_and_variance(model, (point + step * SCALE * offset)[None])[:, 0]

    axes = np.eye(2)
    first = np.transpose([at(a) - at(-a) for a in axes]) / (2 * step)
    second = [[at(a + b) - at(a - b) - at(b - a) + at(-a - b) for a in axes] for b in axes]
    second = np.transpose(second) / (2 * step) ** 2
    tolerance = {"float64": 1e-3, "float32": 5e-2}[precision]
    for actual, expected in zip(
        [*(slopes * SCALE), *(curvatures * np.outer(SCALE, SCALE))], [*first, *second], strict=True
    ):
        assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max())


def test_float32_serves_targets_without_noise():
    line = np.column_stack([X[:, 0], np.zeros(len(X))])
    model = regressor().fit(line[:128], truth(line[:128]))
    with jax.enable_x64(False):
        mean, variance = jax.device_get(jax.jit(model.predict_function())(line[128:]))
    assert_allclose(mean, truth(line[128:]), atol=5e-3)
    assert (variance > 0).all()


def test_float32_inputs_stay_float32_in_64_bit_mode():
    mean, variance = large_targets().predict_function()(X_TEST.astype(np.float32))
    assert mean.dtype == variance.dtype == np.float32


def test_timestamps_need_float64_and_the_error_says_so():
    shift = np.array([1.7e9, 0])
    model = quick().fit(X + shift, y)
    f = model.predict_function()
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        jax.jit(f)(X_TEST + shift)
    assert_allclose(f(X_TEST + shift), mean_and_variance(model, X_TEST + shift))


@pytest.mark.parametrize("serialised", [False, True])
def test_it_survives_export(serialised):
    with jax.enable_x64(False):
        f, inputs = large_targets().predict_function(), jnp.asarray(X_TEST)
        exported = jax.export.export(jax.jit(f))(jax.ShapeDtypeStruct(inputs.shape, inputs.dtype))
        if serialised:
            pytest.importorskip("flatbuffers", reason="JAX serialises exports with flatbuffers")
            exported = jax.export.deserialize(exported.serialize())
        assert_allclose(exported.call(inputs), f(inputs), rtol=1e-3)


def test_it_is_a_snapshot_with_a_last_axis_for_the_targets():
    model = quick().fit(X, np.column_stack([y, -100 * y]))
    f = model.predict_function(noise=False)
    mean, std = model.predict(X_TEST, return_std=True, noise=False)
    model.partial_fit(X, np.column_stack([-y, y]))
    assert_allclose(f(X_TEST), [mean, std**2])
    assert_allclose(f(X_TEST[0]), [mean[0], std[0] ** 2])


def test_it_needs_a_target_for_every_output():
    with pytest.raises(ValueError, match="no finite target"):
        quick().partial_fit(X[:1], [[1.0, np.nan]]).predict_function()


@pytest.mark.parametrize(("most_dense_rows", "count"), [(8, 20_000), (5, 20_000)])
def test_draws_of_the_function_follow_return_cov(most_dense_rows, count, monkeypatch):
    monkeypatch.setattr(joint, "_MOST_ANCHORS", most_dense_rows)
    model, inputs = large_targets(), X_TEST[:6]
    mean, covariance = model.predict(inputs, return_cov=True, noise=False)
    samples = model.sample_y(inputs, count, noise=False)
    white = np.linalg.solve(np.linalg.cholesky(covariance), samples - mean[:, None])

    # Each bound is four standard errors.
    assert_allclose(white.mean(axis=1), 0, atol=4 / count**0.5)
    spread = (white @ white.T / count - np.eye(6)) / np.sqrt(1 + np.eye(6))
    assert_allclose(spread, 0, atol=4 / count**0.5)


def test_draws_are_seeded_and_agree_at_repeated_inputs():
    model, inputs = fitted(), X_TEST[[0, 0, 1]]
    samples = model.sample_y(inputs, 4, random_state=1, noise=False)
    assert_allclose(samples[0], samples[1], atol=1e-5)
    assert_array_equal(model.sample_y(inputs, 4, random_state=1, noise=False), samples)
    assert (model.sample_y(inputs, 4, np.random.default_rng(1), noise=False) != samples).all()
