import contextlib
import io
import json
import subprocess
import sys
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
from matplotlib.image import imread

import jaxgp_online as gp
from jaxgp_online._command import comparison, figure, output, problem, tuning
from jaxgp_online._command.main import main
from jaxgp_online._command.table import Table

RANDOM = np.random.default_rng(0)
# The stream has the sinc task's shape, so that both runs share their compilations.
ROWS, STREAM = 178, 160
X = RANDOM.uniform(1000, 1600, (ROWS, 1))
Y = 1e4 + 1e3 * np.sin(X[:, 0] / 100) + 100 * RANDOM.normal(size=ROWS)
QUICK = "--objective", "projected", "--capacity", 17


def run(*arguments):
    """The exit status, stdout and stderr, starting from JAX's default precision."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), jax.enable_x64(False):
        try:
            status = main(["compare", *map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
        assert not jax.config.jax_enable_x64
    return status, out.getvalue(), err.getvalue()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("command")
    lines = [f"{y};{x};NA".replace(".", ",") for (x,), y in zip(X, Y, strict=True)]
    (folder / "data.csv").write_text("\n".join(["price;size;side", *lines]))
    (folder / "short.csv").write_text("x,y\n1,2\n2,3\n")
    (folder / "flat.csv").write_text("x,y\n" + "1,2\n3,2\n" * 5)
    (folder / "dates.csv").write_text("day,y\n" + "01/02/2024,1\n02/02/2024,2\n")
    return folder


@pytest.fixture(scope="module")
def finished(folder):
    status, out, err = run(folder / "data.csv", "--target", "price", "--json", *QUICK)
    assert status == 0
    return json.loads(out, parse_constant=pytest.fail), err


def test_a_file_gets_every_method_at_one_order(finished):
    report, _ = finished
    results = {(row["method"], row["tuned"]): row for row in report["results"]}
    assert (report["stream_rows"], report["test_rows"], report["capacity"]) == (STREAM, 18, 17)
    assert len(results) == 7
    assert results["trained SOGP", True]["order"] == 17
    assert results["trained SOGP", True]["smse"] < 0.05
    lengthscales = [results[name, True]["lengthscale"][0] for name in ("trained SOGP", "SOGP")]
    assert lengthscales[0] == pytest.approx(lengthscales[1], rel=0.5)
    assert results["POG", True]["order"] == results["random subset", True]["order"] == 17
    assert results["SOGP", True]["smse"] < 0.05
    assert results["SOGP", True]["nlpd"] < results["SOGP", False]["nlpd"]
    assert results["SOGP", True]["noise_variance"] == pytest.approx(100**2, rel=0.5)


def test_scores_match_a_dense_gp_in_the_files_units(finished):
    row = next(row for row in finished[0]["results"] if row["method"] == "exact GP")
    scaled, centre = X / row["lengthscale"], Y[:STREAM].mean()
    squares = ((scaled[:, None] - scaled) ** 2).sum(-1)
    gram = row["variance"] * (1 + squares / (2 * row["alpha"])) ** -row["alpha"]
    gram += row["noise_variance"] * np.eye(ROWS)
    weights = np.linalg.solve(gram[:STREAM, :STREAM], gram[:STREAM, STREAM:]).T
    errors = Y[STREAM:] - centre - weights @ (Y[:STREAM] - centre)
    variance = np.diag(gram[STREAM:, STREAM:] - weights @ gram[:STREAM, STREAM:])
    expected = {
        "smse": np.mean(errors**2) / Y[STREAM:].var(),
        "mae": np.abs(errors).mean(),
        "nlpd": np.mean(errors**2 / variance + np.log(2 * np.pi * variance)) / 2,
        "coverage": np.mean(np.abs(errors) < 1.96 * variance**0.5),
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_notes_go_to_stderr_and_into_the_json(finished):
    report, err = finished
    assert all(note in err for note in report["notes"])
    assert "'side'" in report["notes"][0]


def test_the_sinc_task_prints_a_table_and_draws_the_fits(tmp_path):
    status, out, _ = run("--plot", tmp_path / "fit.png", *QUICK)
    rows = [line.split() for line in out.splitlines() if line.startswith(("POG", "SOGP"))]
    errors = {(row[0], row[1]): float(row[4]) for row in rows}
    assert status == 0
    assert "160 rows streamed, 20 noise-free held out" in out
    assert errors["POG", "yes"] < errors["POG", "no"]
    assert errors["SOGP", "yes"] < min(errors["SOGP", "no"], 0.3)
    assert imread(tmp_path / "fit.png").std() > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv", "absent.csv"),
        ("data.csv --target weight", "no column is called 'weight'"),
        ("flat.csv", "nothing to learn"),
        ("data.csv --target price --test-rows 178", "lower --test-rows"),
        ("data.csv --target price --decimal .", "decimal mark"),
        ("short.csv", "give more rows"),
        ("dates.csv", "--date-order"),
        ("dates.csv --date-order dmy", "give more rows"),
        ("--target y", "give a FILE"),
        ("--capacity 0", "at least 1"),
        ("--capacity 1000000", "at most"),
        ("--test-rows half", "whole number"),
        ("--objective best", "invalid choice"),
        ("--plot absent/fit.png", "cannot write"),
        ("--plot fit.txt", "must end in"),
        ("short.csv --plot fit.png", "give more rows"),
    ],
)
def test_a_mistake_gets_one_line_before_any_work(folder, monkeypatch, arguments, cause):
    monkeypatch.chdir(folder)
    monkeypatch.delattr(comparison, "compare")
    status, out, err = run(*arguments.split())
    assert (status != 0, out, err.count("\n")) == (True, "", 1)
    assert cause in err
    assert not (folder / "fit.png").exists()


@pytest.mark.parametrize("size", [1e-200, 1.0, 1e200])
def test_only_the_stream_sets_the_scales(size):
    inputs = {"a": np.r_[X[:, 0], 1e6] * size, "b": np.r_[np.full(ROWS, 0.1), 0.6]}
    task = problem.from_table("", Table(inputs, np.r_[Y, 1e9], "y", []), 1)
    np.testing.assert_allclose(task.X.mean(0), 0, atol=1e-12)
    np.testing.assert_allclose([*task.X.std(0), task.y.std()], [1, 0, 1], atol=1e-12)
    assert task.X_test[0, 1] == pytest.approx(0.5)
    assert "beyond the streamed range of 'a'" in task.notes[0]
    assert "'b' is the same in every streamed row" in task.notes[1]


def test_several_inputs_get_learning_curves_in_the_targets_units():
    task = problem.from_table("", Table({"a": X[:, 0], "b": -X[:, 0]}, Y, "$_$", []), None)
    ones = np.ones(STREAM, int)
    info = gp.Info(task.y + 0.5, ones, ones, ones.cumsum(), 0 * ones)
    drawing = figure.draw(task, [comparison.Run("POG", True, None, info, None, 0)])
    drawing.savefig(io.BytesIO())
    errors, orders = (ax.lines[0].get_ydata() for ax in drawing.axes)
    np.testing.assert_allclose(errors, Y[:STREAM].std() / 2)
    np.testing.assert_array_equal(orders, info.size)


def test_text_dates_and_gaps_become_features():
    days = np.arange(ROWS) * 86_400.0
    side = np.array(["1", "2"], object)[np.arange(ROWS) % 2]
    columns = {"day": days, "side": side, "size": np.r_[np.nan, X[1:, 0]]}
    kinds = {"day": "date", "side": "category"}
    task = problem.from_table("", Table(columns, Y, "y", [], kinds), None)
    assert task.input_names == ["day", "side", "size"]
    assert task.X.shape[1] > 3 and np.isfinite(task.X).all()
    assert task.X[:, 3:].std(axis=0) == pytest.approx(1)
    restored = task.input_scale.restore(task.X)
    np.testing.assert_allclose(restored[:, 0], np.arange(STREAM), atol=1e-9)  # in days
    np.testing.assert_allclose(restored[1:, 2], X[1:STREAM, 0])


def test_names_stay_text_on_the_terminal_and_in_the_picture(tmp_path):
    name = "\x1b[2J<b>&\x9b\uffff"
    data = tmp_path / "\x1b.csv"
    lines = [f"{x},{y}" for (x,), y in zip(X, Y, strict=True)]
    data.write_text("\n".join([f"x{name},y{name}", *lines]), "utf-8")
    status, out, err = run(data, "--plot", tmp_path / "fit.svg", *QUICK)
    assert status == 0
    assert r"y\x1b[2J<b>&\x9b\uffff from 1 input" in out
    assert (out + err).replace("\n", "").isprintable()
    assert ElementTree.parse(tmp_path / "fit.svg").getroot().tag.endswith("svg")
    assert run(data, "--target", "z")[2].rstrip().isprintable()


def test_small_data_is_tuned_prequentially_on_every_row():
    assert tuning.plan(160, 17, None)[:2] == ("prequential", 160)


def test_one_test_row_has_no_smse():
    smse = comparison.score(np.ones(1), np.zeros(1), np.ones(1), 1.0).smse
    assert output._number(smse) is None


@pytest.mark.parametrize("objective", [None, *tuning.OBJECTIVES])
def test_tuning_work_stops_growing_with_the_file(objective):
    assert tuning.plan(10**6, 200, objective) == tuning.plan(10**8, 200, objective)
    assert tuning.plan(10**6, 200, objective).objective == (objective or "projected")


def test_the_package_runs_as_a_module():
    command = [sys.executable, "-m", "jaxgp_online", "compare", "--target", "y"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "give a FILE" in result.stderr
