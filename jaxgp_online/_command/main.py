"""The command line: its options, its exit status and its errors."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import jax

import jaxgp_online as gp
from jaxgp_online._command import comparison, output, problem, tuning
from jaxgp_online._command.problem import Problem, ProblemError
from jaxgp_online._tables.cells import TableError
from jaxgp_online._tables.table import read_table

_PROGRAM = "jaxgp-online"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{_PROGRAM}: error: {message} (see `{self.prog} --help`)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        with jax.enable_x64():
            _compare(options)
    except (TableError, ProblemError, OSError) as error:
        print(f"{_PROGRAM}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{_PROGRAM}: interrupted", file=sys.stderr)
        return 130
    return 0


def _compare(options: argparse.Namespace) -> None:
    task = _read_problem(options)
    capacity, notes = _capacity(options, len(task.y))
    task.notes.extend(notes)
    for note in task.notes:
        print(f"note: {note}", file=sys.stderr)
    plan = tuning.plan(len(task.y), capacity, options.objective)
    runs = comparison.compare(task, capacity, plan, progress=sys.stderr.isatty())
    render = output.as_json if options.json else output.as_text
    print(render(task, capacity, plan, runs), flush=True)
    if options.plot is not None:
        from jaxgp_online._command import figure  # matplotlib is slow to import

        figure.draw(task, runs).savefig(options.plot, dpi=120)
        print(f"wrote {options.plot}", file=sys.stderr)


def _read_problem(options: argparse.Namespace) -> Problem:
    if options.file is None:
        for name in ("target", "decimal", "date_order"):
            if getattr(options, name) is not None:
                raise ProblemError(f"--{name.replace('_', '-')} describes a file; give a FILE")
        return problem.sinc_task(options.test_rows)
    if options.plot and options.plot.exists() and options.plot.samefile(options.file):
        raise ProblemError(f"--plot would overwrite {options.file}; give it another path")
    day_first = None if options.date_order is None else options.date_order == "dmy"
    table = read_table(options.file, options.target, decimal=options.decimal, day_first=day_first)
    return problem.from_table(options.file, table, options.test_rows)


def _capacity(options: argparse.Namespace, rows: int) -> tuple[int, list[str]]:
    if options.capacity is None:
        is_sinc = options.file is None
        return problem.SINC_CAPACITY if is_sinc else comparison.default_capacity(rows), []
    if options.capacity > rows:
        return rows, [f"lowered the capacity to {rows}, the number of streamed rows"]
    return options.capacity, []


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=_PROGRAM, description="Gaussian-process regression on a stream.")
    parser.add_argument("--version", action="version", version=gp.__version__)
    summary = "stream data once through POG and SOGP at one model order, and compare them"
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("compare", help=summary, description=summary).add_argument
    add("file", nargs="?", metavar="FILE", help="a table such as a CSV (default: the sinc task)")
    add("--target", metavar="COLUMN", help="its name, or number from 1 (default: the last)")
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
    add("--decimal", choices=(".", ","), metavar="MARK", help="the file's decimal mark, . or ,")
    add("--date-order", choices=("dmy", "mdy"), help="how the file writes 01/02/2024")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def _allowed_capacity(text: str) -> int:
    try:
        return gp.SOGP(gp.kernels.RBF(), capacity=_count(text)).capacity
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _image_path(text: str) -> Path:
    """Checked at once, so that a slip does not cost the whole run."""
    path = Path(text)
    if path.suffix.lower() not in {".png", ".pdf", ".svg", ".jpg", ".jpeg"}:
        raise argparse.ArgumentTypeError(f"{text!r} must end in .png, .pdf, .svg or .jpg")
    try:
        existed = path.is_symlink() or path.exists()
        path.open("ab").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot write {text!r}: {error.strerror}") from None
    return path
