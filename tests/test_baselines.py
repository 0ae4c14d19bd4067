"""The rival methods of benchmarks/peers.py against dense formulas, so that the race is fair."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.linalg import inv, solve
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

FOLDER = Path(__file__).parents[1] / "benchmarks" / "baselines"
sparse, fourier = (
    SimpleNamespace(**runpy.run_path(str(FOLDER / f"{name}.py")))
    for name in ("streaming_sparse", "random_features")
)

VARIANCE, NOISE = 1.7, 0.05
random = np.random.default_rng(0)
X, X_TEST = random.uniform(-3, 3, (90, 2)), random.uniform(-3, 3, (7, 2))
Y = np.sin(X[:, 0]) * np.cos(X[:, 1]) + NOISE**0.5 * random.normal(size=90)
FIRST, SECOND = (X[:45], Y[:45]), (X[45:], Y[45:])
OLD, NEW, OTHER = random.uniform(-3, 3, (3, 8, 2))


def gram(A, B):
    return VARIANCE * np.exp(-cdist(A, B, "sqeuclidean") / 2)


def nystrom(A, B, points):
    return gram(A, points) @ solve(gram(points, points), gram(points, B))


def projected_process(points, inputs, targets, noise, at):
    """The mean and covariance at `at` of Titsias's sparse GP, with any noise matrix."""
    cross, total = nystrom(at, inputs, points), nystrom(inputs, inputs, points) + noise
    return cross @ solve(total, targets), gram(at, at) - cross @ solve(total, cross.T)


def titsias_bound(points, inputs, targets, noise):
    explained = nystrom(inputs, inputs, points)
    lost = np.trace(solve(noise, gram(inputs, inputs) - explained))
    return multivariate_normal(cov=explained + noise).logpdf(targets) - lost / 2


def old_posterior_and_second_batch():
    """The paper's form: the old posterior acts as targets at the old points, with noise D_a."""
    mean, covariance = projected_process(OLD, *FIRST, NOISE * np.eye(45), OLD)
    old_noise = inv(inv(covariance) - inv(gram(OLD, OLD)))
    noise = NOISE * np.eye(53)
    noise[:8, :8] = old_noise
    return np.r_[OLD, SECOND[0]], np.r_[old_noise @ solve(covariance, mean), SECOND[1]], noise


def assert_predicts(prediction, mean, covariance):
    assert_allclose(prediction, (mean, np.diag(covariance)), atol=1e-6)


@pytest.fixture(scope="module")
def after_first():
    return project(sparse.init(OLD, VARIANCE, NOISE), OLD, *FIRST)


project, bound = jax.jit(sparse.project), jax.jit(sparse.bound)


def test_streaming_on_fixed_points_is_the_batch_sparse_gp(after_first):
    prediction = sparse.predict(project(after_first, OLD, *SECOND), X_TEST)
    assert_predicts(prediction, *projected_process(OLD, X, Y, NOISE * np.eye(90), X_TEST))


def test_streaming_onto_new_points_follows_the_paper(after_first):
    prediction = sparse.predict(project(after_first, NEW, *SECOND), X_TEST)
    assert_predicts(prediction, *projected_process(NEW, *old_posterior_and_second_batch(), X_TEST))


def test_streaming_bound_is_the_papers_up_to_a_constant(after_first):
    ours = [bound(project(after_first, points, *SECOND)) for points in (NEW, OTHER)]
    dense = [titsias_bound(points, *old_posterior_and_second_batch()) for points in (NEW, OTHER)]
    assert_allclose(np.diff(ours), np.diff(dense), rtol=1e-6)


def test_streaming_update_moves_the_points_up_the_bound(after_first):
    state, rows = sparse.update(after_first, *SECOND, steps=5), old_posterior_and_second_batch()
    points = np.asarray(state.points)
    assert titsias_bound(points, *rows) > titsias_bound(OLD, *rows) + 1
    assert_predicts(sparse.predict(state, X_TEST), *projected_process(points, *rows, X_TEST))


def test_random_features_approximate_the_kernel():
    frequencies = fourier.init(jax.random.key(0), 2, 1000, VARIANCE, NOISE)
    rows = np.asarray(fourier.features(frequencies, X))
    assert_allclose(rows @ rows.T, gram(X, X), atol=4 * VARIANCE / 1000**0.5)


def test_random_feature_recursion_is_the_gp_on_those_features():
    state = fourier.init(jax.random.key(0), 2, 10, VARIANCE, NOISE)
    rows, test_rows = (np.asarray(fourier.features(state, inputs)) for inputs in (X, X_TEST))

    def dense(count, at):
        cross, total = at @ rows[:count].T, rows[:count] @ rows[:count].T + NOISE * np.eye(count)
        return cross @ solve(total, Y[:count]), at @ at.T - cross @ solve(total, cross.T)

    state, (mean, variance) = fourier.update(fourier.update(state, *FIRST)[0], *SECOND)
    assert_predicts(fourier.predict(state, X_TEST), *dense(90, test_rows))
    one_step = [[part.item() for part in dense(i, rows[i : i + 1])] for i in range(45, 90)]
    assert_allclose(np.transpose([mean, variance - NOISE]), one_step, atol=1e-9)


@pytest.mark.parametrize("numbers", [100, 5000, 83_000])
def test_random_features_fill_their_memory(numbers):
    def held(pairs):
        state = jax.eval_shape(lambda: fourier.init(jax.random.key(0), 8, pairs, VARIANCE, NOISE))
        return sum(leaf.size for leaf in state)

    pairs = fourier.most_pairs(numbers, 8)
    assert held(pairs) <= numbers < held(pairs + 1)
