"""Pictures of what an estimator has learnt, in Python and from the shell."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.inspection import PartialDependenceDisplay, permutation_importance
from test_learn_and_predict import run

import jaxgp_online as gp

SHOPS = {"$a$": 0.0, "b\x1b": 2.0, "c": -1.0}


def table(count, seed):
    rng = np.random.default_rng(seed)
    hours, shop = rng.integers(240, size=count), rng.choice([*SHOPS], count)
    when = pd.Timestamp("2024-03-01", tz="Asia/Tokyo") + pd.to_timedelta(hours, unit="h")
    frame = pd.DataFrame({"when": when, "shop": shop, "price": rng.uniform(100, 200, count)})
    frame["who"] = [f"person {seed} {i}" for i in range(count)]
    f = np.sin(2 * np.pi * hours / 24) + frame["shop"].map(SHOPS) + frame["price"] / 50
    return frame, (f + 0.1 * rng.normal(size=count)).rename("sales")


FRAME, Y = table(400, 0)


@functools.cache
def model():
    return gp.OnlineGPRegressor(capacity=60).fit(FRAME, Y.to_frame())


def drawn(function, *arguments, **options):
    ax = function(*arguments, ax=Figure().subplots(), **options)
    ax.figure.draw_without_rendering()
    return ax, *ax.lines[0].get_data()


def test_a_number_has_its_slope_in_the_users_units():
    ax, x, mean = drawn(gp.plot.effect, model(), "price")
    assert_allclose(np.polyfit(x, mean, 1)[0], 1 / 50, rtol=0.05)
    assert (ax.get_xlabel(), ax.get_ylabel(), len(ax.collections)) == ("price", "sales", 1)


def test_categories_keep_their_names_in_a_file_but_identifiers_do_not():
    saved = pickle.dumps(model())
    assert b"person" not in saved
    ax, _, mean = drawn(gp.plot.effect, pickle.loads(saved), "shop")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["c", r"\$a\$", r"b\x1b"]
    assert_allclose(np.diff(mean), [1, 2], atol=0.1)


def test_a_date_shows_its_routine_on_its_own_clock():
    _, x, mean = drawn(gp.plot.effect, model(), "when")
    hours = (x - np.datetime64("2024-03-01")) / np.timedelta64(1, "h")
    assert_allclose(mean - mean.mean(), np.sin(2 * np.pi * hours / 24), atol=0.2)


@pytest.mark.parametrize(("column", "message"), [("cost", "no column"), ("who", "common enough")])
def test_a_column_with_nothing_to_draw_is_named(column, message):
    with pytest.raises(ValueError, match=message):
        gp.plot.effect(model(), column)


def test_the_calibration_is_the_coverage_of_the_intervals():
    frame, y = table(1000, 1)
    _, promised, real = drawn(gp.plot.calibration, model(), frame, y)
    low, high = model().predict_interval(frame, promised[4])
    assert real[4] == np.mean((low <= y) & (y <= high))
    assert_allclose(real, promised, atol=0.12)


def test_a_classifier_has_both_pictures():
    classifier = gp.OnlineGPClassifier(capacity=60).fit(FRAME, np.where(Y > 3, "up", "down"))
    ax, _, chance = drawn(gp.plot.effect, classifier, "price")
    assert ax.get_ylabel() == "probability of up" and chance[-1] > chance[0] + 0.2
    frame, y = table(1000, 1)
    _, promised, real = drawn(gp.plot.calibration, classifier, frame, np.where(y > 3, "up", "down"))
    assert_allclose(real[[0, -1]], promised[[0, -1]], atol=0.05)


def test_scikit_learns_inspection_works_on_a_raw_frame():
    scores = permutation_importance(model(), FRAME, Y, n_repeats=1, random_state=0)
    assert list(FRAME.columns[np.argsort(-scores.importances_mean)]) == [
        "shop",
        "when",
        "price",
        "who",
    ]
    options = {"categorical_features": ["shop"], "ax": Figure().subplots(), "grid_resolution": 5}
    display = PartialDependenceDisplay.from_estimator(
        model(), FRAME[:50], ["price", "shop"], **options
    )
    assert_allclose(np.diff(display.pd_results[1].average[0]), [2, -3], atol=0.1)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")
    return tmp_path


@pytest.mark.parametrize("target", [Y, (Y > 3).map({True: "up", False: "down"})])
@pytest.mark.slow
def test_learn_draws_a_picture(target, folder):
    FRAME.assign(sales=target).to_csv("rows.csv", index=False)
    status, _, err = run(
        "learn", "rows.csv", "--model", "m.gp", "--capacity", 60, "--plot", "f.svg"
    )
    assert status == 0, err
    assert all(f"<!-- {text}" in (folder / "f.svg").read_text() for text in ("price", "promised"))


def test_predict_adds_quantiles_scores_and_kept_columns(folder):
    frame, y = table(5, 1)
    y[[1, 2]], frame["id"] = [50, np.nan], ["007", "=1+1", "", "x,y", "9"]
    frame.assign(sales=y).to_csv("new.csv", index=False)
    gp.save("m.gp", model())
    options = "--quantiles", "0.1,0.9", "--keep", "id", "--anomalies"
    status, out, err = run("predict", "new.csv", "--model", "m.gp", *options)
    assert status == 0, err
    (folder / "out.csv").write_text(out)
    result, X = pd.read_csv("out.csv", dtype={"id": str}).fillna({"id": ""}), frame[FRAME.columns]
    assert list(result) == ["id", "mean", "std", "q0.1", "q0.9", "anomaly"]
    assert list(result["id"]) == ["007", "'=1+1", "", "x,y", "9"]
    assert_allclose(result[["q0.1", "q0.9"]], model().predict_quantiles(X, [0.1, 0.9]))
    assert_allclose(result["anomaly"], model().anomaly_score(X, y))

    frame.to_csv("new.csv", index=False)
    assert "'sales'" in run("predict", "new.csv", "--model", "m.gp", "--anomalies")[2]
    assert run("predict", "new.csv", "--model", "m.gp", "--quantiles", "10,90")[0] == 2
