"""The rules of CONTRIBUTING.md that a machine can check."""

import ast
import re
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest
from support.repo import PROJECT_ROOT

PACKAGE = PROJECT_ROOT / "tasklib"
LAYERS = (
    *(
        "__init__",
        "tasks",
        "api",
        "report",
        "onboarding",
        "stages",
        "workflows",
        "migration",
        "deploy",
        "advice",
    ),
    *(
        "guards",
        "releases",
        "stack",
        "options",
        "sandbox",
        "readiness",
        "helm",
        "access",
        "kube",
        "git",
        "pulumi",
    ),
    *(
        "config",
        "runtime",
        "redaction",
        "secrets",
        "terminal",
        "files",
        "results",
        "events",
        "errors",
    ),
)
ONLY_IN = {"invoke": "tasks", "rich": "report"}
HEAVY = {
    "pydantic",
    "rich",
    "urllib3",
    "keyring",
    "yaml",
    "jsonpath_rfc9535",
    "rattler",
    "cryptography",
    "watchfiles",
}


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def test_no_module_imports_itself_through_others():
    """Imports inside functions, and those that only a type checker sees, count too."""
    paths = {file: file.relative_to(PROJECT_ROOT).with_suffix("").parts for file in PACKAGE.rglob("*.py")}
    modules = {parts[:-1] if parts[-1] == "__init__" else parts: file for file, parts in paths.items()}
    graph = {
        module: {tuple(name if tuple(name) in modules else name[:-1]) for name in imports_of(file)}
        for module, file in modules.items()
    }
    assert set(TopologicalSorter(graph).static_order()) >= set(modules)


def test_few_imports_stand_inside_functions():
    nodes = (node for file in PACKAGE.rglob("*.py") for node in ast.walk(ast.parse(file.read_text())))
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    inside = {
        node for each in functions for node in ast.walk(each) if isinstance(node, ast.Import | ast.ImportFrom)
    }
    assert len(inside) <= 30, sorted(map(ast.unparse, inside))


def test_imports_point_down_only():
    wrong = []
    for file in PACKAGE.rglob("*.py"):
        layer = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for top, *rest in imports_of(file):
            upward = top == "tasklib" and rest and LAYERS.index(rest[0]) < LAYERS.index(layer)
            if upward or ONLY_IN.get(top, layer) != layer:
                wrong.append(f"{file.relative_to(PACKAGE)} imports {'.'.join([top, *rest])}")
    assert wrong == []


def nodes_of(*kinds):
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, kinds):
                yield str(file.relative_to(PACKAGE)), node


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for file, node in nodes_of(ast.ClassDef):
        files[node.name].append(file)
    assert {name: found for name, found in files.items() if len(found) > 1} == {}


def test_nothing_below_the_deploy_imports_the_session():
    below = LAYERS[LAYERS.index("deploy") + 1 :]
    importers = [
        file.relative_to(PACKAGE)
        for file in PACKAGE.rglob("*.py")
        if any(
            name[-1] == "Session" or name[:3] == ["tasklib", "deploy", "session"] for name in imports_of(file)
        )
    ]
    assert importers
    assert [file for file in importers if file.parts[0].removesuffix(".py") in below] == []


def test_few_functions_take_a_session():
    takers = [
        f"{file}: {function.name}"
        for file, function in nodes_of(ast.FunctionDef, ast.AsyncFunctionDef)
        if re.search(r"\bSession\b", ast.unparse(function.args))
    ]
    assert 0 < len(takers) <= 50, "\n".join([f"{len(takers)} functions do:", *sorted(takers)])


@pytest.mark.parametrize(
    ("statement", "allowed"),
    [
        ("from tasklib import ns", {"invoke", "yaml"}),
        ("import tasklib.access.callback", set()),
        ("from tasklib.readiness import assess", set()),
        ("import tasklib.tasks.invocation", {"invoke", "pydantic", "yaml"}),
        ("import tasklib.api", {"pydantic", "urllib3", "yaml"}),
    ],
)
def test_what_importing_imports(statement, allowed):
    listing = f"{statement}; import sys; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", listing], text=True).split())
    assert loaded & (HEAVY | {"invoke"}) == allowed
