"""The algebra of one row of a Kalman filter, and of its smoother, on one row's terms."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import block_diag

from .terms import Term

_MOST_FUSED_STATES = 32  # beyond them, a product is faster than a sum that XLA fuses


class Belief(NamedTuple):
    """A Gaussian on the states. The smoother's slope and curvature have the same shapes."""

    mean: Array  # (states, outputs)
    covariance: Array


class Moves(NamedTuple):
    """How each row follows from the one before, whatever its target."""

    terms: list[Term]
    gap: Array  # in time
    unexplained: Array  # the function's variance beyond the states, which acts as noise
    advances: Array  # whether later rows go on from this one


class Innovation(NamedTuple):
    """What one row added to a belief."""

    cross: Array  # the states' covariance with the function, before the row
    residual: Array  # of its site, for each output
    precision: Array  # of that residual, or 0 if the row was skipped


def loading(terms: list[Term]) -> Array:
    """The function is this times the states."""
    firsts = (jnp.eye(1, len(term.transition), dtype=term.features.dtype) for term in terms)
    parts = (term.features[:, None] * first for term, first in zip(terms, firsts, strict=True))
    return jnp.concatenate([part.reshape(-1) for part in parts])


def spread(terms: list[Term], field: str) -> Array:
    """The chains' "noise" or "stationary" covariance, on all the states."""
    return block_diag(*(jnp.kron(jnp.diag(term.variances), getattr(term, field)) for term in terms))


def moved(terms: list[Term], matrix: Array) -> Array:
    """The transition times `matrix`, by its small blocks."""
    parts, start = [], 0
    for term in terms:
        own = matrix[start : start + term.size].reshape(len(term.features), 1, -1, matrix.shape[1])
        parts.append(_total(term.transition[None, :, :, None] * own, 2).reshape(term.size, -1))
        start += term.size
    return jnp.concatenate(parts)


def backwards(terms: list[Term]) -> list[Term]:
    return [term._replace(transition=term.transition.T) for term in terms]


def carried(terms: list[Term], belief: Belief) -> Belief:
    return Belief(moved(terms, belief.mean), moved(terms, moved(terms, belief.covariance).T))


def predicted(terms: list[Term], belief: Belief) -> Belief:
    mean, covariance = carried(terms, belief)
    return Belief(mean, covariance + spread(terms, "noise"))


def seen_through(load: Array, belief: Belief) -> tuple[Array, Array, Array]:
    """The function's mean, its variance, and its covariance with the states."""
    cross = _dot(load, belief.covariance)
    return _dot(load, belief.mean), jnp.maximum(_total(load * cross, 0), 0), cross


def conditioned(belief: Belief, load: Array, row: Innovation, noise: Array) -> Belief:
    """In Joseph's form, in which an error in the gain cannot make the covariance indefinite."""
    gain = row.cross * row.precision
    half = belief.covariance - jnp.outer(row.cross, gain)
    whole = half - jnp.outer(gain, _dot(load, half) - noise * gain)
    return Belief(belief.mean + jnp.outer(gain, row.residual), (whole + whole.T) / 2)


def with_earlier(later: Belief, load: Array, row: Innovation) -> Belief:
    """The slope and curvature of the later rows' evidence, with this row's (Bryson and Frazier)."""
    gain = row.cross * row.precision
    slope = later.mean + jnp.outer(load, row.residual * row.precision - _dot(gain, later.mean))
    half = later.covariance - jnp.outer(_dot(gain, later.covariance), load)
    return Belief(slope, half + jnp.outer(load, row.precision * load - _dot(gain, half)))


def _dot(vector: Array, matrix: Array) -> Array:
    if len(vector) > _MOST_FUSED_STATES:
        return vector @ matrix
    return _total(vector[:, None] * matrix, 0)


def _total(array: Array, axis: int) -> Array:
    """A short sum is written out, so that XLA fuses it with its neighbours."""
    if array.shape[axis] > 4:
        return array.sum(axis)
    first, *rest = jnp.unstack(array, axis=axis)
    return sum(rest, first)
