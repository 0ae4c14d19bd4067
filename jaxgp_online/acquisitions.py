"""Scores for where to observe next. Each gives one number for each row of `X`; higher is better.

They describe the function, without noise, and are differentiable in `X`. `suggest` maximises one
over a box. To minimise a function, learn its negative.
"""

import math

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from ._base.control import compiled
from ._base.parameters import Values, cast_floats, finite
from ._base.rows import Data
from ._methods import State, points_of
from ._verbs.checks import check_state, inputs_for
from ._verbs.prediction import in_blocks, in_chunks
from ._verbs.series import check_ahead, refuse_filter

__all__ = ["log_expected_improvement", "upper_confidence_bound", "variance_reduction"]

_TAIL, _TAIL_TERMS = 4.0, 32  # from so many deviations on, so many terms reach float64's precision


def log_expected_improvement(state: State, X: Data, *, best: Values | None = None) -> Array:
    """The log of the expected amount by which the function exceeds `best`.

    Unlike the expectation itself, it does not round to zero far from the best point, so its
    gradient still leads there.

    Args:
        state: what has been learnt, of one output.
        X: inputs of shape (rows, inputs).
        best: by default, the highest posterior mean at the dictionary's points, which a lucky
            noisy target does not inflate.

    Reference: Ament et al., "Unexpected improvements to expected improvement for Bayesian
    optimization", 2023.
    """
    X = _checked(state, X, one_output=True)
    if best is None:
        refuse_filter(state.model, "The default `best`", "Pass `best=`, the value to exceed.")
    best = _best_mean(state) if best is None else finite("best", best)
    return in_chunks(lambda X: _log_expected_improvement(state, X, best), X, state, best)


def upper_confidence_bound(state: State, X: Data, *, deviations: Values = 2.0) -> Array:
    """The posterior mean plus so many posterior standard `deviations`. More explore more."""
    X, deviations = _checked(state, X, one_output=True), finite("deviations", deviations)
    return in_chunks(lambda X: _upper_bound(state, X, deviations), X, state, deviations)


def variance_reduction(state: State, X: Data, *, at: Data = None) -> Array:
    """How much one more row at each input would lower the function's posterior variance.

    This is for learning a function everywhere, and not for finding its maximum. The row has the
    model's `noise_variance`, or 1 under a likelihood that has none.

    Args:
        state: what has been learnt.
        X: inputs of shape (rows, inputs).
        at: the inputs whose mean variance counts. By default, each row's own.

    Reference: Cohn, Ghahramani and Jordan, "Active learning with statistical models", 1996.
    """
    X = _checked(state, X)
    if at is not None and len(at := _checked(state, at)) == 0:
        raise ValueError("`at` needs at least one row. For each row's own variance, leave it out.")
    return in_chunks(lambda X: _variance_reduction(state, X, at), X, state, at)


def _checked(state: State, X: Data, one_output: bool = False) -> Array:
    check_state(state)
    if one_output and state.num_outputs not in (None, 1):
        raise ValueError(
            f"This score ranks one output, but the state has {state.num_outputs}. Combine them in "
            "a score of your own, from `predict(state, X)`."
        )
    check_ahead(state, X := inputs_for(state, X))
    return X


def _moments(state: State, X: Array) -> tuple[Array, Array]:
    """The mean and the deviation, which is floored so that it has a finite slope."""
    forecast = state.model.method.predict(state, X)
    limits = jnp.finfo(X.dtype)
    least = limits.eps * forecast.prior + limits.tiny**0.25
    return forecast.mean.reshape(X.shape[0]), jnp.sqrt(jnp.maximum(forecast.variance, least))


@compiled
def _best_mean(state: State) -> Array:
    """With no points yet, it is the prior mean at the origin."""
    points = points_of(state)
    means, _ = _moments(state, points.filled_inputs[:, : state.num_features])
    return means.max()


@compiled
def _log_expected_improvement(state: State, X: Array, best: Array) -> Array:
    def block(X: Array) -> Array:
        mean, deviation = _moments(state, X)
        lead = (mean - cast_floats(best, X.dtype)) / deviation
        return jnp.log(deviation) + _log_unit_improvement(lead)

    return in_blocks(block, X)


def _log_unit_improvement(z: Array) -> Array:
    """log E[max(z + e, 0)] for a standard normal e, which is log(pdf(z) + z cdf(z)).

    Far below zero those two terms cancel. There, Laplace's continued fraction gives their sum as
    pdf(z) c / (t + c), with t = -z and c = 1 / (t + 2 / (t + 3 / (t + ...))).
    """

    def log_pdf(x: Array) -> Array:
        return -0.5 * x**2 - 0.5 * math.log(2 * math.pi)

    in_tail = z < -_TAIL
    near, t = jnp.where(in_tail, 0, z), jnp.where(in_tail, -z, _TAIL)
    direct = jnp.log(jnp.exp(log_pdf(near)) + near * ndtr(near))
    c = jnp.zeros_like(t)
    for numerator in range(_TAIL_TERMS, 0, -1):
        c = numerator / (t + c)
    return jnp.where(in_tail, log_pdf(t) + jnp.log(c) - jnp.log(t + c), direct)


@compiled
def _upper_bound(state: State, X: Array, deviations: Array) -> Array:
    def block(X: Array) -> Array:
        mean, deviation = _moments(state, X)
        return mean + cast_floats(deviations, X.dtype) * deviation

    return in_blocks(block, X)


@compiled
def _variance_reduction(state: State, X: Array, at: Array | None) -> Array:
    method = state.model.method
    wanted = None if at is None else method.predict(state, at)

    def block(X: Array) -> Array:
        forecast = method.predict(state, X)
        covariances = forecast.variance[:, None]
        if at is not None:
            prior = method.whole_kernel._gram(X, at)
            covariances = prior - method.explained(state, forecast, wanted)
        return jnp.mean(covariances**2, axis=1) / (forecast.variance + method.unit_noise)

    return in_blocks(block, X)
