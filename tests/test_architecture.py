"""The layering that docs/architecture.md describes."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import dynamo_retry

PACKAGE = Path(dynamo_retry.__file__).parent
LAYERS = ["policy", "flow", "telemetry", "engine", "hooks", "registration", "cli"]


def imports(path):
    """Those inside functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


IMPORTS = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): set(imports(path))
    for path in PACKAGE.rglob("*.py")
}


def part(name):
    return [*name.split("."), ""][1]


def test_there_is_no_import_cycle():
    graph = {
        module: {name if name in IMPORTS else name.rpartition(".")[0] for name in names} & IMPORTS.keys()
        for module, names in IMPORTS.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(IMPORTS)


def test_a_layer_imports_only_those_below_it():
    upward = [
        (module, name)
        for module, names in IMPORTS.items()
        for name in names
        if name.startswith("dynamo_retry.") and part(module) in LAYERS[:-1] and part(name) in LAYERS
        if LAYERS.index(part(name)) > LAYERS.index(part(module))
    ]
    assert upward == []


def test_only_the_hooks_know_more_of_botocore_than_its_exceptions():
    knowing = {
        part(module)
        for module, names in IMPORTS.items()
        for name in names
        if "boto" in name.partition(".")[0] and not name.startswith("botocore.exceptions")
    }
    assert knowing <= {"hooks", "testing", "pytest_plugin", "cli"}  # the others drive clients, as users do
