"""Pickles. New ones hold a versioned document; released ones name classes that have since gone."""

import collections
import copyreg
import importlib
import sys
import types
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from .._base.linalg import nugget
from .._base.rows import require_available
from .._methods import State, subset
from .records import STATES, Node, Record, build, describe
from .upgrades import VERSION, upgrade

_PACKAGE = __name__.partition(".")[0]


def _reduce_state(state: State) -> tuple:
    # With 64-bit mode off, JAX's own arrays come back rounded.
    wide = any(isinstance(a, jax.Array) and a.dtype == np.float64 for a in jax.tree.leaves(state))
    return unpickle_state, (VERSION, describe(state, STATES), wide)


def unpickle_state(version: int, document: Node, wide: bool) -> State:
    require_available(np.float64 if wide else np.float32)
    return build(upgrade(document, version), STATES)


copyreg.pickle(State, _reduce_state)

# Version 1 pickled its classes as they were. These tuples stand in for them, field for field.
_TUPLES = {
    "_state.Points": "columns targets rows mask",
    "_methods.weights.WeightPosterior": "points weights whitener root spread",
    "_methods.subset.SubsetPosterior": "points weights whitener precision noise edits",
    "_adaptive._AdaptivePosterior": "inner window tuner",
    "_window.Window": "points count",
    "_tuner.Tuner": "optimizer_state centre last",
    "_regressor.settings.Settings": "method capacity kernel half_life seed",
    "_regressor.output.Output": "learner pending tip",
    "_regressor.learner.Learner": "fit reservoir monitor count tuned_at spread lowest highest",
    "_regressor.retuning.Fit": "state offset",
    "_regressor.reservoir.Sample": "X y rows",
    "_regressor.monitor.Monitor": "calibration error expected lost_blocks",
}
# Where the private names that still exist have gone. Public ones are found in the package.
_MOVED = {
    "_state.Dictionary": "_methods.state.Dictionary",
    "_training.History": "_tuning.fit.History",
    "_prediction._call_draw": "_verbs.prediction.call_draw",
    "_regressor.river_adapter.RiverRegressor": "_estimators.river_adapter.RiverRegressor",
}
_OTHER_MODULES = "_bulk _stream _transfer _storage.verbs _regressor _regressor.estimator"

_STAND_INS: dict[str, Any] = {
    path: collections.namedtuple(path.rpartition(".")[2].lstrip("_"), fields)
    for path, fields in _TUPLES.items()
}
_RECORDS_1 = {cls.__name__: Record.of(cls, " ".join(cls._fields)) for cls in _STAND_INS.values()}


class _State1(State):
    """Turns into a `State` once it has its fields."""

    def __setstate__(self, fields: dict[str, Any]) -> None:
        parts = {name.lstrip("_"): describe(value, _RECORDS_1) for name, value in fields.items()}
        document = upgrade({"type": "State", **parts}, 1)
        if isinstance(fields["num_seen"], jax.Array) and fields["num_seen"].dtype == np.int32:
            require_available(_least_precision(fields["model"], document["posterior"]))
        vars(self).update(vars(build(document, STATES)))
        object.__setattr__(self, "__class__", State)


def _least_precision(model: Any, posterior: Node) -> type:
    """Version 1 did not note its precision. But float32's nugget bounds the inverse kernel."""
    points, diagonal = posterior["points"], lambda model, columns: model.prior_variance(columns.T)
    for _ in points["mask"].shape[1:]:
        diagonal = jax.vmap(diagonal)
    gain = (posterior["whitener"] ** 2).sum(-2) * diagonal(model.method, points["columns"])
    return np.float64 if gain.max() > 2 / nugget(np.float32) else np.float32


def learnt_from_1(fields: dict[str, Any]) -> Node:
    """Take what a version 1 regressor had learnt out of its attributes, as a document."""
    names = {"_settings", "_keys", "_target_names", "_warned", "_outputs"}
    learnt = {name[1:]: describe(fields.pop(name), _RECORDS_1) for name in names}
    width, feature_names = fields.pop("n_features_in_"), fields.pop("feature_names_in_", None)
    for output in learnt["outputs"]:
        del output["tip"]
        output["pending"] = np.reshape(output["pending"], (-1, width + 1))
    return {"type": "Learnt", "num_features": width, "feature_names": feature_names, **learnt}


def _released_module(module: str, own: Mapping[str, Any]) -> types.ModuleType:
    def find(name: str) -> Any:
        if (path := f"{module}.{name}") in own:
            return own[path]
        if path not in _MOVED and name not in sys.modules[_PACKAGE].__all__:
            raise AttributeError(name)
        home, _, name = f"{_PACKAGE}.{_MOVED.get(path, name)}".rpartition(".")
        return getattr(importlib.import_module(home), name)

    stand_in = types.ModuleType(f"{_PACKAGE}.{module}")
    vars(stand_in)["__getattr__"] = find
    return stand_in


def _install() -> None:
    own = _STAND_INS | {"_state.State": _State1, "_regressor.output.Tip": tuple}
    vars(subset)["SubsetPosterior"] = own["_methods.subset.SubsetPosterior"]
    for module in {path.rpartition(".")[0] for path in own | _MOVED} | set(_OTHER_MODULES.split()):
        sys.modules.setdefault(f"{_PACKAGE}.{module}", _released_module(module, own))


_install()
