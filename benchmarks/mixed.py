"""Everyday tables of numbers and text beside CatBoost, and labels that come in runs.

tables  `fit` the first 80% of a shuffled table (90% of phoneme), and predict the rest.
elec    Predict each row's label before learning it. The error is the share that is wrong.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from typing import Any

import common
import numpy as np
import pandas as pd
import release
import rivals
from sklearn.metrics import log_loss

PARTS = ["tables", "elec"]
NUMERIC = ["ames", "saratoga", "diamonds"]
LABELLED = ["credit", "attrition", "loans", "churn", "phoneme"]
UNSCORED_ROWS = 500  # at the start of elec


def read(options: argparse.Namespace, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    folder = options.data if name in ("phoneme", "elec") else options.data / "mixed"
    rows = common.sized(options, None, common.TINY_ROWS)
    frame = pd.read_csv(common.data_file(folder, name), nrows=rows)
    return frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()


def fit_and_score(model: Any, name: str, X: pd.DataFrame, y: np.ndarray) -> release.Timing:
    """The seconds of `fit`, and the squared error or log loss on the other rows."""
    cut = len(y) * 9 // 10 if name == "phoneme" else len(y) * 4 // 5
    seconds = common.seconds(lambda: model.fit(X[:cut], y[:cut]))
    if name in NUMERIC:
        return seconds, common.rmse(model.predict(X[cut:]), y[cut:]) ** 2
    probabilities = model.predict_proba(X[cut:])
    return seconds, float(log_loss(y[cut:], probabilities, labels=model.classes_))


def held_out(options: argparse.Namespace, name: str) -> release.Timing:
    new = common.regressor if name in NUMERIC else common.classifier
    model = new(options, random_state=options.seed)
    return fit_and_score(model, name, *read(options, name))


def in_turn(options: argparse.Namespace) -> release.Timing:
    """The seconds of the whole run, and the share of the scored rows that it gets wrong."""
    X, y = read(options, "elec")
    classifier = common.classifier(options, random_state=options.seed)
    rows = X.to_dict("records")
    wrong = []
    start = time.perf_counter()
    for x, label in zip(rows, y, strict=True):
        wrong.append(classifier.predict_one(x) != label)
        classifier.learn_one(x, label)
    seconds = time.perf_counter() - start
    unscored = common.sized(options, UNSCORED_ROWS, common.TINY_ROWS // 3)
    return seconds, float(np.mean(wrong[unscored:]))


TASKS = {"tables": held_out, "elec": in_turn}


def catboost_loss(options: argparse.Namespace, name: str) -> float:
    X, y = read(options, name)
    X = rivals.with_text_filled(X)
    model = rivals.catboost(X, labels=name in LABELLED, tiny=options.tiny)
    _, loss = fit_and_score(model, name, X, y)
    return loss


def table_rows(
    options: argparse.Namespace, measure: release.Measure, catboost: bool
) -> Iterator[list[Any]]:
    for name in options.names:
        (seconds, loss), ratios = measure("tables", name)
        kind = "squared error" if name in NUMERIC else "log loss"
        over_catboost = [f"{loss / catboost_loss(options, name):.3f}"] if catboost else []
        yield [name, kind, loss, *over_catboost, seconds, *ratios]


def print_tables(options: argparse.Namespace, measure: release.Measure) -> None:
    catboost = rivals.has_catboost()
    over_catboost = ["over CatBoost's"] if catboost else []
    header = ["table", "loss", "value", *over_catboost, "seconds", *release.ratio_headings(options)]
    common.print_table(header, table_rows(options, measure, catboost))


def print_elec(options: argparse.Namespace, measure: release.Measure) -> None:
    (seconds, wrong), ratios = measure("elec")
    header = ["stream", "accuracy", "seconds", *release.ratio_headings(options)]
    common.print_table(header, [["elec", 1 - wrong, seconds, *ratios]])


def read_options() -> argparse.Namespace:
    parser = common.parser(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--names", nargs="+", choices=NUMERIC + LABELLED, default=NUMERIC + LABELLED)
    add("--seed", type=int, default=0, help="the estimators' random_state")
    add("--warm", action="store_true", help="with --release, time a second run, once compiled")
    release.add_option(parser)
    return common.parse(parser, names=["saratoga", "credit"])


def serve() -> None:
    warnings.simplefilter("ignore", UserWarning)
    release.answer_tasks(read_options(), TASKS)


def main() -> None:
    options = read_options()
    common.configure(options)
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),
        release.measuring(options, "mixed", TASKS) as measure,
    ):
        for part in options.parts:
            {"tables": print_tables, "elec": print_elec}[part](options, measure)


if __name__ == "__main__":
    main()
