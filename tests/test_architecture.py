"""The layering that docs/architecture.md describes."""

import ast
import re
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


def assigned_attributes(tree):
    """Each `owner.name = ...` or `owner.name += ...`, as the text of the owner and the name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, (ast.Store, ast.Del)):
            yield ast.unparse(node.value), node.attr


def own_attributes(tree):
    """Those of the classes that the module defines."""
    names = {name for owner, name in assigned_attributes(tree) if owner == "self"}
    for cls in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        statements = (each for each in cls.body if isinstance(each, (ast.Assign, ast.AnnAssign)))
        names |= {node.id for each in statements for node in ast.walk(each) if isinstance(node, ast.Name)}
    return names


def test_no_module_assigns_to_another_modules_objects():
    """botocore's objects are changed in `hooks/internals.py`. The standard library and the fake invite a few."""
    foreign = []
    for path in PACKAGE.rglob("*.py"):
        if not {"testing", "startup", "internals.py"} & set(path.relative_to(PACKAGE).parts):
            tree = ast.parse(path.read_text(encoding="utf-8"))
            allowed = own_attributes(tree) | {"__cause__", "daemon", "usage", "epilog", "latency"}
            foreign += [
                f"{path.name}: {owner}.{name}" for owner, name in assigned_attributes(tree) if name not in allowed
            ]
    assert foreign == []


def test_the_flow_has_one_door():
    inside = {"dynamo_retry.flow.door", "dynamo_retry.flow.messages", "dynamo_retry.flow.permit"}
    used = {
        name.rpartition(".")[0]
        for module, names in IMPORTS.items()
        for name in names
        if part(module) != "flow" and name.startswith("dynamo_retry.flow")
    }
    assert used == inside


def test_only_the_listed_modules_look_at_the_stack():
    looking = {path.name for path in PACKAGE.rglob("*.py") if re.search(r"f_globals|f_locals", path.read_text())}
    assert looking == {"powertools.py", "diagnosis.py"}  # as docs/compatibility.md says
