"""The commands, names and paths that the pages mention exist."""

import ast
import inspect
import math
import pkgutil
import re
import shlex

import pytest
import typer

import corundum as cr
from corundum import mxnet as mx
from corundum.cli.app import app
from pages import ROOT, WRITTEN, blocks, columns, each, spans

COMMANDS = typer.main.get_command(app).commands
IMPORTED = {"cr": cr, "corundum": cr, "F": cr.nn.functional, "mx": mx}
IMPORTED |= {name: getattr(cr, name) for name in ("darknet", "data", "nn", "optim")}
DOTTED = re.compile(rf"(?<![\w./-])(?:{'|'.join(IMPORTED)})(?:\.\w+)+")
NOT_OURS = {"corundum.checksum", "corundum.structure", "corundum.version"}  # Keys of metadata.
NOT_OURS |= {"mx.np", "mx.rnn"}  # Named as absent.


def shell_lines(page):
    code = "".join(block.code for block in blocks(page, "sh"))
    return [*code.replace("\\\n", "").splitlines(), *spans(page)]


def find(dotted):
    first, *others = dotted.split(".")
    found = IMPORTED[first]
    for name in others:
        found = getattr(found, name)
    return found


@each(WRITTEN)
def test_the_parser_accepts_each_command(page):
    for line in shell_lines(page):
        found = re.search(r"(?:corundum|run\.py) (?!test |install |as |import )([a-z]+) (.*)", line)
        if found and not re.fullmatch(r"--\S+", found[2]):  # That only names an option.
            COMMANDS[found[1]].make_context(found[1], shlex.split(found[2], comments=True))


def test_the_command_lines_page_has_every_option_and_no_other():
    shown = re.findall(r"--[a-z][a-z-]*", " ".join(spans(ROOT / "docs" / "command-line.md")))
    options = {name for command in COMMANDS.values() for option in command.params for name in option.opts}
    assert set(shown) == {name for name in options if name.startswith("--")}


@each(WRITTEN)
def test_paths_into_the_repository_exist(page):
    pattern = r"(?<![\w/])(?:benchmarks|docs|examples|scripts|src|tests)/[\w./-]*"
    assert [path for path in re.findall(pattern, " ".join(shell_lines(page))) if not (ROOT / path).exists()] == []


def test_the_architecture_has_every_layer_and_only_files_that_exist():
    page, source = ROOT / "docs" / "architecture.md", ROOT / "src" / "corundum"
    layers = {re.split(r"[./]", name)[0] for name in columns(page, "Folder")}
    assert layers == {module.name for module in pkgutil.iter_modules([source])} - {"__main__"}
    files = [name for name in spans(page) if re.fullmatch(r"(?!src|tests)[\w/]+(\.py|/)", name)]
    assert [name for name in files if not any(source.rglob(name))] == []


@each(WRITTEN)
def test_dotted_names_exist(page):
    for dotted in sorted(set(DOTTED.findall(" ".join(spans(page)))) - NOT_OURS):
        find(dotted)


@pytest.mark.parametrize("code", dict.fromkeys(columns(ROOT / "docs" / "names.md", "corundum")))
def test_our_name_for_another_systems_works(code):
    """A call must fit its function's signature, and a line about MXNet's arrays must run."""
    if re.search(r"^x\b|shape\b", code) and not DOTTED.match(code):
        arrays = {"x": mx.nd.ones((2, 3)), "y": mx.nd.ones((2, 3)), "shape": (3, 2), "math": math}
        exec(code, IMPORTED | arrays)  # noqa: S102
    for call in ast.walk(ast.parse(code)):
        if isinstance(call, ast.Call) and DOTTED.fullmatch(name := ast.unparse(call.func)):
            inspect.signature(find(name)).bind(*call.args, **{keyword.arg: None for keyword in call.keywords})
