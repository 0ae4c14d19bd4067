"""Learning the rows that versions 1 and 2 held apart, as their own predictions did."""

import jax
import jax.numpy as jnp
import numpy as np

from ..._base.host import on_host
from ..._base.rows import Rows
from ..._history.scoring import Errors
from ..._methods import SOGP, State, points_of
from ..._verbs.stream import stream
from ..parts import PARTS
from ..records import Node, build, describe


class _UnheldSOGP(SOGP):
    """In those versions, earlier rows did not hold back a swap."""

    def freedom(self, posterior: Node, row: Node) -> jax.Array:
        return jnp.ones_like(row.noise)


_RECORDS = PARTS | {"SOGP": PARTS["SOGP"]._replace(cls=_UnheldSOGP)}


def with_pending_learnt(output: Node, seed: int) -> Node:
    """For an output in the form of version 3."""
    if output.get("fit") is not None:  # A pickle of version 1 has built its state already.
        output["posterior"]["state"] = describe(build(output["posterior"]["state"], PARTS), PARTS)
    table = output.pop("pending", None)
    if table is None or not len(table):
        return output
    kept, seen = build(output["kept"], PARTS), output["seen"]
    numbers = seen + np.arange(len(table))
    cells, targets, weights = table[:, : kept.width], table[:, kept.width : -1], table[:, -1]
    rows = Rows(cells, targets, weights, numbers, np.ones(len(table), bool))
    if output.get("fit") is not None:
        output, rows = _learnt(output, rows)
    return output | {
        "kept": describe(kept.extended(table, numbers, rows.valid, seed), PARTS),
        "seen": seen + len(table),
        "counts": output["counts"] + len(table),
        "outliers": output["outliers"] + int(np.sum(~rows.valid)),
    }


@on_host()
def _learnt(output: Node, rows: Rows) -> tuple[Node, Rows]:
    """An outlier spoils the predictions after it, so the rows are run until the verdicts hold."""
    fit, first_fence = output["fit"], build(output.get("fence"), PARTS)
    old: State = build(output["posterior"]["state"], _RECORDS)
    noise, baseline = float(old.model.noise_variance), fit["baseline"]
    X, gap_variance = build(fit["encoding"], PARTS).features(rows.inputs, rows.numbers)
    y, weights = (
        _without_baseline(baseline, X, rows.targets),
        1 / (1 / rows.weights + gap_variance / noise),
    )
    shaped = y.reshape(len(y), *points_of(old).outputs)
    fence, valid = (
        first_fence,
        rows.valid if first_fence is None else ~first_fence.beyond(rows.inputs),
    )
    for _ in range(rows.length + 1):
        new, info = stream(old, Rows(X, shaped, weights, rows.numbers, tried := valid))
        if first_fence is not None:
            mean, variance = (np.reshape(part, y.shape) for part in info[:2])
            errors = Errors(y - mean, variance * output["tracker"]["calibration"])
            fence, valid, _ = first_fence.screen(rows, errors.scaled(baseline["scale"]))
        if (valid == tried).all():
            break
    state = describe(jax.tree.map(np.asarray, new), _RECORDS)
    changes = {"posterior": {"type": "Posterior", "state": state}, "fence": describe(fence, PARTS)}
    return output | changes, rows._replace(valid=valid)


def _without_baseline(baseline: Node, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    classes, trend = baseline.get("classes"), baseline.get("trend")
    if classes is not None:
        y = (y == (classes[-1:] if len(classes) <= 2 else classes)).astype(float)
        y = np.pad(y, ((0, 0), (0, len(baseline["offset"]) - y.shape[1])))
    y = (y - baseline["offset"]) / baseline["scale"]
    return y if trend is None else y - (X - trend["origin"]) @ trend["slopes"]
