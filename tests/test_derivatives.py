"""Derivatives of predictions with respect to the input, against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import MODELS, POSTERIORS, kept_rows, scanned, stream, updated

import jaxgp_online as gp

X, y = stream()


def moments(state, x):
    return jnp.concatenate(gp.predict(state, x[None]))


@jax.jit
def derivatives(state, x):
    return tuple(derive(moments, 1)(state, x) for derive in (jax.jacrev, jax.jacfwd, jax.hessian))


def finite_differences(state, x, h=1e-3):
    """Central differences, with the inputs on the last axes."""
    steps = h * np.eye(len(x))

    def slope(function):
        return lambda x: np.stack([function(x + s) - function(x - s) for s in steps], -1) / (2 * h)

    gradient = slope(lambda x: np.concatenate(jax.device_get(gp.predict(state, x[None]))))
    return gradient(x), slope(gradient)(x)


@pytest.mark.parametrize("name", POSTERIORS)
def test_mean_and_variance_also_at_dictionary_points(name):
    state, _ = scanned(POSTERIORS[name], X, y)
    for x in [*X[kept_rows(state)[::5]], *stream(3, seed=1)[0]]:
        gradient, hessian = finite_differences(state, x)
        reverse, forward, second = derivatives(state, x)
        assert_allclose(reverse, gradient, atol=1e-4)
        assert_allclose(forward, gradient, atol=1e-4)
        assert_allclose(second, hessian, atol=1e-3)


def test_curvature_of_the_variance_where_it_is_almost_zero():
    """Clamping the variance at zero must not flatten it."""
    model = MODELS["exact"].replace(kernel=gp.kernels.RBF(0.7, 1e3), noise_variance=1e-14)
    state, _ = updated(model, X[:20], y[:20])
    for x in X[:20]:
        hessian = finite_differences(state, x)[1][1]
        assert_allclose(np.asarray(derivatives(state, x)[2])[1], hessian, atol=0.1)


def test_gradient_of_a_batch_of_timestamps_in_three_inputs():
    """Batches of three or more inputs have a derivative rule of their own."""
    rng = np.random.default_rng(0)
    inputs = 1.7e9 + np.round(60 * rng.normal(size=(8, 3)))
    state = gp.init(gp.ExactGP(gp.kernels.Matern52([50, 70, 90]), capacity=8), 3)
    state, _ = jax.lax.scan(gp.step, state, (inputs[:6], y[:6]))

    gradient = jax.jit(jax.grad(lambda X: sum(gp.predict(state, X)).sum()))
    expected = np.array([finite_differences(state, x, 2**-6)[0].sum(0) for x in inputs])
    assert_allclose(gradient(inputs), expected, atol=1e-7)
    for stray in (0.0, np.nan):
        inputs[0] = stray
        assert_allclose(np.asarray(gradient(inputs))[1:], expected[1:], atol=1e-7)
