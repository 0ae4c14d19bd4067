"""What the regressor's tests share. Each new capacity, kernel or input count compiles anew."""

import copy
import functools

import jax.numpy as jnp
import numpy as np

import jaxgp_online as gp

CAPACITY, DEVIATION = 30, 0.1
NAMES = ["depth", "speed"]
SCALE, SHIFT = np.array([100.0, 0.01]), np.array([500.0, 0.0])


class Cauchy(gp.kernels.Kernel):
    log_lengthscale: jnp.ndarray
    log_variance: jnp.ndarray

    def formula(self, x1, x2):
        squared = jnp.sum(((x1 - x2) / jnp.exp(self.log_lengthscale)) ** 2)
        return jnp.exp(self.log_variance) / (1 + squared)


def truth(X):
    first, second = ((X - SHIFT) / SCALE).T
    return 3 + np.sin(first) * np.cos(second)


def rows(count, seed=0):
    """Two inputs in units 10,000 times apart, and a target with noise of `DEVIATION`."""
    rng = np.random.default_rng(seed)
    X = SHIFT + SCALE * rng.uniform(-2, 2, (count, 2))
    return X, truth(X) + DEVIATION * rng.normal(size=count)


X, y = rows(150)
X_TEST, Y_TEST = rows(400, seed=1)


def regressor(**options):
    return gp.OnlineGPRegressor(**{"capacity": CAPACITY} | options)


def quick(**options):
    """One that never searches, for the tests that are not about tuning."""
    return regressor(retune=False, **options)


@functools.cache
def _fitted():
    return regressor().fit(X, y)


def fitted():
    return copy.deepcopy(_fitted())


@functools.cache
def _streamed():
    return regressor().partial_fit(X, y)


def streamed():
    return copy.deepcopy(_streamed())


def moments(model, inputs=X_TEST):
    return np.array(model.predict(inputs, return_std=True))


def assert_same_predictions(first, second, inputs=X_TEST):
    np.testing.assert_allclose(moments(first, inputs), moments(second, inputs), rtol=1e-7)


def error(predicted, inputs=X_TEST):
    """The root mean square distance from the noise-free function."""
    return np.sqrt(np.mean((predicted - truth(inputs)) ** 2))


def coverage(mean, std, actual=Y_TEST):
    return np.mean(np.abs(actual - mean) < 1.96 * std)
