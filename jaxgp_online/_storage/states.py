"""A state, as it goes into a file and comes out."""

import jax
import numpy as np

from .. import _rows
from .._adaptive import Adaptive
from .._parameters import is_traced
from .._state import State
from . import schema, user_code

RECORDS = schema.STATES


def pack(state: State) -> State:
    if is_traced(state):
        raise TypeError("`save` needs values, so call it outside `jit`, `vmap` and `scan`.")
    return jax.tree.map(np.asarray, state)


def unpack(state: State) -> State:
    _rows.require_available(state._dtype)  # JAX would otherwise round it to float32
    if isinstance(state.model, Adaptive):
        tuner = state._posterior.tuner
        restored = user_code.restored_optimizer_state(state.model, tuner.optimizer_state)
        posterior = state._posterior._replace(tuner=tuner._replace(optimizer_state=restored))
        state = State(state.model, state.num_seen, posterior)
    return jax.device_put(state)
