"""No files of the source import each other in a circle. import-linter checks the layers."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imported(path):
    """Every dotted name that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_circle_of_files():
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for package in (ROOT / "gpuhet", ROOT / "kernels" / "gpuhet_kernels")
        for path in package.rglob("*.py")
    }
    graph = {name: files.keys() & set(imported(path)) for name, path in files.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(files) > 100
