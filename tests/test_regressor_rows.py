"""Rows one at a time, in batches of any length, and with several targets."""

import collections
import copy
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressor_cases import (
    DEVIATION,
    NAMES,
    X_TEST,
    X,
    assert_same_predictions,
    error,
    fitted,
    moments,
    quick,
    regressor,
    rows,
    streamed,
    y,
)
from river import base, evaluate, metrics, preprocessing

from jaxgp_online._online.model.model import Model

FORMS = {
    "array": lambda x: x,
    "list": lambda x: x.tolist(),
    "tuple": tuple,
    "jax": jnp.asarray,
    "polars": pl.Series,
    "dict": lambda x: dict(zip(NAMES, x.tolist(), strict=True)),
    "odd keys": lambda x: {7: x[0], ("lag", 1): x[1]},
    "pandas": lambda x: pd.Series(x, index=NAMES),
}


def as_dicts(X):
    return [FORMS["dict"](x) for x in X]


@pytest.mark.parametrize("form", FORMS)
def test_single_rows_equal_the_batch_calls(form):
    model, batch, row = quick(), quick().partial_fit(X[:42], y[:42]), FORMS[form]
    assert model.predict_one(row(X[0])) == 0.0
    assert model.predict_one(row(X[0]), return_std=True) == (0.0, 1.0)
    for x, target in zip(X[:42], y[:42], strict=True):
        model.learn_one(row(x), target)
    for noise in (True, False):
        singles = [model.predict_one(row(x), return_std=True, noise=noise) for x in X_TEST[:5]]
        expected = batch.predict(X_TEST[:5], return_std=True, noise=noise)
        assert_allclose(np.transpose(singles), expected, rtol=1e-7)
    assert type(model.predict_one(row(X[0]))) is float


def test_predicting_between_rows_changes_nothing_and_sees_every_row():
    model = regressor()
    for index, (x, target) in enumerate(zip(X, y, strict=True)):
        if index % 30 < 15:
            single = model.predict_one(x)
        if index in (11, 70, 120, 131):
            assert_allclose(single, copy.deepcopy(model).predict(x[None])[0], rtol=1e-7)
        model.learn_one(x, target)
    assert_same_predictions(model, streamed())


@pytest.mark.parametrize("cuts", [[1, 2, 5, 127, 128, 129], [97]])
def test_the_result_does_not_depend_on_how_rows_are_cut(cuts):
    model = regressor()
    for part in np.split(np.arange(len(y)), cuts):
        model.partial_fit(X[part], y[part])
    assert model.n_samples_seen_ == len(y)
    assert_same_predictions(model, streamed())


def test_a_buffer_may_be_reused_after_a_call():
    model, buffer, target = quick(), np.empty((1, 2)), np.empty(1)
    for index in range(42):
        buffer[:], target[:] = X[index], y[index]
        if index % 2:
            model.partial_fit(buffer, target)
        else:
            model.learn_one(buffer[0], target[0])
    buffer[:] = 0
    assert_same_predictions(model, quick().partial_fit(X[:42], y[:42]))


def test_a_shallow_copy_learns_apart():
    model = fitted()
    twin = copy.copy(model)
    twin.learn_one(X[0], 100.0)
    twin.predict_one(X[0])
    model.learn_one(X[0], y[0])
    assert_same_predictions(model, fitted().partial_fit(X[:1], y[:1]))


def test_a_dict_is_read_by_its_keys():
    model = quick().fit(pd.DataFrame(X, columns=NAMES), y)
    depth, speed = X[0]
    assert model.predict_one({"speed": speed, "depth": depth}) == model.predict_one(X[0])
    for wrong in ({"depth": depth, "height": 1.0}, collections.Counter(depth=1, height=1)):
        with pytest.raises(ValueError, match=r"lacks \['speed'\] and has \['height'\]"):
            model.learn_one(wrong, 1.0)
    with pytest.raises(ValueError, match="3 entries, but needs 2"):
        model.predict_one([1.0, 2.0, 3.0])


def test_river_scores_it_as_its_own():
    model, twin = regressor(), quick()
    adapter = model.as_river()
    assert isinstance(adapter, base.Regressor)
    stream = list(zip(as_dicts(X), y, strict=True))
    adapter.mutate({"retune": False})
    score = evaluate.progressive_val_score(stream, adapter, metrics.MSE(), show_memory=True)

    errors = []
    for x, target in stream:
        errors.append(twin.predict_one(x) - target)
        twin.learn_one(x, target)
    assert_allclose(score.get(), np.mean(np.square(errors)))
    assert model.n_samples_seen_ == len(y)
    assert pickle.loads(pickle.dumps(adapter)).predict_one(x) == pytest.approx(twin.predict_one(x))
    assert adapter.clone().regressor.get_params() == model.get_params()
    assert adapter.clone().predict_one(x) == 0.0


def test_it_ends_a_river_pipeline():
    pipeline = preprocessing.MaxAbsScaler() | regressor().as_river()
    for x, target in zip(as_dicts(X), y, strict=True):
        pipeline.learn_one(x, target)
    assert error(np.array([pipeline.predict_one(x) for x in as_dicts(X_TEST)])) < 2 * DEVIATION


def test_each_target_is_learnt_on_its_own_scale_from_its_own_rows():
    other = 1e6 * np.cos(X[:, 0] / 100) + 1e5 * (y - 3)
    other[::3] = np.nan
    present = ~np.isnan(other)
    both = regressor().fit(X, np.column_stack([y, other]))
    apart = fitted(), regressor().fit(X[present], other[present])

    assert_array_equal(both.n_samples_seen_, [150, 100])
    assert_allclose(moments(both), np.stack([moments(one) for one in apart], -1), rtol=1e-7)
    assert_allclose(both.noise_variance_, [one.noise_variance_ for one in apart])
    assert_allclose(both.kernel_[1].lengthscale, apart[1].kernel_.lengthscale)
    assert_allclose(both.predict_one(X_TEST[0], return_std=True), moments(both)[:, 0], rtol=1e-7)
    assert both.predict(X_TEST[:5], return_cov=True)[1].shape == (5, 5, 2)
    assert both.sample_y(X_TEST[:5], 3).shape == (5, 2, 3)


def test_an_output_may_wait_for_its_first_target_but_not_in_fit():
    Y = np.column_stack([y, np.full(len(y), np.nan)])
    with pytest.raises(ValueError, match="Output 1 of y is NaN in every row"):
        quick().fit(X, Y)
    model = quick().partial_fit(X, Y)
    assert_array_equal(moments(model)[:, 0, 1], [0, 1])
    model.learn_one(X[0], [np.nan, 70.0])
    assert_array_equal(model.n_samples_seen_, [150, 1])
    assert_allclose(model.predict_one(X[0])[1], 70)
    with pytest.raises(ValueError, match="y has 1 output"):
        model.learn_one(X[0], 1.0)


def test_missing_targets_are_skipped_however_they_are_written():
    missing = np.arange(len(y)) % 4 == 0
    expected = quick().fit(X[~missing], y[~missing])
    nullable = pd.Series(y, dtype="Float64").mask(missing)
    for targets in (np.where(missing, np.nan, y), np.ma.array(y, mask=missing), nullable):
        assert_same_predictions(quick().fit(X, targets), expected)
    expected.learn_one(X[0], np.nan)
    expected.learn_one(X[0], None)
    assert expected.n_samples_seen_ == np.sum(~missing)


def with_value(array, index, value):
    array = array.copy()
    array[index] = value
    return array


BAD_CALLS = {
    "-inf at row 3, column 0": lambda m: m.predict(with_value(X, (3, 0), -np.inf)),
    "inf at row 2, column 'speed'": lambda m: m.fit(
        pd.DataFrame(with_value(X, (2, 1), np.inf), columns=NAMES), y
    ),
    "inf at row 9, output 0": lambda m: m.partial_fit(X, with_value(y, 9, np.inf)),
    "too large": lambda m: m.partial_fit(X * 1e200, y),
    "150 rows but y has 149": lambda m: m.fit(X[:, :1], y[1:]),
    "'high' in column 0": lambda m: m.learn_one(["high", 1.0], 1.0),
    "inf in column 0": lambda m: m.learn_one([10**400, 1.0], 1.0),
    "inf at row 0, output 0": lambda m: m.learn_one(X[0], np.inf),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_rows_are_named_and_leave_the_model_as_it_was(message):
    model = fitted()
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        BAD_CALLS[message](model)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
def test_an_interrupt_leaves_the_model_as_it_was(call, monkeypatch):
    model, calls, start = fitted(), [], Model.forecast
    before, (X_more, y_more) = pickle.dumps(model), rows(600, seed=2)

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return start(*arguments)

    monkeypatch.setattr(Model, "forecast", interrupted)
    with pytest.raises(KeyboardInterrupt):
        getattr(model, call)(X_more, y_more)
    assert pickle.dumps(model) == before
    assert_same_predictions(model, fitted())


def test_it_computes_in_float64_and_leaves_the_callers_settings():
    with jax.enable_x64(False):
        settings = dict(jax.config.values)
        model = regressor().partial_fit(X[:-1], y[:-1])
        model.learn_one(X[-1], y[-1])
        model.predict_one(X[0])
        result = moments(model)
        assert model.sample_y(X[:5]).dtype == model.kernel_.lengthscale.dtype == np.float64
        assert 0 < model.model_order_ <= model.capacity
        assert jnp.ones(1).dtype == np.float32
        assert dict(jax.config.values) == settings
    assert_allclose(result, moments(streamed()), rtol=1e-7)


def test_importing_it_leaves_64_bit_mode_off():
    script = "import jax, jaxgp_online as gp; gp.OnlineGPRegressor; print(jax.numpy.ones(1).dtype)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "float32"


def test_a_progress_bar_is_shown_only_when_asked(capsys):
    quick().fit(X, y)
    assert capsys.readouterr() == ("", "")
    model = quick(progress=True).fit(X, y)
    assert "150/150" in capsys.readouterr().err
    for x, target in zip(X, y, strict=True):
        model.learn_one(x, target)
    assert capsys.readouterr() == ("", "")


def test_batches_of_any_length_compile_nothing_new_and_memory_stays_flat(caplog):
    model, (X_more, y_more) = quick(reservoir_size=1024).fit(X, y), rows(200, seed=2)

    def stream(lengths):
        for length in lengths:
            model.partial_fit(X_more[:length], y_more[:length]).predict(X_more[:length])
            model.learn_one(X_more[0], y_more[0])
            model.predict_one(X_more[1])

    stream([1, 8, 64, *[200] * 30])
    size = len(pickle.dumps(model))
    with jax.log_compiles():
        stream(range(1, 201))
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
        assert "Compiling" in caplog.text
    assert model.n_samples_seen_ > 20_000
    assert len(pickle.dumps(model)) < 1.1 * size


def test_100_000_points_are_predicted_without_a_square_matrix():
    model = fitted()
    assert_allclose(moments(model, np.tile(X_TEST, (250, 1))), np.tile(moments(model), 250))


def test_fit_does_not_depend_on_the_order_of_its_rows():
    inputs, targets = rows(900, seed=2)
    order = np.argsort(inputs[:, 0])
    first, second = (regressor(reservoir_size=512) for _ in range(2))
    first.fit(inputs, targets), second.fit(inputs[order], targets[order])
    assert_same_predictions(first, second)
    assert first.n_samples_seen_ == 900
