"""The correction from the nearest kept rows, and the variance that it gives each place."""

import copy
import functools
import pickle

import jax
import numpy as np
from numpy.testing import assert_allclose
from regressor_cases import SCALE, SHIFT, coverage, moments, regressor

import jaxgp_online as gp
from jaxgp_online._online.model import joint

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
    covariance = model.predict(queries, return_cov=True, noise=False)[1]
    for most_dense, count in ((6, 4000), (5, 4000)):
        monkeypatch.setattr(joint, "_MOST_ANCHORS", most_dense)
        draws = model.sample_y(queries, count, noise=False) - mean[:, None]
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
    mean, std = moments(
        regressor().fit(X, 3 * U[:150, 0] + np.cos(U[:150, 1]) + 0.2 * NOISE[:150]), far
    )
    assert_allclose(mean, [16, 61], rtol=0.07)
    assert (np.abs(mean - [16, 61]) < 2 * std).all()
    assert std[1] > 1.3 * std[0] > 0.26


def test_with_time_as_an_input_it_does_about_as_well_as_the_last_value():
    y, X = np.cumsum(NOISE), np.column_stack([np.arange(1100.0), U[:, 0]])
    model, errors = regressor(reservoir_size=512).partial_fit(X[:800], y[:800]), []
    for x, target in zip(X[800:1000], y[800:1000], strict=True):
        errors.append(model.predict_one(x) - target)
        model.learn_one(x, target)
    assert np.mean(np.square(errors)) < 1.2 * np.mean(NOISE[800:1000] ** 2)
