"""Which leaves of a model are trained, and the unconstrained form in which optimisers see them."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ._linalg import by_precision

_OPTIONS = {"epsilon", "novelty_tol", "half_life"}


def _name(path: tuple[Any, ...]) -> str:
    """A leaf's dotted name, as in `kernel.left.lengthscale`."""
    return _without_logs(jax.tree_util.keystr(path, simple=True, separator="."))


def _without_logs(name: str) -> str:
    return ".".join(part.removeprefix("log_") for part in name.split("."))


def _can_train(path: tuple[Any, ...], leaf: Any) -> bool:
    name = _name(path)
    is_setting = name.removeprefix("_") in _OPTIONS or name.endswith(".origin")
    return eqx.is_inexact_array(leaf) and not is_setting


def fixed_names(method: Any, fixed: str | Iterable[str]) -> frozenset[str]:
    """The full names of the hyperparameters that `fixed` picks out."""
    names = [
        _name(path) for path, leaf in jax.tree.leaves_with_path(method) if _can_train(path, leaf)
    ]
    chosen: set[str] = set()
    for pattern in [fixed] if isinstance(fixed, str) else fixed:
        matches = {name for name in names if f".{_without_logs(str(pattern))}." in f".{name}."}
        if not matches and pattern not in {*_OPTIONS, "origin"}:
            raise ValueError(
                f"fixed names {pattern!r}, but this model's hyperparameters are "
                f"{', '.join(names)}. Give one of these, or a part of one such as 'lengthscale'."
            )
        chosen |= matches
    return frozenset(chosen)


def split(method: Any, fixed: frozenset[str] = frozenset()) -> tuple[Any, Any]:
    """The trained leaves and the rest, as two trees for `equinox.combine`."""
    trained = jax.tree.map_with_path(
        lambda path, leaf: _can_train(path, leaf) and _name(path) not in fixed, method
    )
    return eqx.partition(method, trained)


def default_noise_floor(y: Array, mask: Array) -> Array:
    """A tiny share of the targets' variance, or of their square if they are constant."""
    variance, square = jnp.var(y, where=mask), jnp.mean(y**2, where=mask)
    scale = jnp.where(variance > 1e-12 * square, variance, jnp.where(square > 0, square, 1))
    return by_precision(y.dtype, float64=1e-6, float32=1e-4) * scale


def _with_log_noise(tree: Any, change: Any) -> Any:
    if tree.log_noise_variance is None:
        return tree
    return eqx.tree_at(lambda t: t.log_noise_variance, tree, replace_fn=change)


def floor_removed(trained: Any, floor: Array) -> Any:
    """Swap the log noise for the log of its excess over `floor`, which is unconstrained."""
    return _with_log_noise(
        trained, lambda log: jnp.log(jnp.maximum(jnp.exp(log) - floor, floor / 10))
    )


def floor_added(free: Any, floor: Array) -> Any:
    return _with_log_noise(free, lambda log: jnp.logaddexp(log, jnp.log(floor)))
