"""Tracing: compiling, and control flow that stays cheap under `vmap` and `grad`."""

import functools
import os
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from equinox.internal import unvmap_any
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from jax.custom_batching import custom_vmap
from jax.extend.backend import backends

Carry = TypeVar("Carry")
Output = TypeVar("Output")
Arguments = ParamSpec("Arguments")

_probe = jax.jit(lambda: 0)
_KEEP_CHOICES = jax.checkpoint_policies.save_only_these_names("choice")


def is_traced(*trees: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_eager(*trees: object) -> bool:
    """Whether a compiled call on `trees` gives values, as opposed to being part of a trace."""
    return not is_traced(trees, _probe())


def precise(function: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
    """Trace `function` with full-precision products; a GPU's default keeps only 10 bits."""

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Output:
        is_waived = jax.config.jax_default_matmul_precision == "default" and _has_only_cpu()
        with jax.default_matmul_precision("default" if is_waived else "highest"):
            return function(*args, **kwargs)

    return wrapped


def _run_here(function: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
    """`precise`, for a program that will run in this process and is never exported.

    A CPU's products are always at full precision. Asking for it there only stops newer versions of
    XLA from vectorising a matrix times a vector, which then takes seven times as long.
    """

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Output:
        with jax.default_matmul_precision("default" if _has_only_cpu() else "highest"):
            return function(*args, **kwargs)

    return wrapped


def _has_only_cpu() -> bool:
    return set(backends()) == {"cpu"}


def compiled(
    function: Callable[Arguments, Output],
    static: tuple[int, ...] = (),
    *,
    threads: bool = True,
    in_place: bool = False,
) -> Callable[Arguments, Output]:
    """A precise `jit`, with the compiler options that only an outermost call can take.

    Args:
        function: what to compile.
        static: the positions of its static arguments.
        threads: whether XLA may split a pass over a matrix across CPU threads. In a loop of small
            passes, they cost more to wake than they save.
        in_place: whether passes that rewrite a large matrix in place take much of the time.
    """
    inner = jax.jit(precise(function), static_argnums=static)

    @functools.cache
    def outermost() -> Callable[Arguments, Output]:
        options = _options(threads, in_place)
        return jax.jit(_run_here(function), static_argnums=static, compiler_options=options)

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Output:
        return (outermost() if is_eager(args) else inner)(*args, **kwargs)

    return call


def _options(threads: bool, in_place: bool) -> dict[str, str | bool]:
    """They replace the same options in XLA_FLAGS, so they must carry on what the user put there."""
    options: dict[str, str | bool] = {}
    flags = dict(re.findall(r"--(\w+)=['\"]?([\w,.-]*)", os.environ.get("XLA_FLAGS", "")))
    if not threads:
        passes = flags.get("xla_disable_hlo_passes"), "cpu-parallel-task-assigner"
        options["xla_disable_hlo_passes"] = ",".join(filter(None, passes))
    if not (in_place or "xla_cpu_use_fusion_emitters" in flags) and jax.__version_info__ < (0, 11):
        # The older emitters compile twice as fast, but do not vectorise a pass that works in place.
        options["xla_cpu_use_fusion_emitters"] = False
    return options


def when(condition: Array, action: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """`action(carry)` if `condition` holds, else `carry`.

    Under `vmap` a plain `cond` always runs both arms. This skips the action unless some lane
    needs it.
    """

    def per_lane(carry: Carry) -> Carry:
        is_due = _in_this_lane(condition)
        return lax.cond(is_due, lambda carry: action(carry), lambda same: same, carry)

    return lax.cond(unvmap_any(condition), per_lane, lambda same: same, carry)


# Given that a condition holds in some lane. Without lanes it is a constant, which XLA folds away.
_in_this_lane = custom_vmap(lambda condition: jnp.bool_(True))
_in_this_lane.def_vmap(lambda count, batched, condition: (condition, batched[0]))


def recomputed(function: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
    """`function` within a scan, whose gradient keeps its arguments and what it has `chosen`.

    This also suits a rare action of `when`, or else zeros would stand in for all that it keeps.
    """
    return jax.checkpoint(function, prevent_cse=False, policy=_KEEP_CHOICES)


def chosen(choice: Carry) -> Carry:
    """A discrete choice. A gradient that goes over it again need not repeat the tests behind it."""
    return checkpoint_name(choice, "choice")


def select(condition: Array, first: Carry, otherwise: Carry) -> Carry:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, otherwise)


def all_finite(tree: object) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def leading(flags: Array) -> Array:
    """True for the flags before the first false one."""
    index = jnp.arange(len(flags))
    return index < jnp.min(jnp.where(flags, len(flags), index))
