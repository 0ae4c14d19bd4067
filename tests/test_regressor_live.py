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
from jaxgp_online._online import limits
from jaxgp_online._online.stream import streaming

X_MORE, Y_MORE = rows(1000, seed=2)


def test_after_warming_up_nothing_compiles(caplog):
    with pytest.raises(NotFittedError, match="one row first"):
        regressor().warm_up()
    model = regressor(capacity=31).fit(X, y)  # which no other test has compiled
    before = pickle.dumps(model)
    assert pickle.dumps(model.warm_up()) == before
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
    event, tune = threading.Event(), streaming.retuned
    monkeypatch.setattr(streaming, "retuned", lambda *a: event.wait(60) and tune(*a))
    yield event
    event.set()


def finish(model):
    while (job := model._learnt.jobs[0]) is not None:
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
    assert model.n_samples_seen_ == 1150
    assert_same_predictions(model, fitted().partial_fit(X_MORE, Y_MORE))
    assert error(model.predict(X_TEST)) < 0.03


def test_auto_finds_a_break_in_the_middle_of_a_call_in_the_background():
    X, y = rows(1700, seed=2)
    y[600:] = 6 - y[600:]
    model = regressor(retune="background").fit(X[:512], y[:512])
    finish(model.partial_fit(X[512:], y[512:]))
    assert model.n_samples_seen_ == 1700
    assert error(6 - model.predict(X_TEST)) < 0.05


def test_an_error_in_the_worker_is_a_warning(monkeypatch):
    monkeypatch.setattr(streaming, "retuned", lambda *_: 1 / 0)
    model = fitted().set_params(retune="background")
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        finish(model.partial_fit(X_MORE[:150], Y_MORE[:150]))
    assert_same_predictions(
        model, fitted().set_params(retune=False).partial_fit(X_MORE[:150], Y_MORE[:150])
    )


def test_a_process_ends_cleanly_during_a_tuning_and_refuses_what_cannot_fit():
    script = """
import resource, numpy as np, jaxgp_online as gp
X = np.random.default_rng(0).normal(size=(600, 2))
model = gp.OnlineGPRegressor(capacity=30, retune="background").partial_fit(X, X[:, 0] ** 2)
print(model._learnt.jobs[0] is not None)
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
    weights = weights / np.minimum(weights, weights[-2]).mean()  # the usual row has weight 1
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
    assert_allclose(model.noise_variance_, DEVIATION**2 / 0.505, rtol=0.3)  # at the mean weight


@pytest.mark.parametrize("weight", [-1.0, np.nan, np.inf])
def test_a_bad_weight_is_named(weight):
    with pytest.raises(ValueError, match="weight of row 0"):
        fitted().learn_one(X[0], y[0], w=weight)


def test_shared_targets_have_one_kernel_and_their_own_units():
    def both(X, y):
        return np.column_stack([y, 1e4 - 1e3 * (2 * truth(X) - y)])

    model = regressor(shared=True).partial_fit(X[:-9], both(X, y)[:-9])
    for x, targets in zip(X[-9:], both(X, y)[-9:], strict=True):
        model.predict_one(x)
        model.learn_one(x, targets)
    mean, std = moments(model)
    assert max(error(mean[:, 0]), error((1e4 - mean[:, 1]) / 1e3)) < 0.06
    assert_allclose(model.noise_variance_, [0.01, 1e4], rtol=0.4)
    assert_array_equal(*(kernel.lengthscale for kernel in model.kernel_))
    assert_array_equal(model.n_samples_seen_, [150, 150])
    assert_same_predictions(model, regressor(shared=True).partial_fit(X, both(X, y)))
    assert_allclose(model.predict_one(X_TEST[0], True), [mean[0], std[0]], rtol=1e-7)
    assert_allclose(model.predict_function()(X_TEST), [mean, std**2], rtol=1e-7)
    assert_allclose(model.predict(X_TEST[:4], return_cov=True)[1].diagonal().T, std[:4] ** 2)
    assert model.sample_y(X_TEST[:4], 3).shape == (4, 2, 3)


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
@pytest.mark.parametrize("scale", [1 / 150, 1e6])
def test_the_common_scale_of_the_weights_does_not_matter(call, scale):
    weights = np.linspace(0.5, 2, len(y))
    first, second = (getattr(regressor(), call)(X, y, w) for w in (weights, scale * weights))
    assert_allclose(moments(first), moments(second), rtol=1e-4)
    assert_allclose(first.noise_variance_, second.noise_variance_, rtol=1e-4)


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
def test_a_shared_target_is_learnt_from_rows_that_lack_the_other(call):
    Y = np.column_stack([Y_MORE, -10 * Y_MORE])[:300]
    Y[::2, 0], Y[1::2, 1] = np.nan, np.nan
    model = getattr(regressor(shared=True), call)(X_MORE[:300], Y)
    mean, std = moments(model)
    assert_array_equal(model.n_samples_seen_, [150, 150])
    assert max(error(mean[:, 0]), error(mean[:, 1] / -10)) < 0.07
    assert_allclose(np.median(std, axis=0), [0.1, 1], rtol=0.4)


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_containers_memory_limit_is_heeded(name, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    (tmp_path / "memory").mkdir()
    (tmp_path / name).write_text("max\n")
    assert regressor().fit(X[:8], y[:8]).n_samples_seen_ == 8
    (tmp_path / name).write_text("100000000\n")
    with pytest.raises(MemoryError, match=r"0\.0 GB is free"):
        regressor().fit(X[:8], y[:8])


def test_a_shared_target_is_unsure_where_it_was_never_seen_and_parting_loses_nothing():
    Y = np.column_stack([Y_MORE, 100 * np.cos(X_MORE[:, 0] / 50) + Y_MORE])[:400]
    is_right = X_MORE[:400, 0] > 500
    model = regressor(shared=True).fit(X_MORE[:400][~is_right], Y[~is_right])
    before = moments(model)
    model.learn_one(X_MORE[0], [Y[0, 0], np.nan])
    assert_allclose(moments(model)[..., 1], before[..., 1], rtol=1e-6)
    Y[:, 1] = np.nan
    std = moments(model.partial_fit(X_MORE[:400][is_right], Y[is_right]))[1, X_TEST[:, 0] > 650]
    assert std[:, 0].max() < 0.2 and std[:, 1].min() > 5
