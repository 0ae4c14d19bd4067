"""Sparse online Gaussian processes: every row is learnt, on a dictionary of basis points."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from .._control import leading, when
from .._linalg import (
    Edited,
    applied_to_rows,
    by_precision,
    cholesky,
    identity_like,
    invert_small_lower,
    nugget,
    restrict,
    sound_pivots,
    squared_norms,
)
from .._parameters import Leaf, Values, one_of, positive
from .._state import Info, Points, State, Status
from ..kernels import Kernel
from . import weights as law
from .base import Forecast, Method, block_info, code, pooled_points
from .reprojection import reproject
from .weights import WeightPosterior

CAUTION = 3.0  # anything from 3 to 10 does about as well
_FADES_PER_HALF_LIFE = 10
_LATE_ROUNDING = 4e-8  # the error in a prediction that `absorb` may trade for speed


class _Candidate(NamedTuple):
    """A new row, as the posterior just before it sees it."""

    residual: Array
    prior: Array
    novelty: Array  # the variance of f(x) that the dictionary cannot express
    total: Array  # the variance of y that it can, with the noise
    gain: Array  # the covariance of y with the weights
    explained: Array
    weights: Array


class SOGP(Method):
    """A GP posterior projected, row by row, onto at most `capacity` basis points.

    A row that is novel enough joins the dictionary (a full update); once that is full, it must
    displace the weakest point. Any other row is still learnt, through its projection onto the
    dictionary (a cheap update).

    Args:
        kernel: the prior covariance.
        noise_variance: the variance of the observation noise.
        capacity: the most basis points.
        admission: "cautious" swaps only for a clear gain. "published" is the paper's rule, which
            swaps more often and forgets a little each time.
        novelty_tol: the share of a row's prior variance that must lie outside the dictionary for
            it to be admitted. `None` means 1e-9 in float64 and 1e-3 in float32; 1 admits nothing.
        cheap_updates: if false, rows that are not admitted are dropped.
        half_life: the number of rows over which old evidence fades by half, or `None`.

    Example:
        model = gp.SOGP(gp.kernels.RBF(), noise_variance=0.1, capacity=100)

    Reference: Csato and Opper, "Sparse on-line Gaussian processes", 2002.
    """

    novelty_tol: Leaf
    admission: str = eqx.field(static=True)
    cheap_updates: bool = eqx.field(static=True)

    def __init__(
        self,
        kernel: Kernel,
        noise_variance: Values = 0.1,
        *,
        capacity: int = 200,
        admission: str = "cautious",
        novelty_tol: Values | None = None,
        cheap_updates: bool = True,
        half_life: Values | None = None,
    ) -> None:
        super().__init__(kernel, noise_variance, capacity, half_life)
        self.admission = one_of("admission", admission, ("cautious", "published"))
        if novelty_tol is not None:
            novelty_tol = positive("novelty_tol", novelty_tol, or_zero=True)
        self.novelty_tol = novelty_tol
        if cheap_updates not in (True, False):
            raise TypeError(f"cheap_updates must be True or False, but got {cheap_updates!r}.")
        self.cheap_updates = bool(cheap_updates)

    @property
    def _block_size(self) -> int:
        # XLA spreads a large dictionary's products over threads, which longer blocks wake less.
        return 56 if self.capacity >= 300 else super()._block_size

    @property
    def _works_in_place(self) -> bool:
        return self.capacity >= 128

    def _start(
        self, num_features: int, dtype: DTypeLike, dictionary: Array | None
    ) -> WeightPosterior:
        points = Points.empty(self._slots, num_features, dtype)
        if dictionary is None:
            zeros = jnp.zeros(self._slots, dtype)
            return WeightPosterior(points, zeros, jnp.diag(zeros), jnp.diag(zeros), zeros)
        points = points._replace(
            columns=points.columns.at[:, : len(dictionary)].set(dictionary.T),
            mask=jnp.arange(self._slots) < len(dictionary),
        )
        return self._prior(points)

    def _prior(self, points: Points) -> WeightPosterior:
        return law.prior(points, law.prior_factor(self._own_gram(points), points.mask))

    def _forecast(self, posterior: WeightPosterior, X: Array, now: Array) -> Forecast:
        cross = self._cross(posterior.points, X)
        explained = applied_to_rows(posterior.whitener, cross)
        uncertain = applied_to_rows(posterior.root, cross)
        prior = self.kernel._diagonal(X)
        return Forecast(cross @ posterior.weights, prior, cross, explained, uncertain)

    def _learn(
        self,
        posterior: WeightPosterior,
        forecast: Forecast,
        x: Array,
        y: Array,
        now: Array,
        valid: Array,
    ) -> tuple[WeightPosterior, Array]:
        row = _Candidate(
            y - forecast.mean,
            forecast.prior,
            _novelty(forecast),
            forecast.uncertain @ forecast.uncertain + self.noise_variance,
            forecast.uncertain @ posterior.root,
            forecast.explained,
            posterior.weights,
        )
        # The stale bound on the variances can wrongly admit a row, but never wrongly refuse one.
        admitted = valid & self._admits(posterior, row)
        spread = when(admitted, lambda _: squared_norms(posterior.root, 0), posterior.spread)
        posterior = posterior._replace(spread=spread)
        admitted &= self._admits(posterior, row)
        full = posterior.points.size == self.capacity
        learnt = valid & (admitted | self.cheap_updates)
        posterior = self._take(posterior, row, forecast.uncertain, (x, y, now), learnt, admitted)
        if self.half_life is not None:
            persistence = self._persistence(self._fade_period(now))
            posterior = when(
                valid & self._fades(now), lambda p: law.fade(p, persistence), posterior
            )
        grew = jnp.where(full, code(Status.SWAPPED), code(Status.ADDED))
        return posterior, jnp.where(admitted, grew, self._passed_over)

    @property
    def _passed_over(self) -> Array:
        return code(Status.CHEAP_UPDATE if self.cheap_updates else Status.DROPPED)

    def _take(
        self,
        posterior: WeightPosterior,
        row: _Candidate,
        uncertain: Array,
        point: tuple[Array, Array, Array],
        learnt: Array,
        admitted: Array,
    ) -> WeightPosterior:
        """Border both roots, make Potter's update and delete, in one pass over each root."""
        old, noise = posterior.points, self.noise_variance
        slot = old.free_slot

        def extend(carry: tuple) -> tuple:
            _, _, spread, uncertain, gain = carry
            direction = (-row.explained @ posterior.whitener).at[slot].set(1)
            border = direction / jnp.sqrt(row.novelty)
            spread = (spread + border**2).at[slot].set(1 / row.novelty)
            uncertain = uncertain.at[slot].set(jnp.sqrt(row.novelty))
            return old.insert(slot, *point), border, spread, uncertain, gain + direction

        unbordered = old, jnp.zeros_like(row.gain), posterior.spread, uncertain, row.gain
        points, border, spread, *vectors = when(admitted, extend, unbordered)
        uncertain, gain, residual = (jnp.where(learnt, v, 0) for v in (*vectors, row.residual))
        total = uncertain @ uncertain + noise
        shrink = uncertain / (total + jnp.sqrt(total) * jnp.sqrt(noise))
        weights = posterior.weights + gain * (residual / total)
        is_slot = (jnp.arange(self._slots) == slot).astype(border.dtype)
        whitener = Edited(posterior.whitener).plus(is_slot, border)
        root = Edited(posterior.root).plus(is_slot, border).plus(-shrink, gain)

        # The margin keeps this an upper bound where the subtraction cancels.
        narrowed = jnp.maximum(spread - gain**2 / total, 0) + 8 * jnp.finfo(spread).eps * spread
        spread = jnp.where(admitted, narrowed, spread)
        deletion = when(
            admitted & (old.size == self.capacity),
            lambda _: law.Deletion.of_weakest(weights, spread, old.mask, whitener, root),
            law.Deletion.none(weights),
        )
        points = points.remove(deletion.slot)
        terms = whitener.plus(*deletion.whitener).terms
        return WeightPosterior(
            points,
            deletion.weights,
            when(admitted, lambda base: Edited(base, terms).value(points.mask), whitener.base),
            root.plus(*deletion.root).value(points.mask),
            spread,
        )

    def _admits(self, posterior: WeightPosterior, row: _Candidate) -> Array:
        dtype, mask = row.novelty.dtype, posterior.points.mask
        tolerance = by_precision(dtype, float64=1e-9, float32=1e-3)
        if self.novelty_tol is not None:
            tolerance = self.novelty_tol
        # A repeated input has a novelty of up to two nuggets, and a wholly new one of 1 + nugget.
        least = jnp.maximum(tolerance, 3 * nugget(dtype))
        novel = jnp.minimum(row.novelty, row.prior) > least * row.prior
        variance = row.total + row.novelty
        own_score = (row.residual**2 / row.total) * (row.novelty / variance)
        if self.admission == "cautious":
            rival = CAUTION * law.scores(row.weights, posterior.spread, mask).min()
        else:
            direction = -row.explained @ posterior.whitener
            gain = row.gain + direction
            weights = row.weights + gain * (row.residual / variance)
            spread = posterior.spread + direction**2 / row.novelty - gain**2 / variance
            rival = law.scores(weights, spread, mask).min()
        return novel & ((posterior.points.size < self.capacity) | (own_score > rival))

    def _fade_period(self, now: Array) -> Array:
        return (self.half_life / _FADES_PER_HALF_LIFE).clip(1, 2**30).astype(now.dtype)

    def _fades(self, now: Array) -> Array:
        if self.half_life is None:
            return jnp.zeros(now.shape, bool)
        return (now + 1) % self._fade_period(now) == 0

    def _skim(self, state: State, X: Array, y: Array, usable: Array) -> tuple[State, Info, Array]:
        """A run of cheap updates as one block.

        Supposing that no row is admitted, the Cholesky factor of the block's covariance gives each
        row's prediction and scores in turn. The rows before the first admission are committed.
        """
        old, noise = state._posterior, self.noise_variance
        now = state.num_seen + jnp.arange(len(y), dtype=state.num_seen.dtype)
        forecast = self._forecast(old, X, now)
        uncertain = forecast.uncertain
        covariance = uncertain @ uncertain.T
        unit = identity_like(covariance)
        earlier = jnp.tri(len(y), k=-1, dtype=y.dtype)
        if not self.cheap_updates:  # no row then informs the next
            covariance, earlier = covariance * unit, 0 * earlier
        covariance += noise * unit
        factor = cholesky(covariance)
        inverse, deviation = invert_small_lower(factor), jnp.diagonal(factor)
        surprise = inverse @ (y - forecast.mean)
        gains = uncertain @ old.root  # each row's, were it the first
        rows = _Candidate(
            surprise * deviation,
            forecast.prior,
            _novelty(forecast),
            deviation**2,
            (inverse * deviation[:, None]) @ gains,
            forecast.explained,
            old.weights[None, :] + ((earlier * surprise[None, :]) @ inverse) @ gains,
        )
        admitted = jax.vmap(lambda row: self._admits(old, row))(rows)
        variance = jnp.maximum(rows.total, noise) + forecast.unexplained
        info = block_info(y, y - rows.residual, variance, old.points.size, self._passed_over)
        sound = sound_pivots(factor, covariance) & jnp.isfinite(info.log_density)
        taken = leading(usable & sound & ~admitted & ~self._fades(now))

        new = old
        if self.cheap_updates:
            # Potter's update for a block. The barrier keeps a slow transpose out of the product.
            softened = invert_small_lower(factor + noise**0.5 * unit)
            inverse = restrict(inverse, taken)
            gains, uncertain = (jnp.where(taken[:, None], part, 0) for part in (gains, uncertain))
            shrink = lax.optimization_barrier(restrict(softened, taken).T) @ inverse
            new = old._replace(
                weights=old.weights + (jnp.where(taken, surprise, 0) @ inverse) @ gains,
                root=old.root - lax.optimization_barrier(uncertain.T) @ (shrink @ gains),
            )
        count = taken.sum(dtype=now.dtype)
        return State(self, state.num_seen + count, new), info, count

    def _moments(self, posterior: WeightPosterior, X: Array, y: Array, usable: Array) -> Array:
        """What cheap updates on these rows say, as sums that add across blocks and devices.

        Multiplying the sums by U, in `_absorb`, is half the work of multiplying each row. But it
        squares the conditioning, so it is kept for dictionaries that can afford that.
        """
        points = posterior.points

        def sums(columns: Array, weight: Array, whiten: bool) -> Array:
            cross = self.kernel._gram(points.inputs, columns.T)
            cross *= jnp.outer(points.mask.astype(weight.dtype), weight)
            residual = weight * y - posterior.weights @ cross
            design = posterior.root @ cross if whiten else cross
            return jnp.pad(design @ design.T, (0, 1)).at[:-1, -1].set(design @ residual)

        late, early = (functools.partial(sums, whiten=whiten) for whiten in (False, True))
        return lax.cond(self._whitens_late(posterior), late, early, X.T, usable.astype(y.dtype))

    def _absorb(self, posterior: WeightPosterior, moments: Array) -> WeightPosterior:
        root = posterior.root
        gram, projection = when(
            self._whitens_late(posterior),
            lambda raw: (root @ raw[0] @ root.T, root @ raw[1]),
            (moments[:-1, :-1] / self.noise_variance, moments[:-1, -1] / self.noise_variance),
        )
        return law.observe_moments(posterior, gram, projection)

    def _whitens_late(self, posterior: WeightPosterior) -> Array:
        trace = self.kernel._diagonal(posterior.points.inputs).sum(where=posterior.points.mask)
        condition = trace * squared_norms(posterior.whitener, 0).sum()  # an upper bound, for K
        signal_to_noise = trace / posterior.points.size / self.noise_variance
        return jnp.finfo(trace.dtype).eps * condition * signal_to_noise < _LATE_ROUNDING

    @property
    def _projects(self) -> bool:
        return self.cheap_updates and self.half_life is None

    def _retune(self, state: State, sample: Points, count: Array) -> State:
        if not self._projects:
            return super()._retune(state, sample, count)

        def relearn(posterior: WeightPosterior) -> WeightPosterior:
            start = self._prior(posterior.points)
            moments = self._moments(start, sample.inputs, sample.targets, sample.mask)
            return self._absorb(start, moments)

        def carry_over(old: WeightPosterior) -> WeightPosterior:
            new = self._pool([state])
            before, after = (m._cross(old.points, sample.inputs) for m in (state.model, self))
            weight = count.astype(old.weights.dtype) / sample.size / self.noise_variance
            return reproject(old, new, before, after, self._own_gram(old.points), sample, weight)

        complete = sample.size == state.num_seen  # then there is no need to approximate
        posterior = when(complete, relearn, state._posterior)
        return State(self, state.num_seen, when(~complete, carry_over, posterior))

    def _draw_weights(self, posterior: WeightPosterior, prior_draw: Array, key: Array) -> Array:
        weight_noise, nugget_noise = jax.random.normal(key, (2, self._slots), prior_draw.dtype)
        prior = self.kernel._diagonal(posterior.points.inputs)
        at_slots = prior_draw + jnp.sqrt(nugget(prior.dtype) * prior) * nugget_noise
        interpolant = (posterior.whitener @ at_slots) @ posterior.whitener
        return posterior.weights + weight_noise @ posterior.root - interpolant

    def _pool(self, states: Sequence[State]) -> WeightPosterior:
        """This model's prior, times each state's site, rescaled to this model's noise."""
        points = pooled_points(states)
        home = jnp.arange(len(points.mask))
        if len(states) > 1:  # a point that several dictionaries hold is kept once
            same = (points.inputs[:, None, :] == points.inputs[None, :, :]).all(-1)
            home = jnp.argmax(same & points.mask[None, :], axis=1)
            points = points._replace(mask=points.mask & (home == jnp.arange(len(home))))
        factor = law.prior_factor(self._own_gram(points), points.mask)
        designs, values = [], []
        for state, slots in zip(states, jnp.split(home, len(states)), strict=True):
            design, value = law.site(state._posterior)
            weight = jnp.sqrt(state.model.noise_variance / self.noise_variance)
            span = state._posterior.whitener @ factor[slots]
            designs.append(weight * design @ span)
            values.append(weight * value)
            if len(states) > 1:
                designs.append(law.blind_spot(state._posterior, state.num_seen, span, factor))
                values.append(jnp.zeros_like(points.targets))
        start = law.prior(points, factor)
        return law.observe(start, jnp.concatenate(designs), jnp.concatenate(values))

    def _shrink(self, posterior: WeightPosterior, now: Array) -> WeightPosterior:
        return lax.while_loop(
            lambda p: p.points.size > self.capacity,
            law.delete_weakest,
            posterior,
        )

    def _repack(self, posterior: WeightPosterior) -> WeightPosterior:
        points, source = posterior.points.packed(self._slots)
        whitener, root = (
            restrict(matrix[source][:, source], points.mask)
            for matrix in (posterior.whitener, posterior.root)
        )
        weights = jnp.where(points.mask, posterior.weights[source], 0)
        return WeightPosterior.of(points, weights, whitener, root)


def _novelty(forecast: Forecast) -> Array:
    return forecast.unexplained + nugget(forecast.prior.dtype) * forecast.prior
