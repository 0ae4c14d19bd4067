"""`learn`: a table's rows go into a new model or a saved one, which is replaced at the end."""

import argparse
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier

import jaxgp_online as gp
from jaxgp_online._base.text import printable
from jaxgp_online._command import console, model, roles
from jaxgp_online._command.console import CommandError, note
from jaxgp_online._command.lesson import Lesson
from jaxgp_online._command.options import MODEL_FLAGS, check_plot_is_apart, spelling
from jaxgp_online._command.record import IN_TURN, LEFT_OUT, Errors, Mistakes
from jaxgp_online._estimators.base import fit_in_batches
from jaxgp_online._tables.reader import Reader, open_table

# A row is scored just before it is learnt, since on a time series even a few rows earlier would
# overstate the error. That takes milliseconds, so only a random sample is scored.
_MOST_SCORED = 1000
_TIME_WORDS = ("auto", "rows", "none")
_UNSCORED = 8  # a new model's first rows


def run(options: argparse.Namespace) -> None:
    check_plot_is_apart(options, options.file, options.model)
    version = _version(options.model)
    saved = model.load(options.model) if version else None
    written = spelling(options, model.last_year(saved))
    with open_table(options.file, written, note, expected=model.input_names(saved)) as reader:
        with console.progress("reading") as bar:
            reader.survey(bar.update)
        options.time = _time(reader, options.time)
        if saved is not None:
            _check_unchanged(saved, options)
        lesson = Lesson(reader, saved, options)
        estimator = _new(options, lesson.classifies) if saved is None else saved
        rows, outliers = lesson.check(), _outliers(estimator)
        records = (_learn if model.has_learnt(saved) else _fit)(estimator, lesson, rows)
    if _version(options.model) != version:
        raise CommandError(
            f"another program changed {options.model} meanwhile, so these rows were not saved; "
            "run this again"
        )
    gp.save(options.model, estimator)
    outliers = _outliers(estimator) - outliers
    lines = [
        f"learnt {rows:,} row{'s' * (rows > 1)}; {options.model} has now seen {_seen(estimator):,}",
        *(f"{name}, {record}" for name, record in zip(lesson.titles, records, strict=True)),
    ]
    if outliers > 0:
        lines.append(f"rows set aside as outliers: {outliers:,} (see --no-robust)")
    if lesson.classifies and len(estimator.classes_) == 1:
        note("every row so far has the same class, so the model predicts nothing else")
    print("\n".join(map(printable, lines)), flush=True)
    if options.plot is not None:
        from jaxgp_online._command import effects  # matplotlib is slow to import

        effects.draw(estimator, records[0]).savefig(options.plot, dpi=120)
        console.tell(f"wrote {options.plot}")


def _fit(estimator: Any, lesson: Lesson, rows: int) -> list:
    """A new model takes its rows as a set, and is scored on some that its tuning left out."""
    with console.progress("learning", 3 * rows) as bar:

        def batches() -> Iterator[tuple[dict, dict]]:
            for batch in lesson.batches():
                yield lesson.examples(batch, slice(None))
                bar.update(len(batch.lines))

        y, predictions = fit_in_batches(estimator, batches)
    record: Any = (Mistakes if lesson.classifies else Errors)(LEFT_OUT)
    if rows > _UNSCORED:
        record.add(y, *predictions)
    return [record]


def _learn(estimator: Any, lesson: Lesson, rows: int) -> list:
    records: list = [(Mistakes if lesson.classifies else Errors)(IN_TURN) for _ in lesson.titles]
    scored, done = _sample(max(_UNSCORED - _seen(estimator), 0), rows), 0
    with console.progress("learning", rows) as bar:
        for batch in lesson.batches():
            count = len(batch.lines)
            starts = {row - done for row in scored if done <= row < done + count}
            for start, stop in pairwise(sorted({0, *starts, count})):
                if start in starts:
                    _score(estimator, *lesson.examples(batch, slice(start, start + 1)), records)
                estimator.partial_fit(*lesson.examples(batch, slice(start, stop)))
                bar.update(stop - start)
            done += count
    return records


def _sample(first: int, rows: int) -> list[int]:
    count = max(rows - first, 0)
    chosen = np.random.default_rng(0).choice(count, min(count, _MOST_SCORED), replace=False)
    return (first + chosen).tolist()


def _score(estimator: Any, X: dict, y: dict, records: list) -> None:
    targets = list(y.values())
    if is_classifier(estimator):
        records[0].add(targets[0], estimator.classes_, estimator.predict_proba(X))
        return
    means, stds = (part.reshape(len(part), -1).T for part in estimator.predict(X, return_std=True))
    for record, *parts in zip(records, targets, means, stds, strict=True):
        record.add(*parts)


def _seen(estimator: Any) -> int:
    return int(np.max(estimator.n_samples_seen_)) if model.has_learnt(estimator) else 0


def _outliers(estimator: Any) -> int:
    counts = model.has_learnt(estimator) and not is_classifier(estimator)
    return int(np.sum(estimator.n_outliers_)) if counts else 0


def _time(reader: Reader, given: str | None) -> str | None:
    """The name of the column that --time gives, or one of its own words."""
    if given is None or (given in _TIME_WORDS and given not in [c.name for c in reader.columns]):
        return given
    return roles.find(reader, given, "--time").name


def _given(options: argparse.Namespace) -> dict[str, Any]:
    given = {name: value for name in MODEL_FLAGS if (value := getattr(options, name)) is not None}
    return given | ({"time": None} if options.time == "none" else {})


def _new(options: argparse.Namespace, classifies: bool) -> Any:
    if classifies and options.robust is not None:
        raise CommandError("--no-robust is for regression, but this target has classes; omit it")
    return (gp.OnlineGPClassifier if classifies else gp.OnlineGPRegressor)(**_given(options))


def _check_unchanged(saved: Any, options: argparse.Namespace) -> None:
    """The same command may be run again, but a model keeps the options that it was made with."""
    remedy = "or give a new --model"
    if options.classify and not is_classifier(saved):
        raise CommandError(f"{options.model} is a regressor; leave out --classify, {remedy}")
    for name, value in _given(options).items():
        if (used := saved.get_params().get(name)) != value:
            raise CommandError(
                f"{options.model} was made with {name}={used!r}; leave out {MODEL_FLAGS[name]}, "
                f"{remedy}"
            )


def _version(path: Path) -> tuple[int, int] | None:
    """What changes when the file is saved, or None if there is no file."""
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_mtime_ns
