"""Documents, and the names that classes and fields have in them.

A document is a tree of nodes: dicts with a "type", tuples, and anything else as a leaf. Its names
are a lasting promise. If an attribute is renamed, map its old name to it here. If one is added
with a default, older documents get that. Any other change needs a step in `upgrades`.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .. import kernels, likelihoods, means
from .._base.parameters import Parameterised
from .._base.rows import Rows
from .._methods import POG, SOGP, ExactGP, Points, State, StateSpaceGP
from .._methods.sogp.posterior import WeightPosterior
from .._methods.statespace import Belief, Filtered
from .._methods.subset import ExactPosterior
from .._tuning.adaptive import Adaptive
from .._tuning.proposal import Tuner
from .._tuning.reservoir import Reservoir

Node = Any
Rules = Mapping[str, Callable[[Node], Any]]


class Record(NamedTuple):
    """A class, and for each field's name in a document, the attribute that holds it."""

    cls: Any
    attributes: Mapping[str, str]

    @classmethod
    def of(cls, described: type, names: str, /, **renamed: str) -> "Record":
        return cls(described, {name: name for name in names.split()} | renamed)

    def build(self, node: Node) -> object:
        values = {self.attributes[name]: node[name] for name in node.keys() - {"type"}}
        if not issubclass(self.cls, Parameterised):
            return self.cls(**values)
        module = object.__new__(self.cls)  # a constructor would round the logs, and refuse a batch
        module.__setstate__(values)
        return module


def describe(value: Any, records: Mapping[str, Record]) -> Node:
    """`value` as a document. Objects of classes that have no record are its leaves."""
    if type(value) in (tuple, list):
        return tuple(describe(item, records) for item in value)
    if type(value) is dict:
        return {"type": "dict", "items": {k: describe(v, records) for k, v in value.items()}}
    for kind, (cls, attributes) in records.items():
        if type(value) is cls:
            parts = {name: describe(getattr(value, a), records) for name, a in attributes.items()}
            return {"type": kind, **parts}
    return value


def build(document: Node, records: Mapping[str, Record]) -> Any:
    """The inverse of `describe`. It makes only the classes in `records`."""
    rules: dict[str, Callable] = {kind: record.build for kind, record in records.items()}
    rules["dict"] = lambda node: node["items"]
    return rewrite(document, {}, lambda node: rules[node["type"]](node))


def rewrite(node: Node, rules: Rules, otherwise: Callable[[Node], Any] = dict) -> Any:
    """Replace each node by the rule for its type, from the leaves up."""
    if type(node) in (tuple, list):
        return tuple(rewrite(item, rules, otherwise) for item in node)
    if type(node) is not dict:
        return node
    parts = {}
    for name, part in node.items():
        if name in ("items", "values"):  # their keys are the user's, and may be "type"
            parts[name] = {key: rewrite(item, rules, otherwise) for key, item in part.items()}
        else:
            parts[name] = part if name == "options" else rewrite(part, rules, otherwise)
    return rules.get(node["type"], otherwise)(parts)


_RADIAL = "active_dims log_variance log_lengthscale"
_METHOD = "kernel log_noise_variance half_life capacity mean likelihood"

KERNELS = {
    "RBF": Record.of(kernels.RBF, _RADIAL),
    "Matern12": Record.of(kernels.Matern12, _RADIAL),
    "Matern32": Record.of(kernels.Matern32, _RADIAL),
    "Matern52": Record.of(kernels.Matern52, _RADIAL),
    "RationalQuadratic": Record.of(kernels.RationalQuadratic, f"{_RADIAL} log_alpha"),
    "Periodic": Record.of(kernels.Periodic, f"{_RADIAL} log_period"),
    "Linear": Record.of(kernels.Linear, "active_dims log_variance origin"),
    "Constant": Record.of(kernels.Constant, "active_dims log_variance"),
    "Coregion": Record.of(kernels.Coregion, "active_dims mixing log_variance"),
    "Projected": Record.of(kernels.Projected, "active_dims kernel matrix"),
    "Sum": Record.of(kernels.Sum, "active_dims left right"),
    "Product": Record.of(kernels.Product, "active_dims left right"),
}

STATES = KERNELS | {
    "ConstantMean": Record.of(means.Constant, "value"),
    "LinearMean": Record.of(means.Linear, "weights bias"),
    "StudentT": Record.of(likelihoods.StudentT, "degrees"),
    "Bernoulli": Record.of(likelihoods.Bernoulli, ""),
    "Poisson": Record.of(likelihoods.Poisson, ""),
    "SOGP": Record.of(
        SOGP, f"{_METHOD} novelty_tol admission cheap_updates log_gradient_noise_variance"
    ),
    "POG": Record.of(
        POG,
        f"{_METHOD} distance budget max_removals",
        epsilon="_epsilon",
        epsilon_schedule="_schedule",
    ),
    "ExactGP": Record.of(ExactGP, _METHOD),
    "Adaptive": Record.of(Adaptive, "model learning_rate optimizer every fixed"),
    "State": Record.of(State, "model num_seen", posterior="_posterior", tuner="_tuner"),
    "Points": Record.of(
        Points, "columns targets weights site_targets site_weights mask", rows="numbers"
    ),
    "WeightPosterior": Record.of(
        WeightPosterior, "points weights whitener root", spread="variance_bound"
    ),
    "SubsetPosterior": Record.of(ExactPosterior, "points weights whitener precision noise edits"),
    "StateSpaceGP": Record.of(
        StateSpaceGP, "space sites " + _METHOD.replace("capacity", "harmonics"), waves="_waves"
    ),
    "Filtered": Record.of(Filtered, "points belief"),
    "Belief": Record.of(Belief, "covariance", states="mean"),
    "Tuner": Record.of(Tuner, "reservoir optimizer_state centre last"),
    "Reservoir": Record.of(Reservoir, "rows offered"),
    "Rows": Record.of(Rows, "inputs targets weights numbers valid"),
}
