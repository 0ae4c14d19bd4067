"""A fast function that has no reverse mode, differentiated through a slower one of equal value.

`jax.custom_jvp` cannot do this under `grad(vmap(...))`. It batches its rule after differentiating
it, and a batched `cond` then holds a `stop_gradient` on tangents, which has no transpose. It also
needs both functions to batch each result alike. A primitive is batched first, like any other code.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from .control import Output, is_traced, precise

Axes = tuple[int | None, ...]
Mapper = Callable[[Callable, Axes], Callable]

_call = Primitive("with_surrogate")
_call.multiple_results = True


def with_surrogate(
    function: Callable[..., Output],
    surrogate: Callable[..., Output],
    over_lanes: Mapper | None = jax.vmap,
) -> Callable[..., Output]:
    """`function`, with the derivatives of `surrogate`.

    Under `vmap`, `over_lanes` maps both. If it is `None`, the lanes all run `surrogate`.
    """

    def call(*arguments: Any) -> Output:
        leaves, tree = jax.tree.flatten(arguments)

        def flat(*leaves: Array) -> list[Array]:
            return jax.tree.leaves(surrogate(*jax.tree.unflatten(tree, leaves)))

        program, shapes = jax.make_jaxpr(precise(function), return_shape=True)(*arguments)
        if is_traced(program.consts):  # a user's closure holds them, out of the rules' sight
            return surrogate(*arguments)
        results = _call.bind(*leaves, program=program, surrogate=flat, over_lanes=over_lanes)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call


@jax.custom_jvp
def anchored(value: Output, source: Output) -> Output:
    """`value`, with the derivatives of an equal `source`, which then need not be computed."""
    return value


anchored.defjvp(lambda primals, tangents: (anchored(*primals), tangents[1]), symbolic_zeros=True)


def one_by_one(function: Callable[..., Output], axes: Axes) -> Callable[..., Output]:
    """`jax.vmap` over leading axes, as a loop: each lane then pays for its own branches alone."""

    def mapped(*leaves: Array) -> Output:
        own, shared = eqx.partition(leaves, tuple(axis == 0 for axis in axes))
        return lax.map(lambda lane: function(*eqx.combine(lane, shared)), own)

    return mapped


def _evaluate(*leaves: Array, program: ClosedJaxpr, **_: Any) -> list[Array]:
    return jaxpr_as_fun(program)(*leaves)


def _differentiate(
    primals: Sequence[Array], tangents: Sequence[Any], *, surrogate: Callable, **_: Any
) -> tuple[list, list]:
    moving = tuple(None if type(tangent) is ad.Zero else tangent for tangent in tangents)
    results, slopes = eqx.filter_jvp(precise(surrogate), tuple(primals), moving)
    zeros = (ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results)
    return results, [zero if s is None else s for zero, s in zip(zeros, slopes, strict=True)]


def _batch(
    leaves: Sequence[Array], axes: Axes, *, surrogate: Callable, over_lanes: Mapper, **rest: Any
) -> tuple[list, list]:
    if over_lanes is None:
        results = jax.vmap(precise(surrogate), tuple(axes))(*leaves)
        return results, [0] * len(results)
    leaves = [a if i is None else jnp.moveaxis(a, i, 0) for a, i in zip(leaves, axes, strict=True)]
    axes = tuple(None if axis is None else 0 for axis in axes)
    both = (over_lanes(each, axes) for each in (functools.partial(_evaluate, **rest), surrogate))
    results = with_surrogate(next(both), next(both), over_lanes)(*leaves)
    return results, [0] * len(results)


_call.def_impl(_evaluate)
_call.def_effectful_abstract_eval(lambda *_, program, **__: (program.out_avals, program.effects))
mlir.register_lowering(_call, mlir.lower_fun(_evaluate))
ad.primitive_jvps[_call] = _differentiate
batching.primitive_batchers[_call] = _batch
