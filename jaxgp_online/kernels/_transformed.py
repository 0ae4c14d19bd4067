"""A kernel on a function of the inputs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from .._base.functions import as_function, with_fixed_code
from ._base import Dims, Kernel


class Transformed(Kernel):
    """kernel(transform(x1), transform(x2)). With a network as `transform`, a deep kernel.

    Args:
        kernel: a kernel on what `transform` gives.
        transform: any callable from one point to a vector or a number. Its arrays are trained.

    Example:
        network = equinox.nn.MLP(8, 4, 32, 2, jax.nn.tanh, key=jax.random.key(0))
        kernel = gp.kernels.Transformed(gp.kernels.RBF(), network)

    Reference: Wilson et al., "Deep kernel learning", 2016.
    """

    kernel: Kernel
    transform: Callable[[Array], Array]

    def __init__(
        self, kernel: Kernel, transform: Callable[[Array], Array], *, active_dims: Dims = None
    ) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(
                f"`Transformed` takes a kernel and then a transform, but got {kernel!r}."
            )
        self.kernel = with_fixed_code(kernel)
        self.transform = as_function("transform", transform)
        self.active_dims = active_dims

    def formula(self, x1: Array, x2: Array) -> Array:
        return self.kernel(self._image(x1), self._image(x2))

    def _gram(self, A: Array, B: Array) -> Array:
        return self.kernel._gram(*(jax.vmap(self._image)(self._active(X)) for X in (A, B)))

    def _feature(self, key: Array, x: Array, anchor: Array) -> Array:
        return self.kernel._feature(key, *(self._image(self._active(a)) for a in (x, anchor)))

    def _image(self, x: Array) -> Array:
        return jnp.ravel(jnp.asarray(self.transform(x), x.dtype))
