"""`compare`: from its options to its table and picture."""

import argparse
import sys

from jaxgp_online._command import comparison, output, problem, tuning
from jaxgp_online._command.console import CommandError, note, tell
from jaxgp_online._command.options import check_plot_is_apart, spelling
from jaxgp_online._command.problem import Problem
from jaxgp_online._command.table import read_table


def run(options: argparse.Namespace) -> None:
    task = _read_problem(options)
    capacity, notes = _capacity(options, len(task.y))
    task.notes.extend(notes)
    for line in task.notes:
        note(line)
    plan = tuning.plan(len(task.y), capacity, options.objective)
    runs = comparison.compare(task, capacity, plan, progress=sys.stderr.isatty())
    render = output.as_json if options.json else output.as_text
    print(render(task, capacity, plan, runs), flush=True)
    if options.plot is not None:
        from jaxgp_online._command import figure  # matplotlib is slow to import

        figure.draw(task, runs).savefig(options.plot, dpi=120)
        tell(f"wrote {options.plot}")


def _read_problem(options: argparse.Namespace) -> Problem:
    if options.file is None:
        for name in ("target", "decimal", "date_order", "encoding", "category"):
            if getattr(options, name) is not None:
                raise CommandError(f"--{name.replace('_', '-')} describes a file; give a FILE")
        return problem.sinc_task(options.test_rows)
    check_plot_is_apart(options, options.file)
    table = read_table(options.file, spelling(options), options.target, options.category or ())
    return problem.from_table(options.file, table, options.test_rows)


def _capacity(options: argparse.Namespace, rows: int) -> tuple[int, list[str]]:
    if options.capacity is None:
        is_sinc = options.file is None
        return problem.SINC_CAPACITY if is_sinc else comparison.default_capacity(rows), []
    if options.capacity > rows:
        return rows, [f"lowered the capacity to {rows}, the number of streamed rows"]
    return options.capacity, []
