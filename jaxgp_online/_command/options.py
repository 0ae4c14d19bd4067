"""The command line's options, and the checks that need no data."""

import argparse
import codecs
import io
import math
from pathlib import Path
from typing import NoReturn

import jaxgp_online as gp
from jaxgp_online._base.parameters import probability
from jaxgp_online._base.text import printable
from jaxgp_online._command import tuning
from jaxgp_online._command.console import PROGRAM, CommandError
from jaxgp_online._storage import atomic
from jaxgp_online._tables.reader import Spelling

# The flags of `learn` that set an estimator's options, by the option's name.
MODEL_FLAGS = {
    "method": "--method",
    "capacity": "--capacity",
    "half_life": "--half-life",
    "robust": "--no-robust",
    "n_neighbors": "--neighbors",
    "reservoir_size": "--reservoir-size",
    "random_state": "--seed",
    "time": "--time",
}
_FILE_HELP = "a table such as a CSV, or - for standard input"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{PROGRAM}: error: {printable(message)} (see `{self.prog} --help`)\n")


def parser() -> argparse.ArgumentParser:
    whole = _Parser(prog=PROGRAM, description="Gaussian processes on a stream.")
    whole.add_argument("--version", action="version", version=gp.__version__)
    commands = whole.add_subparsers(dest="command", required=True)
    summaries = {
        "learn": "learn the rows of a table, in a new model or on from a saved one",
        "predict": "write a CSV line of predictions for each row of a table",
        "compare": "stream data once through POG and SOGP at one model order, and compare them",
        "forecast": "write a CSV line for each of the next steps of the series in a table",
    }
    fills = _learn, _predict, _compare, _forecast
    for (name, summary), fill in zip(summaries.items(), fills, strict=True):
        command = commands.add_parser(name, help=summary, description=summary)
        fill(command)
        _spelling(command)
    return whole


def spelling(options: argparse.Namespace, last_year: int | None = None) -> Spelling:
    return Spelling(options.decimal, options.date_order, options.encoding, last_year)


def check_plot_is_apart(options: argparse.Namespace, *others: Path | str) -> None:
    for other in map(Path, others if options.plot else ()):
        is_link = other.exists() and options.plot.exists() and other.samefile(options.plot)
        if is_link or other.resolve() == options.plot.resolve():
            raise CommandError(f"--plot would overwrite {other}; give it another path")


def _learn(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", metavar="FILE", help=_FILE_HELP)
    add("--model", required=True, type=_model_path, metavar="PATH", help="created if it is absent")
    _roles(command, "the model's, or else the last")
    add("--classify", action="store_true", help="the target's numbers are classes, as text is")
    add(
        "--plot", type=_image_path, metavar="PATH", help="draw the main effects and the calibration"
    )
    group = command.add_argument_group("a new model's options")

    def option(name: str, **details: object) -> None:
        group.add_argument(MODEL_FLAGS[name], dest=name, default=None, **details)  # type: ignore[arg-type]

    option("method", choices=("sogp", "pog"), help="default: sogp")
    option("capacity", type=_allowed_capacity, metavar="N", help="the most points (default: 200)")
    option(
        "half_life",
        type=_half_life,
        metavar="ROWS",
        help="the rows over which old evidence fades by half, or auto (default: auto)",
    )
    option("robust", action="store_false", help="give outlying targets their full weight")
    option(
        "n_neighbors",
        type=lambda text: text if text == "auto" else _whole(text),
        metavar="N",
        help="the nearby rows that refine a prediction; 0 for none (default: auto)",
    )
    option("reservoir_size", type=_count, metavar="N", help="the rows kept (default: 16384)")
    option("time", metavar="COLUMN", help="the rows' time; or auto, rows or none (default: auto)")
    option("random_state", type=_whole, metavar="N", help="for sampling those rows (default: 0)")


def _predict(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", metavar="FILE", help=_FILE_HELP)
    add("--model", required=True, type=Path, metavar="PATH", help="from `learn`")
    add("--quantiles", type=_levels, default=[], metavar="LEVELS", help="such as 0.1,0.9")
    add(
        "--keep",
        action="append",
        default=[],
        metavar="COLUMN",
        help="copy it to the output; may be repeated",
    )
    add("--anomalies", action="store_true", help="score the file's targets: over 3 is 1 in 1,000")


def _compare(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", nargs="?", metavar="FILE", help=f"{_FILE_HELP} (default: the sinc task)")
    _roles(command, "the last")
    add(
        "--capacity",
        type=_allowed_capacity,
        metavar="N",
        help="the most points kept (default: a quarter of the stream, 10 to 200; 17 for sinc)",
    )
    add("--test-rows", type=_count, metavar="N", help="hold out the last N (default: a tenth)")
    add(
        "--objective",
        choices=tuning.OBJECTIVES,
        metavar="NAME",
        help=f"one of {', '.join(tuning.OBJECTIVES)} "
        "(default: prequential for small data, else projected)",
    )
    add("--plot", type=_image_path, metavar="PATH", help="draw the fit or the learning curves")
    add("--json", action="store_true", help="print JSON in place of the table")


def _forecast(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", metavar="FILE", help=_FILE_HELP)
    add("--horizon", required=True, type=_count, metavar="N", help="the steps to forecast")
    add("--time", metavar="COLUMN", help="its name, or number from 1 (default: the first of dates)")
    add("--target", metavar="COLUMN", help="the values (default: the last column of numbers)")
    add(
        "--series",
        action="append",
        default=[],
        metavar="COLUMN",
        help="names each row's series, if there are several; may be repeated",
    )
    add("--future", metavar="FILE", help="a table of the inputs at the steps to forecast")
    add("--holidays", metavar="COUNTRY", help="whose holidays may be events, such as DE or DE-BY")
    add(
        "--absent",
        choices=("missing", "zero"),
        help="what a step with no row means (default: missing)",
    )
    add("--backtest", type=_count, metavar="N", help="score forecasts of the last N horizons")
    add("--jobs", type=_jobs, metavar="N", help="the cores to spread series over; -1 for all")
    add("--model", type=_model_path, metavar="PATH", help="go on from this model, and save it")
    add(
        "--quantiles",
        type=_levels,
        default=(0.025, 0.5, 0.975),
        metavar="LEVELS",
        help="such as 0.1,0.9 (default: 0.025,0.5,0.975)",
    )
    add("--plot", type=_image_path, metavar="PATH", help="draw the forecast, or the backtest")


def _roles(command: argparse.ArgumentParser, default: str) -> None:
    add = command.add_argument
    add("--target", metavar="COLUMN", help=f"its name, or number from 1 (default: {default})")
    add(
        "--category",
        action="append",
        metavar="COLUMN",
        help="an input whose numbers are codes, or are mixed with text; may be repeated",
    )


def _spelling(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("where the file leaves it open").add_argument
    add("--decimal", choices=(".", ","), metavar="MARK", help="the file's decimal mark, . or ,")
    add("--date-order", choices=("dmy", "mdy"), help="how the file writes 01/02/2024")
    add("--encoding", type=_encoding, metavar="NAME", help="the file's, such as cp1250")


def _whole(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(
            f"must be a whole number of at least {least}, not {text!r}"
        )
    return int(text)


def _count(text: str) -> int:
    return _whole(text, 1)


def _jobs(text: str) -> int:
    return -1 if text == "-1" else _count(text)


def _levels(text: str) -> list[float]:
    try:
        return probability("", [float(part) for part in text.split(",")], axes=1).tolist()
    except ValueError:
        message = f"must be numbers between 0 and 1, such as 0.1,0.9, not {text!r}"
        raise argparse.ArgumentTypeError(message) from None


def _half_life(text: str) -> float | str:
    if text == "auto":
        return text
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a positive number of rows or auto, not {text!r}")


def _encoding(text: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), text)  # It refuses codecs that do not give text.
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is no encoding; try cp1250 or gbk") from None
    name = codecs.lookup(text).name
    return "utf-8-sig" if name == "utf-8" else name


def _allowed_capacity(text: str) -> int:
    try:
        return gp.SOGP(gp.kernels.RBF(), capacity=_count(text)).capacity
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _image_path(text: str) -> Path:
    if Path(text).suffix.lower() not in {".png", ".pdf", ".svg", ".jpg", ".jpeg"}:
        raise argparse.ArgumentTypeError(f"{text!r} must end in .png, .pdf, .svg or .jpg")
    return _writable(text)


def _model_path(text: str) -> Path:
    if text == "-":
        raise argparse.ArgumentTypeError("must be the path of a file, not -")
    return _writable(text)


def _writable(text: str) -> Path:
    """Checked at once, so that a slip does not cost the whole run."""
    path = Path(text)
    try:
        existed = path.is_symlink() or path.exists()
        atomic.check_writable(path)
        path.open("ab").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot write {text!r}: {error.strerror}") from None
    return path
