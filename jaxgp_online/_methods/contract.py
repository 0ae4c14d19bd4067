"""The two contracts: what the verbs need from a model, and what a method must supply."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from .._base.control import precise, when
from .._base.parameters import (
    Leaf,
    Parameterised,
    Values,
    log_of,
    natural,
    positive,
    same_form,
    same_values,
    whole_number,
)
from .._base.rows import Rows, counter_dtype
from ..kernels import Kernel
from .state import Info, Points, State, Status, advanced, points_of

MAX_CAPACITY = 10_000
Posterior = Any  # each method's own tree of arrays, with an attribute `points`


class Model(Parameterised):
    """What the verbs drive: a method, or something that drives one in turn."""

    @property
    @abc.abstractmethod
    def method(self) -> "Method":
        """The SOGP, POG or ExactGP that holds the hyperparameters."""

    @abc.abstractmethod
    def start(self, num_features: int, dtype: DTypeLike, dictionary: Array | None) -> State:
        """The state before any row."""

    @abc.abstractmethod
    def step(self, state: State, row: Rows) -> tuple[State, Info]:
        """Predict one row, and then learn it if it is valid."""

    @abc.abstractmethod
    def step_block(self, state: State, rows: Rows) -> tuple[State, Info, Array]:
        """Take the leading rows of a block all at once, with the result that `step` would give.

        The rows are numbered from `state.num_seen`. It stops before one that is invalid or needs
        `step`, and returns how many it took. The info of the others is meaningless.
        """

    @abc.abstractmethod
    def rebase(self, state: State) -> State:
        """`state`, moved to this model."""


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
    """A way to keep a posterior. It supplies the abstract methods below."""

    kernel: Kernel
    log_noise_variance: Leaf
    half_life: Leaf
    capacity: int = eqx.field(static=True)
    noise_variance = natural("noise_variance")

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

    @abc.abstractmethod
    def prior(self, num_features: int, dtype: DTypeLike, dictionary: Array | None) -> Posterior:
        """The posterior before any row."""

    @abc.abstractmethod
    def forecast(self, posterior: Posterior, X: Array, now: Array) -> Forecast:
        """Predict the rows `X`, whose row numbers are `now` (one for all, or one each)."""

    @abc.abstractmethod
    def learn(self, posterior: Posterior, forecast: Forecast, row: Rows) -> tuple[Posterior, Array]:
        """The next posterior, which is the same unless the row is valid, and the status."""

    @abc.abstractmethod
    def learn_block(self, old: Posterior, rows: Rows) -> tuple[Posterior, Info, Array]:
        """`step_block` on a posterior. It returns which rows it took, and may take none."""

    @abc.abstractmethod
    def draw_weights(self, posterior: Posterior, prior_draw: Array, key: Array) -> Array:
        """Weights w that make f + cross w a posterior draw, given a prior draw f at the slots."""

    @abc.abstractmethod
    def pool(self, states: Sequence[State]) -> Posterior:
        """The posterior, under this model, of what `states` learnt, in all of their slots."""

    @abc.abstractmethod
    def shrink(self, posterior: Posterior, now: Array) -> Posterior:
        """Remove the weakest points until `capacity` are left."""

    @abc.abstractmethod
    def repack(self, posterior: Posterior) -> Posterior:
        """The same posterior in this model's number of slots."""

    # The rest is written in terms of those.

    @property
    def method(self) -> "Method":
        return self

    @property
    def slots(self) -> int:
        return self.capacity + 1  # one for the candidate

    @property
    def block_size(self) -> int:
        return 16 if self.capacity < 64 else 28  # whole vector lanes, and under 1,024 entries

    @property
    def works_in_place(self) -> bool:
        """Whether passes that rewrite a large matrix in place take much of its time."""
        return False

    def start(self, num_features: int, dtype: DTypeLike, dictionary: Array | None) -> State:
        posterior = self.prior(num_features, dtype, dictionary)
        return State(self, jnp.zeros((), counter_dtype(dtype)), posterior)

    def predict(self, state: State, X: Array) -> Forecast:
        return self.forecast(state._posterior, X, state.num_seen)

    def step(self, state: State, row: Rows) -> tuple[State, Info]:
        known = jnp.isfinite(row.inputs).all()  # a row whose target is missing is still predicted
        x, y = (
            jnp.where(known, row.inputs, points_of(state).anchor),
            jnp.where(row.valid, row.targets, 0),
        )
        forecast = Forecast(*(part[0] for part in self.predict(state, x[None])))
        variance = forecast.variance + self.noise_variance
        density = log_density(y - forecast.mean, variance)
        valid = row.valid & jnp.isfinite(density)
        row = Rows(x, y, state.num_seen, valid)
        posterior, status = self.learn(state._posterior, forecast, row)
        info = Info(
            jnp.where(known, forecast.mean, jnp.nan),
            jnp.where(known, variance, jnp.nan),
            jnp.where(valid, density, 0),
            posterior.points.size,
            jnp.where(valid, status, code(Status.NON_FINITE)),
        )
        return advanced(state, posterior, valid), info

    def step_block(self, state: State, rows: Rows) -> tuple[State, Info, Array]:
        posterior, info, taken = self.learn_block(state._posterior, rows)
        return advanced(state, posterior, taken.sum()), info, taken.sum()

    def merge(self, states: Sequence[State]) -> State:
        """One state of this model, from all that `states` learnt."""
        now = sum((state.num_seen for state in states[1:]), states[0].num_seen)
        posterior = self.pool(states)
        if len(states) > 1 or states[0].model.capacity > self.capacity:
            posterior = self.shrink(posterior, now)
        if len(posterior.points.mask) != self.slots:
            posterior = self.repack(posterior)
        return State(self, now, posterior)

    def rebase(self, state: State) -> State:
        old = state.model.method
        if old.capacity == self.capacity and same_form(_assumptions(old), _assumptions(self)):
            return _refactor_if_changed(self, State(old, state.num_seen, state._posterior))
        return self.merge([state])

    def gram(self, A: Array, B: Array) -> Array:
        return self.kernel._gram(A, B)

    def prior_variance(self, X: Array) -> Array:
        return self.kernel._diagonal(X)

    def cross(self, points: Points, X: Array) -> Array:
        return jnp.where(points.mask[None, :], self.gram(X, points.inputs), 0)

    def own_gram(self, points: Points) -> Array:
        """The slots' Gram matrix, with finite nonsense in the unused rows and columns."""
        inputs = jnp.where(points.mask[:, None], points.inputs, points.anchor[None, :])
        return self.gram(inputs, inputs)

    def faded_gram(self, points: Points) -> Array:
        """The covariance of the function at each slot's input, as it was at that slot's row."""
        gram = self.own_gram(points)
        if self.half_life is None:
            return gram
        return gram * self.persistence(points.numbers[:, None] - points.numbers[None, :])

    def persistence(self, rows_apart: Array) -> Array:
        """The correlation between the function now and itself some rows earlier."""
        half_life = lax.stop_gradient(self.half_life)
        return jnp.exp2(-jnp.abs(rows_apart).astype(half_life.dtype) / (2 * half_life))

    def drift_angle(self, key: Array, ages: Array) -> Array:
        """A random angle whose mean cosine is the correlation of a kept row with the present."""
        return jnp.zeros(ages.shape, self.log_noise_variance.dtype)


def _assumptions(method: Method) -> tuple:
    """All that a posterior's factors depend on, besides the rows."""
    return method.kernel, method.log_noise_variance, method.half_life


@jax.custom_jvp
def _refactor_if_changed(model: Method, old: State) -> State:
    """Refactoring costs rounding, which an ill-conditioned kernel matrix magnifies."""
    changed = ~same_values(_assumptions(old.model), _assumptions(model))
    return when(changed, lambda _: model.merge([old]), State(model, old.num_seen, old._posterior))


@_refactor_if_changed.defjvp
@precise
def _refactor_jvp(primals: tuple, tangents: tuple) -> tuple[State, State]:
    """The posterior depends on the hyperparameters even where they have not moved."""
    return jax.jvp(lambda model, old: model.merge([old]), primals, tangents)


def pooled_points(states: Sequence[State]) -> Points:
    """All the states' slots, with rows numbered as if their streams had run end to end."""
    parts, offset = [], jnp.zeros_like(states[0].num_seen)
    for state in states:
        points = state._posterior.points
        numbers = jnp.where(points.numbers < 0, -1, points.numbers + offset)
        parts.append(points._replace(numbers=numbers))
        offset += state.num_seen
    return Points(*(jnp.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))


def log_density(residual: Array, variance: Array) -> Array:
    return -0.5 * (residual**2 / variance + jnp.log(2 * jnp.pi * variance))


def code(status: Status) -> Array:
    return jnp.asarray(int(status), jnp.int32)


def block_info(y: Array, mean: Array, variance: Array, size: Array, status: Array) -> Info:
    size, status = (jnp.broadcast_to(part, y.shape).astype(jnp.int32) for part in (size, status))
    return Info(mean, variance, log_density(y - mean, variance), size, status)
