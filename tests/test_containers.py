"""What users see: the same predictions from any container, and what dates, gaps and labels say."""

import datetime as dt
import enum
import gzip
import io
import json
import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import write_released_columns as released
from numpy.testing import assert_allclose, assert_array_equal
from test_learn_and_predict import run

import jaxgp_online as gp

CONTAINERS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "dicts": lambda frame: pa.table(frame).to_pylist(),
}
FILES = {"csv": pd.DataFrame.to_csv, "parquet": pd.DataFrame.to_parquet}


def regressor(**options):
    return gp.OnlineGPRegressor(capacity=30, **options)


def command(*arguments):
    status, out, err = run(*arguments)
    assert status == 0, err
    return out


def predicted(file, model):
    out = io.StringIO(command("predict", file, "--model", model))
    return np.loadtxt(out, delimiter=",", skiprows=1, ndmin=2).T


def mixed_table(rng, count, shops):
    """Every kind of column, each with gaps, and a target that depends on all."""
    minutes = pd.to_timedelta(rng.integers(0, 500_000, count), "min")
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=count) * 1e5,
            "count": pd.array(rng.integers(-5, 2000, count)),
            "open": pd.array(rng.random(count) < 0.5),
            "city": rng.choice(["Zürich", "New York", 'a "b", c', "7"], count),
            "shop": pd.array(rng.choice(shops, count)),
            "when": (pd.Timestamp("2024-01-01", tz="UTC") + minutes).tz_convert("Europe/Berlin"),
            "day": (pd.Timestamp("1990-01-01") + 30 * minutes).date,
            "wait": pd.to_timedelta(rng.integers(-5000, 300_000, count), "s"),
        }
    )
    ranks = frame.rank(pct=True).to_numpy(float)
    y = ranks.sum(axis=1) + 0.05 * rng.normal(size=count)
    return frame.mask(rng.random(frame.shape) < 0.05), y


@pytest.mark.parametrize("seed", [0, 1])
def test_a_model_from_any_container_gives_the_same_numbers_for_any_other(tmp_path, seed):
    rng, codes = np.random.default_rng(seed), [1, 2, 2**53, 2**53 + 1]
    frame, y = mixed_table(rng, 100, [*map(str, codes), "web"])
    frame = frame.astype({"shop": "category"})  # In the new rows, the codes are integers.
    new = mixed_table(rng, 30, codes)[0].sample(frac=1, axis=1, random_state=seed)
    for name, convert in CONTAINERS.items():
        gp.save(tmp_path / f"{name}.gp", regressor().fit(convert(frame), y))
    for name, write in FILES.items():
        write(frame.assign(y=y).set_axis(rng.permutation(200)[:100]), file := tmp_path / name)
        command("learn", file, "--model", f"{file}.gp", "--capacity", 30, "--category", "shop")
        write(new, file)
    expected = gp.load(tmp_path / "pandas.gp").predict(new, return_std=True)
    assert np.std(expected[0]) > 0.3
    for source in (*CONTAINERS, *FILES):
        model = gp.load(path := tmp_path / f"{source}.gp")
        for name in (*CONTAINERS, *FILES):
            if name in FILES:
                found = predicted(tmp_path / name, path)
            else:
                found = model.predict(CONTAINERS[name](new), True)
            assert_allclose(found, expected, rtol=1e-9, err_msg=f"{source} to {name}")


@pytest.mark.parametrize(
    ("learnt", "asked"), [([1, 2, 3], [1, 2, 3, None]), ([True, False, "?"], ["TRUE", "false"])]
)
def test_codes_mean_the_same_in_a_later_file(tmp_path, learnt, asked):
    file, model = tmp_path / "rows.csv", tmp_path / "m.gp"
    pd.DataFrame({"shop": learnt * 20, "y": [10, 20, 30] * 20}).to_csv(file, index=False)
    command("learn", file, "--model", model, "--category", "shop")
    pd.DataFrame({"shop": asked}).to_csv(file)
    assert_allclose(predicted(file, model)[0, :2], [10, 20], atol=0.5)


def test_a_misspelt_category_gets_a_note(tmp_path):
    X = {"city": ["Oslo", "Bern"] * 10, "n": range(20)}
    gp.save(model := tmp_path / "m.gp", regressor().fit(X, [0, 1] * 10))
    (file := tmp_path / "rows.csv").write_text("city,n\nOslo,1\nOSLO,1\n,1\n")
    notes = run("predict", file, "--model", model)[2]
    assert "kept line 3: 'city' has a category that the model does not know" in notes


def test_duration_targets_are_seconds_in_any_unit(tmp_path):
    X = pd.DataFrame({"km": np.random.default_rng(0).uniform(1, 50, 120)})
    y = pd.to_timedelta((60 * X["km"]).round(), "s")
    model = regressor().fit(X[:60], y[:60].astype("m8[us]"))
    model.partial_fit(X[60:], y[60:].astype("m8[ns]"))
    model.learn_one({"km": 10}, dt.timedelta(minutes=10))
    assert model.score(X, y.astype("m8[s]")) > 0.999
    X.assign(y=y).to_csv(file := tmp_path / "rows.csv")
    command("learn", file, "--model", tmp_path / "m.gp")
    for each in (model, gp.load(tmp_path / "m.gp")):
        assert each.predict_one({"km": 20}) == pytest.approx(1200, abs=5)


class Grade(str, enum.Enum):  # noqa: UP042
    LOW, HIGH = "low", "high"


DAYS = ["2024-01-01", "2024-06-01T12:00"]
LABELS = {
    "enum": np.array(list(Grade), object),
    "nanoseconds": np.array(DAYS, "M8[ns]"),
    "dates": np.array([dt.date(2024, 1, 1), dt.date(2024, 6, 1)]),
    "zoned": np.array([pd.Timestamp(day, tz="Europe/Berlin") for day in DAYS]),
    "durations": np.array([10**9, 10**12], "m8[ns]"),
    "large": np.array([2**53, 2**53 + 1]),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_come_back_as_they_were_given(tmp_path, labels):
    X = np.linspace(-1, 1, 40)[:, None]
    y = labels[(X[:, 0] > 0) * 1]
    model = gp.OnlineGPClassifier(capacity=20).fit(X, pd.Series(y, dtype=y.dtype))
    gp.save(tmp_path / "m.gp", model)
    for each in (model, gp.load(tmp_path / "m.gp"), pickle.loads(pickle.dumps(model))):
        each.learn_one(X[0], y[0])
        assert len(each.classes_) == 2
        assert_array_equal(each.predict(X[[0, -1]]), labels)
        assert each.score(X, y) > 0.9


@pytest.mark.parametrize("form", ["%Y-%m", "%b %Y", "%m/%d/%Y"])
def test_months_left_as_text_are_dates(form):
    months = pd.date_range("1949-01-01", periods=72, freq="MS")
    y = np.arange(72) + 10 * np.sin(2 * np.pi * months.month / 12)
    text = pd.DataFrame({"month": months.strftime(form)})
    found = regressor().fit(text[:60], y[:60]).predict(text[60:])
    assert_array_equal(
        found, regressor().fit({"m": months[:60]}, y[:60]).predict({"m": months[60:]})
    )
    assert np.corrcoef(found, y[60:])[0, 1] > 0.9


def test_a_routine_in_local_time_is_learnt_as_well_as_one_in_utc():
    def error(zone):
        rng = np.random.default_rng(0)
        hours = pd.date_range("2024-01-01", periods=366 * 24, freq="h", tz=zone)
        when = pd.DataFrame({"when": hours[rng.permutation(len(hours))[:1500]]})
        y = np.sin(np.pi * when["when"].dt.hour / 24) ** 8 + 0.05 * rng.normal(size=1500)
        return np.std(regressor().fit(when[:1000], y[:1000]).predict(when[1000:]) - y[1000:])

    assert error("Europe/Berlin") < 1.2 * error("UTC") < 0.08


@pytest.fixture(scope="module")
def gappy():
    """The target is 5 higher where the second input is missing."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 3)) @ [[1, 0, 1], [0, 1, 0], [0, 0, 0.5]]
    X[:, 2] = np.exp(2 * X[:, 2])
    gaps = rng.random(X.shape) < [0.03, 0.2, 0.03]
    truth = np.sin(X[:, 0]) + 5 * gaps[:, 1]
    X = np.where(gaps, np.nan, X)
    return regressor().fit(X[:500], truth[:500] + 0.1 * rng.normal(size=500)), X[500:], truth[500:]


def test_that_a_number_is_missing_is_a_signal(gappy):
    model, X, truth = gappy
    assert np.abs(model.predict(X) - truth)[np.isnan(X[:, 1]) & ~np.isnan(X[:, 0])].max() < 0.5
    assert next(iter(model.relevance_)) == 1


def test_a_function_answers_at_a_gap_as_predict_does(gappy):
    model, X, _ = gappy
    function, (mean, std) = model.predict_function(), model.predict(X, return_std=True)
    assert_allclose(jax.jit(function)(X), (mean, std**2), rtol=1e-6, atol=1e-6)
    slopes = jax.grad(lambda x: function(x)[0])(np.array([0.0, np.nan, 1.0]))
    assert_allclose(slopes[:2], [1, 0], atol=0.3)


@pytest.mark.parametrize("kind", [gp.OnlineGPRegressor, gp.OnlineGPClassifier])
def test_rivers_clone_keeps_every_option(kind):
    options = {name: f"my {name}" for name in kind().get_params()}
    clone = kind(**options).as_river().clone()
    assert (vars(clone).get("regressor") or clone.classifier).get_params() == options


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_released_models_read_their_columns_as_they_did(tmp_path):
    expected = json.loads((released.FOLDER / "columns.json").read_text())
    model, (X, y) = gp.load(released.FOLDER / "columns.gp"), released.rows()
    gp.save(again := tmp_path / "again.gp", model)
    for each in (model, gp.load(again)):
        assert_allclose(each.predict(X), expected["frame"][0], rtol=1e-6)
        assert each.score(X, y) > 0.9
    (file := tmp_path / "rows.csv").write_text(released.FILE)
    assert_allclose(predicted(file, again)[0], expected["file"][0], rtol=1e-6)
    assert model.partial_fit(X, y).tune().score(X, y) > 0.9
    classifier = pickle.loads(gzip.decompress((released.FOLDER / "labels.pkl.gz").read_bytes()))
    assert_allclose(classifier.predict_proba(X), expected["labels"], atol=0.2)  # derived anew
