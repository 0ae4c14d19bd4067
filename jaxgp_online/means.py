"""Prior means. Any other callable of one point serves too, and its arrays are trained."""

import jax.numpy as jnp
from jax import Array

from ._base.parameters import Leaf, Parameterised, Values, finite

__all__ = ["Constant", "Linear"]


class Constant(Parameterised):
    """`value` everywhere: one number, or one per output."""

    value: Leaf

    def __init__(self, value: Values = 0.0) -> None:
        self.value = finite("value", value, axes=1)

    def __call__(self, x: Array) -> Array:
        return jnp.asarray(self.value)


class Linear(Parameterised):
    """weights @ x + bias, with a weight per input, or a row of them and a bias per output."""

    weights: Leaf
    bias: Leaf

    def __init__(self, weights: Values, bias: Values = 0.0) -> None:
        self.weights = finite("weights", weights, axes=2)
        self.bias = finite("bias", bias, axes=1)

    def __call__(self, x: Array) -> Array:
        weights, x = jnp.atleast_1d(self.weights), jnp.atleast_1d(jnp.asarray(x))
        if weights.shape[-1:] != x.shape:
            raise ValueError(
                f"Linear has {weights.shape[-1]} weight(s) but acts on {x.size} input(s). Give one "
                "per input, in an array of shape (inputs,) or (outputs, inputs)."
            )
        return weights @ x + self.bias
