"""`suggest`: the inputs in a box that an acquisition scores highest."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from . import acquisitions
from ._base.control import compiled, is_traced
from ._base.parameters import whole_number
from ._base.rows import Data, cast, numbers
from ._methods import State, fantasies, points_of
from ._verbs.checks import check_key, check_state, inputs_for
from ._verbs.series import refuse_filter

Acquisition = Callable[[State, Array], Array]
Score = Callable[[Array], Array]  # of points in the unit cube

_UNIFORM_CANDIDATES, _NEARBY_CANDIDATES = 768, 256
_STARTS = 8  # of each kind of candidate
_JITTER = 0.01  # of the box, since a score is often flat just at an observed point
_STEPS, _FIRST_STRIDE, _LONGEST_STRIDE = 50, 0.01, 0.1
_SPEED_UP, _SLOW_DOWN = 1.2, 0.5


def suggest(
    state: State,
    key: Array,
    bounds: Data,
    acquisition: Acquisition = acquisitions.log_expected_improvement,
    count: int = 1,
) -> Array:
    """The `count` inputs within `bounds` to observe next, in an array of shape (count, inputs).

    It scores about a thousand candidates, and follows the gradient from the best of them. Each
    later pick of a batch supposes that the earlier ones were observed at their predicted means,
    which lowers the variance around them. It works under `jit`, `vmap` and `scan`, and derivatives
    treat the result as a constant.

    Args:
        state: what has been learnt.
        key: a JAX key, for the candidates.
        bounds: each input's lowest and highest value, of shape (inputs, 2). Equal ones hold an
            input fixed.
        acquisition: one of `acquisitions`, or any JAX function of (state, X) that scores each row
            by itself. It is maximised. Set its options with `functools.partial`.
        count: the number of inputs to pick.

    Example:
        X_next = gp.suggest(state, jax.random.key(0), [[-5, 10], [0, 15]])
        state, _ = gp.update(state, X_next, objective(X_next))
    """
    check_state(state)
    refuse_filter(state.model, "`suggest`", "Score your candidates with `acquisitions`.")
    check_key(key, "The order is `suggest(state, key, bounds)`.")
    bounds, count = _checked_bounds(state, bounds), whole_number("count", count)
    picks = _suggest(state, key, bounds, _as_tree(acquisition), count)
    if not is_traced(picks) and not np.isfinite(np.asarray(picks)).all():
        raise ValueError(
            "The acquisition gave no finite score anywhere within the bounds. Call it on a few "
            "such inputs to see why."
        )
    return picks


def _checked_bounds(state: State, bounds: Data) -> Array:
    bounds, width = cast(numbers("bounds", bounds), state.dtype), state.num_features
    if bounds.shape != (width, 2) and (width, bounds.shape) != (1, (2,)):
        raise ValueError(
            f"bounds must have shape ({width}, 2), with the lowest and the highest value of each "
            f"input, but has shape {bounds.shape}."
        )
    bounds = bounds.reshape(width, 2)
    if not is_traced(bounds):
        low, high = np.asarray(bounds).T
        if (wrong := np.flatnonzero(~(np.isfinite(low) & np.isfinite(high) & (low <= high)))).size:
            raise ValueError(
                f"Each input needs finite bounds, the lowest first, but input {wrong[0]} has "
                f"{bounds[wrong[0]].tolist()}."
            )
        inputs_for(state, low + np.outer([0, 1 / np.pi, 1], high - low))  # the kernel may object
    return bounds


def _as_tree(acquisition: Acquisition) -> Partial:
    """With its arrays and numbers as leaves, so that new values of them compile nothing."""
    if not callable(acquisition):
        raise TypeError(
            "acquisition must be a function of (state, X), such as "
            f"`acquisitions.upper_confidence_bound`; got {acquisition!r}."
        )
    if isinstance(acquisition, functools.partial):
        held = jax.tree.leaves((acquisition.args, acquisition.keywords))
        if all(eqx.is_array(leaf) or isinstance(leaf, float) for leaf in held):
            return Partial(acquisition.func, *acquisition.args, **acquisition.keywords)
    return Partial(acquisition)


@functools.partial(compiled, static=(4,), threads=False)
def _suggest(state: State, key: Array, bounds: Array, acquisition: Partial, count: int) -> Array:
    state, bounds, acquisition = lax.stop_gradient((state, bounds, acquisition))
    if count == 1:
        return _best_input(state, key, bounds, acquisition)[None]

    def pick(state: State, key: Array) -> tuple[State, Array]:
        x = _best_input(state, key, bounds, acquisition)
        return fantasies.observed_at_mean(state, x), x

    return lax.scan(pick, fantasies.with_room(state, count), jax.random.split(key, count))[1]


def _best_input(state: State, key: Array, bounds: Array, acquisition: Acquisition) -> Array:
    """NaN if nothing has a finite score."""
    low, high = bounds.T

    def placed(units: Array) -> Array:
        inputs = low[None] + units * (high - low)[None]
        rounded = jnp.clip(inputs, low[None], high[None])  # which must not flatten the gradient
        return inputs + lax.stop_gradient(rounded - inputs)

    def score(units: Array) -> Array:
        scores = jnp.asarray(acquisition(state, placed(units)))
        if scores.shape != units.shape[:1]:
            raise ValueError(
                f"An acquisition must give one score for each row, but for {len(units)} rows this "
                f"one gives shape {scores.shape}."
            )
        return jnp.where(jnp.isnan(scores), -jnp.inf, scores).astype(units.dtype)

    kept = points_of(state).filled_inputs[:, : state.num_features]
    kept_units = (kept - low[None]) / jnp.where(high > low, high - low, 1)[None]
    units, scores = _climbed(score, _starts(score, key, kept_units))
    best = jnp.clip(placed(units)[jnp.argmax(scores)], low, high)
    return lax.stop_gradient(jnp.where(scores.max() > -jnp.inf, best, jnp.nan))


def _starts(score: Score, key: Array, kept: Array) -> Array:
    """The best of some uniform points, and of some beside the `kept` ones.

    In many inputs, uniform points alone would miss the narrow peak beside the best row.
    """
    uniform_key, jitter_key = jax.random.split(key)
    width, dtype = kept.shape[1], kept.dtype
    uniform = jax.random.uniform(uniform_key, (_UNIFORM_CANDIDATES, width), dtype)
    centres = kept[np.arange(max(_NEARBY_CANDIDATES, len(kept))) % len(kept)]
    nearby = centres + _JITTER * jax.random.normal(jitter_key, centres.shape, dtype)
    candidates = jnp.concatenate([uniform, nearby.clip(0, 1)])
    groups = (jnp.split(each, [len(uniform)]) for each in (candidates, score(candidates)))
    best = [units[lax.top_k(scores, _STARTS)[1]] for units, scores in zip(*groups, strict=True)]
    return jnp.concatenate(best)


class _Climb(NamedTuple):
    units: Array
    strides: Array
    signs: Array  # of the last step
    best: Array
    best_scores: Array


def _climbed(score: Score, starts: Array) -> tuple[Array, Array]:
    """The best point on the way up from each start, and its score.

    The steps are Rprop's (Riedmiller and Braun, 1993): each input's stride grows until its slope
    turns. That suits a score of any scale, needs no line search, and keeps to the cube by clipping.
    optax's version takes each step one turn late, and so overshoots.
    """

    def step(climb: _Climb, _: None) -> tuple[_Climb, None]:
        scores, pull_back = jax.vjp(score, climb.units)
        signs = jnp.sign(jnp.nan_to_num(pull_back(jnp.ones_like(scores))[0]))
        agreement = signs * climb.signs
        factors = jnp.select([agreement > 0, agreement < 0], [_SPEED_UP, _SLOW_DOWN], 1.0)
        strides = jnp.minimum(climb.strides * factors.astype(starts.dtype), _LONGEST_STRIDE)
        best = jnp.where((scores > climb.best_scores)[:, None], climb.units, climb.best)
        units = jnp.clip(climb.units + signs * strides, 0, 1)
        signs = jnp.where(agreement < 0, 0, signs)  # so that one turn halves the stride only once
        return _Climb(units, strides, signs, best, jnp.maximum(scores, climb.best_scores)), None

    strides, unscored = jnp.full_like(starts, _FIRST_STRIDE), jnp.full_like(starts[:, 0], -jnp.inf)
    first = _Climb(starts, strides, jnp.zeros_like(starts), starts, unscored)
    last, _ = lax.scan(step, first, length=_STEPS)
    return last.best, last.best_scores
