"""A planner's long tables: keys, future inputs, updates, absent rows and backtests."""

import os
import pickle
import time
import warnings

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import jaxgp_online as gp
from jaxgp_online._estimators.panel.jobs import spread
from jaxgp_online._forecasting import series

pytestmark = pytest.mark.filterwarnings("error")

DAYS = pd.date_range("2024-01-01", periods=66)
KEYS = ["shop", "item"]
NAMES = [("z", 2), ("a", 2), ("z", 1)]
COLUMNS = {"time": "day", "series": KEYS, "X": ["promo"]}


def long_table():
    rng, parts = np.random.default_rng(0), []
    for size, (shop, item) in enumerate(NAMES, 1):
        promo = (rng.random(len(DAYS)) < 0.4).astype(float)
        sales = 100 * size + 30 * promo + rng.normal(size=len(DAYS))
        parts.append({"shop": shop, "item": item, "day": DAYS, "promo": promo, "sales": sales})
    return pd.concat(map(pd.DataFrame, parts), ignore_index=True)


TABLE = long_table()
PAST, FUTURE = TABLE[TABLE["day"] < DAYS[60]], TABLE[TABLE["day"] >= DAYS[60]]
CONTAINERS = {
    "columns": lambda t, keys: t,
    "levels": lambda t, keys: t.set_index([*keys, "day"]).sort_index(),
    "date first": lambda t, keys: t.set_index(["day", *keys]),
    "date index": lambda t, keys: t.set_index("day"),
    "categories": lambda t, keys: t.astype(dict.fromkeys(keys, "category")),
    "text": lambda t, keys: t.astype(dict.fromkeys([*keys, "day"], str)),
    "polars": lambda t, keys: pl.from_pandas(t),
    "lazy polars": lambda t, keys: pl.from_pandas(t).lazy(),
    "arrow": lambda t, keys: pa.table(t),
    "arrow levels": lambda t, keys: pa.table(t.set_index([*keys, "day"])),
    "dict": lambda t, keys: t.to_dict("list"),
    "records": lambda t, keys: t.to_dict("records"),
}


def new(**options):
    return gp.OnlineGPForecaster([], **options)


def shuffled(table):
    return table.sample(frac=1, random_state=0)


def assert_same(first, second):
    pd.testing.assert_frame_equal(pd.DataFrame(first), pd.DataFrame(second), check_exact=True)


@pytest.fixture(scope="module")
def learnt():
    return new().fit("sales", **COLUMNS, data=PAST)


@pytest.fixture(scope="module")
def expected(learnt):
    return learnt.forecast(6, FUTURE[["promo"]].to_numpy())


def test_each_key_has_its_column_and_each_series_its_own_forecast(expected):
    assert list(expected)[:4] == ["shop", "item", "time", "mean"]
    assert list(zip(expected["shop"], expected["item"], strict=True))[::6] == NAMES
    assert expected["item"].dtype == np.int64
    np.testing.assert_allclose(expected["mean"], FUTURE["sales"], atol=4)
    alone = new().fit(PAST["sales"][-60:], PAST["day"][-60:], X=PAST[["promo"]][-60:])
    assert alone.forecast(6, FUTURE["promo"][-6:])["std"].tolist() == expected["std"][-6:].tolist()


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_future_is_joined_by_key_in_any_container_and_order(learnt, expected, container):
    for future in FUTURE.drop(columns="sales"), TABLE:
        assert_same(learnt.forecast(6, CONTAINERS[container](shuffled(future), KEYS)), expected)


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_past_may_come_in_any_container_and_order(expected, container):
    forecaster = new().fit("sales", **COLUMNS, data=CONTAINERS[container](shuffled(PAST), KEYS))
    table = pd.DataFrame(forecaster.forecast(6, FUTURE))
    assert sorted(table["mean"]) == sorted(expected["mean"])


@pytest.mark.parametrize("names", [["z", "a", "m"], [2, 0, 1]])
def test_keys_that_had_no_names_are_found_by_their_values(names, expected):
    table = TABLE.drop(columns=KEYS).assign(shop=np.repeat(names, len(DAYS)))
    past, future = table.loc[PAST.index], table.loc[FUTURE.index].drop(columns="sales")
    arrays = (past[label].to_numpy() for label in ("sales", "day", "shop"))
    forecaster = new().fit(*arrays, X=past[["promo"]])
    indexed = future.set_index(["shop", "day"]).sort_index()
    unnamed = indexed.rename_axis([None, None])
    renamed = future.rename(columns={"shop": "series", "day": "time"})
    undated = future.sort_values(["day", "shop"]).drop(columns="day")
    for X in indexed, unnamed, unnamed.swaplevel(), pa.table(unnamed), renamed[::-1], undated:
        np.testing.assert_array_equal(forecaster.forecast(6, X)["mean"], expected["mean"])


def test_an_index_gives_the_time_and_the_keys_and_joins_the_past_inputs(expected):
    indexed = TABLE.set_index([*KEYS, "day"])
    y, X = indexed["sales"].iloc[PAST.index], shuffled(indexed[["promo"]])
    assert_same(new().fit(y, X=X).forecast(6, X), expected)


def test_a_future_with_some_of_the_keys_serves_all_series_that_agree_in_them(learnt):
    plan = FUTURE[FUTURE["item"] == 2][["shop", "day", "promo"]]
    whole = FUTURE[[*KEYS, "day"]].merge(plan)
    assert_same(learnt.forecast(6, plan), learnt.forecast(6, whole))


def test_a_future_that_cannot_be_joined_is_refused_by_name(learnt):
    for future, message in [
        (FUTURE[:-1], r"lacks 2024-03-06 of the series \('z', 1\)"),
        (FUTURE[:0], "no rows"),
        (FUTURE.to_dict("list") | {"promo": [0]}, "one length"),
        (FUTURE[6:], r"lacks 2024-03-01 of the series \('z', 2\)"),
        (FUTURE.drop(columns="item"), "repeats 2024-03-0.*other values"),
        (FUTURE.assign(day=FUTURE["day"] + pd.Timedelta("12h")), "between the series' steps"),
        (FUTURE.drop(columns="promo"), r"lacks \['promo'\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            learnt.forecast(6, future)


def test_arguments_that_name_no_sound_columns_are_refused():
    for options, message in [
        ({"time": "date"}, "time names 'date', but the columns of data are"),
        ({"series": ["shop", "thing"]}, "series names 'thing'"),
        ({"X": ["promo", "sales"]}, "both y and an input"),
        ({"data": None}, "give its table as `data=`"),
        ({"data": PAST.rename(columns={"shop": "mean"}), "series": ["mean", "item"]}, "Rename"),
    ]:
        with pytest.raises(ValueError, match=message):
            new().fit("sales", **(COLUMNS | {"data": PAST} | options))


def test_a_future_names_its_dates():
    days = pd.bdate_range("2024-09-02", "2025-01-10").drop(["2024-12-25", "2025-01-01"])
    X = pd.DataFrame({"price": np.random.default_rng(0).normal(size=len(days))}, days)
    y = 10 * days.day_of_week + X["price"]
    forecaster = gp.OnlineGPForecaster().fit(y[:-14], X=X)
    table = forecaster.forecast(14, X[-14:])
    assert list(table["time"]) == list(days[-14:])
    np.testing.assert_allclose(table["mean"], y[-14:], atol=0.5)
    assert_same(
        forecaster.forecast(14, X[-14:].asfreq("D").drop(["2024-12-25", "2025-01-01"])), table
    )
    dates_alone = new().fit(y[:-14]).forecast(14, {"time": days[-14:]})
    assert list(dates_alone["time"]) == list(days[-14:])


def test_a_step_that_a_future_skips_is_warned_of_if_the_series_has_skipped_none(learnt, expected):
    with pytest.warns(UserWarning, match="lacks 2024-03-02"):
        table = learnt.forecast(5, FUTURE[FUTURE["day"] != "2024-03-02"])
    np.testing.assert_allclose(table["mean"], np.delete(expected["mean"], [1, 7, 13]))


@pytest.mark.parametrize("times", [np.arange(66) * 5, (2000 + np.arange(66) / 12).round(2)])
def test_times_that_are_numbers_are_joined_too(times):
    table = TABLE[:66].assign(day=times)
    forecaster = new().fit("sales", "day", X="promo", data=table[:60])
    in_order = forecaster.forecast(6, table["promo"][60:].to_numpy())
    np.testing.assert_allclose(
        forecaster.forecast(6, shuffled(table))["mean"], in_order["mean"], 1e-3
    )


def test_a_later_table_is_read_as_the_first_was_also_once_saved(tmp_path, expected):
    first, later = PAST[PAST["day"] < DAYS[50]], PAST[PAST["day"] >= DAYS[50]]
    forecaster = new(absent="zero", n_jobs=1).fit("sales", **COLUMNS, data=first)
    gp.save(tmp_path / "m.gp", forecaster)
    copies = gp.load(tmp_path / "m.gp"), pickle.loads(pickle.dumps(forecaster))
    forecaster.partial_fit("sales", "day", KEYS[::-1], "promo", data=later)
    for copy in copies:
        assert copy.get_params() == forecaster.get_params()
        copy.partial_fit("sales", data=later.astype({"item": str}))
        assert_same(copy.forecast(6, FUTURE), forecaster.forecast(6, FUTURE))
    np.testing.assert_allclose(forecaster.forecast(6, FUTURE)["mean"], expected["mean"], atol=2)


@pytest.mark.parametrize("fault", ["blank", "wrong", "absent"])
def test_late_and_corrected_values_give_what_a_fit_on_them_would(fault, expected):
    is_hit = PAST["day"].isin(DAYS[[0, 30, 57, 58, 59]])
    first = PAST.assign(sales=PAST["sales"].mask(is_hit, np.nan if fault == "blank" else 7.5))
    first = first[~is_hit] if fault == "absent" else first
    for later in PAST, PAST[is_hit]:
        forecaster = new().fit("sales", **COLUMNS, data=first).partial_fit("sales", data=later)
        assert_same(forecaster.forecast(6, FUTURE), expected)


def test_rows_sent_again_or_as_blanks_change_nothing(expected):
    forecaster = new().fit("sales", **COLUMNS, data=PAST)
    forecaster.partial_fit("sales", data=PAST[::2])
    forecaster.partial_fit("sales", data=PAST.assign(sales=np.nan))
    assert_same(forecaster.forecast(6, FUTURE), expected)


def test_where_times_repeat_more_rows_for_the_latest_are_added():
    y, times = np.random.default_rng(0).normal(size=12), np.arange(12) // 3
    forecaster = new().fit(y[:7], times[:7]).partial_fit(y[7:], times[7:]).partial_fit(y, times)
    assert forecaster.partial_fit(y[9:], times[9:]).components()["time"].tolist() == list(times)


def test_row_labels_that_start_again_correct_nothing():
    first, second = (pd.Series([1.0, 2, 4], np.arange(3)) for _ in range(2))
    with pytest.raises(ValueError, match="may hold times or row labels"):
        new().fit(first).partial_fit(second)


def test_several_keys_may_be_given_without_a_table(expected):
    keys = PAST[KEYS]
    pairs = list(keys.itertuples(index=False, name=None))
    for given in [keys["shop"], keys["item"]], pd.MultiIndex.from_frame(keys), pairs:
        forecaster = new().fit(PAST["sales"], PAST["day"], given, PAST[["promo"]])
        table = forecaster.forecast(6, shuffled(FUTURE))
        np.testing.assert_array_equal(table["mean"], expected["mean"])


def test_a_value_older_than_the_kept_rows_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(series, "KEPT_ROWS", 64)
    y = pd.Series(np.random.default_rng(0).normal(size=900), pd.date_range("2020", periods=900))
    forecaster = new().fit(y, series=["a"] * 900)
    before = forecaster.forecast(2)
    with pytest.raises(ValueError, match=r"2020-01-11 of the series 'a' is too old.*as it was"):
        forecaster.partial_fit(y.iloc[[10, -1]] + 1, series=["a"] * 2)
    assert_same(forecaster.forecast(2), before)
    forecaster.partial_fit(y[-30:] + 10, series=["a"] * 30)
    assert forecaster.forecast(1)["q0.5"] == pytest.approx(10, abs=1)


def daily_sales(rates, days=120):
    counts = np.random.default_rng(0).poisson(np.array(rates)[:, None], (len(rates), days))
    counts[:, 0], counts[0, -1] = 1, 1
    index = pd.MultiIndex.from_product([range(len(rates)), pd.date_range("2024", periods=days)])
    return pd.Series(counts.ravel(), index.set_names(["item", "day"]))


@pytest.mark.parametrize("rates", [[0.7], [0.08], [3, 0.5, 0.02]])
def test_absent_rows_may_be_zeros(rates):
    warnings.filterwarnings("ignore", "The latest value")
    sales = daily_sales(rates)
    expected = new().fit(sales).forecast(5)
    assert_same(new(absent="zero").fit(sales[sales > 0]).forecast(5), expected)


def test_an_update_adds_zeros_to_the_series_that_it_leaves_out_and_a_late_sale_replaces_one():
    sales = daily_sales([3, 0.5])
    sales.iloc[-10:] = 0
    sales.iloc[-4] = 2
    sold = sales[sales > 0]
    is_early = sold.index.get_level_values("day") < "2024-04-20"
    forecaster = new(absent="zero").fit(sold[is_early]).partial_fit(sold[~is_early][:-1])
    assert (forecaster.forecast(1)["time"] == np.datetime64("2024-04-30")).all()
    table, expected = forecaster.partial_fit(sold[-1:]).forecast(3), new().fit(sales).forecast(3)
    np.testing.assert_array_equal(table["mean"][3:], expected["mean"][3:])


def test_the_reading_of_many_absent_steps_is_told():
    sales = daily_sales([0.7])
    with pytest.warns(UserWarning, match='read as missing.*absent="zero"'):
        new().fit(sales[sales > 0])
    new().fit(sales.where(sales > 0))
    new().fit(sales[sales > 0] + 0.5)
    new().fit(np.arange(1, 61), pd.bdate_range("2024", periods=60))


def test_zeros_need_a_calendar_and_a_limit():
    seconds = np.cumsum(np.random.default_rng(0).exponential(4000, 50))
    with pytest.raises(ValueError, match="no calendar"):
        new(absent="zero").fit(np.ones(50), pd.to_datetime(seconds, unit="s"))
    with pytest.raises(ValueError, match="mistyped time"):
        new(absent="zero").fit(np.ones(51), [*range(50), 10**12])
    with pytest.raises(ValueError, match="absent must be one of"):
        new(absent=0).fit(np.ones(5))


@pytest.mark.parametrize("inputs", [["promo"], None])
def test_a_backtest_is_a_loop_of_fit_and_forecast(inputs):
    table = shuffled(TABLE.drop([62, 100, 196, 197]))  # two holes, and a series that ends early
    columns, forecaster = COLUMNS | {"X": inputs}, new()
    result = forecaster.backtest("sales", **columns, data=table, horizon=4, windows=2, step=3)
    assert list(result)[:6] == [*KEYS, "cutoff", "time", "y", "mean"]
    assert not forecaster.__sklearn_is_fitted__()
    windows = pd.DataFrame(result).groupby([*KEYS, "cutoff"])
    assert len(windows) == 6
    warnings.filterwarnings("ignore", "X lacks")
    for (shop, item, cutoff), window in windows:
        own = table[(table["shop"] == shop) & (table["item"] == item)]
        assert np.sum(own["day"] > cutoff) in (4, 7)
        forecaster.fit("sales", **columns, data=own[own["day"] <= cutoff])
        loop = forecaster.forecast(4, own if inputs else None)
        assert_same(window[list(loop)].to_dict("list"), {k: list(v) for k, v in loop.items()})
        np.testing.assert_array_equal(
            window["y"], own.set_index("day")["sales"].reindex(loop["time"])
        )


def test_a_window_uses_no_later_value():
    y = pd.Series(TABLE["sales"][:66].to_numpy(), DAYS)
    first = pd.DataFrame(gp.OnlineGPForecaster().backtest(y, horizon=5))
    second = pd.DataFrame(
        gp.OnlineGPForecaster().backtest(y.mask(DAYS[55] < DAYS, -1e4), horizon=5)
    )
    assert first["cutoff"].unique().tolist() == DAYS[[50, 55, 60]].tolist()
    assert_same(first[:10].drop(columns="y"), second[:10].drop(columns="y"))
    assert (first["mean"][10:] != second["mean"][10:]).all()


def test_a_series_too_short_for_its_windows_is_named():
    with pytest.warns(UserWarning, match=r"need 18 rows.*\('z', 1\)"):
        result = new().backtest("sales", **COLUMNS, data=TABLE[:-56], horizon=5)
    assert len(result["y"]) == 35
    with pytest.raises(ValueError, match="no series has over 12"):
        new().backtest(np.arange(12.0))


@pytest.fixture(params=["threading", pytest.param("loky", marks=pytest.mark.slow)])
def backend(request):
    with joblib.parallel_config(request.param):
        if request.param == "loky":  # until a worker has started, this process does all the work
            processes = spread(lambda: time.sleep(0.5) or os.getpid(), [()] * 60, 2)
            assert len(set(processes)) == 2
        yield


def test_results_do_not_depend_on_the_number_of_jobs(expected, backend):
    forecaster = new(n_jobs=2).fit("sales", **COLUMNS, data=PAST)
    assert_same(forecaster.forecast(6, FUTURE), expected)
    results = []
    for each in forecaster, new().fit("sales", **COLUMNS, data=PAST):
        each.partial_fit("sales", data=FUTURE)
        windows = each.backtest("sales", **COLUMNS, data=PAST, windows=1)
        results.append((each.forecast(2, [0, 1]), windows))
    for pair in zip(*results, strict=True):
        assert_same(*pair)


@pytest.mark.slow
def test_series_are_spread_over_a_dask_cluster(expected):
    distributed = pytest.importorskip("distributed")
    warnings.simplefilter("ignore")  # dask's own
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.Client(n_workers=2, **options) as client, joblib.parallel_config("dask"):
        with distributed.get_task_stream(client) as tasks:
            forecaster = new(n_jobs=-1).fit("sales", **COLUMNS, data=PAST)
        assert tasks.data
    assert_same(forecaster.forecast(6, FUTURE), expected)


def test_paths_follow_the_quantiles_in_the_forecasts_order(learnt, expected):
    paths = learnt.sample(6, 4000, shuffled(FUTURE), random_state=0)
    assert paths.shape == (3, 6, 4000)
    for level in 0.025, 0.5, 0.975:
        are_below = paths.reshape(18, -1) < expected[f"q{level}"][:, None]
        np.testing.assert_allclose(are_below.mean(axis=1), level, atol=4 * (level / 4000) ** 0.5)
    np.testing.assert_array_equal(paths, learnt.sample(6, 4000, FUTURE, random_state=0))
    assert abs(np.corrcoef(paths[0, 0], paths[1, 0])[0, 1]) < 0.06
    for source in np.random.RandomState(0), np.random.default_rng(0), None:
        first, second = (learnt.sample(1, 2, [0], source) for _ in range(2))
        assert (first != second).all()
    with pytest.raises(ValueError, match="Lower n_samples"):
        learnt.sample(6, 10**9, FUTURE)


def test_the_total_of_a_random_walk_has_its_true_spread():
    walk = 1000 + np.random.default_rng(0).normal(size=400).cumsum()
    totals = new().fit(walk).sample(12, 2000, random_state=0)[0].sum(axis=0)
    # Step k moves the 13 - k values from it on. Independent steps would give a third as much.
    assert totals.std() == pytest.approx(np.sqrt(np.sum(np.arange(1, 13) ** 2)), rel=0.25)


def test_holidays_are_saved_and_may_gain_dates(tmp_path):
    days = pd.date_range("2024-01-01", periods=200)
    feasts = dict.fromkeys(days[[40, 101, 163]].date, "fair")
    y = pd.Series(100 + np.random.default_rng(0).normal(size=200), days)
    y.iloc[[40, 101, 163, 195]] += 50
    gp.save(tmp_path / "m.gp", new(holidays=feasts).fit(y[:189]))
    forecaster = gp.load(tmp_path / "m.gp")
    assert forecaster.holidays == feasts and "fair" in forecaster.events_["name"]
    forecaster.holidays[days[195].date()] = "fair"
    table = forecaster.partial_fit(y[189:190]).forecast(10)
    np.testing.assert_allclose(table["mean"], y[190:], atol=6)
    with pytest.raises(ValueError, match="holidays needs rows that have dates"):
        forecaster.fit(y.to_numpy())


def test_scikit_learn_handles_its_options(learnt):
    forecaster = gp.OnlineGPForecaster().set_params(periods=[7], absent="zero", n_jobs=2)
    options = {"periods": [7], "holidays": None, "absent": "zero", "n_jobs": 2}
    assert clone(forecaster).get_params() == options
    check_is_fitted(learnt)
    with pytest.raises(NotFittedError):
        check_is_fitted(clone(learnt))
    with pytest.raises(ValueError, match="Invalid parameter 'period'"):
        forecaster.set_params(period=7)
    with pytest.raises(ValueError, match="absent has changed"):
        forecaster.fit([1, 2, 3]).set_params(absent="missing").partial_fit([4])


def test_river_evaluates_it_on_its_own_dated_data():
    from river import datasets, metrics, time_series

    warnings.simplefilter("ignore", DeprecationWarning)
    warnings.filterwarnings("ignore", "The latest value")
    rows, scores = list(datasets.AirlinePassengers()), []
    rival = time_series.HoltWinters(0.3, 0.1, 0.6, 12, multiplicative=True)
    for model in gp.OnlineGPForecaster().as_river().clone(), rival:
        scores.append(time_series.evaluate(rows, model, metrics.MAE(), horizon=12).get())
    assert np.mean(scores[0]) < np.mean(scores[1])


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_the_result_goes_into_any_frame_with_its_types(zone):
    table = pa.table({"t": DAYS.tz_localize(zone), "s": [1, 2] * 33, "y": TABLE["sales"][:66]})
    result = new().backtest(table["y"], table["t"], table["s"], horizon=2, windows=1)
    schema = pl.DataFrame(result).schema
    assert schema["time"] == schema["cutoff"] == pl.Datetime("us", zone)
    assert schema["series"] == pl.Int64
    assert pa.table(result)["time"].type == pa.timestamp("us", zone)
    assert str(pd.DataFrame(result)["time"].dt.tz) == str(zone)


@pytest.mark.parametrize("names", [["a", None], [1, None]])
@pytest.mark.parametrize("container", [pa.array, pl.Series, pd.Series, pd.array, list])
def test_a_null_among_the_names_is_an_error(names, container):
    with pytest.raises(ValueError, match="series of row 1 is missing"):
        new().fit([1.0, 2.0], series=container(names))


def test_a_stored_index_is_no_input(expected):
    X = pa.table(PAST[["promo"]].set_axis(pd.MultiIndex.from_arrays([PAST.index, PAST.index % 7])))
    assert "__index_level_1__" in X.column_names
    forecaster = new().fit(PAST["sales"], PAST["day"], PAST[KEYS], X)
    assert_same(forecaster.forecast(6, FUTURE[["promo"]]), expected)
