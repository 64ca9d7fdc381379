"""Installations without plain source files, and what `corundum info` says of a cache that does not work."""

import compileall
import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import corundum
from corundum.backends import cpu
from corundum.backends.common import disk_cache

PROGRAM = """
from corundum.backends.common import disk_cache
print(disk_cache.fetch(disk_cache.name_of("cpu", "a kernel"), lambda: {made!r}).decode(), disk_cache.problem())
"""
FREEZER = """
import importlib.machinery, importlib.util, pathlib, sys

class Frozen:
    '''Serves byte code, and names files that are not there, as the importer of a frozen program does.'''
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] == "corundum":
            spec = importlib.machinery.ModuleSpec(name, self, is_package=pathlib.Path(*name.split(".")).is_dir())
            spec.origin, spec.has_location = "/nowhere/" + name.replace(".", "/") + ".pyc", True
            return spec
    def create_module(self, spec):
        pass
    def exec_module(self, module):
        path = pathlib.Path(*module.__name__.split("."))
        exec((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes(), vars(module))

sys.meta_path.insert(0, Frozen())
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CORUNDUM_CACHE_DIR", str(tmp_path / "cache"))


def install(folder, form, change=""):
    """The path to import from. The change is to a kernel, and leaves the version as it is."""
    package = folder / "corundum"
    shutil.copytree(Path(corundum.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__", "sample"))
    with (package / "backends/cpu/kernels/__init__.py").open("a") as file:
        file.write(change)
    if form == "byte code":
        compileall.compile_dir(package / "backends", quiet=1, legacy=True, stripdir=folder)
        for path in list((package / "backends").rglob("*.py")):
            path.unlink()
    return shutil.make_archive(folder, "zip", folder) if form == "zip" else str(folder)


def fetched(path, made, before="", cwd=None):
    path = os.pathsep.join([path, os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-c", before + PROGRAM.format(made=made.encode())]
    return subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}, cwd=cwd, text=True).strip()


@pytest.mark.parametrize("form", ["zip", "byte code"])
def test_an_installation_finds_its_own_kernels_and_no_others(tmp_path, form):
    old, new = install(tmp_path / "old", form), install(tmp_path / "new", form, "CHANGED = True\n")
    assert [fetched(old, "old"), fetched(new, "new"), fetched(old, "again")] == ["old None", "new None", "old None"]


def test_a_frozen_program_keeps_no_kernels(tmp_path):
    path = install(tmp_path / "app", "source")
    assert fetched(path, "first", FREEZER, cwd=path).startswith("first not in use: corundum's own files")
    assert fetched(path, "second", FREEZER, cwd=path).startswith("second")


def test_a_cache_that_works_is_shown_by_its_folder_alone():
    assert cpu.describe()["cache"] == str(disk_cache.folder())
    assert not list(disk_cache.folder().iterdir())


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")
def test_a_folder_that_is_not_private_is_shown_as_unused(monkeypatch):
    disk_cache.folder().mkdir(parents=True)
    disk_cache.folder().chmod(0o2770)
    assert cpu.describe()["cache"].endswith("is not in use: other users can write to it")
    monkeypatch.setattr(os, "geteuid", lambda: disk_cache.folder().stat().st_uid + 1)
    assert cpu.describe()["cache"].endswith("is not in use: it belongs to another user")


def test_a_folder_that_cannot_be_made_or_written_is_shown_as_unused(tmp_path):
    (tmp_path / "cache").touch()
    assert "is not in use: it cannot be made" in cpu.describe()["cache"]
    (tmp_path / "cache").unlink()
    with mock.patch.object(Path, "write_bytes", side_effect=OSError(errno.ENOSPC, "No space left")):
        assert cpu.describe()["cache"].endswith("for new kernels: it cannot be written (No space left)")
