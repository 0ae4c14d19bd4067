"""What SOGP, POG and ExactGP share: their hyperparameters, and the frame of a step."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from .._control import when
from .._linalg import precise
from .._parameters import (
    Leaf,
    Values,
    exp_of,
    log_of,
    positive,
    same_form,
    same_values,
    whole_number,
)
from .._state import Info, Model, Points, State, Status
from ..kernels import Kernel

MAX_CAPACITY = 10_000


class Forecast(NamedTuple):
    """The prediction of the function at some rows, with the products that went into it.

    Its covariance is kernel - explained explained' + uncertain uncertain'.
    """

    mean: Array
    prior: Array
    cross: Array
    explained: Array
    uncertain: Array

    @property
    def unexplained(self) -> Array:
        return jnp.maximum(self.prior - (self.explained**2).sum(-1), 0)

    @property
    def variance(self) -> Array:
        return self.unexplained + (self.uncertain**2).sum(-1)


class Method(Model):
    kernel: Kernel
    log_noise_variance: Leaf
    half_life: Leaf
    capacity: int = eqx.field(static=True)

    def __init__(
        self, kernel: Kernel, noise_variance: Values, capacity: int, half_life: Values | None
    ) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(
                "kernel must be a kernel object such as `jaxgp_online.kernels.RBF()`, but got "
                f"{kernel!r}. For a formula of your own, subclass `kernels.Kernel`."
            )
        self.kernel = kernel
        self.log_noise_variance = log_of("noise_variance", noise_variance)
        self.half_life = None if half_life is None else positive("half_life", half_life)
        self.capacity = whole_number("capacity", capacity)
        if self.capacity > MAX_CAPACITY:
            raise ValueError(
                f"capacity must be at most {MAX_CAPACITY}, but got {capacity}: memory and the time "
                "per row grow with its square. It limits the points kept, not the rows seen, and "
                "a few hundred usually serve."
            )

    @property
    def noise_variance(self) -> Leaf:
        return exp_of(self.log_noise_variance)

    @property
    def _method(self) -> "Method":
        return self

    @property
    def _block_size(self) -> int:
        return 16 if self.capacity < 64 else 28

    @property
    def _projects(self) -> bool:
        """Whether the posterior weighs every row alike, through the dictionary."""
        return False

    @property
    def _law(self) -> Any:
        """All that a posterior's factors depend on, besides the rows."""
        return self.kernel, self.log_noise_variance, self.half_life

    @property
    def _slots(self) -> int:
        return self.capacity + 1  # one for the candidate

    @abc.abstractmethod
    def _forecast(self, posterior: Any, X: Array, now: Array) -> Forecast:
        """Predict the rows `X`, whose row numbers are `now` (one for all, or one each)."""

    @abc.abstractmethod
    def _learn(
        self, posterior: Any, forecast: Forecast, x: Array, y: Array, now: Array, valid: Array
    ) -> tuple[Any, Array]:
        """The next posterior and the status. Unless `valid`, the posterior stays as it is."""

    @abc.abstractmethod
    def _draw_weights(self, posterior: Any, prior_draw: Array, key: Array) -> Array:
        """Weights w that make f + cross w a posterior draw, given a prior draw f at the slots."""

    @abc.abstractmethod
    def _pool(self, states: Sequence[State]) -> Any:
        """The posterior, under this model, of what `states` learnt, in all of their slots."""

    @abc.abstractmethod
    def _shrink(self, posterior: Any, now: Array) -> Any:
        """Remove the weakest points until `capacity` are left."""

    @abc.abstractmethod
    def _repack(self, posterior: Any) -> Any:
        """The same posterior in this model's number of slots."""

    def _combine(self, states: Sequence[State]) -> State:
        now = sum((state.num_seen for state in states[1:]), states[0].num_seen)
        posterior = self._pool(states)
        if len(states) > 1 or states[0].model.capacity > self.capacity:
            posterior = self._shrink(posterior, now)
        if len(posterior.points.mask) != self._slots:
            posterior = self._repack(posterior)
        return State(self, now, posterior)

    def _rebase(self, state: State) -> State:
        old = state.model._unwrap(state)
        if old.model.capacity != self.capacity or not same_form(old.model._law, self._law):
            return self._combine([old])
        return _refactor_if_changed(self, old)

    def _retune(self, state: State, sample: Points, count: Array) -> State:
        """`_rebase`, given a uniform `sample` of the last `count` rows that `state` has seen."""
        return self._combine([state])

    def _step(self, state: State, x: Array, y: Array) -> tuple[State, Info]:
        posterior, now = state._posterior, state.num_seen
        x_finite, y_finite = jnp.isfinite(x).all(), jnp.isfinite(y)
        # Stand-ins keep NaN out of the gradient, which masking the results would not.
        x, y = jnp.where(x_finite, x, posterior.points.anchor), jnp.where(y_finite, y, 0)
        forecast = Forecast(*(part[0] for part in self._forecast(posterior, x[None], now)))
        variance = forecast.variance + self.noise_variance
        density = log_density(y - forecast.mean, variance)
        valid = x_finite & y_finite & jnp.isfinite(density)
        posterior, status = self._learn(posterior, forecast, x, y, now, valid)
        info = Info(
            jnp.where(x_finite, forecast.mean, jnp.nan),
            jnp.where(x_finite, variance, jnp.nan),
            jnp.where(valid, density, 0),
            posterior.points.size,
            jnp.where(valid, status, int(Status.NON_FINITE)).astype(jnp.int32),
        )
        return State(self, now + valid.astype(now.dtype), posterior), info

    def _drift_angle(self, key: Array, ages: Array) -> Array:
        """A random angle whose mean cosine is the correlation of a kept row with the present."""
        return jnp.zeros(ages.shape, self.log_noise_variance.dtype)

    def _cross(self, points: Points, X: Array) -> Array:
        return jnp.where(points.mask[None, :], self.kernel._gram(X, points.inputs), 0)

    def _own_gram(self, points: Points) -> Array:
        """The slots' Gram matrix, with finite nonsense in the unused rows and columns."""
        inputs = jnp.where(points.mask[:, None], points.inputs, points.anchor[None, :])
        return self.kernel._gram(inputs, inputs)

    def _faded_gram(self, points: Points) -> Array:
        """The covariance of the function at each slot's input, as it was at that slot's row."""
        gram = self._own_gram(points)
        if self.half_life is None:
            return gram
        return gram * self._persistence(points.rows[:, None] - points.rows[None, :])

    def _persistence(self, rows_apart: Array) -> Array:
        """The correlation between the function now and itself some rows earlier."""
        half_life = lax.stop_gradient(self.half_life)
        return jnp.exp2(-jnp.abs(rows_apart).astype(half_life.dtype) / (2 * half_life))


@jax.custom_jvp
def _refactor_if_changed(model: Method, old: State) -> State:
    """Refactoring costs rounding, which an ill-conditioned kernel matrix magnifies."""
    kept = State(model, old.num_seen, old._posterior)
    return when(~same_values(old.model._law, model._law), lambda _: model._combine([old]), kept)


@_refactor_if_changed.defjvp
@precise
def _refactor_jvp(primals: tuple, tangents: tuple) -> tuple[State, State]:
    """The posterior depends on the hyperparameters even where they have not moved."""
    return jax.jvp(lambda model, old: model._combine([old]), primals, tangents)


def pooled_points(states: Sequence[State]) -> Points:
    """All the states' slots, with rows numbered as if their streams had run end to end."""
    parts, offset = [], jnp.zeros_like(states[0].num_seen)
    for state in states:
        points = state._posterior.points
        parts.append(points._replace(rows=jnp.where(points.rows < 0, -1, points.rows + offset)))
        offset += state.num_seen
    return Points(*(jnp.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))


def log_density(residual: Array, variance: Array) -> Array:
    return -0.5 * (residual**2 / variance + jnp.log(2 * jnp.pi * variance))


def code(status: Status) -> Array:
    return jnp.asarray(int(status), jnp.int32)


def block_info(y: Array, mean: Array, variance: Array, size: Array, status: Array) -> Info:
    size, status = (jnp.broadcast_to(part, y.shape).astype(jnp.int32) for part in (size, status))
    return Info(mean, variance, log_density(y - mean, variance), size, status)
