"""An estimator with its options, as it goes into a file and comes out."""

from typing import Any, NamedTuple

import numpy as np

from .._online.records import RECORDS
from .._storage.records import Node, Record, build, describe
from . import forecaster
from .base import OnlineEstimator
from .classifier import OnlineGPClassifier
from .regressor import OnlineGPRegressor

_CLASSES = {cls.__name__: cls for cls in (OnlineGPRegressor, OnlineGPClassifier)}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


class _Random(NamedTuple):
    legacy: bool  # a RandomState, and not a Generator
    state: dict[str, Any]


_RECORDS = RECORDS | {"Random": Record.of(_Random, "legacy state")}


def describe_estimator(estimator: Any) -> Node:
    if type(estimator) is forecaster.OnlineGPForecaster:
        return forecaster.describe_forecaster(estimator)
    if type(estimator) not in _CLASSES.values():
        raise TypeError(
            "`save` takes a state, an OnlineGPRegressor or Classifier, or an OnlineGPForecaster, "
            "but got "
            f"{type(estimator).__name__}. Make a model's state with `init`, unpack the (state, "
            "info) that `update` returns, and take an estimator out of its pipeline, or out of a "
            "river wrapper (`.regressor` or `.classifier`)."
        )
    parameters = estimator.get_params(deep=False)
    parameters["random_state"] = _pack_random(estimator.random_state)
    learnt = vars(estimator).get("_learnt")
    options, known = describe((parameters, learnt and learnt.for_saving()), _RECORDS)
    return {"type": type(estimator).__name__, "parameters": options, "learnt": known}


def build_estimator(document: Node) -> OnlineEstimator | forecaster.OnlineGPForecaster:
    if document["type"] == "OnlineGPForecaster":
        return forecaster.build_forecaster(document)
    parameters, known = build((document["parameters"], document["learnt"]), _RECORDS)
    estimator = _CLASSES[document["type"]](**parameters)
    estimator.random_state = _unpack_random(estimator.random_state)
    if known is not None:
        estimator._learnt = known.restored()
    return estimator


def _pack_random(source: object) -> object:
    if isinstance(source, np.random.RandomState):
        packed = _Random(True, dict(source.get_state(legacy=False)))
    elif isinstance(source, np.random.Generator):
        packed = _Random(False, dict(source.bit_generator.state))
    else:
        return source
    if packed.state["bit_generator"] not in _BIT_GENERATORS:
        raise TypeError("`save` stores only NumPy's own generators. Set random_state to a number.")
    return packed


def _unpack_random(packed: object) -> object:
    if not isinstance(packed, _Random):
        return packed
    bits = _BIT_GENERATORS[packed.state["bit_generator"]]()
    if not packed.legacy:
        bits.state = packed.state
        return np.random.Generator(bits)
    source = np.random.RandomState(bits)
    source.set_state(packed.state)
    return source
