"""Gaps, categories and dates, in frames and dicts."""

import copy
import datetime
import functools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressor_cases import X_TEST, Y_TEST, X, coverage, fitted, moments, regressor, rows
from river import checks, preprocessing, time_series

import jaxgp_online as gp
from jaxgp_online._base.rows import Rows
from jaxgp_online._features.encoding import Encoding, as_features
from jaxgp_online._frames.cells import UNKNOWN, read_column

EFFECTS = {"red": 0.0, "grün": 2.0, "=1+1": -1.0}


def table(count, seed=0, colours=tuple(EFFECTS)):
    """An hourly timestamp, a colour and a number."""
    rng = np.random.default_rng(seed)
    hours, colour, size = (
        rng.permutation(480)[:count],
        rng.choice(colours, count),
        rng.normal(size=count),
    )
    when = pd.Timestamp("2024-03-01") + pd.to_timedelta(hours, unit="h")
    y = np.sin(2 * np.pi * hours / 24) + [EFFECTS.get(c, 6.0) for c in colour]
    return pd.DataFrame({"when": when, "colour": colour, "size": size}), y + 0.1 * rng.normal(
        size=count
    )


FRAME, Y = table(260)
TEST, TEST_Y = table(100, seed=1)


@functools.cache
def _mixed():
    return regressor(capacity=60).fit(FRAME, Y)


def mixed():
    return copy.deepcopy(_mixed())


def test_cycles_and_categories_are_found_and_named(tmp_path):
    model = mixed()
    assert np.std(model.predict(TEST) - TEST_Y) < 0.15
    assert list(model.relevance_) == ["colour", "when", "size"]
    assert model.relevance_["size"] < 0.01
    gp.save(tmp_path / "model", model)
    for twin in (gp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(moments(twin, TEST), moments(model, TEST))
    with pytest.raises(ValueError, match="text or dates"):
        model.predict_function()


FORMS = {
    "polars": lambda frame: pl.DataFrame({k: v.tolist() for k, v in frame.items()}),
    "columns": lambda frame: {k: v.to_numpy() for k, v in list(frame.items())[::-1]},
    "records": lambda frame: frame.to_dict("records"),
    "seconds": lambda frame: frame.astype({"when": "datetime64[s]", "colour": "category"}),
    "text": lambda frame: frame.astype({"when": str}),
    "zone": lambda frame: frame.assign(when=frame["when"].dt.tz_localize("UTC")),
    "reversed": lambda frame: frame.iloc[:, ::-1],
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_a_table_means_the_same(form):
    assert_array_equal(moments(mixed(), form(TEST)), moments(mixed(), TEST))


def test_single_rows_equal_the_frame():
    model, twin = mixed(), mixed().partial_fit(TEST[:5], TEST_Y[:5])
    for row, target in zip(TEST[:5].to_dict("records"), TEST_Y, strict=False):
        model.learn_one(row, target)
    assert_allclose(model.predict_one(TEST.iloc[7], True), moments(twin, TEST)[:, 7], rtol=1e-7)


def test_a_new_category_widens_the_interval_until_it_is_learnt():
    model, (late, y) = mixed(), table(230, seed=2, colours=("red", "blue"))
    blue = late["colour"].to_numpy() == "blue"
    std = moments(model, late)[1]
    assert std[blue].min() > 4 * np.median(std[~blue])
    model.partial_fit(late[:130], y[:130])
    assert np.std((model.predict(late) - y)[130:]) < 0.25


@pytest.mark.parametrize(
    "hour",
    [
        np.array([3_600_000], "timedelta64[ms]"),
        pd.Series([pd.Timedelta(hours=1)]),
        pl.Series([datetime.timedelta(hours=1)]),
        pl.Series([datetime.time(1)]),
        [datetime.datetime(1970, 1, 1, 1)],
        ["1970-01-01T03:00:00+02:00"],
    ],
)
def test_times_are_seconds(hour):
    assert read_column(hour, UNKNOWN)[0] == pytest.approx([3600])


def test_identifiers_and_rare_categories_do_not_give_the_target_away():
    rng = np.random.default_rng(0)
    y, ids = rng.normal(size=3000), np.char.add("row ", np.arange(3000).astype(str))
    (features,) = as_features({"unique": ids, "thrice": ids[np.arange(3000) // 3]}, y)
    assert not features[:, [0, 2, 3, 4, 5]].any()
    assert abs(np.corrcoef(features[:, 1], y)[0, 1]) < 0.06


def test_a_gap_is_filled_by_regression_on_the_other_columns():
    cells = np.random.default_rng(0).normal(size=(5000, 3)) @ [[1, 2, 0], [0, 1, 1], [0, 0, 3]] + 7
    encoding = Encoding.of(("number",) * 3, Rows.of(cells, cells[:, 0]))
    filled = encoding.features(np.array([[8.0, np.nan, 3], [8.0, np.nan, np.nan]]))[0]
    for row, given in ((0, [0, 2]), (1, [0])):
        design = np.column_stack([np.ones(5000), cells[:, given]])
        line = np.linalg.lstsq(design, cells[:, 1])[0]
        assert_allclose(filled[row, 1], line @ np.r_[1, filled[row, given]], rtol=2e-3)


def test_gaps_widen_the_interval_and_can_be_learnt_from():
    def gappy(X):
        return np.where(np.random.default_rng(0).random(X.shape) < 0.15, np.nan, X)

    inputs, targets = rows(1100, seed=2)
    mean, std = moments(regressor().fit(gappy(inputs), targets), gappy(X_TEST))
    gap = np.isnan(gappy(X_TEST)).any(axis=1)
    assert std[gap].min() > 1.5 * np.median(std[~gap])
    assert min(coverage(mean[k], std[k], Y_TEST[k]) for k in (gap, ~gap)) > 0.88
    assert np.std((mean - Y_TEST)[~gap]) < 0.125
    assert fitted().predict_one([None, X[0, 1]]) == pytest.approx(
        fitted().predict([[np.nan, X[0, 1]]])[0]
    )


def test_a_value_of_another_kind_is_named():
    with pytest.raises(ValueError, match=r"'big' at row 0, column 'size'.*held numbers"):
        mixed().partial_fit(TEST.assign(size="big"), TEST_Y)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [gp.OnlineGPRegressor, gp.OnlineGPClassifier])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_rivers_checks(kind):
    model = kind(capacity=30, retune=False).as_river()
    for check in checks.yield_checks(model):
        # That one's many widths and classes would each compile.
        if "ImageSegments" not in repr(type(getattr(check, "keywords", {}).get("dataset"))):
            check(model.clone())


def test_rivers_features_may_come_and_go():
    adapter = regressor().as_river()
    pipeline = preprocessing.OneHotEncoder(drop_zeros=True) | adapter
    adapter.learn_one({}, 0.0)
    for colour in FRAME["colour"][:20]:
        pipeline.learn_one({"colour": colour}, EFFECTS[colour])
    assert adapter.regressor.n_features_in_ == 3
    predicted = [pipeline.predict_one({"colour": colour}) for colour in EFFECTS]
    assert_allclose(predicted, list(EFFECTS.values()), atol=0.3)
    assert np.isfinite([adapter.predict_one({}), adapter.predict_one({"new": 1})]).all()


def test_it_serves_in_rivers_forecaster():
    model = time_series.SNARIMAX(2, 0, 0, regressor=regressor().as_river())
    for t in range(40):
        model.learn_one(np.sin(t / 2))
    assert_allclose(model.forecast(3), np.sin(np.arange(40, 43) / 2), atol=0.1)


def test_a_function_and_single_rows_match_a_frame_by_name():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    model = gp.OnlineGPRegressor(capacity=30).fit(X, X["a"] - 2 * X["b"])
    function, expected = model.predict_function(), model.predict(X[:2])
    assert_allclose(function(X[:2][["b", "a"]])[0], expected, atol=1e-6)
    assert_allclose(function(X[["b", "a"]].iloc[0])[0], expected[0], atol=1e-6)
    assert_allclose(model.predict_one(X[:1][["b", "a"]]), expected[0], atol=1e-6)
    with pytest.raises(ValueError, match="must have the columns"):
        function(X.rename(columns={"a": "c"}))
    with pytest.raises(ValueError, match="one row, but got a frame of 2"):
        model.predict_one(X[:2])
