"""The verbs that move what was learnt without its rows: `rebase` and `merge`."""

from collections.abc import Sequence

from .._base.control import all_finite, compiled, is_traced
from .._base.parameters import same_values
from .._methods import Model, State, layout_of, with_learnt, with_model
from .checks import cast_model, check_model, check_room, check_state
from .gradients import state_taking_gradients, taking_gradients

_rebase = compiled(lambda state, model: model.rebase(state))


def rebase(state: State, model: Model) -> State:
    """Carry what `state` has learnt over to `model`: the same method with other settings.

    POG and ExactGP refit their kept rows, which is exact. SOGP keeps what the rows said about the
    function at the dictionary, replaces the prior and rescales for the noise. That is exact if
    nothing was pruned. Otherwise the other rows stay projected through the old kernel, so the
    error grows with the change of lengthscale. A smaller capacity prunes the weakest points.

    Example:
        state = gp.rebase(state, state.model.replace(noise_variance=0.05))
    """
    check_state(state)
    check_model(model)
    old, new = type(state.model.method), type(model.method)
    if old is not new:
        raise TypeError(
            f"A {old.__name__} state cannot be rebased to {new.__name__}. Keep the method, or "
            "stream `state.dictionary` into a new state."
        )
    before, after = state.model.method.observation, model.method.observation
    if type(before) is not type(after) and not (before.uses_noise and after.uses_noise):
        raise TypeError(
            "These likelihoods give the function different meanings, so what was learnt under one "
            "does not carry over. Keep the likelihood, or stream the rows into a new state."
        )
    if state.model.method.takes_gradients or model.method.takes_gradients:
        had_gradients, model = state.model.method.takes_gradients, taking_gradients(model)
        state = state_taking_gradients(state)
        change = abs(model.gradient_weight / state.model.gradient_weight - 1)
        if had_gradients and not is_traced(change) and change > 1e-4:
            raise ValueError(
                "SOGP has pooled what values and gradients said, so their noise variances can only "
                "change by the same factor. Scale `noise_variance` and `gradient_noise_variance` "
                "alike, or stream the rows into a new state."
            )
    moved = _rebase(state, cast_model(model, layout_of(state)))
    finite = all_finite(with_model(moved, None))
    if not is_traced(finite) and not finite:
        raise ValueError(
            "These hyperparameters gave a kernel matrix that is not finite and positive definite. "
            "The old state is unchanged. Choose less extreme values, or use float64."
        )
    return moved


def merge(states: Sequence[State]) -> State:
    """Join states that learnt disjoint rows under the same model, counting the prior once.

    The dictionaries are pooled and pruned to capacity. Rows are numbered as if the streams had
    run end to end. The result is that of one stream if nothing was pruned, or if SOGP states share
    their dictionary. Otherwise it is approximate, and the more so the more states there are.
    """
    if isinstance(states, State):
        raise TypeError(
            "`merge` takes a list of states: `merge([state_a, state_b])`. Take state i of a "
            "vmapped batch with `jax.tree.map(lambda leaf: leaf[i], states)`."
        )
    level = list(states)
    if not level:
        raise ValueError("`merge` needs at least one state.")
    for state in level:
        check_state(state)
    if any(state.model.method.takes_gradients for state in level):
        level = list(map(state_taking_gradients, level))
    for state in level:
        _check_mergeable(level[0], state)
    model, sizes = level[0].model, [state.size for state in level]
    check_room(model, lambda: max(sum(map(int, sizes)) - model.capacity, 0), sizes)
    # Each round of pruning loses a little, but a pool's cost grows with the cube of its size.
    size = 4 if level[0].model.capacity <= 500 else 2
    while len(level) > 1:
        groups = [level[i : i + size] for i in range(0, len(level), size)]
        level = [_merge_group(group) if len(group) > 1 else group[0] for group in groups]
    return level[0]


@compiled
def _merge_group(group: list[State]) -> State:
    """The first state, with what all have learnt."""
    return with_learnt(group[0], group[0].model.method.merge(group))


def _check_mergeable(first: State, other: State) -> None:
    a, b = first.model.method, other.model.method
    if type(a) is not type(b):
        raise ValueError(
            f"States must share their method, but got {type(a).__name__} and {type(b).__name__}. "
            "Stream the `dictionary` of one into the other instead."
        )
    if b.half_life is not None:
        raise ValueError(
            "States with a half_life cannot be merged: their rows have no common clock. "
            "Stream the rows through one state instead."
        )
    if (first.num_features, first.dtype) != (other.num_features, other.dtype):
        raise ValueError(
            f"States must share their inputs and precision, but one has {first.num_features} in "
            f"{first.dtype} and another {other.num_features} in {other.dtype}."
        )
    if first.num_outputs != other.num_outputs:
        raise ValueError(
            f"States must share their outputs, but one has num_outputs={first.num_outputs} and "
            f"another {other.num_outputs}."
        )
    equal = same_values(a, b)
    if not is_traced(equal) and not equal:
        raise ValueError(
            f"States must share their hyperparameters and options, but one has {a!r} and another "
            f"{b!r}. Move them to one model first, with `rebase(state, model)`."
        )
