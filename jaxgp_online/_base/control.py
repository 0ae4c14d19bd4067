"""Control flow that stays cheap under `vmap` and `grad`."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from equinox.internal import unvmap_any
from jax import Array, lax

from .rows import Rows

Carry = TypeVar("Carry")
Output = TypeVar("Output")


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


def all_finite(tree: object) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def leading(flags: Array) -> Array:
    """True for the flags before the first false one."""
    index = jnp.arange(len(flags))
    return index < jnp.min(jnp.where(flags, len(flags), index))


def checkpointed_scan(
    body: Callable[[Carry, Rows], tuple[Carry, Output]], carry: Carry, rows: Rows
) -> tuple[Carry, Output]:
    """`lax.scan` over rows, whose gradient keeps about 2 sqrt(rows) carries."""

    def scan_block(carry: Carry, block: Rows) -> tuple[Carry, Output]:
        return lax.scan(jax.checkpoint(body, prevent_cse=False), carry, block)

    blocks = rows.blocks(math.isqrt(rows.length - 1) + 1)
    carry, outputs = lax.scan(jax.checkpoint(scan_block, prevent_cse=False), carry, blocks)
    return carry, jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[: rows.length], outputs)
