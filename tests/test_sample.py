import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import CAPACITY, MODELS, POSTERIORS, kept_rows, scanned, stream, updated

import jaxgp_online as gp

X, y = stream()
X_TEST, _ = stream(20, seed=1)
KEY = jax.random.key(0)


@jax.jit
def draw_many(state, keys, inputs):
    return jax.lax.map(lambda key: gp.sample(state, key)(inputs), keys)


@pytest.mark.slow
@pytest.mark.parametrize("name", POSTERIORS)
def test_draws_have_the_posterior_mean_and_covariance(name):
    state, _ = scanned(POSTERIORS[name], X, y)
    inputs = np.concatenate([X[kept_rows(state)[::-1][:8]], 1.3 * X_TEST[:8]])
    count = 400
    draws = np.asarray(draw_many(state, jax.random.split(KEY, count), inputs))
    mean, covariance = jax.device_get(gp.predict(state, inputs, full_cov=True))
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)

    # Each bound is four standard errors.
    assert_allclose(white.mean(axis=1), 0, atol=4 / count**0.5)
    spread = (white @ white.T / count - np.eye(16)) / np.sqrt(1 + np.eye(16))
    assert_allclose(spread, 0, atol=4 / count**0.5)
    assert_allclose(np.mean(white**2), 1, atol=4 * (2 / white.size) ** 0.5)


def test_a_draw_is_one_fixed_function():
    state, _ = updated(MODELS["exact"], X[:CAPACITY], y[:CAPACITY])
    f = gp.sample(state, KEY)
    values = np.asarray(f(X_TEST))

    assert_allclose(f(np.tile(X_TEST[::-1], (30, 1))), np.tile(values[::-1], 30), atol=1e-10)
    assert_allclose(gp.sample(state, KEY)(X_TEST), values, atol=0)
    assert np.abs(np.asarray(gp.sample(state, jax.random.key(1))(X_TEST)) - values).max() > 0.1


def test_a_draw_passes_through_jit_and_is_differentiable():
    f = gp.sample(updated(MODELS["exact"], X[:CAPACITY], y[:CAPACITY])[0], KEY)
    points = np.concatenate([X[:10], X_TEST[:10]])
    gradient = jax.jit(lambda f, X: jax.grad(lambda X: f(X).sum())(X))(f, points)
    slopes = [(f(points + step) - f(points - step)) / 2e-5 for step in 1e-5 * np.eye(2)]
    assert_allclose(gradient, np.transpose(slopes), atol=1e-6)


def test_draws_lose_no_digits_on_timestamps():
    model = MODELS["exact"].replace(kernel=gp.kernels.RBF(42.0))
    near, far = (
        gp.sample(updated(model, np.round(60 * X[:CAPACITY]) + epoch, y[:CAPACITY])[0], KEY)(
            np.round(X_TEST) + epoch
        )
        for epoch in (0, 1.7e15)
    )
    assert_allclose(far, near, atol=1e-8)


class Wiggly(gp.kernels.Kernel):
    def formula(self, x1, x2):
        return jax.numpy.cos((x1 - x2).sum())


class WigglyWithFeature(Wiggly):
    def random_feature(self, key, x):
        return 2**0.5 * jax.numpy.cos(x.sum() + jax.random.uniform(key, maxval=2 * np.pi))


class Quadratic(gp.kernels.Linear):
    def formula(self, x1, x2):
        return super().formula(x1, x2) ** 2


class SquaredRBF(gp.kernels.RBF):
    def formula(self, x1, x2):
        return super().formula(x1, x2) ** 2


@pytest.mark.parametrize("kind", [Wiggly, Quadratic, SquaredRBF])
def test_a_kernel_without_features_of_its_own_is_refused(kind):
    state = gp.init(gp.ExactGP(gp.kernels.Constant() + kind(), capacity=2), 2)
    with pytest.raises(NotImplementedError, match=f"{kind.__name__}. Define `random_feature"):
        gp.sample(state, KEY)


k = gp.kernels
FEATURED = [
    k.RBF([1.0, 2.0], 0.7),
    k.Matern12([1.0, 2.0]),
    k.Matern32(1.5),
    k.Matern52(1.5, active_dims=1),
    k.RationalQuadratic(1.5, alpha=0.5),
    k.Periodic([1.0, 2.0], period=[2.0, 3.0]),
    k.Linear([0.1, 0.2], origin=1.0),
    k.Projected(k.RBF(), [[0.5, 0.2, 0.0], [-0.3, 0.4, 0.6]]),
    k.Constant(0.3) + k.Constant(0.4),
    WigglyWithFeature(active_dims=0) * WigglyWithFeature(active_dims=1),
]


@pytest.mark.parametrize("kernel", FEATURED, ids=lambda kernel: type(kernel).__name__)
def test_each_kernels_features_average_to_its_formula(kernel):
    """Whole draws are too slow to tell one Matern from the next, so this looks beneath them."""
    points = X[:6] / 2

    def at_points(key):
        return jax.vmap(lambda x: kernel._feature(key, x, points[0]))(points)

    @jax.jit
    def compare(keys):
        features = jax.vmap(at_points)(keys)
        return features.T @ features / len(keys), kernel.gram(points, points)

    assert_allclose(*compare(jax.random.split(KEY, 100_000)), atol=0.015)
