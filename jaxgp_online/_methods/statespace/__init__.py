"""`StateSpaceGP`: the GP on a time that only rises, and perhaps a place, as a Kalman filter."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._base.control import leading, recomputed, select, when
from ..._base.linalg import per_row
from ..._base.parameters import Leaf, Values, whole_number
from ..._base.rows import Data, Rows, counter_dtype
from ...kernels import Kernel
from ...kernels._transformed import OnColumns
from ...likelihoods import Likelihood
from ..contract import Forecast, Model, code
from ..observation import Mean, Process
from ..state import Info, Layout, Points, Site, State, Status, advanced
from . import kalman
from . import sites as spatial
from .kalman import Belief, Innovation, Moves
from .lanes import in_lanes
from .terms import Term, harmonics_for, size_of, terms_of

MOST_STATES = 2048
_BLOCK_ROWS = 1024  # whose terms are worked out at once, and which a gradient goes over again
_BLOCK_ENTRIES = 2**22  # the most in a block's covariances, which that gradient keeps
_LANED_BLOCK_ROWS, _LEAST_LANED_ROWS, _MOST_LANED_STATES = 4096, 50_000, 6  # where lanes pay
_LARGEST_TARGET = 1e-3  # times the root of the largest float, so that squares stay finite


class Filtered(NamedTuple):
    points: Points  # one slot, with the latest row
    belief: Belief  # at that row's time


class StateSpaceGP(Process, Model):
    """The exact GP on one input, such as time, in fixed memory and a fixed time for each row.

    Given `space`, a row is `(t, *place)`, and the covariance is `kernel` in time times `space`.
    That is exact at the `sites`, and sparse between them.

    Rows must come in rising order; they may be uneven, and repeat. `predict` looks from the latest
    row onwards, and `smooth` at any time.

    Args:
        kernel: Materns, `Periodic`, `Constant` and `Linear`, and their sums and products.
        noise_variance: that of a row of weight 1.
        mean: a prior mean.
        likelihood: for targets that are not the function plus Gaussian noise.
        harmonics: the waves that stand for each `Periodic`. By default, as many as its lengthscale
            needs, or 32 if the model is built from a traced one.
        space: any kernel on the place. Its `active_dims` count from the place's first column.
        sites: places, of shape (sites, columns). The time for a row grows with their square.

    Example:
        state = gp.init(gp.StateSpaceGP(gp.kernels.Matern32(5.0), 0.1), num_features=1)
    """

    harmonics: int | None = eqx.field(static=True)
    _waves: int = eqx.field(static=True)
    space: Kernel | None = eqx.field(default=None, kw_only=True)
    sites: Leaf = eqx.field(default=None, kw_only=True)
    capacity = property(lambda self: 1)
    works_in_place = property(lambda self: False)

    def __init__(
        self,
        kernel: Kernel,
        noise_variance: Values = 0.1,
        *,
        mean: Mean | None = None,
        likelihood: Likelihood | None = None,
        harmonics: int | None = None,
        space: Kernel | None = None,
        sites: Data = None,
    ) -> None:
        Process.__init__(self, kernel, noise_variance, None, mean, likelihood)
        self.harmonics = None if harmonics is None else whole_number("harmonics", harmonics)
        needed = harmonics_for(kernel)
        self._waves = self.harmonics or needed
        self.space, self.sites = spatial.checked(space, sites)
        if self._num_states > MOST_STATES:
            raise ValueError(
                f"This model needs {self._num_states:,} states, but the limit is {MOST_STATES:,}. "
                "Products and sites multiply them, and so does a sharp `Periodic`: use fewer "
                "sites, lengthen its lengthscale, or lower `harmonics`."
            )

    @property
    def method(self) -> Any:
        return self

    @property
    def whole_kernel(self) -> Kernel:
        if self.space is None:
            return self.kernel
        place = range(1, self._width)
        return OnColumns(self.kernel, active_dims=0) * OnColumns(self.space, active_dims=place)

    @property
    def _width(self) -> int:
        return 1 if self.space is None else 1 + self.sites.shape[-1]

    @property
    def _num_states(self) -> int:
        copies = 1 if self.space is None else self.sites.shape[-2]
        return copies * size_of(self.kernel, self._waves)

    def check_width(self, num_features: int) -> None:
        if num_features != self._width:
            wanted = "one input, the time," if self.space is None else "a time and then a place,"
            raise ValueError(
                f"This StateSpaceGP takes {wanted} so {self._width} column(s), but got "
                f"{num_features}. Each column after the time needs one in `sites`, beside a kernel "
                "`space`."
            )

    def sharpened(self) -> "StateSpaceGP":
        """With more harmonics, if training has shortened a lengthscale since it was built."""
        return self.replace() if harmonics_for(self.kernel) > self._waves else self

    def terms(self, X: Array, gaps: Array) -> tuple[list[Term], Array]:
        """Those of the rows `X`, and the variance of the function that the sites leave out."""
        terms = terms_of(self.kernel, self._waves, X[:, 0], gaps)
        if self.space is None:
            return terms, jnp.zeros_like(gaps)
        features, unexplained = spatial.features_of(self.space, self.sites, X[:, 1:])
        terms = [spatial.at_places(term, features) for term in terms]
        return terms, unexplained * self.kernel._diagonal(X[:, :1])

    def start(self, layout: Layout, dictionary: Array | None) -> State:
        if dictionary is not None:
            raise ValueError(
                f"StateSpaceGP takes no dictionary: call `init(model, {self._width})`. Its points "
                "in space are its `sites`."
            )
        posterior = Filtered(Points.empty(1, layout), self._prior(layout.outputs, layout.dtype))
        return State(self, jnp.zeros((), counter_dtype(layout.dtype)), posterior)

    def step(self, state: State, row: Rows) -> tuple[State, Info]:
        state, info = self._filter_block(state, row.take(None))
        return state, Info(*(field[0] for field in info))

    def step_block(self, state: State, rows: Rows, tested: bool) -> tuple[State, Info, Array]:
        taken = leading(rows.valid)
        return *self._filter_block(state, rows._replace(valid=taken)), taken.sum()

    def filter(self, state: State, rows: Rows) -> tuple[State, Info]:
        """What scanning `step` gives. No row is harder than another, so it needs no driver."""
        size = min(max(_BLOCK_ENTRIES // self._num_states**2, 32), _BLOCK_ROWS)
        if not isinstance(rows.length, int) or rows.length <= size:
            return self._filter_block(state, rows)
        laned = rows.length >= _LEAST_LANED_ROWS and self._suits_lanes(state)
        block = recomputed(lambda state, rows: self._filter_block(state, rows, laned))
        state, info = lax.scan(block, state, rows.blocks(_LANED_BLOCK_ROWS if laned else size))
        return state, jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[: rows.length], info)

    def rebase(self, state: State) -> State:
        raise TypeError(
            "StateSpaceGP keeps no rows, so what it learnt cannot move to other hyperparameters. "
            "Stream the rows into a new state, or use `OnlineGPForecaster`, which retunes."
        )

    def merge(self, states: Any) -> State:
        raise TypeError(
            "States of StateSpaceGP cannot be merged, since each holds only its latest time. "
            "Stream all the rows, in order, through one state."
        )

    def predict(self, state: State, X: Array) -> Forecast:
        """NaN before the latest row, of which a filter knows nothing."""
        points, belief = state._posterior
        loads, fresh, gaps = self._loads(points, X)
        mean = (loads @ belief.mean).reshape(-1, *points.outputs)
        mean += self.prior_mean(X, points.outputs)
        variance = fresh + jnp.maximum(((loads @ belief.covariance) * loads).sum(1), 0)
        mean, variance = (
            jnp.where(per_row(gaps < 0, a.ndim), jnp.nan, a) for a in (mean, variance)
        )
        return Forecast(mean, variance, loads, loads[:, :0], loads[:, :0])

    def explained(self, state: State, first: Forecast, second: Forecast) -> Array:
        """What the rows have taken off the kernel's matrix between two forecasts' inputs."""
        learnt = self._prior((), state.dtype).covariance - state._posterior.belief.covariance
        is_early = jnp.isnan(first.variance[:, None] + second.variance[None, :])
        return jnp.where(is_early, jnp.nan, first.cross @ learnt @ second.cross.T)

    def smooth(self, rows: Rows) -> tuple[Array, Array]:
        """The function's mean and variance at sorted rows' times, given the valid ones."""
        times, outputs = rows.inputs[:, 0], rows.targets.shape[1:]
        gaps = jnp.diff(times, prepend=times[:1])
        terms, unexplained = self.terms(rows.inputs, gaps)
        rows = self._usable(rows).filled()._replace(inputs=rows.inputs)
        prior = self._prior(outputs, times.dtype)
        moves = Moves(terms, gaps, unexplained, jnp.ones_like(rows.valid))
        _, (mean, variance, innovations) = self._scan(prior, moves, rows)

        def back(later: Belief, item: tuple[Moves, Innovation]) -> tuple[Belief, tuple]:
            move, row = item
            later = kalman.with_earlier(later, kalman.loading(move.terms), row)
            shift, taken, _ = kalman.seen_through(row.cross, later)
            carry = functools.partial(kalman.carried, kalman.backwards(move.terms))
            return self._if_time_passes(move.gap, carry, later), (shift, taken)

        nothing = jax.tree.map(jnp.zeros_like, prior)
        shift, taken = lax.scan(back, nothing, (moves, innovations), reverse=True)[1]
        return mean + shift.reshape(mean.shape), jnp.maximum(variance - taken, 0)

    def _prior(self, outputs: tuple[int, ...], dtype: Any) -> Belief:
        terms, _ = self.terms(jnp.zeros((1, self._width), dtype), jnp.zeros(1, dtype))
        terms = jax.tree.map(lambda field: field[0], terms)
        covariance = kalman.spread(terms, "stationary")
        return Belief(jnp.zeros((len(covariance), *(outputs or (1,))), dtype), covariance)

    def _loads(self, points: Points, X: Array) -> tuple[Array, Array, Array]:
        """How the function at `X` rests on the latest states, and the variance that is its own."""

        def one(terms: list[Term]) -> tuple[Array, Array]:
            load = kalman.loading(terms)
            fresh = sum(t.noise[0, 0] * (t.variances * t.features**2).sum() for t in terms)
            return kalman.moved(kalman.backwards(terms), load[:, None])[:, 0], jnp.asarray(fresh)

        # Before any row, no time is near the states.
        gaps = jnp.where(points.mask[0], X[:, 0] - points.columns[0, 0], 1e15)
        terms, unexplained = self.terms(X, jnp.where(gaps < 0, 0, gaps))
        loads, fresh = jax.vmap(one)(terms)
        return loads, fresh + unexplained, gaps

    def _usable(self, rows: Rows) -> Rows:
        """A target that would overflow is found first, since each gap is from the last good row."""
        sizes = jnp.abs(rows.targets).reshape(rows.length, -1).max(axis=1)
        is_modest = sizes < _LARGEST_TARGET * jnp.finfo(sizes.dtype).max ** 0.5
        return self.screened(rows._replace(valid=rows.valid & is_modest & self.can_place(rows)))

    def can_place(self, rows: Rows) -> Array:
        """Which rows have a time, and a place where the kernel in space has a value."""
        known = jnp.isfinite(rows.inputs).all(axis=1)
        if self.space is None:
            return known
        return known & jnp.isfinite(self.space._diagonal(rows.inputs[:, 1:]))

    def stand_in(self, time: Array) -> Array:
        """A sound row of inputs, to take the place of one that is not."""
        return time[None] if self.space is None else jnp.concatenate([time[None], self.sites[0]])

    def _if_time_passes(
        self, gap: Array, move: Callable[[Belief], Belief], belief: Belief
    ) -> Belief:
        """Sensors share their times, so most of their rows need not move the states."""
        return move(belief) if self.space is None else when(gap > 0, move, belief)

    def _suits_lanes(self, state: State) -> bool:
        """Chaining them solves a system that float32 could not."""
        is_small = self.space is None and self._num_states <= _MOST_LANED_STATES
        return is_small and self.likelihood is None and state.dtype == jnp.float64

    def _filter_block(self, state: State, given: Rows, laned: bool = False) -> tuple[State, Info]:
        (points, belief), rows = state._posterior, self._usable(jax.tree.map(jnp.asarray, given))
        known, index = self.can_place(rows), jnp.arange(rows.length)
        X = jnp.where(known[:, None], rows.inputs, self.stand_in(points.columns[0, 0])[None])
        times = X[:, 0]
        start = jnp.where(points.mask, points.columns[0], -jnp.inf)
        clocks = jnp.concatenate([start, jnp.where(rows.valid, times, -jnp.inf)])
        latest = lax.scan(_later, start[0], clocks[1:])[1]
        is_late, gaps = times < latest, times - jnp.where(jnp.isfinite(latest), latest, times)
        valid = rows.valid & ~is_late
        weights = jnp.where((rows.weights > 0) & jnp.isfinite(rows.weights), rows.weights, 1)
        rows = rows._replace(valid=valid).filled(X[0])._replace(inputs=X, weights=weights)
        gaps = jnp.where(is_late, 0, gaps)
        terms, unexplained = self.terms(X, gaps)
        moves = Moves(terms, gaps, unexplained, valid)
        if laned:
            levels = self.prior_mean(rows.inputs, points.outputs)
            centred = rows._replace(targets=rows.targets - levels)
            scan = functools.partial(self._scan, is_centred=True)
            belief, (mean, variance, innovations) = in_lanes(scan, belief, moves, centred)
            mean += levels
        else:
            belief, (mean, variance, innovations) = self._scan(belief, moves, rows)

        mean, variance, density = jax.vmap(self.score)(rows, mean, variance)
        learnt = (innovations.precision > 0) & jnp.isfinite(density)
        status = jnp.where(known & is_late, code(Status.OUT_OF_ORDER), code(Status.NON_FINITE))
        status = jnp.where(given.weights == 0, code(Status.ZERO_WEIGHT), status)
        mean, variance = (
            jnp.where(per_row(known & ~is_late, mean.ndim), a, jnp.nan) for a in (mean, variance)
        )
        size = (jnp.isfinite(latest) | valid).astype(jnp.int32)
        status = jnp.where(learnt, code(Status.ADDED), status)
        info = Info(mean, variance, jnp.where(learnt, density, 0), size, status)

        count = learnt.sum(dtype=state.num_seen.dtype)
        last = rows.take(jnp.max(jnp.where(valid, index, 0)))
        last = last._replace(numbers=state.num_seen + count - 1)
        points = points.insert(jnp.where(valid.any(), 0, 1), last, Site(*last[1:3]))
        return advanced(state, Filtered(points, belief), count), info

    def _scan(
        self, belief: Belief, moves: Moves, rows: Rows, is_centred: bool = False
    ) -> tuple[Belief, tuple[Array, Array, Innovation]]:
        """For each row, the function's mean and variance before it, and what it added."""
        outputs = rows.targets.shape[1:]

        def take(old: Belief, item: tuple) -> tuple[Belief, tuple]:
            (terms, gap, unexplained, advances), row, level = item
            belief = self._if_time_passes(gap, functools.partial(kalman.predicted, terms), old)
            load = kalman.loading(terms)
            mean, variance, cross = kalman.seen_through(load, belief)
            mean, variance = mean.reshape(outputs) + level, variance + unexplained
            site = self.site(row, mean, variance)
            residual, noise = (site.target - mean).reshape(-1), self.unit_noise / site.weight
            valid = row.valid & jnp.isfinite(residual.sum() + noise + variance)
            residual, noise = jnp.where(valid, residual, 0), jnp.where(valid, noise, 1)
            row = Innovation(cross, residual, jnp.where(valid, 1 / (variance + noise), 0))
            new = kalman.conditioned(belief, load, row, noise + unexplained)
            return select(advances, new, old), (mean, variance, row)

        levels = (
            jnp.zeros_like(rows.targets) if is_centred else self.prior_mean(rows.inputs, outputs)
        )
        return lax.scan(take, belief, (moves, rows, levels))


def _later(latest: Array, time: Array) -> tuple[Array, Array]:
    return jnp.where(time >= latest, time, latest), latest
