"""The public names and signatures as plain data, and what would break their callers."""

import dataclasses
import functools
import inspect
import os
import re
import subprocess
import sys

import pandas as pd
import regressor_cases as cases
from oracles import MODELS, stream

import jaxgp_online as gp

MODULES = {"gp": gp, "gp.kernels": gp.kernels, "gp.objectives": gp.objectives, "gp.plot": gp.plot}
_OPERATORS = {"__call__", "__add__", "__mul__", "__radd__", "__rmul__"}
_FROM_SKLEARN = {"get_params", "set_params", "score"}
_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@functools.cache
def instances():
    """An object of each public class. A field may become a property, so a class would not do."""
    k, (X, y) = gp.kernels, stream()
    state, info = gp.update(gp.init(MODELS["sogp"], 2), X, y)
    _, history = gp.fit(MODELS["sogp"], X, y, lambda model, X, y: model.noise_variance, steps=1)
    regressor = cases.quick().fit(pd.DataFrame(cases.X, columns=cases.NAMES), cases.y)
    simple = "Kernel RBF Matern12 Matern32 Matern52 RationalQuadratic Periodic Linear Constant"
    return {name: getattr(k, name)() for name in simple.split()} | {
        "Sum": k.RBF() + k.RBF(),
        "Product": k.RBF() * k.RBF(),
        "SOGP": MODELS["sogp"],
        "POG": MODELS["pog"],
        "ExactGP": MODELS["exact"],
        "Adaptive": gp.Adaptive(MODELS["sogp"]),
        "State": state,
        "Info": info,
        "state.dictionary": state.dictionary,
        "history": history,
        "OnlineGPRegressor": regressor,
        "as_river()": regressor.as_river(),
    }


def parameters(function):
    """Each parameter as "name KIND" or "name KIND default", without its annotation."""

    def spelt(parameter):
        words = [parameter.name, parameter.kind.name]
        if parameter.kind.name.startswith("VAR_"):
            words[0] = "*"  # no caller can use its name
        if (default := parameter.default) is not parameter.empty:
            words.append(default.__name__ if callable(default) else repr(default))
        return " ".join(words)

    return [spelt(each) for each in inspect.signature(function).parameters.values()]


def method_parameters(instance, name):
    method = getattr(type(instance), name)
    return parameters(method)[0 if inspect.ismethod(method) else 1 :]


def breaks(released, current):
    """The ways in which a call that suited the `released` parameters could now go wrong."""

    def positional(listed):
        return [each for each in listed if each.split()[1] in _POSITIONAL]

    found = [f"lost or changed: {each}" for each in released if each not in current]
    if positional(current)[: len(positional(released))] != positional(released):
        found.append(f"positions changed: {positional(current)}")
    required = [each for each in current if len(each.split()) == 2 and each[0] != "*"]
    return found + [f"newly required: {each}" for each in required if each not in released]


def flags():
    """The options of `compare`, each with its choices: [] for any value, and None for no value."""
    command = [sys.executable, "-m", "jaxgp_online", "compare", "--help"]
    text = subprocess.check_output(command, text=True, env=os.environ | {"NO_COLOR": "1"})
    usage = text.split("\n\n")[0]
    found = {}
    for flag, value in re.findall(r"\[(-[-\w]+)(?:\s+([^\]]+))?\]", usage):
        choices = re.fullmatch(r"\{(.*)\}", value)
        found[flag] = choices[1].split(",") if choices else [] if value else None
    return found


def record():
    """What write_released.py keeps. `None` stands for a name that has no signature to hold."""
    modules = {
        label: {name: _exported(getattr(module, name)) for name in module.__all__}
        for label, module in MODULES.items()
    }
    objects = instances()
    return {
        "modules": modules,
        "members": {label: _members(each) for label, each in objects.items()},
        "tuples": {name: each._fields for name, each in objects.items() if isinstance(each, tuple)},
        "river_options": parameters(type(objects["as_river()"])),
        "statuses": {status.name: int(status) for status in gp.Status},
        "flags": flags(),
    }


def _exported(value):
    # Only the verbs build a state, whose constructor takes private parts.
    return parameters(value) if callable(value) and value not in (gp.State, gp.Status) else None


def _members(instance):
    cls = type(instance)
    names = set(getattr(instance, "__dict__", ()))
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    for base in cls.__mro__:
        if base.__module__.startswith("jaxgp_online"):
            names |= set(vars(base))
    if cls is gp.OnlineGPRegressor:  # scikit-learn adds the requests, by rules of its own
        names = {name for name in names if not name.endswith("_request")} | _FROM_SKLEARN
    return {
        name: method_parameters(instance, name) if _is_method(instance, name) else None
        for name in sorted(names)
        if not name.startswith("_") or name in _OPERATORS
    }


def _is_method(instance, name):
    return inspect.isroutine(getattr(type(instance), name, None))
