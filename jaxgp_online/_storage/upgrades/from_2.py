"""From version 2 to version 3."""

import numpy as np

from ..records import Node, Rules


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
    fit |= {"correction": correction, "link": old.get("link")}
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


RULES: Rules = {"Kept": _kept_from_2, "Output": _output_from_2, "Learnt": _learnt_from_2}
