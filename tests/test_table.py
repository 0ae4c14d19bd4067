import csv
import gzip
import zipfile
from pathlib import Path

import numpy as np
import pytest

from jaxgp_online._tables.table import TableError, read_table

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
CLEAN = "a,b,y\n1.5,-2,1200.25\n2.5,4,30\n0.125,6,-7.5\n"
VALUES = [[1.5, -2, 1200.25], [2.5, 4, 30], [0.125, 6, -7.5]]
BODY = CLEAN.partition("\n")[2]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, *args, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, *args, **options)

    return write_and_read


def rows(table):
    return np.column_stack([table.inputs, table.targets]).tolist()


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
    "commented header": "# " + CLEAN,
    "commented header and spaces": "# " + CLEAN.replace(",", " "),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_other_spellings_give_the_clean_result(read, content):
    table = read(content)
    assert rows(table) == VALUES
    assert (table.input_names, table.target_name, table.notes) == (["a", "b"], "y", [])
    assert table.inputs.dtype == table.targets.dtype == np.float64


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Report, 2024\n\n" + CLEAN, "line 1: not data"),
        ("Report,,\nExported,2024-01-01,\n" + CLEAN, "lines 1-2: not data"),
        ("Report,,\nYear,2024,\n" + CLEAN, "lines 1-2: not data"),
        ("# one, two, three\n" + CLEAN, "line 1: not data"),
        ("Rain, wind, sun\n\n" + CLEAN, "line 1: not data"),
        ("Readings from the lab\n" + CLEAN.replace(",", " "), "line 1: not data"),
        ("t,a,b,y\n" + "".join(f"#ff0,{r}\n" for r in BODY.split()), "'t': it holds text"),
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
        ("t,a,b,y\n" + "".join(f'"x, y",{r}\n' for r in BODY.split()), "'t': it holds text"),
        ("t,a,b,y\n" + "".join(f",{r}\n" for r in BODY.split()), "'t': it holds no values"),
        ("t,a,b,y\n" + "".join(f"1_2,{r}\n" for r in BODY.split()), "'t': it holds text"),
        ("t,a,b,y\n1,1.5,-2,1200.25\nNA,2.5,4,30\n,0.125,6,-7.5\n", "'t': missing in 2 of 3"),
    ],
)
def test_what_is_left_out_is_noted(read, content, note):
    table = read(content)
    assert rows(table) == VALUES
    assert note in "\n".join(table.notes)
    assert table.target_name in ("y", "column 3", "2", "2024")


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "NaN", "-inf", "1e999", "?", "#DIV/0!"])
def test_rows_with_gaps_are_left_out(read, gap):
    table = read(f"a,b,y\n{gap},1,1\n\n{BODY}1,1,{gap}\n")
    assert rows(table) == VALUES
    assert table.notes == [
        "left out line 2: 'a' is missing or infinite",
        "left out line 7: 'y' is missing or infinite",
    ]


def test_gaps_that_together_cost_most_rows_cost_a_column(read):
    table = read("a,b,y\n,1,1\n,2,2\n3,,3\n4,4,4\n5,5,5\n")
    assert rows(table) == [[1, 1], [2, 2], [4, 4], [5, 5]]


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        *[(c, "2024-01-31") for c in ("2024-01-31", "2024/1/31", "31/01/2024", "1/31/24")],
        *[(c, "2024-01-31") for c in ("31.01.2024", "31-Jan-24", "January 31, 2024")],
        *[(c, "2024-03-01") for c in ("2024-03", "Mar 2024")],
        ("2024-01-31 06:30:15.5", "2024-01-31T06:30:15.5"),
        ("2024-01-31T06:00:00+02:00", "2024-01-31T04:00"),
        ("1/31/2024 6:00 PM", "2024-01-31T18:00"),
        ("1/31/2024 12:15 AM", "2024-01-31T00:15"),
    ],
)
def test_dates_become_days_since_1970(read, cell, moment):
    table = read(f"when;y\n{cell};1\nNA;2\n{cell};3\n")
    days = (np.datetime64(moment) - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    np.testing.assert_allclose(table.inputs, [[days], [days]], rtol=1e-14)
    assert "'when' as dates" in table.notes[0]


def test_date_order_comes_from_the_column_or_the_option(read):
    content = "d,y\n01/02/1970,1\n02/02/1970,2\n"
    assert read(content, day_first=True).inputs[0, 0] == 31
    assert read(content, day_first=False).inputs[0, 0] == 1
    assert read(content + "13/02/1970,3\n").inputs[0, 0] == 31
    assert read(content + "02/13/1970,3\n").inputs[0, 0] == 1


def test_decimal_mark_comes_from_the_file_or_the_option(read):
    content = "x;y\n1,234;1\n2,500;2\n"
    assert read(content, decimal=",").inputs[0, 0] == 1.234
    assert read(content, decimal=".").inputs[0, 0] == 1234
    assert read(content + "3;0,5\n").inputs[0, 0] == 1.234
    assert read("x,y\n1.234,1\n2.500,2\n").inputs[0, 0] == 1.234
    with pytest.raises(TableError, match=r"line 2, column 'a': '1.5' is not a number"):
        read(CLEAN, decimal=",")


def test_target_by_name_or_number(read):
    for target in ("b", "B", "2"):
        table = read(CLEAN, target)
        assert (table.input_names, table.targets.tolist()) == (["a", "y"], [-2, 4, 6])
    assert read("a,b,1\n" + BODY, "1").target_name == "1"
    with pytest.raises(TableError, match=r"no column is called '4'.*a \(1\), b \(2\), y \(3\)"):
        read(CLEAN, "4")
    with pytest.raises(TableError, match="more than one column"):
        read("a,a,y\n" + BODY, "a")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "empty"),
        ("a,b,y\n", "no rows of numbers"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "truncated"),
        ("y\n1\n2\n", "no input column"),
        ("y\n1,5\n2,5\n", "line 2 has 2 cells, but line 1 has 1"),
        ("t,y\nu,1\nv,2\n", "no input column.*'t': it holds text"),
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
        ("d,y\n2023-02-28,1\n2023-02-29,2\n", "line 3, column 'd'.*not a valid date"),
    ],
)
def test_faults_are_named(read, content, message):
    with pytest.raises(TableError, match=r"table\.csv: .*" + message):
        read(content)


def test_paths_that_are_not_text_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as book:
        book.writestr("sheet.xml", CLEAN)
    for name, message in [("book.xlsx", "binary"), ("absent", "No such file"), ("", "readable")]:
        with pytest.raises(TableError, match=message):
            read_table(tmp_path / name)


@pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")
@pytest.mark.parametrize("name", ["co2.csv", "concrete.csv.gz", "bike_hourly.csv.gz"])
def test_real_files_agree_with_numpy(name):
    with (gzip.open if name.endswith(".gz") else open)(DATA / name, "rt") as file:
        header, *cells = csv.reader(file)
    expected = [
        np.array(column, dtype="datetime64[D]" if label == "dteday" else None).astype(float)
        for label, column in zip(header, zip(*cells, strict=True), strict=True)
    ]
    table = read_table(DATA / name)
    assert [*table.input_names, table.target_name] == header
    np.testing.assert_array_equal(rows(table), np.transpose(expected))
