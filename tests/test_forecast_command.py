"""The shell's `forecast`, run in this process."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jaxgp_online as gp
from jaxgp_online._command.main import main

MONTHS = pd.date_range("2015-01-01", periods=63, freq="MS")
PRICE = np.random.default_rng(0).normal(10, 1, 63).round(2)
SALES = (80 + 5 * np.sin(np.arange(63) * np.pi / 6) - 3 * PRICE).round(1)
TABLE = pd.DataFrame({"month": MONTHS, "price": PRICE, "sales": SALES})


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(table, *options):
        table.to_csv("past.csv", index=False)
        status = main(["forecast", "past.csv", "--horizon", "3", *options])
        out, err = capsys.readouterr()
        return (None if status else pd.read_csv(io.StringIO(out))), err

    return run


def test_dates_and_values_need_only_a_horizon(run):
    table, err = run(TABLE[["sales", "month"]][:60])
    expected = gp.OnlineGPForecaster().fit(SALES[:60], MONTHS[:60]).forecast(3)
    assert list(table) == list(expected) and not err
    assert table["time"].tolist() == ["2020-01-01", "2020-02-01", "2020-03-01"]
    np.testing.assert_allclose(table["q0.975"], expected["q0.975"])


def test_series_inputs_and_a_plot(run, tmp_path):
    both = pd.concat([TABLE.assign(shop="=1+1"), TABLE.assign(shop="$\\b", sales=2 * SALES)])
    both[both["month"] >= "2020"].drop(columns="sales")[::-1].to_csv("future.csv", index=False)
    past = both[both["month"] < "2020"]
    table, _ = run(past, "--series", "shop", "--future", "future.csv", "--plot", "f.png")
    assert table["series"].tolist() == ["'=1+1"] * 3 + ["$\\b"] * 3
    np.testing.assert_allclose(table["mean"], np.r_[SALES[60:], 2 * SALES[60:]], atol=0.5)
    assert (tmp_path / "f.png").read_bytes().startswith(b"\x89PNG")
    assert "give --series" in run(past)[1]
    assert (
        "no row is for step 1" in run(past[1:-1], "--series", "shop", "--future", "future.csv")[1]
    )


def test_a_model_goes_on_from_its_latest_row(run):
    run(TABLE[:50], "--model", "m.gp")
    table, err = run(TABLE[40:60], "--model", "m.gp", "--quantiles", "0.1,0.9")
    assert "skipped 10 row(s)" in err and "left out 'price'" in err
    assert list(table)[3:] == ["q0.1", "q0.9"] and table["time"][0] == "2020-01-01"
    assert len(gp.load("m.gp").components()["time"]) == 60


def test_a_missing_time_names_its_line(run):
    table, err = run(TABLE.assign(month=MONTHS.where(np.arange(63) != 5)))
    assert table is None and "line 7 has no time" in err


def test_it_starts_without_loading_scikit_learn_or_matplotlib():
    code = "import sys; from jaxgp_online._command import main, forecast; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "jaxgp_online._forecasting.series" in loaded
    assert not {"sklearn", "matplotlib", "scipy.stats"} & set(loaded)


def test_several_keys_each_keep_their_column(run):
    pairs = [("n", 1), ("n", 2), ("s", 1)]
    parts = [TABLE.assign(store=s, item=i, sales=k * SALES) for k, (s, i) in enumerate(pairs, 1)]
    whole = pd.concat(parts)
    future = whole[whole["month"] >= "2020"]
    future.drop(columns="sales").rename(columns=str.upper)[::-1].to_csv("future.csv", index=False)
    options = "--series", "store", "--series", "item", "--future", "future.csv", "--target", "sales"
    table, err = run(whole[whole["month"] < "2020"], *options, "--jobs", "1", "--plot", "f.png")
    assert not err and list(table)[:3] == ["store", "item", "time"]
    assert table[["store", "item"]].values.tolist() == future[["store", "item"]].values.tolist()
    np.testing.assert_allclose(table["mean"], future["sales"], atol=1)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_future_rows_a_millisecond_apart_keep_their_own_inputs(run, zone):
    times = pd.date_range("2024-05-01", periods=63, freq="ms", tz=zone)
    table = TABLE.assign(month=times, sales=80 - 3 * PRICE)
    table[60:].drop(columns="sales")[::-1].to_csv("future.csv", index=False)
    found, _ = run(table[:60], "--future", "future.csv")
    assert list(pd.to_datetime(found["time"])) == list(times[60:])
    np.testing.assert_allclose(found["mean"], table["sales"][60:], atol=0.1)


def test_a_future_names_its_dates_or_what_it_lacks(run):
    days = pd.bdate_range(end="2024-12-27", periods=64).drop("2024-12-25")
    table = TABLE.assign(month=days)
    table[60:].drop(columns="sales").to_csv("future.csv", index=False)
    found, err = run(table[:60], "--future", "future.csv")
    assert found["time"].tolist() == ["2024-12-24", "2024-12-26", "2024-12-27"]
    assert "warning" not in err
    found, err = run(table[:61], "--future", "future.csv")
    assert found is None and "future.csv lacks 2024-12-25" in err and "--horizon" in err


def test_a_future_with_no_times_is_taken_in_order(run):
    pd.DataFrame({"price": [*PRICE[60:], 1, 2]}).to_csv("future.csv", index=False)
    found, _ = run(TABLE[["sales", "month", "price"]][:60], "--future", "future.csv")
    np.testing.assert_allclose(found["mean"], SALES[60:], atol=0.5)


def test_a_model_learns_values_that_were_blank(run):
    table = TABLE[["month", "sales"]].assign(sales=SALES + 300 * (np.arange(63) >= 55))
    run(table.assign(sales=table["sales"].where(np.arange(63) < 55)), "--model", "m.gp")
    found, err = run(table, "--model", "m.gp")
    assert "learnt 8 late or corrected" in err
    pd.testing.assert_frame_equal(found, run(table)[0])


def test_a_model_names_the_rows_that_are_too_old_and_learns_the_rest(run, monkeypatch):
    monkeypatch.setattr("jaxgp_online._forecasting.series.KEPT_ROWS", 64)
    days, y = pd.date_range("2020", periods=900), np.random.default_rng(0).normal(size=900)
    table = pd.DataFrame({"day": days, "y": y})
    run(table[:-1], "--model", "m.gp")
    found, err = run(table, "--model", "m.gp")
    assert "warning: skipped" in err and "2020-01-0" in err and "too old" in err
    assert found["time"][0] == "2022-06-19"


def test_a_model_from_python_goes_on_with_its_columns_and_options(run):
    table = pd.concat([TABLE.assign(shop=shop, sales=shop * SALES) for shop in (1, 2)])
    table = table[["month", "shop", "sales"]]
    forecaster = gp.OnlineGPForecaster().fit("sales", "month", "shop", data=table.drop(62))
    gp.save("m.gp", forecaster)
    assert "not made with --absent zero" in run(table, "--model", "m.gp", "--absent", "zero")[1]
    found, _ = run(table, "--model", "m.gp")
    expected = forecaster.partial_fit("sales", data=table).forecast(3)
    assert found["series"].tolist() == expected["series"].tolist()
    np.testing.assert_allclose(found["mean"], expected["mean"])


def test_absent_rows_may_be_zeros(run):
    sales = np.r_[1, np.random.default_rng(0).poisson(0.7, 198), 1]
    table = pd.DataFrame({"day": pd.date_range("2024", periods=200), "sold": sales})
    assert "--absent zero" in run(table[sales > 0])[1]
    pd.testing.assert_frame_equal(run(table[sales > 0], "--absent", "zero")[0], run(table)[0])


def test_a_backtest_is_scored_beside_the_seasonal_naive_forecast(run, tmp_path):
    options = "--backtest", "4", "--quantiles", "0.1,0.9", "--plot", "b.png"
    scores, _ = run(TABLE[["month", "sales"]], *options)
    assert list(scores) == ["method", "MASE", "coverage of 80%"]
    ours = gp.OnlineGPForecaster().backtest(
        SALES, MONTHS, horizon=3, windows=4, quantiles=[0.1, 0.5, 0.9]
    )
    y, naive = SALES[51:], SALES[39:51]
    changes = [SALES[12:end] - SALES[: end - 12] for end in np.repeat([51, 54, 57, 60], 3)]
    scales = np.array([np.abs(each).mean() for each in changes])
    widths = np.array([1.2816 * np.sqrt(np.mean(each**2)) for each in changes])
    expected = [
        [
            np.mean(abs(ours["q0.5"] - y) / scales),
            np.mean((ours["q0.1"] <= y) & (y <= ours["q0.9"])),
        ],
        [np.mean(abs(naive - y) / scales), np.mean(abs(naive - y) <= widths)],
    ]
    np.testing.assert_allclose(scores.set_index("method"), expected, atol=1e-3)
    assert scores["method"].tolist() == ["forecaster", "seasonal naive"]
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")
    assert "drop --model" in run(TABLE, "--backtest", "2", "--model", "m.gp")[1]


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
@pytest.mark.parametrize(
    ("index", "following"),
    [
        (pd.RangeIndex(1960, 2023), "2023"),
        (pd.RangeIndex(1960, 2023, name="year"), "2023"),
        (MONTHS, "2020-04-01"),
        (MONTHS.to_period("M"), "2020-04-01"),
        (pd.period_range("2005Q1", periods=63, freq="Q", name="quarter"), "2020-10-01"),
        (pd.period_range("2024-01-01", periods=63, freq="W"), "2025-03-17"),
        (pd.period_range("1960", periods=63, freq="Y"), "2023"),
    ],
)
def test_parquet_gives_what_the_same_frame_as_csv_does(
    index, following, library, run, capsys, monkeypatch
):
    monkeypatch.setattr("jaxgp_online._tables.parquet.find_spec", lambda name: name == library)
    frame, outputs = pd.DataFrame({"sales": SALES}, index), []
    frame.to_csv("csv")
    frame.to_parquet("index")
    frame.reset_index().to_parquet("column")
    for file in "csv", "index", "column":
        assert main(["forecast", file, "--horizon", "1"]) == 0
        outputs.append(capsys.readouterr().out)
    assert len(set(outputs)) == 1 and f"\n{following}," in outputs[0]


def test_parquet_keeps_its_zone(run, capsys):
    days = pd.date_range(end="2024-03-31", periods=63, tz="Europe/Berlin")
    pd.DataFrame({"day": days, "sales": SALES}).to_parquet("file")
    assert main(["forecast", "file", "--horizon", "1"]) == 0
    assert "2024-04-01T00:00:00+02:00" in capsys.readouterr().out


def test_a_countrys_holidays_are_forecast_and_saved(run):
    pytest.importorskip("holidays")
    days = pd.date_range("2023-01-01", "2024-10-01")
    y = 100 - 80 * (days == "2023-10-03") + np.random.default_rng(0).normal(size=len(days))
    table = pd.DataFrame({"day": days, "sales": y})
    found, _ = run(table, "--holidays", "DE", "--model", "m.gp")
    assert found["mean"][1] < 50 < found["mean"][[0, 2]].min()
    assert gp.load("m.gp").holidays == "DE"
    assert "No holidays are known" in run(table, "--holidays", "Atlantis")[1]
