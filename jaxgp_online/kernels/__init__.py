"""Covariance functions. Combine them with `+` and `*`, or subclass `Kernel` to add your own."""

from ._base import Kernel, Product, Sum
from ._coregion import Coregion
from ._periodic import Periodic
from ._radial import RBF, Matern12, Matern32, Matern52, RationalQuadratic
from ._transformed import Projected, Transformed
from ._trend import Constant, Linear

__all__ = [
    "RBF",
    "Constant",
    "Coregion",
    "Kernel",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "Periodic",
    "Product",
    "Projected",
    "RationalQuadratic",
    "Sum",
    "Transformed",
]
