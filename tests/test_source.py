"""Rules for the source that no linter holds."""

import ast
import re
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest

import foldwise
from foldwise.sklearn_private import HOMES

PACKAGE = Path(foldwise.__file__).parent
NODES = {path: list(ast.walk(ast.parse(path.read_bytes()))) for path in PACKAGE.rglob("*.py")}


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (".".join(filter(None, [getattr(node, "module", None), name.name])) for name in node.names)


def test_no_two_classes_share_a_name():
    names = Counter(node.name for nodes in NODES.values() for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_scikit_learns_private_names_come_through_one_module():
    found = [(path.name, name) for path, nodes in NODES.items() for name in imported(nodes)]
    assert [pair for pair in found if re.match(r"sklearn\b.*\._(?!_)", pair[1])] == []
    used = {name.rpartition(".")[2] for _, name in found if name.startswith("foldwise.sklearn_private.")}
    assert used == {name for names in HOMES.values() for name in names}


@pytest.mark.parametrize(("module", "name"), [(module, name) for module, names in HOMES.items() for name in names])
def test_scikit_learn_still_has_the_private_name(module, name):
    moved = f"This scikit-learn has moved {module}.{name}. Give its new home in foldwise/sklearn_private.py."
    try:
        assert hasattr(import_module(module), name), moved
    except ImportError:
        pytest.fail(moved)
