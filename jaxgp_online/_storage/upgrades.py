"""Bringing a document of any released version up to this one, a version at a time."""

import numpy as np

from .records import Node, Rules, rewrite

VERSION = 3
_NEWEST_ROWS = 1024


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


def _table(values: np.ndarray) -> Node:
    return {"type": "Table", "rows": values}


def _kept_from_2(kept: Node) -> Node:
    """The sample and the newest rows become one table, with each run of equal rows as one row."""
    seen = int(kept["newest"]["offered"])

    def table(rows: Node) -> np.ndarray:
        parts = [rows[name] for name in ("inputs", "targets", "weights", "numbers")]
        return np.column_stack(parts)[rows["valid"]]

    sample, newest = table(kept["sample"]["rows"]), table(kept["newest"]["rows"])
    rows = np.concatenate([sample[sample[:, -1] < newest[:, -1].min(initial=seen)], newest])
    rows = rows[np.argsort(rows[:, -1])]
    values, before = rows[:, :-2], np.r_[np.full_like(rows[:1, :-2], np.inf), rows[:-1, :-2]]
    starts = ~((values == before) | (np.isnan(values) & np.isnan(before))).all(axis=1)
    rows, weights = rows[starts], np.bincount(np.cumsum(starts) - 1, rows[:, -2])
    rows[:, -2] = weights
    # The sample had drawn the lowest lots, in effect.
    lots = rows[:, -1] * (5**0.5 - 1) / 2 % 1
    lots *= np.where(np.isin(rows[:, -1], newest[:, -1]), 1, len(sample) / max(seen, 1))
    rows = np.column_stack([rows, ~np.isin(rows[:, -1], kept["outliers"]), lots])
    return {
        "type": "Kept",
        "table": _table(rows),
        "width": kept["newest"]["rows"]["inputs"].shape[1],
        "seen": seen,
    }


def _calibration_from_2(scores: np.ndarray) -> np.ndarray:
    """With neighbours, it was not saved but worked out from their squared scores."""

    def suiting(scores: np.ndarray) -> np.ndarray:
        factor = np.maximum(scores.mean(axis=0), 1e-3)
        for _ in range(12):
            factor = np.maximum(np.minimum(scores, 12 * factor).mean(axis=0), 1e-3)
        return np.maximum(factor, np.quantile(scores, 0.95, axis=0) / 1.96**2)

    if len(scores := scores[~np.isnan(scores[:, 0])]) < 32:
        return suiting(scores) if len(scores) else np.ones(1)
    failing = np.quantile(scores[-32:], 0.75, axis=0) > 4 * 1.32 * suiting(scores)
    return np.where(failing, suiting(scores[-32:]), suiting(scores))


def _output_from_2(output: Node) -> Node:
    """The learner is the output, and its fit holds all that a tuning chose."""
    old = output["learner"]
    kept, fit, correction, fence = (old.get(k) for k in ("kept", "fit", "correction", "fence"))
    seen, targets = kept.pop("seen"), output["pending"].shape[1] - kept["width"] - 1
    new = {"type": "Output", "kept": kept, "seen": seen, "pending": output["pending"]}
    new |= {"counts": np.full(targets, seen + old.get("forgotten", 0))}
    new |= {"outliers": old.get("outlier_count", 0)}
    new |= {"schedule": {"type": "Schedule", "tuned_at": old["tuned_at"]}}
    if fit is None:
        return new
    scale, calibration = fit["baseline"]["scale"], old["monitor"]["calibration"]
    if correction is not None:
        origin = np.r_[fit["encoding"]["means"], seen]
        correction["metric"] = {
            "type": "Metric",
            "origin": origin,
            "rates": correction.pop("rates"),
        }
        calibration = _calibration_from_2(old["scores"])
    if fence is not None:  # a gross target was far from the median, and now from its prediction
        low, high = (np.split(fence[name], [-targets]) for name in ("low", "high"))
        reach = np.minimum(fence["reach"] * scale, (high[1] - low[1]) / 2)
        fence |= {
            "low": low[0],
            "high": high[0],
            "reach": np.array([reach, reach]),
            "spread": reach / 2,
        }
    is_labels = fit["baseline"].get("classes") is not None
    tracker = {
        "type": "Tracker",
        "calibration": np.ones(len(scale)) * (1 if is_labels else calibration),
    }
    tracker |= {"scored": _table(np.zeros((0, 3 * len(scale)))), "errors": _table(np.zeros((0, 1)))}
    tracker["shape"] = {"type": "Shape", "rows": 0, "extent": np.outer([-1, 1], scale * np.inf)}
    new |= {"posterior": {"type": "Posterior", "state": fit.pop("state")}, "tracker": tracker}
    fit |= {"correction": correction, "link": old.get("link"), "gap_floor": 0.0}
    return new | {"fit": fit, "fence": fence}


def _learnt_from_2(learnt: Node) -> Node:
    """The warnings of change have another remedy now, so they may be given again.

    Values go on being read as they were. A timestamp's last bit now says that it has an offset.
    """
    dates = [index for index, kind in enumerate(learnt["inputs"]["kinds"]) if kind == "date"]
    for output in learnt["outputs"] if dates else ():
        for node, name in ((output, "pending"), (output["kept"]["table"], "rows")):
            node[name] = np.array(node[name], np.float64)
            node[name].view(np.int64)[:, dates] &= ~1
    learnt |= {name: learnt[name] | {"is_literal": True} for name in ("inputs", "targets")}
    return learnt | {"warned": ("sentinel",) * ("outlier" in learnt["warned"])}


_STEPS: dict[int, Rules] = {
    1: {
        "Points": _points_from_1,
        "State": _state_from_1,
        "Learner": _learner_from_1,
        "Output": _output_from_1,
        "Learnt": _learnt_from_1,
    },
    2: {"Kept": _kept_from_2, "Output": _output_from_2, "Learnt": _learnt_from_2},
}
