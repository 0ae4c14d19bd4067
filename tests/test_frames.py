"""A value gives the same cell in any container, type or unit. Nothing here is fitted."""

import datetime as dt
import enum
import io
import zoneinfo
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator

from jaxgp_online._base.rows import Rows
from jaxgp_online._features.encoding import Encoding, as_features
from jaxgp_online._frames import times
from jaxgp_online._frames.columns import read_inputs, read_one, read_targets

BIG = 2**53


class Colour(str, enum.Enum):  # noqa: UP042
    RED = "red"


def read(column, learnt=None):
    cells, columns = read_inputs(BaseEstimator(), {"c": column}, learnt)
    return cells[:, 0], columns


def seconds(*moments):
    return [pd.Timestamp(moment).timestamp() if moment else np.nan for moment in moments]


def polars_series(values):
    return pl.Series(values.astype(values.dtype.str.replace("[s]", "[ms]")))


CATEGORIES = read(["a"])[1]


@pytest.mark.parametrize(
    "spellings",
    [
        [1, 1.0, "1", "1.0", "1,0", " 1", np.float32(1), np.uint8(1), Decimal("1.00")],
        [True, np.True_, "True", "TRUE", "true", 1.0],
        ["red", Colour.RED, b"red", np.str_("red")],
        ["é", "e\u0301"],
        [10**16, 1e16, "1e+16"],
        ["2024-01-31", dt.date(2024, 1, 31), pd.Timestamp(2024, 1, 31)],
    ],
    ids=str,
)
def test_one_category_has_many_spellings(spellings):
    cells = read(spellings, CATEGORIES)[0]
    assert_array_equal(cells, read(spellings[:1], CATEGORIES)[0][0])
    assert np.isfinite(cells).all()


def test_different_categories_stay_apart():
    names = ["1", "01", "1.000", "1.1", "1.10", "a", "A", "none", "-", BIG, BIG + 1]
    assert len(set(read(names, CATEGORIES)[0])) == len(names)


@pytest.mark.parametrize(
    "make",
    [
        list,
        lambda codes: [np.nan if code is None else code for code in codes],
        pd.Categorical,
        pd.array,
        lambda codes: pd.Series(codes, dtype="Int64"),
        lambda codes: pd.Series(pd.Categorical(codes)),
        pl.Series,
        pa.array,
        lambda codes: pa.array(codes).dictionary_encode(),
        lambda codes: np.ma.array([code or 0 for code in codes], mask=[0, 0, 1]),
    ],
)
def test_large_codes_stay_apart_beside_a_gap(make):
    expected = [*read([str(BIG), str(BIG + 1)], CATEGORIES)[0], np.nan]
    assert_array_equal(read(make([BIG, BIG + 1, None]), CATEGORIES)[0], expected)


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["1.5", "NA", "#SPILL!", None, 2], "number", [1.5, np.nan, np.nan, np.nan, 2]),
        (["1,5", "1.234", 1.234], "number", [1.5, 1234, 1.234]),
        (["12%", "-0.5 %"], "number", [0.12, -0.005]),
        (["$5", "$1,200.50", "($3)"], "number", [5, 1200.5, -3]),
        (["TRUE", "false"], "number", [1, 0]),
        (["31.01.2024", "01.02.2024", "NA"], "date", seconds("2024-01-31", "2024-02-01", None)),
        *[([c], "date", seconds("1949-02-01")) for c in ("1949-02", "Feb 1949", "Feb-49")],
        ([pd.Period("1949-02"), np.datetime64("1949-02")], "date", seconds("1949-02") * 2),
        (["1/31/45", "2/1/03"], "date", seconds("1945-01-31", "2003-02-01")),
        (["2 days", pd.Timedelta(hours=-1), dt.time(1)], "duration", [172_800, -3600, 3600]),
        ([np.timedelta64(1500, "ms"), dt.timedelta(-2, 1)], "duration", [1.5, 1 - 172_800]),
    ],
)
def test_text_in_a_frame_is_read_as_in_a_file(cells, kind, expected):
    found, columns = read(pd.Series(cells, dtype=object))
    assert columns.kinds == (kind,)
    assert_array_equal(found, expected)


@pytest.mark.parametrize("form", ["%m/%d/%Y", "%d/%m/%Y"])
def test_years_of_months_show_their_order_which_is_remembered(form):
    months = pd.date_range("1949-01-01", periods=30, freq="MS")
    cells, columns = read(months.strftime(form)[:-1])
    assert_array_equal(cells, seconds(*months[:-1]))
    assert read_one({"c": months[-1].strftime(form)}, columns)[0] == seconds(months[-1])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/1949", "01/02/1949"], "'01/02/1949' at row 1.*day or the month first"),
        (["1,234", "5"], "'1,234' at row 0.*thousands separator"),
        ([f"2024-01-{day:02}" for day in range(1, 33)], "'2024-01-32' at row 31.*valid date"),
        ([*map(str, range(40)), "oops"], "'oops' at row 40.*not a number"),
        (["$1", "€2"], "'€2' at row 1.*currency"),
    ],
)
def test_text_that_is_ambiguous_or_has_a_slip_is_named(cells, message):
    with pytest.raises(ValueError, match=message):
        read(cells)


@pytest.mark.parametrize(
    "cells",
    [["2", "4"] * 600 + ["5more"], ["113803", "A/5 21171", "17599"], ["1 week", "1 month"], ["2D"]],
)
def test_codes_among_words_are_categories(cells):
    assert read(cells)[1].kinds == ("category",)


def test_an_arrow_table_keeps_its_names_types_and_nulls():
    frame = pd.DataFrame(
        {"n": [1, 2], "k": pd.Categorical(["7", None]), "d": [dt.date.today()] * 2}
    )
    expected, columns = read_inputs(BaseEstimator(), frame, None)
    assert columns.kinds == ("number", "category", "date")
    table = pa.table(frame[["d", "n", "k"]])
    for other in (table, table.to_batches()[0], pl.from_arrow(table).lazy()):
        assert_array_equal(read_inputs(BaseEstimator(), other, columns)[0], expected)
    assert_array_equal(read_one(table.slice(1), columns)[0], expected[1])


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize(
    "wrap", [np.asarray, pd.Series, pd.DataFrame, pa.array, list, polars_series]
)
def test_targets_that_are_times_are_seconds(unit, wrap):
    for kind in "mM":
        y = np.array([90, "NaT", 7200], f"{kind}8[s]").astype(f"{kind}8[{unit}]")
        assert_array_equal(read_targets(wrap(y), 3, None)[0][:, 0], [90, np.nan, 7200])


def test_a_timestamp_keeps_both_its_instant_and_its_clock():
    zones = [zoneinfo.ZoneInfo(name) for name in ("Europe/Berlin", "Asia/Kathmandu", "US/Hawaii")]
    utc = pd.date_range("1969-12-31", "2030-01-01", periods=50, tz="UTC").floor("ms")
    for zone in zones:
        local = pd.Series(utc.tz_convert(zone))
        forms = local, pl.from_pandas(local), pa.array(local), list(local), local.astype(str)
        for form in forms:
            instants, ahead = times.unpacked(read(form)[0])
            assert_allclose(instants, seconds(*utc), rtol=0, atol=1e-4)
            assert_array_equal(ahead, [moment.utcoffset().total_seconds() for moment in local])


def test_a_local_midnight_keeps_its_zone():
    midnight = dt.datetime(2024, 1, 1, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo"))
    assert times.unpacked(read([midnight])[0]) == ([midnight.timestamp()], [9 * 3600])


def test_the_phase_of_the_day_follows_the_local_clock():
    when = pd.Series(pd.date_range("2024-01-01", periods=900, freq="7h", tz="Europe/Berlin"))
    text = pd.read_csv(io.StringIO(when.to_csv(index=False)))["0"]
    for column in (when, text):
        (X,) = as_features({"when": column}, np.zeros(900))
        assert_allclose(X[:, 1], np.cos(2 * np.pi * when.dt.hour / 24), atol=1e-9)
        assert_array_equal(X[:, 0], seconds(*when))


def test_only_gaps_that_tell_become_features():
    rng = np.random.default_rng(0)
    X, gaps = rng.normal(size=(1000, 4)), rng.random((1000, 4)) < 0.2
    y = 3 * X[:, 0] + gaps[:, 1] + 2 * gaps[:, 2] * X[:, 0] + rng.normal(size=1000)
    gaps[:, 0] = False
    cells = np.where(gaps, np.nan, X)
    encoding = Encoding.of(("number",) * 4, Rows.of(X, y)._replace(inputs=cells))
    assert_array_equal(encoding.features(cells)[0][:, 4:], gaps[:, 1:3])
    assert not encoding.is_outdated(cells)
    assert encoding.is_outdated(cells[:, ::-1])  # The first column has had no gaps.
