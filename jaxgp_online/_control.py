"""Control flow that stays cheap under `vmap` and `grad`."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from equinox.internal import unvmap_any
from jax import Array, lax

Carry = TypeVar("Carry")


def when(condition: Array, action: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """`action(carry)` if `condition` holds, else `carry`.

    Under `vmap` a plain `cond` always runs both arms. This skips the action unless some lane
    needs it.
    """

    def per_lane(carry: Carry) -> Carry:
        return lax.cond(condition, lambda carry: action(carry), lambda same: same, carry)

    return lax.cond(unvmap_any(condition), per_lane, lambda same: same, carry)


def select(condition: Array, chosen: Carry, otherwise: Carry) -> Carry:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)


def all_finite(tree: Any) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def leading(flags: Array) -> Array:
    """True for the flags before the first false one."""
    index = jnp.arange(len(flags))
    return index < jnp.min(jnp.where(flags, len(flags), index))


def in_blocks(rows: Array, size: int, fill: float = jnp.nan) -> Array:
    """Pad `rows` to a multiple of `size` and cut them into blocks of that size."""
    padding = [(0, -len(rows) % size)] + [(0, 0)] * (rows.ndim - 1)
    return jnp.pad(rows, padding, constant_values=fill).reshape(-1, size, *rows.shape[1:])


def checkpointed_scan(
    body: Callable[[Carry, tuple[Array, Array]], tuple[Carry, Any]],
    carry: Carry,
    X: Array,
    y: Array,
) -> tuple[Carry, Any]:
    """`lax.scan` over rows, whose gradient keeps about 2 sqrt(rows) carries.

    The padding is NaN, which `body` must skip.
    """

    def scan_block(carry: Carry, block: tuple[Array, Array]) -> tuple[Carry, Any]:
        return lax.scan(jax.checkpoint(body, prevent_cse=False), carry, block)

    size = math.isqrt(len(y) - 1) + 1
    blocks = in_blocks(X, size), in_blocks(y, size)
    carry, outputs = lax.scan(jax.checkpoint(scan_block, prevent_cse=False), carry, blocks)
    return carry, jax.tree.map(lambda output: output.reshape(-1)[: len(y)], outputs)
