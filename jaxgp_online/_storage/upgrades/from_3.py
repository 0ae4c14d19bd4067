"""From version 3 to version 4.

An output had a frozen plane, a state of the core, and a correction by neighbours. Those become
lines, a dictionary with its posterior, and the local part's detail, with the same means.
"""

import numpy as np
from scipy.linalg import block_diag

from ..._base.factors import whitener_of
from ..._base.host import on_host
from ..._frames import times
from ..._frames.zones import Zone
from ..parts import PARTS
from ..records import Node, Rules, build, describe
from .links import labels_from
from .panels import PANEL_RULES
from .pending import with_pending_learnt

_USUAL_NEIGHBOURS = 32
_USUAL_NOVELTY = 1e-9


def _columns_from_3(columns: Node) -> Node:
    is_literal = columns.pop("is_literal", False)
    return columns | {"reading": {"type": "LiteralReading" if is_literal else "Reading"}}


def _learnt_from_3(learnt: Node) -> Node:
    settings = learnt["settings"]
    outputs = [with_pending_learnt(output, settings["seed"]) for output in learnt["outputs"]]
    count = settings.get("n_neighbors", "auto")
    count = _USUAL_NEIGHBOURS if count == "auto" else count
    inputs = learnt["inputs"] | {"zones": _zones(learnt["inputs"], outputs)}
    return learnt | {"inputs": inputs, "outputs": tuple(_output(each, count) for each in outputs)}


def _zones(inputs: Node, outputs: list[Node]) -> tuple:
    """No zone was noted, but the kept rows have their offsets."""
    zones: list[tuple[int, Node]] = []
    for column in (index for index, kind in enumerate(inputs["kinds"]) if kind == "date"):
        cells = np.concatenate([each["kept"]["table"]["rows"][:, column] for each in outputs])
        instants, offsets = times.unpacked(cells[~np.isnan(cells)])
        if inputs["reading"]["type"] == "LiteralReading":  # whose clocks were all in UTC
            zones.append((column, {"type": "Zone", "name": "UTC"}))
        elif len(instants):
            zone = Zone("", float(offsets[0]), float(instants[0]), float(instants[0]))
            zone = zone.after(instants, offsets, "")
            fits = (zone.offsets(instants) == offsets).all()
            own_clocks = {"type": "OwnClocks", "name": None}
            zones.append((column, describe(zone, PARTS) if fits else own_clocks))
    return tuple(zones)


def _output(output: Node, neighbours: int) -> Node:
    """It is marked as outdated, so that a stream soon tunes it under today's prior."""
    fit, posterior = output.pop("fit", None), output.pop("posterior", None)
    if fit is None:
        return output
    schedule = output["schedule"] | {"is_outdated": True}
    model = _model(fit, posterior["state"], neighbours, output["seen"])
    if model["targets"]["type"] == "Labels":  # whose errors are now one column, and no intervals
        scored = {"type": "Table", "rows": np.zeros((0, 3))}
        errors = {"type": "Table", "rows": np.zeros((0, 1))}
        output["tracker"] |= {"calibration": np.ones(1), "scored": scored, "errors": errors}
    return output | {"model": model, "schedule": schedule}


def _model(fit: Node, state: Node, neighbours: int, seen: int) -> Node:
    method, baseline, correction = state["model"], fit["baseline"], fit.get("correction")
    usual_weight, half_life = fit.get("usual_weight", 1.0), method["half_life"]
    noise = float(np.exp(method["log_noise_variance"]))
    points, whitener, weights, root = _dictionary(state)
    local: Node = {"type": "Local", "noise": noise / usual_weight}
    if correction is not None:
        # Scaled to the dictionary's noise, which set how much less a row with gaps counted.
        factor, weights = noise / correction["noise"], weights * correction["trust"]
        detail = {"metric": correction["metric"], "shapes": factor * correction["shapes"]}
        local["detail"] = {"type": "Detail", "nearest": neighbours, **detail}
        local["usual_scatter"] = correction["levels"] ** 2 / factor
        local["prior_rows"] = correction["prior_rows"]
    plane = None
    if (trend := baseline.get("trend")) is not None:
        plane = {"type": "Lines", "origin": trend["origin"], "directions": trend["slopes"]}
        # Each output's plane is one line, with a weight of 1 and that weight's standard error.
        sizes = np.sum((trend["slopes"] * fit["encoding"]["deviation"][:, None]) ** 2, axis=0)
        errors = np.sqrt(noise / (noise + seen * usual_weight * sizes))
        weights, root = np.vstack([np.eye(len(errors)), weights]), block_diag(np.diag(errors), root)
    novelty = method.get("novelty_tol")
    dictionary = {
        "type": "Dictionary",
        "kernel": method["kernel"],
        "metric": fit.get("metric"),
        "amplitude": 1.0,
        "points": points,
        "whitener": whitener,
        "least_novelty": _USUAL_NOVELTY if novelty is None else float(novelty),
    }
    targets = {"type": "TargetScale", "offset": baseline["offset"], "scale": baseline["scale"]}
    if (classes := baseline.get("classes")) is not None:
        used = slice(len(classes) if len(classes) > 2 else 1)  # version 2 kept spare outputs
        baseline, weights = baseline | {"offset": baseline["offset"][used]}, weights[:, used]
        if correction is not None:
            local["usual_scatter"] = np.atleast_1d(local["usual_scatter"])[used]
        variance = local["noise"] * np.mean(local.get("usual_scatter", 1.0))
        targets = labels_from(baseline, fit["link"], variance)
    return {
        "type": "Model",
        "coding": {"type": "Coding", "encoding": fit["encoding"], "warp": fit.get("warp")},
        "targets": targets,
        "features": {
            "type": "Features",
            "level": plane,  # which never fades
            "blocks": (),
            "dictionary": dictionary,
        },
        "local": local,
        "posterior": {"type": "Posterior", "weights": weights, "root": root},
        "usual_weight": usual_weight,
        "usual_unexplained": 0.0 if correction is None else correction["usual_variance"],
        "half_life": None if half_life is None else float(half_life),
        "relevance": build(fit["encoding"], PARTS).effects,
    }


def _dictionary(state: Node) -> tuple[np.ndarray, ...]:
    """The points, their whitener, and the mean and the root of the whitened weights."""
    old, method = state["posterior"], state["model"]
    used = np.asarray(old["points"]["mask"])
    points, square = np.asarray(old["points"]["columns"]).T[used], np.ix_(used, used)
    coefficients, whitener = (
        np.atleast_2d(old["weights"]).T[used],
        np.asarray(old["whitener"])[square],
    )
    if old["type"] == "WeightPosterior":
        root = np.linalg.solve(whitener.T, np.asarray(old["root"])[square].T).T
        return points, whitener, np.linalg.solve(whitener.T, coefficients), root
    # POG's whitener is of K plus the noise, and its rows fade as they are used.
    ages = state["num_seen"] - np.asarray(old["points"]["rows"])[used]
    persistence = 0.5 ** (ages / (2 * (method["half_life"] or np.inf)))
    with on_host():
        new = whitener_of(np.asarray(build(method["kernel"], PARTS).gram(points, points)))
    learnt = np.linalg.solve(new.T, (whitener * persistence).T)
    variances, axes = np.linalg.eigh(np.eye(len(points)) - learnt @ learnt.T)
    root = (axes * np.sqrt(np.maximum(variances, 1e-14))).T
    return points, new, np.linalg.solve(new.T, coefficients * persistence[:, None]), root


RULES: Rules = {"Columns": _columns_from_3, "Learnt": _learnt_from_3, **PANEL_RULES}
