"""What `learn` takes from a table: which columns, as which kinds, and which rows."""

import argparse
from collections.abc import Collection, Hashable, Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from jaxgp_online._command import model, roles
from jaxgp_online._command.console import note
from jaxgp_online._command.examples import noting_gaps, noting_times, with_target
from jaxgp_online._command.labels import Labels
from jaxgp_online._estimators.base import input_kinds, target_names
from jaxgp_online._tables.notes import TableError
from jaxgp_online._tables.reader import Batch, Column, Reader

_FEW_CLASSES = 10
_WORDS = ("category", "truth")


class Lesson:
    """A surveyed table, read as the `saved` model knows its columns, or else as they look."""

    def __init__(self, reader: Reader, saved: Any, options: argparse.Namespace) -> None:
        self._reader, goes_on = reader, model.has_learnt(saved)
        self._targets = _find_targets(reader, target_names(saved) if goes_on else None, options)
        target = next(iter(self._targets.values()))
        self._is_guess = saved is None and not options.classify and target.kind in _WORDS
        wanted = options.classify if saved is None else is_classifier(saved)
        self.classifies: bool = wanted or self._is_guess
        self.titles = [column.name for column in self._targets.values()]
        if goes_on:
            self._inputs = model.find_inputs(saved, reader, self._targets.values())
            self._kinds = _known_kinds(reader, saved, self._inputs, options.category or ())
            roles.note_unused(reader, {*self._inputs.values(), *self._targets.values()}, note)
        else:
            roles.check_target(reader, target, _target_kinds(self.classifies))
            self._kinds = roles.choose_inputs(reader, target, options.category or (), note)
            self._inputs = {column.name: column for column in self._kinds}
        classes = saved.classes_.tolist() if goes_on and self.classifies else []
        self._labels = Labels(target.name, classes)
        is_text = not isinstance(classes[0], int | float) if classes else target.kind != "number"
        for column in self._targets.values():
            quantity = "duration" if column.kind == "duration" else "number"
            self._kinds[column] = "category" if self.classifies and is_text else quantity

    def check(self) -> int:
        """Read every cell, so that a fault shows before any learning. Gives the rows to learn."""
        targets, rows = self._targets.values(), 0
        batches = noting_gaps(noting_times(self._reader.batches(self._kinds), note), targets, note)
        for batch in with_target(batches, targets):
            self._targets_of(batch, slice(None))
            rows += len(batch.lines)
        if self._is_guess and len(self._labels) > max(rows / 2, _FEW_CLASSES):
            raise TableError(
                f"the target {self.titles[0]!r} holds text ({next(iter(targets)).text_example}) "
                f"with {len(self._labels)} values in {rows} rows; if it is a quantity, write it as "
                "bare numbers, or else pass --classify"
            )
        return rows

    def batches(self) -> Iterator[Batch]:
        return with_target(self._reader.batches(self._kinds), self._targets.values())

    def examples(self, batch: Batch, rows: slice) -> tuple[dict, dict]:
        """X and y, as the estimator takes them."""
        return model.features(self._inputs, batch, rows), self._targets_of(batch, rows)

    def _targets_of(self, batch: Batch, rows: slice) -> dict[Hashable, np.ndarray]:
        y = {name: batch.values[column][rows] for name, column in self._targets.items()}
        if self.classifies:
            return {name: self._labels.read(cells, batch.lines[rows]) for name, cells in y.items()}
        return y


def _target_kinds(classifies: bool) -> list[str]:
    return ["number", "duration", "date", *_WORDS] if classifies else ["number", "duration"]


def _find_targets(
    reader: Reader, known: tuple[Hashable, ...] | None, options: argparse.Namespace
) -> dict[Hashable, Column]:
    if known is None:
        column = roles.find(reader, options.target, "--target")
        return {column.name: column}
    columns = list(roles.match(reader, list(map(str, known))).values())
    if options.target is not None and [roles.find(reader, options.target, "--target")] != columns:
        raise TableError(
            f"the model predicts {roles.listed(list(map(repr, known)))}; leave out --target, or "
            "give a new --model"
        )
    return dict(zip(known, columns, strict=True))


def _known_kinds(
    reader: Reader, saved: Any, inputs: model.Inputs, categories: Collection[str]
) -> dict[Column, str]:
    """The model's kind for each input, or the file's for one that has been missing so far."""
    known = {inputs[name]: kind for name, kind in input_kinds(saved).items()}
    coded = [roles.find(reader, name, "--category") for name in categories]
    for column in coded:
        if known.get(column, "unknown") not in ("category", "unknown"):
            raise TableError(
                f"the model has learnt {column.name!r} as {known[column]}s; leave out --category, "
                "or give a new --model"
            )
    return {
        column: roles.input_kind(column, coded, note) if kind == "unknown" else kind
        for column, kind in known.items()
    }
