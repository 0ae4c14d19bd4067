"""The shell's `learn` and `predict`, run in this process on the regressor tests' shapes."""

import contextlib
import csv
import io
import os
import re
import shutil
import sys

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache
from regressor_cases import CAPACITY, X_TEST, X, error, fitted, moments, regressor, truth, y

import jaxgp_online as gp
from jaxgp_online._command import cache, console, learn, predict
from jaxgp_online._command.main import main
from jaxgp_online._command.record import IN_TURN, Errors, Mistakes
from jaxgp_online._estimators.base import input_kinds
from jaxgp_online._tables import reader

SMALL = "--capacity", CAPACITY
NEW = {"depth": X_TEST[:, 0], "speed": X_TEST[:, 1]}
LABELS = np.where(truth(X) > 3, "=1+1", "low\x1b[0m")


def run(*arguments, out=None, err=None):
    """The exit status, stdout and stderr, starting from JAX's default precision."""
    out, err = out or io.StringIO(), err or io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), jax.enable_x64(False):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    return status, *(part.getvalue() if hasattr(part, "getvalue") else "" for part in (out, err))


def table(columns, rows=slice(None), separator=","):
    cells = zip(*(np.asarray(values)[rows].tolist() for values in columns.values()), strict=True)
    return "".join(separator.join(map(str, row)) + "\n" for row in (columns, *cells))


def learnt(content, *options, model="m.gp"):
    with open("rows.csv", "w", encoding="utf-8") as file:
        file.write(content)
    status, out, err = run("learn", "rows.csv", "--model", model, *options)
    assert status == 0, err
    return out


def predicted(content, model="m.gp"):
    """The header and the rows, with the table given on standard input."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
        status, out, err = run("predict", "-", "--model", model)
    assert status == 0, err
    header, *rows = csv.reader(io.StringIO(out))
    return header, np.array(rows)


def numbers(content, model="m.gp"):
    return predicted(content, model)[1].astype(float).T


DATA = {"depth": X[:, 0], "speed": X[:, 1], "y": y}


@pytest.fixture(scope="module", autouse=True)
def few_scored_rows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learn, "_MOST_SCORED", 12)
        yield


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("learnt")):
        return folder / "m.gp", learnt(table(DATA), *SMALL)


@pytest.fixture(autouse=True)
def saved(made, tmp_path, monkeypatch):
    """Each test runs in a folder of its own, with a copy of the model."""
    monkeypatch.chdir(tmp_path)
    return tmp_path / shutil.copy(made[0], "m.gp")


def test_predictions_are_the_estimators():
    header, rows = predicted(table(NEW))
    expected = moments(fitted())
    assert header == ["mean", "std"]
    np.testing.assert_allclose(rows.astype(float).T, expected, rtol=1e-7)
    assert error(expected[0]) < 0.1


def test_the_summary_scores_each_row_just_before_it_is_learnt(made):
    assert "learnt 150 rows; m.gp has now seen 150" in made[1]
    assert "y, on 150 rows predicted as if left out" in made[1]
    estimator, shifted, forecasts = gp.load("m.gp"), y[:12] + 0.2, []
    for (depth, speed), target in zip(X, shifted, strict=False):
        forecasts.append(estimator.predict_one({"depth": depth, "speed": speed}, return_std=True))
        estimator.learn_one({"depth": depth, "speed": speed}, target)
    mean, std = np.transpose(forecasts)
    misses, out = np.abs(shifted - mean), learnt(table({**DATA, "y": shifted}, slice(12)))
    assert "y, on 12 rows predicted just before learning" in out
    assert f"RMSE {np.sqrt(np.mean(misses**2)):.4g}, MAE {misses.mean():.4g}" in out
    assert f"interval {np.mean(misses < 1.96 * std):.1%}" in out


def test_a_file_of_many_chunks_is_learnt_whole(monkeypatch):
    monkeypatch.setattr(reader, "_CHUNK_ROWS", 16)
    assert "on 150 rows" in learnt(table(DATA), *SMALL, model="sample.gp")
    np.testing.assert_allclose(numbers(table(NEW), "sample.gp"), numbers(table(NEW)), rtol=1e-7)


def test_a_later_file_goes_on_as_partial_fit_does():
    learnt(table(DATA, slice(75)), *SMALL, model="halves.gp")
    rest = {"Y": y, "note": ["a"] * 150, " SPEED": X[:, 1], "depth": X[:, 0]}
    out = learnt(table(rest, slice(75, None), ";").replace(".", ","), *SMALL, model="halves.gp")
    assert "learnt 75 rows; halves.gp has now seen 150" in out
    expected = moments(regressor().fit(X[:75], y[:75]).partial_fit(X[75:], y[75:]))
    np.testing.assert_allclose(numbers(table(NEW), "halves.gp"), expected, rtol=1e-7)


def test_each_row_gets_a_line_whatever_it_lacks():
    mean, std = numbers("speed,id,depth\n0.01,a,550\n,b,550\nNA,NA,NA\n0.01,c,550\n")
    assert len(mean) == 4
    assert mean[0] == pytest.approx(mean[3])
    assert std[0] < min(std[1:3])


def test_columns_keep_the_kind_that_the_model_knows():
    learnt("code,late,y\n3,,1\n4,,2\n", *SMALL, "--category", "code", model="k.gp")
    learnt("code,late,y\n5,12:30,1\n6,,2\n", model="k.gp")
    assert input_kinds(gp.load("k.gp")) == {"code": "category", "late": "duration"}
    assert len(predicted("code,late\n5more,\n", "k.gp")[1]) == 1


def test_a_model_from_arrays_takes_the_columns_in_order():
    gp.save("arrays.gp", fitted())
    np.testing.assert_allclose(numbers(table(NEW), "arrays.gp"), moments(fitted()), rtol=1e-7)
    assert "now seen 152" in learnt(table(DATA, slice(2)), model="arrays.gp")


def test_a_file_with_no_header_may_leave_out_its_first_column_as_the_target():
    content = table({"y": y, **DATA}, slice(20)).partition("\n")[2]
    learnt(content, *SMALL, "--target", 1, model="bare.gp")
    without = re.sub(r"(?m)^[^,]*,", "", content)
    np.testing.assert_array_equal(numbers(without, "bare.gp"), numbers(content, "bare.gp"))


def test_several_targets_each_get_a_mean_and_a_deviation():
    inputs = {"depth": X[:20, 0], "speed": X[:20, 1]}
    gp.save("two.gp", regressor().partial_fit(inputs, {"y": y[:20], "z": -y[:20]}))
    assert "z, on 8 rows" in learnt(table({"z": -y, **DATA}, slice(20, 28)), model="two.gp")
    header, rows = predicted(table(NEW), "two.gp")
    assert header == ["mean_y", "std_y", "mean_z", "std_z"]
    np.testing.assert_allclose(rows[:, 0].astype(float), -rows[:, 2].astype(float), rtol=1e-3)


def test_a_text_target_is_classified_and_its_labels_stay_text():
    out = learnt(table({**DATA, "y": LABELS}), *SMALL, model="c.gp")
    header, rows = predicted(table(NEW), "c.gp")
    assert "error rate" in out
    assert header == ["class", "p_=1+1", r"p_low\x1b[0m"]
    assert set(rows[:, 0]) == {"'=1+1", r"low\x1b[0m"}
    assert np.mean((rows[:, 0] == "'=1+1") == (truth(X_TEST) > 3)) > 0.85
    np.testing.assert_allclose(rows[:, 1:].astype(float), gp.load("c.gp").predict_proba(NEW))


@pytest.mark.parametrize(
    ("first", "second", "classes"),
    [
        (["10", "-1"], ["2.0", "10.0"], [-1, 2, 10]),
        (["true", "no"], ["TRUE", "3"], ["3", "no", "true"]),
    ],
)
def test_a_class_may_come_late_or_be_spelt_anew(first, second, classes):
    for labels in (first, second):
        learnt(table({**DATA, "y": labels}, slice(2)), *SMALL, "--classify", model="c.gp")
    assert gp.load("c.gp").classes_.tolist() == classes


def test_options_reach_the_estimator(monkeypatch):
    monkeypatch.setattr(learn, "_fit", lambda *_: [Errors(IN_TURN)])
    flags = "--method pog --half-life 50 --no-robust --neighbors 0 --reservoir-size 999 --seed 3"
    learnt(table(DATA), *SMALL, *flags.split(), model="o.gp")
    options = {"half_life": 50, "robust": False, "n_neighbors": 0, "reservoir_size": 999}
    expected = regressor(method="pog", random_state=3, **options)
    assert gp.load("o.gp").get_params() == expected.get_params()


FILES = {
    "good": table(DATA),
    "late": table(DATA) + "oops,1,1\n",
    "lacking": "depth,y\n1,2\n",
    "blank": "depth,speed,y\n1,2,\n",
    "units": table({**DATA, "y": [f"{value} kg" for value in y]}, slice(30)),
    "many": table({"x": range(2000), "y": range(1, 4000, 2)}),
}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("learn late --model m.gp", "line 152, column 'depth'"),
        ("learn lacking --model m.gp", "needs the column 'speed'"),
        ("learn blank --model m.gp", "nothing to learn"),
        ("learn absent --model m.gp", "No such file"),
        ("learn good --model m.gp --capacity 31", "made with capacity=30"),
        ("learn good --model m.gp --classify", "is a regressor"),
        ("learn good --model m.gp --target depth", "the model predicts 'y'"),
        ("learn good --model m.gp --category depth", "has learnt 'depth' as numbers"),
        ("learn good --model good", "good"),
        ("learn good --model absent/new.gp", "cannot write"),
        ("learn good --model new.gp --classify", "is no class"),
        ("learn good --model new.gp --half-life 0", "positive number"),
        ("learn good --model new.gp --encoding zip", "is no encoding"),
        ("learn units --model new.gp", "write it as bare numbers"),
        ("learn many --model new.gp --classify", "passes the limit"),
        ("predict lacking --model m.gp", "needs the column 'speed'"),
        ("predict late --model m.gp", "line 152, column 'depth'"),
        ("predict good --model new.gp", "make one with `learn`"),
    ],
)
def test_a_mistake_is_named_before_any_learning(saved, monkeypatch, arguments, cause):
    for name, content in FILES.items():
        (saved.parent / name).write_text(content)
    before = {path: path.read_bytes() for path in saved.parent.iterdir()}
    monkeypatch.delattr(learn, "_learn")
    monkeypatch.delattr(learn, "_fit")
    status, out, err = run(*arguments.split())
    assert (status in (1, 2), out) == (True, "")
    assert cause in err.splitlines()[-1]
    assert {path: path.read_bytes() for path in saved.parent.iterdir()} == before


@pytest.mark.parametrize("event", ["interrupt", "another writer"])
def test_a_run_that_cannot_end_leaves_the_model_as_it_was(saved, monkeypatch, event):
    before, partial_fit = saved.read_bytes(), gp.OnlineGPRegressor.partial_fit

    def disturbed(*arguments):
        partial_fit(*arguments)
        if event == "interrupt":
            raise KeyboardInterrupt
        os.replace(shutil.copy(saved, "other.gp"), saved)

    monkeypatch.setattr(gp.OnlineGPRegressor, "partial_fit", disturbed)
    (saved.parent / "rows.csv").write_text(table(DATA, slice(4)))
    status, _, err = run("learn", "rows.csv", "--model", saved)
    assert status == (130 if event == "interrupt" else 1)
    assert ("interrupted" if event == "interrupt" else "not saved") in err
    assert saved.read_bytes() == before


@pytest.mark.parametrize("command", ["learn", "predict"])
def test_a_closed_pipe_ends_the_command_quietly(saved, command):
    (saved.parent / "rows.csv").write_text(table(DATA, slice(4)))
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:  # Closing it would fail, had it been left as it was.
        assert run(command, "rows.csv", "--model", saved, out=pipe) == (141, "", "")
    assert gp.load(saved).n_samples_seen_ == 150 + 4 * (command == "learn")


def test_progress_shows_on_a_terminal_alone(saved):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    (saved.parent / "rows.csv").write_text(table(DATA, slice(4)))
    assert "learning" in run("learn", "rows.csv", "--model", saved, err=Terminal())[2]
    assert run("learn", "rows.csv", "--model", saved)[2] == ""


@pytest.mark.parametrize(
    ("label", "cell"),
    [
        *[(label, f"'{label}") for label in ("=A1", "+A1", "-1+A1", "@SUM(A1)")],
        *[(label, label) for label in ("-1", "+", "a=b", "Zürich")],
        ("\t=A1", r"\t=A1"),
    ],
)
def test_no_label_is_a_formula(label, cell):
    assert console.inert(label) == cell


def test_records_add_up_over_steps():
    errors, mistakes, targets = (
        Errors(IN_TURN),
        Mistakes(IN_TURN),
        1e9 + np.array([1, 3, np.nan, 5]),
    )
    for rows in (slice(1), slice(1, None)):
        errors.add(targets[rows], np.full(4, 1e9 + 2)[rows], np.ones(4)[rows])
        labels = np.array(["a", "a", "a", "b"], object)[rows]
        mistakes.add(labels, np.array(["a", "b"]), np.tile([0.4, 0.6], (len(labels), 1)))
    assert "RMSE 1.915, MAE 1.667, SMSE 1.37, coverage of the 95% interval 66.7%" in str(errors)
    assert "75.0% (always the commonest class: 25.0%), log loss 0.815" in str(mistakes)


def test_compiled_programs_are_kept_in_a_folder_of_the_users_own(tmp_path, monkeypatch):
    class Config(dict):
        values = property(lambda self: self)
        update = dict.__setitem__

    settings = Config(jax_compilation_cache_dir=None, jax_enable_compilation_cache=True)
    with monkeypatch.context() as patch:
        patch.setattr(jax, "config", settings)
        patch.setattr(os, "environ", {})
        patch.setattr(cache.platformdirs, "user_cache_path", lambda name: tmp_path / name)
        cache.enable()
    assert settings["jax_compilation_cache_dir"] == str(tmp_path / "jaxgp-online")
    assert settings["jax_persistent_cache_min_compile_time_secs"] == 0
    assert os.name == "nt" or (tmp_path / "jaxgp-online").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("damage", ["cut short", "no time of use"])
def test_the_cache_recovers_from_a_damaged_entry_and_says_so(tmp_path, monkeypatch, damage):
    def compiling(size):
        """What the command says on stderr, if its work is to compile one small program."""
        monkeypatch.setattr(predict, "run", lambda _: jax.jit(lambda x: x + 1)(np.ones(size)))
        return run("predict", "-", "--model", "m.gp")[2]

    settings = {
        name: jax.config.values[name] for name in ("jax_compilation_cache_dir", *cache._SETTINGS)
    }
    try:
        jax.config.update("jax_compilation_cache_dir", str(folder := tmp_path / "cache"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()
        assert compiling(1) == ""
        (entry,) = folder.glob("*-cache")
        if damage == "cut short":
            entry.write_bytes(entry.read_bytes()[:50])
        else:
            next(folder.glob("*-atime")).unlink()
        size = 1 if damage == "cut short" else 2
        said = compiling(size)
        # Newer releases of JAX need no time of use, and then there is nothing to mend or to say.
        is_unharmed = said == "" and len([*folder.glob("*-cache")]) == 2
        assert "persistent compilation cache" in said or is_unharmed
        assert compiling(size) == ""
        assert [entry.stat().st_size > 50 for entry in folder.glob("*-cache")] == [True] * size
    finally:
        for name, value in settings.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()


def test_a_read_only_model_is_not_replaced(saved):
    before = saved.read_bytes()
    saved.chmod(0o444)
    (saved.parent / "rows.csv").write_text(table(DATA, slice(4)))
    status, _, err = run("learn", "rows.csv", "--model", saved)
    assert (status, "read-only" in err) == (2, True)
    with pytest.raises(PermissionError, match="read-only"):
        gp.save(saved, regressor())
    assert saved.read_bytes() == before
