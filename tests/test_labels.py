"""Labels that are not strings, `score`, and the many spellings of a missing target."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressor_cases import X_TEST, Y_TEST, X, assert_same_predictions, moments, quick, y
from sklearn.metrics import r2_score

import jaxgp_online as gp


def two(y):
    return np.column_stack([y, 5 - 10 * y])


def with_gaps(values, gaps):
    return np.where(gaps, np.nan, values)


@pytest.mark.parametrize("labels", [[1, 0], [7, 3]])
def test_integer_labels_mean_the_same_in_a_frame_and_in_a_row(labels, tmp_path):
    frame = pd.DataFrame(X, columns=labels)
    model, expected = quick().fit(frame, y), quick().fit(X, y).predict(X[:1])[0]
    gp.save(tmp_path / "model", model)
    for each in (model, gp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        row = frame.iloc[0]
        assert_allclose(each.predict(frame[:1]), [expected])
        for x in (row, row.iloc[::-1], row.to_dict(), X[0]):
            assert_allclose(each.predict_one(x), expected)


@pytest.mark.parametrize("rows_first", [False, True])
def test_integer_labels_are_learnt_alike_from_frames_and_rows(rows_first):
    frame, model = pd.DataFrame(X, columns=[1, 0]), quick()
    for part in (slice(0, 75), slice(75, None)):
        if (part.start == 0) == rows_first:
            for (_, row), target in zip(frame[part].iterrows(), y[part], strict=True):
                model.learn_one(row, target)
        else:
            model.partial_fit(frame[part], y[part])
    assert_allclose(moments(model, frame), moments(quick().partial_fit(X, y), X), rtol=1e-7)


def test_a_frame_with_its_integer_labels_reordered_is_never_read_by_position():
    frame = pd.DataFrame(X, columns=[1, 0])
    model = quick().fit(frame, y)
    try:
        predicted = model.predict(frame[[0, 1]])
    except ValueError as error:  # as for names that are strings
        assert "order" in str(error)
    else:
        assert_allclose(predicted, model.predict(frame))


def test_integer_labels_of_targets_are_matched_also_after_loading(tmp_path):
    targets = pd.DataFrame(two(y), columns=[1, 0])
    gp.save(tmp_path / "model", quick().partial_fit(X[:100], targets[:100]))
    model = gp.load(tmp_path / "model").partial_fit(X[100:-2], targets[100:-2][[0, 1]])
    model.learn_one(X[-2], targets[[0, 1]].iloc[-2])
    model.learn_one(X[-1], targets[[0, 1]].iloc[-1].to_dict())
    assert_same_predictions(model, quick().partial_fit(X, two(y)))


@pytest.mark.parametrize(
    ("frame", "labels"),
    [(pd.DataFrame, ["u", "v"]), (pl.DataFrame, ["u", "v"]), (pd.DataFrame, [1, 0])],
    ids=["pandas", "polars", "integers"],
)
def test_score_matches_targets_by_label(frame, labels):
    def labelled(y):
        return frame(dict(zip(labels, two(y).T, strict=True)))

    model = quick().fit(X, labelled(y))
    expected = r2_score(two(Y_TEST), model.predict(X_TEST))
    assert expected > 0.9
    for targets in (two(Y_TEST), labelled(Y_TEST), labelled(Y_TEST)[labels[::-1]]):
        assert_allclose(model.score(X_TEST, targets), expected)


def test_score_refuses_other_targets():
    model = quick().fit(X, pd.DataFrame(two(y), columns=["u", "v"]))
    with pytest.raises(ValueError, match=r"'w'.*'v'"):
        model.score(X, pd.DataFrame(two(y), columns=["u", "w"]))


@pytest.mark.parametrize("weighted", [False, True])
def test_score_skips_missing_targets(weighted):
    model, gaps = quick().fit(X, y), np.arange(len(Y_TEST)) % 3 == 0
    weights = np.linspace(0.1, 2, len(gaps)) if weighted else None
    kept = weights[~gaps] if weighted else None
    expected = r2_score(Y_TEST[~gaps], model.predict(X_TEST)[~gaps], sample_weight=kept)
    assert_allclose(model.score(X_TEST, with_gaps(Y_TEST, gaps), weights), expected)


def test_score_judges_each_target_on_its_own_rows():
    model, targets = quick().fit(X, two(y)), two(Y_TEST)
    gaps, predicted = np.arange(len(targets))[:, None] % [2, 3] == 0, model.predict(X_TEST)
    each = [r2_score(targets[~gaps[:, i], i], predicted[~gaps[:, i], i]) for i in (0, 1)]
    assert_allclose(model.score(X_TEST, with_gaps(targets, gaps)), np.mean(each))


GAPS = np.arange(len(y)) % 7 == 0  # the first row too
BLANKS = {
    "None": None,
    "pd.NA": pd.NA,
    "pd.NaT": pd.NaT,
    "datetime64": np.datetime64("NaT", "s"),
    "timedelta64": np.timedelta64("NaT", "s"),
}
COLUMNS = {
    "list": list,
    "nested-list": lambda values: [[value] for value in values],
    "array": lambda values: np.array(values, object),
    "series": lambda values: pd.Series(values, dtype=object),
    "frame": lambda values: pd.DataFrame({"u": pd.Series(values, dtype=object)}),
}
ROWS = {
    "list": list,
    "array": lambda values: np.array(values, object),
    "dict": lambda values: dict(zip("uv", values, strict=True)),
    "series": lambda values: pd.Series(values, ["u", "v"], dtype=object),
}
every_blank = pytest.mark.parametrize("blank", BLANKS.values(), ids=BLANKS)


def blanked(blank):
    return [blank if gap else value for gap, value in zip(GAPS, y.tolist(), strict=True)]


def assert_skips_the_gaps(targets):
    model, expected = quick().fit(X, targets), quick().fit(X[~GAPS], y[~GAPS])
    assert model.n_samples_seen_ == (~GAPS).sum()
    assert_same_predictions(model, expected)
    assert_allclose(model.score(X, targets), expected.score(X[~GAPS], y[~GAPS]))


@every_blank
@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_a_blank_in_a_column_is_missing(column, blank):
    assert_skips_the_gaps(column(blanked(blank)))


@pytest.mark.parametrize(
    "column",
    [
        lambda values: pd.array(values, "Float64"),
        lambda values: pd.DataFrame({"u": values}, dtype="Float64"),
        pl.Series,
        lambda values: pl.DataFrame({"u": values}),
    ],
    ids=["pandas-array", "pandas-frame", "polars-series", "polars-frame"],
)
def test_a_null_in_a_typed_column_is_missing(column):
    assert_skips_the_gaps(column(blanked(None)))


@pytest.mark.parametrize("column", [np.asarray, pd.Series, pd.DataFrame, pl.Series])
def test_nat_among_durations_is_missing(column):
    durations = (1000 * y).astype("timedelta64[ms]")
    durations[GAPS] = np.timedelta64("NaT", "ms")
    model = quick().fit(X, column(durations))
    assert model.n_samples_seen_ == (~GAPS).sum()
    assert_same_predictions(model, quick().fit(X[~GAPS], column(durations[~GAPS])))


@every_blank
def test_a_blank_for_one_row_is_missing(blank):
    model = quick()
    for x, target in zip(X, blanked(blank), strict=True):
        model.learn_one(x, target)
    assert model.n_samples_seen_ == (~GAPS).sum()
    assert_same_predictions(model, quick().partial_fit(X[~GAPS], y[~GAPS]))


@every_blank
@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_a_blank_among_the_targets_of_one_row_is_missing(row, blank):
    targets = two(y)
    model = quick().partial_fit(X[:-1], pd.DataFrame(targets[:-1], columns=["u", "v"]))
    model.learn_one(X[-1], row([blank, targets[-1, 1]]))
    targets[-1, 0] = np.nan
    assert_array_equal(model.n_samples_seen_, [len(y) - 1, len(y)])
    assert_same_predictions(model, quick().partial_fit(X, targets))
