"""A small static linker. It lays code and data out in one position-independent image, which is never written to."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from corundum.backends.common.disk_cache import fetch, name_of
from corundum.backends.cpu.runtime.pool import get_num_threads
from corundum.backends.dsl import llvm
from corundum.backends.dsl.kernel import Code, Kernel, generate
from corundum.backends.dsl.target import Target
from corundum.backends.dsl.value import Index, Register
from corundum.ir.dtypes import int64
from corundum.native import elf

_START, _FUNCTION = "image", "kernel"
"""The symbols of the image's first byte, and of the one function in each object."""

Emitter = Callable[[Kernel], None]


class Function(NamedTuple):
    offset: int
    size: int


def compile_kernels(codes: Sequence[Code], target: Target) -> list[bytes]:
    return _compiled(codes, lambda code: generate(code, target, _FUNCTION), target)


def compile_functions(emitters: Iterable[Emitter], target: Target) -> list[bytes]:
    """For code that has no description, and so is known by its IR."""

    def source_of(emit: Emitter) -> str:
        emit(k := Kernel(target))
        return k.source(_FUNCTION)

    return _compiled(list(map(source_of, emitters)), str, target)


def _compiled(keys: Sequence[Any], source_of: Callable[[Any], str], target: Target) -> list[bytes]:
    """The object code for each key, from the disk cache if it is there."""

    def compiled(key: Any) -> bytes:
        name = name_of("cpu", f"linkable {target} {key}")
        return fetch(name, lambda: llvm.object_code(source_of(key), target, linkable=True))

    with ThreadPoolExecutor(get_num_threads()) as threads:
        return list(threads.map(compiled, keys))


def address(k: Kernel, offset: Index) -> Register:
    """Where a place in the image is once it has been loaded."""
    return k.address_of(_START) + offset


class Image:
    """Whatever is added twice is there once."""

    def __init__(self, target: Target) -> None:
        self.target, self.content = target, bytearray(8)  # So that nothing has the offset zero.
        self.calls: list[elf.Call] = []
        """Those of the C library's functions, which the next linker resolves."""
        self._data: dict[tuple[bytes, int], int] = {}
        self._functions: dict[bytes, Function] = {}

    def put(self, data: bytes, alignment: int = 1) -> int:
        """Add constants, and return their offset."""
        if (data, alignment) not in self._data:
            self._data[data, alignment] = elf.append(self.content, data, alignment)
        return self._data[data, alignment]

    def text(self, text: str) -> int:
        return self.put(text.encode(errors="replace") + b"\0")

    def words(self, numbers: Iterable[int]) -> int:
        return self.put(np.array([number % (1 << 64) for number in numbers], "<u8").tobytes(), int64.itemsize)

    def link(self, code: bytes) -> Function:
        """Add an object from `compile_kernels` or `compile_functions`."""
        if code not in self._functions:
            self._functions[code] = self._link(*elf.read_object(code))
        return self._functions[code]

    def _link(self, sections: dict[int, elf.Section], symbols: list[elf.Symbol]) -> Function:
        places = {
            number: elf.append(self.content, data, alignment) if relocations else self.put(data, alignment)
            for number, (data, alignment, relocations) in sections.items()
        }
        for number, section in sections.items():
            for offset, kind, index, addend in section.relocations:
                symbol, place = symbols[index], places[number] + offset
                if symbol.section:
                    elf.relocate(self.content, place, kind, places[symbol.section] + symbol.value + addend)
                elif symbol.name == _START:
                    elf.relocate(self.content, place, kind, addend)
                else:
                    assert kind in elf.CALLS, f"{symbol.name} is more than called"
                    assert not symbol.name.startswith("__"), f"{symbol.name} is in a compiler's run-time library"
                    self.calls.append(elf.Call(place, kind, symbol.name, addend))
        function = next(symbol for symbol in symbols if symbol.name == _FUNCTION)
        return Function(places[function.section] + function.value, function.size)
