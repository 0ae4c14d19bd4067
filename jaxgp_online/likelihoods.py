"""How a target depends on the function f, where that is not through Gaussian noise.

A method learns each row as a Gaussian row that stands in for it, called its site. The site is
chosen from the prediction of f just before the row (assumed density filtering).
"""

import abc
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln, log_ndtr, logsumexp, ndtr

from ._base.linalg import by_precision
from ._base.parameters import Leaf, Parameterised, Values, positive

__all__ = ["Bernoulli", "Likelihood", "Poisson", "StudentT"]

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(32)
_NEWTON_STEPS = 30  # each gains a factor of e at least, and near the mode doubles the digits
_PRECISIONS = 64  # on Student-t's grid
_LEAST_SHARE = 0.1  # of a Student-t site's precision that doubt leaves, to keep its target near
_NEGLIGIBLE = 12.0  # how far a log density falls before its tail is left out
_LEAST_PRECISION = 1e-6  # of a site, over the prediction's: square roots cannot hold a negative one


class Likelihood(Parameterised):
    """To add one, write `log_prob` and `moments`, and `supports` if some targets cannot occur.

    Every float field is trained. The rest is done by quadrature around the mode, which suits a
    `log_prob` that is smooth and concave in f. For any other, override `site` and `log_density`.

        class Exponential(gp.likelihoods.Likelihood):
            def log_prob(self, y, f, noise):
                return -f - y * jnp.exp(-f)

            def moments(self, mean, variance, noise):
                first, second = jnp.exp(mean + variance / 2), 2 * jnp.exp(2 * mean + 2 * variance)
                return first, second - first**2

            def supports(self, y):
                return y >= 0

    Each method takes scalars. `mean` and `variance` are the prediction of f. `noise` is the model's
    `noise_variance` over the row's weight if `uses_noise`, and otherwise 1.
    """

    uses_noise: ClassVar[bool] = False

    @abc.abstractmethod
    def log_prob(self, y: Array, f: Array, noise: Array) -> Array:
        """log p(y | f)."""

    @abc.abstractmethod
    def moments(self, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        """The mean and variance of y."""

    def supports(self, y: Array) -> Array:
        """Whether this target can occur."""
        return jnp.ones(y.shape, bool)

    def log_density(self, y: Array, mean: Array, variance: Array, noise: Array) -> Array:
        """log of the integral of p(y | f) N(f | mean, variance)."""
        return logsumexp(self._tilted(y, mean, variance, noise)[2])

    def site(self, y: Array, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        """The target and noise variance of the Gaussian row that gives f the right two moments.

        Its precision is the slope of a regression of d log p / df on f. Unlike a difference of two
        precisions, that keeps its digits however much or little the row says.
        """
        mode, offsets, log_weights = self._tilted(y, mean, variance, noise)
        weights = jax.nn.softmax(log_weights)
        scores = jax.vmap(jax.grad(self.log_prob, 1), (None, 0, None))(y, mode + offsets, noise)
        shift, score = (weights * offsets).sum(), (weights * scores).sum()
        leverage = weights * (offsets - shift)
        precision = -(leverage * (scores - score)).sum() / (leverage * offsets).sum()
        precision = jnp.maximum(precision, _LEAST_PRECISION / jnp.maximum(variance, 1))
        return mode + shift + score / precision, 1 / precision

    def _mode(self, y: Array, mean: Array, variance: Array, noise: Array) -> Array:
        """Newton's method, taking the best of ever shorter steps."""
        shares = jnp.asarray([0, *(4.0 ** -np.arange(15))], mean.dtype)

        def height(f: Array) -> Array:
            return self.log_prob(y, f, noise) - (f - mean) ** 2 / (2 * variance)

        def improve(_: Array, f: Array) -> Array:
            slope, curvature = jax.value_and_grad(jax.grad(height))(f)
            options = f + shares * slope / jnp.maximum(-curvature, 1 / variance)
            return options[jnp.nanargmax(jax.vmap(height)(options))]

        return lax.fori_loop(0, _NEWTON_STEPS, improve, mean)

    def _tilted(self, y: Array, mean: Array, variance: Array, noise: Array) -> tuple[Array, ...]:
        """Gauss-Hermite nodes, as a mode and offsets, and the log of the integral's parts."""
        frozen, *at = lax.stop_gradient((self, y, mean, variance, noise))
        mode = frozen._mode(*at)
        curvature = -jax.grad(jax.grad(frozen.log_prob, 1), 1)(at[0], mode, at[3])
        deviation = (jnp.maximum(curvature, 0) + 1 / at[2]) ** -0.5
        offsets = deviation * jnp.asarray(_NODES, mean.dtype)
        shares = jnp.asarray(np.log(_NODE_WEIGHTS) + _NODES**2 / 2, mean.dtype) + jnp.log(deviation)
        fits = jax.vmap(self.log_prob, (None, 0, None))(y, mode + offsets, noise)
        return mode, offsets, shares + fits + _log_normal((mode - mean + offsets) ** 2, variance)


class _Gaussian(Likelihood):
    """The default. It and Student-t also take a vector of outputs as `y` and `mean`."""

    uses_noise = True

    def log_prob(self, y: Array, f: Array, noise: Array) -> Array:
        return _log_normal(jnp.sum((y - f) ** 2), noise, y.size)

    def moments(self, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        return mean, variance + noise

    def log_density(self, y: Array, mean: Array, variance: Array, noise: Array) -> Array:
        return self.log_prob(y, mean, variance + noise)

    def site(self, y: Array, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        return y, noise


class StudentT(Likelihood):
    """Heavy-tailed noise, whose squared scale is `noise_variance`. Outliers count for little.

    It is Gaussian noise of an unknown precision, which several outputs of a row share. Its site
    gives f the right mean, and the right variance unless that would barely fall, or would rise.

    Args:
        degrees: the degrees of freedom. They are never trained. At 2 or below, the variance of a
            target is infinite.
    """

    degrees: Leaf
    uses_noise = True

    def __init__(self, degrees: Values = 4.0) -> None:
        self.degrees = positive("degrees", degrees)

    def log_prob(self, y: Array, f: Array, noise: Array) -> Array:
        return jax.scipy.stats.t.logpdf(y, self.degrees, f, jnp.sqrt(noise))

    def moments(self, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        has_variance = self.degrees > 2
        widened = noise * self.degrees / jnp.where(has_variance, self.degrees - 2, 1)
        return mean, jnp.where(has_variance, variance + widened, jnp.inf)

    def log_density(self, y: Array, mean: Array, variance: Array, noise: Array) -> Array:
        return logsumexp(self._mixture(y, mean, variance, noise)[1])

    def site(self, y: Array, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        noises, log_weights = self._mixture(y, mean, variance, noise)
        weights, totals = jax.nn.softmax(log_weights), variance + noises
        total = 1 / (weights / totals).sum()
        # Doubt about the precision leaves f less certain, or even less so than it was before.
        doubt = jnp.mean((y - mean) ** 2) / total * (weights * (total / totals - 1) ** 2).sum()
        stretch = 1 / jnp.maximum(1 - doubt, _LEAST_SHARE) - 1
        return y + stretch * (y - mean), total * ((weights * noises / totals).sum() + stretch)

    def _mixture(self, y: Array, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        """Noise variances on a grid of log precisions, and the log of the density's share at each.

        The grid covers the precision that explains the whole residual. It reaches up to the usual
        precision too, unless the residual is far too large for f to explain.
        """
        squared, half = jnp.sum((y - mean) ** 2), self.degrees / 2
        peak = -jnp.log1p(squared / (noise * (self.degrees + y.size)))
        reach = _NEGLIGIBLE / half + jnp.sqrt(2 * _NEGLIGIBLE / half)
        is_far = squared / (2 * (variance + noise)) > _NEGLIGIBLE - (half + y.size) * peak
        top = jnp.log1p(reach + y.size / half) + jnp.where(is_far, jnp.minimum(peak + 1, 0), 0)
        bottom, top = lax.stop_gradient((peak - reach, top))
        spacing = (top - bottom) / (_PRECISIONS - 1)
        grid = bottom + spacing * jnp.arange(_PRECISIONS, dtype=spacing.dtype)
        prior = half * (grid - jnp.exp(grid) + jnp.log(half)) - gammaln(half) + jnp.log(spacing)
        noises = jnp.exp(jnp.log(noise) - grid)
        return noises, prior + _log_normal(squared, variance + noises, y.size)


class Bernoulli(Likelihood):
    """A label, 0 or 1, that is 1 with the probability Phi(f) (probit)."""

    def log_prob(self, y: Array, f: Array, noise: Array) -> Array:
        return log_ndtr((2 * y - 1) * f)

    def moments(self, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        margin = mean / jnp.sqrt(1 + variance)
        return ndtr(margin), ndtr(margin) * ndtr(-margin)

    def supports(self, y: Array) -> Array:
        return (y == 0) | (y == 1)

    def log_density(self, y: Array, mean: Array, variance: Array, noise: Array) -> Array:
        return self.log_prob(y, mean / jnp.sqrt(1 + variance), noise)

    def site(self, y: Array, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        sign, deviation = 2 * y - 1, jnp.sqrt(1 + variance)
        # Beyond these, a row teaches nothing, or the sum below has lost its digits.
        surest = by_precision(mean.dtype, float64=20.0, float32=6.0)
        margin = jnp.clip(sign * mean / deviation, -surest, surest / 2)
        hazard = jnp.exp(_log_normal(margin**2, jnp.ones_like(margin)) - log_ndtr(margin))
        learnt = hazard * (hazard + margin)
        excess = jnp.maximum(sign * mean / deviation, margin) - sign * mean / deviation
        target = mean + sign * deviation * (1 / (hazard + margin) + excess)
        return target, (1 + variance * (1 - learnt)) / learnt


class Poisson(Likelihood):
    """A count, whose rate is exp(f)."""

    def log_prob(self, y: Array, f: Array, noise: Array) -> Array:
        """Written around f = log y, since the plain terms cancel for a large count."""
        count = jnp.maximum(y, 1)
        gap = f - jnp.log(count)
        stirling = -0.5 * jnp.log(2 * math.pi * count) - 1 / (12 * count) + 1 / (360 * count**3)
        peak = jnp.where(y > 30, stirling, y * jnp.log(count) - count - gammaln(y + 1))
        return peak + y * gap - count * jnp.expm1(gap)

    def moments(self, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        rate = jnp.exp(mean + variance / 2)
        return rate, rate + rate**2 * jnp.expm1(variance)

    def supports(self, y: Array) -> Array:
        return (y >= 0) & (y == jnp.round(y))

    def _mode(self, y: Array, mean: Array, variance: Array, noise: Array) -> Array:
        """With t = f + log variance, it solves exp(t) + t = z. Newton's steps descend on that."""
        z = jnp.log(variance) + mean + variance * y
        t = jnp.where(z < 1, z, jnp.log(jnp.maximum(z, 1)))
        for _ in range(5):
            t -= (jnp.exp(t) + t - z) / (jnp.exp(t) + 1)
        return t - jnp.log(variance)


def _log_normal(squared: Array, variance: Array, count: int = 1) -> Array:
    return -0.5 * (squared / variance + count * jnp.log(2 * math.pi * variance))
