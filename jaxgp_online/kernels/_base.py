"""The kernel interface, and sums and products of kernels."""

import functools
from collections.abc import Sequence
from types import FunctionType
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._base.control import precise
from .._base.parameters import Leaf, Parameterised, Values, natural, whole_number

Dims = int | Sequence[int] | None
Points = TypeVar("Points", Array, np.ndarray)


def _as_dims(dims: Any) -> tuple[int, ...] | None:
    if dims is None:
        return None
    listed = list(dims) if np.iterable(dims) else [dims]
    columns = tuple(whole_number("Each of active_dims", dim, least=0) for dim in listed)
    if not columns or len(set(columns)) < len(columns):
        raise ValueError(f"active_dims must list distinct columns, at least one; got {dims!r}.")
    return columns


def _depth(cls: type, method: str) -> int:
    """How far up the class's ancestry `method` is defined."""
    return next(depth for depth, base in enumerate(cls.__mro__) if method in vars(base))


class Kernel(Parameterised):
    """A covariance function on two points.

    To add one, declare its hyperparameters as fields and write `formula`. Every float field is
    trained, so hold positive ones as logs:

        class Cauchy(gp.kernels.Kernel):
            log_lengthscale: jax.Array

            def formula(self, x1, x2):
                return 1 / (1 + jnp.sum(((x1 - x2) / jnp.exp(self.log_lengthscale)) ** 2))
    """

    active_dims: Any = eqx.field(static=True, default=None, kw_only=True, converter=_as_dims)

    def __init_subclass__(cls, init: bool = True, **options: Any) -> None:
        """`init=False` says that a class inherits its constructor."""
        super().__init_subclass__(**options)
        if not init:  # so that the error for a misspelt argument names this class
            old = cls.__init__
            new = FunctionType(old.__code__, old.__globals__)
            functools.update_wrapper(new, old)
            new.__defaults__, new.__kwdefaults__ = old.__defaults__, old.__kwdefaults__
            new.__qualname__ = f"{cls.__qualname__}.__init__"
            cls.__init__ = new  # type: ignore[method-assign]
        # A new formula must not inherit the shortcuts that were written for the old one.
        newest = min(_depth(cls, "formula"), _depth(cls, "__call__"))
        for shortcut in ("_gram", "_feature", "random_feature"):
            if _depth(cls, shortcut) > newest:
                setattr(cls, shortcut, vars(Kernel)[shortcut])

    def formula(self, x1: Array, x2: Array) -> Array:
        """The covariance of two points, each a vector of the active inputs."""
        raise NotImplementedError(f"{type(self).__name__} must define `formula(self, x1, x2)`.")

    def random_feature(self, key: Array, x: Array) -> Array:
        """A random scalar function g of one point, with E[g(x1) g(x2)] = formula(x1, x2).

        Only `sample` needs it.
        """
        raise NotImplementedError(
            f"`sample` cannot draw from {type(self).__name__}. Define `random_feature(self, key, "
            "x)` on it, or draw at fixed inputs from `predict(state, X, full_cov=True)`."
        )

    def __call__(self, x1: Values, x2: Values) -> Array:
        a, b = (jnp.atleast_1d(jnp.asarray(x) * 1.0) for x in (x1, x2))
        if a.ndim != 1 or a.shape != b.shape:
            raise ValueError(
                f"A kernel takes two points of equal length, but got shapes {a.shape} and "
                f"{b.shape}. For many points, use `kernel.gram(X1, X2)`."
            )
        return self.formula(self._active(a), self._active(b))

    @precise
    def gram(self, X1: ArrayLike, X2: ArrayLike) -> Array:
        """The matrix of covariances between the rows of `X1` and those of `X2`."""
        A, B = jnp.asarray(X1) * 1.0, jnp.asarray(X2) * 1.0
        if A.ndim != 2 or B.ndim != 2 or A.shape[1] != B.shape[1]:
            raise ValueError(
                f"`gram` takes shapes (n, inputs) and (m, inputs), but got {A.shape} and {B.shape}."
            )
        return self._gram(A, B)

    def __add__(self, other: "Kernel") -> "Sum":
        return Sum(self, other)

    def __mul__(self, other: "Kernel") -> "Product":
        return Product(self, other)

    def __radd__(self, other: "Kernel") -> "Sum":
        return Sum(other, self)

    def __rmul__(self, other: "Kernel") -> "Product":
        return Product(other, self)

    def _gram(self, A: Array, B: Array) -> Array:
        return jax.vmap(lambda a: jax.vmap(lambda b: self(a, b))(B))(A)

    def _diagonal(self, X: Array) -> Array:
        return jax.vmap(lambda x: self(x, x))(X)

    def _feature(self, key: Array, x: Array, anchor: Array) -> Array:
        """`random_feature` on a whole point. Stationary kernels measure it from `anchor`."""
        return self.random_feature(key, self._active(x))

    def _active_scale(self, num_active: int) -> ArrayLike:
        return np.inf

    def _check_inputs(self, X: np.ndarray) -> None:
        """Refuse rows for which the kernel has no value. In a trace, they get NaN."""

    def _active(self, points: Points) -> Points:
        if self.active_dims is None:
            return points
        if max(self.active_dims) >= points.shape[-1]:
            raise ValueError(
                f"active_dims={self.active_dims} of {type(self).__name__} needs at least "
                f"{max(self.active_dims) + 1} inputs, but there are {points.shape[-1]}. "
                "Columns count from 0."
            )
        xp: Any = np if isinstance(points, np.ndarray) else jnp
        return xp.stack([points[..., dim] for dim in self.active_dims], axis=-1)

    def _per_input(self, name: str, points: Array) -> Array:
        """The hyperparameter `name`, once for each of the inputs of `points`."""
        values, count = jnp.asarray(getattr(self, name)), points.shape[-1]
        if values.shape not in {(), (1,), (count,)}:
            raise ValueError(
                f"{type(self).__name__} has {values.size} values of {name} but acts on {count} "
                "inputs. Give one value, or one per active input."
            )
        return jnp.broadcast_to(values, (count,))


class ScaledKernel(Kernel):
    """A kernel with a trainable overall size."""

    log_variance: Leaf
    variance = natural("variance")


class _Pair(Kernel):
    left: Kernel
    right: Kernel

    def __check_init__(self) -> None:
        for part in (self.left, self.right):
            if not isinstance(part, Kernel):
                raise TypeError(
                    f"Kernels combine only with kernels, but got {part!r}. For a number, use "
                    "`kernels.Constant(number)`."
                )

    def _active_scale(self, num_active: int) -> ArrayLike:
        return np.minimum(*(finest_scale(part, num_active) for part in (self.left, self.right)))

    def _check_inputs(self, X: np.ndarray) -> None:
        for part in (self.left, self.right):
            part._check_inputs(self._active(X))

    def _grams(self, A: Array, B: Array) -> tuple[Array, Array]:
        A, B = self._active(A), self._active(B)
        return self.left._gram(A, B), self.right._gram(A, B)

    def _features(self, key: Array, x: Array, anchor: Array) -> tuple[Array, Array]:
        first, second = jax.random.split(key)
        x, anchor = self._active(x), self._active(anchor)
        return self.left._feature(first, x, anchor), self.right._feature(second, x, anchor)


class Sum(_Pair):
    """`left + right`."""

    def formula(self, x1: Array, x2: Array) -> Array:
        return self.left(x1, x2) + self.right(x1, x2)

    def _gram(self, A: Array, B: Array) -> Array:
        return jnp.add(*self._grams(A, B))

    def _feature(self, key: Array, x: Array, anchor: Array) -> Array:
        key, sign_key = jax.random.split(key)
        left, right = self._features(key, x, anchor)
        # The random sign cancels the cross terms, also where a feature's mean is not zero.
        return left + jax.random.rademacher(sign_key, dtype=x.dtype) * right


class Product(_Pair):
    """`left * right`."""

    def formula(self, x1: Array, x2: Array) -> Array:
        return self.left(x1, x2) * self.right(x1, x2)

    def _gram(self, A: Array, B: Array) -> Array:
        return jnp.multiply(*self._grams(A, B))

    def _feature(self, key: Array, x: Array, anchor: Array) -> Array:
        return jnp.multiply(*self._features(key, x, anchor))


def finest_scale(kernel: Kernel, num_inputs: int) -> np.ndarray:
    """Per input, the shortest distance over which `kernel` is known to change."""
    scale, kernel = np.full(num_inputs, np.inf), jax.tree.map(np.asarray, kernel)
    active = list(kernel.active_dims or range(num_inputs))
    scale[active] = kernel._active_scale(len(active))
    return scale


def random_wave(key: Array, scaled: Array) -> Array:
    """A random Fourier feature of exp(-r^2 / 2), at a point measured in lengthscales."""
    frequency_key, phase_key = jax.random.split(key)
    frequency = jax.random.normal(frequency_key, scaled.shape, scaled.dtype)
    phase = jax.random.uniform(phase_key, (), scaled.dtype, maxval=2 * jnp.pi)
    return 2**0.5 * jnp.cos(jnp.sum(frequency * scaled) + phase)
