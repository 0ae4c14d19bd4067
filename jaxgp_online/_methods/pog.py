"""Parsimonious online Gaussian processes: an exact GP, compressed after every row."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from .._base.control import all_finite, chosen, recomputed, select, when
from .._base.linalg import Edited, elimination, outer, per_row, squared_norms
from .._base.parameters import Leaf, Values, one_of, positive, whole_number
from .._base.rows import Rows
from .._base.surrogate import with_surrogate
from ..kernels import Kernel
from ..likelihoods import Likelihood
from .contract import Block, Forecast, Method, code
from .observation import Mean
from .state import Points, Site, Status
from .subset import ExactPosterior, SubsetMethod

Newest = tuple[Array, Array]  # the input and the weight of a site
Schedule = Callable[[Array], ArrayLike]

# Removals let rounding build up in W. It is factored afresh on a row count that vmapped streams
# share, once it has had enough of them: at least `capacity`, over which the cubic cost is spread.
_REFRESH_ROWS = 100
_REFRESH_EDITS = 50
_RESITE_ROWS = 1000  # up to this row and at its multiples, a refresh also checks the kept sites
# The kept rows are the surprising ones, so each looks a little like an outlier, and new sites for
# all would keep the dictionary churning. A site is replaced if its gain is off by this factor.
_WRONG_SITE = 40.0  # 25 and 50 do as well; at 100 some early outliers stay


class _Round(NamedTuple):
    """The weakest point of a dictionary, and the distance that removing it would move."""

    slot: Array
    distance: Array


class _Gaps(NamedTuple):
    """How two Gaussians differ, with v the sum of their variances."""

    means: Array  # the squared gap between the means, over v, averaged over the outputs
    variances: Array  # the gap between the variances, over v
    multiplicity: Array | float  # the number of outputs, less what has faded

    @property
    def divergence(self) -> Array:
        """-4 log(1 - H^2), for H their Hellinger distance. Accurate when H is tiny."""
        return self.multiplicity * (self.means - jnp.log1p(-(self.variances**2)))

    def exceed(self, divergence: Array) -> Array:
        """A test of `self.divergence > divergence` without the logarithm, which is not vectorised.

        It may err towards false, where the two agree to rounding.
        """
        slack, gap = self.means - divergence / self.multiplicity, self.variances**2
        margin = 4 * jnp.finfo(slack.dtype).eps
        return (slack + gap > 0) | (1 - gap + margin < jnp.exp(slack))


class POG(SubsetMethod):
    """The exact GP on a dictionary that destructive Hellinger matching pursuit (DHMP) prunes.

    Each row is added. Then the point whose removal moves the posterior least, in Hellinger
    distance, is removed, again and again while `epsilon` allows. A removed row is forgotten.

    Args:
        kernel: the prior covariance.
        noise_variance: the variance of the observation noise.
        capacity: a hard limit on the dictionary. Past it, a point goes whatever its distance.
        epsilon: the distance that a row's removals may cost, or a JAX function from the row count
            (1 at the first row) to that distance. At 0, only `capacity` removes points.
        distance: "process" compares whole posteriors; "newest" compares the predictions at the
            newest input.
        budget: "total" keeps the sum of a row's distances within `epsilon`; "each" tests them
            one by one.
        max_removals: the most removals per row, or `None` for no limit.
        half_life: the number of rows over which old evidence fades by half, or `None`.
        mean: the prior mean, a callable of one point, or `None` for zero.
        likelihood: one of `likelihoods`, or `None` for Gaussian noise.

    Example:
        model = gp.POG(gp.kernels.RBF(), noise_variance=0.1, capacity=100, epsilon=0.01)

    Reference: Koppel, Pradhan and Rajawat, "Consistent online Gaussian process regression without
    the sample complexity bottleneck", 2021.
    """

    _epsilon: Leaf
    _schedule: Schedule | None = eqx.field(static=True)
    distance: str = eqx.field(static=True)
    budget: str = eqx.field(static=True)
    max_removals: int | None = eqx.field(static=True)

    def __init__(
        self,
        kernel: Kernel,
        noise_variance: Values = 0.1,
        *,
        capacity: int = 200,
        epsilon: Values | Schedule = 0.0,
        distance: str = "process",
        budget: str = "total",
        max_removals: int | None = None,
        half_life: Values | None = None,
        mean: Mean | None = None,
        likelihood: Likelihood | None = None,
    ) -> None:
        Method.__init__(self, capacity, kernel, noise_variance, half_life, mean, likelihood)
        self._schedule = epsilon if callable(epsilon) else None
        self._epsilon = None if callable(epsilon) else positive("epsilon", epsilon, or_zero=True)
        self.distance = one_of("distance", distance, ("process", "newest"))
        self.budget = one_of("budget", budget, ("total", "each"))
        limited = max_removals is not None
        self.max_removals = whole_number("max_removals", max_removals) if limited else None

    @property
    def epsilon(self) -> Leaf | Schedule:
        return self._epsilon if self._schedule is None else self._schedule

    @property
    def block_size(self) -> int:
        # A large dictionary keeps so many rows that most of a long block would be wasted.
        return 16 if self.capacity >= 160 else super().block_size

    def learn(
        self, posterior: ExactPosterior, forecast: Forecast, row: Rows, site: Site
    ) -> tuple[ExactPosterior, Array]:
        size, now, valid = posterior.points.size, row.numbers, row.valid
        frozen = lax.stop_gradient((self, posterior, forecast, site))
        unchanged, status, first_round = POG._preview(*frozen, now)

        def add_and_prune(carry: tuple) -> tuple[ExactPosterior, Array]:
            grown, first = self.append(carry[0], forecast, row, site), first_round()
            allowed, full = (
                self._allows(first.distance, 0.0, 0, size + 1, now),
                size == self.capacity,
            )
            pruned = _prune(self, grown, (row.inputs, site.weight), now, first, allowed | full)
            return pruned, _status(allowed, full)

        posterior, status = when(chosen(valid & ~unchanged), add_and_prune, (posterior, status))
        stale = valid & self._is_stale(posterior, now)
        return when(stale, recomputed(lambda p: self._refresh(p, now)), posterior), status

    def learn_block(self, old: ExactPosterior, rows: Rows) -> Block:
        """Rows that are removed as soon as they are added leave the posterior as it was."""
        forecast = self.forecast(old, rows.inputs, rows.numbers)
        sites = jax.vmap(self.site)(rows, forecast.mean, forecast.variance)
        preview = jax.vmap(lambda *row: self._preview(old, *row)[:2])
        unchanged, status = preview(forecast, sites, rows.numbers)
        info = self.block_info(rows, forecast.mean, forecast.variance, old.points.size, status)
        finite = jnp.isfinite(info.log_density + sites.weight + self.unit_noise / sites.weight)
        return Block(info, finite & unchanged & ~self._is_stale(old, rows.numbers), lambda _: old)

    def _preview(
        self, posterior: ExactPosterior, forecast: Forecast, site: Site, now: Array
    ) -> tuple[Array, Array, Callable[[], _Round]]:
        """The first round of DHMP on a new row, without touching W.

        Returns whether the posterior would end as it is, the status that the row then has, and
        a function that finds that round's weakest point.
        """
        points, noise = posterior.points, self._row_noise(forecast.prior, site.weight)
        total, smoother = forecast.variance + noise, forecast.explained @ posterior.whitener
        weight = (site.target - forecast.mean) / total
        narrowed = noise + noise * (forecast.variance / total)
        old = self._gaps(
            posterior.weights - outer(weight, smoother),
            posterior.precision + smoother**2 * (1 / total),
            posterior.noise,
            (smoother * (noise / total), narrowed),
            now - points.numbers,
        )
        own = self._gaps(weight, 1 / total, noise, (forecast.variance / total, narrowed), 0 * now)
        is_weakest = (old.exceed(own.divergence) | ~points.mask).all()

        distance = _hellinger(own.divergence)
        allowed = self._allows(distance, 0.0, 0, points.size + 1, now)

        def affords_another(_: Array) -> Array:
            second = self._weakest(posterior, smoother, total, now)
            return self._allows(second.distance, distance, 1, points.size, now)

        goes_on = when(allowed, affords_another, allowed)
        unchanged = is_weakest & (allowed | (points.size == self.capacity)) & ~goes_on
        is_new = jnp.arange(self.slots) == points.free_slot

        def first_round() -> _Round:
            return _least(jnp.where(is_new, own.divergence, old.divergence), points.mask | is_new)

        return unchanged, _status(allowed, True), first_round

    def _weakest(
        self, posterior: ExactPosterior, smoother: Array, total: Array, now: Array
    ) -> _Round:
        """One round of DHMP."""
        points, weights, _, precision, noise, _ = posterior
        gaps = self._gaps(weights, precision, noise, (smoother, total), now - points.numbers)
        return _least(gaps.divergence, points.mask)

    def _gaps(
        self, weights: Array, precision: Array, noise: Array, newest: tuple, age: Array
    ) -> _Gaps:
        """What leaving out each point would change, in closed form.

        `newest` holds A^-1 k and the noisy variance at the newest input.
        """
        residual_variance, outputs = 1 / precision, weights.size // precision.size
        squares = (weights**2).sum(axis=tuple(range(weights.ndim - precision.ndim)))
        if self.distance == "newest":
            smoother, total = newest
            widening = smoother**2 * residual_variance
            pooled = 1 / (2 * total + widening)
            share = widening * pooled
            return _Gaps(squares * residual_variance * share / outputs, share, outputs)
        # Dropping a row moves the posterior through f at its own input alone.
        leverage = jnp.maximum(1 - noise * precision, jnp.finfo(weights.dtype).eps)
        variances = leverage / (2 - leverage)
        # With a half-life, what counts is the effect on the function as it is now.
        relevance = 1.0 if self.half_life is None else self.persistence(age) ** 2
        return _Gaps(
            squares * residual_variance * variances / outputs, variances, outputs * relevance
        )

    def _allows(
        self, distance: Array, spent: Array | float, removed: Array | int, size: Array, now: Array
    ) -> Array:
        """Whether `epsilon` pays for one more removal, after `removed` that cost `spent`."""
        epsilon = self._epsilon
        if self._schedule is not None:
            epsilon = jnp.asarray(self._schedule((now + 1).astype(distance.dtype)), distance.dtype)
        cost = distance + spent if self.budget == "total" else distance
        limit = self.slots if self.max_removals is None else self.max_removals
        return (epsilon > 0) & (cost <= epsilon) & (size > 1) & (removed < limit)

    def _weakest_at(self, posterior: ExactPosterior, newest: Newest, now: Array) -> _Round:
        x, weight = newest
        forecast = self.forecast(posterior, x[None], now)
        total = forecast.variance[0] + self._row_noise(forecast.prior[0], weight)
        return self._weakest(posterior, forecast.explained[0] @ posterior.whitener, total, now)

    def shrink(self, posterior: ExactPosterior, now: Array) -> ExactPosterior:
        judge = self.replace(distance="process")  # no input is the newest here

        def remove_weakest(posterior: ExactPosterior) -> ExactPosterior:
            unread = posterior.points.anchor, jnp.ones_like(self.unit_noise)
            return _remove(posterior, judge._weakest_at(posterior, unread, now).slot)

        return lax.while_loop(lambda p: p.points.size > self.capacity, remove_weakest, posterior)

    def _is_stale(self, posterior: ExactPosterior, now: Array) -> Array:
        enough = jnp.where(self._resites(now), 1, max(_REFRESH_EDITS, self.capacity))
        return (now % _REFRESH_ROWS == 0) & (posterior.edits >= enough)

    def _resites(self, now: Array) -> Array:
        return (self.likelihood is not None) & ((now < _RESITE_ROWS) | (now % _RESITE_ROWS == 0))

    def _resited(self, posterior: ExactPosterior, now: Array) -> Points:
        """The kept rows, with wrong sites chosen again from their leave-one-out predictions.

        This is a sweep of expectation propagation. Without it, an early outlier that passed for
        signal would stay for good, since the rows that contradict it look like outliers and go.
        """
        rows = posterior.points.rows.filled()
        forecast = self.forecast(posterior, rows.inputs, rows.numbers)
        unlearnt = jnp.where(rows.valid, posterior.noise * posterior.precision, 1)
        variance = jnp.maximum(forecast.prior - squared_norms(forecast.explained, 1), 0) / unlearnt
        mean = forecast.mean - per_row(variance, forecast.mean.ndim) * posterior.weights.T
        target, weight = jax.vmap(self.site)(rows, mean, variance)
        old = posterior.points
        new_total, old_total = (variance + self.unit_noise / w for w in (weight, old.site_weights))
        change = jnp.maximum(new_total / old_total, old_total / new_total)
        is_wrong = chosen(self._resites(now) & (change > _WRONG_SITE))
        target = jnp.where(
            jnp.broadcast_to(is_wrong, old.targets.shape), target.T, old.site_targets
        )
        weight = jnp.where(is_wrong, weight, old.site_weights)
        return old._replace(site_targets=target, site_weights=weight)

    def _refresh(self, posterior: ExactPosterior, now: Array) -> ExactPosterior:
        points = posterior.points if self.likelihood is None else self._resited(posterior, now)
        fresh = self._factor(points)
        return select(all_finite(fresh), fresh, posterior._replace(edits=fresh.edits))


def _hellinger(divergence: Array) -> Array:
    return jnp.sqrt(-jnp.expm1(-divergence / 4))


def _least(divergences: Array, mask: Array) -> _Round:
    finite = jnp.fmin(divergences, jnp.finfo(divergences.dtype).max)
    slot = jnp.argmin(jnp.where(mask, finite, jnp.inf))
    return _Round(slot, _hellinger(finite[slot]))


def _status(allowed: Array, full: ArrayLike) -> Array:
    unpaid = jnp.where(full, code(Status.FORCED), code(Status.ADDED))
    return jnp.where(allowed, code(Status.PRUNED), unpaid)


def _remove(posterior: ExactPosterior, slot: Array) -> ExactPosterior:
    points, before = posterior.points.remove(slot), Edited(posterior.whitener)
    # Read in a branch of its own, W can then be rewritten in place; otherwise XLA copies it.
    zeros, used = jnp.zeros_like(posterior.noise), posterior.points.mask[slot]
    term, row = when(used, lambda _: elimination(before, slot), ((zeros, zeros), zeros))
    whitener = before.plus(*term).value(points.mask)
    weights = posterior.weights - outer(posterior.weights[..., slot] / row[slot], row)
    # Subtracting saves a pass over W, unless it cancels most of the digits.
    precision = (posterior.precision - row**2).at[slot].set(0)
    cancelled = (precision < 1e-2 * posterior.precision).at[slot].set(False).any()
    return ExactPosterior(
        points,
        weights.at[..., slot].set(0),
        whitener,
        when(cancelled, lambda _: squared_norms(whitener, 0), precision),
        posterior.noise,
        posterior.edits + 1,
    )


def _dhmp(
    model: POG, posterior: ExactPosterior, newest: Newest, now: Array, first: _Round, start: Array
) -> ExactPosterior:
    """If `start`, remove the `first` point, and then as many more as `epsilon` allows."""

    def remove_one(carry: tuple) -> tuple:
        _, before, weakest, spent = carry
        after, spent = _remove(before, weakest.slot), spent + weakest.distance
        size = after.points.size

        def affords(distance: Array) -> Array:
            return model._allows(distance, spent, posterior.points.size - size, size, now)

        may_go_on = affords(jnp.zeros_like(spent))
        weakest = when(may_go_on, lambda _: model._weakest_at(after, newest, now), weakest)
        return may_go_on & affords(weakest.distance), after, weakest, spent

    carry = start, posterior, first, jnp.zeros_like(first.distance)
    return lax.while_loop(lambda carry: carry[0], remove_one, carry)[1]


def _replay_dhmp(
    model: POG, posterior: ExactPosterior, newest: Newest, now: Array, first: _Round, start: Array
) -> ExactPosterior:
    """A `while_loop` has no reverse mode, so replay its choices in a form that has."""
    kept = _dhmp(*lax.stop_gradient((model, posterior, newest, now, first, start)))
    mask, edits, slot = chosen((kept.points.mask, kept.edits, first.slot))
    pruned = posterior.points._replace(mask=mask)
    removed = posterior.points.size - pruned.size
    posterior = when(removed == 1, lambda p: _remove(p, slot), posterior)
    posterior = when(removed > 1, recomputed(lambda _: model._factor(pruned)), posterior)
    return posterior._replace(edits=edits)  # so that it refreshes at the same rows


_prune = with_surrogate(_dhmp, _replay_dhmp)
