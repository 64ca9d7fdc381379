import ctypes
import gc
import os
import threading
from collections import deque
from dataclasses import dataclass
from unittest import mock
from weakref import WeakValueDictionary

import numpy as np
import pytest

import corundum as cr
from corundum.backends.common import disk_cache
from corundum.backends.cpu.runtime import functions as loaded
from corundum.backends.dsl import llvm


@dataclass(frozen=True)
class Returns:
    number: int

    def emit(self, k):
        k.leave(self.number)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Asks for some code as a new process would. Gives whether it was compiled, and what was loaded."""
    monkeypatch.setenv("CORUNDUM_CACHE_DIR", str(tmp_path))

    def start(code):
        with (
            mock.patch.object(loaded, "_loaded", {}),
            mock.patch.object(loaded, "generate", wraps=loaded.generate) as generate,
            mock.patch.object(llvm, "load", return_value=llvm.Function(1, None)) as load,
        ):
            loaded.function_of(code, llvm.host())
        return generate.called, load.call_args.args[0]

    return start


def test_threads_share_out_a_programs_kernels_and_the_first_error_is_raised(tmp_path, monkeypatch):
    monkeypatch.setenv("CORUNDUM_CACHE_DIR", str(tmp_path))
    together, generate = threading.Barrier(3), loaded.generate
    monkeypatch.setattr(loaded, "generate", lambda *arguments: (together.wait(30), generate(*arguments))[1])
    functions = loaded.functions_of(map(Returns, range(900, 903)), llvm.host(), 3)
    assert [ctypes.CFUNCTYPE(ctypes.c_int64)(each.address)() for each in functions] == [900, 901, 902]
    monkeypatch.setattr(loaded, "generate", generate)
    with pytest.raises(ValueError, match="first"):
        loaded.functions_of(map(Returns, [903, "first", "second"]), llvm.host(), 3)


def test_a_warm_start_builds_no_ir(start):
    compiled, code = start(Returns(1))
    assert compiled
    assert start(Returns(1)) == (False, code)
    assert start(Returns(2))[0]


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"", lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]])
def test_a_damaged_entry_is_rebuilt(start, damage):
    _, code = start(Returns(1))
    ((path, _),) = disk_cache.entries()
    path.write_bytes(damage(path.read_bytes()))
    assert start(Returns(1)) == (True, code)
    assert start(Returns(1)) == (False, code)


def test_an_entry_under_another_name_is_not_believed(start):
    start(Returns(1))
    ((first, _),) = disk_cache.entries()
    _, code = start(Returns(2))
    next(path for path, _ in disk_cache.entries() if path != first).write_bytes(first.read_bytes())
    assert start(Returns(2)) == (True, code)


def test_a_folder_that_cannot_be_written_only_costs_time(start, tmp_path):
    (tmp_path / "kernels").touch()
    assert start(Returns(1)) == start(Returns(1))
    assert start(Returns(1))[0]


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")
def test_a_folder_that_others_can_write_is_not_used(start):
    start(Returns(1))
    assert disk_cache.folder().stat().st_mode & 0o777 == 0o700
    disk_cache.folder().chmod(0o777)
    assert start(Returns(1))[0]


def test_the_oldest_entries_go_when_the_folder_is_full(start, monkeypatch):
    for number in range(3):
        start(Returns(number))
        for path, status in disk_cache.entries():
            os.utime(path, (0, status.st_mtime - 10))
    monkeypatch.setattr(disk_cache, "LIMIT_BYTES", 2.5 * disk_cache.entries()[0][1].st_size)
    with monkeypatch.context() as always:
        always.setattr(disk_cache, "WRITES_PER_TRIM", 1)
        start(Returns(3))
    assert [start(Returns(number))[0] for number in range(4)] == [True, False, False, False]


@pytest.fixture
def forgetful(monkeypatch):
    """A process that keeps no code but what is in use, with an engine for every two functions."""
    monkeypatch.setattr(loaded, "_latest", deque(maxlen=0))
    monkeypatch.setattr(loaded, "_loaded", WeakValueDictionary())
    monkeypatch.setattr(llvm, "_engines", [])
    monkeypatch.setattr(llvm, "FUNCTIONS_PER_ENGINE", 2)


def test_code_is_freed_when_nothing_uses_it(forgetful):
    kept = [loaded.function_of(Returns(number), llvm.host()) for number in range(100, 150)][::25]
    for number in range(100, 150):
        loaded.function_of(Returns(number), llvm.host())
    assert len(llvm._engines) <= len(kept) + 1
    assert [ctypes.CFUNCTYPE(ctypes.c_int64)(function.address)() for function in kept] == [100, 125]


def test_a_blueprint_keeps_its_code(forgetful):
    def churn():
        for number in range(4):
            loaded.function_of(Returns(number), llvm.host())

    x = np.arange(35, dtype=np.float64).reshape(5, 7)
    product = cr.compile(lambda x: (x @ x.T).max(axis=0) - x[:, 3])
    churn()
    product(x)
    gc.collect()
    churn()
    np.testing.assert_array_equal(product(x), (x @ x.T).max(axis=0) - x[:, 3])
