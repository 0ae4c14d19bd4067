"""Maximising a posterior over hyperparameters, and over a dictionary's positions, by L-BFGS."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax import Array

from .. import _likelihood, _rows, _trainable
from .._driver import compiler_options
from .._state import Points
from . import reservoir, variational
from .reservoir import Sample

_EXACT_SIZES = (64, 256, 512)  # rows are padded to these, to bound the compilations
MOST_EXACT_ROWS = _EXACT_SIZES[-1]
# The prior deviations of the log hyperparameters. A period is trusted, being easy to lose.
_DEVIATIONS = {"period": 0.1, "variance": 3.0, "noise_variance": 3.0}
_DEFAULT_DEVIATION = 2.0
_BOUND_DEVIATIONS = 10
# A position affects fewer rows than a hyperparameter does, so it is given a longer stride.
_POSITION_STRIDE = 3.0
_PERIOD_STRIDE = 0.005  # an error in a period builds up with every cycle

_compiled = functools.partial(jax.jit, compiler_options=compiler_options(in_place=False))
Score = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Space(NamedTuple):
    """A model's trained hyperparameters as one vector, with a Gaussian prior around that model."""

    trained: Any
    held: Any
    deviation: np.ndarray
    lower: np.ndarray

    @classmethod
    def around(cls, model: Any, noise_floor: float) -> "Space":
        trained, held = _trainable.split(model)
        names = _names(trained)
        deviation = np.array([_DEVIATIONS.get(name, _DEFAULT_DEVIATION) for name in names])
        lower = _flat(trained) - _BOUND_DEVIATIONS * deviation
        return cls(
            trained,
            held,
            deviation,
            np.where(names == "noise_variance", np.log(noise_floor), lower),
        )

    @property
    def centre(self) -> np.ndarray:
        return _flat(self.trained)

    @property
    def upper(self) -> np.ndarray:
        return self.centre + _BOUND_DEVIATIONS * self.deviation

    def named(self, name: str) -> np.ndarray:
        return _names(self.trained) == name

    def each_named(self, name: str) -> list[np.ndarray]:
        """`named`, apart for each part of the kernel."""
        sizes = [np.size(leaf) for leaf in jax.tree.leaves(self.trained)]
        owner = np.repeat(np.arange(len(sizes)), sizes)
        return [owner == leaf for leaf in np.unique(owner[self.named(name)])]

    def vector(self, model: Any) -> np.ndarray:
        return np.clip(_flat(_trainable.split(model)[0]), self.lower, self.upper)

    def model(self, vector: Any) -> Any:
        leaves, structure = jax.tree.flatten(self.trained)
        ends = np.cumsum([leaf.size for leaf in leaves])
        parts = [
            vector[end - a.size : end].reshape(a.shape) for a, end in zip(leaves, ends, strict=True)
        ]
        return eqx.combine(jax.tree.unflatten(structure, parts), self.held)

    def log_prior(self, vector: Array) -> Array:
        centre = jnp.concatenate([leaf.reshape(-1) for leaf in jax.tree.leaves(self.trained)])
        return -0.5 * jnp.sum(((vector[: len(centre)] - centre) / self.deviation) ** 2)


class Found(NamedTuple):
    score: float
    vector: np.ndarray


def exact_score(space: Space, sample: Sample) -> Score:
    """The exact log posterior per row, with its gradient."""
    rows = _as_points(sample, next(size for size in _EXACT_SIZES if size >= len(sample.y)))
    arguments = jax.device_put((space, rows))
    return lambda vector: jax.device_get(_exact(vector, *arguments))


class SparseScore:
    """The sparse log posterior per row, of a vector that also holds moves of `dictionary`."""

    def __init__(self, space: Space, sample: Sample, model: Any, dictionary: np.ndarray) -> None:
        spread = sample.X.std(axis=0)
        reach = np.minimum(model.kernel._finest_scale(len(spread)), 3 * spread)
        self.space, self.dictionary, self.stride = space, dictionary, _POSITION_STRIDE * reach
        basis = _as_points(Sample(dictionary, *np.zeros((2, len(dictionary)), int)), model.capacity)
        self.start = np.concatenate([space.vector(model), np.zeros(basis.columns.size)])
        self._arguments = jax.device_put(
            (space, _as_points(sample, reservoir.SIZE), basis, self.stride)
        )

    def __call__(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        return jax.device_get(_sparse(vector, *self._arguments))

    def unpack(self, vector: np.ndarray) -> tuple[Any, np.ndarray]:
        moves = vector[len(self.space.lower) :].reshape(len(self.stride), -1).T
        return self.space.model(vector), self.dictionary + self.stride * moves[
            : len(self.dictionary)
        ]


def value_at(score: Score, vector: np.ndarray) -> float:
    return float(np.nan_to_num(score(vector)[0], nan=-np.inf))


def maximise(score: Score, space: Space, start: np.ndarray, evaluations: int) -> Found:
    """The best finite point that L-BFGS visits within a number of evaluations."""
    best, left = Found(-np.inf, start), evaluations

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best, left
        vector = scaled * stride
        if (left := left - 1) < 0:
            raise StopIteration
        value, gradient = score(vector)
        if not (np.isfinite(value) and np.isfinite(gradient).all()):
            return 1e3 - np.nan_to_num(best.score, neginf=0), np.zeros_like(vector)
        if value > best.score:
            best = Found(float(value), vector)
        # Measured from the first value, so that the test of convergence ignores the units of y.
        return -(value - origin.setdefault("value", value)), -gradient * stride

    origin: dict[str, float] = {}
    unbounded = np.full(len(start) - len(space.lower), np.inf)
    stride = np.r_[np.where(space.named("period"), _PERIOD_STRIDE, 1), np.ones_like(unbounded)]
    limits = np.r_[space.lower, -unbounded], np.r_[space.upper, unbounded]
    bounds = scipy.optimize.Bounds(*(limit / stride for limit in limits))
    options = {"maxcor": 15, "ftol": 1e-7, "gtol": 1e-5}
    with contextlib.suppress(StopIteration):
        scipy.optimize.minimize(
            loss, start / stride, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
    return best


def _flat(tree: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)]).astype(np.float64)


def _names(tree: Any) -> np.ndarray:
    """The name of the hyperparameter behind each entry of `_flat(tree)`."""
    paths = jax.tree.leaves_with_path(tree)
    names = [jax.tree_util.keystr(path[-1:], simple=True).removeprefix("log_") for path, _ in paths]
    return np.repeat(names, [np.size(leaf) for _, leaf in paths])


def _as_points(sample: Sample, size: int) -> Any:
    columns = np.pad(sample.X, ((0, size - len(sample.y)), (0, 0)), mode="edge").T.copy()
    targets, rows = _rows.pad(sample.y * 1.0, size, 0), _rows.pad(sample.rows, size, 0)
    return Points(columns, targets, rows, np.arange(size) < len(sample.y))  # type: ignore[arg-type]


@_compiled
@jax.value_and_grad
def _exact(vector: Array, space: Space, rows: Points) -> Array:
    return (
        _likelihood.dense(space.model(vector), rows) + space.log_prior(vector)
    ) / rows.mask.sum()


@_compiled
def _sparse(
    vector: Array, space: Space, rows: Points, basis: Points, stride: Array
) -> tuple[Array, Array]:
    def build(vector: Array) -> tuple[Any, Points]:
        moves = vector[len(space.lower) :].reshape(basis.columns.shape)
        return space.model(vector), basis._replace(columns=basis.columns + stride[:, None] * moves)

    bound = variational.value_and_gradient(build, vector, rows)
    prior = jax.value_and_grad(space.log_prior)(vector)
    return jax.tree.map(lambda a, b: (a + b) / rows.mask.sum(), bound, prior)
