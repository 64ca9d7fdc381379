"""The machine code that this process has loaded."""

from collections import deque
from weakref import WeakValueDictionary

from corundum.backends.codegen import llvm
from corundum.backends.codegen.kernel import Code, generate
from corundum.backends.codegen.target import Target
from corundum.backends.common.disk_cache import fetch, name_of
from corundum.backends.cpu.runtime.lock import LOCK

_loaded: WeakValueDictionary[str, llvm.Function] = WeakValueDictionary()
_latest: deque[llvm.Function] = deque(maxlen=512)
"""These stay although no plan uses them, as the disk may keep nothing."""


def function_of(code: Code, target: Target) -> llvm.Function:
    """The function that `code` describes. Whoever keeps its address must keep it too."""
    name = name_of("cpu", f"{target} {code}")
    with LOCK:
        function = _loaded.get(name)
        if function is None:
            machine_code = fetch(name, lambda: llvm.object_code(generate(code, target, name), target))
            function = _loaded[name] = llvm.load(machine_code, name)
            _latest.append(function)
        return function
