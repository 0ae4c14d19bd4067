"""The optax loop."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from .._base.control import Carry, all_finite, compiled, is_eager, select
from .._base.host import give_up_if_ending

Optimizer: TypeAlias = optax.GradientTransformation
Parameters = Any  # a tree of floats


class Search(NamedTuple):
    parameters: Parameters
    optimizer_state: optax.OptState
    stride: Array  # scales the optimiser's steps, and halves at each failure
    best: Parameters
    best_loss: Array

    @classmethod
    def at(cls, parameters: Parameters, optimizer_state: optax.OptState) -> "Search":
        one: Parameters = np.ones((), jax.tree.leaves(parameters)[0].dtype)
        search = cls(parameters, optimizer_state, one, parameters, one * np.inf)
        return like(search, search)  # a weak type would change at the first step


def minimise(
    optimizer: Optimizer,
    loss: Partial,
    search: Search,
    steps: int | Array,
    *,
    stochastic: bool = False,
    watch: Callable[[Search, Array], object] = lambda search, loss: False,
) -> tuple[Search, Any]:
    """Take `steps` steps on `loss(parameters, step)`, which varies only if `stochastic`.

    After a step that is not finite, it goes back to the best parameters and takes shorter steps.
    If `steps` is a number, it also returns each step's loss and parameters. Outside a trace it can
    be interrupted, and `watch` sees each step and may end the search by returning true.
    """

    def step(search: Search, index: ArrayLike) -> tuple[Search, tuple]:
        return _step(optimizer, stochastic, loss, search, index)

    if not isinstance(steps, int):
        return lax.fori_loop(0, steps, lambda index, search: step(search, index)[0], search), None
    if not is_eager(loss, search):
        return lax.scan(step, search, np.arange(steps))
    records = []
    for index in np.arange(steps):
        give_up_if_ending()
        search, record = step(search, index)
        records.append(jax.device_get(record))
        if watch(search, records[-1][0]):
            break
    return search, jax.tree.map(lambda *values: np.stack(values), *records)


def check_optimizer(optimizer: Optimizer, parameters: Parameters = None) -> Optimizer:
    """Refuse what is no optimiser or, given `parameters`, cannot move them in this loop."""
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(
            f"optimizer must be an optax optimiser, such as `optax.adam(0.1)`; got {optimizer!r}."
        )

    def trial(parameters: Parameters) -> object:
        loss = Partial(lambda parameters, _: optax.tree.norm(parameters))
        return _move(optimizer, False, loss, Search.at(parameters, optimizer.init(parameters)), 0)

    try:
        if jax.tree.leaves(parameters):
            jax.eval_shape(trial, parameters)
    except Exception as error:  # each optimiser has its own way to ask for what it lacks
        raise TypeError(
            f"This optimiser failed on a trial step ({type(error).__name__}: {error}). It gets "
            "plain parameters, and the extra arguments value, grad, value_fn and obj_fn. Use "
            "one that needs no more, such as `optax.adam` or `optax.lbfgs`."
        ) from error
    return optimizer


def like(tree: Carry, template: Carry) -> Carry:
    """`tree` in the dtypes of `template`, which optimisers do not always keep."""
    return jax.tree.map(lambda new, old: jnp.asarray(new, jnp.result_type(old)), tree, template)


def _move(
    optimizer: Optimizer, stochastic: bool, loss: Partial, search: Search, index: ArrayLike
) -> tuple[Search, tuple]:
    # A line search passes on each extra argument that is not its own.
    def finite_loss(parameters: Parameters, obj_fn: object = None) -> Array:
        value = loss(parameters, index)
        return jnp.where(jnp.isfinite(value), value, jnp.inf).astype(search.stride.dtype)

    parameters, old_state, stride, best, best_loss = search
    searches_lines = all(optax.tree.get(old_state, name) is not None for name in ("value", "grad"))
    if searches_lines and not stochastic:  # then it has evaluated this point already
        value, gradient = optax.value_and_grad_from_state(finite_loss)(parameters, state=old_state)
    else:
        value, gradient = jax.value_and_grad(finite_loss)(parameters)
    extras = {"value": value, "grad": gradient, "value_fn": finite_loss, "obj_fn": finite_loss}
    update = optax.with_extra_args_support(optimizer).update
    updates, state = update(gradient, old_state, parameters, **extras)
    if searches_lines:  # a shortened step lands where it has not been
        noted = jnp.where(stride < 1, jnp.inf, optax.tree.get(state, "value"))
        state = optax.tree.set(state, value=noted)
    best, best_loss = select(value < best_loss, (parameters, value), (best, best_loss))
    moved = optax.apply_updates(parameters, optax.tree.scale(stride, updates))
    onwards = Search(moved, like(state, old_state), stride, best, best_loss)
    retreat = Search(best, like(optimizer.init(best), old_state), stride / 2, best, best_loss)
    return select(all_finite((value, moved)), onwards, retreat), (value, parameters)


_step = compiled(_move, static=(0, 1), threads=False)
