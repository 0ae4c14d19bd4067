"""Tables in time order: later rows, one step ahead and shuffled, beside CatBoost and ridge.

later     `fit` the first rows, and predict all the rest.
step      Of the last 2,500 rows, `partial_fit` half, then predict and learn each row in turn.
shuffled  As `later`, once the rows are shuffled.
"""

import argparse
import time
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import common
import numpy as np
import pandas as pd
import release
import rivals
from scipy.stats import gmean
from sklearn.linear_model import RidgeCV

PARTS = ["later", "step", "shuffled"]
# About 85% of each table, up to a row at which the time moves on.
ROWS_TO_FIT = {
    "stocks": 1581,
    "seatbelts": 163,
    "electricity": 7446,
    "housing": 6799,
    "cigarettes": 1150,
    "ridership": 4843,
    "guns": 969,
    "hotels": 6539,
}
STEP_ROWS = 2500
DAYS_IN_YEAR = 365.25


class Table(NamedTuple):
    X: pd.DataFrame  # whose first column is the time
    y: np.ndarray
    cut: int  # the rows before this one are learnt at once


class Score(NamedTuple):
    name: str
    rmse: float
    coverage: float
    costs: list[float]  # ratios and seconds, of which lower is better


def load(options: argparse.Namespace, part: str, name: str) -> Table:
    """That table's rows, in the order and with the cut of that part."""
    if name == "beijing":
        frame = pd.read_csv(common.data_file(options.data, name))
        frame = frame.rename(columns={"pm2.5": "target"}).dropna(subset="target")
    else:
        frame = pd.read_csv(common.data_file(options.data / "dated", name))
    when = frame.columns[0]
    if frame[when].dtype.kind not in "iuf":  # a year stays a number
        frame[when] = pd.to_datetime(frame[when])
    if options.tiny:
        frame = frame[: common.TINY_ROWS]
    cut = ROWS_TO_FIT.get(name)
    if cut is None or options.tiny:
        cut = len(frame) * 85 // 100
    if part == "step":
        frame = frame[-STEP_ROWS:]
        cut = len(frame) // 2
    elif part == "shuffled":
        frame = frame.iloc[np.random.default_rng(0).permutation(len(frame))]
    return Table(frame.drop(columns="target"), frame["target"].to_numpy(float), cut)


def held_out(options: argparse.Namespace, part: str, name: str) -> release.Timing:
    """The seconds of `fit`, and the RMSE and coverage on the other rows."""
    X, y, cut = load(options, part, name)
    regressor = common.regressor(options, random_state=options.seed)
    seconds = common.seconds(lambda: regressor.fit(X[:cut], y[:cut]))
    error = common.rmse(regressor.predict(X[cut:]), y[cut:])
    low, high = regressor.predict_interval(X[cut:])
    covered = (low <= y[cut:]) & (y[cut:] <= high)
    return seconds, error, float(covered.mean())


def in_turn(options: argparse.Namespace, part: str, name: str) -> release.Timing:
    """The seconds of the whole run, and the RMSE and coverage one step ahead."""
    X, y, cut = load(options, part, name)
    regressor = common.regressor(options, random_state=options.seed)
    rows = X[cut:].to_dict("records")
    predictions = []
    start = time.perf_counter()
    regressor.partial_fit(X[:cut], y[:cut])
    for x, target in zip(rows, y[cut:], strict=True):
        predictions.append(regressor.predict_one(x, return_std=True))
        regressor.learn_one(x, target)
    seconds = time.perf_counter() - start
    mean, std = np.transpose(predictions)
    return seconds, common.rmse(mean, y[cut:]), common.coverage(mean, std**2, y[cut:])


TASKS = {"later": held_out, "step": in_turn, "shuffled": held_out}


def with_calendar(X: pd.DataFrame) -> pd.DataFrame:
    """The date as seconds, with its hour, its weekday and its day of the year."""
    when = X.iloc[:, 0]
    if when.dtype.kind != "M":
        return X
    X = X.assign(_hour=when.dt.hour, _weekday=when.dt.day_of_week, _day=when.dt.day_of_year)
    X[when.name] = when.astype("datetime64[s]").astype("int64")
    return X


def ridge_error(table: Table) -> float:
    X, y, cut = table
    X = with_calendar(X)
    if "_day" in X:
        angle = 2 * np.pi * X.pop("_day") / DAYS_IN_YEAR
        X = X.assign(_sine=np.sin(angle), _cosine=np.cos(angle))
        X = X.astype({"_hour": str, "_weekday": str})
    X = pd.get_dummies(X).astype(float)
    spread = X[:cut].std().replace(0, 1)
    X = ((X - X[:cut].mean()) / spread).fillna(0)
    model = RidgeCV().fit(X[:cut], y[:cut])
    return common.rmse(model.predict(X[cut:]), y[cut:])


def catboost_error(options: argparse.Namespace, table: Table) -> float:
    X, y, cut = table
    X = rivals.with_text_filled(with_calendar(X))
    model = rivals.catboost(X, tiny=options.tiny).fit(X[:cut], y[:cut])
    return common.rmse(model.predict(X[cut:]), y[cut:])


def last_value_error(table: Table) -> float:
    """Of repeating the last target in the row's category, which is a second column of text."""
    X, y, cut = table
    targets = pd.Series(y, X.index)
    if X.shape[1] > 1 and X.columns[1] in rivals.text_columns(X):
        targets = targets.groupby(X.iloc[:, 1])
    last = targets.shift().to_numpy()[cut:]
    known = ~np.isnan(last)
    return common.rmse(last[known], y[cut:][known])


def scores(
    options: argparse.Namespace, measure: release.Measure, part: str, catboost: bool
) -> Iterator[Score]:
    for name in options.names:
        (seconds, error, coverage), ratios = measure(part, part, name)
        table = load(options, part, name)
        if part == "step":
            rival = last_value_error(table)
        elif catboost:
            rival = min(ridge_error(table), catboost_error(options, table))
        else:
            rival = ridge_error(table)
        yield Score(name, error, coverage, [error / rival, seconds, *ratios])


def with_summary(scores: Iterable[Score]) -> Iterator[list[Any]]:
    """Each table's row, then their mean and the worst of each column: the lowest coverage."""
    coverages, costs = [], []
    for score in scores:
        coverages.append(score.coverage)
        costs.append(score.costs)
        yield [score.name, score.rmse, f"{score.coverage:.1%}", *score.costs]
    yield ["geometric mean", "", f"{gmean(coverages):.1%}", *gmean(costs)]
    yield ["worst", "", f"{min(coverages):.1%}", *np.max(costs, axis=0)]


def read_options() -> argparse.Namespace:
    parser = common.parser(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--names", nargs="+", choices=[*ROWS_TO_FIT, "beijing"], default=list(ROWS_TO_FIT))
    add("--seed", type=int, default=0, help="the regressor's random_state")
    add("--warm", action="store_true", help="with --release, time a second run, once compiled")
    release.add_option(parser)
    return common.parse(parser, names=["housing"])


def serve() -> None:
    warnings.simplefilter("ignore", UserWarning)
    release.answer_tasks(read_options(), TASKS)


def main() -> None:
    options = read_options()
    common.configure(options)
    catboost = set(options.parts) != {"step"} and rivals.has_catboost()
    rival = "the better of CatBoost's and ridge's" if catboost else "ridge's"
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),
        release.measuring(options, "dated", TASKS) as measure,
    ):
        for part in options.parts:
            over = "over the last value's" if part == "step" else f"over {rival}"
            header = [part, "RMSE", "95% coverage", over, "seconds"]
            header += release.ratio_headings(options)
            common.print_table(header, with_summary(scores(options, measure, part, catboost)))


if __name__ == "__main__":
    main()
