import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from corundum.backends.dsl import llvm


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=90)


def test_threads_compile_and_load_at_once():
    def compiled(number):
        source = f"define i64 @at_once{number}() {{ ret i64 {number} }}"
        return llvm.load(llvm.object_code(source, llvm.host()), f"at_once{number}")

    with ThreadPoolExecutor(8) as threads:
        functions = list(threads.map(compiled, range(100)))
    assert [ctypes.CFUNCTYPE(ctypes.c_int64)(function.address)() for function in functions] == list(range(100))


FORKS = """
import itertools, os, signal, threading, time
import corundum as cr

outer = threading.Lock()
os.register_at_fork(before=outer.acquire, after_in_parent=outer.release, after_in_child=outer.release)
from corundum.backends.dsl import llvm

def answer(number):
    return cr.compile(lambda x: (x + 1).sum())(cr.ones(number)).item()

def hold_an_outer_lock(number):
    with outer:
        time.sleep(0.02)
        llvm.object_code("", llvm.host())

def hold_llvmlite(number):
    from llvmlite import binding
    binding.parse_assembly("".join(f"define i64 @f{{n}}() {{{{ ret i64 0 }}}}" for n in range(3000)))

def keep_busy():
    for number in itertools.count(100):
        {work}(number)
        started.set()
        time.sleep(0.001)
        if done.is_set():
            return

answer(1)
started, done = threading.Event(), threading.Event()
threading.Thread(target=keep_busy).start()
started.wait()
for number in range(2, 7):
    if not os.fork():
        signal.alarm(30)
        os._exit(int(answer(number)))
    print(os.waitstatus_to_exitcode(os.wait()[1]), end=" ", flush=True)
done.set()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("work", ["answer", "hold_an_outer_lock", "hold_llvmlite"])
def test_a_child_compiles_whatever_another_thread_was_doing(work, tmp_path, monkeypatch):
    monkeypatch.setenv("CORUNDUM_CACHE_DIR", str(tmp_path))
    assert python(FORKS.format(work=work)).stdout == "4 6 8 10 12 "


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's PR_SET_MDWE")
@pytest.mark.parametrize("earlier", ["", "cr.compile(cr.exp)(cr.ones(64))"])
def test_forbidden_executable_memory_is_an_error(earlier):
    result = python(f"""import ctypes, corundum as cr
{earlier}
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):
    raise SystemExit(77)
cr.compile(cr.tanh)(cr.ones(64))""")
    if result.returncode == 77:
        pytest.skip("needs Linux 6.3")
    assert result.returncode == 1
    assert "DeviceError: This process may not make memory executable" in result.stderr
