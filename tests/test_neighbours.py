"""The correction from the nearest kept rows, and the variance that it gives each place."""

import copy
import functools
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressor_cases import SCALE, SHIFT, assert_same_predictions, coverage, moments, regressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import jaxgp_online as gp
from jaxgp_online._base.rows import Rows
from jaxgp_online._estimators import joint
from jaxgp_online._estimators.fit import left_out
from jaxgp_online._estimators.index import Index
from jaxgp_online._estimators.neighbours import Correction, Neighbourhoods, with_numbers

RNG = np.random.default_rng(0)
U, U_TEST = RNG.uniform(-2, 2, (1100, 2)), RNG.uniform(-2, 2, (1000, 2))
NOISE, TEST_NOISE = RNG.normal(size=1100), RNG.normal(size=1000)


def detailed(U):
    """More than 30 points can hold."""
    return np.sin(2 * U[:, 0] ** 2) * np.cos(4 * U[:, 1] + U[:, 0] ** 2) + U[:, 0]


@functools.cache
def _corrected():
    return regressor().fit(U, detailed(U) + 0.05 * NOISE)


def corrected():
    return copy.deepcopy(_corrected())


def test_the_formula_is_an_exact_gp_on_the_residuals():
    rng, shapes, rates = np.random.default_rng(1), np.array([0.3, 0.5, 0.9]), np.array([2, 0.5, 0])
    points, fitted, y = rng.normal(size=(9, 3)), rng.normal(size=(9, 1)), rng.normal(size=(8, 1))
    weights, level, trust = rng.uniform(0.5, 2, 8), 1.5, 0.8
    correction = Correction(rates, shapes, 0.1, trust, np.array([level]), 1e12, 0.0)
    result = correction.apply(np, Neighbourhoods(points, fitted, y, weights, np.zeros(1)))

    kernel = shapes[0] * kernels.Matern(1, nu=0.5) + shapes[1] * kernels.Matern(3**0.5, nu=1.5)
    oracle = GaussianProcessRegressor(
        kernel + shapes[2] * kernels.RBF(2**0.5), alpha=0.1 / weights, optimizer=None
    )
    oracle.fit(points[1:] * rates, (y - trust * fitted[1:]) / level)
    shift, std = oracle.predict(points[:1] * rates, return_std=True)
    assert_allclose(result.mean, trust * fitted[0] + level * shift, atol=1e-4)
    assert_allclose([result.near, result.noise], [(level * std) ** 2, [0.1 * level**2]], rtol=1e-4)


@pytest.mark.parametrize("grid", [False, True])
def test_the_search_is_a_sort_in_which_the_newest_row_wins_a_tie(grid):
    X, rates = np.round(U) if grid else U, np.array([1.0, 2.0, 0.0])
    index, queries = Index(Rows.of(X, X[:, 0]), rates), with_numbers(X[::50], 0)
    distances = (((X[::50, None] - X) * rates[:2]) ** 2).sum(-1)
    for before in (None, 40 + np.arange(0, 1100, 50) // 2):
        allowed = np.arange(1100) < (1100 if before is None else before[:, None])
        ranked = 1099 - np.argsort(np.where(allowed, distances, np.inf)[:, ::-1], kind="stable")
        assert_array_equal(index.nearest(queries, 32, before), ranked[:, :32])
    others = index.nearest(queries, 32, before, gap=500) - before[:, None]
    assert (others >= 500).any() and ((others < 0) | (others >= 500)).all()
    assert_array_equal(index.nearest_to(queries[3], 32), index.nearest(queries, 32)[3])


def test_a_left_out_error_is_that_of_a_state_without_the_row():
    model = gp.SOGP(gp.kernels.RBF([1.0, 1.0]), 0.1, capacity=30)
    start, rows = (
        gp.init(model, dictionary=U_TEST[:30]),
        Rows.of(U[:60], NOISE[:60], 1 + U[:60, 0] ** 2),
    )
    errors = left_out(gp.absorb(start, *rows[:3]), rows).errors
    mean, variance = gp.predict(gp.absorb(start, *rows.take(slice(1, None))[:3]), U[:1])
    expected = NOISE[0] - mean[0], variance[0] + 0.1 / rows.weights[0]
    assert_allclose(np.ravel(errors.take([0])), expected, rtol=1e-6)


def test_it_recovers_detail_that_the_dictionary_cannot_hold():
    model, y = corrected(), detailed(U_TEST) + 0.05 * TEST_NOISE
    plain = regressor(n_neighbors=0).fit(U, detailed(U) + 0.05 * NOISE)
    assert (model.n_neighbors_, plain.n_neighbors_) == (32, 0)
    assert 1 - model.score(U_TEST, y) < (1 - plain.score(U_TEST, y)) / 5
    assert 0.92 < coverage(*moments(model, U_TEST), y) < 0.98


def test_all_calls_agree(monkeypatch):
    model, queries = corrected(), U_TEST[:6] / 8
    mean, std = moments(model, queries)
    assert_allclose(np.transpose([model.predict_one(x, True) for x in queries]), [mean, std], 1e-6)
    f = model.predict_function()
    assert_allclose(jax.jit(f)(queries), [mean, std**2], rtol=1e-6)
    assert_allclose(f(queries.astype(np.float32))[0], mean, atol=0.01)
    step = np.array([1e-6, 0])
    slope = np.diff(model.predict([queries[0] - step, queries[0] + step])) / 2e-6
    assert_allclose(jax.jit(jax.grad(lambda x: f(x)[0]))(queries[0])[0], slope, rtol=1e-3)

    covariance = model.predict(queries, return_cov=True)[1]
    assert_allclose(np.diag(covariance), std**2)
    assert (
        np.linalg.eigvalsh(model.predict(U_TEST[:200], return_cov=True, noise=False)[1])[0] > -1e-12
    )
    for most_dense, count in ((6, 4000), (0, 200)):
        monkeypatch.setattr(joint, "_MOST_DENSE_DRAWS", most_dense)
        draws = model.sample_y(queries, count) - mean[:, None]
        white = np.linalg.solve(np.linalg.cholesky(covariance), draws)
        assert_allclose(white @ white.T / count, np.eye(6), atol=6 / count**0.5)


def test_single_rows_batches_and_files_give_the_same_model(tmp_path):
    X, y, weights = U_TEST[:70], detailed(U_TEST[:70]), 1 + U_TEST[:70, 0] ** 2
    single, batch = corrected(), pickle.loads(pickle.dumps(corrected()))
    for x, target, weight in zip(X, y, weights, strict=True):
        single.predict_one(x)
        single.learn_one(x, target, weight)
    gp.save(tmp_path / "model", batch.partial_fit(X, y, weights))
    assert_allclose(
        moments(single, U_TEST), moments(gp.load(tmp_path / "model"), U_TEST), atol=1e-7
    )
    cut = regressor().fit(U[:800], (y := detailed(U) + 0.05 * NOISE)[:800])
    assert_same_predictions(cut.partial_fit(U[800:], y[800:]), corrected(), U_TEST)


def test_each_place_has_its_own_noise():
    def targets(U, noise):
        return np.sin(U[:, 0]) + np.where(U[:, 1] > 0, 0.5, 0.02) * noise

    mean, std = moments(regressor().fit(U, targets(U, NOISE)), U_TEST)
    for half, deviation in ((U_TEST[:, 1] > 0.3, 0.5), (U_TEST[:, 1] < -0.3, 0.02)):
        assert 0.9 < coverage(mean[half], std[half], targets(U_TEST, TEST_NOISE)[half]) < 0.995
        assert 0.7 < np.median(std[half]) / deviation < 2.5


def test_more_clean_rows_do_not_spoil_a_small_dictionary():
    def kinked(U):
        return np.abs(U[:, 0]) + U[:, 1]

    for count in (100, 400, 1000):
        model = regressor(n_neighbors=0).fit(U[:count], kinked(U[:count]))
        assert 1 - model.score(U_TEST, kinked(U_TEST)) < 0.003


def test_a_trend_extrapolates_with_growing_doubt():
    X, far = SHIFT + SCALE * U[:150], SHIFT + SCALE * np.array([[5.0, 0], [20.0, 0]])
    mean, std = moments(regressor().fit(X, 3 * U[:150, 0] + np.cos(U[:150, 1])), far)
    assert_allclose(mean, [16, 61], rtol=0.07)
    assert std[1] > 3 * std[0] > 0.3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Recent rows")
def test_with_time_as_an_input_it_does_about_as_well_as_the_last_value():
    y, X = np.cumsum(NOISE), np.column_stack([np.arange(1100.0), U[:, 0]])
    model, errors = regressor(reservoir_size=512).fit(X[:800], y[:800]), []
    for x, target in zip(X[800:1000], y[800:1000], strict=True):
        errors.append(model.predict_one(x) - target)
        model.learn_one(x, target)
    assert np.mean(np.square(errors)) < 1.2 * np.mean(NOISE[800:1000] ** 2)
