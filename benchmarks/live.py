"""Live streams: time as an input, drift, real series, and the cost of one row from Python."""

import argparse
import csv
import gzip
import resource
import time
from collections.abc import Iterator
from typing import Any

import common
import jax
import numpy as np
import pandas as pd
import rivals
from sklearn.linear_model import Ridge

import jaxgp_online as gp

NOISE, SETTLING_ROWS, WEEK = 0.1, 100, 168
RAW_STREAMS = ["beijing", "lags", "bike", "routine"]
BIKE_INPUTS = "season yr mnth hr holiday weekday workingday weathersit temp atemp hum windspeed"


def one_step_ahead(regressor: Any, X: Any, y: np.ndarray) -> np.ndarray:
    """Each row's mean and deviation, predicted before it is learnt."""
    predictions = []
    for x, target in zip(X, y, strict=True):
        predictions.append(regressor.predict_one(x, return_std=True))
        regressor.learn_one(x, target)
    return np.transpose(predictions)


def squared_errors(
    options: argparse.Namespace, X: np.ndarray, raw: np.ndarray, y: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    settings = {
        "capacity": common.capacity(options, 100),
        "half_life": common.sized(options, 200, 20),
    }
    for method in (gp.SOGP, gp.POG):
        state = gp.init(method(gp.kernels.RBF(), NOISE**2, **settings), X.shape[1])
        yield method.__name__, (np.asarray(gp.update(state, X, y)[1].mean) - y) ** 2
    mean, _ = one_step_ahead(gp.OnlineGPRegressor(**settings), raw, y)
    yield "regressor", (mean - y) ** 2


def drift(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    if not options.tiny:  # one input would compile everything again
        time_as_input(options, rng)
    sign_flip(options, rng)


def time_as_input(options: argparse.Namespace, rng: np.random.Generator) -> None:
    t = 0.05 * np.arange(20_000)[:, None]
    y = np.sin(t[:, 0]) + NOISE * rng.normal(size=len(t))
    errors = squared_errors(options, t, 1.7e9 + 60 * t, y)
    header = ["sin(t)", "error of the last 2,000 rows, over the noise variance"]
    common.print_table(header, ([name, e[-2000:].mean() / NOISE**2] for name, e in errors))


def sign_flip(options: argparse.Namespace, rng: np.random.Generator) -> None:
    flip = common.sized(options, 5000, 500)
    early, late, end = (flip * percent // 100 for percent in (80, 132, 142))
    X, sign = rng.uniform(-2, 2, (2 * flip, 2)), np.repeat([1, -1], flip)
    y = sign * np.sin(X[:, 0]) * np.cos(X[:, 1]) + NOISE * rng.normal(size=len(X))
    errors = squared_errors(options, X, X, y)
    header = [
        f"sign flip at row {flip:,}",
        f"error of rows {early:,} to {flip:,}",
        f"of rows {late:,} to {end:,}",
    ]
    common.print_table(
        header, ([name, e[early:flip].mean(), e[late:end].mean()] for name, e in errors)
    )


def real_streams(options: argparse.Namespace) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    laser = np.loadtxt(common.data_file(options.data, "santafe"), skiprows=1)
    lagged = np.lib.stride_tricks.sliding_window_view(laser, 11)
    with gzip.open(common.data_file(options.data, "bike_hourly"), "rt") as file:
        columns = [*BIKE_INPUTS.split(), "cnt"]
        bike = np.array([[row[name] for name in columns] for row in csv.DictReader(file)], float)
    tables = {"santafe": common.cut(options, lagged), "bike": common.cut(options, bike)}
    return {name: (table[:, :-1], table[:, -1]) for name, table in tables.items()}


def rmse(mean: np.ndarray, y: np.ndarray) -> float:
    return float(np.sqrt(np.mean((mean - y) ** 2)))


def series(options: argparse.Namespace) -> None:
    def row(name: str, regressor: Any, X: np.ndarray, y: np.ndarray, last: int) -> list[Any]:
        mean, std = one_step_ahead(regressor, X, y)[:, -last:]
        return [name, rmse(mean, y[-last:]), f"{common.coverage(mean, std**2, y[-last:]):.1%}"]

    def rows() -> Iterator[list[Any]]:
        if not options.tiny:  # another kernel would compile everything again
            co2 = np.loadtxt(common.data_file(options.data, "co2"), delimiter=",", skiprows=1)
            kernel = gp.kernels.RBF(20.0, 1000.0) + gp.kernels.Periodic(1.0, 4.0, 1.0)
            regressor = gp.OnlineGPRegressor(kernel=kernel)
            yield row("co2, last 400", regressor, co2[:, :1], co2[:, 1], 400)
        for name, (X, y) in real_streams(options).items():
            yield row(name, common.regressor(options), X, y, len(y))

    common.print_table(["stream", "one-step RMSE", "95% coverage"], rows())


def raw_series(options: argparse.Namespace) -> None:
    """Frames as they come, with a timestamp for an input."""

    def error(frame: pd.DataFrame, y: np.ndarray) -> float:
        mean = one_step_ahead(common.regressor(options), frame.to_dict("records"), y)[0]
        return float(np.nanmean((mean - y)[SETTLING_ROWS:] ** 2) ** 0.5)

    def rows() -> Iterator[list[Any]]:
        if "beijing" in options.streams:
            air = pd.read_csv(common.data_file(options.data, "beijing"))
            y = air.pop(air.columns[-1])
            last = np.nanmean((y - y.ffill().shift())[SETTLING_ROWS:] ** 2) ** 0.5
            yield ["beijing", error(air, y.to_numpy()), "the last value", float(last)]
        if "lags" in options.streams:
            air = pd.read_csv(common.data_file(options.data, "beijing")).select_dtypes("number")
            lags = {f"lag {lag}": air.iloc[:, -1].shift(lag) for lag in (1, 2, 3)}
            table = pd.concat([pd.DataFrame(lags), air], axis=1).dropna().to_numpy()
            (X, y), (X_test, y_test) = ((a[:, :-1], a[:, -1]) for a in np.split(table, [2000]))
            ours, ridge = (
                m.fit(X, y).predict(X_test) for m in (common.regressor(options), Ridge())
            )
            yield ["beijing with lags, frozen", rmse(ours, y_test), "ridge", rmse(ridge, y_test)]
        if "bike" in options.streams:
            bike = pd.read_csv(common.data_file(options.data, "bike_hourly"))
            when = pd.to_datetime(bike["dteday"]) + pd.to_timedelta(bike["hr"], unit="h")
            frame = bike[BIKE_INPUTS.split()[-5:]].assign(when=when)
            ours, rival = (
                error(each, bike["cnt"].to_numpy(float))
                for each in (frame, bike[BIKE_INPUTS.split()])
            )
            yield ["bike, a timestamp and the weather", ours, "with the calendar", rival]
        if "routine" in options.streams:
            bike = pd.read_csv(common.data_file(options.data, "bike_hourly"))[: 9 * WEEK]
            when = pd.to_datetime(bike["dteday"]) + pd.to_timedelta(bike["hr"], unit="h")
            X, y = when.to_frame("when"), bike["cnt"].to_numpy(float)
            models = (common.regressor(options, half_life=each) for each in ("auto", None))
            forecasts = (m.partial_fit(X[:-WEEK], y[:-WEEK]).predict(X[-WEEK:]) for m in models)
            ours, rival = (rmse(each, y[-WEEK:]) for each in forecasts)
            yield ["bike's ninth week, from the time alone", ours, "half_life=None", rival]

    common.print_table(["stream", "RMSE", "rival", "its RMSE"], rows())


def deadlines(options: argparse.Namespace) -> None:
    """sarcos at 100 rows a second, with tuning in the background."""
    table = np.loadtxt(common.data_file(options.data, "sarcos"), delimiter=",", skiprows=1)
    X, Y = np.split(table[: common.sized(options, None, common.TINY_ROWS)], [-7], axis=1)
    X = X[:, : common.sized(options, None, common.TINY_INPUTS)]
    ridge = _recursive_ridge(X, Y)

    def row(count: int) -> list[Any]:
        y = Y if count > 1 else Y[:, 0]
        regressor = common.regressor(options, shared=True, retune="background")
        regressor.learn_one(X[0], y[0])
        regressor.warm_up()
        means, times = np.zeros_like(y), np.zeros(len(y))
        for index in range(1, len(y)):
            start = time.perf_counter()
            means[index] = regressor.predict_one(X[index])
            regressor.learn_one(X[index], y[index])
            times[index] = time.perf_counter() - start
            time.sleep(max(common.sized(options, 0.01, 0) - times[index], 0))
        regressor.set_params(retune=False).tune()  # so that no worker runs into the next turn
        ours, theirs = (
            np.mean(
                ((each.reshape(len(y), -1)[:, :count] - Y[:, :count]) ** 2 / Y[:, :count].var(0))[
                    1:
                ]
            )
            for each in (means, ridge)
        )
        return [
            count,
            *(1e3 * np.quantile(times[1:], [0.5, 0.99, 1])).tolist(),
            ours,
            ours / theirs,
        ]

    header = [
        "targets",
        "median, ms",
        "99th percentile",
        "longest",
        "SMSE",
        "over recursive ridge's",
    ]
    common.print_table(header, map(row, (1, 7)))


def _recursive_ridge(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    X = np.column_stack([X, np.ones(len(X))])
    gram, sums, means = np.eye(X.shape[1]), np.zeros((X.shape[1], Y.shape[1])), np.zeros_like(Y)
    for index, (x, y) in enumerate(zip(X, Y, strict=True)):
        means[index] = np.linalg.solve(gram, x) @ sums
        gram, sums = gram + np.outer(x, x), sums + np.outer(x, y)
    return means


def river(options: argparse.Namespace) -> None:
    streams = real_streams(options).items()
    rows = (
        [name, *(rmse(rivals.prequential(r, X, y), y) for r in rivals.RIVER)]
        for name, (X, y) in streams
    )
    common.print_table(["one-step RMSE", *rivals.RIVER], rows)


def latency(options: argparse.Namespace) -> None:
    data, compilations = common.load(options, "kin40k").standardised(), []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compilations.append(1) if "backend_compile" in event else None
    )
    capacity = common.capacity(options, 100)
    yardstick = common.c_baseline(data.X, data.y, capacity)

    def row(retune: bool, calls: int) -> list[Any]:
        regressor = gp.OnlineGPRegressor(capacity=capacity).fit(data.X[:4096], data.y[:4096])
        regressor.set_params(retune=retune).predict_one(data.X[0])
        times, c_times, marks = np.zeros(calls), [], []
        for call in range(calls):
            if call % (calls // 10) == 0:
                c_times.append(common.seconds(yardstick) / len(data.y))
                marks.append(
                    (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, len(compilations))
                )
            index, start = (4096 + call) % len(data.y), time.perf_counter()
            regressor.predict_one(data.X[index])
            regressor.learn_one(data.X[index], data.y[index])
            times[call] = time.perf_counter() - start
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / marks[1][0] - 1
        median, rare, longest = np.quantile(times, [0.5, 0.99, 1])
        figures = [
            round(1e6 * median),
            median / np.median(c_times),
            round(1e6 * rare),
            round(1e3 * longest),
        ]
        return [retune, f"{calls:,}", *figures, f"{memory:.1%}", len(compilations) - marks[1][1]]

    header = ["retune", "calls", "median, µs", "in rows of C", "99th percentile, µs", "longest, ms"]
    growth = ["memory growth", "new compilations"]
    cases = [
        (False, common.sized(options, 200_000, 400)),
        (True, common.sized(options, 20_000, 400)),
    ]
    common.print_table(header + growth, (row(*case) for case in cases))


def main() -> None:
    parts = {part.__name__: part for part in (drift, series, raw_series, deadlines, river, latency)}
    parser = common.parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--streams", nargs="+", choices=RAW_STREAMS, default=RAW_STREAMS)
    options = common.parse(parser)
    common.configure(options)
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
