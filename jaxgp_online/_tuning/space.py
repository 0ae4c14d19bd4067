"""The parameter space: which leaves are trained, their names, bound, prior and starts."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.tree_util import KeyPath

from .._base.control import Carry, compiled
from .._base.functions import is_network
from .._base.linalg import by_precision, per_row
from .._base.parameters import Leaf
from .._base.rows import Rows
from .._methods import Method, evidence
from ..kernels import Projected

Names = str | Iterable[str]

_LOG = re.compile(r"\blog_")
_SETTINGS = {"epsilon", "novelty_tol", "half_life", "likelihood.degrees", "sites"}
# Of the prior on each log. It only decides what the rows leave open; but a period is easily lost.
_DEVIATIONS, _DEFAULT_DEVIATION = {"period": 0.1}, 2.0
_NETWORK_STRIDE = 0.1  # which brings the default rates down to the usual 0.02
_STRETCHES = (1 / 100, 1 / 30, 1 / 10, 1 / 3, 1, 3, 10, 30)  # a gradient bridges a factor of 3
_NOISE_SHARES = (0.02, 0.2)  # of the targets' mean square


class Space(NamedTuple):
    """Maps a method to the unconstrained tree that an optimiser moves, and back."""

    held: Method  # with `None` for the trained leaves
    noise_floor: Leaf
    centre: Any = None  # of the prior: a kernel, with `None` for the leaves that are held
    noise_centre: Array | None = None

    def trained(self, method: Method) -> Method:
        is_trained = jax.tree.map(lambda a: a is None, self.held, is_leaf=lambda a: a is None)
        return eqx.filter(method, is_trained)

    def free(self, method: Method) -> Method:
        """The trained leaves, all as logs. A noise is the log of its excess over the floor."""

        def excess(log: Array) -> Array:
            return jnp.log(jnp.maximum(jnp.exp(log) - self.noise_floor, self.noise_floor / 10))

        return _mapped(self.trained(method), excess, jnp.log)

    def model(self, free: Method) -> Method:
        trained = _mapped(free, lambda log: jnp.logaddexp(log, jnp.log(self.noise_floor)), jnp.exp)
        return eqx.combine(trained, self.held)

    def penalty(self, method: Method) -> Array:
        """The negative log prior."""
        gaps = jax.tree.map(jnp.subtract, self.trained(method).kernel, self.centre)
        scores = map_named(lambda name, gap: gap / _DEVIATIONS.get(name, _DEFAULT_DEVIATION), gaps)
        leaves = jax.tree.leaves(scores)
        if self.noise_centre is not None:
            leaves.append((method.log_noise_variance - self.noise_centre) / _DEFAULT_DEVIATION)
        return sum((jnp.sum(leaf**2) for leaf in leaves), 0 * self.noise_floor) / 2


def best_start(space: Space, current: Method, rows: Rows) -> tuple[Method, Array]:
    """The likeliest of `current` and stretches of the prior's centre, and whether it is new.

    From lengthscales that are far off, gradients lead to "all is noise".
    """
    log_scale, current = jnp.log(_typical_square(current, rows)), space.trained(current)

    def variant(log_stretch: Array, log_noise_share: Array) -> Method:
        centre = eqx.tree_at(lambda method: method.kernel, current, space.centre)
        stretched = shifted(centre, "lengthscale", log_stretch)
        prior = eqx.combine(stretched, space.held).prior_variance(rows.filled().inputs)
        matched = shifted(stretched, "variance", log_scale - jnp.log(prior.mean(where=rows.valid)))
        noise = log_scale + log_noise_share
        return map_named(lambda name, leaf: noise if name == "noise_variance" else leaf, matched)

    grid = np.log(np.meshgrid(_STRETCHES, _NOISE_SHARES)).reshape(2, -1).astype(log_scale.dtype)
    variants = jax.vmap(variant)(*grid)
    options = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), current, variants)
    scores = lax.map(lambda option: evidence.exact(eqx.combine(option, space.held), rows), options)
    best = jnp.argmax(jnp.where(jnp.isfinite(scores), scores, -jnp.inf))
    return eqx.combine(jax.tree.map(lambda leaf: leaf[best], options), space.held), best > 0


def split(
    method: Method, fixed: Names = (), *, must_exist: bool = True, half_life: bool = False
) -> tuple[Method, Method]:
    """The trained leaves and the rest. `fixed` holds names, or parts of them."""
    names = names_of(method)
    free = set(names) - (set() if method.observation.uses_noise else {"noise_variance"})
    free |= {"half_life"} if half_life else set()
    for pattern in [fixed] if isinstance(fixed, str) else fixed:
        matches = set(names_of(method, pattern))
        if must_exist and not matches and pattern not in {*_SETTINGS, "origin", "degrees"}:
            raise ValueError(
                f"fixed names {pattern!r}, but this model's hyperparameters are "
                f"{', '.join(names)}. Give one of these, or a part of one such as 'lengthscale'."
            )
        free -= {*matches, pattern}
    return eqx.partition(method, jax.tree.map_with_path(lambda p, _: _name(p) in free, method))


def names_of(method: Method, pattern: str | None = None) -> list[str]:
    """The full names of the hyperparameters, or of those that `pattern` is a part of."""
    paths = (path for path, leaf in jax.tree.leaves_with_path(method) if _can_train(path, leaf))
    return [_name(path) for path in paths if pattern is None or _matches(path, pattern)]


def shifted(tree: Carry, pattern: str, amount: Array) -> Carry:
    """Add `amount` to the logs that `pattern` names."""
    return jax.tree.map_with_path(lambda p, a: a + amount if _matches(p, pattern) else a, tree)


def map_named(function: Callable[[str, Array], Array], tree: Carry) -> Carry:
    """Map over the leaves, each with its own name, such as "lengthscale"."""
    return jax.tree.map_with_path(lambda path, leaf: function(_name(path[-1:]), leaf), tree)


@compiled
def default_noise_floor(method: Method, rows: Rows) -> Array:
    """A tiny share of the targets' variance, or of their square if they are constant."""
    y, valid, robust = rows.targets, rows.valid, method.likelihood is not None
    level = jax.vmap(lambda column: _average(column, valid, robust))(y.reshape(len(y), -1).T)
    variance = _average((y.reshape(len(y), -1) - level[None]) ** 2, valid, robust)
    square = _average(y**2, valid, robust)
    scale = jnp.where(variance > 1e-12 * square, variance, jnp.where(square > 0, square, 1))
    return by_precision(y.dtype, float64=1e-6, float32=1e-4) * scale


def gentle_on_weights(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Steps that suit the log of a lengthscale would scramble a network or a projection."""

    def update(gradients: Any, state: optax.OptState, parameters: Any = None) -> tuple:
        updates, state = optimizer.update(gradients, state, parameters)
        return _gentle(updates, parameters), state

    return optax.GradientTransformation(optimizer.init, update)


def _gentle(updates: Carry, parameters: Carry) -> Carry:
    def has_weights(part: Any) -> bool:
        return is_network(part) or isinstance(part, Projected)

    def scaled(step: Any, part: Any) -> Any:
        if not isinstance(part, Projected):
            return optax.tree.scale(_NETWORK_STRIDE, step) if is_network(part) else step
        step = eqx.tree_at(lambda each: each.kernel, step, _gentle(step.kernel, part.kernel))
        if part.matrix is None:  # it is fixed
            return step
        typical_entry = jnp.sqrt(jnp.mean(part.matrix**2))  # so that its scale does not matter
        return eqx.tree_at(lambda each: each.matrix, step, typical_entry * step.matrix)

    return jax.tree.map(scaled, updates, parameters, is_leaf=has_weights)


def _typical_square(method: Method, rows: Rows) -> Array:
    """Of the function less its prior mean, as far as the targets tell."""
    if not method.observation.uses_noise:
        return jnp.ones((), rows.targets.dtype)
    centred = rows.targets - method.prior_mean(rows.filled().inputs, rows.targets.shape[1:])
    return _average(centred**2, rows.valid, robust=method.likelihood is not None)


def _average(values: Array, valid: Array, robust: bool) -> Array:
    values = jnp.where(per_row(valid, values.ndim), values, jnp.nan)
    return jnp.nanmedian(values) if robust else jnp.nanmean(values)


def _name(path: KeyPath) -> str:
    """A leaf's dotted name, as in `kernel.left.lengthscale`."""
    return _LOG.sub("", jax.tree_util.keystr(path, simple=True, separator="."))


def _matches(path: KeyPath, pattern: object) -> bool:
    return f".{_LOG.sub('', str(pattern))}." in f".{_name(path)}."


def _can_train(path: KeyPath, leaf: object) -> bool:
    name = _name(path)
    is_setting = name.removeprefix("_") in _SETTINGS or name.endswith(".origin")
    return eqx.is_inexact_array(leaf) and not is_setting


def _mapped(tree: Method, log_noise: Callable, half_life: Callable) -> Method:
    maps = dict(noise_variance=log_noise, gradient_noise_variance=log_noise, half_life=half_life)
    return jax.tree.map_with_path(lambda p, a: maps.get(_name(p), lambda same: same)(a), tree)
