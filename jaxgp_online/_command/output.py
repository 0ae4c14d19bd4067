"""The comparison as a table for people, or as JSON for programs."""

import json
import math
from typing import Any

import numpy as np

from jaxgp_online._base.text import printable
from jaxgp_online._command.comparison import Run
from jaxgp_online._command.problem import Problem
from jaxgp_online._command.tuning import Plan
from jaxgp_online.kernels import Projected

_HEADINGS = ("method", "tuned", "order", "SMSE", "MAE", "NLPD", "95% coverage", "us/row")


def as_text(problem: Problem, capacity: int, plan: Plan, runs: list[Run]) -> str:
    rows = [_HEADINGS, *map(_cells, runs)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]
    inputs, kind = len(problem.input_names), "" if problem.noisy_test else "noise-free "
    return "\n".join(
        [
            f"{printable(problem.name)}: {printable(problem.target_name)} "
            f"from {inputs} input{'s' * (inputs > 1)}; "
            f"{len(problem.y):,} rows streamed, {len(problem.y_test):,} {kind}held out",
            f"capacity {capacity}; tuned on the {plan.objective} objective "
            f"({plan.steps} steps on {plan.rows:,} rows)",
            "",
            *table,
            "",
            "SMSE: squared error over the test variance. MAE: absolute error, in target units.",
            "NLPD: negative log predictive density. For all three, lower is better.",
        ]
    )


def as_json(problem: Problem, capacity: int, plan: Plan, runs: list[Run]) -> str:
    document = {
        "data": problem.name,
        "inputs": problem.input_names,
        "target": problem.target_name,
        "stream_rows": len(problem.y),
        "test_rows": len(problem.y_test),
        "capacity": capacity,
        "tuning": plan._asdict(),
        "notes": problem.notes,
        "results": [_record(problem, run) for run in runs],
    }
    return json.dumps(document, indent=2, allow_nan=False)


def _cells(run: Run) -> tuple[str, ...]:
    smse, mae, nlpd, coverage = run.scores
    return (
        run.method,
        "yes" if run.tuned else "no",
        str(int(run.state.size)),
        f"{smse:#.3g}" if math.isfinite(smse) else "n/a",
        f"{mae:#.4g}",
        f"{nlpd:.3f}" if abs(nlpd) < 1e4 else f"{nlpd:.3g}",
        f"{coverage:.0%}",
        f"{run.seconds_per_row * 1e6:.1f}",
    )


def _record(problem: Problem, run: Run) -> dict[str, Any]:
    model, unit = run.state.model, problem.target_scale.deviation
    kernel, stretch = model.kernel, np.ones(1)
    if isinstance(kernel, Projected):  # how far each input must move alone to cover a lengthscale
        stretch = np.linalg.norm(kernel.matrix, axis=1)
        kernel = kernel.kernel
    lengthscale = np.asarray(kernel.lengthscale) / stretch * problem.input_scale.deviation
    return {
        "method": run.method,
        "tuned": run.tuned,
        "order": int(run.state.size),
        **{name: _number(value) for name, value in run.scores._asdict().items()},
        "seconds_per_row": run.seconds_per_row,
        "lengthscale": list(map(_number, lengthscale[: len(problem.input_names)])),
        "derived_lengthscale": list(map(_number, lengthscale[len(problem.input_names) :])),
        "alpha": float(kernel.alpha),
        "variance": _number(kernel.variance * unit * unit),
        "noise_variance": _number(model.noise_variance * unit * unit),
    }


def _number(value: Any) -> float | None:
    """JSON has no NaN or infinity."""
    return float(value) if math.isfinite(value) else None
