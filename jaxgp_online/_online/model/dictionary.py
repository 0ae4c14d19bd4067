"""The features that let columns act together: a kernel's values at a few hundred points."""

import dataclasses
import functools
import math
from types import ModuleType

import jax
import numpy as np

from ..._base.control import compiled
from ..._base.host import on_host
from ..._base.rows import Field
from ...kernels import RBF, Kernel
from .metric import Metric

_ROW_COUNTS = (1, 64, 512)  # that a kernel other than the RBF is compiled for
_POINT_COUNT = 256  # and the points are padded to a multiple of this


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Dictionary:
    """Its features are `whitener` times the kernel's values, so their weights are standard."""

    kernel: Kernel
    metric: Metric | None  # which takes X to the kernel's inputs
    amplitude: Field  # the factor from the kernel's variance to the standardised target's
    points: Field  # under the metric
    whitener: Field
    least_novelty: Field  # the share of a row's prior variance that can earn it a point

    @property
    def size(self) -> int:
        return len(self.points)

    def mapped(self, X: Field) -> Field:
        return X if self.metric is None else self.metric.apply(X)

    def cross(self, xp: ModuleType, X: Field) -> Field:
        """The kernel between rows, which may have any leading axes, and the points."""
        rows = self.mapped(X.reshape(-1, X.shape[-1]))
        values: Field
        if xp is not np:
            values = self.kernel._gram(rows, self.points)
        elif self._rbf is not None:
            values = self._rbf.cross(rows)
        else:
            values = _in_compiled_blocks(self.kernel, rows, self.points)[0]
        return values.reshape(*X.shape[:-1], self.size)

    def gram(self, xp: ModuleType, X: Field, others: Field) -> Field:
        """The prior covariance between two sets of rows."""
        between = dataclasses.replace(self, points=self.mapped(others))
        return self.amplitude * between.cross(xp, X)

    def prior(self, xp: ModuleType, X: Field) -> Field:
        """The prior variance at each row."""
        if xp is not np:
            return self.amplitude * self.kernel._diagonal(self.mapped(X))
        if self._rbf is not None:
            return self.amplitude * self._rbf.variance
        return self.amplitude * _in_compiled_blocks(self.kernel, self.mapped(X), self.points)[1]

    def rescaled(self, factor: float) -> "Dictionary":
        amplitude = self.amplitude * factor**2
        return dataclasses.replace(self, amplitude=amplitude, whitener=self.whitener * factor)

    @functools.cached_property
    def _rbf(self) -> "_HostRBF | None":
        if type(self.kernel) is RBF and not self.kernel.active_dims:
            return _HostRBF(self.kernel, self.points)
        return None


class _HostRBF:
    """An RBF in NumPy, since waking JAX takes many times as long as one row's products."""

    def __init__(self, kernel: RBF, points: np.ndarray) -> None:
        self.log_variance = float(kernel.log_variance)
        self.variance = math.exp(self.log_variance)
        self.origin = points[:1].sum(axis=0)
        self.rates = np.exp(-np.asarray(kernel.log_lengthscale))
        scaled = (points - self.origin) * self.rates
        self.columns = scaled.T.copy()
        self.offsets = self.log_variance - np.vecdot(scaled, scaled) / 2

    def cross(self, rows: np.ndarray) -> np.ndarray:
        scaled = (rows - self.origin) * self.rates
        exponents = scaled.dot(self.columns)
        exponents += self.offsets
        exponents -= 0.5 * np.vecdot(scaled, scaled)[:, None]
        # Subnormal numbers would slow every later product, and rounding must not overflow.
        np.maximum(exponents, self.log_variance - 300, out=exponents)
        return np.exp(np.minimum(exponents, self.log_variance, out=exponents), out=exponents)


@on_host()
def _in_compiled_blocks(
    kernel: Kernel, rows: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel between the rows and the points, and of each row with itself."""
    size = next((count for count in _ROW_COUNTS if count >= len(rows)), _ROW_COUNTS[-1])
    blocks = np.resize(rows, (-(-len(rows) // size), size, rows.shape[1]))
    padded = np.resize(points, (len(points) + -len(points) % _POINT_COUNT, rows.shape[1]))
    parts = jax.device_get([_values(kernel, block, padded) for block in blocks])
    cross, diagonal = (np.concatenate(part)[: len(rows)] for part in zip(*parts, strict=True))
    return cross[:, : len(points)], diagonal


@functools.partial(compiled, threads=False)
def _values(kernel: Kernel, rows: Field, points: Field) -> tuple[Field, Field]:
    return kernel._gram(rows, points), kernel._diagonal(rows)
