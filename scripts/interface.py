"""Finds the public names with their signatures, the commands' options and the environment's variables.

Run it to record them in tests/interface.txt. A release may add lines, and parameters with defaults to a line's end.
"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import typer

import corundum as cr
from corundum.cli.app import app
from corundum.compiler.blueprint import Blueprint
from corundum.compiler.report import KernelTime, Profile
from corundum.data.tables.columns import Rows
from corundum.jit.compiled import Compiled
from corundum.models.predictor import Predictor
from corundum.nn.blueprint import Layer, ModuleBlueprint
from corundum.nn.hooks import RemovableHandle
from corundum.tensor.function import Context
from corundum.training.fitting import Result

RECORD = Path(__file__).resolve().parents[1] / "tests" / "interface.txt"
RETURNED = [
    Blueprint,
    Compiled,
    Context,
    KernelTime,
    Layer,
    ModuleBlueprint,
    Predictor,
    Profile,
    RemovableHandle,
    Result,
    Rows,
]
"""Classes that users are handed but never make. Their members are public, and their names and constructors are not."""
UNMARKED = {"heads", "slow"}
"""Internal attributes that are no functions, and so cannot say it in a docstring."""


def exports() -> dict[str, object]:
    found, modules = {}, {cr: "cr"}
    for module in (waiting := [cr]):
        for name in sorted(module.__all__):
            found[path := f"{modules[module]}.{name}"] = value = getattr(module, name)
            if isinstance(value, ModuleType) and modules.setdefault(value, path) == path:
                waiting.append(value)
    return found


EXPORTS = exports()
CLASSES = {value: path for path, value in reversed(EXPORTS.items()) if isinstance(value, type)}
CLASSES |= {kind: f"<{kind.__name__}>" for kind in RETURNED}


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("corundum.")


def members(kind: type) -> Iterator[tuple[str, object]]:
    """The public attributes, but for those that are inherited unchanged from a class that has its own record."""
    inherited = {base for parent in kind.__mro__[1:] if parent in CLASSES for base in parent.__mro__}
    bases = [base for base in kind.__mro__ if base not in inherited and is_ours(base)]
    fields = getattr(kind, "__dataclass_fields__", {})
    for name in sorted({*fields, *(name for base in bases for name in vars(base) if hasattr(kind, name))}):
        value = None if name in fields else getattr(kind, name)
        if (
            not name.startswith("_")
            and name not in UNMARKED
            and not (inspect.getdoc(value) or "").startswith("Internal")
        ):
            yield name, value


def parameters(value: object) -> str:
    if not callable(value) or (isinstance(value, type) and issubclass(value, Exception)):
        return ""
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(value).parameters.values()]
    text = re.sub(r"<module '(\w+)' from .*?>", r"<\1>", str(inspect.Signature(bare)))
    return re.sub(r"<(?:function |[\w.]+\.)(\w+)(?: object)? at 0x\w+>", r"<\1>", text)


def options() -> Iterator[str]:
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        for each in command.params:
            yield f"corundum {name} {'/'.join(each.opts) if each.opts[0].startswith('-') else each.metavar}"


def variables() -> list[str]:
    sources = (file.read_text(encoding="utf-8") for file in Path(cr.__file__).parent.rglob("*.py"))
    return sorted({f"${name}" for text in sources for name in re.findall(r'"(CORUNDUM_\w+)"', text)})


def describe() -> Iterator[str]:
    yield from variables()
    yield from options()
    for path, value in sorted({**EXPORTS, **{path: kind for kind, path in CLASSES.items()}}.items()):
        if isinstance(value, ModuleType):
            yield f"{path}: module"
        elif not isinstance(value, type):
            yield path + parameters(value)
        elif CLASSES[value] != path:
            yield f"{path} = {CLASSES[value]}"
        else:
            errors = [base for base in value.__mro__ if issubclass(base, Exception)]
            bases = [base.__name__ for base in value.__mro__[1:] if base in CLASSES or base in errors]
            yield f"{path}{'' if value in RETURNED else parameters(value)}: {' '.join(['class', *bases])}"
            yield from (f"{path}.{name}{parameters(member)}" for name, member in members(value))


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in describe()), encoding="utf-8")
