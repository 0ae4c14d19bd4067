"""Telling values from traces, and compiling."""

import functools
import os
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_probe = jax.jit(lambda: 0)


def is_traced(*trees: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_eager(*trees: object) -> bool:
    """Whether a compiled call on `trees` gives values, as opposed to being part of a trace."""
    return not is_traced(trees, _probe())


def precise(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Trace `function` with full-precision products; a GPU's default keeps only 10 bits."""

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapped


def compiled(
    function: Callable[Arguments, Result],
    static: tuple[int, ...] = (),
    *,
    threads: bool = True,
    in_place: bool = False,
) -> Callable[Arguments, Result]:
    """A precise `jit`, with the compiler options that only an outermost call can take.

    Args:
        function: what to compile.
        static: the positions of its static arguments.
        threads: whether XLA may split a pass over a matrix across CPU threads. In a loop of small
            passes, they cost more to wake than they save.
        in_place: whether passes that rewrite a large matrix in place take much of the time.
    """
    jit = functools.partial(jax.jit, precise(function), static_argnums=static)
    inner = jit()
    outermost = functools.cache(lambda: jit(compiler_options=_options(threads, in_place)))

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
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
