"""A function under construction. A Python `for` unrolls; `k.loop` is a machine loop."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count, product
from math import prod
from typing import Protocol

from corundum.backends.dsl import functions
from corundum.backends.dsl.half_precision import from_half_bits, to_half_bits
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.target import CACHE_LINE, Target
from corundum.backends.dsl.value import Index, Register, constant
from corundum.ir.dtypes import HALF_PRECISION, DType, Number, bool_, int32, int64

_WIDE_REGISTERS = {32: "avx2", 64: "avx512f"}


class Variable:
    """A value that loops and branches may change. LLVM keeps it in a register."""

    def __init__(self, k: "Kernel", initial: Register) -> None:
        self._k, self._like, self.slot = k, initial, k.reserve(initial.type)
        self.value = initial

    @property
    def value(self) -> Register:
        return self._like.like(f"load {self._like.type}, ptr {self.slot}")

    @value.setter
    def value(self, new: Register) -> None:
        self._k.perform(f"store {self._like.align(new)[1]}, ptr {self.slot}")


class Kernel:
    """Takes int64 parameters, of which some may be addresses, and returns an int64."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._names = count()
        self._parameters: list[Register] = []
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        self._needs_fence = False

    def source(self, name: str) -> str:
        parameters = ", ".join(map(str, self._parameters))
        head = f'define i64 @{name}({parameters}) nounwind "prefer-vector-width"="{8 * self.target.vector_bytes}" {{'
        return "\n".join([*self._declarations.values(), head, "entry:", *self._slots, *self._lines, "ret i64 0", "}"])

    def parameters(self, number: int) -> list[Register]:
        self._parameters = [Register(self, int64, 1, f"%parameter{i}") for i in range(number)]
        return self._parameters

    def emit(self, instruction: str) -> str:
        name = f"%v{next(self._names)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def perform(self, instruction: str) -> None:
        self._lines.append(instruction)

    def reserve(self, kind: str) -> str:
        name = f"%slot{next(self._names)}"
        self._slots.append(f"{name} = alloca {kind}")
        return name

    def invoke(self, result: str, function: str, arguments: Sequence[str]) -> str:
        """Call an intrinsic or a C function by name. Each argument is its type and its text."""
        kinds = (text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in arguments)
        self._declarations.setdefault(function, f"declare {result} @{function}({', '.join(kinds)})")
        instruction = f"call {result} @{function}({', '.join(arguments)})"
        if result == "void":
            self.perform(instruction)
            return ""
        return self.emit(instruction)

    def function(self, name: str, x: Register, *others: Register) -> Register:
        return functions.function(name, x, *others)

    def rounded(self, x: Register, dtype: DType) -> Register:
        return from_half_bits(to_half_bits(x, dtype), dtype)

    def constant(self, number: Number, dtype: DType, lanes: int = 1) -> Register:
        return constant(self, number, dtype, lanes)

    def index(self, index: Index) -> Register:
        return (
            Register(self, index.dtype, index.lanes, index.text)
            if isinstance(index, Register)
            else self.constant(index, int64)
        )

    def variable(self, initial: Index) -> Variable:
        return Variable(self, self.index(initial))

    def call(self, address: Register, *arguments: Index | Pointer) -> Register:
        """Call another kernel, or a C function whose parameters are integers and addresses."""
        words = [argument.address if isinstance(argument, Pointer) else self.index(argument) for argument in arguments]
        return address.like(f"call i64 {Pointer.at(address, int64).text}({', '.join(map(str, words))})")

    def call_c(self, name: str, *arguments: Index | Pointer, result: DType = int64) -> Register:
        """Likewise by name, on Linux, where a variadic call suits any function. The `result` is widened to int64."""
        words = [argument.address if isinstance(argument, Pointer) else self.index(argument) for argument in arguments]
        self._declarations.setdefault(name, f"declare i64 @{name}(...)")
        text = self.emit(f"call i64 (...) @{name}({', '.join(map(str, words))})")
        return Register(self, int64, 1, text).astype(result).astype(int64)

    def address_of(self, symbol: str) -> Register:
        """That of a symbol which is linked into the same library."""
        self._declarations.setdefault(symbol, f"@{symbol} = external hidden global [0 x i8]")
        return Register(self, int64, 1, self.emit(f"ptrtoint ptr @{symbol} to i64"))

    def opaque(self, index: Register) -> Register:
        """The same number, hidden from LLVM, which would give each address made from it a counter of its own."""
        return index.like(f'call i64 asm "", "=r,0"({index}) readnone nounwind')

    def in_order(self, vector: Register) -> Register:
        """The same vector, computed before any later load: LLVM's own order can need more registers than there are."""
        if vector.nbytes in _WIDE_REGISTERS and self.target.has(_WIDE_REGISTERS[vector.nbytes]):
            kind = "v"
        elif vector.nbytes == 16 and vector.dtype.kind == "i" and self.target.is_arm:
            kind = "w"
        else:
            return vector
        return vector.like(f'call {vector.type} asm sideeffect "", "={kind},0,~{{memory}}"({vector}) nounwind')

    def leave(self, result: Index = 0) -> None:
        self.perform(f"ret {self.index(result)}")
        self.perform(f"{self._label()}:")

    def _label(self) -> str:
        return f"block{next(self._names)}"

    @contextmanager
    def when(self, condition: Register | bool) -> Iterator[None]:
        if condition is True:
            yield
            return
        body, end = self._label(), self._label()
        self.perform(f"br {'i1 false' if condition is False else condition}, label %{body}, label %{end}\n{body}:")
        yield
        self.perform(f"br label %{end}\n{end}:")

    @contextmanager
    def repeat(self) -> Iterator["Repeat"]:
        """A loop that runs until its body calls `until` with a condition that holds."""
        top, end = self._label(), self._label()
        self.perform(f"br label %{top}\n{top}:")
        yield Repeat(self, end)
        self.perform(f"br label %{top}\n{end}:")

    @contextmanager
    def loop(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Register]:
        """As `range`, for a positive step."""
        start, stop = (0, start) if stop is None else (start, stop)
        counter = self.variable(start)
        with self.repeat() as loop:
            position = counter.value
            loop.until(position >= stop)
            yield position
            counter.value = position.like(f"add nsw {position}, {self.index(step).text}")

    def vectors(
        self, start: Index, stop: Index, lanes: int, length: Index | None = None
    ) -> Iterator[tuple[Register, int]]:
        """Cover a range with vectors: the caller's loop body is emitted for whole vectors, then for the remainder.

        If the range is part of a known `length`, cut at multiples of `lanes`, the remainder is one shorter vector.
        If that length is a register, the remainder takes quarter vectors and then single elements.
        """
        if isinstance(length, Register):
            for width in dict.fromkeys([lanes, lanes // 4 or 1, 1]):
                end = self.index(stop) - (self.index(stop) - start) % width
                with self.loop(start, end, width) as position:
                    yield position, width
                start = end
            return
        end = self.index(stop) - (self.index(stop) - start) % lanes
        if length is None or length >= lanes:
            with self.loop(start, end, lanes) as position:
                yield position, lanes
        if length is None:
            with self.loop(end, stop) as position:
                yield position, 1
        elif length % lanes:
            with self.when(end < stop):
                yield end, length % lanes

    def grid(self, shape: Sequence[int], unroll: int = 9) -> Iterator[tuple[Index, ...]]:
        """Every position in `shape`: unrolled if there are few, or else once inside machine loops."""
        if prod(shape) <= unroll:
            yield from product(*map(range, shape))
        else:
            with ExitStack() as loops:
                yield tuple(loops.enter_context(self.loop(length)) for length in shape)

    def store_nontemporal(self, start: Pointer, value: Register, wanted: Register | bool = True) -> None:
        """A non-temporal store, if that is `wanted` and the value fills whole lines. A `drain` must follow."""
        if wanted is False or start.dtype in HALF_PRECISION or value.lanes * start.dtype.itemsize % CACHE_LINE:
            start.store(0, value)
            return
        assert value.dtype == start.dtype != bool_, f"cannot store {value} as {start.dtype}"
        bypasses, self._needs_fence = (start.address % CACHE_LINE == 0) & wanted, True
        with self.when(bypasses):
            self.perform(f"store {value}, ptr {start.text}, align {CACHE_LINE}, !nontemporal !{{i32 1}}")
        with self.when(~bypasses):  # Unless this is volatile, LLVM makes one ordinary store of the two.
            self.perform(f"store volatile {value}, ptr {start.text}, align {start.dtype.itemsize}")

    def drain(self) -> None:
        """A store fence after non-temporal stores, which other threads might otherwise see after later ones."""
        if self._needs_fence:
            self.invoke("void", "llvm.x86.sse.sfence", [])

    def pause(self) -> None:
        """A spin-wait hint, for a loop that waits for another thread."""
        if self.target.is_x86:
            self.invoke("void", "llvm.x86.sse2.pause", [])
        elif self.target.is_arm:
            self.invoke("void", "llvm.aarch64.isb", ["i32 15"])

    @contextmanager
    def gradual_underflow(self) -> Iterator[None]:
        """Compute with subnormal floats in this thread, as IEEE says, even if some library has set it to flush them."""
        if self.target.is_x86:
            mode = self.variable(self.constant(0, int32))
            self.invoke("void", "llvm.x86.sse.stmxcsr", [f"ptr {mode.slot}"])
            before = mode.value
            mode.value = before & ~0x8040  # Flush to zero, and denormals are zero.
            self.invoke("void", "llvm.x86.sse.ldmxcsr", [f"ptr {mode.slot}"])
            yield
            mode.value = before
            self.invoke("void", "llvm.x86.sse.ldmxcsr", [f"ptr {mode.slot}"])
        elif self.target.is_arm:
            before = Register(self, int64, 1, self.invoke("i64", "llvm.aarch64.get.fpcr", []))
            self.invoke("void", "llvm.aarch64.set.fpcr", [str(before & ~(1 << 24))])
            yield
            self.invoke("void", "llvm.aarch64.set.fpcr", [str(before)])
        else:
            yield


class Repeat:
    def __init__(self, k: Kernel, end: str) -> None:
        self._k, self._end = k, end

    def until(self, condition: Register) -> None:
        rest = self._k._label()
        self._k.perform(f"br {condition}, label %{self._end}, label %{rest}\n{rest}:")


class Code(Protocol):
    """The description of a function: a frozen dataclass, whose `repr` names its machine code in the caches."""

    def __hash__(self) -> int: ...
    def emit(self, k: Kernel) -> None: ...


def generate(code: Code, target: Target, name: str = "kernel") -> str:
    k = Kernel(target)
    code.emit(k)
    return k.source(name)
