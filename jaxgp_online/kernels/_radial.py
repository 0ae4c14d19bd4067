"""Kernels that depend on the Euclidean distance r, measured in lengthscales."""

import abc
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from .._base.parameters import Leaf, Values, log_of, natural
from ._base import Dims, ScaledKernel, random_wave
from ._distance import squared_distances


class Radial(ScaledKernel):
    log_lengthscale: Leaf
    lengthscale = natural("lengthscale")

    def __init__(
        self, lengthscale: Values = 1.0, variance: Values = 1.0, *, active_dims: Dims = None
    ) -> None:
        self.log_lengthscale = log_of("lengthscale", lengthscale, per_input=True)
        self.log_variance = log_of("variance", variance)
        self.active_dims = active_dims

    @abc.abstractmethod
    def _correlation(self, squared: Array) -> Array:
        """The kernel at variance 1, as a function of r^2."""

    @abc.abstractmethod
    def _random_rate(self, key: Array, dtype: DTypeLike) -> Array:
        """Each of these kernels is a mixture of RBFs. This draws one's inverse lengthscale."""

    def formula(self, x1: Array, x2: Array) -> Array:
        scaled = (x1 - x2) / self._per_input("lengthscale", x1)
        return self.variance * self._correlation(jnp.sum(scaled**2))

    def _gram(self, A: Array, B: Array) -> Array:
        A, B = self._active(A), self._active(B)
        squared = squared_distances(A, B, 1 / self._per_input("lengthscale", A))
        return self.variance * self._correlation(squared)

    def _feature(self, key: Array, x: Array, anchor: Array) -> Array:
        rate_key, wave_key = jax.random.split(key)
        offset = self._active(x - anchor)
        rate = self._random_rate(rate_key, x.dtype) / self._per_input("lengthscale", offset)
        return jnp.sqrt(self.variance) * random_wave(wave_key, offset * rate)

    def _active_scale(self, num_active: int) -> ArrayLike:
        return self.lengthscale


class RBF(Radial, init=False):
    """variance * exp(-r^2 / 2), for very smooth functions."""

    def _correlation(self, squared: Array) -> Array:
        return jnp.exp(-0.5 * squared)

    def _random_rate(self, key: Array, dtype: DTypeLike) -> Array:
        return jnp.ones((), dtype)


class RationalQuadratic(Radial):
    """variance * (1 + r^2 / (2 alpha))^-alpha, a mixture of RBFs of many lengthscales."""

    log_alpha: Leaf
    alpha = natural("alpha")

    def __init__(
        self,
        lengthscale: Values = 1.0,
        variance: Values = 1.0,
        alpha: Values = 1.0,
        *,
        active_dims: Dims = None,
    ) -> None:
        super().__init__(lengthscale, variance, active_dims=active_dims)
        self.log_alpha = log_of("alpha", alpha)

    def _correlation(self, squared: Array) -> Array:
        return jnp.exp(-self.alpha * jnp.log1p(squared / (2 * self.alpha)))

    def _random_rate(self, key: Array, dtype: DTypeLike) -> Array:
        return jnp.sqrt(jax.random.gamma(key, self.alpha, dtype=dtype) / self.alpha)


def _root(squared: Array) -> Array:
    """A square root whose derivative at 0 is 0, and not NaN."""
    is_zero = squared < jnp.finfo(squared.dtype).tiny ** 0.5
    return jnp.where(is_zero, 0, jnp.sqrt(jnp.where(is_zero, 1, squared)))


def _matern12(squared: Array) -> Array:
    return jnp.exp(-_root(squared))


@jax.custom_jvp
def _matern32(squared: Array) -> Array:
    return (1 + _root(squared)) * _matern12(squared)


@jax.custom_jvp
def _matern52(squared: Array) -> Array:
    return (1 + _root(squared) + squared / 3) * _matern12(squared)


# In the squared distance, each order's derivative is the order below. Differentiating the
# square root instead would lose the curvature at r = 0.
_matern32.defjvps(lambda tangent, _, squared: -tangent * _matern12(squared) / 2)
_matern52.defjvps(lambda tangent, _, squared: -tangent * _matern32(squared) / 6)


class _Matern(Radial, init=False):
    _degrees: ClassVar[int]  # twice the smoothness nu

    def _correlation(self, squared: Array) -> Array:
        profile: Any = {1: _matern12, 3: _matern32, 5: _matern52}[self._degrees]
        return profile(self._degrees * squared)

    def _random_rate(self, key: Array, dtype: DTypeLike) -> Array:
        return jnp.mean(jax.random.normal(key, (self._degrees,), dtype) ** 2) ** -0.5


class Matern12(_Matern, init=False):
    """variance * exp(-r), for continuous but rough functions."""

    _degrees = 1


class Matern32(_Matern, init=False):
    """variance * (1 + s) exp(-s) with s = sqrt(3) r, for once-differentiable functions."""

    _degrees = 3


class Matern52(_Matern, init=False):
    """variance * (1 + s + s^2 / 3) exp(-s) with s = sqrt(5) r, for twice-differentiable ones."""

    _degrees = 5
