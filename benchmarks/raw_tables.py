"""Tables as they come, with text, dates, gaps and labels, beside scikit-learn's boosting."""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import common
import numpy as np
import pandas as pd
import rivals
from river import datasets
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import KFold, cross_val_predict

import jaxgp_online as gp

MISSING_SHARE = 0.1
LABELLED = ["phoneme", "Bananas", "Phishing", "digits", "rare"]


def cars(options: argparse.Namespace) -> Iterator[list[Any]]:
    frame = pd.read_csv(common.data_file(options.data, "cars"), header=None, na_values="?")
    frame = frame.sample(frac=1, random_state=0).add_prefix("column ")
    y = frame.pop(frame.columns[-1]).to_numpy(float)
    text = dict.fromkeys(frame.select_dtypes(exclude="number"), "category")
    pairs = (common.regressor(options), frame), (rivals.boosting(len(y)), frame.astype(text))
    yield [
        "cars, 5 folds",
        *(common.smse(cross_val_predict(m, X, y, cv=KFold()), y) for m, X in pairs),
        "",
    ]


def gaps(options: argparse.Namespace) -> Iterator[list[Any]]:
    data, rng = common.load(options, "powerplant"), np.random.default_rng(0)
    X, X_test = (np.where(rng.random(a.shape) < MISSING_SHARE, np.nan, a) for a in data[::2])
    mean, std = common.regressor(options).fit(X, data.y).predict(X_test, return_std=True)
    boosted = rivals.boosting(len(X)).fit(X, data.y).predict(X_test)
    errors = (common.smse(each, data.y_test) for each in (mean, boosted))
    yield ["powerplant, 10% missing", *errors, f"{common.coverage(mean, std**2, data.y_test):.1%}"]


def labelled(options: argparse.Namespace, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled rows and their labels, which count from 0."""
    if name == "phoneme":  # which is shuffled already
        table = np.loadtxt(common.data_file(options.data, name), delimiter=",", skiprows=1)
        return common.cut(options, table)[:, :-1], common.cut(options, table)[:, -1].astype(int)
    if name == "digits":
        table = np.column_stack(load_digits(return_X_y=True))
    elif name == "rare":  # one class has 2% of the rows
        made = make_classification(20_000, 12, n_informative=5, weights=[0.98], random_state=0)
        table = np.column_stack(made)
    else:
        table = np.array([[*x.values(), y] for x, y in getattr(datasets, name)()], float)
    table = common.cut(options, np.random.default_rng(0).permutation(table))
    return table[:, :-1], table[:, -1].astype(int)


def log_loss(probabilities: Any) -> float:
    """Of the true classes. One that has not appeared yet costs all contenders the same."""
    return float(-np.mean(np.log(np.maximum(probabilities, 1e-6))))


def classifier(options: argparse.Namespace) -> Any:
    return gp.OnlineGPClassifier(capacity=common.capacity(options, 200))


def held_out(options: argparse.Namespace) -> Iterator[list[Any]]:
    for name in options.names:
        (X, y), losses = labelled(options, name), []
        cut = len(y) * 9 // 10 if name == "phoneme" else len(y) * 4 // 5
        for model in (classifier(options), rivals.boosting(cut, labels=True)):
            probabilities = model.fit(X[:cut], y[:cut]).predict_proba(X[cut:])
            losses.append(log_loss(probabilities[np.arange(len(y) - cut), y[cut:]]))
        yield [name, *losses]


def in_turn(options: argparse.Namespace) -> Iterator[list[Any]]:
    for name in options.names:
        (X, y), losses = labelled(options, name), []
        for model in (
            classifier(options).as_river(),
            *(new() for new in rivals.CLASSIFIERS.values()),
        ):
            probabilities = []
            for row, label in zip(X.tolist(), y.tolist(), strict=True):
                x = dict(enumerate(row))
                probabilities.append(model.predict_proba_one(x).get(label, 0))
                model.learn_one(x, label)
            losses.append(log_loss(probabilities))
        yield [name, *losses]


PARTS = {
    "cars": (cars, ["table", "SMSE", "boosting's", "95% coverage"]),
    "gaps": (gaps, ["table", "SMSE", "boosting's", "95% coverage"]),
    "held-out": (held_out, ["labels", "test log loss", "boosting's"]),
    "in-turn": (in_turn, ["labels", "log loss before learning", *rivals.CLASSIFIERS]),
}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--names", nargs="+", choices=LABELLED, default=LABELLED)
    options = common.parse(parser, parts=list(PARTS)[1:], names=LABELLED[:1])
    common.configure(options)
    for measure, header in map(PARTS.__getitem__, options.parts):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            common.print_table(header, measure(options))


if __name__ == "__main__":
    main()
