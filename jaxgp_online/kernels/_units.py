"""Adapting a kernel that was written by hand to the place and the scale of some rows."""

import jax.numpy as jnp
import numpy as np

from ._base import Kernel, Product, ScaledKernel, Sum
from ._radial import Radial
from ._trend import Linear

_PLAUSIBLE_SHARES = (1e-3, 1e2)  # of the targets' variance, for one term of a kernel


def centred(kernel: Kernel, centre: np.ndarray) -> Kernel:
    """`kernel`, with each `Linear` that has no origin made to pass through `centre`."""
    active = _active(kernel, centre)
    if type(kernel) is Linear and kernel.origin is None:
        return kernel.replace(origin=active)
    if isinstance(kernel, Sum | Product):
        left, right = centred(kernel.left, active), centred(kernel.right, active)
        return kernel.replace(left=left, right=right)
    return kernel


def in_units_of(
    kernel: Kernel, deviations: np.ndarray, variance: float, *, lengthscales: bool
) -> Kernel:
    """`kernel`, for inputs of these deviations and targets of this variance.

    Slopes are always rescaled, `lengthscales` if asked, and variances where they are implausible.
    Periods, and kernels of the user's own, stay as they are.
    """
    active = _active(kernel, deviations)
    if isinstance(kernel, Sum | Product):
        second = variance if isinstance(kernel, Sum) else 1.0
        left = in_units_of(kernel.left, active, variance, lengthscales=lengthscales)
        right = in_units_of(kernel.right, active, second, lengthscales=lengthscales)
        return kernel.replace(left=left, right=right)
    if not isinstance(kernel, ScaledKernel) or not type(kernel).__module__.startswith(__package__):
        return kernel
    reach = active * len(active) ** 0.5
    if isinstance(kernel, Linear):
        return kernel.replace(variance=_shaped_as(kernel.variance, variance / reach**2))
    if not _PLAUSIBLE_SHARES[0] < kernel.variance / variance < _PLAUSIBLE_SHARES[1]:
        kernel = kernel.replace(variance=variance)
    if lengthscales and isinstance(kernel, Radial):
        return kernel.replace(lengthscale=_shaped_as(kernel.lengthscale, reach))
    return kernel


def _active(kernel: Kernel, values: np.ndarray) -> np.ndarray:
    return np.asarray(kernel._active(jnp.asarray(values)))


def _shaped_as(given: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values if np.size(given) > 1 else np.full(np.shape(given), np.exp(np.log(values).mean()))
