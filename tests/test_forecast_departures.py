"""Episodes, shifts, partial periods, cycles, bounds and intervals, on series with a known truth."""

import warnings

import numpy as np
import pandas as pd
import pytest
from forecast_cases import WEEK
from scipy.signal import lfilter

import jaxgp_online as gp

SEEDS = [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 10))]


def noise(size, seed):
    return np.random.default_rng(seed).normal(size=size)


def forecast(y, horizon, streamed=0, freq="D", **options):
    y = pd.Series(y, pd.date_range("2020-01-06", periods=len(y), freq=freq))
    forecaster = gp.OnlineGPForecaster().fit(y[: len(y) - streamed])
    for row in range(len(y) - streamed, len(y)):
        forecaster.partial_fit(y[row : row + 1])
    with warnings.catch_warnings(action="ignore"):
        return forecaster.forecast(horizon, **options)


def covered(table, y):
    return (table["q0.025"] <= y) & (y <= table["q0.975"])


def sales(rows, seed):
    usual = 100 + np.resize(WEEK, rows) / 2
    return usual, usual + 5 * noise(rows, seed)


@pytest.mark.parametrize("seeds", [2, pytest.param(10, marks=pytest.mark.slow)])
@pytest.mark.parametrize("streamed", [0, 6])
@pytest.mark.parametrize("rows", [200, 730])
def test_a_fifth_doubling_is_expected_to_end_as_the_others_did(rows, streamed, seeds):
    inside = []
    for seed in range(seeds):
        usual, y = sales(rows + 28, seed)
        for end in np.rint(rows * np.array([0.17, 0.36, 0.6, 0.79, 1])).astype(int):
            y[end - 4 : end] *= 2
        table = forecast(y[:rows], 28, streamed)
        np.testing.assert_allclose(table["q0.5"], usual[rows:], rtol=0.1)
        inside.append(covered(table, y[rows:]))
    assert np.mean(inside) >= 0.85


@pytest.mark.parametrize("seed", SEEDS)
def test_a_doubling_that_has_just_begun_is_expected_to_run_its_course(seed):
    usual, y = sales(310, seed)
    factors = np.ones(310)
    for end in 50, 110, 180, 240, 302:
        factors[end - 4 : end] = 2
    table = forecast((y * factors)[:300], 10)
    np.testing.assert_allclose(table["q0.5"], (usual * factors)[300:], rtol=0.12)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("age", "streamed"), [(4, 0), (4, 6), (7, 0)])
def test_a_first_shift_may_last_or_end(age, streamed, seed):
    usual, y = sales(328, seed)
    y[300 - age :] += 100
    table = forecast(y[:300], 28, streamed)
    assert covered(table, usual[300:])[1:].all() and covered(table, usual[300:] + 100).all()
    np.testing.assert_allclose(table["q0.5"][:7], usual[300:307] + 100, rtol=0.08)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("recovery", [0, 0.6])
@pytest.mark.parametrize(("freq", "month"), [("MS", 1), ("W", 4.35), ("D", 30.4)])
def test_a_slump_that_is_over_costs_little(freq, month, recovery, seed):
    months = np.arange(round((96 if month < 9 else 54) * month)) / month
    truth = 100 + 0.3 * months + 10 * np.sin(months * np.pi / 6)
    y, horizon = truth + 2 * noise(len(months), seed), round(6 * month)
    progress = (months - months[-horizon] + 20) / 8
    depth = 0.5 * (1 - recovery * progress) * ((progress >= 0) & (progress < 1))
    clean, slumped = (forecast(each[:-horizon], horizon, 0, freq) for each in (y, y * (1 - depth)))
    errors = [np.abs(table["q0.5"] - y[-horizon:]).mean() for table in (clean, slumped)]
    widths = [np.mean(table["q0.975"] - table["q0.025"]) for table in (clean, slumped)]
    assert errors[1] < 2 * errors[0] and widths[1] < 2 * widths[0]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("row", [0, -1])
def test_a_partial_first_or_last_month_is_no_trend(row, seed):
    y = 100 + 4 * noise(12, seed)
    y[row] = 40
    np.testing.assert_allclose(forecast(y, 6, freq="MS")["q0.5"], 100, atol=10)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_cycle_whose_length_wanders_is_followed(seed):
    """A noisy second-order autoregression. The best forecast knows its poles and its state."""
    poles = [1, -2 * 0.97 * np.cos(2 * np.pi / 19), 0.97**2]
    state = lfilter([1], poles, noise(700, seed))[100:]
    y = state + noise(600, 10 + seed)
    forecaster = gp.OnlineGPForecaster().fit(y)
    best = np.r_[state[-2:], np.zeros(20)]
    for step in range(2, 22):
        best[step] = -poles[1] * best[step - 1] - poles[2] * best[step - 2]
    assert np.std(forecaster.forecast(20)["mean"] - best[2:]) < 0.4 * y.std()
    assert forecaster.periods_ == [] and forecaster.components()["cycle"].std() > 0.7 * y.std()


@pytest.mark.parametrize("seed", SEEDS)
def test_sales_that_fall_stay_positive_and_a_share_stays_under_one(seed):
    table = forecast(np.linspace(500, 46, 36) + 8 * noise(36, seed), 18, freq="MS")
    assert (table["q0.025"] >= 0).all() and (table["q0.975"] > table["q0.025"] + 1).all()
    assert (table["mean"] > 0).all() and table["q0.5"][-1] < 46
    table = forecast(np.linspace(0.5, 0.95, 36) + 0.01 * noise(36, seed), 18, freq="MS")
    assert (table["q0.975"] <= 1).all() and table["q0.5"][-1] > 0.94


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("rows", "middle", "width"), [(60, 20, 4), (100, 50, 7), (500, 200, 35)])
@pytest.mark.parametrize("deviation", [2, 10])
def test_growth_that_has_levelled_off_is_not_resumed(deviation, rows, middle, width, seed):
    truth = 1000 / (1 + np.exp((middle - np.arange(rows)) / width))
    table = forecast(np.abs(truth + deviation * noise(rows, seed)), rows // 4, freq="W")
    np.testing.assert_allclose(table["q0.5"], 1000, rtol=0.04)


def test_quiet_hours_get_narrow_intervals_and_busy_ones_wide():
    is_busy, inside = np.isin(np.arange(1104) % 24, range(8, 18)), []
    for seed in range(5):
        y = 10 * is_busy + np.where(is_busy, 4, 0.5) * noise(1104, seed)
        table = forecast(y[:1008], 96, freq="h", quantiles=[0.1, 0.9])
        inside.append((table["q0.1"] <= y[1008:]) & (y[1008:] <= table["q0.9"]))
    for hours in is_busy[1008:], ~is_busy[1008:]:
        assert 0.72 < np.array(inside)[:, hours].mean() < 0.9


@pytest.mark.parametrize("rows", [3, 4, 5])
def test_intervals_hold_after_a_few_rows(rows):
    y = 100 + 10 * noise((150, rows + 3), rows)
    forecaster = gp.OnlineGPForecaster().fit(
        y[:, :rows].ravel(), series=np.arange(150).repeat(rows)
    )
    with warnings.catch_warnings(action="ignore"):
        assert 0.9 < covered(forecaster.forecast(3), y[:, rows:].ravel()).mean() < 0.99


def priced():
    price = 10 + noise(200, 1)
    return price, 100 - 8 * price + noise(200, 0)


@pytest.mark.parametrize("bad", [-9999, 1e9])
def test_one_bad_input_leaves_its_effect(bad):
    price, y = priced()
    price[70] = bad
    forecaster = gp.OnlineGPForecaster().fit(y, X=price)
    np.testing.assert_allclose(forecaster.forecast(2, [9, 11])["mean"], [28, 12], atol=1)
    with pytest.warns(UserWarning, match="never learnt"):
        assert forecaster.forecast(1, [bad])["mean"] == pytest.approx(20, abs=2)


@pytest.mark.parametrize("wobbles", [0, 2, 200])
def test_an_input_that_was_all_but_constant_may_move(wobbles):
    x = 5 + 1e-4 * noise(200, 2) * (np.arange(200) < wobbles)
    y = np.exp(4 + 0.3 * noise(200, 0))
    with pytest.warns(UserWarning, match="X "):
        table = gp.OnlineGPForecaster().fit(y, X=x).forecast(2, [5, 60])
    assert table["std"][0] < table["std"][1] < 3 * y.std()
    assert table["q0.5"][1] == pytest.approx(table["q0.5"][0], rel=0.1)


def test_a_missing_future_input_widens_the_interval_by_its_effect():
    price, y = priced()
    with pytest.warns(UserWarning, match="missing"):
        table = gp.OnlineGPForecaster().fit(y, X=price).forecast(2, [10, np.nan])
    assert table["std"][0] < 1.5 and table["std"][1] == pytest.approx(y.std(), rel=0.2)


def test_a_season_that_grows_with_the_level_is_not_damped():
    months = np.arange(84)
    truth = np.exp(0.025 * months) * np.resize([0.5, *[1] * 9, 2, 4.5], 84)
    table = forecast(truth[:72] * np.exp(0.1 * noise(72, 0)), 12, freq="MS")
    np.testing.assert_allclose(table["q0.5"], truth[72:], rtol=0.25)


def test_counts_get_whole_quantiles_and_paths():
    y = 1.0 - (np.arange(200) % 37 == 20)
    assert forecast(y, 3)["q0.975"].tolist() == [1, 1, 1]
    counts = np.random.default_rng(0).poisson(20, 100)
    assert not (gp.OnlineGPForecaster().fit(counts).sample(3) % 1).any()


def test_a_forgotten_key_is_warned_of():
    table = {"shop": ["a"] * 40, "day": np.arange(20).repeat(2), "sales": noise(40, 0)}
    with pytest.warns(UserWarning, match="not of their total"):
        gp.OnlineGPForecaster().fit("sales", time="day", series="shop", data=table)
