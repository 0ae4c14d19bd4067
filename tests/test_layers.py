"""The structure that docs/architecture.md describes."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "jaxgp_online"
LAYERS = [
    "_base",
    "kernels",
    "means",
    "likelihoods",
    "_methods",
    "_verbs",
    "objectives",
    "acquisitions",
    "_suggestion",
    "_tuning",
    "_frames",
    "_features",
    "_history",
    "_calendar",
    "_storage",
    "_online",
    "_forecasting",
    "_estimators",
    "_saving",
    "_tables",
    "plot",
    "__init__",
    "_command",
    "__main__",
]
FILES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path
    for path in sorted(PACKAGE.rglob("*.py"))
}


def nodes(module):
    return ast.walk(ast.parse(FILES[module].read_text()))


def imports(module):
    """This package's modules that `module` imports, also inside its functions."""
    package = f"jaxgp_online.{module}".rpartition(".")[0]
    for node in nodes(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = alias.name
                if isinstance(node, ast.ImportFrom):
                    source = "." * node.level + (node.module or "")
                    name = f"{importlib.util.resolve_name(source, package)}.{name}"
                top, *parts = name.split(".")
                if top == "jaxgp_online":
                    options = [parts, [*parts, "__init__"], parts[:-1], [*parts[:-1], "__init__"]]
                    yield next(found for o in options if (found := ".".join(o)) in FILES)


def height(module):
    return LAYERS.index(module.partition(".")[0])


@pytest.mark.parametrize("module", FILES)
def test_a_module_imports_from_no_higher_layer(module):
    assert [other for other in imports(module) if height(other) > height(module)] == []


def test_imports_have_no_cycle():
    graph = {module: set(imports(module)) for module in FILES}
    assert "_base.rows" in graph["_methods.contract"]
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


def test_only_the_methods_open_a_posterior():
    opening = {
        module.partition(".")[0]
        for module in FILES
        if any(getattr(node, "attr", None) == "_posterior" for node in nodes(module))
    }
    assert opening == {"_methods"}


def test_the_architecture_page_lists_the_layers_in_order():
    page = (PACKAGE.parent / "docs" / "architecture.md").read_text()
    places = [page.index(f"`{layer}") for layer in LAYERS if not layer.startswith("__")]
    assert places == sorted(places)


def test_no_module_uses_the_private_part_of_jax():
    assert [module for module, path in FILES.items() if "jax._src" in path.read_text()] == []
