"""Runs each page's code from top to bottom, in a folder that has the files which it opens."""

import doctest
import shlex
from contextlib import chdir, redirect_stdout
from io import StringIO
from unittest import mock

import pytest

import corundum as cr
import stand_ins
from corundum.backends.cpu import kernels
from corundum.cli import main
from pages import WRITTEN, blocks, each


@pytest.fixture(autouse=True)
def _apart(tmp_path):
    cr.manual_seed(0)
    with chdir(tmp_path), mock.patch.dict(kernels._FAMILIES):  # The contributors' page enters a kernel in this table.
        yield


def assert_shown(printed, shown, where):
    """In what a page shows, `...` stands for any text."""
    same = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert same, f"{where} shows\n{shown}\nbut it prints\n{printed}"


def run(code, names, shown):
    """What the code prints, with the error that the page shows it to end in."""
    with redirect_stdout(StringIO()) as printed:
        try:
            exec(code, names)  # noqa: S102
        except Exception as error:
            if f"{type(error).__name__}: " not in (shown or ""):
                raise
            print(f"{type(error).__name__}: {error}")
    return printed.getvalue()


@each([page for page in WRITTEN if any(blocks(page, "python"))])
def test_python_runs_and_prints_what_is_shown(page):
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        code = compile("\n" * (block.line - 1) + block.code, page, "exec")  # Tracebacks then point into the page.
        if "import torch" in block.code:
            pytest.importorskip("torch")
        if block.runs:
            stand_ins.write_those_in(block.code)
            printed = run(code, names, block.output)
            if block.output:
                assert_shown(printed, block.output, f"{page.name}:{block.line}")


@each([page for page in WRITTEN if any(blocks(page, "console"))])
def test_commands_print_what_is_shown(page):
    for block in blocks(page, "console"):
        stand_ins.write_those_in(block.code)
        for turn in f"\n{block.code}".split("\n$ corundum ")[1:]:
            command, _, shown = turn.partition("\n")
            with redirect_stdout(StringIO()) as printed, pytest.raises(SystemExit) as stop:
                main(shlex.split(command))
            assert not stop.value.code, command
            assert_shown(printed.getvalue().rstrip(), shown.rstrip(), f"{page.name}:{block.line}")
