"""Kernels as functions of a vector, with their gradients, for the searches to move.

The default one is written out in NumPy, so that a default `fit` compiles nothing. Any other kernel
is differentiated by JAX. Values are in units of the targets' variance.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..._base.control import compiled
from ..._base.functions import is_network
from ..._base.host import on_host
from ..._base.parameters import cast_floats
from ..._base.rows import Field, pad
from ..._methods import ExactGP
from ..._tuning.space import Names, map_named, names_of, shifted, split
from ...kernels import RBF, Kernel
from ...kernels._base import finest_scale
from ..model.metric import Metric, unmixed

_TILE = 256  # rows; every Gram matrix is made of these squares, so one shape is compiled

# Takes the gradient of a Gram matrix to those of the vector and of the first rows. For rows with
# themselves, that gradient must be symmetric.
PullBack = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Family(Protocol):
    """The vector 0 is the centre of the prior, and a step of 1 is large along any entry."""

    has_metric: ClassVar[bool]

    @property
    def spread(self) -> np.ndarray:
        """Of the prior."""

    @property
    def strides(self) -> np.ndarray:
        """Of a stochastic search, relative to a log lengthscale's."""

    @property
    def stretches(self) -> list[np.ndarray]:
        """The directions that lengthen each part of the kernel."""

    @property
    def detunings(self) -> list[np.ndarray]:
        """Moves of its periods, whose likelihood has many peaks."""

    @property
    def growth(self) -> np.ndarray:
        """The direction that raises its variance."""

    def gram(self, vector: Field, A: Field, B: Field) -> tuple[np.ndarray, PullBack]: ...

    def diagonal(self, vector: Field, X: Field) -> tuple[np.ndarray, Callable]: ...

    def lengthscales(self, vector: Field, width: int) -> np.ndarray: ...

    def widened(self, vector: Field) -> tuple["Family", np.ndarray]:
        """With the further freedom that many rows can pay for."""

    def build(self, vector: Field) -> tuple[Metric | None, Kernel, float]:
        """The map of the kernel's inputs, the kernel, and the factor that standardises it."""


@dataclasses.dataclass(frozen=True)
class MetricRBF:
    """An RBF under a metric. The vector is the log variance, and then the metric's."""

    has_metric: ClassVar[bool] = True

    origin: np.ndarray
    units: np.ndarray
    mixed: int = 0  # the entries of the mixing matrix

    @property
    def spread(self) -> np.ndarray:
        return np.r_[np.full(1 + len(self.units), 3.0), np.ones(self.mixed)]

    @property
    def strides(self) -> np.ndarray:
        width = len(self.units)
        return np.r_[2, np.ones(width), np.full(self.mixed, 0.5 / width**0.5)]

    @property
    def stretches(self) -> list[np.ndarray]:
        return [np.r_[0, np.ones(len(self.units)), np.zeros(self.mixed)]]

    @property
    def detunings(self) -> list[np.ndarray]:
        return []

    @property
    def growth(self) -> np.ndarray:
        return np.r_[1, np.zeros(len(self.units) + self.mixed)]

    def gram(self, vector: Field, A: Field, B: Field) -> tuple[np.ndarray, PullBack]:
        metric = Metric.of(self.origin, self.units, vector[1:])
        U, V = metric.apply(A), metric.apply(B)
        gram = _unit_rbf(U, V, vector[0])

        def pull_back(slope: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            pulls = slope * gram
            first, d_A = metric.pull_back(A, pulls @ V - (totals := pulls.sum(1))[:, None] * U)
            if A is B:
                return np.r_[totals.sum(), 2 * first], d_A
            second = metric.pull_back(B, pulls.T @ U - pulls.sum(0)[:, None] * V)[0]
            return np.r_[totals.sum(), first + second], d_A

        return gram, pull_back

    def diagonal(self, vector: Field, X: Field) -> tuple[np.ndarray, Callable]:
        values = np.full(len(X), np.exp(vector[0]))
        return values, lambda slope: self.growth * (slope @ values)

    def lengthscales(self, vector: Field, width: int) -> np.ndarray:
        return Metric.of(self.origin, self.units, vector[1:]).lengthscales

    def widened(self, vector: Field) -> tuple[Family, np.ndarray]:
        changes = unmixed(len(self.units))
        return dataclasses.replace(self, mixed=len(changes)), np.r_[vector, changes]

    def build(self, vector: Field) -> tuple[Metric | None, Kernel, float]:
        return Metric.of(self.origin, self.units, vector[1:]), RBF(), np.exp(vector[0])


class GivenKernel:
    """Any kernel, around the values that it came with."""

    has_metric: ClassVar[bool] = False

    @on_host()
    def __init__(self, kernel: Kernel, variance: float, fixed: Names = ()) -> None:
        method = jax.device_get(cast_floats(ExactGP(kernel, capacity=1), np.float64))
        trained, held = split(method, fixed)
        zeros = jax.tree.map(np.zeros_like, trained)

        def per_name(period: float, other: float) -> Any:
            return map_named(lambda name, z: z + (period if name == "period" else other), zeros)

        def gentle(part: Any) -> Any:
            return jax.tree.map(lambda a: a / 10, part) if is_network(part) else part

        # An error in a period builds up with every cycle, and it is easily lost.
        self._steps = _flat(jax.tree.map(gentle, per_name(0.005, 1), is_leaf=is_network).kernel)
        self._trained, self._held, self._variance = trained.kernel, held.kernel, variance
        self.spread = _flat(per_name(0.1, 2).kernel) / self._steps
        self.strides = np.ones(len(self._steps))
        parts = names_of(trained, "lengthscale")
        self.stretches = [_flat(shifted(zeros, part, 1.0).kernel) for part in parts]  # type: ignore[arg-type]
        periods = (_flat(shifted(zeros, name, 1.0).kernel) for name in names_of(trained, "period"))  # type: ignore[arg-type]
        self.detunings = [steps * each for each in periods for steps in range(-20, 21)]
        self.growth = _flat(shifted(zeros, "variance", 1.0).kernel)  # type: ignore[arg-type]

    @on_host()
    def gram(self, vector: Field, A: Field, B: Field) -> tuple[np.ndarray, PullBack]:
        parts, lefts, rights = (self._at(vector), self._held), _tiles(A), _tiles(B)
        gram = np.block([[np.asarray(_gram(*parts, a, b)) for b in rights] for a in lefts])

        @on_host()
        def pull_back(slope: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            slope = pad(pad(slope.T, gram.shape[1]).T, len(gram)) / self._variance
            d_vector, d_A = np.zeros(len(vector)), np.zeros(lefts.shape)
            for i, j in np.ndindex(len(lefts), len(rights)):
                tile = slope[i * _TILE : (i + 1) * _TILE, j * _TILE : (j + 1) * _TILE]
                d_kernel, d_tile = jax.device_get(_gram_slopes(*parts, lefts[i], rights[j], tile))
                d_vector += _flat(d_kernel)
                d_A[i] += d_tile
            return d_vector * self._steps, np.concatenate(d_A)[: len(A)]

        return gram[: len(A), : len(B)] / self._variance, pull_back

    def diagonal(self, vector: Field, X: Field) -> tuple[np.ndarray, Callable]:
        starts = range(0, len(X), _TILE)
        grams = [self.gram(vector, X[i : i + _TILE], X[i : i + _TILE]) for i in starts]

        def pull_back(slope: np.ndarray) -> np.ndarray:
            pairs = zip(starts, grams, strict=True)
            return np.sum([back(np.diag(slope[i : i + _TILE]))[0] for i, (_, back) in pairs], 0)

        return np.concatenate([gram.diagonal().copy() for gram, _ in grams]), pull_back

    def lengthscales(self, vector: Field, width: int) -> np.ndarray:
        return finest_scale(self.build(vector)[1], width)

    def widened(self, vector: Field) -> tuple[Family, np.ndarray]:
        return self, vector

    def build(self, vector: Field) -> tuple[Metric | None, Kernel, float]:
        return None, eqx.combine(self._at(vector), self._held), 1 / self._variance

    def _at(self, vector: np.ndarray) -> Kernel:
        leaves, tree = jax.tree.flatten(self._trained)
        moves = np.split(vector * self._steps, np.cumsum([leaf.size for leaf in leaves]))
        moved = (a + move.reshape(a.shape) for a, move in zip(leaves, moves, strict=False))
        return jax.tree.unflatten(tree, map(np.asarray, moved))


def _unit_rbf(A: np.ndarray, B: np.ndarray, log_variance: float) -> np.ndarray:
    """The Gram matrix of points that are measured in lengthscales, from somewhere near them."""
    left = np.column_stack([A, log_variance - np.vecdot(A, A) / 2, np.ones(len(A))])
    exponents = left @ np.column_stack([B, np.ones(len(B)), np.vecdot(B, B) / -2]).T
    return np.exp(exponents.clip(log_variance - 200, log_variance, out=exponents), out=exponents)


def _flat(tree: object) -> np.ndarray:
    return np.concatenate([np.zeros(0), *map(np.ravel, jax.tree.leaves(tree))])


def _tiles(X: np.ndarray) -> np.ndarray:
    return np.pad(X, ((0, -len(X) % _TILE), (0, 0)), "edge").reshape(-1, _TILE, X.shape[1])


def _traced_gram(trained: Kernel, held: Kernel, A: Field, B: Field) -> Field:
    return eqx.combine(trained, held)._gram(A, B)


@compiled
def _gram_slopes(trained: Kernel, held: Kernel, A: Field, B: Field, slope: Field) -> Field:
    return jax.grad(lambda k, A: jnp.vdot(slope, _traced_gram(k, held, A, B)), (0, 1))(trained, A)


_gram = compiled(_traced_gram)
