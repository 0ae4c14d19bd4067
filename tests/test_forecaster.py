"""The forecaster on made-up series whose truth is known."""

import pickle
import warnings
from datetime import timedelta

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import jaxgp_online as gp
from jaxgp_online._forecasting import series

pytestmark = pytest.mark.filterwarnings("error")

STEPS = np.arange(168)
SEASON = np.sin(STEPS * np.pi / 6)
TRUTH = 50 + 0.1 * STEPS + 5 * SEASON
MONTHS = pd.date_range("2005-01-01", periods=168, freq="MS")


def noise(size=168, seed=0):
    return np.random.default_rng(seed).normal(size=size)


def fitted(*arguments, periods="auto", **options):
    return gp.OnlineGPForecaster(periods).fit(*arguments, **options)


def miss(forecaster, truth, X=None):
    return np.sqrt(np.mean((forecaster.forecast(len(truth), X)["mean"] - truth) ** 2))


def assert_same(first, second):
    assert list(first) == list(second)
    for name in first:
        np.testing.assert_array_equal(first[name], second[name])


def hours(zone):
    return pd.date_range("2024-03-01", "2024-04-02", freq="h", tz=zone)


@pytest.mark.parametrize(
    ("times", "period"),
    [
        (MONTHS, 12),
        (pd.date_range("2005-01-31", periods=100, freq="ME"), 12),
        (pd.date_range("2005-01-31", periods=100, freq="BME"), 12),
        (pd.date_range("2005-01-01", periods=100, freq="BMS"), 12),
        (pd.date_range("2005-03-31", periods=90, freq="QE"), 4),
        (pd.date_range("2024-01-01", periods=160, freq="D"), 7),
        (pd.date_range("2024-01-01", periods=160, freq="B"), 5),
        (pd.date_range("2020-01-05", periods=200, freq="W"), 365.25 / 7),
        (pd.date_range("2024-01-01", periods=110, freq="D", tz="Europe/Berlin"), 7),
        (hours("Europe/Berlin")[-200:], 24),
    ],
)
def test_the_step_and_the_period_come_from_timestamps(times, period):
    y = pd.Series(np.sin(2 * np.pi * np.arange(len(times)) / period), times)
    y = (y + 0.1 * noise(len(times))).iloc[:-60]
    forecaster = fitted(y.drop(y.index[[3, 4, 11]]).sample(frac=1, random_state=0))
    assert forecaster.periods_[0] == pytest.approx(period)
    assert list(forecaster.forecast(60)["time"]) == list(times[-60:])


def test_a_routine_follows_the_local_clock_across_a_change():
    times = hours("America/New_York")[:290]
    truth = 10.0 + 5 * (times.hour == 8)
    forecaster = fitted(truth[:-48] + 0.1 * noise(242), times[:-48])
    assert miss(forecaster, truth[-48:]) < 0.15


@pytest.mark.parametrize(
    "time",
    [MONTHS.to_period("M"), MONTHS.strftime("%Y-%m").tolist(), np.round(2005 + STEPS / 12, 4)],
)
def test_time_may_be_periods_text_or_decimal_years(time):
    forecaster = fitted((TRUTH + noise())[:156], time[:156])
    assert forecaster.periods_ == [12] and miss(forecaster, TRUTH[156:]) < 0.7


@pytest.mark.parametrize("periods", [[], [7], [17], [23.3], [24, 168]])
def test_periods_are_found_from_the_values(periods):
    t = np.arange(1000 if periods[1:] else 400)
    y = sum(np.sin(2 * np.pi * t / p) for p in periods) + lfilter([0.3], [1, -0.5], noise(len(t)))
    assert fitted(y).periods_ == pytest.approx(periods, rel=0.005)


def test_periods_may_be_durations():
    days = pd.date_range("2024-01-01", periods=80, freq="12h")
    assert fitted(noise(80), days, periods=[timedelta(days=7), "3 days"]).periods_ == [6, 14]


def test_a_yearly_wave_under_lasting_noise():
    days = pd.date_range("2010-01-01", periods=4017)
    wave = 10 - 8 * np.cos(np.arange(4017) * 2 * np.pi / 365.25)
    y = wave + lfilter([2], [1, -0.8], noise(4017))
    forecaster = fitted(y[:-365], days[:-365])
    assert miss(forecaster, y[-365:]) < 1.15 * np.std(y[-365:] - wave[-365:])
    parts = forecaster.components()
    assert np.std(parts["period_365.25"] - wave[:-365]) < 1 and np.std(parts["trend"]) < 1


def test_outliers_gaps_and_a_shift_cost_little():
    truth = TRUTH + 12 * (STEPS >= 110)
    y = truth + noise()
    y[[20, 50, 140]], y[70:80] = [-9999, 90, 30], np.nan
    assert miss(fitted(y[:156]), truth[156:]) < 0.8


def test_a_stream_skips_a_spike_and_follows_a_shift():
    forecaster, y = fitted((TRUTH + noise())[:140]), TRUTH + noise() + 30 * (STEPS >= 145)
    forecaster.partial_fit([500.0])
    with pytest.warns(UserWarning, match="left out as an outlier"):
        assert miss(forecaster, TRUTH[141:150]) < 1
    for value in y[141:149]:
        forecaster.partial_fit([value])
    # The mean allows for so young a shift to end.
    assert np.sqrt(np.mean((forecaster.forecast(11)["q0.5"] - TRUTH[149:160] - 30) ** 2)) < 3


def test_seasons_may_grow_with_the_level_or_not():
    for truth in (100 + STEPS) * (1 + 0.3 * SEASON), 10 + STEPS + 8 * SEASON:
        forecaster = fitted((truth + noise())[:156])
        assert miss(forecaster, truth[156:]) < 0.02 * truth[156:].mean()
        parts = forecaster.components()
        assert list(parts) == ["time", "trend", "period_12", "rest"]
        total = parts["trend"] + parts["period_12"] + parts["rest"]
        np.testing.assert_allclose(total, (truth + noise())[:156])


def test_constant_straight_and_short_series():
    for y, truth in ([5.0] * 30, [5, 5]), ([0] * 30, [0, 0]), (np.arange(40), [40, 41]):
        assert miss(fitted(y), np.array(truth)) < 0.05
    table = fitted([3, 4, 5, 4]).forecast(2)
    assert (table["q0.025"] < 3.3).all() and (table["q0.975"] > 5).all()
    with pytest.warns(UserWarning, match="Under three rows"):
        assert miss(fitted([7.0]), np.array([7.0])) < 0.01


def test_counts_and_mostly_zero_demand():
    rng = np.random.default_rng(0)
    rate = 3 + 2.5 * np.sin(np.arange(400) * 2 * np.pi / 7)
    for y, mean in (rng.poisson(rate), rate), ((rng.random(400) < 0.1) * 5, np.full(400, 0.5)):
        table = fitted(y[:300]).forecast(100)
        assert np.abs(table["mean"] - mean[300:]).mean() < 0.35
        assert table["q0.025"].min() == 0 and not (table["q0.975"] % 1).any()
        assert np.mean((table["q0.025"] <= y[300:]) & (y[300:] <= table["q0.975"])) > 0.92
    assert not table["q0.5"].any() and table["q0.975"].max() <= 8


def test_inputs_known_in_advance():
    X = pd.DataFrame({"price": 10 + noise(seed=1), "day": np.where(STEPS % 23, "plain", "feast")})
    truth = (TRUTH - 3 * X["price"] + 20 * (X["day"] == "feast")).to_numpy()
    forecaster = fitted((truth + noise())[:150], X=X[:150])
    assert miss(forecaster, truth[150:], X[150:]) < 0.8
    with pytest.raises(ValueError, match="Give X"):
        forecaster.forecast(3)
    with pytest.warns(UserWarning, match="never learnt"):
        forecaster.forecast(1, {"price": [10.0], "day": ["fast"]})


def test_a_long_table_is_its_series_apart_and_is_saved_whole(tmp_path):
    y = np.c_[TRUTH + noise(), noise(seed=1)][:60]
    forecaster = fitted(y.ravel(), MONTHS[:60].repeat(2), ["b", "a"] * 60)
    table = forecaster.forecast(3)
    assert table["series"].tolist() == ["b"] * 3 + ["a"] * 3
    assert table["mean"][3:].tolist() == fitted(y[:, 1], MONTHS[:60]).forecast(3)["mean"].tolist()
    gp.save(tmp_path / "f.gp", forecaster)
    copies = gp.load(tmp_path / "f.gp"), pickle.loads(pickle.dumps(forecaster))
    for each in forecaster, *copies:
        each.partial_fit([0.3, 55], MONTHS[[60, 60]], ["a", "b"])
    for copy in copies:
        assert_same(copy.forecast(3), forecaster.forecast(3))


def test_a_stream_retunes_stays_calibrated_and_keeps_a_fixed_number_of_rows(monkeypatch):
    monkeypatch.setattr(series, "KEPT_ROWS", 128)
    monkeypatch.setattr("jaxgp_online._forecasting.periods._MOST_STEPS", 128)
    t = np.arange(2000)
    y = 5 * np.sin(t * np.pi / 6) + noise(2000) * np.where(t < 1000, 0.3, 1)
    forecaster, inside = fitted(y[:8]), []
    for start in range(8, 2000, 4):
        if start > 1300:
            with warnings.catch_warnings(action="ignore"):  # of a last row that is left out
                table, ahead = forecaster.forecast(4), y[start : start + 4]
            inside.append((table["q0.025"] < ahead) & (ahead < table["q0.975"]))
        forecaster.partial_fit(y[start : start + 4])
    assert forecaster.periods_ == [12] and 0.92 < np.mean(inside) < 0.985
    assert len(forecaster.components()["time"]) < 1000


def test_bad_input_is_refused_and_nothing_is_lost():
    forecaster = fitted(TRUTH[:48], MONTHS[:48])
    before = forecaster.forecast(2)
    for call, message in [
        (lambda: forecaster.partial_fit([1, 2], [MONTHS[50], pd.NaT]), "time of row 1 .* missing"),
        (lambda: forecaster.partial_fit([1], [3.0]), "times have been dates"),
        (lambda: forecaster.partial_fit(["much"]), "'much' at row 0"),
        (lambda: forecaster.partial_fit([np.inf]), "too large"),
        (lambda: forecaster.partial_fit([1], series=["a"]), "Leave out `series`"),
        (lambda: forecaster.fit([1, 2], MONTHS[:3]), "2 rows but time has 3"),
        (lambda: forecaster.fit([1, 2], [202412, 202501]), "dates without separators"),
        (lambda: forecaster.fit(np.ones((5, 2))), "one column"),
        (lambda: forecaster.fit([]), "at least one row"),
        (lambda: forecaster.forecast(10**9), "limit is 100,000"),
        (lambda: forecaster.forecast(2, quantiles=[0.5, 95]), "between 0 and 1"),
        (lambda: fitted(TRUTH, periods=[-1]), "periods must be"),
        (lambda: fitted(TRUTH, periods=["7 days"]), "no timestamps"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_same(forecaster.forecast(2), before)


def test_river_evaluates_it():
    from river import metrics, time_series

    warnings.simplefilter("ignore")  # of the first rows, and of river's own deprecations
    rows = [({}, value) for value in (TRUTH + 0.3 * noise())[:90]]
    model = gp.OnlineGPForecaster([12]).as_river().clone()
    for x, value in rows[:48]:
        model.learn_one(value, x)
    assert model.forecast(3) == pytest.approx(TRUTH[48:51], abs=0.6)
    # river scores each forecast a step late, which costs about the season's slope.
    assert max(time_series.evaluate(rows[48:], model, metrics.MAE(), horizon=3).get()) < 2


def test_the_plot_shows_the_past_and_the_median():
    forecaster, ax = fitted(TRUTH[:48], MONTHS[:48]), matplotlib.figure.Figure().subplots()
    past, median = gp.plot.forecast(forecaster, 6, ax=ax).lines
    np.testing.assert_array_equal(past.get_ydata(), TRUTH[:48])
    np.testing.assert_array_equal(median.get_ydata(), forecaster.forecast(6)["q0.5"])


@pytest.mark.parametrize("noise", [1, 5, 20])
@pytest.mark.parametrize("zeros", ["closed on Thursdays", "before a launch"])
def test_zeros_that_can_be_foreseen_leave_the_intervals_true(zeros, noise):
    days = np.arange(256)
    are_open = days % 7 != 3 if zeros.startswith("closed") else days >= 100
    y = are_open * (100 + noise * np.random.default_rng(1).normal(size=256))
    table = gp.OnlineGPForecaster([7]).fit(y[:200]).forecast(56)
    assert np.mean((table["q0.025"] <= y[200:]) & (y[200:] <= table["q0.975"])) > 0.85
    assert np.abs(table["q0.5"] - 100 * are_open[200:]).mean() < 1 + noise / 2


@pytest.mark.parametrize("days", [[100], [40, 130]])
def test_an_input_that_was_seldom_on_keeps_its_effect(days):
    flag = np.isin(STEPS, days).astype(float)
    y = 100 + 80 * flag + np.random.default_rng(0).normal(size=168)
    table = gp.OnlineGPForecaster().fit(y, X=flag).forecast(2, X=[0, 1])
    np.testing.assert_allclose(table["mean"], [100, 180], atol=5)


def learnt(y, is_streamed):
    forecaster = fitted(y[: 120 if is_streamed else None])
    for value in y[120:] if is_streamed else ():
        forecaster.partial_fit([value])
    return forecaster


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("rows", [4, 12])
def test_a_series_that_stops_is_forecast_to_stay_and_may_return(rows, is_streamed):
    y = TRUTH[:156] + noise(156)
    y[-rows:] = 0
    with pytest.warns(UserWarning, match="one number"):
        table = learnt(y, is_streamed).forecast(12, quantiles=[0.025, 0.5, 0.995])
    assert not table["q0.025"].any() and not table["q0.5"].any()
    assert np.mean(table["q0.995"] > TRUTH[156:]) > 0.8
    returned = (1 - rows / (rows + np.arange(1, 13))) / 2
    np.testing.assert_allclose(table["mean"], returned * TRUTH[156:], rtol=0.05)


WEEKLY = {
    "closed at weekends": (STEPS % 7 < 5) * (100 + 5 * noise()),
    "a wide season": 100 + 40 * np.sin(STEPS * 2 * np.pi / 7) + 5 * noise(),
    "counts": np.random.default_rng(0).poisson(20, 168),
}


@pytest.mark.parametrize("rows", [5, 40])
@pytest.mark.parametrize("name", WEEKLY)
def test_a_stop_is_seen_through_a_season_however_the_rows_come(name, rows):
    y = np.r_[WEEKLY[name], np.zeros(rows)]
    for forecaster in learnt(y, False), learnt(y, True), fitted(y[:168]).partial_fit(y[168:]):
        with pytest.warns(UserWarning, match="one number"):
            table = forecaster.forecast(14)
        assert not table["q0.5"].any() and table["q0.975"].max() > WEEKLY[name].mean()


@pytest.mark.parametrize("is_streamed", [False, True])
def test_two_odd_rows_at_the_end_are_no_new_level_yet(is_streamed):
    y = WEEKLY["a wide season"]
    with pytest.warns(UserWarning, match="left out as an outlier"):
        assert miss(learnt(np.r_[y[:152], y[152:154] - 70], is_streamed), y[154:]) < 8


def test_a_short_rise_is_not_taken_for_exponential_growth():
    assert fitted(3.0 * np.arange(1, 11)).forecast(30)["q0.5"][-1] == pytest.approx(120, rel=0.15)
    with pytest.warns(UserWarning, match="passes 10 times the largest"):
        fitted(1.3 ** STEPS[:20]).forecast(30)


def test_an_input_that_has_never_varied_is_warned_of():
    forecaster = fitted(TRUTH + noise(), X=np.full(168, 5.0))
    forecaster.forecast(2, [5, 5])
    with pytest.warns(UserWarning, match="never varied"):
        forecaster.forecast(2, [5, 4])


@pytest.mark.parametrize("sentinel", [-99, 9999])
def test_a_stuck_sentinel_is_no_stop(sentinel):
    y = np.where(STEPS < 150, TRUTH + noise(), sentinel)[:156]
    with pytest.warns(UserWarning, match="left out as an outlier"):
        assert miss(learnt(y, True), TRUTH[156:]) < 1


@pytest.mark.parametrize("is_streamed", [False, True])
def test_the_rows_before_a_launch_do_not_count(is_streamed):
    y = np.r_[np.zeros(200), TRUTH[:48] + noise(48)]
    table = learnt(y, is_streamed).forecast(12)
    assert np.abs(table["q0.5"] - TRUTH[48:60]).mean() < 1.5
    assert np.max(table["q0.975"] - table["q0.025"]) < 12


def test_one_late_sale_is_no_launch():
    assert fitted(np.r_[np.zeros(160), 1, np.zeros(7)]).forecast(5)["mean"].max() < 0.1


@pytest.mark.parametrize("bend", [0, 2e-4, -2e-4])
def test_a_long_trend_may_bend(bend):
    t = np.arange(660)
    truth = 0.1 * t + bend * t**2 + 2 * np.sin(t * np.pi / 6)
    assert miss(fitted(truth[:600] + 0.3 * noise(600)), truth[600:]) < 0.3


@pytest.mark.parametrize(
    "index", [MONTHS, MONTHS.to_period("M"), MONTHS.strftime("%Y-%m-%d"), MONTHS.date]
)
def test_dated_inputs_are_looked_up_by_time(index):
    X = pd.DataFrame({"price": noise(seed=1)}, index)
    y = pd.Series(TRUTH + 3 * noise(seed=1) + noise(), MONTHS)[:156]
    plain = fitted(y, X=X[:156].to_numpy()).forecast(12, X[156:].to_numpy())
    forecaster = fitted(y, X=X[::-1])
    assert_same(forecaster.forecast(12, X.sample(frac=1, random_state=0)), plain)
    with pytest.raises(ValueError, match=r"lacks 2018-01-01.*reset_index"):
        forecaster.forecast(12, X[:12])
    with pytest.raises(ValueError, match=r"set_index\('index'\)"):
        fitted(y, X=X[:156].reset_index())
