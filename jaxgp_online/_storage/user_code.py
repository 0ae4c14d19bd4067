"""The parts of a model that are the user's code: a file holds only their values."""

import contextlib
import dataclasses
import itertools
import json
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax

from .._base.functions import as_function, with_fixed_code
from .._base.parameters import Tree
from .._methods import State, with_model
from .._tuning.adaptive import first_optimizer_state
from .._tuning.loop import check_optimizer
from ..kernels import Kernel, Product, Projected, Sum
from ..likelihoods import Likelihood
from .records import KERNELS, STATES, Node, build, describe, rewrite

_OPERATORS = {Sum: "+", Product: "*"}
# The fields that may hold the user's code, and the argument of `load` that gives it again.
_CODE_FIELDS = {"epsilon_schedule": "epsilon"} | {n: n for n in ("learning_rate", "optimizer")}
_NOUNS = {
    "kernel": "a kernel",
    "mean": "a mean",
    "likelihood": "a likelihood",
    "optimizer": "an optimiser",
    "epsilon": "an epsilon schedule",
    "learning_rate": "a learning-rate schedule",
}


def leave_out(document: Node) -> tuple[Node, list[str], list[str]]:
    """`document` without code, the arguments that give it again, and its kernels' outlines."""
    needs: set[str] = set()
    outlines: list[str] = []

    def kernel_node(kernel: Kernel) -> Node:
        own = own_parts(kernel)
        # `load` may be given the whole kernel, or else the only part that is the user's.
        outlines.extend(map(outline, [kernel, *own] if len(own) == 1 else [kernel]))
        places = itertools.count()

        def part_node(part: Any) -> Node:
            if _is_built_in(part):
                inner = {name: part_node(each) for name, each in _inner_kernels(part).items()}
                return describe(part, KERNELS) | inner
            needs.add("kernel")
            return {"type": "UserKernel", "part": next(places), **_values_of(part)}

        return part_node(kernel)

    def visit(node: Node, name: str = "") -> Node:
        if name in ("kernel", "centre", "space") and node is not None:
            return kernel_node(build(node, KERNELS))
        if name in ("mean", "likelihood") and not isinstance(node, dict | None):
            needs.add(name)
            return {"type": "UserPart", "argument": name, **_values_of(node)}
        if name in _CODE_FIELDS and not isinstance(node, float | None):
            needs.add(_CODE_FIELDS[name])
            return {"type": "code", "argument": _CODE_FIELDS[name]}
        if name == "optimizer_state":
            return {"type": "dict", "items": named_leaves(build(node, STATES))}
        if type(node) is dict:
            return {name: visit(part, name) for name, part in node.items()}
        return tuple(map(visit, node)) if type(node) is tuple else node

    return visit(document), sorted(needs), list(dict.fromkeys(outlines))


def put_back(document: Node, given: Mapping[str, Any]) -> Node:
    """`document` with the code that `leave_out` took from it."""

    def kernel(node: Node) -> Kernel:  # `check_needs` has seen that the outlines agree
        part = own_parts(given["kernel"])[node["part"]]
        return _restored("kernel", part, node)

    def part(node: Node) -> object:
        return _restored(node["argument"], given[node["argument"]], node)

    rules = {"code": lambda node: given[node["argument"]], "UserKernel": kernel, "UserPart": part}
    return rewrite(document, rules)


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `load`, as a model would hold them."""
    if "likelihood" in given and not isinstance(given["likelihood"], Likelihood):
        raise TypeError(
            f"likelihood must be an instance of yours, but got {given['likelihood']!r}."
        )
    if "kernel" in given and not isinstance(given["kernel"], Kernel):
        raise TypeError(f"kernel must be an instance of your kernel, but got {given['kernel']!r}.")
    if "optimizer" in given:
        check_optimizer(given["optimizer"])
    for name in given.keys() & {"epsilon", "learning_rate"}:
        if not callable(given[name]):
            raise TypeError(
                f"{name} must be the schedule that the state was made with, but got "
                f"{given[name]!r}. A number is in the file already; `rebase` can change it."
            )
    held = {name: with_fixed_code(given[name]) for name in given.keys() & {"kernel", "likelihood"}}
    if "mean" in given:
        held["mean"] = as_function("mean", given["mean"])
    return {**given, **held}


def check_needs(needs: list[str], kernels: list[str], given: Mapping[str, Any]) -> None:
    """`kernels` are the outlines of the saved kernels, and of the user's parts of them."""
    if missing := [name for name in needs if name not in given]:
        held = [_NOUNS[name] + (f" ({kernels[0]})" if name == "kernel" else "") for name in missing]
        raise ValueError(
            f"This file was saved with {' and '.join(held)} of your own. Code is not stored, so "
            f"give it again: `load(path, {', '.join(f'{name}=...' for name in missing)})`."
        )
    if unused := sorted(given.keys() - {*needs, "kernel"}):
        raise ValueError(
            f"This file was not saved with {_NOUNS[unused[0]]} of your own, so leave out "
            f"`{unused[0]}=`. To change a loaded model, use `rebase`."
        )
    if "kernel" in given and outline(given["kernel"]) not in kernels:
        raise ValueError(
            f"The kernel {outline(given['kernel'])} does not fit this file, which was saved with "
            f"{kernels[0] if kernels else 'the default'}. Give that one if it is your own, and "
            "otherwise leave out `kernel=`."
        )


def outline(kernel: Any) -> str:
    """A kernel's classes and how they combine, as in `(Cauchy + RBF)`."""
    if type(kernel) in _OPERATORS:
        return f"({outline(kernel.left)} {_OPERATORS[type(kernel)]} {outline(kernel.right)})"
    if type(kernel) is Projected:
        return f"Projected({outline(kernel.kernel)})"
    return type(kernel).__name__


def own_parts(kernel: Any) -> list[Kernel]:
    """The user's kernels within built-in ones, from left to right."""
    if not _is_built_in(kernel):
        return [kernel]
    return [part for inner in _inner_kernels(kernel).values() for part in own_parts(inner)]


def _is_built_in(kernel: Any) -> bool:
    return any(type(kernel) is record.cls for record in KERNELS.values())


def _inner_kernels(kernel: Any) -> dict[str, Kernel]:
    """Those that a built-in kernel is made of."""
    names = ("left", "right", "kernel")
    return {name: getattr(kernel, name) for name in names if hasattr(kernel, name)}


def named_leaves(tree: Any, *, with_gaps: bool = False) -> dict[str, Any]:
    """The leaves by their paths, in JAX's order. `with_gaps` counts `None` as a leaf."""
    leaves = jax.tree.leaves_with_path(tree, is_leaf=lambda node: with_gaps and node is None)
    return {jax.tree_util.keystr(path).removeprefix("."): leaf for path, leaf in leaves}


def options(module: Any, prefix: str = "") -> dict[str, Any]:
    """The class and the static fields that JSON can hold, of `module` and the modules in it."""
    found = {f"{prefix}class": type(module).__name__}
    for field in dataclasses.fields(module) if isinstance(module, eqx.Module) else ():
        if field.metadata.get("static"):
            with contextlib.suppress(TypeError, ValueError):
                text = json.dumps(getattr(module, field.name), allow_nan=False)
                found[prefix + field.name] = json.loads(text)
    for path, part in jax.tree.leaves_with_path(
        module, is_leaf=lambda part: isinstance(part, eqx.Module) and part is not module
    ):
        if isinstance(part, eqx.Module):
            found |= options(part, f"{prefix}{jax.tree_util.keystr(path).removeprefix('.')}.")
    return found


def _values_of(part: object) -> Node:
    return {"options": options(part), "values": named_leaves(part, with_gaps=True)}


def _restored(noun: str, given: Tree, node: Node) -> Tree:
    """`given`, with the saved values."""
    saved_options, values = node["options"], node["values"]
    misfit = f"The {noun} {type(given).__name__} does not fit this file"
    for name, option in options(given).items():
        if option != saved_options.get(name, option):
            raise ValueError(
                f"{misfit}: its {name} is {option!r}, but was saved as {saved_options[name]!r}. "
                "Build it as it was built then."
            )
    names = list(named_leaves(given, with_gaps=True))
    if set(names) != set(values):
        raise ValueError(
            f"{misfit}: it has the fields {names}, but was saved with {list(values)}. Use the "
            "class as it was then."
        )
    structure = jax.tree.structure(given, is_leaf=lambda node: node is None)
    return jax.tree.unflatten(structure, [values[name] for name in names])


def with_optimizer_state(state: State) -> State:
    """An `Adaptive` state, with the saved leaves put in the form that its optimiser has."""
    model, values = state.model, state._tuner.optimizer_state
    batch = model.model.log_noise_variance.ndim
    single = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[batch:], leaf.dtype), model)
    blank = jax.eval_shape(first_optimizer_state, single)
    wanted = named_leaves(blank)
    shapes = {(name, leaf.shape) for name, leaf in wanted.items()}
    if differing := shapes ^ {(name, leaf.shape[batch:]) for name, leaf in values.items()}:
        raise ValueError(
            f"The optimiser does not fit this file: their states differ in {min(differing)[0]}. "
            "Give the one that the state was made with; `rebase` can then change it."
        )
    leaves = [values[name].astype(leaf.dtype) for name, leaf in wanted.items()]
    restored = jax.tree.unflatten(jax.tree.structure(blank), leaves)
    return with_model(state, model, state._tuner._replace(optimizer_state=restored))
