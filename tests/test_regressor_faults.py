"""Bad values, honest tails and change, on the streams of benchmarks/faults.py."""

import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from regressor_cases import X_TEST, assert_same_predictions, error, regressor, rows, truth

import jaxgp_online as gp

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
import faults


@pytest.mark.parametrize("name", faults.FAULTS)
@pytest.mark.slow
def test_each_fault_is_survived(name):
    fault = faults.FAULTS[name]
    if fault.width > 3:  # the same dearth of rows for each input, at a tenth of the time
        fault = fault._replace(width=128, count=512)
    result = fault.run(seed=0)
    asked, measured, holds = fault.judge(0, result)
    assert holds, f"{asked}, but it is {measured}"
    is_quiet = name.startswith(("one", "unit", "3 of", "0 for", "10%"))
    assert ["robust=False" in each for each in result.warnings] == [True] * (not is_quiet)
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
@pytest.mark.slow
def test_a_few_large_targets_become_neither_spikes_nor_outliers(seed):
    rng = np.random.default_rng(seed)
    X = faults.rows(5000, rng)[0]
    y, mean = faults.TAILS["skewed"](faults.truth(X), rng)
    model = faults.fitted(X[:4000], y[:4000])[0]
    assert np.mean((model.predict(X[4000:]) - mean[4000:]) ** 2) < 0.2 * mean.var()
    assert model.n_outliers_ <= 1


def spoilt():
    X, y = rows(300, seed=2)
    y[[200, 270, 290]] = [-9999, 40, 1e9]
    return X, y


def test_outliers_are_judged_alike_however_the_rows_arrive():
    X, y = spoilt()
    with pytest.warns(UserWarning, match="robust=False") as caught:
        batch = regressor().partial_fit(X, y)
    single = regressor().partial_fit(X[:190], y[:190])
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


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
@pytest.mark.parametrize("share", [0.005, 0.04])
@pytest.mark.slow
def test_a_sensor_that_drops_to_zero_is_set_aside_and_said_to_be(call, share):
    X, y = rows(1000, seed=2)
    dropped = np.arange(1000) % round(1 / share) == 7
    with pytest.warns(UserWarning, match="exactly 0") as caught:
        model = getattr(regressor(), call)(X, np.where(dropped, 0, y + 17))
    assert (len(caught), model.n_outliers_) == (1, dropped.sum())
    assert error(model.predict(X_TEST) - 17) < 0.03


@pytest.mark.filterwarnings("error")
def test_zeros_that_are_common_or_that_an_input_explains_are_real():
    X, y = rows(600, seed=2)
    for are_zero in (np.arange(600) % 4 == 0, X[:, 0] > np.quantile(X[:, 0], 0.96)):
        assert regressor().fit(X, np.where(are_zero, 0, y + 17)).n_outliers_ == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("call", "seed"), [("fit", 2), ("partial_fit", 2), ("partial_fit", 4)])
@pytest.mark.slow
def test_rare_spikes_where_an_input_is_at_its_top_are_learnt(call, seed):
    X, y = rows(2000, seed)
    is_top = X[:, 0] >= np.sort(X[:, 0])[-11]
    model = getattr(regressor(), call)(X, y + 20 * is_top)
    queries = np.column_stack([np.full(50, np.median(X[is_top, 0])), X_TEST[:50, 1]])
    assert model.n_outliers_ == 0
    assert np.mean(model.predict(queries) - truth(queries)) > 15
    assert np.median(np.abs(model.predict(X_TEST) - truth(X_TEST))) < 0.1


def flipped():
    X, y = rows(900, seed=2)
    return X, np.where(np.arange(900) < 500, y, 6 - y)


@pytest.mark.slow
def test_with_no_half_life_a_change_is_warned_of_and_can_then_be_followed():
    with pytest.warns(UserWarning, match='half_life="auto"') as caught:
        model = regressor(half_life=None).partial_fit(*flipped())
    assert len(caught) == 1
    assert error(6 - model.predict(X_TEST)) > 0.3
    X, y = rows(700, seed=3)
    assert error(6 - model.set_params(half_life="auto").partial_fit(X, 6 - y).predict(X_TEST)) < 0.1


def test_fit_says_when_its_rows_are_a_stream_that_changed():
    with pytest.warns(UserWarning, match="partial_fit"):
        regressor().fit(*flipped())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", faults.STEADY)
@pytest.mark.slow
def test_a_steady_stream_forgets_nothing(name):
    rng = np.random.default_rng(0)
    X, y = faults.STEADY[name](*faults.rows(1100, rng), rng)
    model = gp.OnlineGPRegressor(capacity=faults.CAPACITY).partial_fit(X, y)
    early = faults.truth(X[:200]) - model.predict(X[:200])
    assert model.half_life_ is None
    assert np.sqrt(np.mean(early**2)) < (0.4 if name == "skewed" else 0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("factor", "shift", "stretch"), [(-1, 6, 1), (100, 1e4, 10)])
def test_it_restarts_after_a_break(factor, shift, stretch):
    X, y = rows(900, seed=2)
    X[400:], y[400:] = stretch * X[400:], factor * y[400:] + shift
    model = regressor().partial_fit(X, y)
    assert error((model.predict(stretch * X_TEST) - shift) / factor) < 0.05
    assert (model.n_samples_seen_, model.n_outliers_, model.half_life_) == (900, 0, None)


def test_a_sensor_that_sticks_is_no_break():
    X, y = rows(900, seed=2)
    y[400:700] = -9999
    with pytest.warns(UserWarning, match="sentinel"):
        model = regressor().partial_fit(X[:700], y[:700])
    assert error(model.predict(X_TEST)) < 0.05
    assert model.partial_fit(X[700:], y[700:]).n_outliers_ == 300


def test_neighbours_fade_with_the_half_life():
    X, y = rows(700, seed=2)
    model = regressor(half_life=20, n_neighbors=32).fit(X, np.where(np.arange(700) < 512, y, 6 - y))
    assert error(6 - model.predict(X_TEST)) < 0.2


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_a_slow_drift_is_followed_however_the_rows_are_cut():
    X, y = rows(1030, seed=2)
    y = y + np.arange(1030) / 2000
    model = regressor().partial_fit(X, y)
    assert model.time_ == "rows"
    assert error(model.predict(X_TEST) - 0.515) < 0.06
    assert_same_predictions(
        regressor().partial_fit(X[:700], y[:700]).partial_fit(X[700:], y[700:]), model
    )
