"""Deadlines, weights, shared targets and limits."""

import copy
import pickle
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressor_cases import (
    DEVIATION,
    X_TEST,
    X,
    assert_same_predictions,
    error,
    fitted,
    moments,
    quick,
    regressor,
    rows,
    truth,
    y,
)
from sklearn.exceptions import NotFittedError

import jaxgp_online as gp
from jaxgp_online._estimators import background

X_MORE, Y_MORE = rows(1000, seed=2)


@pytest.mark.slow
def test_after_warming_up_nothing_compiles(caplog):
    with pytest.raises(NotFittedError, match="one row first"):
        regressor().warm_up()
    model = pickle.loads(pickle.dumps(fitted()))
    jax.clear_caches()
    assert pickle.dumps(model.warm_up()) == pickle.dumps(pickle.loads(pickle.dumps(fitted())))
    rough = Y_MORE + np.sin(X_MORE[:, 0] / 15) * np.cos(X_MORE[:, 1] * 500)
    with jax.log_compiles():
        for x, target in zip(X_MORE[:700], rough, strict=False):
            model.predict_one(x)
            model.learn_one(x, target, 2.0)
        model.predict(X_TEST[:100], return_std=True)
    assert model.n_neighbors_ == 32
    assert "Compiling" not in caplog.text


@pytest.fixture
def gate(monkeypatch):
    """The worker waits until it is set."""
    event, tune = threading.Event(), background.retuned_if_due
    monkeypatch.setattr(background, "retuned_if_due", lambda *a: event.wait(60) and tune(*a))
    yield event
    event.set()


def finish(model):
    while (job := model._learnt.outputs[0].job) is not None:
        job.result.exception(120)
        model.predict_one(X[0])


def test_rows_that_come_during_a_background_tuning_are_kept(gate, tmp_path):
    model = fitted().set_params(retune="background")
    before = model.kernel_.lengthscale
    for x, target in zip(X_MORE, Y_MORE, strict=True):
        model.predict_one(x)
        model.learn_one(x, target)
    assert_array_equal(model.kernel_.lengthscale, before)
    gp.save(tmp_path / "model", model)
    for twin in (copy.deepcopy(model), gp.load(tmp_path / "model")):
        assert_same_predictions(twin, model)
    gate.set()
    finish(model)
    assert (model.kernel_.lengthscale != before).all()
    kept = model._learnt.outputs[0].learner.kept.rows()
    assert model.n_samples_seen_ == 1150
    assert_array_equal(kept.targets, np.r_[y, Y_MORE][:1024])
    assert error(model.predict(X_TEST)) < 0.03


def test_auto_finds_a_break_in_the_middle_of_a_call_in_the_background():
    X, y = rows(1700, seed=2)
    y[600:] = 6 - y[600:]
    model = regressor(half_life="auto", retune="background").fit(X[:512], y[:512])
    finish(model.partial_fit(X[512:], y[512:]))
    assert model.n_samples_seen_ == 1700
    assert error(6 - model.predict(X_TEST)) < 0.05


def test_an_error_in_the_worker_is_a_warning(monkeypatch):
    monkeypatch.setattr(background, "retuned_if_due", lambda *_: 1 / 0)
    model = fitted().set_params(retune="background").partial_fit(X_MORE[:150], Y_MORE[:150])
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        finish(model)
    assert_same_predictions(
        model, fitted().set_params(retune=False).partial_fit(X_MORE[:150], Y_MORE[:150])
    )


def test_a_process_ends_cleanly_during_a_tuning_and_refuses_what_cannot_fit():
    script = """
import resource, numpy as np, jaxgp_online as gp
X = np.random.default_rng(0).normal(size=(600, 2))
model = gp.OnlineGPRegressor(capacity=30, retune="background").partial_fit(X, X[:, 0] ** 2)
print(model._learnt.outputs[0].job is not None)
resource.setrlimit(resource.RLIMIT_AS, (8 * 10**9, -1))
try:
    gp.OnlineGPRegressor(capacity=10_000).fit(X[:8], X[:8, 0])
except MemoryError as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("True") and "Lower `capacity`" in result.stdout


@pytest.mark.parametrize(("inputs", "targets"), [(10_001, 1), (1, 1001)])
def test_too_many_columns_are_refused(inputs, targets):
    with pytest.raises(ValueError, match="the limit is"):
        regressor().fit(np.ones((2, inputs)), np.ones((2, targets)))


def test_weights_divide_the_noise_as_in_the_dense_formula():
    weights, scale = np.linspace(0.2, 3, 16), np.array([50, 0.005])
    model = quick(kernel=gp.kernels.RBF(scale, 0.3)).fit(X[:16], y[:16], weights)
    scaled = np.concatenate([X[:16], X_TEST]) / scale
    K = 0.3 * np.exp(-0.5 * ((scaled[:, None] - scaled[:16]) ** 2).sum(-1))
    noise, level = model.noise_variance_ / model.calibration_, np.average(y[:16], weights=weights)
    expected = K[16:] @ np.linalg.solve(K[:16] + np.diag(noise / weights), y[:16] - level)
    assert_allclose(model.predict(X_TEST), level + expected, atol=1e-5)


def test_tuning_heeds_the_weights_and_a_weight_of_zero_skips_the_row():
    weights = np.resize([1, 0.01, 0], 1000)
    noisy = np.where(
        weights, truth(X_MORE) + (Y_MORE - truth(X_MORE)) / (weights + 1e-99) ** 0.5, 9
    )
    model = regressor().fit(X_MORE, noisy, weights)
    assert model.n_samples_seen_ == 667
    assert error(model.predict(X_TEST)) < 0.04
    assert_allclose(model.noise_variance_, DEVIATION**2, rtol=0.3)


@pytest.mark.parametrize("weight", [-1.0, np.nan, np.inf])
def test_a_bad_weight_is_named(weight):
    with pytest.raises(ValueError, match="weight of row 0"):
        fitted().learn_one(X[0], y[0], w=weight)


def test_shared_targets_have_one_kernel_and_their_own_units():
    def both(X, y):
        return np.column_stack([y, 1e4 - 1e3 * (2 * truth(X) - y)])

    model = regressor(shared=True).fit(X[:-9], both(X, y)[:-9])
    for x, targets in zip(X[-9:], both(X, y)[-9:], strict=True):
        model.predict_one(x)
        model.learn_one(x, targets)
    mean, std = moments(model)
    assert max(error(mean[:, 0]), error((1e4 - mean[:, 1]) / 1e3)) < 0.06
    assert_allclose(model.noise_variance_, [0.01, 1e4], rtol=0.4)
    assert_array_equal(*(kernel.lengthscale for kernel in model.kernel_))
    assert_array_equal(model.n_samples_seen_, [150, 150])
    assert_same_predictions(model, regressor(shared=True).fit(X, both(X, y)))
    assert_allclose(model.predict_one(X_TEST[0], True), [mean[0], std[0]], rtol=1e-7)
    assert_allclose(model.predict_function()(X_TEST), [mean, std**2], rtol=1e-7)
    assert_allclose(model.predict(X_TEST[:4], return_cov=True)[1].diagonal().T, std[:4] ** 2)
    assert model.sample_y(X_TEST[:4], 3).shape == (4, 2, 3)
