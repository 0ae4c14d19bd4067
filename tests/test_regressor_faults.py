"""Bad values, honest tails and change, on the streams of benchmarks/faults.py."""

import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressor_cases import X_TEST, assert_same_predictions, error, moments, regressor, rows, truth

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
import faults


@pytest.mark.parametrize("name", faults.FAULTS)
def test_each_fault_is_survived(name):
    fault = faults.FAULTS[name]
    if fault.width > 3:  # the same dearth of rows for each input, at a tenth of the time
        fault = fault._replace(width=128, count=512)
    result = fault.run(seed=0)
    asked, measured, holds = fault.judge(0, result)
    assert holds, f"{asked}, but it is {measured}"
    remedies = ["half_life" if "half_life" in each else "robust" for each in result.warnings]
    is_harmless = name.startswith(("one row", "unit", "3 of"))
    assert remedies == ([] if is_harmless else ["half_life" if "live" in name else "robust"])
    if " at row " in name:
        assert result.regressor.n_outliers_ == 1


def test_clean_rows_have_no_outliers_and_a_smooth_prediction():
    result = faults.clean(0)
    assert (result.warnings, result.regressor.n_outliers_) == ([], 0)
    assert result.regressor.n_neighbors_ == 0
    assert result.rmse < 0.013
    assert 0.93 < result.coverage < 0.97


def test_a_kernel_for_time_does_as_well_in_seconds_as_in_months():
    months = faults.seasonal_rmse(1.0, seed=0)
    assert months < 0.1
    assert_allclose(faults.seasonal_rmse(2_629_746.0, seed=0), months, rtol=0.02)


@pytest.mark.parametrize("name", faults.TAILS)
def test_honest_tails_leave_the_prediction_at_the_mean(name):
    rng = np.random.default_rng(0)
    X = faults.rows(3000, rng)[0]
    y, mean = faults.TAILS[name](faults.truth(X), rng)
    predicted = faults.fitted(X[:2048], y[:2048])[0].predict(X[2048:])
    assert abs(np.mean(predicted - mean[2048:])) < 3 * np.std(y - mean) / 2048**0.5


@pytest.mark.parametrize("seed", [0, 1, 8])
def test_a_few_large_targets_become_neither_spikes_nor_outliers(seed):
    rng = np.random.default_rng(seed)
    X = faults.rows(5000, rng)[0]
    y, mean = faults.TAILS["skewed"](faults.truth(X), rng)
    model = faults.fitted(X[:4000], y[:4000])[0]
    assert np.mean((model.predict(X[4000:]) - mean[4000:]) ** 2) < 0.2 * mean.var()
    assert model.n_outliers_ <= 1


def spoilt():
    X, y = rows(300, seed=2)
    y[[200, 270, 290]] = [-9999, 40, 1e9]  # the last two are pending
    return X, y


def test_outliers_are_judged_alike_however_the_rows_arrive():
    X, y = spoilt()
    with pytest.warns(UserWarning, match="robust=False") as caught:
        batch = regressor().fit(X, y)
    single = regressor().fit(X[:190], y[:190])
    with pytest.warns(UserWarning, match="robust=False"):
        for x, target in zip(X[190:], y[190:], strict=True):
            single.predict_one(x)
            single.learn_one(x, target)
    assert len(caught) == 1
    assert single.n_outliers_ == batch.n_outliers_ == 3
    assert_same_predictions(single, batch)
    assert error(batch.predict(X_TEST)) < 0.05


@pytest.mark.filterwarnings("error")
def test_without_robustness_every_row_counts():
    model = regressor(robust=False).fit(*spoilt())
    assert model.n_outliers_ == 0
    assert error(model.predict(X_TEST)) > 100


def test_a_flip_warns_once_and_names_auto():
    X, y = rows(1500, seed=2)
    with pytest.warns(UserWarning, match='half_life="auto"') as caught:
        regressor().fit(X, np.where(np.arange(1500) < 800, y, 6 - y))
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_a_sorted_table_is_no_change():
    X, y = rows(1500, seed=2)
    order = np.argsort(X[:, 0])
    assert error(regressor().fit(X[order], y[order]).predict(X_TEST)) < 0.04


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("factor", "shift", "stretch"), [(-1, 6, 1), (100, 1e4, 10)])
def test_auto_restarts_after_a_break(factor, shift, stretch):
    X, y = rows(900, seed=2)
    X[400:], y[400:] = stretch * X[400:], factor * y[400:] + shift
    model = regressor(half_life="auto").fit(X, y)
    assert error((model.predict(stretch * X_TEST) - shift) / factor) < 0.05
    assert (model.n_samples_seen_, model.n_outliers_, model.half_life_) == (900, 0, None)


def test_neighbours_fade_with_the_half_life():
    X, y = rows(700, seed=2)
    model = regressor(half_life=20, n_neighbors=32).fit(X, np.where(np.arange(700) < 512, y, 6 - y))
    assert error(6 - model.predict(X_TEST)) < 0.2


@pytest.mark.slow
def test_auto_follows_a_drift_however_the_rows_are_cut():
    X, y = rows(1030, seed=2)
    y = y + np.arange(1030) / 1000 * (truth(X) - 3)
    model = regressor(half_life="auto").fit(X, y)
    assert 30 <= model.half_life_ <= 10_000
    assert error(3 + (model.predict(X_TEST) - 3) / 2.03) < 0.06
    cut = regressor(half_life="auto").fit(X[:700], y[:700]).partial_fit(X[700:], y[700:])
    assert_array_equal(moments(cut), moments(model))
