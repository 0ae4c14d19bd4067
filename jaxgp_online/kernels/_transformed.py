"""Kernels on a function of the inputs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._base.functions import as_function, with_fixed_code
from .._base.parameters import Leaf, finite
from ._base import Dims, Kernel, finest_scale


class Mapped(Kernel):
    """`kernel`, on the image of each point. Here that is just the point's active inputs."""

    kernel: Kernel

    def formula(self, x1: Array, x2: Array) -> Array:
        return self.kernel(self._image(x1), self._image(x2))

    def _gram(self, A: Array, B: Array) -> Array:
        return self.kernel._gram(*(jax.vmap(self._image)(self._active(X)) for X in (A, B)))

    def _feature(self, key: Array, x: Array, anchor: Array) -> Array:
        return self.kernel._feature(key, *(self._image(self._active(a)) for a in (x, anchor)))

    def _image(self, x: Array) -> Array:
        return x


class OnColumns(Mapped):
    """`kernel`, which counts its own `active_dims` among these columns."""

    def _active_scale(self, num_active: int) -> ArrayLike:
        return finest_scale(self.kernel, num_active)

    def _check_inputs(self, X: np.ndarray) -> None:
        self.kernel._check_inputs(self._active(X))


class Transformed(Mapped):
    """kernel(transform(x1), transform(x2)). With a network as `transform`, a deep kernel.

    Args:
        kernel: a kernel on what `transform` gives.
        transform: any callable from one point to a vector or a number. Its arrays are trained.

    Example:
        network = equinox.nn.MLP(8, 4, 32, 2, jax.nn.tanh, key=jax.random.key(0))
        kernel = gp.kernels.Transformed(gp.kernels.RBF(), network)

    Reference: Wilson et al., "Deep kernel learning", 2016.
    """

    transform: Callable[[Array], Array]

    def __init__(
        self, kernel: Kernel, transform: Callable[[Array], Array], *, active_dims: Dims = None
    ) -> None:
        self.kernel = _inner(kernel, "`Transformed` takes a kernel and then a transform")
        self.transform = as_function("transform", transform)
        self.active_dims = active_dims

    def _image(self, x: Array) -> Array:
        return jnp.ravel(jnp.asarray(self.transform(x), x.dtype))


class Projected(Mapped):
    """kernel(x1 @ matrix, x2 @ matrix): a full metric, which finds the directions that matter.

    Args:
        kernel: a kernel on the projected points.
        matrix: of shape (inputs, directions). It is trained. With fewer directions than inputs,
            it reduces the dimension.

    Example:
        kernel = gp.kernels.Projected(gp.kernels.RBF(), np.eye(8))
    """

    matrix: Leaf

    def __init__(self, kernel: Kernel, matrix: ArrayLike, *, active_dims: Dims = None) -> None:
        self.kernel = _inner(kernel, "`Projected` takes a kernel and then a matrix")
        self.matrix = finite("matrix", matrix, axes=2)
        if self.matrix.ndim != 2:
            raise ValueError(
                f"matrix must have shape (inputs, directions), but has shape {self.matrix.shape}. "
                "To start from one scale for each input, pass `np.diag(scales)`."
            )
        self.active_dims = active_dims

    def _image(self, x: Array) -> Array:
        if len(x) != len(self.matrix):
            raise ValueError(
                f"The matrix of Projected has {len(self.matrix)} row(s), but it acts on {len(x)} "
                "input(s). Give it one row for each active input."
            )
        return jnp.dot(x, self.matrix, precision="highest")

    def _active_scale(self, num_active: int) -> ArrayLike:
        rates = np.abs(self.matrix) / finest_scale(self.kernel, self.matrix.shape[1])
        with np.errstate(divide="ignore"):
            return 1 / rates.max(axis=1)


def _inner(kernel: Kernel, usage: str) -> Kernel:
    if not isinstance(kernel, Kernel):
        raise TypeError(f"{usage}, but got {kernel!r}.")
    return with_fixed_code(kernel)
