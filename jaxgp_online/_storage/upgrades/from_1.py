"""From version 1 to version 2."""

import numpy as np

from ..records import Node, Rules

_NEWEST_ROWS = 1024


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
    """No newest rows were kept apart, and the inputs were numbers with no gaps."""
    old, offered = learner.pop("reservoir"), np.asarray(learner.pop("count"), np.int64)
    X, y, numbers = old["X"], old["y"], old["rows"]
    ring = (np.zeros((_NEWEST_ROWS, *a.shape[1:]), a.dtype) for a in (X, y, numbers, numbers >= 0))
    kept = {"type": "Kept", "outliers": np.zeros(0, int), "newest": _reservoir(*ring, offered)}  # type: ignore[call-arg]
    kept["sample"] = _reservoir(X, y, numbers, numbers >= 0, offered)
    if (fit := learner["fit"]) is not None:
        X, y, width = X[numbers >= 0], y[numbers >= 0], X.shape[1]
        offset = np.array([fit.pop("offset")])
        fit["baseline"] = {"type": "Baseline", "offset": offset, "scale": np.ones(1)}
        fit["encoding"] = {"type": "Encoding", "kinds": ("number",) * width, "means": X.mean(0)}
        fit["encoding"] |= {"deviation": X.std(0), "costs": np.full(width, y.var() / width)}
    learner["input_scale"] = learner.pop("spread")
    return learner | {"kept": kept}


def _output_from_1(output: Node) -> Node:
    """Every row had a weight of 1."""
    return output | {"pending": np.pad(output["pending"], ((0, 0), (0, 1)), constant_values=1)}


def _learnt_from_1(learnt: Node) -> Node:
    """Inputs and targets are described alike. The feature names were the keys again."""
    del learnt["feature_names"]

    def columns(width: int, labels: Node) -> Node:
        return {"type": "Columns", "width": width, "labels": labels, "kinds": ("number",) * width}

    inputs = columns(learnt.pop("num_features"), learnt.pop("keys"))
    targets = columns(len(learnt["outputs"]), learnt.pop("target_names"))
    warned = ("lost", "changed") if learnt["warned"] else ()
    return learnt | {"inputs": inputs, "targets": targets, "warned": warned}


RULES: Rules = {
    "Points": _points_from_1,
    "State": _state_from_1,
    "Learner": _learner_from_1,
    "Output": _output_from_1,
    "Learnt": _learnt_from_1,
}
