"""A regressor, as it goes into a file and comes out. Importing this imports scikit-learn."""

from typing import Any, NamedTuple

import numpy as np

from .._regressor.estimator import OnlineGPRegressor
from .._regressor.learner import Learner
from .._regressor.monitor import Monitor
from .._regressor.output import Output
from .._regressor.reservoir import Sample
from .._regressor.retuning import Fit
from .._regressor.settings import Settings
from .schema import STATES, Record

_BIT_GENERATORS = {
    "MT19937": np.random.MT19937,
    "PCG64": np.random.PCG64,
    "PCG64DXSM": np.random.PCG64DXSM,
    "Philox": np.random.Philox,
    "SFC64": np.random.SFC64,
}


class _Random(NamedTuple):
    legacy: bool  # a RandomState, and not a Generator
    state: dict[str, Any]


class _Output(NamedTuple):
    learner: Learner
    pending: np.ndarray


class _Learnt(NamedTuple):
    settings: Settings
    num_features: int
    feature_names: tuple[str, ...] | None
    keys: tuple[Any, ...] | None
    target_names: tuple[str, ...] | None
    warned: bool
    outputs: tuple[_Output, ...]


class _Regressor(NamedTuple):
    parameters: dict[str, Any]
    learnt: _Learnt | None


RECORDS = STATES | {
    "OnlineGPRegressor": Record.of(_Regressor, "parameters learnt"),
    "Random": Record.of(_Random, "legacy state"),
    "Learnt": Record.of(
        _Learnt, "settings num_features feature_names keys target_names warned outputs"
    ),
    "Settings": Record.of(Settings, "method capacity kernel half_life seed"),
    "Output": Record.of(_Output, "learner pending"),
    "Learner": Record.of(Learner, "fit reservoir monitor count tuned_at spread lowest highest"),
    "Fit": Record.of(Fit, "state offset"),
    "Sample": Record.of(Sample, "X y rows"),
    "Monitor": Record.of(Monitor, "calibration error expected lost_blocks"),
}


def pack(regressor: Any) -> _Regressor:
    if type(regressor) is not OnlineGPRegressor:
        raise TypeError(
            f"`save` takes a state or an OnlineGPRegressor, but got {type(regressor).__name__}. "
            "Make a model's state with `init`, unpack the (state, info) that `update` returns, "
            "and take a regressor out of its pipeline, or out of a river wrapper (`.regressor`)."
        )
    parameters = regressor.get_params(deep=False)
    parameters["random_state"] = _pack_random(regressor.random_state)
    return _Regressor(parameters, _learnt(regressor) if regressor.__sklearn_is_fitted__() else None)


def unpack(packed: _Regressor) -> OnlineGPRegressor:
    regressor, learnt = OnlineGPRegressor(**packed.parameters), packed.learnt
    regressor.random_state = _unpack_random(regressor.random_state)
    if learnt is not None:
        regressor.n_features_in_ = learnt.num_features
        if learnt.feature_names is not None:
            regressor.feature_names_in_ = np.array(learnt.feature_names, dtype=object)
        regressor._settings, regressor._keys = learnt.settings, learnt.keys
        regressor._target_names, regressor._warned = learnt.target_names, learnt.warned
        regressor._outputs = tuple(Output.of(*output) for output in learnt.outputs)
    return regressor


def _learnt(regressor: OnlineGPRegressor) -> _Learnt:
    width, names = regressor.n_features_in_, getattr(regressor, "feature_names_in_", None)
    return _Learnt(
        regressor._settings,
        width,
        None if names is None else tuple(names),
        regressor._keys,
        regressor._target_names,
        regressor._warned,
        tuple(
            _Output(output.learner, np.reshape(output.pending, (-1, width + 1)))
            for output in regressor._outputs
        ),
    )


def _pack_random(source: Any) -> Any:
    if isinstance(source, np.random.RandomState):
        packed = _Random(True, dict(source.get_state(legacy=False)))
    elif isinstance(source, np.random.Generator):
        packed = _Random(False, dict(source.bit_generator.state))
    else:
        return source
    if packed.state["bit_generator"] not in _BIT_GENERATORS:
        raise TypeError("`save` stores only NumPy's own generators. Set random_state to a number.")
    return packed


def _unpack_random(packed: Any) -> Any:
    if not isinstance(packed, _Random):
        return packed
    bits: Any = _BIT_GENERATORS[packed.state["bit_generator"]]()
    if not packed.legacy:
        bits.state = packed.state
        return np.random.Generator(bits)
    source = np.random.RandomState(bits)
    source.set_state(packed.state)
    return source
