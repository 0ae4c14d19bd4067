"""Choosing where a search starts. From lengthscales far off, gradients lead to "all is noise"."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._base.rows import Rows
from .._methods import evidence
from .._methods.contract import Method
from .space import Space, map_named, shifted

_STRETCHES = (1 / 100, 1 / 30, 1 / 10, 1 / 3, 1, 3, 10, 30)  # a gradient bridges a factor of 3
_NOISE_SHARES = (0.02, 0.2)  # of the targets' mean square


def best_start(space: Space, current: Method, rows: Rows) -> tuple[Method, Array]:
    """The likeliest of `current` and stretches of the prior's centre, and whether it is new."""
    current = space.trained(current)
    log_scale = jnp.log(jnp.mean(rows.targets**2, where=rows.valid))

    def variant(log_stretch: Array, log_noise_share: Array) -> Method:
        centre = eqx.tree_at(lambda method: method.kernel, current, space.centre)
        stretched = shifted(centre, "lengthscale", log_stretch)
        prior = eqx.combine(stretched, space.held).prior_variance(rows.inputs)
        matched = shifted(stretched, "variance", log_scale - jnp.log(prior.mean(where=rows.valid)))
        noise = log_scale + log_noise_share
        return map_named(lambda name, leaf: noise if name == "noise_variance" else leaf, matched)

    grid = np.log(np.meshgrid(_STRETCHES, _NOISE_SHARES)).reshape(2, -1).astype(log_scale.dtype)
    options = jax.tree.map(
        lambda now, others: jnp.concatenate([now[None], others]), current, jax.vmap(variant)(*grid)
    )
    scores = lax.map(lambda option: evidence.exact(eqx.combine(option, space.held), rows), options)
    best = jnp.argmax(jnp.where(jnp.isfinite(scores), scores, -jnp.inf))
    return eqx.combine(jax.tree.map(lambda leaf: leaf[best], options), space.held), best > 0
