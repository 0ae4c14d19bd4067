"""Kernels for a level and a slope."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._base.parameters import Leaf, Values, finite, log_of
from ._base import Dims, ScaledKernel


class Constant(ScaledKernel):
    """`variance` for any two points: an unknown level."""

    def __init__(self, variance: Values = 1.0, *, active_dims: Dims = None) -> None:
        self.log_variance = log_of("variance", variance)
        self.active_dims = active_dims

    def formula(self, x1: Array, x2: Array) -> Array:
        return jnp.asarray(self.variance)

    def random_feature(self, key: Array, x: Array) -> Array:
        return jnp.sqrt(self.variance)


class Linear(ScaledKernel):
    """sum_d variance_d (x1_d - origin_d) (x2_d - origin_d): a plane through `origin`.

    `variance` is that of the slopes, one for all or one per input. `origin` is never trained,
    and `None` stands for zero.
    """

    origin: Leaf

    def __init__(
        self, variance: Values = 1.0, *, origin: Values | None = None, active_dims: Dims = None
    ) -> None:
        self.log_variance = log_of("variance", variance, per_input=True)
        self.origin = None if origin is None else finite("origin", origin, axes=1)
        self.active_dims = active_dims

    def formula(self, x1: Array, x2: Array) -> Array:
        return jnp.sum(self._scaled(x1) * self._scaled(x2))

    def random_feature(self, key: Array, x: Array) -> Array:
        return jnp.sum(jax.random.rademacher(key, x.shape, x.dtype) * self._scaled(x))

    def _scaled(self, x: Array) -> Array:
        if self.origin is not None:
            x = x - lax.stop_gradient(self._per_input("origin", x))
        return x * jnp.sqrt(self._per_input("variance", x))
