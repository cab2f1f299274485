"""Imports run one way, and the public names are documented."""

import ast
import graphlib
import inspect
from pathlib import Path

import pytest

import occfast

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(source.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): source
    for package in (ROOT / "occfast", ROOT / "kernels" / "occfast_kernels")
    for source in package.rglob("*.py")
}
# A package may import itself and those of a lower level. A module belongs to the first that fits.
LEVELS = {
    "occfast.__main__": 7,
    "occfast.cli": 6,
    "occfast.study": 5,
    **dict.fromkeys(["occfast.blt", "occfast.recall", "occfast.data"], 4),
    "occfast": 3,
    **dict.fromkeys([f"occfast_kernels.{name}" for name in ("gpu", "cpu.blt", "cpu.recall", "cpu.scenes")], 2),
    "occfast_kernels.cpu": 1,
    "occfast_kernels": 0,
}


def package_of(module):
    return next(package for package in LEVELS if f"{module}.".startswith(f"{package}."))


def imports(node):
    """The project's modules that some code imports when it runs."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names if alias.name in SOURCES)
    elif isinstance(node, ast.ImportFrom) and node.module in SOURCES:
        inner = (f"{node.module}.{alias.name}" for alias in node.names)
        yield from (name if name in SOURCES else node.module for name in inner)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


GRAPH = {module: set(imports(ast.parse(source.read_text("utf-8")))) for module, source in SOURCES.items()}


def test_packages_import_only_those_below_them():
    pairs = {(package_of(module), package_of(name)) for module, used in GRAPH.items() for name in used}
    assert ("occfast.study", "occfast.blt") in pairs
    assert [(own, used) for own, used in pairs if own != used and LEVELS[own] <= LEVELS[used]] == []


def test_no_modules_import_each_other():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == SOURCES.keys()


def test_type_checkers_see_every_lazy_name():
    (block,) = (node for node in ast.parse(SOURCES["occfast"].read_text("utf-8")).body if isinstance(node, ast.If))
    assert {alias.asname for line in block.body for alias in line.names} == set(occfast.__all__)


@pytest.mark.parametrize("package", ["occfast", "occfast.data", "occfast.study", "occfast.study.figures"])
def test_every_public_name_has_a_docstring(package):
    module = pytest.importorskip(package)
    names = getattr(module, "__all__", [name for name in dir(module) if name.startswith("draw_")])
    public = {name: getattr(module, name) for name in names if callable(getattr(module, name))}
    for name, value in list(public.items()):
        for owner in value.__mro__ if inspect.isclass(value) else ():
            members = vars(owner) if owner.__module__.startswith("occfast") else ()
            own = (key for key in members if not key.startswith(("_", "set_fit", "set_score", "extra_repr")))
            public |= {f"{name}.{key}": getattr(value, key) for key in own if inspect.isroutine(members[key])}
            public |= {f"{name}.{key}": members[key] for key in members if isinstance(members[key], property)}
    # Data classes and named tuples get their signature as a stand-in.
    assert [
        name for name, value in public.items() if (inspect.getdoc(value) or f"{name}(").startswith(f"{name}(")
    ] == []
