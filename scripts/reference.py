"""Writes the API reference in docs/api/ from the docstrings of the public names.

It inspects the living objects, because MXNet's operators and many tensor functions are made at import.
"""

import ast
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

import corundum as cr
from interface import CLASSES, EXPORTS, RETURNED, members, parameters

FOLDER = Path(__file__).resolve().parents[1] / "docs" / "api"
NOTICE = "<!-- Written by scripts/reference.py from the docstrings. Edit those instead. -->"
MODULES = {cr: "cr"} | {value: path for path, value in reversed(EXPORTS.items()) if isinstance(value, ModuleType)}


def words(value: Any) -> str:
    """Its own docstring: not an inherited one, its type's, or the signature that a dataclass makes for want of one."""
    described = callable(value) or isinstance(value, ModuleType | property | cached_property)
    made_up = isinstance(value, type) and (value.__doc__ or "").startswith(f"{value.__name__}(")
    return inspect.cleandoc(value.__doc__ or "") if described and not made_up else ""


def field_words(kind: type) -> dict[str, str]:
    """The string after each field of a dataclass or a named tuple, which only its source has."""
    if not (is_dataclass(kind) or issubclass(kind, tuple)) or not inspect.get_annotations(kind):
        return {}
    (definition,) = ast.parse(inspect.getsource(kind)).body
    return {
        ast.unparse(field.target): inspect.cleandoc(ast.literal_eval(after.value))
        for field, after in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def summary(value: Any) -> str:
    return " ".join(words(value).partition("\n\n")[0].split())


def listed(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in names) + ".", 120)


def page_of(module: str) -> str:
    """A package shares its page with the modules inside it."""
    return f"{module.split('.')[1] if '.' in module else 'corundum'}.md"


def link(module: str) -> str:
    return f"[`{module}`]({page_of(module)}#module-{module.replace('.', '')})"


def member_list(kind: type) -> str:
    lines, fields = [], field_words(kind)
    for name, member in members(kind):
        signature = re.sub(r"^\(self(, /)?(, )?", "(", parameters(member))
        description = textwrap.indent(fields.get(name) or words(member), "  ").lstrip()
        lines.append(f"- `{name}{signature}`{': ' if description else ''}{description}")
    return "\n".join(lines)


def entry(path: str, value: Any) -> Iterator[str]:
    yield f"### `{path.rpartition('.')[2]}`"
    if not isinstance(value, type):
        yield from (f"`{path}{parameters(value)}`", words(value))
        return
    base = next((base for base in value.__mro__[1:] if base in CLASSES), None)
    yield f"class `{path}{parameters(value)}`" + (f", a kind of `{CLASSES[base]}`" if base else "")
    yield from (words(value), member_list(value))


def section(module: ModuleType, homes: dict[tuple[str, ...], str]) -> Iterator[str]:
    """`homes` has the module in which each name and docstring was first described, so that no page has it twice."""
    path, constants, modules, elsewhere, entries = MODULES[module], [], [], defaultdict(list), []
    for name in sorted(module.__all__, key=lambda name: (name.lower(), name)):
        value = getattr(module, name)
        if isinstance(value, ModuleType):
            own = MODULES[value] == f"{path}.{name}"
            modules.append(
                f"- {link(MODULES[value])}: {summary(value)}" if own else f"- `{name}` is {link(MODULES[value])}."
            )
        elif not callable(value):
            constants.append(name)
        elif (home := homes.setdefault((page_of(path), name, words(value)), path)) != path:
            elsewhere[home].append(name)
        else:
            entries += entry(f"{path}.{name}", value)
    yield from (f"## Module `{path}`", words(module), "\n".join(modules))
    if constants:
        yield f"Constants:\n{listed(constants)}"
    yield from (f"Described in {link(home)}:\n{listed(names)}" for home, names in elsewhere.items())
    yield from entries


def returned() -> Iterator[str]:
    yield "The library hands these out, and you never make one. Their members are stable, and their names are not."
    for kind in RETURNED:
        yield from (f"## `{kind.__name__}`", words(kind), member_list(kind))


def index() -> Iterator[str]:
    yield "These pages have the public names, which stay stable. Whatever else can be imported is internal."
    rows = [f"| {link(path)} | {summary(module)} |" for path, module in by_path() if path.count(".") < 2]
    yield "\n".join(["| Module | Contents |", "|---|---|", *rows])
    yield "[Returned objects](returned.md) describes what `cr.compile`, `cr.fit` and others give back."


def by_path() -> list[tuple[str, ModuleType]]:
    return sorted((path, module) for module, path in MODULES.items())


def pages() -> dict[str, str]:
    found = {"README.md": ["# API reference", *index()], "returned.md": ["# Returned objects", *returned()]}
    homes: dict[tuple[str, ...], str] = {}
    # Of the modules that share a name, the one nearest to the top describes it.
    sections = {path: list(section(module, homes)) for path, module in sorted(by_path(), key=lambda x: x[0].count("."))}
    for path in sorted(sections):
        found.setdefault(page_of(path), [f"# `{path}`"]).extend(sections[path])
    return {name: "\n\n".join(filter(None, [NOTICE, *parts])) + "\n" for name, parts in found.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for stale in FOLDER.glob("*.md"):
        stale.unlink()
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8", newline="\n")
