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
