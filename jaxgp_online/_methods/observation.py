"""The hyperparameters that every method has, and how they turn a row into a Gaussian one."""

import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from .._base.functions import as_function, with_fixed_code
from .._base.linalg import cholesky, invert_small_lower, outer, per_row
from .._base.parameters import Leaf, Parameterised, Values, log_of, natural, positive
from .._base.rows import Field, Rows
from ..kernels import Kernel
from ..likelihoods import Likelihood, _Gaussian
from . import gradients
from .state import Info, Points, Site

Mean = Callable[[Array], Array]


class Scores(NamedTuple):
    """The prediction of a target, and its log density."""

    mean: Array
    variance: Array
    log_density: Array


class Innovations(NamedTuple):
    """Rows taken in turn, through the Cholesky factor of their sites' covariance."""

    sites: Site
    noise: Array
    factor: Array
    inverse: Array
    surprise: Array  # each site's residual, over its deviation
    mean: Array  # of f, given the rows before
    variance: Array

    def are_finite(self, info: Info) -> Array:
        return jnp.isfinite(info.log_density + self.noise + self.sites.weight)

    def surprise_of(self, taken: Array) -> Array:
        return jnp.where(per_row(taken, self.surprise.ndim), self.surprise, 0)


class Process(Parameterised):
    """A prior on the function, and a likelihood."""

    kernel: Kernel
    log_noise_variance: Leaf
    half_life: Leaf
    mean: Mean | None = eqx.field(default=None, kw_only=True)
    likelihood: Likelihood | None = eqx.field(default=None, kw_only=True)
    noise_variance = natural("noise_variance")

    def __init__(
        self,
        kernel: Kernel,
        noise_variance: Values,
        half_life: Values | None,
        mean: Mean | None,
        likelihood: Likelihood | None,
    ) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(
                "kernel must be a kernel object such as `jaxgp_online.kernels.RBF()`, but got "
                f"{kernel!r}. For a formula of your own, subclass `kernels.Kernel`."
            )
        if not isinstance(likelihood, Likelihood | None):
            raise TypeError(
                "likelihood must be an object such as `jaxgp_online.likelihoods.Bernoulli()`, or "
                f"None for Gaussian noise, but got {likelihood!r}."
            )
        self.kernel = with_fixed_code(kernel)
        self.log_noise_variance = log_of("noise_variance", noise_variance)
        self.half_life = None if half_life is None else positive("half_life", half_life)
        self.mean = None if mean is None else as_function("mean", mean)
        self.likelihood = with_fixed_code(likelihood)

    @property
    def takes_gradients(self) -> bool:
        """Whether its rows and slots are the tagged parts of `gradients`."""
        return False

    @property
    def whole_kernel(self) -> Kernel:
        """The prior covariance of two rows of plain inputs."""
        return self.kernel

    def as_values(self, X: Field) -> Field:
        """Plain inputs, as those of rows that observe the function's value."""
        return gradients.tagged(X) if self.takes_gradients else X

    def counted(self, rows: Rows) -> Array:
        """Which rows count in `num_seen`: of a row's parts, only the last."""
        if not self.takes_gradients:
            return rows.valid
        return rows.valid & (rows.inputs[..., gradients.ENDS_ROW] == 1)

    def observed(self, function: Callable[[Array], Array], X: Array) -> Array:
        """What the rows `X` observe of a function of plain inputs."""
        return gradients.observed(function, X) if self.takes_gradients else function(X)

    def observed_pairs(
        self, function: Callable[[Array, Array], Array], A: Array, B: Array
    ) -> Array:
        if not self.takes_gradients:
            return function(A, B)
        return self.observed(lambda a: self.observed(lambda b: function(a, b).T, B).T, A)

    def gram(self, A: Array, B: Array) -> Array:
        return self.observed_pairs(self.kernel._gram, A, B)

    def prior_variance(self, X: Array) -> Array:
        if not self.takes_gradients:
            return self.kernel._diagonal(X)
        return jax.vmap(lambda x: self.gram(x[None], x[None])[0, 0])(X)

    def mean_of(self, x: Array, outputs: tuple[int, ...]) -> Array:
        """The prior mean at one plain input."""
        value = 0.0 if self.mean is None else jnp.squeeze(self.mean(x))
        return jnp.broadcast_to(value, outputs).astype(x.dtype)

    def prior_mean(self, X: Array, outputs: tuple[int, ...]) -> Array:
        """At the rows of `X`, for targets of the shape `outputs`."""
        return self.observed(jax.vmap(lambda x: self.mean_of(x, outputs)), X)

    def mean_at(self, points: Points) -> Array:
        """The prior mean at the slots, laid out as their targets are."""
        return jnp.where(
            jnp.broadcast_to(points.mask, points.targets.shape),
            self.prior_mean(points.filled_inputs, points.outputs).T,
            0,
        )

    def cross(self, points: Points, X: Array) -> Array:
        return jnp.where(points.mask[None, :], self.gram(X, points.inputs), 0)

    def own_gram(self, points: Points) -> Array:
        """The slots' Gram matrix, with finite nonsense in the unused rows and columns."""
        return self.gram(points.filled_inputs, points.filled_inputs)

    def faded_gram(self, points: Points) -> Array:
        """The covariance of the function at each slot's input, as it was at that slot's row."""
        gram = self.own_gram(points)
        if self.half_life is None:
            return gram
        return gram * self.persistence(points.numbers[:, None] - points.numbers[None, :])

    def persistence(self, rows_apart: Array) -> Array:
        """The correlation between the function now and itself some rows earlier."""
        return jnp.exp(-self.drift(rows_apart))

    def drift(self, rows_apart: Array) -> Array:
        """Minus the log of `persistence`."""
        return jnp.abs(rows_apart).astype(self.half_life.dtype) * (math.log(2) / 2 / self.half_life)

    @property
    def observation(self) -> Likelihood:
        return _Gaussian() if self.likelihood is None else self.likelihood

    @property
    def unit_noise(self) -> Array:
        """The noise variance of a site of weight 1."""
        noise = self.noise_variance
        return noise if self.observation.uses_noise else jnp.ones_like(noise)

    def screened(self, rows: Rows) -> Rows:
        """With the targets that cannot occur marked invalid."""
        if self.likelihood is None:
            return rows
        supported = jax.vmap(self.likelihood.supports)(rows.targets.reshape(-1))
        return rows._replace(valid=rows.valid & supported.reshape(*rows.valid.shape, -1).all(-1))

    def target_moments(self, mean: Array, variance: Array, weight: Array) -> tuple[Array, Array]:
        """Those of one target, given those of f."""
        mean, variance = self.observation.moments(mean, variance, self._noise_given(weight))
        return mean, jnp.broadcast_to(variance, mean.shape)

    def moments(self, mean: Array, variance: Array, noise: bool) -> tuple[Array, Array]:
        """Those of f at one input, for each output, or with `noise` those of a new target."""
        if noise:
            return self.target_moments(mean, variance, jnp.ones_like(variance))
        return mean, jnp.broadcast_to(variance, mean.shape)

    def score(self, row: Rows, mean: Array, variance: Array) -> Scores:
        density = self.observation.log_density(*self._arguments_for(row, mean, variance))
        return Scores(*self.target_moments(mean, variance, row.weights), density)

    def site(self, row: Rows, mean: Array, variance: Array) -> Site:
        """The Gaussian row that stands in for `row`, given the prediction of f there."""
        if self.likelihood is None:
            return Site(row.targets, row.weights)
        target, noise = self.likelihood.site(*self._arguments_for(row, mean, variance))
        return Site(
            target, (self.unit_noise if self.likelihood.uses_noise else row.weights) / noise
        )

    def in_turn(
        self, rows: Rows, mean: Array, covariance: Array, unexplained: Array, least_noise: Array
    ) -> Innovations:
        """Take rows whose f has this mean and covariance, plus an `unexplained` variance each.

        A site depends on the rows before it, so a scan on the small covariance finds them first.
        """

        def take(carry: tuple, index: Array) -> tuple[tuple, Site]:
            mean, covariance = carry
            column, variance = covariance[index], jnp.maximum(covariance[index, index], 0)
            site = self.site(rows.take(index), mean[index], variance + unexplained[index])
            gain = column / (
                variance + jnp.maximum(self.unit_noise / site.weight, least_noise[index])
            )
            mean += outer(gain, site.target - mean[index])
            return (mean, covariance - jnp.outer(gain, column)), site

        sites = Site(rows.targets, rows.weights)
        if self.likelihood is not None:
            rows = jax.tree.map(jnp.asarray, rows)
            sites = lax.scan(take, (mean, covariance), jnp.arange(rows.length))[1]
        noise = jnp.maximum(self.unit_noise / sites.weight, least_noise)
        factor = cholesky(covariance + jnp.diag(noise))
        inverse, earlier = invert_small_lower(factor), jnp.tril(factor, -1)
        surprise = inverse @ (sites.target - mean)
        # From the covariance itself, since a site's noise may be too large to subtract again.
        variance = jnp.maximum(jnp.diagonal(covariance) - (earlier**2).sum(axis=1), 0)
        return Innovations(
            sites, noise, factor, inverse, surprise, mean + earlier @ surprise, variance
        )

    def _noise_given(self, weight: Array) -> Array:
        return self.unit_noise / weight if self.observation.uses_noise else self.unit_noise

    def _arguments_for(self, row: Rows, mean: Array, variance: Array) -> tuple[Array, ...]:
        if self.likelihood is not None:  # a quadrature needs some width
            variance = jnp.maximum(variance, jnp.finfo(variance.dtype).eps * self.unit_noise)
        return row.targets, mean, variance, self._noise_given(row.weights)
