"""Holds the public names and signatures to the record in interface.txt."""

import ast
import importlib
import inspect
import pkgutil
from functools import cached_property
from types import ModuleType

import pytest

import corundum as cr
from interface import CLASSES, EXPORTS, RECORD, describe, members


def test_the_interface_is_the_recorded_one():
    recorded, present = set(RECORD.read_text(encoding="utf-8").splitlines()), set(describe())
    assert sorted(recorded - present) == [], "Users rely on these."
    assert sorted(present - recorded) == [], "If these are meant to stay for good, run scripts/interface.py."


def test_every_export_has_a_docstring_of_its_own():
    described = {path: value for path, value in EXPORTS.items() if callable(value) or isinstance(value, ModuleType)}
    assert [path for path, value in described.items() if (value.__doc__ or "Internal").startswith("Internal")] == []


def test_every_method_has_a_docstring_unless_it_is_mxnets():
    bare = [
        f"{path}.{name}"
        for kind, path in CLASSES.items()
        for name, member in members(kind)
        if inspect.isroutine(member) or isinstance(member, property | cached_property)
        if not inspect.getdoc(member) and not path.startswith("cr.mxnet.")
    ]
    assert bare == []


def test_type_checkers_see_the_names_that_load_lazily():
    imports = [node for node in ast.walk(ast.parse(inspect.getsource(cr))) if isinstance(node, ast.ImportFrom)]
    declared = {alias.asname: node.module for node in imports for alias in node.names if alias.asname}
    assert {*declared, *cr.ops.__all__} == set(cr.__all__)
    for name, module in declared.items():
        assert inspect.unwrap(getattr(cr, name)) is inspect.unwrap(getattr(importlib.import_module(module), name))


@pytest.mark.parametrize(
    "module", [each.name for each in pkgutil.iter_modules(cr.__path__) if each.name not in cr.__all__]
)
def test_internal_modules_say_so(module):
    assert module == "__main__" or getattr(cr, module).__doc__.startswith("Internal")
