"""SOGP on one row: the forecast, the test for admission, and the cheap and full updates."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ..._base.control import chosen, when
from ..._base.linalg import Edited, applied_to_rows, by_precision, nugget, outer
from ..._base.parameters import Leaf, exp_of
from ..._base.rows import Rows, pad
from ..contract import Forecast, Method, code
from ..state import Layout, Points, Site, Status
from .posterior import Deletion, WeightPosterior, fade, prior_on, scores

CAUTION = 3.0  # anything from 3 to 10 does about as well
# Each row past the first 10 near a candidate holds its weight at zero as firmly as 4 rows at the
# candidate itself would. Settling sooner suits smooth functions of few inputs, and hurts in many.
SETTLED_ROWS, FIRMNESS = 10.0, 4.0
# A fade costs a QR, so it is saved up. Not for long: where the noise is small beside the prior, the
# fresh variance matters well within a half-life.
_FADES_PER_HALF_LIFE, _MOST_UNFADED_ROWS = 10, 32


class Candidate(NamedTuple):
    """A new row, as the posterior just before it sees it."""

    forecast: Forecast
    residual: Array
    variance: Array  # of f, as far as the dictionary can express it
    noise: Array
    gain: Array  # the covariance of y with the weights
    weights: Array
    number: Array  # in the stream

    @property
    def total(self) -> Array:
        return self.variance + self.noise

    @property
    def novelty(self) -> Array:
        """The variance of f(x) that the dictionary cannot express."""
        return self.forecast.unexplained + nugget(self.total.dtype) * self.forecast.prior


class SparseMethod(Method):
    """SOGP's options, and what it does with one row."""

    novelty_tol: Leaf
    admission: str = eqx.field(static=True)
    cheap_updates: bool = eqx.field(static=True)
    log_gradient_noise_variance: Leaf = eqx.field(default=None, kw_only=True)

    @property
    def takes_gradients(self) -> bool:
        return self.log_gradient_noise_variance is not None

    @property
    def gradient_noise_variance(self) -> Leaf:
        return exp_of(self.log_gradient_noise_variance) if self.takes_gradients else None

    @property
    def gradient_weight(self) -> Array:
        """That of a gradient's entry, over that of its row's value."""
        return exp_of(self.log_noise_variance - self.log_gradient_noise_variance)

    def keeping(self, count: int) -> Method:
        capacity = self.capacity + count
        return self.replace(capacity=capacity, novelty_tol=None, cheap_updates=True, half_life=None)

    def prior(self, layout: Layout, dictionary: Array | None) -> WeightPosterior:
        points = Points.empty(self.slots, layout)
        if dictionary is None:
            zeros = jnp.zeros(self.slots, layout.dtype)
            return WeightPosterior(points, points.targets, jnp.diag(zeros), jnp.diag(zeros), zeros)
        mask = jnp.arange(self.slots) < len(dictionary)
        points = points._replace(columns=pad(dictionary, self.slots).T, mask=mask)
        return prior_on(self, points)

    def project(self, posterior: WeightPosterior, X: Array, cross: Array, now: Array) -> Forecast:
        explained = applied_to_rows(posterior.whitener, cross)
        uncertain = applied_to_rows(posterior.root, cross)
        prior = self.prior_variance(X)
        mean = self.prior_mean(X, posterior.points.outputs) + cross @ posterior.weights.T
        return Forecast(mean, prior, cross, explained, uncertain)

    def learn(
        self, posterior: WeightPosterior, forecast: Forecast, row: Rows, site: Site
    ) -> tuple[WeightPosterior, Array]:
        noise, residual = self.unit_noise / site.weight, site.target - forecast.mean
        variance, gain = (forecast.uncertain @ a for a in (forecast.uncertain, posterior.root))
        new = Candidate(forecast, residual, variance, noise, gain, posterior.weights, row.numbers)
        # The stale bound on the variances can wrongly admit a row, but never wrongly refuse one.
        admitted, stale = row.valid & self.admits(posterior, new), posterior.variance_bound
        full = posterior.points.size == self.capacity
        bound = when(admitted & full, lambda _: (posterior.root**2).sum(axis=0), stale)
        posterior = posterior._replace(variance_bound=bound)
        admitted = chosen(admitted & self.admits(posterior, new))
        posterior = self._take(posterior, new, row, site, admitted)
        if self.half_life is not None:
            drift = self.drift(self.fade_period(row.numbers))
            posterior = when(self.fades(row), lambda p: fade(p, drift), posterior)
        grew = jnp.where(full, code(Status.SWAPPED), code(Status.ADDED))
        return posterior, jnp.where(admitted, grew, self.passed_over)

    @property
    def passed_over(self) -> Array:
        return code(Status.CHEAP_UPDATE if self.cheap_updates else Status.DROPPED)

    def _take(
        self, posterior: WeightPosterior, new: Candidate, row: Rows, site: Site, admitted: Array
    ) -> WeightPosterior:
        """Border both roots, make Potter's update and delete, in one pass over each root."""
        old, noise, novelty = posterior.points, new.noise, new.novelty
        slot, learnt = old.free_slot, row.valid & (admitted | self.cheap_updates)
        freedom = self.freedom(posterior, new)

        def extend(carry: tuple) -> tuple:
            _, _, bound, uncertain, gain = carry
            direction = (-new.forecast.explained @ posterior.whitener).at[slot].set(1)
            border = direction / jnp.sqrt(novelty)
            bound = (bound + freedom * border**2).at[slot].set(freedom / novelty)
            uncertain = uncertain.at[slot].set(jnp.sqrt(freedom * novelty))
            return old.insert(slot, row, site), border, bound, uncertain, gain + freedom * direction

        unbordered = jnp.zeros_like(new.gain), posterior.variance_bound, new.forecast.uncertain
        points, border, bound, *vectors = when(admitted, extend, (old, *unbordered, new.gain))
        uncertain, gain, residual = (jnp.where(learnt, v, 0) for v in (*vectors, new.residual))
        total = uncertain @ uncertain + noise
        shrink = uncertain / (total + jnp.sqrt(total) * jnp.sqrt(noise))
        weights = posterior.weights + outer(residual / total, gain)
        is_slot = (jnp.arange(self.slots) == slot).astype(border.dtype)
        whitener = Edited(posterior.whitener).plus(is_slot, border)
        root = Edited(posterior.root).plus(is_slot, jnp.sqrt(freedom) * border).plus(-shrink, gain)

        # The margin keeps this an upper bound where the subtraction cancels.
        narrowed = jnp.maximum(bound - gain**2 / total, 0) + 8 * jnp.finfo(bound).eps * bound
        bound = jnp.where(admitted, narrowed, bound)
        deletion = when(
            admitted & (old.size == self.capacity),
            lambda _: Deletion.of_weakest(weights, bound, old.mask, whitener, root),
            Deletion.none(weights),
        )
        points = points.remove(deletion.slot)
        terms = whitener.plus(*deletion.whitener).terms
        edited = when(admitted, lambda base: Edited(base, terms).value(points.mask), whitener.base)
        root = root.plus(*deletion.root)
        return WeightPosterior(points, deletion.weights, edited, root.value(points.mask), bound)

    def admits(self, posterior: WeightPosterior, row: Candidate) -> Array:
        dtype, mask = row.novelty.dtype, posterior.points.mask
        tolerance = by_precision(dtype, float64=1e-9, float32=1e-3)
        if self.novelty_tol is not None:
            tolerance = self.novelty_tol
        # A repeated input has a novelty of up to two nuggets, and a wholly new one of 1 + nugget.
        least = jnp.maximum(tolerance, 3 * nugget(dtype))
        novel = jnp.minimum(row.novelty, row.forecast.prior) > least * row.forecast.prior
        free = self.freedom(posterior, row) * row.novelty
        variance = row.total + free
        own_score = (jnp.sum(row.residual**2) / row.total) * (free / variance)
        if self.admission == "cautious":
            rival = CAUTION * scores(row.weights, posterior.variance_bound, mask).min()
            rival = jnp.where(self._spares_given_points(posterior, row), jnp.inf, rival)
        else:
            direction = -row.forecast.explained @ posterior.whitener
            gain = row.gain + direction
            weights = row.weights + outer(row.residual / variance, gain)
            variances = posterior.variance_bound + direction**2 / row.novelty - gain**2 / variance
            rival = scores(weights, variances, mask).min()
        return novel & ((posterior.points.size < self.capacity) | (own_score > rival))

    def _spares_given_points(self, posterior: WeightPosterior, row: Candidate) -> Array:
        """Points given to `init` score nothing until rows have taught them, however well placed.

        So for that long, only a row that they mostly cannot express may displace one.
        """
        points, forecast = posterior.points, row.forecast
        is_early = row.number < int(SETTLED_ROWS) * self.capacity
        is_near = 2 * forecast.unexplained < forecast.prior
        return (points.mask & (points.numbers < 0)).any() & is_early & is_near

    def freedom(self, posterior: WeightPosterior, row: Candidate) -> Array:
        """The share of a candidate's novelty that the earlier rows leave it, in a full dictionary.

        Their projections say nothing of a new basis function, so a swap could move the function
        among them at no cost. This stands in for what they would have said.
        """
        if self.admission == "published":
            return jnp.ones_like(row.noise)
        forecast, least = row.forecast, jnp.finfo(row.noise.dtype).tiny ** 0.25
        nearness = 1 - forecast.unexplained / jnp.maximum(forecast.prior, least)
        rows_near = nearness**2 * row.noise / jnp.maximum(row.variance, least)
        held = FIRMNESS * jnp.maximum(rows_near - SETTLED_ROWS, 0) * row.novelty / row.noise
        return jnp.where(posterior.points.size == self.capacity, 1 / (1 + held), 1)

    def fade_period(self, now: Array) -> Array:
        return (self.half_life / _FADES_PER_HALF_LIFE).clip(1, _MOST_UNFADED_ROWS).astype(now.dtype)

    def fades(self, rows: Rows) -> Array:
        if self.half_life is None:
            return jnp.zeros_like(rows.valid)
        return self.counted(rows) & ((rows.numbers + 1) % self.fade_period(rows.numbers) == 0)

    def draw_weights(self, posterior: WeightPosterior, prior_draw: Array, key: Array) -> Array:
        weight_noise, nugget_noise = jax.random.normal(key, (2, self.slots), prior_draw.dtype)
        prior = self.prior_variance(posterior.points.inputs)
        at_slots = prior_draw + jnp.sqrt(nugget(prior.dtype) * prior) * nugget_noise
        interpolant = (posterior.whitener @ at_slots) @ posterior.whitener
        return posterior.weights + weight_noise @ posterior.root - interpolant
