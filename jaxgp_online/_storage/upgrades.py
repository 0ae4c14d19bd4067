"""Bringing a document of any released version up to this one, a version at a time."""

from .records import Node, Rules, rewrite

VERSION = 2


def upgrade(document: Node, version: int) -> Node:
    for old in range(version, VERSION):
        document = rewrite(document, _STEPS[old])
    return document


def _reservoir(inputs: Node, targets: Node, numbers: Node, valid: Node, offered: Node) -> Node:
    rows = {"inputs": inputs, "targets": targets, "numbers": numbers, "valid": valid}
    rows["weights"] = _ones(targets)
    return {"type": "Reservoir", "rows": {"type": "Rows", **rows}, "offered": offered}


def _ones(like: Node) -> Node:
    return like.__array_namespace__().ones_like(like)


def _points_from_1(points: Node) -> Node:
    """Every row was Gaussian, with a weight of 1."""
    y = points["targets"]
    return points | {"weights": _ones(y), "site_targets": y.copy(), "site_weights": _ones(y)}


def _state_from_1(state: Node) -> Node:
    """The tuner moves out of the posterior, and takes in the window."""
    wrapper = state["posterior"]
    if wrapper["type"] != "AdaptivePosterior":
        return state
    points, offered = wrapper["window"]["points"], wrapper["window"]["count"]
    inputs = points["columns"].mT.copy()
    reservoir = _reservoir(inputs, points["targets"], points["rows"], points["mask"], offered)
    tuner = wrapper["tuner"] | {"reservoir": reservoir}
    return state | {"posterior": wrapper["inner"], "tuner": tuner}


def _learner_from_1(learner: Node) -> Node:
    X, y, numbers = (learner["reservoir"][name] for name in ("X", "y", "rows"))
    offered = numbers.dtype.type(learner.pop("count"))
    learner["input_scale"] = learner.pop("spread")
    return learner | {"reservoir": _reservoir(X, y, numbers, numbers >= 0, offered)}


def _learnt_from_1(learnt: Node) -> Node:
    """Inputs and targets are described alike. The feature names were the keys again."""
    del learnt["feature_names"]
    inputs = {"type": "Columns", "width": learnt.pop("num_features"), "labels": learnt.pop("keys")}
    targets = inputs | {"width": len(learnt["outputs"]), "labels": learnt.pop("target_names")}
    return learnt | {"inputs": inputs, "targets": targets}


_STEPS: dict[int, Rules] = {
    1: {
        "Points": _points_from_1,
        "State": _state_from_1,
        "Learner": _learner_from_1,
        "Learnt": _learnt_from_1,
    },
}
