import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A package may import itself and those of a lower level.
LEVELS = {"occfast.cli": 4, "occfast.study": 3, "occfast.blt": 2, "occfast.recall": 2, "occfast.data": 2}


def place(module):
    package = ".".join(module.split(".")[:2])
    if package in LEVELS:
        return LEVELS[package], package
    return (0, "kernels") if module.startswith("occfast_kernels") else (1, "shared")


def imports(source):
    for node in ast.walk(ast.parse(source.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    "package", [ROOT / "occfast", ROOT / "kernels" / "occfast_kernels"], ids=["occfast", "kernels"]
)
def test_imports_run_one_way(package):
    wrong = []
    for source in set(package.rglob("*.py")) - {package / "__main__.py"}:
        own = place(".".join(source.relative_to(package.parent).parts))
        used = [name for name in imports(source) if name.startswith("occfast")]
        wrong += [(source.name, name) for name in used if place(name) != own and place(name)[0] >= own[0]]
    assert wrong == []
