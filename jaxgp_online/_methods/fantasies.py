"""Supposing that rows were observed, so that the picks of a batch keep apart."""

import jax.numpy as jnp
from jax import Array

from .._base.parameters import cast_floats
from .._base.rows import Rows
from .contract import Forecast
from .state import Site, State


def with_room(state: State, count: int) -> State:
    """The same posterior, under a method that will keep `count` more rows and forget none.

    A row at its predicted mean is no surprise, so a full dictionary would not keep it.
    """
    method = cast_floats(state.model.method.keeping(count), state.dtype)
    return State(method, state.num_seen, method.repack(state._posterior))


def observed_at_mean(state: State, x: Array) -> State:
    """After a Gaussian row of weight 1 at `x`, which lowers the variance and moves no mean."""
    method, inputs = state.model, state.model.as_values(x[None])
    forecast = method.forecast(state._posterior, inputs, state.num_seen)
    forecast = Forecast(*(part[0] for part in forecast))
    site = Site(forecast.mean, jnp.ones((), x.dtype))
    row = Rows(inputs[0], *site, state.num_seen, jnp.isfinite(x).all())
    return State(method, state.num_seen, method.append(state._posterior, forecast, row, site))
