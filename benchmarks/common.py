"""What the benchmarks share: options, data, the C yardstick, timing and tables."""

import argparse
import ctypes
import functools
import multiprocessing
import os
import platform
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

import jaxgp_online as gp

HERE = Path(__file__).resolve().parent
# For kin40k with inputs and target standardised.
KIN40K_LENGTHSCALES = np.array([3.131, 2.998, 1.485, 1.935, 1.682, 1.412, 1.417, 2.057])
KIN40K_VARIANCE = 1.732
KIN40K_NOISE = 0.00908
# Every tiny run has these shapes, so that runs in one process share their compilations.
TINY_CAPACITY, TINY_INPUTS, TINY_ROWS = 30, 2, 300

T = TypeVar("T")


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def standardised(self) -> "Split":
        mean, spread = self.X.mean(0), np.where(np.ptp(self.X, 0) > 0, self.X.std(0), 1)
        X, X_test = ((rows - mean) / spread for rows in (self.X, self.X_test))
        y, y_test = ((rows - self.y.mean()) / self.y.std() for rows in (self.y, self.y_test))
        return Split(X, y, X_test, y_test)


def parser(description: str | None, *, devices: bool = False) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    data = HERE.parents[1] / "shared" / "data"
    options.add_argument("--data", type=Path, default=data, help="the folder of data sets")
    options.add_argument(
        "--tiny", action="store_true", help="a quick check that it runs; the figures mean nothing"
    )
    options.set_defaults(device="cpu", precision="float64")
    if devices:
        options.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
        options.add_argument("--precision", choices=["float32", "float64"], default="float64")
    return options


def parse(parser: argparse.ArgumentParser, **tiny_defaults: Any) -> argparse.Namespace:
    """The options. Under `--tiny`, those that are not given take `tiny_defaults`."""
    if parser.parse_args().tiny:
        parser.set_defaults(**tiny_defaults)
    return parser.parse_args()


def sized(options: argparse.Namespace, full: T, tiny: T) -> T:
    return tiny if options.tiny else full


def capacity(options: argparse.Namespace, full: int) -> int:
    return sized(options, full, TINY_CAPACITY)


def regressor(options: argparse.Namespace, **settings: Any) -> Any:
    return gp.OnlineGPRegressor(**settings | sized(options, {}, {"capacity": TINY_CAPACITY}))


def classifier(options: argparse.Namespace, **settings: Any) -> Any:
    return gp.OnlineGPClassifier(**settings | sized(options, {}, {"capacity": TINY_CAPACITY}))


def isolated(options: argparse.Namespace, function: Callable[..., T], *arguments: Any) -> T:
    """Call `function(options, *arguments)` in a new process, so that its memory is its own."""
    if options.tiny:
        return function(options, *arguments)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, options, *arguments).result()


def configure(options: argparse.Namespace, *, announce: bool = True) -> None:
    """Choose the device and precision, and name them."""
    jax.config.update("jax_enable_x64", options.precision == "float64")
    jax.config.update("jax_platforms", "cuda,cpu" if options.device == "gpu" else "cpu")
    try:
        kind = jax.devices(options.device)[0].device_kind
    except (RuntimeError, AssertionError):
        raise SystemExit("JAX finds no GPU. Install `jax[cuda13]`, or use --device cpu.") from None
    if announce:
        host = f"{platform.machine()}, {os.cpu_count()} cores"
        print(f"Device: {kind} ({host}). Precision: {options.precision}. JAX {jax.__version__}.\n")


def data_file(folder: Path, name: str) -> Path:
    if (path := next(folder.glob(f"{name}.csv*"), None)) is None:
        raise SystemExit(f"{name}.csv or {name}.csv.gz is not in {folder}. Pass --data FOLDER.")
    return path


def cut(options: argparse.Namespace, table: np.ndarray) -> np.ndarray:
    """A table whose last column is the target: all of it, or a corner in a tiny run."""
    return table[:TINY_ROWS, [*range(TINY_INPUTS), -1]] if options.tiny else table


def load(options: argparse.Namespace, name: str) -> Split:
    """The first 90% of the rows as the stream, and the rest as the test set."""
    table = cut(options, np.loadtxt(data_file(options.data, name), delimiter=",", skiprows=1))
    stream, test = np.split(table, [len(table) * 9 // 10])
    return Split(stream[:, :-1], stream[:, -1], test[:, :-1], test[:, -1])


def kin40k_lengthscales(X: Any) -> np.ndarray:
    return KIN40K_LENGTHSCALES[: X.shape[1]]


def kin40k_model(method: Any, capacity: int, X: np.ndarray) -> Any:
    kernel = gp.kernels.RBF(kin40k_lengthscales(X), KIN40K_VARIANCE)
    return method(kernel, KIN40K_NOISE, capacity=capacity)


def smse(mean: Any, y: np.ndarray) -> float:
    return float(np.mean((np.asarray(mean) - y) ** 2) / y.var())


def rmse(mean: Any, y: np.ndarray) -> float:
    return float(np.sqrt(np.mean((np.asarray(mean) - y) ** 2)))


def coverage(mean: Any, variance: Any, y: np.ndarray) -> float:
    return float(np.mean(np.abs(np.asarray(mean) - y) <= 1.96 * np.sqrt(variance)))


def log_density(mean: Any, variance: Any, y: np.ndarray) -> float:
    mean, variance = np.asarray(mean), np.asarray(variance)
    return float(-0.5 * np.mean((mean - y) ** 2 / variance + np.log(2 * np.pi * variance)))


@functools.cache
def _c_library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/sogp_baseline.so"
        flags = ["-O3", "-march=native", "-ffast-math", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, HERE / "sogp_baseline.c", "-o", library, "-lm"], check=True)
        return ctypes.CDLL(library)


def c_baseline(X: np.ndarray, y: np.ndarray, capacity: int) -> Callable[[], np.ndarray]:
    """A call that streams standardised kin40k rows through the C code, giving its predictions."""
    scaled, y = np.ascontiguousarray(X / kin40k_lengthscales(X)), np.ascontiguousarray(y, float)
    library = _c_library()

    def run() -> np.ndarray:
        mean, variance = np.zeros((2, len(y)))
        rows, outputs = ([a.ctypes for a in pair] for pair in ((scaled, y), (mean, variance)))
        values = map(ctypes.c_double, (KIN40K_VARIANCE, KIN40K_NOISE))
        library.sogp(len(y), X.shape[1], capacity, *rows, *values, *outputs)
        return mean

    return run


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def race(calls: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    """Each call's median time. They take turns, so that a noisy machine treats them alike."""
    rounds = [[seconds(call) for call in calls.values()] for _ in range(repeats)]
    return dict(zip(calls, np.median(rounds, axis=0).tolist(), strict=True))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A Markdown table, a row at a time as each is measured."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()
