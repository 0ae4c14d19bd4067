"""`predict`: a CSV line for each row of a table."""

import argparse
import csv
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from jaxgp_online._command import console, model
from jaxgp_online._command.console import CommandError, inert, note
from jaxgp_online._command.examples import noting_gaps
from jaxgp_online._command.options import spelling
from jaxgp_online._estimators.base import are_new, input_kinds, target_names
from jaxgp_online._tables.notes import Lines
from jaxgp_online._tables.reader import Batch, open_table


def run(options: argparse.Namespace) -> None:
    estimator = model.load(options.model)
    if not model.has_learnt(estimator):
        raise CommandError(f"{options.model} has learnt no rows; give it some with `learn`")
    console.configure_stdout(encoding="utf-8")
    out, names = csv.writer(sys.stdout, lineterminator="\n"), model.input_names(estimator)
    written = spelling(options, model.last_year(estimator))
    with (
        open_table(options.file, written, note, expected=names, every_row=True) as reader,
        console.progress("predicting", shown=not sys.stdout.isatty()) as bar,
    ):
        inputs = model.find_inputs(estimator, reader)
        kinds = {inputs[name]: kind for name, kind in input_kinds(estimator).items()}
        header = [list(map(inert, _header(estimator)))]  # It waits, so that an error stands alone.
        batches = noting_gaps(reader.batches(kinds), (), note)
        for batch in _noting_new_categories(batches, estimator, inputs):
            out.writerows([*header, *_predictions(estimator, model.features(inputs, batch))])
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


def _header(estimator: Any) -> list[str]:
    if is_classifier(estimator):
        return ["class", *(f"p_{label}" for label in estimator.classes_)]
    if (count := np.size(estimator.n_samples_seen_)) == 1:
        return ["mean", "std"]
    names = target_names(estimator) or range(count)
    return [f"{moment}_{name}" for name in names for moment in ("mean", "std")]


def _predictions(estimator: Any, X: dict) -> Iterator[list]:
    if is_classifier(estimator):
        labels = [inert(str(label)) for label in estimator.classes_]
        return ([labels[row.argmax()], *row.tolist()] for row in estimator.predict_proba(X))
    moments = np.stack(estimator.predict(X, return_std=True), axis=-1)
    return iter(moments.reshape(len(moments), -1).tolist())
