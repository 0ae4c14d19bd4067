import csv
import gzip
import io
import sys
import tracemalloc
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxgp_online._command import roles
from jaxgp_online._command.table import read_table
from jaxgp_online._frames import times
from jaxgp_online._tables import parquet, reader, text
from jaxgp_online._tables.notes import TableError
from jaxgp_online._tables.reader import Spelling, open_table

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
CLEAN = "a,b,y\n1.5,-2,1200.25\n2.5,4,30\n0.125,6,-7.5\n"
VALUES = [[1.5, -2, 1200.25], [2.5, 4, 30], [0.125, 6, -7.5]]
BODY = CLEAN.partition("\n")[2]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def path(tmp_path):
    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write


@pytest.fixture(params=[2, 4096], ids=["many chunks", "one chunk"])
def read(path, request, monkeypatch):
    monkeypatch.setattr(reader, "_CHUNK_ROWS", request.param)

    def write_and_read(content, target=None, categories=(), **spelling):
        return read_table(path(content), Spelling(**spelling), target, categories)

    return write_and_read


def rows(table):
    return np.column_stack([*table.inputs.values(), table.targets]).tolist()


def first(table):
    return column(table, next(iter(table.inputs)))


def column(table, name):
    values = table.inputs[name]
    if table.kinds.get(name) == "date":
        return np.rint(times.unpacked(values)[0] * 1e6).astype("M8[us]")
    return values


SAME = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "pipes": CLEAN.replace(",", " | "),
    "spaces": "  " + CLEAN.replace(",", "   ").replace("\n", " \n "),
    "padded": CLEAN.replace(",", ", "),
    "decimal commas": EUROPEAN,
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands spaces": EUROPEAN.replace("1200", "1\xa0200"),
    "other minus signs": CLEAN.replace("-2", "\u22122").replace("-7.5", "(7.5)"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n \n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in data": "a,b,y\n" + BODY.replace("\n", ",\n"),
    "currency": CLEAN.replace("1200.25", '"$1,200.25"').replace("-7.5", "-$7.5"),
    "currency after": EUROPEAN.replace("1200,25", "1.200,25\xa0€").replace("-7,5", "(7,5 €)"),
    "percent": CLEAN.replace("1.5", "150%").replace("0.125", "12.5 %"),
    "commented header": "# " + CLEAN,
    "commented header and spaces": "# " + CLEAN.replace(",", " "),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_other_spellings_give_the_clean_result(read, content):
    table = read(content)
    assert rows(table) == VALUES
    assert (list(table.inputs), table.target_name, table.notes) == (["a", "b"], "y", [])
    assert first(table).dtype == table.targets.dtype == np.float64


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Report, 2024\n\n" + CLEAN, "line 1: not data"),
        ("Report,,\nExported,2024-01-01,\n" + CLEAN, "lines 1-2: not data"),
        ("Report,,\nYear,2024,\n" + CLEAN, "lines 1-2: not data"),
        ("# one, two, three\n" + CLEAN, "line 1: not data"),
        ("Rain, wind, sun\n\n" + CLEAN, "line 1: not data"),
        ("Readings from the lab\n" + CLEAN.replace(",", " "), "line 1: not data"),
        ("Inputs,,Output\n" + CLEAN, "line 1: not data"),
        ("a,b,y\nm,s,kg\n" + BODY, "line 2: not data"),
        (CLEAN + "Total,8,1222.75\nSource: none\n", "lines 5-6: not data"),
        (CLEAN.replace("2.5,4", "a,b,y\n2.5,4"), "line 3: not data"),
        (BODY, "no header"),
        ("Report,,\n" + BODY, "no header"),
        ("Run 5\n" + BODY, "no header"),
        (EUROPEAN.partition("\n")[2], "no header"),
        ("0,1,2\n" + BODY, "line 1 as the header"),
        ("a,2023,2024\n" + BODY, "line 1 as the header"),
        (",a,b,y\n0,1.5,-2,1200.25\n1,2.5,4,30\n2,0.125,6,-7.5\n", "row numbers"),
        (",a,b,y\n7,1.5,-2,1200.25\n3,2.5,4,30\n12,0.125,6,-7.5\n", "row numbers"),
        ("Unnamed: 0,a,b,y\n3,1.5,-2,1200.25\n5,2.5,4,30\n6,0.125,6,-7.5\n", "row numbers"),
        ("Jan-24,25%,y\n" + BODY, "line 1 as the header"),
        *[
            ((CLEAN[:cut] + "\ufeffa,b,y\n" + CLEAN[-13:]).encode(encoding), "line 4: not data")
            for encoding in ("utf-8-sig", "utf-16")
            for cut in (-13, -14)  # The first file may lack its last line end.
        ],
        ("t,a,b,y\n" + "".join(f",{r}\n" for r in BODY.split()), "'t': it holds no values"),
        (CLEAN + "Mean,8,1222.75\n,,\n", "line 5: not data"),
    ],
)
def test_what_is_left_out_is_noted(read, content, note):
    table = read(content)
    assert rows(table) == VALUES
    assert note in "\n".join(table.notes)
    assert table.target_name in ("y", "column 3", "2", "2024")


@pytest.mark.parametrize(
    "gap", ["", "NA", "n/a", "NaN", "-inf", "1e999", "?", "#DIV/0!", "#SPILL!", "#####"]
)
def test_a_missing_input_is_kept_and_a_missing_target_is_not(read, gap):
    table = read(f"a,b,y\n{gap},1,1\n\n{BODY}1,1,{gap}\n")
    np.testing.assert_array_equal(rows(table), [[np.nan, 1, 1], *VALUES])
    assert table.notes == [
        "kept line 2: 'a' is missing or infinite",
        "left out line 7: 'y' is missing or infinite",
    ]


def test_a_note_names_ten_stretches_of_lines(read):
    notes = read("a,y\n" + ",1\n,1\n2,2\n" * 12).notes
    assert notes[0].startswith("kept lines 2-3, 5-6, ")
    assert "29-30 and 4 more" in notes[0]


@pytest.mark.parametrize("cell", ["red", "#ff0", "x, y", "1_2", "12 kg", "average"])
def test_text_is_kept_as_categories(read, cell):
    table = read(f't,y\n"{cell}",1\nNA,2\nnone,3\n7,4\n"{cell}",5\n')
    assert first(table).tolist() == [cell, None, "none", "7", cell]
    assert f"'t' as categories: it holds text ({cell!r} on line 2)" in table.notes[0]


def test_codes_are_categories_if_so_named(read):
    content = "doors,y\n2,1\n4,2\n5more,3\n"
    assert first(read(content, categories=["doors"])).tolist() == ["2", "4", "5more"]
    with pytest.raises(TableError, match=r"line 4.*'5more'.*--category"):
        read(content)


def test_truths_are_numbers_in_any_case(read):
    table = read("on,y\ntrue,1\nFALSE,2\n,3\nTrue,4\n")
    np.testing.assert_array_equal(first(table), [1, 0, np.nan, 1])


def test_times_of_day_and_durations(read):
    cells = ["06:30", "6:30 PM", "NA", "0:00:01.5", "36:00:00", "2 days 01:00:00"]
    cells += ["2 days", "1.5 hours", "-1 days +23:00:00", "1h 30min"]
    table = read("t,y\n" + "".join(f"{cell},1\n" for cell in cells))
    seconds = [6.5 * 3600, 18.5 * 3600, np.nan, 1.5, 36 * 3600, 49 * 3600]
    seconds += [48 * 3600, 5400, -3600, 5400]
    np.testing.assert_array_equal(first(table), seconds)


CITIES = "größe,city,y\n1,Zürich,1\n2,Genève,2\n3,Málaga €,3\n"


@pytest.mark.parametrize(
    "content",
    [
        *(CITIES.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        unicodedata.normalize("NFD", CITIES),
    ],
)
def test_accents_survive(read, content):
    table = read(content)
    assert list(table.inputs) == ["größe", "city"]
    assert table.inputs["city"].tolist() == ["Zürich", "Genève", "Málaga €"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(path, encoding):
    content = "city,y\n" + ("Oslo" + " " * 1000 + ",1\n") * 300 + "Genève,2\n"
    assert first(read_table(path(content.encode(encoding)), Spelling()))[-1] == "Genève"


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("before_end", [1, 2, 3])
def test_the_first_accent_may_straddle_the_end_of_the_sample(path, monkeypatch, piped, before_end):
    start = (text.PIPED_HEAD if piped else text.HEAD) - before_end
    head = "city,y\n" + ("Oslo" + " " * 1000 + ",1\n") * (start // 1007 - 1)
    content = (head.ljust(start) + "€uro,2\n").encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert first(read_table("-" if piped else path(content), Spelling()))[-1] == "€uro"


def test_a_cell_may_be_as_long_as_a_row(read):
    essay = "x" * 140_000
    table = read(f'note,y\n{essay},1\n"{essay}",2\nshort,3\n')
    assert first(table).tolist() == [essay, essay, "short"]


def test_another_code_page_is_named_by_the_user(read):
    content = "city,y\nŁódź,1\nKraków,2\n".encode("cp1250")
    assert "pass --encoding" in read(content).notes[0]
    assert first(read(content, encoding="cp1250"))[0] == "Łódź"
    assert "line 2 has letters that could not be read" in read(content, encoding="utf-8").notes[0]


def test_repeated_names_are_told_apart(read):
    assert list(read("a,a,y\n" + BODY).inputs) == ["a", "a.1"]


def test_an_unnamed_last_column_may_fill_late(read):
    table = read("1,2,\n" * 400 + "3,4,5\n")
    assert (rows(table), table.target_name) == ([[3, 4, 5]], "column 3")


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        *[(c, "2024-01-31") for c in ("2024-01-31", "2024/1/31", "31/01/2024", "1/31/24")],
        *[(c, "2024-01-31") for c in ("31.01.2024", "31-Jan-24", "January 31, 2024")],
        *[(c, "2024-03-01") for c in ("2024-03", "Mar 2024", "Mar-24", "03/2024")],
        ("1/31/45", "1945-01-31"),
        ("2024-01-31 06:30:15.5", "2024-01-31T06:30:15.5"),
        ("2024-01-31T06:00:00+02:00", "2024-01-31T04:00"),
        ("1/31/2024 6:00 PM", "2024-01-31T18:00"),
        ("1/31/2024 12:15 AM", "2024-01-31T00:15"),
    ],
)
def test_dates_become_moments_in_utc(read, cell, moment):
    table = read(f"when;y\n{cell};1\nNA;2\n{cell};3\n")
    np.testing.assert_array_equal(first(table), np.array([moment, "NaT", moment], "M8[us]"))
    assert "'when' as dates, from " + moment[:10] in table.notes[0]


def test_date_order_comes_from_the_column_or_the_option(read):
    content = "d,y\n01/02/1970,1\n02/02/1970,2\n"
    february, january = np.array(["1970-02-01", "1970-01-02"], "M8")
    assert first(read(content, date_order="dmy"))[0] == february
    assert first(read(content, date_order="mdy"))[0] == january
    assert first(read(content + "13/02/1970,3\n"))[0] == february
    assert first(read(content + "02/13/1970,3\n"))[0] == january


def test_decimal_mark_comes_from_the_file_or_the_option(read):
    content = "x;y\n1,234;1\n2,500;2\n"
    assert first(read(content, decimal=","))[0] == 1.234
    assert first(read(content, decimal="."))[0] == 1234
    assert first(read(content + "3;0,5\n"))[0] == 1.234
    assert first(read("x,y\n1.234,1\n2.500,2\n"))[0] == 1.234
    with pytest.raises(TableError, match=r"line 2, column 'a': '1.5' is not a number"):
        read(CLEAN, decimal=",")


def test_target_by_name_or_number(read):
    for target in ("b", "B", "2"):
        table = read(CLEAN, target)
        assert (list(table.inputs), table.targets.tolist()) == (["a", "y"], [-2, 4, 6])
    assert read("a,b,1\n" + BODY, "1").target_name == "1"
    with pytest.raises(TableError, match=r"no column is called '4'.*a \(1\), b \(2\), y \(3\)"):
        read(CLEAN, "4")
    with pytest.raises(TableError, match="more than one column"):
        read("a,a,y\n" + BODY, "a")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "empty"),
        ("a,b,y\n", "no rows of data"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "truncated"),
        ("y\n1\n2\n", "no input column"),
        ("y\n1,5\n2,5\n", "line 2 has 2 cells, but line 1 has 1"),
        ("t,y\n,1\nNA,2\n", "no input column"),
        ("x,y\n1,1e999\n", "nothing to learn"),
        (",".join(["a"] * 10_002) + "\n" + "1," * 10_001 + "1", "line 1 has 10,002 cells.*limit"),
        ("x,t\n1,u\n2,v\n", "target 't' holds text.*--target"),
        ("x,y\n1,\n2,\n", "target 'y' holds no values"),
        ("x,d\n1,2024-01-01\n", "target 'd' holds dates"),
        (CLEAN.replace("1.5", "about 1.5"), "line 2, column 'a': 'about 1.5'"),
        (BODY.replace("-2", "x"), "line 1, column 'column 2': 'x'"),
        (CLEAN.replace(",", ";") + "1,5;2;3\n", "line 5, column 'a': '1,5'"),
        (CLEAN + "1,2\n", "line 5 has 2 cells, but line 1 has 3"),
        ("a,b,y\n1,2\n" + BODY, "line 2 has 2 cells"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "line 2 has 4 cells, but line 1 has 2"),
        (CLEAN.replace("2.5,4", '"2.5,4'), "line 3: .*quotation marks"),
        ("x;y\n1,234;1\n", "line 2, column 'x': '1,234'.*--decimal"),
        ("x;y\n900;1\n1.234;2\n", "line 3, column 'x': '1.234'.*--decimal"),
        ("d,y\n01/01/2024,1\n01/02/2024,2\n", "line 3, column 'd'.*--date-order"),
        ("d,y\n13/01/2024,1\n01/13/2024,2\n", "line 3, column 'd'.*not a valid date"),
        ("a,b,c,y\n" + BODY, "header on line 1 has 4 names, but line 2 has 3 cells"),
        ("t,y\n" + "2 days,1\n" * 12 + "soon,2\n", "line 14, column 't': 'soon' is not a time"),
        ("x,y\n$1,1\n€2,2\n", "line 3, column 'x'.*currency"),
        (
            "born,y\n" + "".join(f"1/31/{year:02},1\n" for year in range(100)),
            "column 'born'.*four-digit year",
        ),
        ("d,y\n2023-02-28,1\n2023-02-29,2\n", "line 3, column 'd'.*not a valid date"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(TableError, match=r"table\.csv: .*" + message):
        read(content)


def test_paths_that_are_not_text_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as book:
        book.writestr("sheet.xml", CLEAN)
    for name, message in [("book.xlsx", "binary"), ("absent", "No such file"), ("", "readable")]:
        with pytest.raises(TableError, match=message):
            read_table(str(tmp_path / name), Spelling())


@pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")
@pytest.mark.parametrize("name", ["co2.csv", "concrete.csv.gz", "bike_hourly.csv.gz"])
def test_real_files_agree_with_numpy(name):
    with (gzip.open if name.endswith(".gz") else open)(DATA / name, "rt") as file:
        header, *cells = csv.reader(file)
    table = read_table(str(DATA / name), Spelling())
    assert [*table.inputs, table.target_name] == header
    columns = [*(column(table, name) for name in table.inputs), table.targets]
    for found, texts in zip(columns, zip(*cells, strict=True), strict=True):
        np.testing.assert_array_equal(found, np.array(texts, found.dtype))


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_parquet_is_read_with_either_library(tmp_path, monkeypatch, library):
    monkeypatch.setattr(parquet, "find_spec", lambda name: name == library)
    monkeypatch.setattr(parquet, "_MOST_CELLS", 1)
    when = pd.to_datetime(["2024-07-01 12:00", None, "2024-01-01 12:00"], utc=True)
    frame = pd.DataFrame(
        {
            "when": when.tz_convert("Europe/Berlin"),
            "shop": pd.Categorical(["1", "2", None]),
            "wait": pd.to_timedelta(["-1h", "2D", None]),
            "y": [1.234, 2.345, 1e-9],
        },
        index=[7, 3, 4],
    )
    frame.to_parquet(file := tmp_path / "table")
    table = read_table(str(file), Spelling(decimal=","))
    assert table.kinds == {"when": "date", "shop": "category", "wait": "duration"}
    np.testing.assert_array_equal(first(table), when.tz_localize(None))
    assert times.unpacked(table.inputs["when"])[1].tolist() == [7200, 0, 3600]
    assert table.inputs["shop"].tolist() == ["1", "2", None]
    np.testing.assert_array_equal(table.inputs["wait"], [-3600, 172_800, np.nan])
    assert (list(table.inputs), table.targets.tolist()) == (list(frame)[:3], frame["y"].tolist())
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(TableError, match="cannot read this Parquet file"):
        read_table(str(file), Spelling())
    monkeypatch.setattr(parquet, "find_spec", lambda name: None)
    with pytest.raises(TableError, match="pip install pyarrow"):
        read_table(str(file), Spelling())


def streamed(path, kinds, **spelling):
    """The columns that a model with these `kinds` would be given to predict, by line."""
    with open_table(path, Spelling(**spelling), print, expected=kinds, every_row=True) as table:
        wanted = {column: kinds[name] for name, column in roles.match(table, list(kinds)).items()}
        for lines, values, *_ in table.batches(wanted):
            cells = (np.where(part == part, part, None).tolist() for part in values.values())
            yield from zip(lines.tolist(), *cells, strict=True)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x,c\n1,a\n", [(2, 1, "a")]),
        ("C ; extra;X\na;b;1,5\n", [(2, 1.5, "a")]),
        ("x,c\n", []),
        ("Report\n\nx,c\nm,\n1,7\nSource: us\n", [(5, 1, "7")]),
        ("x,c\n,a\n,b\n", [(2, None, "a"), (3, None, "b")]),
        ("x,c\n#N/A,a\n1,b\nNA,NA\n", [(2, None, "a"), (3, 1, "b"), (4, None, None)]),
        ("x,c\n1,a\n\n,\n2,b\n,\n", [(2, 1, "a"), (4, None, None), (5, 2, "b")]),
        ("x,c\n1,average\n", [(2, 1, "average")]),
        ("x,c\n1,a\n1,Total\n", [(2, 1, "a")]),
    ],
)
def test_rows_to_predict_line_up_with_the_file(path, content, expected):
    assert list(streamed(path(content), {"x": "number", "c": "category"})) == expected


def test_a_blank_line_in_a_single_column_is_a_missing_cell(path):
    found = streamed(path("my x\n1\n\n3\n\n"), {"my x": "number"})
    assert list(found) == [(2, 1), (3, None), (4, 3)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,d\n1,a\n", "needs the column 'c', but its columns are x, d"),
        ("1,2\n3,4\n", "needs the columns 'x', 'c', but it has no header"),
        ("x,c,c\n1,a,b\n", "more than one column is called 'c'"),
        ("x,c\n1,a\n2\n3,b\n", "line 3 has 1 cells"),
        ("x,c\none,a\ntwo,b\n", "line 2, column 'x': 'one' is not a number"),
        ("x;c\n1.234;a\n", "--decimal"),
    ],
)
def test_faults_in_rows_to_predict(path, content, message):
    with pytest.raises(TableError, match=message):
        list(streamed(path(content), {"x": "number", "c": "category"}))


def test_streamed_rows_wait_for_the_cell_that_settles_them(path, monkeypatch):
    monkeypatch.setattr(reader, "_CHUNK_ROWS", 2)
    found = streamed(path("x;z\n" + "1.234;1\n" * 5 + "0,5;1\n"), {"x": "number"})
    assert [x for _, x in found] == [1234] * 5 + [0.5]
    with pytest.raises(TableError, match=r"line 4.*decimal mark '\.'"):  # too late to change
        list(streamed(path('x,z\n1.234,1\n1.234,1\n"0,5",1\n"1,5",1\n'), {"x": "number"}))


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("header", [True, False])
def test_a_table_of_text_alone(path, separator, header):
    content = "Survey,,\n" * header + "cap,smell,edible\n" * header
    content += "flat top,no 1,yes\nbell,foul,no\nflat top,foul,yes\n"
    with open_table(path(content.replace(",", separator)), Spelling(), print) as table:
        table.survey()
        assert (table.rows, table.has_header) == (3, header)
        assert [column.kind for column in table.columns] == ["category"] * 3


class Endless(io.RawIOBase):
    """A pipe that repeats `piece`, and fails if it is read for too long."""

    def __init__(self, start, piece):
        self.data = io.BytesIO(start + piece * (10_000_000 // len(piece)))

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.data.readinto(buffer) or pytest.fail("read without end")


def test_rows_come_before_standard_input_ends(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Endless(b"x,z\n", b"1.234,2\n")))
    assert next(streamed("-", {"x": "number"})) == (2, 1.234)


@pytest.mark.parametrize(
    ("piece", "message"),
    [
        (b"1,", "line 2 is longer than the limit.*line of its own"),
        (b'"a\n",', "line 2 is longer.*quotation marks"),
        (b"\0", "binary"),
    ],
)
def test_a_row_without_end_is_refused(monkeypatch, piece, message):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Endless(b"x,y\n", piece)))
    with pytest.raises(TableError, match=f"standard input: .*{message}"):
        read_table("-", Spelling())


def test_memory_does_not_grow_with_the_file(path, monkeypatch):
    monkeypatch.setattr(reader, "_HELD_IN_MEMORY", 1)
    monkeypatch.setattr(reader, "_CHUNK_ROWS", 500)

    def peak(count):
        file = path("id,y\n" + "".join(f"{'n' * 200}{i},{i}\n" for i in range(count)))
        tracemalloc.start()
        with open_table(file, Spelling(), print) as table:
            table.survey()
            kinds = {column: column.kind for column in table.columns}
            assert sum(len(batch.lines) for batch in table.batches(kinds)) == count
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(15_000) < 1.15 * peak(3000)


def test_a_single_column_of_timestamps_is_not_split_at_their_spaces(path):
    file = path("when\n1970-01-01 01:00:00\n1970-01-01 02:00:00\n")
    assert list(streamed(file, {"when": "date"})) == [(2, 3600), (3, 7200)]
