"""Values in registers. Each carries its dtype and lane count, so a mismatch fails at the line that wrote it."""

import struct
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Protocol, TypeAlias

import numpy as np

from corundum.backends.dsl.target import Target
from corundum.ir.dtypes import (
    HALF_PRECISION,
    DType,
    Number,
    bool_,
    float16,
    float32,
    float64,
    int32,
    int64,
    is_floating,
)


class Writer(Protocol):
    """What values need of the kernel that they are in."""

    target: Target

    def emit(self, instruction: str) -> str: ...
    def perform(self, instruction: str) -> None: ...
    def invoke(self, result: str, function: str, arguments: Sequence[str]) -> str: ...
    def function(self, name: str, x: "Register", *others: "Register") -> "Register": ...
    def rounded(self, x: "Register", dtype: DType) -> "Register": ...


def type_name(dtype: DType, lanes: int = 1) -> str:
    name = {float32: "float", float64: "double", bool_: "i1"}.get(dtype) or f"i{8 * dtype.itemsize}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def constant(writer: Writer, number: Number, dtype: DType, lanes: int = 1) -> "Register":
    if is_floating(dtype):
        with np.errstate(over="ignore"):
            text = "0x" + struct.pack(">d", dtype.type(number)).hex().upper()
    else:
        text = str(int(number))
    return Register(writer, dtype, lanes, text if lanes == 1 else f"splat ({type_name(dtype)} {text})")


def _arithmetic(floating: str, integer: str, *, swapped: bool = False, neutral: int | None = None) -> "_Operator":
    def method(self: "Register", other: Any) -> "Register":
        if type(other) is int and other == neutral and self.dtype.kind in "iu":
            return self
        x, y = self.align(other)[:: -1 if swapped else 1]
        return x.like(f"{floating if is_floating(x.dtype) else integer} {x}, {y.text}")

    return method


def _comparison(floating: str, integer: str) -> "_Operator":
    def method(self: "Register", other: Any) -> "Register":
        x, y = self.align(other)
        sign = "" if integer in ("eq", "ne") else "s" if x.dtype.kind == "i" else "u"
        test = f"fcmp {floating}" if is_floating(x.dtype) else f"icmp {sign}{integer}"
        return x.like(f"{test} {x}, {y.text}", bool_)

    return method


class Register:
    """A scalar or a vector; implements `Element`. Scalars and Python numbers broadcast over the lanes.

    Arithmetic is exactly IEEE's, and only `multiply_add` fuses. So an expression gives the same bits wherever it is
    computed, which recomputing one, as in `x == max(x)`, relies on.
    """

    __slots__ = ("dtype", "lanes", "text", "writer")

    def __init__(self, writer: Writer, dtype: DType, lanes: int, text: str) -> None:
        assert dtype not in HALF_PRECISION, "half precision is float32 while in registers"
        self.writer, self.dtype, self.lanes, self.text = writer, dtype, lanes, text

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    @property
    def nbytes(self) -> int:
        return self.lanes * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise AssertionError("a value is not known until the kernel runs: use k.when or select")

    def like(self, instruction: str, dtype: DType | None = None, lanes: int | None = None) -> "Register":
        dtype = self.dtype if dtype is None else dtype
        return Register(self.writer, dtype, lanes or self.lanes, self.writer.emit(instruction))

    def align(self, *others: Any) -> list["Register"]:
        """This value and the others, all with its dtype and one lane count."""
        lanes = max([self.lanes, *(x.lanes for x in others if isinstance(x, Register))])
        values = [
            x if isinstance(x, Register) else constant(self.writer, x, self.dtype, lanes) for x in (self, *others)
        ]
        assert all(x.dtype == self.dtype for x in values), f"mixed dtypes: {[str(x) for x in values]}"
        return [x.broadcast(lanes) for x in values]

    __add__ = __radd__ = _arithmetic("fadd", "add", neutral=0)
    __sub__, __rsub__ = _arithmetic("fsub", "sub", neutral=0), _arithmetic("fsub", "sub", swapped=True)
    __mul__ = __rmul__ = _arithmetic("fmul", "mul", neutral=1)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swapped=True)
    # For positions, which are never negative.
    __floordiv__, __mod__ = _arithmetic("", "udiv", neutral=1), _arithmetic("", "urem")
    __rfloordiv__, __rmod__ = _arithmetic("", "udiv", swapped=True), _arithmetic("", "urem", swapped=True)
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __lt__, __le__ = _comparison("olt", "lt"), _comparison("ole", "le")
    __gt__, __ge__ = _comparison("ogt", "gt"), _comparison("oge", "ge")
    __eq__, __ne__ = _comparison("oeq", "eq"), _comparison("une", "ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __rshift__(self, count: Any) -> "Register":
        x, y = self.align(count)
        return x.like(f"{'ashr' if x.dtype.kind == 'i' else 'lshr'} {x}, {y.text}")

    def divide_truncating(self, divisor: Any) -> "Register":
        x, y = self.align(divisor)
        return x.like(f"{'sdiv' if x.dtype.kind == 'i' else 'udiv'} {x}, {y.text}")

    def __neg__(self) -> "Register":
        return self.like(f"fneg {self}" if is_floating(self.dtype) else f"sub {self.type} zeroinitializer, {self.text}")

    def __invert__(self) -> "Register":
        return self.like(f"xor {self}, {constant(self.writer, -1, self.dtype, self.lanes).text}")

    def __abs__(self) -> "Register":
        return self.intrinsic("fabs") if is_floating(self.dtype) else self.select_by(self < 0, -self, self)

    def multiply_add(self, factor: Any, addend: Any) -> "Register":
        """`self * factor + addend`, in one instruction where the target has it."""
        return self.intrinsic("fmuladd", factor, addend)

    def minimum(self, other: Any) -> "Register":
        """NaN in this value stays."""
        return self.select_by(self > other, other, self)

    def maximum(self, other: Any) -> "Register":
        return self.select_by(self < other, other, self)

    def within(self, length: "Index") -> "Register":
        """Whether `0 <= self < length`."""
        x, y = self.align(length)
        return x.like(f"icmp ult {x}, {y.text}", bool_)

    def any(self) -> "Register":
        """Whether this condition holds in some lane."""
        if self.lanes == 1:
            return self
        text = self.writer.invoke("i1", f"llvm.vector.reduce.or.v{self.lanes}i1", [str(self)])
        return Register(self.writer, bool_, 1, text)

    def select(self, when_true: Any, when_false: Any) -> "Register":
        model = when_true if isinstance(when_true, Register) else when_false
        return model.select_by(self, when_true, when_false)

    def select_by(self, condition: "Register", when_true: Any, when_false: Any) -> "Register":
        """A choice in this value's dtype."""
        _, x, y = self.broadcast(max(self.lanes, condition.lanes)).align(when_true, when_false)
        return x.like(f"select {condition}, {x}, {y}")

    def call(self, function: str, *others: Any) -> "Register":
        return self.writer.function(function, *self.align(*others))

    def _suffix(self, dtype: DType) -> str:
        scalar = f"{'f' if is_floating(dtype) else 'i'}{8 * dtype.itemsize}"
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def intrinsic(self, name: str, *others: Any) -> "Register":
        values = self.align(*others)
        first = values[0]
        text = self.writer.invoke(first.type, f"llvm.{name}.{first._suffix(self.dtype)}", [str(x) for x in values])
        return Register(self.writer, self.dtype, first.lanes, text)

    def bits_as(self, dtype: DType) -> "Register":
        lanes = self.nbytes // dtype.itemsize
        return self.like(f"bitcast {self} to {type_name(dtype, lanes)}", dtype, lanes)

    def astype(self, dtype: DType) -> "Register":
        """Convert as `Cast` says. For a half-precision dtype the value is rounded, and stays in float32."""
        old, wanted = self.dtype, type_name(dtype, self.lanes)
        if dtype in HALF_PRECISION:
            # As in NumPy, a float64 is rounded once to float16, and by way of float32 to bfloat16.
            x = self._rounded_to_odd() if (old, dtype) == (float64, float16) else self
            return self.writer.rounded(x.astype(float32), dtype)
        if dtype == bool_ and old != bool_:
            return self != 0
        if wanted == self.type:
            return Register(self.writer, dtype, self.lanes, self.text)
        if is_floating(old) and not is_floating(dtype):
            name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.{self._suffix(dtype)}.{self._suffix(old)}"
            return Register(self.writer, dtype, self.lanes, self.writer.invoke(wanted, name, [str(self)]))
        if is_floating(old):
            operation = "fpext" if dtype == float64 else "fptrunc"
        elif is_floating(dtype):
            operation = "sitofp" if old.kind == "i" else "uitofp"
        else:
            operation = "trunc" if dtype.itemsize < old.itemsize else "sext" if old.kind == "i" else "zext"
        converted = self.like(f"{operation} {self} to {wanted}", dtype)
        # LLVM might go on to float16 in one step, by a run-time library that a Python process need not have.
        fenced = operation == "fptrunc" and self.writer.target.is_x86
        return converted.intrinsic("arithmetic.fence") if fenced else converted

    def _rounded_to_odd(self) -> "Register":
        """This float64 with float32's digits, the last of them set if any were lost, so that no tie arises."""
        bits, lost = self.bits_as(int64), (1 << 29) - 1
        return ((bits | ((bits & lost) + lost)) & ~lost).bits_as(float64)

    def broadcast(self, lanes: int) -> "Register":
        if lanes == self.lanes:
            return self
        assert self.lanes == 1, f"{self} cannot become {lanes} lanes"
        return self.shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: "Register | None" = None) -> "Register":
        """The lanes that `picks` names, counting on from this value's into those of `other`."""
        if len(picks) == 1:
            assert other is None
            return self if self.lanes == 1 else self.like(f"extractelement {self}, i32 {picks[0]}", lanes=1)
        kind = f"<{self.lanes} x {type_name(self.dtype)}>"
        first = self.text if self.lanes > 1 else self.writer.emit(f"insertelement {kind} poison, {self}, i32 0")
        mask = f"{type_name(int32, len(picks))} <{', '.join(f'i32 {pick}' for pick in picks)}>"
        second = "poison" if other is None else other.text
        return self.like(f"shufflevector {kind} {first}, {kind} {second}, {mask}", lanes=len(picks))

    def fold(self, combine: Callable[[Any, Any], Any]) -> "Register":
        """All the lanes combined into one, by halves."""
        half = self.lanes // 2
        if not half:
            return self
        folded = combine(self.shuffle(range(half)), self.shuffle(range(half, 2 * half))).fold(combine)
        return reduce(combine, [self.shuffle([lane]) for lane in range(2 * half, self.lanes)], folded)  # type: ignore[no-any-return]

    def split(self) -> list["Register"]:
        return [self.shuffle([lane]) for lane in range(self.lanes)]


class SizeRegister(Register):
    """A length or a stride given at run time. It is neither 0 nor 1, so code may test for those as with an int."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: Any) -> Any:
        return False if type(other) is int and other in (0, 1) else super().__eq__(other)

    __hash__ = object.__hash__


Index: TypeAlias = Register | int
_Operator: TypeAlias = Callable[[Register, Any], Register]


def join(scalars: Sequence[Register]) -> Register:
    """A vector of the given lanes."""
    vector = scalars[0].broadcast(len(scalars))
    for lane, scalar in enumerate(scalars[1:], 1):
        vector = vector.like(f"insertelement {vector}, {scalar}, i32 {lane}")
    return vector


def interleave(rows: Sequence[Register]) -> Register:
    """The first lane of each, then the second of each, and so on."""
    if len(rows) == 1:
        return rows[0]
    if (whole := 1 << (len(rows) - 1).bit_length()) > len(rows):
        padded = interleave([*rows, *rows[: whole - len(rows)]])
        return padded.shuffle([lane for lane in range(padded.lanes) if lane % whole < len(rows)])
    even, odd = interleave(rows[::2]), interleave(rows[1::2])
    if even.lanes == 1:
        return join([even, odd])
    return even.shuffle([lane + half for lane in range(even.lanes) for half in (0, even.lanes)], odd)


def transpose(rows: Sequence[Register], size: int) -> list[Register]:
    """The columns of a block of at most `size` by `size`, a power of two."""
    height, width = len(rows), rows[0].lanes
    block = [row.shuffle([min(lane, width - 1) for lane in range(size)]) for row in rows]
    block += block[-1:] * (size - height)
    half = size // 2
    while half:  # Swap the off-diagonal quarters of ever smaller squares.
        low = [lane - half + size if lane & half else lane for lane in range(size)]
        high = [lane + size if lane & half else lane + half for lane in range(size)]
        for i in (i for i in range(size) if not i & half):
            block[i], block[i + half] = (block[i].shuffle(picks, block[i + half]) for picks in (low, high))
        half //= 2
    return [column.shuffle(range(height)) for column in block[:width]]
