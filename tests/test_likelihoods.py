"""Each likelihood against numerical integration, and on streams."""

import itertools

import jax
import numpy as np
import pytest
from feature_cases import LIKELIHOODS, LOG_PROBS, integrated
from numpy.testing import assert_allclose
from oracles import surface
from scipy import stats

import jaxgp_online as gp

NOISE = 0.01
TARGETS = {
    "student": [0.31, 0.7, -1.5, 4.0, 30.0, 1e4, 1e9],
    "bernoulli": [0, 1],
    "poisson": [0, 1, 7, 40, 150],
    "own": [0.01, 1.0, 30.0],
}
# The errors allowed in the log density, the mean (in deviations) and the variance (relative).
ACCURACY = {"student": 1e-4, "bernoulli": 1e-8, "poisson": 1e-4, "own": 1e-4}


@jax.jit
def evaluate(likelihood, *cases):
    """The log density, and the moments of f that the site leads to."""

    def one(y, mean, variance, noise):
        target, site_noise = likelihood.site(y, mean, variance, noise)
        gain = variance / (variance + site_noise)
        density = likelihood.log_density(y, mean, variance, noise)
        return density, mean + gain * (target - mean), gain * site_noise

    return jax.vmap(one)(*cases)


def compare(likelihood, log_prob, targets, accuracy, dtype=np.float64, variances=(1e-4, 0.05, 2)):
    noise = NOISE if likelihood.uses_noise else 1.0
    cases = np.array(list(itertools.product(targets, [-2.0, 0.3, 3.0], variances, [noise])))
    likelihood = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), likelihood)
    density, mean, variance = jax.device_get(evaluate(likelihood, *cases.T.astype(dtype)))
    expected = np.transpose([integrated(log_prob, *case) for case in cases])
    assert_allclose(density, expected[0], rtol=accuracy / 100, atol=accuracy)
    assert_allclose((mean - expected[1]) / expected[2] ** 0.5, 0, atol=accuracy)
    ceiling = np.inf
    if isinstance(likelihood, gp.likelihoods.StudentT):
        y, prior_mean, prior_variance, _ = cases.T
        ceiling = prior_variance * (1 - 0.1 * (expected[1] - prior_mean) / (y - prior_mean))
    assert_allclose(variance, np.minimum(expected[2], ceiling), rtol=10 * accuracy)


@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_site_and_density_match_numerical_integration(kind):
    compare(LIKELIHOODS[kind], LOG_PROBS[kind], TARGETS[kind], ACCURACY[kind])


@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_float32_keeps_two_digits(kind):
    compare(LIKELIHOODS[kind], LOG_PROBS[kind], TARGETS[kind], 1e-2, np.float32)


@pytest.mark.parametrize("degrees", [1.0, 2.5, 30.0])
@pytest.mark.slow
def test_student_t_holds_for_other_degrees(degrees):
    def log_prob(y, f, noise):
        return stats.t.logpdf(y, degrees, f, noise**0.5)

    compare(gp.likelihoods.StudentT(degrees), log_prob, TARGETS["student"], 2e-3)


def test_a_count_of_a_million_is_placed_at_once():
    compare(LIKELIHOODS["poisson"], LOG_PROBS["poisson"], [1e6], 1e-4, variances=[2, 30])


@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_the_moments_of_a_target_match_simulation(kind):
    rng, count = np.random.default_rng(0), 2_000_000
    f = rng.normal(0.4, 0.3**0.5, count)
    y = {
        "student": lambda: f + NOISE**0.5 * rng.standard_t(4, count),
        "bernoulli": lambda: f + rng.normal(size=count) > 0,
        "poisson": lambda: rng.poisson(np.exp(f)),
        "own": lambda: rng.exponential(np.exp(f + 0.3)),
    }[kind]()
    assert_allclose(LIKELIHOODS[kind].moments(0.4, 0.3, NOISE), [y.mean(), y.var()], rtol=0.02)


def error(method, kind, seed):
    """The squared error of f after 3,000 rows."""
    rng = np.random.default_rng(seed)
    X, X_test = rng.uniform(-3, 3, (3000, 2)), rng.uniform(-3, 3, (1000, 2))
    y = surface(X) + 0.1 * rng.normal(size=3000)
    if kind == "outliers":
        y = np.where(rng.random(3000) < 0.1, rng.uniform(-20, 20, 3000), y)
    y[0] = 1e9 if kind == "first is 1e9" else y[0]
    model = method(gp.kernels.RBF(1.5), NOISE, capacity=50, likelihood=LIKELIHOODS["student"])
    state, _ = gp.update(gp.init(model, 2), X, y)
    return np.mean((gp.predict(state, X_test)[0] - surface(X_test)) ** 2)


@pytest.mark.slow
@pytest.mark.parametrize("method", [gp.SOGP, gp.POG])
@pytest.mark.parametrize("kind", ["outliers", "first is 1e9"])
def test_student_t_shrugs_off_outliers_on_every_seed(method, kind):
    clean, dirty = ([error(method, each, seed) for seed in range(10)] for each in ("clean", kind))
    assert max(dirty) < 2 * max(clean) < (0.002 if method is gp.SOGP else 0.02)
