"""`predict`: a CSV line for each row of a table."""

import argparse
import csv
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from jaxgp_online._command import console, model, roles
from jaxgp_online._command.console import CommandError, inert, note
from jaxgp_online._command.examples import noting_gaps
from jaxgp_online._command.options import spelling
from jaxgp_online._estimators.base import are_new, input_kinds, target_names
from jaxgp_online._tables.notes import Lines, TableError
from jaxgp_online._tables.reader import Batch, Column, Reader, open_table


def run(options: argparse.Namespace) -> None:
    estimator = model.load(options.model)
    if not model.has_learnt(estimator):
        raise CommandError(f"{options.model} has learnt no rows; give it some with `learn`")
    if is_classifier(estimator) and (options.quantiles or options.anomalies):
        raise CommandError(
            f"{options.model} is a classifier, and --quantiles and --anomalies are for numbers; "
            "leave them out"
        )
    console.configure_stdout(encoding="utf-8")
    out, names = csv.writer(sys.stdout, lineterminator="\n"), model.input_names(estimator)
    written = spelling(options, model.last_year(estimator))
    with (
        open_table(options.file, written, note, expected=names, every_row=True) as reader,
        console.progress("predicting", shown=not sys.stdout.isatty()) as bar,
    ):
        kept = [roles.find(reader, name, "--keep") for name in options.keep]
        targets = _find_targets(estimator, reader) if options.anomalies else []
        inputs = model.find_inputs(estimator, reader, targets, kept)
        kinds = {inputs[name]: kind for name, kind in input_kinds(estimator).items()}
        titles = [*(column.name for column in kept), *_header(estimator, options)]
        header = [list(map(inert, titles))]  # It waits, so that an error stands alone.
        batches = noting_gaps(reader.batches(kinds | dict.fromkeys(targets, "number")), (), note)
        for batch in _noting_new_categories(batches, estimator, inputs):
            assert batch.texts is not None
            X, y = model.features(inputs, batch), [batch.values[column] for column in targets]
            copies = (map(inert, batch.texts[column]) for column in kept)
            lines = zip(*copies, _predictions(estimator, X, options.quantiles, y), strict=True)
            out.writerows([*header, *([*texts, *numbers] for *texts, numbers in lines)])
            sys.stdout.flush()
            header = []
            bar.update(len(batch.lines))
        out.writerows(header)


def _noting_new_categories(
    batches: Iterator[Batch], estimator: Any, inputs: model.Inputs
) -> Iterator[Batch]:
    """The same batches. A new category is often a known one, misspelt."""
    new = {key: Lines() for key, kind in input_kinds(estimator).items() if kind == "category"}
    for batch in batches:
        for key, lines in new.items():
            lines.add(batch.lines[are_new(estimator, key, batch.values[inputs[key]])].tolist())
        yield batch
    for key, lines in new.items():
        if lines:
            note(f"kept {lines}: {inputs[key].name!r} has a category that the model does not know")


def _find_targets(estimator: Any, reader: Reader) -> list[Column]:
    """By name, or at the end if the model has never seen their names."""
    if (names := target_names(estimator)) is not None:
        return list(roles.match(reader, list(map(str, names))).values())
    count = np.size(estimator.n_samples_seen_)
    if len(reader.columns) < estimator.n_features_in_ + count:
        raise TableError("--anomalies needs the target; add it as the last column")
    note("the model's target has no name, so took the last column for it")
    return reader.columns[-count:]


def _header(estimator: Any, options: argparse.Namespace) -> list[str]:
    if is_classifier(estimator):
        return ["class", *(f"p_{label}" for label in estimator.classes_)]
    parts = ["mean", "std", *(f"q{level}" for level in options.quantiles)]
    parts += ["anomaly"] * options.anomalies
    if (count := np.size(estimator.n_samples_seen_)) == 1:
        return parts
    return [f"{part}_{name}" for name in target_names(estimator) or range(count) for part in parts]


def _predictions(estimator: Any, X: dict, levels: list[float], y: list) -> Iterator[list]:
    if is_classifier(estimator):
        labels = [inert(str(label)) for label in estimator.classes_]
        return ([labels[row.argmax()], *row.tolist()] for row in estimator.predict_proba(X))
    parts = list(estimator.predict(X, return_std=True))
    parts += list(estimator.predict_quantiles(X, levels).swapaxes(0, 1)) if levels else []
    parts += [estimator.anomaly_score(X, np.column_stack(y))] if y else []
    rows = np.stack(parts, axis=-1).reshape(len(parts[0]), -1)
    return iter(np.where(np.isnan(rows), "", rows.astype(object)).tolist())
