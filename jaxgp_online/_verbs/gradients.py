"""The verbs' side of observed gradients: checks, rows to parts, and parts' info back to rows'."""

import jax
import jax.numpy as jnp
import numpy as np

from .._base.control import compiled, is_traced
from .._base.parameters import cast_floats
from .._base.rows import Data, Field, Rows, cast, numbers
from .._methods import SOGP, Info, Layout, Model, State, Status, gradients, layout_of
from .._methods.sogp.transfer import open_to_gradients
from ..kernels import Matern12
from .checks import warn_of_partial_targets

_prior_variance = compiled(lambda model, parts: model.prior_variance(parts))


def taking_gradients(model: Model) -> SOGP:
    """`model`, with a noise variance for gradients: that of the values, unless it has its own."""
    if not isinstance(model, SOGP):
        raise TypeError(
            f"Only SOGP learns from gradients, and {type(model).__name__} does not. Use "
            "`SOGP(kernel, noise_variance)`, and tune it with `fit(..., gradients=...)`."
        )
    if model.takes_gradients:
        return model
    return model.replace(gradient_noise_variance=model.noise_variance)


def state_taking_gradients(state: State) -> State:
    if state.model.method.takes_gradients:
        return state
    return open_to_gradients(state, cast_floats(taking_gradients(state.model), state.dtype))


def with_gradients(state: State, rows: Rows, given: Data) -> tuple[State, Rows]:
    """A state that can learn these rows and their gradients, if any, and the parts to give it."""
    if given is None:
        return state, rows._replace(inputs=state.model.method.as_values(rows.inputs))
    state = state_taking_gradients(state)
    given = cast(
        shaped_gradients(numbers("gradients", given), rows.length, layout_of(state)), state.dtype
    )
    parts = gradients.parts_of(rows, given, state.model.gradient_weight)
    warn_of_partial_targets(given.reshape(given.shape[0] * given.shape[1], *given.shape[2:]))
    _check_differentiable(state.model, parts)
    return state, parts


def shaped_gradients(given: Field, count: int, layout: Layout) -> Field:
    shape = (count, layout.num_features, *layout.outputs)
    # Axes of one input or one output may be left out, as in X and y.
    if given.shape[:1] != (count,) or _long_axes(given.shape[1:]) != _long_axes(shape[1:]):
        axes = " by ".join(["rows", "inputs", "outputs"][: len(shape)])
        raise ValueError(
            f"gradients must have shape {shape}, for {axes}, but has shape {given.shape}. Put NaN "
            "where an entry was not measured."
        )
    return given.reshape(shape)


def info_by_row(info: Info, parts: Rows, count: int) -> Info:
    """The prediction of each row's value, its parts' joint density, and the most that they did."""
    if parts.length == count:
        return info
    xp = jnp if is_traced(info, parts) else np
    mean, variance, density, size, status, valid = (
        xp.asarray(field).reshape(count, -1, *field.shape[1:]) for field in (*info, parts.valid)
    )
    overall = status.min(axis=1)
    for code in map(np.int32, (Status.SWAPPED, Status.NON_FINITE)):
        overall = xp.where((valid & (status == code)).any(axis=1), code, overall)
    info = Info(mean[:, 0], variance[:, 0], density.sum(axis=1), size[:, -1], overall)
    return jax.device_put(info) if xp is np else info


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _check_differentiable(model: SOGP, parts: Rows) -> None:
    terms = jax.tree.leaves(model.kernel, is_leaf=lambda node: isinstance(node, Matern12))
    rough = any(isinstance(term, Matern12) for term in terms)
    if not (rough or is_traced(parts)) and parts.valid.any():
        width = 1 + parts.inputs.shape[1] - gradients.TAGS
        first = parts.valid.argmax() // width * width
        variances = _prior_variance(model, parts.inputs[first : first + width])
        rough = not (is_traced(variances) or (np.asarray(variances) >= 0).all())
    if rough:
        raise ValueError(
            "Gradients need a kernel that JAX can differentiate twice where its two points meet, "
            f"and {model.kernel!r} is not one. Use a smoother kernel, such as Matern32 or RBF."
        )
