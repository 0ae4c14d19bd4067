"""Predictions over Gaussian inputs, against Monte Carlo and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import MODELS, assert_products_are_precise, assert_trees_close, stream, updated

import jaxgp_online as gp

k, DRAWS = gp.kernels, 200_000
X, y = stream()
QUERIES = np.array([[0.3, -1.0], [1.57, 0.0], [3.2, 2.5]])  # on a slope, a peak and an edge
WIDE = np.array([[0.3, -0.1], [-0.1, 0.15]])


def sampled(state, x, covariance, noise=False):
    """The two moments, and their standard errors."""
    inputs = np.random.default_rng(0).multivariate_normal(x, covariance, DRAWS)
    mean, variance = jax.device_get(gp.predict(state, inputs, noise))
    terms = np.array([mean, variance + (mean - mean.mean(axis=0)) ** 2])
    return terms.mean(axis=1), terms.std(axis=1) / DRAWS**0.5


def assert_within_sampling_error(state, covariances, noise=False):
    predicted = np.array(gp.predict(state, QUERIES, noise, input_covariance=covariances))
    for row, covariance in enumerate(np.broadcast_to(covariances, (3, 2, 2))):
        expected, error = sampled(state, QUERIES[row], covariance, noise)
        assert (np.abs(predicted[:, row] - expected) < 3 * error).all()


@pytest.mark.parametrize("name", ["sogp", "pog-half-life"])
def test_rbf_is_exact_for_wide_and_singular_covariances(name):
    covariances = np.array([WIDE, np.diag([0.5, 0]), np.full((2, 2), 4.0)])
    assert_within_sampling_error(updated(MODELS[name], X, y)[0], covariances)


def test_rbf_is_exact_with_a_plane_outputs_gradients_and_unused_inputs():
    mean = gp.means.Linear([[0.5, 0.2], [0.0, -1.0]], [0.0, 1.0])
    model = gp.SOGP(k.RBF(0.8, 2.0, active_dims=1), 0.05, capacity=12, mean=mean)
    start, G = gp.init(model, 2, num_outputs=2), np.cos(X[:4, :, None] * [1, 2])
    state, _ = gp.update(start, X[:4], np.column_stack([y, y**2])[:4], gradients=G)
    assert_within_sampling_error(state, WIDE, noise=True)


def test_a_probability_is_averaged_over_the_input():
    model = gp.SOGP(k.RBF(1.2), capacity=12, likelihood=gp.likelihoods.Bernoulli())
    state, _ = updated(model, X, y > 0)
    chance, variance = gp.predict(state, QUERIES, noise=True, input_covariance=WIDE)
    assert_allclose(chance, [sampled(state, x, WIDE, True)[0][0] for x in QUERIES], atol=2e-3)
    assert_allclose(variance, chance * (1 - chance))


def matern(inputs=2):
    rng = np.random.default_rng(0)
    points = rng.uniform(-2, 2, (300, inputs))
    targets = np.cos(points).sum(axis=1) + 0.1 * rng.normal(size=300)
    return updated(gp.SOGP(k.Matern52(1.5), 0.01, capacity=50), points, targets)[0], points


@pytest.mark.parametrize("inputs", [2, 8])
@pytest.mark.slow
def test_matern_is_within_five_percent_at_a_fifth_of_a_lengthscale(inputs):
    state, points = matern(inputs)
    queries, covariance = np.vstack([points[:2], np.zeros(inputs)]), 0.3**2 * np.eye(inputs)
    predicted = np.array(gp.predict(state, queries, input_covariance=covariance))
    assert_allclose(predicted.T, [sampled(state, x, covariance)[0] for x in queries], rtol=0.05)


STATES = {"exact": lambda: updated(MODELS["sogp"], X, y)[0], "sigma points": lambda: matern()[0]}


@pytest.mark.parametrize("name", STATES)
def test_no_uncertainty_gives_the_plain_prediction_and_far_inputs_the_prior(name):
    state, inputs = STATES[name](), X[:19]
    certain = gp.predict(state, inputs, input_covariance=np.zeros((2, 2)))
    assert_trees_close(certain, gp.predict(state, inputs), 1e-12)
    far = gp.predict(state, QUERIES + 1e3, input_covariance=WIDE)
    assert_trees_close(far, (np.zeros(3), np.ones(3)))


def test_an_ill_conditioned_dictionary_keeps_its_small_variances():
    state, _ = updated(MODELS["sogp"].replace(kernel=k.RBF(3.0, 10.0)), *stream(3000))
    assert_within_sampling_error(state, 1e-4 * WIDE)


@pytest.mark.parametrize("name", STATES)
@pytest.mark.parametrize("root", [[[0.3, 0.0], [0.1, 0.2]], [[0.3, 0.0], [0.0, 0.0]]])
def test_derivatives_match_finite_differences(name, root):
    at, rng = (STATES[name](), QUERIES, np.array(root)), np.random.default_rng(0)
    for index, gradient in enumerate(_gradients(*at), 1):
        nudge = 1e-6 * rng.normal(size=gradient.shape)
        up, down = (_total(*at[:index], at[index] + h, *at[index + 1 :]) for h in (nudge, -nudge))
        assert_allclose(np.vdot(gradient, nudge), (up - down) / 2, rtol=1e-5)


def _total(state, inputs, root):
    return jnp.sum(sum(gp.predict(state, inputs, input_covariance=root @ root.T)))


_gradients = jax.jit(jax.grad(_total, (1, 2)))


@pytest.mark.parametrize("kernel", [k.RBF(), k.Matern52()])
def test_float32_programs_promote_strictly_and_multiply_precisely(kernel):
    model = gp.SOGP(kernel, capacity=5, gradient_noise_variance=0.1)
    state, part = jax.eval_shape(lambda: gp.init(model, 2, np.float32)), WIDE.astype(np.float32)

    def verbs(state, part):
        state, info = gp.update(state, part, part[0], gradients=part)
        return info, gp.predict(state, part, input_covariance=part)

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        lowered = jax.jit(verbs).lower(state, part)
    assert np.dtype(float) not in {leaf.dtype for leaf in jax.tree.leaves(lowered.out_info)}
    assert_products_are_precise(lowered)


@pytest.mark.parametrize(
    ("message", "options"),
    [
        (r"must have shape \(2, 2\).*np.diag", {"input_covariance": [0.1, 0.1]}),
        ("positive semi-definite", {"input_covariance": [[1, 2], [2, 1]]}),
        ("symmetric", {"input_covariance": [[1, 0], [0.5, 1]]}),
        ("finite", {"input_covariance": np.full((2, 2), np.nan)}),
        ("Leave out `full_cov", {"input_covariance": WIDE, "full_cov": True}),
    ],
)
def test_a_bad_covariance_is_refused(message, options):
    with pytest.raises(ValueError, match=message):
        gp.predict(gp.init(MODELS["sogp"], 2), QUERIES, **options)
