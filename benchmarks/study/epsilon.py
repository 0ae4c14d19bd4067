"""Section 5.6: POG's error and order against epsilon, constant and diminishing."""

import functools
import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from matplotlib.figure import Figure

import jaxgp_online as gp

from . import results, sinc
from .sinc import METHODS, ROWS

_EPSILONS = (0.4, 0.2, 0.1, 0.03, 0.01, 0.001)
_TRACED_EPSILON = 0.1
_RULES = {name: METHODS[name] for name in ("POG process", "POG newest")} | {"POG default": gp.POG}
_SCHEDULES = {"constant": "-", "diminishing": "--"}
_COLOURS = results.COLOURS | {"POG default": "C5"}


def run(seeds: int) -> results.Result:
    tasks = sinc.tuned_tasks(seeds)
    found = {
        case: sinc.over_seeds(functools.partial(_all_epsilons, *case))(tasks)
        for case in itertools.product(_SCHEDULES, _RULES)
    }
    rows = [
        [epsilon, schedule, *(_cell(found[schedule, name], index) for name in _RULES)]
        for schedule in _SCHEDULES
        for index, epsilon in enumerate(_EPSILONS)
    ]
    table = results.table(["epsilon", "schedule", *_RULES], rows)
    return results.Result({"epsilon": table}, {"epsilon": _figure(found)})


def _all_epsilons(schedule: str, name: str, task: sinc.Task) -> sinc.Outcome:
    def one(first: Array) -> sinc.Outcome:
        epsilon = first if schedule == "constant" else lambda row: first / jnp.sqrt(row)
        # With room for every row, epsilon alone decides the order.
        return sinc.stream(task.values.model(_RULES[name], ROWS, epsilon=epsilon), task)

    return lax.map(one, jnp.array(_EPSILONS))


def _cell(outcome: sinc.Outcome, index: int) -> str:
    order = outcome.info.size[:, index, -1].mean()
    return f"{results.interval(outcome.error[:, index])} ({order:.0f})"


def _figure(found: dict) -> Figure:
    figure, (errors, orders, growth) = results.panels(3)
    for (schedule, name), outcome in found.items():
        style = {"color": _COLOURS[name], "linestyle": _SCHEDULES[schedule]}
        results.band(errors, _EPSILONS, outcome.error, label=f"{name}, {schedule}", **style)
        results.band(orders, _EPSILONS, outcome.info.size[..., -1], **style)
        sizes = outcome.info.size[:, _EPSILONS.index(_TRACED_EPSILON)]
        results.band(growth, np.arange(ROWS) + 1, sizes, **style)
    errors.set(xlabel="epsilon", ylabel="mean absolute error", xscale="log", ylim=(0, None))
    orders.set(xlabel="epsilon", ylabel="final order", xscale="log")
    growth.set(xlabel="rows seen", ylabel=f"order at epsilon {_TRACED_EPSILON}")
    figure.legend(loc="outside lower center", ncols=2, fontsize="small")
    return figure
