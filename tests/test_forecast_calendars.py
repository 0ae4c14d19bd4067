"""A forecast's times against pandas' own, in any zone, container and order of rows."""

import datetime as dt
import json
import warnings
from zoneinfo import ZoneInfo

import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from write_released_clocks import FOLDER, TIMES

import jaxgp_online as gp
from jaxgp_online._forecasting.clock import Clock
from jaxgp_online._frames.zones import Zone

pytestmark = pytest.mark.filterwarnings("error")

OFFSETS = [
    *("15min", "h", "2h", "5h", "6h", "12h", "bh", "2bh", "D", "2D", "7D", "10D", "30D"),
    *("B", "2B", "3B", "W-SUN", "W-WED", "2W-FRI", "4W-MON", "SMS", "SME", "SMS-10", "SME-20"),
    *("MS", "ME", "2MS", "BMS", "BME", "WOM-3FRI", "WOM-1MON", "QS", "QE", "QS-FEB"),
    *("BQS", "BQE", "6MS", "2QE", "YS", "YE", "YS-JUL", "BYS", "BYE", "2YS"),
    pd.offsets.CustomBusinessDay(weekmask="Mon Wed Fri"),
    pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu"),
    pd.offsets.CustomBusinessDay(weekmask="Mon Tue Wed Thu Fri Sat"),
    pd.offsets.BusinessHour(start="09:30", end="16:30"),
    pd.offsets.LastWeekOfMonth(weekday=3),
    pd.offsets.FY5253(weekday=5, startingMonth=1, variation="nearest"),
]
ZONES = [None, "UTC", "Europe/Berlin", "America/New_York", "Australia/Sydney", "Asia/Kolkata"]
CONTAINERS = {
    "index": lambda t: t,
    "pandas": pd.Series,
    "one column": lambda t: pd.DataFrame({"when": t}),
    "objects": lambda t: pd.Series(list(t), dtype=object),
    "categories": lambda t: pd.Series(t, dtype="category"),
    "list": lambda t: list(t.to_pydatetime()),
    "polars": lambda t: pl.from_arrow(pa.array(t)),
    "polars frame": lambda t: pl.from_arrow(pa.table({"when": t})),
    "arrow": pa.array,
    "chunks": lambda t: pa.chunked_array([pa.array(t[:1]), pa.array(t[1:])]),
    "ArrowDtype": lambda t: pd.Series(pa.array(t), dtype=pd.ArrowDtype(pa.array(t).type)),
    "dateutil": lambda t: in_dateutil(t) if t.tz else t,
}


def in_dateutil(times):
    """pandas 2 cannot use the zones of dateutil 4, so there they come as datetimes."""
    zone = dateutil.tz.gettz(str(times.tz))
    if int(pd.__version__.partition(".")[0]) < 3:
        return [moment.astimezone(zone) for moment in times.to_pydatetime()]
    return pd.Series(times.tz_convert(zone))


def drawn_times(rng, offset, zone, count):
    """Short steps start soon before a change of clock, so that it falls on either side."""
    start = pd.Timestamp(2023, int(rng.choice([3, 10])), int(rng.integers(1, 29)))
    days = pd.date_range(start, periods=2, freq=offset).diff()[1].days
    if days > 4:  # pandas 2 knows a zone's clocks only up to 2037
        start, count = start.replace(year=1972), 32 if days > 80 else count
    return pd.date_range(start, periods=count, freq=offset, tz=zone)


def assert_times(found, expected):
    found = pd.DatetimeIndex(found)
    assert list(found) == list(expected)
    assert [t.utcoffset() for t in found] == [t.utcoffset() for t in expected]


def forecast_times(times, horizon, **options):
    y = np.random.default_rng(0).normal(size=len(times))
    return gp.OnlineGPForecaster([], **options).fit(y, times).forecast(horizon)["time"]


@pytest.mark.parametrize("seed", range(len(OFFSETS)))
def test_times_are_those_of_pandas_and_values_ignore_how_rows_come(seed):
    rng = np.random.default_rng(seed)
    zone, later_zone = ZONES[rng.integers(len(ZONES))], rng.choice(ZONES[1:]).item()
    times = drawn_times(rng, OFFSETS[seed], zone, 130)
    first, second = len(times) * 6 // 10, len(times) * 7 // 10
    y = 10 + np.sin(np.arange(second)) + rng.normal(size=second)
    plain = gp.OnlineGPForecaster().fit(y[:first], times[:first])
    expected = plain.partial_fit(y[first:], times[first:second]).forecast(len(times) - second)
    assert_times(expected["time"], times[second:])

    forecaster = gp.OnlineGPForecaster()
    for rows, their_zone in (range(first), zone), (range(first, second), zone and later_zone):
        rows, container = rng.permutation(rows), CONTAINERS[rng.choice(list(CONTAINERS))]
        own = times[rows].tz_convert(their_zone) if zone else times[rows]
        forecaster.partial_fit(y[rows], container(own))
    table = forecaster.forecast(len(times) - second)
    assert_times(table["time"], times[second:])
    np.testing.assert_array_equal(table["mean"], expected["mean"])


@pytest.mark.parametrize("offset", OFFSETS, ids=str)
def test_a_calendar_is_found_in_any_zone_despite_holes(offset):
    rng = np.random.default_rng(0)
    for zone in ZONES:
        times = drawn_times(rng, offset, zone, 260)
        seconds, cut = times.as_unit("s").asi8.astype(float), len(times) * 3 // 4
        has_pattern = offset in ("2B", "3B")  # which only an unbroken run of rows shows
        past = np.delete(seconds[:cut], [] if has_pattern else rng.integers(1, cut - 1, 3))
        clock = Clock.of(past, "date", Zone(zone))
        np.testing.assert_array_equal(clock.following(past[-1:], len(times) - cut), seconds[cut:])


@pytest.mark.parametrize("container", CONTAINERS)
def test_no_container_loses_the_zone(container):
    times = pd.date_range("2024-03-01", periods=40, tz="Europe/Berlin")
    assert_times(forecast_times(CONTAINERS[container](times[:20]), 20), times[20:])


@pytest.mark.parametrize("hours", [6, 12])
def test_steps_that_keep_to_the_local_clock_go_on_doing_so(hours):
    times = pd.date_range("2024-03-01", "2024-11-30", freq=f"{hours}h").tz_localize("Europe/Berlin")
    past = times[times < "2024-04-15"]
    assert_times(forecast_times(past, len(times) - len(past)), times[len(past) :])


def test_utc_is_not_taken_for_a_zone_that_agrees_with_it_in_winter():
    times = pd.date_range("2024-01-01", periods=120, tz=dt.UTC)
    forecaster = gp.OnlineGPForecaster([]).fit(np.arange(20), list(times[:20].to_pydatetime()))
    forecaster.partial_fit(np.arange(20, 30), times[20:30].tz_convert("Europe/London"))
    assert_times(forecaster.forecast(90)["time"], times[30:])


def test_offsets_in_text_show_their_zone_once_they_change():
    times = pd.date_range("2024-03-01", periods=300, tz="America/New_York")
    assert_times(forecast_times([t.isoformat() for t in times[:30]], 270), times[30:])


@pytest.mark.parametrize("day", [28, 29, 30])
def test_a_late_day_of_the_month_gives_way_only_in_february(day):
    times = pd.DatetimeIndex(
        [pd.Timestamp(2020, 1, day) + pd.DateOffset(months=m) for m in range(66)]
    )
    for cut in 38, 40:  # the first ends in February
        assert_times(forecast_times(times[:cut], 66 - cut), times[cut:])


@pytest.mark.parametrize(
    ("offset", "pattern"), [("SMS", [5, 0]), ("SME", [5, 0]), ("WOM-3FRI", [5] + 11 * [0])]
)
def test_days_of_the_month_keep_their_pattern(offset, pattern):
    truth = 20.0 + np.resize(pattern, 120)
    y = truth[:96] + np.random.default_rng(0).normal(0, 0.2, 96)
    forecaster = gp.OnlineGPForecaster().fit(y, pd.date_range("2015", periods=96, freq=offset))
    np.testing.assert_allclose(forecaster.forecast(24)["mean"], truth[96:], atol=0.7)


def test_later_rows_and_inputs_in_another_zone_leave_the_daily_cycle_in_place():
    times = pd.date_range("2024-05-01", periods=264, freq="h", tz="Asia/Tokyo")
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"heat": rng.normal(size=264)}, times.tz_convert("UTC"))
    truth = 10 + 5 * np.sin(times.hour.to_numpy() * np.pi / 12) + X["heat"].to_numpy()
    y = pd.Series(truth + rng.normal(0, 0.1, 264), times)
    forecaster = gp.OnlineGPForecaster([24]).fit(y[:200], X=X)
    table = forecaster.partial_fit(y[200:240].tz_convert("UTC"), X=X).forecast(24, X)
    assert_times(table["time"], times[240:])
    np.testing.assert_allclose(table["mean"], truth[240:], atol=0.3)


@pytest.mark.parametrize("container", ["pandas", "list", "arrow"])
def test_microseconds_survive_a_zone(container):
    times = pd.date_range("2024-05-01", periods=30, freq="7us", tz="Asia/Tokyo")
    assert_times(forecast_times(CONTAINERS[container](times[:20]), 10), times[20:])


DAYS = pd.date_range("2022-01-03", periods=7 * 80)
IS_WEEKEND = DAYS.day_of_week >= 5
IS_LATE = np.arange(len(DAYS)) >= 7 * 63
NEXT_DAYS = pd.date_range(DAYS[-1], periods=15)[1:]


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("is_open", "opens_at_weekends"),
    [
        (~IS_WEEKEND | (DAYS == "2022-06-04"), False),
        (~IS_WEEKEND | (DAYS[-2] == DAYS), False),
        (~IS_WEEKEND | ~IS_LATE, False),
        (~IS_WEEKEND | IS_LATE, True),
    ],
    ids=["one Saturday", "last Saturday", "stops", "starts"],
)
def test_the_days_forecast_are_those_on_which_a_shop_now_opens(
    is_open, opens_at_weekends, is_streamed
):
    pattern = np.array([10.0, 20, 30, 40, 50, 70, 5])
    y = pd.Series(pattern[DAYS.day_of_week] + np.random.default_rng(0).normal(size=len(DAYS)), DAYS)
    cut = 7 * 60 if is_streamed else len(DAYS)
    forecaster = gp.OnlineGPForecaster(["7D"]).fit(y[:cut][is_open[:cut]])
    for start in range(cut, len(DAYS), 7):
        forecaster.partial_fit(y[start : start + 7][is_open[start : start + 7]])
    expected = NEXT_DAYS[(NEXT_DAYS.day_of_week < 5) | opens_at_weekends]
    warnings.filterwarnings("ignore", ".*outlier")  # which the last Saturday is
    table = forecaster.forecast(len(expected))
    assert_times(table["time"], expected)
    np.testing.assert_allclose(table["mean"], pattern[expected.day_of_week], atol=3)


@pytest.mark.parametrize("offset", ["D", "h"])
@pytest.mark.parametrize("share", [0.3, 0.7, 0.95])
def test_chance_holes_and_an_outage_close_no_slot(share, offset):
    rng = np.random.default_rng(0)
    for count in rng.integers(150, 900, 20):
        seconds = pd.date_range("2024", periods=count + 200, freq=offset).as_unit("s").asi8 * 1.0
        is_kept = rng.random(count) < share
        is_kept[-60:-30], is_kept[-1] = False, True
        past = seconds[:count][is_kept]
        np.testing.assert_array_equal(
            Clock.of(past, "date").following(past[-1:], 200), seconds[count:]
        )


def test_a_holiday_that_moves_the_last_row_does_not_move_the_rest():
    fridays = pd.date_range("2024-01-05", periods=30, freq="W-FRI")
    past = fridays[:19].append(fridays[19:20] - pd.Timedelta(days=1))
    assert_times(forecast_times(past, 10), fridays[20:])


@pytest.mark.parametrize("step", [1, 5])
def test_an_index_of_years_is_the_time(step):
    y = pd.Series(np.arange(12.0), pd.RangeIndex(1960, 1960 + 12 * step, step))
    table = gp.OnlineGPForecaster().fit(y).forecast(2)
    assert table["time"].tolist() == [1960 + 12 * step, 1960 + 13 * step]


@pytest.mark.parametrize(
    "codes",
    [
        [10 * year + quarter for year in (2022, 2023) for quarter in (1, 2, 3, 4)],
        [100 * year + week for year in (2022, 2023) for week in range(1, 53)],
        [2023364, 2023365, 2024001],
        [2023123122, 2023123123, 2024010100],
    ],
)
def test_numbers_that_seem_to_be_dates_are_called_ambiguous(codes):
    with pytest.raises(ValueError, match=r"dates without separators.*ambiguous.*2024Q1"):
        forecast_times(codes, 2)


def test_codes_within_one_year_are_warned_of_and_a_counter_is_not():
    with pytest.warns(UserWarning, match="202352 seem to be dates"):
        forecast_times(np.arange(202301, 202353), 2)
    assert forecast_times(np.arange(20231, 20251), 2).tolist() == [20251, 20252]


@pytest.mark.parametrize(
    ("labels", "following"),
    [
        (["2023Q2", "2023Q3", "2023Q4"], "2024-01-01"),
        (["Q3 2023", "Q4 2023", "Q1 2024"], "2024-04-01"),
        (["2020-W51", "2020-W52", "2020-W53"], "2021-01-04"),
        (["2023M11", "2023M12", "2024M01"], "2024-02-01"),
        (pd.period_range("2024-01-01", periods=3, freq="W").astype(str).tolist(), "2024-01-22"),
    ],
)
def test_periods_may_be_written_as_text(labels, following):
    assert_times(forecast_times(labels, 1), [pd.Timestamp(following)])


@pytest.mark.parametrize("period", ["7D", "1W", "168h", pd.offsets.Day(7), dt.timedelta(days=7)])
def test_a_period_may_be_written_as_pandas_does(period):
    forecaster = gp.OnlineGPForecaster([period]).fit(np.arange(30.0), DAYS[:30])
    assert forecaster.periods_ == [7]


@pytest.mark.parametrize("name", [*ZONES[2:], "Australia/Lord_Howe", "America/Sao_Paulo"])
def test_a_zones_offsets_and_instants_are_those_of_the_standard_library(name):
    seconds = 1.5e9 + 900 * np.arange(-1, 35_040, 3) // 900 * 900
    place, zone = ZoneInfo(name), Zone(name)
    moments = [dt.datetime.fromtimestamp(s, place) for s in seconds]
    assert zone.offsets(seconds).tolist() == [m.utcoffset().total_seconds() for m in moments]
    readings = [dt.datetime.fromtimestamp(s, dt.UTC).replace(tzinfo=place) for s in seconds]
    assert zone.instants(seconds).tolist() == [moment.timestamp() for moment in readings]


@pytest.mark.parametrize("name", TIMES)
def test_a_forecaster_of_version_3_keeps_its_calendar_and_goes_on(name):
    expected = json.loads((FOLDER / "expected.json").read_text())[name]
    forecaster = gp.load(FOLDER / f"{name}.gp")
    table = forecaster.forecast(12)
    assert list(map(str, table["time"])) == expected["time"]
    np.testing.assert_allclose(table["mean"], expected["mean"], atol=1e-9)
    forecaster.partial_fit(table["mean"][:2], table["time"][:2], ["a", "a"])
    assert list(map(str, forecaster.forecast(10)["time"])) == expected["time"][2:]
