"""The two contracts: what the verbs need from a model, and what a method must supply."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from .._base.control import all_finite, chosen, leading, select, when
from .._base.linalg import BLOCK_ROWS
from .._base.parameters import (
    Parameterised,
    same_form,
    same_values,
    whole_number,
)
from .._base.rows import Rows, counter_dtype
from .._base.surrogate import with_surrogate
from . import gradients
from .observation import Process
from .state import Info, Layout, Points, Site, State, Status, advanced, points_of

MAX_CAPACITY = 10_000
Posterior = Any  # each method's own tree of arrays, with an attribute `points`


class Model(Parameterised):
    """What the verbs drive: a method, or something that drives one in turn."""

    @property
    @abc.abstractmethod
    def method(self) -> "Method":
        """The SOGP, POG or ExactGP that holds the hyperparameters."""

    @abc.abstractmethod
    def start(self, layout: Layout, dictionary: Array | None) -> State:
        """The state before any row."""

    @abc.abstractmethod
    def step(self, state: State, row: Rows) -> tuple[State, Info]:
        """Predict one row, and then learn it if it is valid."""

    @abc.abstractmethod
    def step_block(self, state: State, rows: Rows, tested: bool) -> tuple[State, Info, Array]:
        """Take the leading rows of a block all at once, with the result that `step` would give.

        It stops before one that is invalid or needs `step`, and returns how many it took. The info
        of the others is meaningless. If the rows are `tested`, an earlier pass has found that the
        valid ones lead and need no `step`.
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


class Block(NamedTuple):
    """Some rows, each predicted as if all those before it were easy."""

    info: Info
    easy: Array  # which rows need no `step`
    commit: Callable[[Array], Posterior]  # the posterior after the leading rows that a mask marks


class Method(Process, Model):
    """A way to keep a posterior. It supplies the abstract methods below."""

    capacity: int = eqx.field(static=True)

    def __init__(self, capacity: int, *process: Any) -> None:
        Process.__init__(self, *process)
        self.capacity = whole_number("capacity", capacity)
        if self.capacity > MAX_CAPACITY:
            raise ValueError(
                f"capacity must be at most {MAX_CAPACITY}, but got {capacity}: memory and the time "
                "per row grow with its square. It limits the points kept, not the rows seen, and "
                "a few hundred usually serve."
            )

    @abc.abstractmethod
    def prior(self, layout: Layout, dictionary: Array | None) -> Posterior:
        """The posterior before any row."""

    @abc.abstractmethod
    def project(self, posterior: Posterior, X: Array, cross: Array, now: Array) -> Forecast:
        """`forecast`, given the kernel's values between the rows and the slots."""

    @abc.abstractmethod
    def learn(
        self, posterior: Posterior, forecast: Forecast, row: Rows, site: Site
    ) -> tuple[Posterior, Array]:
        """Learn a row through its site, unless it is invalid, and give its status."""

    @abc.abstractmethod
    def learn_block(self, old: Posterior, rows: Rows) -> Block:
        """The method's part of `step_block`. It may find no row easy."""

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
        return 16 if self.capacity < 64 else BLOCK_ROWS

    @property
    def works_in_place(self) -> bool:
        """Whether passes that rewrite a large matrix in place take much of its time."""
        return self.capacity >= 128

    def keeping(self, count: int) -> "Method":
        """This method with `count` more places, which `append` fills."""
        return self.replace(capacity=self.capacity + count)

    def append(self, posterior: Posterior, forecast: Forecast, row: Rows, site: Site) -> Posterior:
        """Learn a row for which there is room, and remove or forget nothing."""
        return self.learn(posterior, forecast, row, site)[0]

    def start(self, layout: Layout, dictionary: Array | None) -> State:
        width = layout.num_features + gradients.TAGS * self.takes_gradients
        posterior = self.prior(layout._replace(num_features=width), dictionary)
        return State(self, jnp.zeros((), counter_dtype(layout.dtype)), posterior)

    def forecast(self, posterior: Posterior, X: Array, now: Array) -> Forecast:
        """Predict the rows `X`, whose row numbers are `now` (one for all, or one each)."""
        return self.project(posterior, X, self.cross(posterior.points, X), now)

    def predict(self, state: State, X: Array) -> Forecast:
        return self.forecast(state._posterior, self.as_values(X), state.num_seen)

    def explained(self, state: State, first: Forecast, second: Forecast) -> Array:
        """What the rows have taken off the kernel's matrix between two forecasts' inputs."""
        return first.explained @ second.explained.T - first.uncertain @ second.uncertain.T

    def step(self, state: State, row: Rows) -> tuple[State, Info]:
        known = jnp.isfinite(row.inputs).all()  # a row whose target is missing is still predicted
        x = jnp.where(known, row.inputs, points_of(state).anchor)
        skipped = jnp.where(row.weights == 0, code(Status.ZERO_WEIGHT), code(Status.NON_FINITE))
        weight = jnp.where((row.weights > 0) & jnp.isfinite(row.weights), row.weights, 1)
        row = self.screened(row.take(None)).filled(x).take(0)
        row = row._replace(weights=weight, numbers=state.num_seen)
        forecast = self.forecast(state._posterior, x[None], state.num_seen)
        forecast = Forecast(*(part[0] for part in forecast))
        mean, variance, density = self.score(row, forecast.mean, forecast.variance)
        site = self.site(row, forecast.mean, forecast.variance)
        valid = chosen(row.valid & all_finite((density, site, self.unit_noise / site.weight)))
        site = select(valid, site, Site(forecast.mean, jnp.ones_like(weight)))
        row = row._replace(valid=valid)
        posterior, status = self.learn(state._posterior, forecast, row, site)
        info = Info(
            jnp.where(known, mean, jnp.nan),
            jnp.where(known, variance, jnp.nan),
            jnp.where(valid, density, 0),
            posterior.points.size,
            jnp.where(valid, status, skipped),
        )
        return advanced(state, posterior, self.counted(row) & _had_room(info)), info

    def step_block(self, state: State, rows: Rows, tested: bool) -> tuple[State, Info, Array]:
        counted, before = self.counted(rows), jnp.arange(rows.length, dtype=state.num_seen.dtype)
        if self.takes_gradients:
            before = jnp.cumsum(counted, dtype=before.dtype) - counted.astype(before.dtype)
        rows = rows._replace(numbers=state.num_seen + before)
        info, easy, commit = self.learn_block(state._posterior, rows)
        taken = rows.valid if tested else chosen(leading(rows.valid & easy))
        learnt = taken & counted & _had_room(info)
        return advanced(state, commit(taken), learnt.sum()), info, taken.sum()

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

    def block_info(self, rows: Rows, mean: Array, variance: Array, *codes: Array) -> Info:
        """From the predictions of f, the model order and the status."""
        size, status = (jnp.broadcast_to(a, rows.valid.shape).astype(jnp.int32) for a in codes)
        scores = jax.vmap(self.score)(rows, mean, variance)
        return Info(*scores, size, status)

    def drift_angle(self, key: Array, ages: Array) -> Array:
        """A random angle whose mean cosine is the correlation of a kept row with the present."""
        return jnp.zeros(ages.shape, self.log_noise_variance.dtype)


def _had_room(info: Info) -> Array:
    return info.status != code(Status.FULL)


def _assumptions(method: Method) -> tuple:
    """All that a posterior's factors depend on, besides the rows."""
    return method.kernel, method.mean, method.unit_noise, method.half_life


def _keep_or_refactor(model: Method, old: State) -> State:
    """Refactoring costs rounding, which an ill-conditioned kernel matrix magnifies."""
    changed = ~same_values(_assumptions(old.model), _assumptions(model))
    return when(changed, lambda _: model.merge([old]), State(model, old.num_seen, old._posterior))


# The posterior depends on the hyperparameters even where they have not moved.
_refactor_if_changed = with_surrogate(_keep_or_refactor, lambda model, old: model.merge([old]))


def pooled_points(states: Sequence[State]) -> Points:
    """All the states' slots, with rows numbered as if their streams had run end to end."""
    parts, offset = [], jnp.zeros_like(states[0].num_seen)
    for state in states:
        points = state._posterior.points
        numbers = jnp.where(points.numbers < 0, -1, points.numbers + offset)
        parts.append(points._replace(numbers=numbers))
        offset += state.num_seen
    return Points(*(jnp.concatenate(field, axis=-1) for field in zip(*parts, strict=True)))


def code(status: Status) -> Array:
    return jnp.asarray(int(status), jnp.int32)
