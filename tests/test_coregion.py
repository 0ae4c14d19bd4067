"""`kernels.Coregion`, against Kronecker products."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_trees_close, condition, gram

import jaxgp_online as gp
from jaxgp_online.kernels import RBF, Coregion

RNG = np.random.default_rng(0)
MIXING, OWN = np.array([[1.0, 0.2], [-0.8, 0.5], [0.3, -0.6]]), np.array([0.1, 0.3, 0.2])
OUTPUTS = Coregion(3, 2, mixing=MIXING, variance=OWN, active_dims=1)
KERNEL = RBF(0.8, active_dims=0) * OUTPUTS
PLACES = np.linspace(-3, 3, 10)
GRID = np.column_stack([np.repeat(PLACES, 3), np.tile(np.arange(3), 10)])
K = np.kron(np.exp(-0.5 * (PLACES[:, None] - PLACES) ** 2 / 0.64), MIXING @ MIXING.T + np.diag(OWN))
Y, SEEN = RNG.normal(size=30), RNG.permutation(30)[:20]
SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    "method", [gp.SOGP, pytest.param(gp.POG, marks=SLOW), pytest.param(gp.ExactGP, marks=SLOW)]
)
def test_it_is_the_dense_gp_and_a_trace_skips_rows_of_no_output(method):
    strays = [[0.0, 3], [1, -1], [2, 0.5]]
    inputs, targets = (
        np.insert(GRID[SEEN], [0, 5, 20], strays, 0),
        np.insert(Y[SEEN], [0, 5, 20], 1),
    )
    state, info = jax.jit(gp.update)(gp.init(method(KERNEL, 0.1, capacity=24), 2), inputs, targets)
    assert_array_equal(np.flatnonzero(info.status == gp.Status.NON_FINITE), [0, 6, 22])
    expected = condition(K, 0.1, Y, SEEN, np.arange(30))
    assert_trees_close(gp.predict(state, GRID, full_cov=True), expected, 1e-7)


def test_fit_finds_a_negative_correlation_which_fills_an_outputs_gap():
    x = RNG.uniform(-3, 3, 60)
    output = np.where(x > 0, 0, np.arange(60) % 2)  # output 1 has no rows above 0
    X, y = np.column_stack([x, output]), np.sin(2 * x) * (1 - 3 * output) + RNG.normal(size=60) / 20
    start = gp.ExactGP(RBF(active_dims=0) * Coregion(2, active_dims=1), capacity=60)
    model, _ = gp.fit(start, X, y, gp.objectives.exact)
    covariance = np.asarray(model.kernel.right.covariance)
    assert covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]) < -0.99
    gap = np.column_stack([np.linspace(0.5, 2.5, 9), np.ones(9)])
    K = gram(model.kernel, X, gap)
    mean, _ = condition(K, model.noise_variance, y, np.arange(60), np.arange(60, 69))
    assert_allclose(mean, -2 * np.sin(2 * gap[:, 0]), atol=0.2)


def test_its_random_features_average_to_its_covariance():
    def features(key):
        return jax.vmap(lambda x: OUTPUTS.random_feature(key, x))(np.arange(3.0)[:, None])

    draws = np.asarray(jax.jit(jax.vmap(features))(jax.random.split(jax.random.key(0), 40_000)))
    assert_allclose(draws.T @ draws / len(draws), MIXING @ MIXING.T + np.diag(OWN), atol=0.03)


def test_it_reads_back_and_starts_with_independent_columns():
    assert_allclose(OUTPUTS.covariance, MIXING @ MIXING.T + np.diag(OWN))
    assert_allclose(OUTPUTS.replace(variance=0.4).variance, [0.4] * 3)
    assert np.linalg.matrix_rank(Coregion(4, 3).mixing) == 3


def state():
    return gp.init(gp.SOGP(KERNEL, 0.1, capacity=24), 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gp.update(state(), [[0.0, 3]], [1.0]), "from 0 to 2, but holds 3"),
        (lambda: gp.predict(state(), [[0.0, 0.5]]), "but holds 0.5"),
        (lambda: gp.fit(state().model, [[0.0, -1]], [1.0]), "but holds -1"),
        (lambda: gp.init(state().model, dictionary=[[0.0, 7]]), "but holds 7"),
        (lambda: gp.suggest(state(), jax.random.key(0), [[0, 1], [0, 2]]), "whole number"),
        (lambda: gp.init(gp.SOGP(Coregion(3)), 2), "Name that column with `active_dims`"),
        (lambda: Coregion(2, 3), "rank must be at most"),
        (lambda: Coregion(2, mixing=MIXING), "mixing must have shape"),
        (lambda: Coregion(2, variance=OWN), "one for each of the 2 outputs"),
    ],
)
def test_mistakes_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
