"""Calendar events: found with no list, given as holidays, and shown."""

import pickle

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from forecast_cases import DAILY_EVENTS, WEEK, daily, days_from

import jaxgp_online as gp

pytestmark = pytest.mark.filterwarnings("error")

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))]
ONE_DAY = ["Black Friday", "Easter", "14 February", "first of the month", "25 December"]


def last_year(table, **options):
    """The forecaster that has learnt the earlier years, and the last one with its forecast."""
    is_last = table.index.year == table.index.year[-1]
    forecaster = gp.OnlineGPForecaster(**options).fit(table["y"][~is_last])
    return forecaster, table[is_last].assign(**forecaster.forecast(is_last.sum()))


def assert_within_a_tenth(year, rows):
    size = np.abs(year["truth"] - year["usual"])[rows].mean()
    assert np.abs(year["q0.5"] - year["truth"])[rows].max() < 0.1 * size


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "names",
    [ONE_DAY, ["August"], ["August's Mondays"]]
    + [pytest.param([name], marks=pytest.mark.slow) for name in ONE_DAY],
    ids=", ".join,
)
def test_a_daily_event_is_forecast_within_a_tenth_of_its_size(names, seed):
    _, year = last_year(daily(names, seed))
    rows = np.array([DAILY_EVENTS[name][0](year.index) for name in names])
    for own in rows:
        assert_within_a_tenth(year, own)
    assert np.abs(year["q0.5"] - year["truth"])[~rows.any(axis=0)].max() < 5


def test_events_are_named_shown_streamed_and_saved(tmp_path):
    table = daily(["Black Friday", "25 December"], 5)
    forecaster, _ = last_year(table)
    events = forecaster.events_
    assert events["name"].tolist() == ["day after the fourth Thursday of November", "25 December"]
    np.testing.assert_allclose(events["effect"], [200, -105], rtol=0.08)

    parts = pd.DataFrame(forecaster.components()).set_index("time")
    np.testing.assert_allclose(parts.sum(axis=1), table["y"][parts.index], atol=1e-9)
    np.testing.assert_allclose(parts["events"], table.eval("truth - usual")[parts.index], atol=8)

    ax = gp.plot.forecast(forecaster, 365, ax=matplotlib.figure.Figure().subplots())
    assert {text.get_text() for text in ax.texts} == set(events["name"])

    gp.save(tmp_path / "f.gp", forecaster)
    for each in forecaster, gp.load(tmp_path / "f.gp"), pickle.loads(pickle.dumps(forecaster)):
        ahead = each.partial_fit(table["y"]["2020-01-01":"2020-11-27"]).forecast(34)
        np.testing.assert_allclose(ahead["q0.5"], table["truth"]["2020-11-28":], atol=4)


@pytest.mark.parametrize("seeds", [2, pytest.param(10, marks=pytest.mark.slow)])
def test_noise_alone_seldom_gives_an_event(seeds):
    found = [len(last_year(daily([], seed))[0].events_["name"]) for seed in range(seeds)]
    assert np.count_nonzero(found) <= seeds // 10


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("label", ["W-MON", "W-SUN"])
def test_a_peak_in_week_47_leaves_the_weeks_beside_it_alone(label, seed):
    weeks = pd.date_range(*days_from(seed)[[0, -1]], freq=label)
    is_peak = weeks.isocalendar().week.to_numpy() == 47
    usual = 100 + 10 * np.sin(2 * np.pi * weeks.day_of_year.to_numpy() / 365.25)
    truth = usual + 100 * is_peak
    y = truth + 3 * np.random.default_rng(seed).normal(size=len(weeks))
    _, year = last_year(pd.DataFrame({"y": y, "truth": truth}, weeks))
    assert np.abs(year["q0.5"] - year["truth"]).max() < 10


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("freq", ["D", "W"])
@pytest.mark.parametrize("start", ["03-01", "01-01"])
def test_a_shop_that_closes_each_winter_opens_again(start, freq, seed):
    days = pd.date_range(f"{2010 + seed}-{start}", freq=freq, periods=1050 if freq == "D" else 150)
    truth = (100 + WEEK[days.day_of_week]) * ~days.month.isin([12, 1, 2])
    y = pd.Series(truth * (1 + 0.03 * np.random.default_rng(seed).normal(size=len(days))), days)
    past = y[: days[0] + pd.Timedelta(days=720)]
    table = gp.OnlineGPForecaster().fit(past).forecast(len(y) - len(past))
    is_wrong = np.abs(table["q0.5"] - truth[len(past) :]) > 10
    assert is_wrong.sum() <= 2  # a leap day, or the weeks in which it opens and closes


def shop(days, are_off):
    usual = 100 + WEEK[days.day_of_week]
    truth = np.where(are_off, 30, usual)
    y = truth + 3 * np.random.default_rng(0).normal(size=len(days))
    return pd.DataFrame({"y": y, "truth": truth, "usual": usual}, days)


def test_a_country_serves_a_history_that_has_not_seen_the_holiday():
    holidays = pytest.importorskip("holidays")
    days = pd.date_range("2023-03-01", "2023-10-31")
    table = shop(days, [day in holidays.Germany() for day in days.date])
    for given in "DE", holidays.Germany():
        forecaster = gp.OnlineGPForecaster(holidays=given).fit(table["y"][:"2023-09-15"])
        ahead = forecaster.forecast(46)
        np.testing.assert_allclose(ahead["q0.5"], table["truth"]["2023-09-16":], atol=7)
    assert "Good Friday" in forecaster.events_["name"] or "Karfreitag" in forecaster.events_["name"]
    with pytest.raises(ValueError, match="No holidays are known for 'Atlantis'"):
        gp.OnlineGPForecaster(holidays="Atlantis").fit(table["y"])


NEW_YEARS = pd.to_datetime(
    [
        "2015-02-19",
        "2016-02-08",
        "2017-01-28",
        "2018-02-16",
        "2019-02-05",
        "2020-01-25",
        "2021-02-12",
        "2022-02-01",
        "2023-01-22",
    ]
)


@pytest.mark.parametrize("freq", ["D", "W", "MS"])
def test_ones_own_days_serve_a_lunar_feast(freq, tmp_path):
    days = pd.date_range("2021-01-04" if freq == "D" else "2015-01-05", "2023-03-26")
    table = shop(days, False) - WEEK[days.day_of_week, None]
    table.loc[days.isin(NEW_YEARS), ["y", "truth"]] *= 5
    table = table.resample(freq).mean()
    forecaster, year = last_year(table, holidays=dict.fromkeys(NEW_YEARS, "New Year"))
    assert np.abs(year["q0.5"] - year["truth"]).max() < 0.1 * np.ptp(year["truth"])
    gp.save(tmp_path / "f.gp", forecaster)
    (name,) = gp.load(tmp_path / "f.gp").events_["name"]
    assert name.endswith("New Year")


def test_a_holiday_keeps_the_hours_of_its_day():
    hours = pd.date_range("2024-03-01", "2024-04-30 23:00", freq="h")
    off = dict.fromkeys(pd.to_datetime(["2024-03-12", "2024-04-02", "2024-04-29"]), "fair")
    truth = 60 - 40 * np.cos(2 * np.pi * hours.hour.to_numpy() / 24)
    truth = truth * np.where(hours.normalize().isin(list(off)), 0.4, 1)
    y = pd.Series(truth + np.random.default_rng(0).normal(size=len(hours)), hours)
    table = gp.OnlineGPForecaster(holidays=off).fit(y[:-72]).forecast(72)
    np.testing.assert_allclose(table["q0.5"], truth[-72:], atol=2.5)


@pytest.mark.parametrize(
    ("holidays", "message"),
    [(["2024-10-03"], "mapping from dates"), ({"Unity Day": "2024-10-03"}, "the key 'Unity Day'")],
)
def test_other_holidays_are_refused(holidays, message):
    with pytest.raises(ValueError, match=message):
        gp.OnlineGPForecaster(holidays=holidays).fit(daily([], 0)["y"][:50])


def test_a_closing_that_does_not_come_is_no_longer_forecast():
    table = daily(["August"], 0)
    forecaster = gp.OnlineGPForecaster().fit(table["y"][:"2015-07-31"])
    for day in pd.date_range("2015-08-01", periods=6):
        forecaster.partial_fit(table["usual"][day:day])
    ahead = forecaster.forecast(7)["q0.5"]
    np.testing.assert_allclose(ahead, table["usual"]["2015-08-07":"2015-08-13"], atol=5)


def test_an_unseen_holiday_gets_the_average_even_if_some_made_no_difference():
    days = pd.date_range("2023-01-02", "2023-09-30")
    holidays = {day: f"feast {place}" for place, day in enumerate(days[30::28])}
    table = shop(days, days.isin(list(holidays)[:4]))
    forecaster = gp.OnlineGPForecaster(holidays=holidays).fit(table["y"][:"2023-09-12"])
    ahead = pd.DataFrame(forecaster.forecast(2))
    assert 55 < ahead["q0.5"][0] < 85 and ahead["q0.025"][0] < 30 < 100 < ahead["q0.975"][0]
    assert ahead["q0.5"][1] == pytest.approx(table["usual"]["2023-09-14"], abs=3)
