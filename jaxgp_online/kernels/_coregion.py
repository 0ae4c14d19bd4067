"""The kernel that correlates several outputs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._base.control import precise
from .._base.parameters import Leaf, Values, finite, log_of, natural, whole_number
from ._base import Dims, Kernel

_ROUNDING = 1e-3  # how far from a whole number an output's number may lie


class Coregion(Kernel):
    """The covariance of outputs i and j, which one input column numbers from 0.

    It is entry (i, j) of `mixing @ mixing.T + diag(variance)`. Multiplied by a kernel on the other
    columns, it lets each output learn from the rows of the others. `fit` learns both parts.

    Args:
        num_outputs: how many outputs there are.
        rank: how many hidden functions they share.
        mixing: each output's share of those functions, of shape (num_outputs, rank). By default,
            any two outputs start with a correlation near 0.5.
        variance: that of each output's own part: one number for all, or one each.
        active_dims: the column that holds the output's number.

    Example:
        kernel = gp.kernels.RBF(active_dims=[0]) * gp.kernels.Coregion(3, active_dims=[1])

    Reference: Bonilla, Chai and Williams, "Multi-task Gaussian process prediction", 2008.
    """

    mixing: Leaf
    log_variance: Leaf
    variance = natural("variance")

    def __init__(
        self,
        num_outputs: int,
        rank: int = 1,
        *,
        mixing: ArrayLike | None = None,
        variance: Values = 0.5,
        active_dims: Dims = None,
    ) -> None:
        shape = whole_number("num_outputs", num_outputs), whole_number("rank", rank)
        if rank > num_outputs:
            raise ValueError(f"rank must be at most num_outputs={num_outputs}, but got {rank}.")
        self.mixing = finite("mixing", _first_mixing(*shape) if mixing is None else mixing, axes=2)
        if self.mixing.shape != shape:
            raise ValueError(
                f"mixing must have shape (num_outputs, rank) = {shape}, but has shape "
                f"{self.mixing.shape}. For the default, pass `mixing=None`."
            )
        log_variance = log_of("variance", variance, per_input=True)
        if log_variance.size not in (1, num_outputs):
            raise ValueError(
                f"variance must be one number, or one for each of the {num_outputs} outputs, but "
                f"has {log_variance.size}."
            )
        self.log_variance = log_variance + np.zeros(num_outputs, log_variance.dtype)
        self.active_dims = active_dims

    @property
    def num_outputs(self) -> int:
        return self.mixing.shape[-2]

    @property
    def rank(self) -> int:
        return self.mixing.shape[-1]

    @property
    @precise
    def covariance(self) -> Array:
        """The matrix of covariances between the outputs."""
        own = jnp.asarray(self.variance)[..., None] * np.eye(self.num_outputs, dtype=bool)
        return self.mixing @ self.mixing.mT + own

    def formula(self, x1: Array, x2: Array) -> Array:
        return self._between(x1[None], x2[None])[0, 0]

    def random_feature(self, key: Array, x: Array) -> Array:
        number, mixing, deviation = (part[0] for part in self._looked_up(x[None]))
        draws = jax.random.normal(key, (self.rank + self.num_outputs,), x.dtype)
        return jnp.sum(mixing * draws[: self.rank]) + deviation * draws[self.rank + number]

    def _gram(self, A: Array, B: Array) -> Array:
        return self._between(self._active(A), self._active(B))

    def _between(self, A: Array, B: Array) -> Array:
        i, left_mixing, left_deviation = self._looked_up(A)
        j, right_mixing, right_deviation = self._looked_up(B)
        same = (i[:, None] == j[None, :]).astype(left_deviation.dtype)
        shared = jnp.dot(left_mixing, right_mixing.T, precision="highest")
        return shared + same * jnp.outer(left_deviation, right_deviation)

    def _looked_up(self, X: Array) -> tuple[Array, Array, Array]:
        """Each row's output, with its mixing and its own deviation, which is NaN for no output."""
        if X.shape[1] != 1:
            raise ValueError(
                f"Coregion acts on one column, which numbers the outputs, but was given "
                f"{X.shape[1]}. Name that column with `active_dims`."
            )
        exists = self._are_outputs(X[:, 0])
        numbers = jnp.where(exists, X[:, 0].round(), 0).astype(jnp.int32)
        deviations = jnp.exp(self.log_variance / 2)[numbers]
        return numbers, jnp.asarray(self.mixing)[numbers], jnp.where(exists, deviations, jnp.nan)

    def _are_outputs(self, column: Leaf) -> Leaf:
        whole = column.round()
        return (abs(column - whole) <= _ROUNDING) & (whole >= 0) & (whole < self.num_outputs)

    def _check_inputs(self, X: np.ndarray) -> None:
        column = self._active(X)[:, 0]
        column = column[np.isfinite(column)] * 1.0
        if (strays := column[~self._are_outputs(column)]).size:
            raise ValueError(
                f"The column of Coregion must hold an output's number, a whole number from 0 to "
                f"{self.num_outputs - 1}, but holds {strays[0]:g}. Check `active_dims` and "
                "`num_outputs`, and do not standardise that column."
            )


def _first_mixing(num_outputs: int, rank: int) -> np.ndarray:
    """One function that all share, and faint contrasts. Equal columns would stay equal."""
    phases = np.pi * (np.arange(num_outputs) + 0.5) / num_outputs
    sizes = np.r_[0.5**0.5, np.full(rank - 1, 0.1)]
    return sizes * np.cos(np.outer(phases, np.arange(rank)))
