"""Holding a user's functions and networks in a model, whose leaves must all be arrays."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from .parameters import Tree


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Function:
    """A function as a tree with no leaves."""

    function: Callable

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)

    def __hash__(self) -> int:
        return hash(type(self.function))  # not every callable object has a hash

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", None) or repr(self.function)


@jax.tree_util.register_static
class _Int(int):
    pass


@jax.tree_util.register_static
class _Float(float):
    pass


@jax.tree_util.register_static
class _Text(str):
    pass


_CONSTANTS: dict[type, type] = {bool: _Int, int: _Int, float: _Float, str: _Text}


def is_network(node: object) -> bool:
    return any(cls.__module__.startswith("equinox.nn") for cls in type(node).__mro__)


def as_function(name: str, function: Callable) -> Callable:
    """A callable of one point. As in equinox, its arrays are parameters and the rest is code."""
    if not callable(function) or isinstance(function, type):
        raise TypeError(
            f"{name} must be a function of one point, or a module such as `means.Constant(1.0)` "
            f"or `equinox.nn.MLP(...)`, but got {function!r}."
        )
    return jax.tree.map(_fixed, function)


def with_fixed_code(tree: Tree) -> Tree:
    """A kernel or likelihood, whose Python numbers are parameters except within its networks."""

    def visit(node: Any) -> Any:
        return jax.tree.map(_fixed, node) if callable(node) or is_network(node) else node

    has_code = any(callable(node) for node in jax.tree.leaves(tree, is_leaf=is_network))
    return jax.tree.map(visit, tree, is_leaf=is_network) if has_code else tree


def _fixed(leaf: Any) -> Any:
    if eqx.is_array(leaf):
        return leaf
    return Function(leaf) if callable(leaf) else _CONSTANTS.get(type(leaf), lambda a: a)(leaf)
