"""The periodic kernel."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._base.parameters import Leaf, Values, log_of, natural
from ._base import Dims, ScaledKernel, random_wave


class Periodic(ScaledKernel):
    """variance * exp(-2 sum_d sin^2(pi (x1_d - x2_d) / period_d) / lengthscale_d^2).

    The period is in the input's units. The lengthscale has none.
    """

    log_lengthscale: Leaf
    lengthscale = natural("lengthscale")
    log_period: Leaf
    period = natural("period")

    def __init__(
        self,
        lengthscale: Values = 1.0,
        variance: Values = 1.0,
        period: Values = 1.0,
        *,
        active_dims: Dims = None,
    ) -> None:
        self.log_lengthscale = log_of("lengthscale", lengthscale, per_input=True)
        self.log_variance = log_of("variance", variance)
        self.log_period = log_of("period", period, per_input=True)
        self.active_dims = active_dims

    def formula(self, x1: Array, x2: Array) -> Array:
        sines = jnp.sin(jnp.pi * (x1 - x2) / self._per_input("period", x1))
        scaled = sines / self._per_input("lengthscale", x1)
        return self.variance * jnp.exp(-2 * jnp.sum(scaled**2))

    def _feature(self, key: Array, x: Array, anchor: Array) -> Array:
        # This kernel is an RBF on each input wrapped around a circle.
        offset = self._active(x - anchor)
        angle = 2 * jnp.pi * offset / self._per_input("period", offset)
        radius = 1 / self._per_input("lengthscale", offset)
        on_circles = jnp.concatenate([radius * jnp.cos(angle), radius * jnp.sin(angle)])
        return jnp.sqrt(self.variance) * random_wave(key, on_circles)

    def _active_scale(self, num_active: int) -> ArrayLike:
        return np.asarray(self.period) * np.minimum(self.lengthscale, 1) / (2 * np.pi)
