"""The names that a state's classes and fields have in a file.

These are a lasting promise. If an attribute is renamed, map its old name to it here. If one is
added, give it a default for the files that lack it, and raise `archive.VERSION`.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from .. import kernels
from .._adaptive import Adaptive, _AdaptivePosterior
from .._methods.exact import ExactGP
from .._methods.pog import POG
from .._methods.sogp import SOGP
from .._methods.subset import SubsetPosterior
from .._methods.weights import WeightPosterior
from .._state import Points, State
from .._tuner import Tuner
from .._window import Window


class Record(NamedTuple):
    """A class, and for each field's name in a file, the attribute that holds it."""

    cls: Any
    attributes: Mapping[str, str]

    @classmethod
    def of(cls, described: type, names: str, /, **renamed: str) -> "Record":
        return cls(described, {name: name for name in names.split()} | renamed)

    def fields(self, instance: Any) -> dict[str, Any]:
        held = getattr(self.cls, "_fields", None) or [f.name for f in dataclasses.fields(self.cls)]
        if unnamed := set(held) - set(self.attributes.values()):
            raise NotImplementedError(f"The format has no name for {unnamed} of {self.cls}.")
        return {name: getattr(instance, attribute) for name, attribute in self.attributes.items()}

    def build(self, fields: Mapping[str, Any]) -> Any:
        values = {attribute: fields[name] for name, attribute in self.attributes.items()}
        if issubclass(self.cls, tuple):
            return self.cls(**values)
        # As JAX rebuilds a module. A constructor would round the logs, and refuse a batch.
        module = object.__new__(self.cls)
        for attribute, value in values.items():
            object.__setattr__(module, attribute, value)
        return module


_RADIAL = "active_dims log_variance log_lengthscale"
_METHOD = "kernel log_noise_variance half_life capacity"

KERNELS = {
    "RBF": Record.of(kernels.RBF, _RADIAL),
    "Matern12": Record.of(kernels.Matern12, _RADIAL),
    "Matern32": Record.of(kernels.Matern32, _RADIAL),
    "Matern52": Record.of(kernels.Matern52, _RADIAL),
    "RationalQuadratic": Record.of(kernels.RationalQuadratic, f"{_RADIAL} log_alpha"),
    "Periodic": Record.of(kernels.Periodic, f"{_RADIAL} log_period"),
    "Linear": Record.of(kernels.Linear, "active_dims log_variance origin"),
    "Constant": Record.of(kernels.Constant, "active_dims log_variance"),
    "Sum": Record.of(kernels.Sum, "active_dims left right"),
    "Product": Record.of(kernels.Product, "active_dims left right"),
}

STATES = KERNELS | {
    "SOGP": Record.of(SOGP, f"{_METHOD} novelty_tol admission cheap_updates"),
    "POG": Record.of(
        POG,
        f"{_METHOD} distance budget max_removals",
        epsilon="_epsilon",
        epsilon_schedule="_schedule",
    ),
    "ExactGP": Record.of(ExactGP, _METHOD),
    "Adaptive": Record.of(Adaptive, "model learning_rate optimizer every fixed"),
    "State": Record.of(State, "model num_seen", posterior="_posterior"),
    "Points": Record.of(Points, "columns targets rows mask"),
    "WeightPosterior": Record.of(WeightPosterior, "points weights whitener root spread"),
    "SubsetPosterior": Record.of(SubsetPosterior, "points weights whitener precision noise edits"),
    "AdaptivePosterior": Record.of(_AdaptivePosterior, "inner window tuner"),
    "Window": Record.of(Window, "points count"),
    "Tuner": Record.of(Tuner, "optimizer_state centre last"),
}

# The fields that may hold the user's code, and the argument of `load` that gives it again.
CODE_FIELDS = {
    ("POG", "epsilon_schedule"): "epsilon",
    ("Adaptive", "learning_rate"): "learning_rate",
    ("Adaptive", "optimizer"): "optimizer",
}
