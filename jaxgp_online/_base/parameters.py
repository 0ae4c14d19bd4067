"""Hyperparameters: checking them, storing them as logs, and replacing them."""

import dataclasses
import inspect
import operator
import reprlib
import warnings
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from .control import is_traced

Values = ArrayLike | Sequence[float]
# Concrete values are held as NumPy float64, so a model loses no digit before `init` casts it.
Leaf = Any
Tree = TypeVar("Tree")


def warn(message: str) -> None:
    """Warn at the caller's line, however deep in this package the cause is found."""
    frame, level, package = inspect.currentframe(), 1, __name__.partition(".")[0]
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == package:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def as_numbers(name: str, value: Values, *, axes: int = 0) -> Leaf:
    """`value` as a float array with at most so many axes."""
    wanted = ("a single number", "a number, or one number per input or output", "a matrix at most")[
        axes
    ]
    array: Leaf
    if is_traced(value):
        array = jnp.asarray(value) * 1.0
    else:
        try:
            array = np.asarray(value).astype(np.float64, casting="same_kind")
        except (TypeError, ValueError):
            raise TypeError(f"{name} must be {wanted}, but got {value!r}.") from None
    if array.ndim > axes or array.size == 0:
        raise ValueError(f"{name} must be {wanted}, but got an array of shape {array.shape}.")
    return array


def finite(name: str, value: Values, *, axes: int = 0) -> Leaf:
    array = as_numbers(name, value, axes=axes)
    if not (is_traced(array) or np.isfinite(array).all()):
        raise ValueError(f"{name} must be finite, but got {value!r}.")
    return array


def positive(name: str, value: Values, *, per_input: bool = False, or_zero: bool = False) -> Leaf:
    array = as_numbers(name, value, axes=per_input)
    if is_traced(array):
        return array
    if not np.all(np.isfinite(array) & ((array >= 0) if or_zero else (array > 0))):
        sign = "zero or positive" if or_zero else "positive"
        raise ValueError(f"{name} must be {sign} and finite, but got {value!r}.")
    return array


def probability(name: str, value: Values, *, axes: int = 0) -> Leaf:
    array = as_numbers(name, value, axes=axes)
    if not np.all((array > 0) & (array < 1)):
        raise ValueError(f"{name} must lie between 0 and 1, such as 0.95, but got {value!r}.")
    return array


def log_of(name: str, value: Values, *, per_input: bool = False) -> Leaf:
    array = positive(name, value, per_input=per_input)
    return jnp.log(array) if is_traced(array) else np.asarray(np.log(array))


def exp_of(leaf: Leaf) -> Leaf:
    xp: Any = np if isinstance(leaf, np.ndarray | np.generic) else jnp
    return xp.exp(leaf)


def natural(name: str) -> Leaf:
    """A property for the hyperparameter that is held as `log_{name}`."""
    return property(lambda module: exp_of(getattr(module, f"log_{name}")))


def whole_number(name: str, value: Any, *, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or np.ndim(value):
        raise TypeError(f"{name} must be a whole number, but got {reprlib.repr(value)}.")
    if (number := operator.index(value)) < least:
        raise ValueError(f"{name} must be at least {least}, but got {number}.")
    return number


def one_of(name: str, value: object, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return str(value)


def cast_floats(tree: Tree, dtype: DTypeLike) -> Tree:
    """A copy of `tree` whose leaves are JAX arrays, with the floats in `dtype`."""

    def cast(leaf: Any) -> jax.Array:
        if not eqx.is_array_like(leaf):
            raise TypeError(
                f"A model holds {leaf!r}, which is not an array. In your own kernel, declare "
                "fields that are not hyperparameters with `equinox.field(static=True)`."
            )
        is_float = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.array(leaf, dtype=dtype if is_float else jnp.result_type(leaf))

    return jax.tree.map(cast, tree)


def same_form(first: object, second: object) -> bool:
    """Whether two trees have the same classes, options and shapes."""

    def form(tree: object) -> tuple:
        return jax.tree.structure(tree), [jnp.shape(leaf) for leaf in jax.tree.leaves(tree)]

    return form(first) == form(second)


def same_values(first: object, second: object) -> jax.Array:
    return jnp.asarray(eqx.tree_equal(first, second))


class Parameterised(eqx.Module):
    """A module whose constructor arguments can be read back as attributes."""

    def __setstate__(self, fields: dict[str, object]) -> None:
        """Take saved fields. One that was added after they were saved gets its default."""
        declared = dataclasses.fields(self)
        defaults = {f.name: f.default for f in declared if f.default is not dataclasses.MISSING}
        known = defaults | fields
        vars(self).update({f.name: known[f.name] for f in declared} | fields)

    def _arguments(self) -> dict[str, Any]:
        names = inspect.signature(type(self).__init__).parameters
        return {name: self._argument(name) for name in list(names)[1:]}

    def _argument(self, name: str) -> Any:
        if hasattr(self, name):
            return getattr(self, name)
        if hasattr(self, f"log_{name}"):
            return exp_of(getattr(self, f"log_{name}"))
        raise TypeError(
            f"`replace` cannot read back the argument {name!r} of {type(self).__name__}. Keep it "
            f"in a field `{name}` or `log_{name}`, or build a new {type(self).__name__}."
        )

    def replace(self, **changes: Any) -> Self:
        """A copy with some constructor arguments changed, given in natural units."""
        arguments = self._arguments()
        if unknown := sorted(changes.keys() - arguments.keys()):
            raise TypeError(
                f"{type(self).__name__} has no argument {unknown[0]!r}; "
                f"`replace` takes {', '.join(arguments)}."
            )
        new = type(self)(**(arguments | changes))
        # exp and then log would move the last digit of the values that stay.
        for field in (f"log_{name}" for name in arguments.keys() - changes.keys()):
            if vars(self).get(field) is not None:
                new = eqx.tree_at(operator.attrgetter(field), new, getattr(self, field))
        return new

    def __repr__(self) -> str:
        try:
            shown = [f"{name}={_brief(value)}" for name, value in self._arguments().items()]
        except (AttributeError, TypeError):  # a user's constructor, or leaves that are no numbers
            return eqx.tree_pformat(self)
        return f"{type(self).__name__}({', '.join(s for s in shown if not s.endswith('=None'))})"


def _brief(value: Any) -> str:
    if not eqx.is_array(value) or is_traced(value):
        return repr(value)
    digits: Any = {"float_kind": "{:.4g}".format}
    return np.array2string(np.asarray(value), 10_000, separator=", ", formatter=digits)
