"""A kernel on time as a sum of terms, in each of which known features weight Markov chains.

A Matern is one chain of first-order filters. `Periodic`, `Linear` and `Constant` are features whose
weights never move, so no rotation gathers rounding. A product multiplies features and chains apart.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import ive

from ...kernels import Constant, Kernel, Linear, Matern12, Matern32, Matern52, Periodic
from ...kernels._base import Product, Sum

_ORDERS: dict[type, int] = {Matern12: 1, Matern32: 2, Matern52: 3}
_LEAST_HARMONICS, _TRACED_HARMONICS, _LOST_VARIANCE = 12, 32, 1e-10
_SERIES_TERMS = 17  # enough for float64 below 1


class Term(NamedTuple):
    """Each feature weights the first state of a chain of its own. The first axis is the rows'."""

    features: Array  # (rows, features)
    variances: Array  # (rows, features), the same for every row
    transition: Array  # (rows, order, order), over each row's gap
    noise: Array  # the covariance that the gap adds to a chain of variance 1
    stationary: Array  # and that an endless gap would

    @property
    def size(self) -> int:
        return self.features.shape[-1] * self.transition.shape[-1]


def leaves_of(kernel: Kernel) -> Iterator[Kernel]:
    if type(kernel) in (Sum, Product):
        yield from (leaf for part in (kernel.left, kernel.right) for leaf in leaves_of(part))  # type: ignore[attr-defined]
    elif type(kernel) in (*_ORDERS, Periodic, Linear, Constant):
        yield kernel
    else:
        raise TypeError(
            f"{type(kernel).__name__} has no exact state-space form. StateSpaceGP takes Matern12, "
            "Matern32, Matern52, Periodic, Linear and Constant, and their sums and products. Use "
            "Matern52 for a smooth function, or SOGP for any kernel."
        )


def harmonics_for(kernel: Kernel) -> int:
    """How many waves leave out a negligible share of each `Periodic`."""
    counts = [0]
    for leaf in leaves_of(kernel):
        if isinstance(leaf, Periodic) and isinstance(leaf.log_lengthscale, jax.core.Tracer):
            counts.append(_TRACED_HARMONICS)
        elif isinstance(leaf, Periodic):
            sharpness = math.exp(-2 * np.min(np.asarray(leaf.log_lengthscale)))
            shares = ive(np.arange(2048), min(sharpness, 1e8))
            counts += [_LEAST_HARMONICS, int(np.sum(shares > _LOST_VARIANCE))]
    return max(counts)


def size_of(kernel: Kernel, harmonics: int) -> int:
    """The number of states."""
    if isinstance(kernel, Sum | Product):
        left, right = size_of(kernel.left, harmonics), size_of(kernel.right, harmonics)
        return left + right if isinstance(kernel, Sum) else left * right
    return 2 * harmonics + 1 if isinstance(kernel, Periodic) else _ORDERS.get(type(kernel), 1)


def terms_of(kernel: Kernel, harmonics: int, times: Array, gaps: Array) -> list[Term]:
    if isinstance(kernel, Sum | Product):
        left, right = (terms_of(k, harmonics, times, gaps) for k in (kernel.left, kernel.right))
        if isinstance(kernel, Sum):
            return left + right
        return [jax.vmap(_product)(first, second) for first in left for second in right]

    def value(name: str) -> Array:
        return kernel._per_input(name, times[:, None])[0]

    features, variances = jnp.ones_like(times)[:, None], value("variance")[None]
    still = jnp.ones_like(times)[:, None, None]
    chain = still, 0 * still, still
    if order := _ORDERS.get(type(kernel)):
        chain = _chain(order, gaps * (math.sqrt(2 * order - 1) / value("lengthscale")))
    elif isinstance(kernel, Linear):
        origin = 0 if kernel.origin is None else lax.stop_gradient(value("origin"))
        features = (times - origin)[:, None]
    elif isinstance(kernel, Periodic):
        features = _waves(lax.rem(times, value("period")) / value("period"), harmonics)
        variances = variances * _spectrum(value("lengthscale"), harmonics)
    return [Term(features, jnp.broadcast_to(variances, features.shape), *chain)]


def _product(a: Term, b: Term) -> Term:
    # The stationary covariance less what survives, in a form that does not cancel.
    noise = jnp.kron(a.noise, b.stationary) + jnp.kron(a.stationary - a.noise, b.noise)
    return Term(*map(jnp.kron, a, b))._replace(noise=noise)


def _waves(cycles: Array, harmonics: int) -> Array:
    angles = 2 * jnp.pi * cycles[:, None] * jnp.arange(harmonics + 1, dtype=cycles.dtype)[None]
    return jnp.concatenate([jnp.cos(angles), jnp.sin(angles[:, 1:])], axis=1)


def _spectrum(lengthscale: Array, harmonics: int) -> Array:
    """The variances of `_waves`: the kernel's Fourier series, from its values over one period."""
    cycles = jnp.arange(count := 4 * harmonics + 4, dtype=lengthscale.dtype) / count
    shape = jnp.exp(-2 * (jnp.sin(jnp.pi * cycles) / lengthscale) ** 2)
    shares = jnp.maximum(shape @ _waves(cycles, harmonics)[:, : harmonics + 1] / count, 0)
    return jnp.concatenate([shares[:1], 2 * shares[1:], 2 * shares[1:]])


def _chain(order: int, spans: Array) -> tuple[Array, Array, Array]:
    """Each state smooths the next, and noise drives the last. `spans` are gaps times the rate."""
    spans = jnp.minimum(spans, 1e3)  # nothing survives so long, and powers of it stay finite
    decay, states = jnp.exp(-spans), range(order)
    moves = [decay * spans**k / math.factorial(k) for k in states]
    shares = _gamma_shares(2 * order - 1, 2 * spans, decay**2)

    def stationary(i: int, j: int) -> float:
        m, n = order - 1 - i, order - 1 - j
        return math.comb(m + n, m) * 2 ** (i + j) / math.comb(2 * order - 2, order - 1)

    entries = (
        lambda i, j: moves[j - i] if j >= i else jnp.zeros_like(decay),
        lambda i, j: stationary(i, j) * shares[2 * order - 2 - i - j],
        lambda i, j: jnp.full_like(decay, stationary(i, j)),
    )
    matrices = (jnp.stack([entry(i, j) for i in states for j in states], -1) for entry in entries)
    return tuple(matrix.reshape(-1, order, order) for matrix in matrices)  # type: ignore[return-value]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _gamma_shares(count: int, x: Array, decay: Array) -> list[Array]:
    """The regularised incomplete gamma P(k, x) for k from 1 to `count`, given exp(-x).

    One minus a Poisson sum loses every digit at small gaps, where a covariance would turn negative.
    """
    poisson = [decay * x**k / math.factorial(k) for k in range(count + 1)]
    small, series = jnp.minimum(x, 1), jnp.ones_like(x)
    for k in range(count + _SERIES_TERMS, count, -1):
        series = 1 + series * small * (1 / k)
    last = jnp.where(x < 1, poisson[count] * series, 1 - sum(poisson[:count]))
    return [last + sum(poisson[k:count]) for k in range(1, count + 1)]


@_gamma_shares.defjvp
def _gamma_jvp(count: int, primals: tuple, tangents: tuple) -> tuple[list[Array], list[Array]]:
    (x, decay), slope = primals, tangents[0]
    slopes = [slope * (decay * x**k / math.factorial(k)) for k in range(count)]
    return _gamma_shares(count, x, decay), slopes
