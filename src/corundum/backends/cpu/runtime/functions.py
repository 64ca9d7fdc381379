"""The machine code that this process has loaded."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from threading import Thread
from typing import NamedTuple
from weakref import WeakValueDictionary

from corundum.backends.common.disk_cache import fetch, name_of
from corundum.backends.dsl import llvm
from corundum.backends.dsl.kernel import Code, generate
from corundum.backends.dsl.target import Target
from corundum.locks import lock_for


class ObjectCode(NamedTuple):
    name: str
    """Of its one function. It is also its key in the disk cache."""
    code: bytes


class LoadedFunction:
    """Whoever keeps its address must keep it too."""

    def __init__(self, source: ObjectCode) -> None:
        self.source, self._function = source, llvm.load(source.code, source.name)
        self.address = self._function.address


_loaded: WeakValueDictionary[str, LoadedFunction] = WeakValueDictionary()
_latest: deque[LoadedFunction] = deque(maxlen=512)
"""These stay although no program uses them, as the disk may keep nothing."""


def function_of(code: Code, target: Target) -> LoadedFunction:
    """From this process's memory, from the disk cache, or else from LLVM."""
    return _function(name_of("cpu", f"{target} {code}"), code, target)


def functions_of(codes: Iterable[Code], target: Target, threads: int) -> list[LoadedFunction]:
    """As `function_of`, on several threads. This one begins with the first, and the others with the last."""
    named = [(name_of("cpu", f"{target} {code}"), code) for code in codes]
    waiting, kept = [each for each in named if each[0] not in _loaded][1:], []

    def help_out() -> None:
        with suppress(Exception):  # Nothing is left; or else the caller meets the same error, and raises it.
            while True:
                kept.append(_function(*waiting.pop(), target))

    helpers = [Thread(target=help_out, name="corundum-compile") for _ in range(min(threads - 1, len(waiting)))]
    try:
        for helper in helpers:
            helper.start()
        return [_function(name, code, target) for name, code in named]
    finally:
        waiting.clear()
        for helper in filter(Thread.is_alive, helpers):
            helper.join()


def _function(name: str, code: Code, target: Target) -> LoadedFunction:
    def compiled() -> ObjectCode:
        return ObjectCode(name, fetch(name, lambda: llvm.object_code(generate(code, target, name), target)))

    with lock_for(name):
        return _loaded.get(name) or load(compiled())


def load(source: ObjectCode) -> LoadedFunction:
    with lock_for(source.name):
        if (function := _loaded.get(source.name)) is None:
            function = _loaded[source.name] = LoadedFunction(source)
            _latest.append(function)
        return function
