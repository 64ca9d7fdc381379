"""The instructions that multiply narrow numbers and add up neighbours, by their makers' names.

An operand may have any dtype: only its bits count. On a target that lacks an instruction, others do its work, so that
a kernel that was planned for one CPU runs on any. LLVM would abort the process.
"""

from collections.abc import Callable
from functools import reduce

from corundum.backends.dsl.value import Register, type_name
from corundum.ir.dtypes import DType, float32, int8, int16, int32, uint8, uint16

Dot = Callable[[Register, Register, Register], Register]


def _call(name: str, dtype: DType, *operands: Register) -> Register:
    first = operands[0]
    lanes = first.nbytes // dtype.itemsize
    return Register(
        first.writer, dtype, lanes, first.writer.invoke(type_name(dtype, lanes), name, [*map(str, operands)])
    )


def _x86(names: dict[int, str], dtype: DType, x: Register, y: Register) -> Register:
    """`names` are by the width in bytes. A vector that is wider than the CPU's is taken in halves."""
    target = x.writer.target
    if x.nbytes <= (64 if target.has("avx512bw") else 32 if target.has("avx2") else 16):
        return _call(f"llvm.x86.{names[x.nbytes]}", dtype, x, y)
    halves = range(x.lanes // 2), range(x.lanes // 2, x.lanes)
    low, high = (_x86(names, dtype, x.shuffle(half), y.shuffle(half)) for half in halves)
    return low.shuffle(range(2 * low.lanes), high)


def _is_neon(x: Register, feature: str) -> bool:
    return x.nbytes == 16 and x.writer.target.has(feature)


def _even_and_odd(x: Register, dtype: DType) -> tuple[Register, Register]:
    """Its bytes, which have this dtype, as int16."""
    pairs = x.bits_as(uint16 if dtype == uint8 else int16)
    return (pairs << 8 >> 8).astype(int16), (pairs >> 8).astype(int16)


def pmaddubsw(unsigned: Register, signed: Register) -> Register:
    """The int16 sum of each two products of bytes. It saturates."""
    if not any(map(signed.writer.target.has, ("ssse3", "avx2", "avx512bw"))):
        even, odd = map(Register.__mul__, _even_and_odd(unsigned, uint8), _even_and_odd(signed, int8))
        return even.intrinsic("sadd.sat", odd)
    names = {16: "ssse3.pmadd.ub.sw.128", 32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}
    return _x86(names, int16, unsigned.bits_as(int8), signed.bits_as(int8))


def pmaddwd(x: Register, y: Register | int) -> Register:
    """The int32 sum of each two products of int16."""
    x, y = x.bits_as(int16).align(y if isinstance(y, int) else y.bits_as(int16))
    if x.writer.target.is_x86:
        return _x86({16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}, int32, x, y)
    products = x.astype(int32) * y.astype(int32)
    return products.shuffle(range(0, x.lanes, 2)) + products.shuffle(range(1, x.lanes, 2))


def widened_dot(total: Register, x: Register, signed: Register, dtype: DType = uint8) -> Register:
    """Each int32 of `total`, plus its four products of bytes. Those of `x` have this dtype."""
    return sum(map(pmaddwd, _even_and_odd(x, dtype), _even_and_odd(signed, int8)), total)


def vpdpbusd(total: Register, unsigned: Register, signed: Register) -> Register:
    """`widened_dot` in one instruction."""
    target = total.writer.target
    if not (target.has("avx512vnni") or (target.has("avxvnni") and total.nbytes < 64)):
        return widened_dot(total, unsigned, signed)
    # Before LLVM 22 the operands were int32, and later versions still accept that.
    return _call(
        f"llvm.x86.avx512.vpdpbusd.{8 * total.nbytes}", int32, total, *(x.bits_as(int32) for x in (unsigned, signed))
    )


def sdot(total: Register, x: Register, y: Register) -> Register:
    """The same for two signed operands."""
    if not _is_neon(total, "dotprod"):
        return widened_dot(total, x, y, int8)
    return _call("llvm.aarch64.neon.sdot.v4i32.v16i8", int32, total, x.bits_as(int8), y.bits_as(int8))


def _matrices(dot: Dot, total: Register, x: Register, y: Register) -> Register:
    """`total + x @ y.T`, for matrices of 2 by 2 words."""
    x, y = x.bits_as(int32), y.bits_as(int32)
    return reduce(lambda sums, i: dot(sums, x.shuffle([i, i, i + 2, i + 2]), y.shuffle([i, i + 2] * 2)), (0, 1), total)


def usmmla(total: Register, unsigned: Register, signed: Register) -> Register:
    """`total + unsigned @ signed.T`, for two matrices of 2 by 8 bytes."""
    if not _is_neon(total, "i8mm"):
        return _matrices(widened_dot, total, unsigned, signed)
    return _call("llvm.aarch64.neon.usmmla.v4i32.v16i8", int32, total, unsigned.bits_as(int8), signed.bits_as(int8))


def _widened_pairs(total: Register, x: Register, y: Register) -> Register:
    """Each float32 of `total`, plus its two products of bfloat16. Unlike the instructions, it keeps subnormals."""
    x, y = x.bits_as(int32), y.bits_as(int32)
    total = (x & -0x10000).bits_as(float32).multiply_add((y & -0x10000).bits_as(float32), total)
    return (x << 16).bits_as(float32).multiply_add((y << 16).bits_as(float32), total)


def _on_bfloat16(name: str, total: Register, *factors: Register) -> Register:
    kind, writer = f"<{2 * total.lanes} x bfloat>", total.writer
    operands = [str(total), *(f"{kind} {writer.emit(f'bitcast {x} to {kind}')}" for x in factors)]
    return Register(writer, float32, total.lanes, writer.invoke(total.type, name, operands))


def vdpbf16ps(total: Register, x: Register, y: Register) -> Register:
    """Each float32 of `total`, plus its two products of bfloat16."""
    if not total.writer.target.has("avx512bf16"):
        return _widened_pairs(total, x, y)
    return _on_bfloat16(f"llvm.x86.avx512bf16.dpbf16ps.{8 * total.nbytes}", total, x, y)


def bfmmla(total: Register, x: Register, y: Register) -> Register:
    """`total + x @ y.T`, for two matrices of 2 by 4 bfloat16."""
    if not _is_neon(total, "bf16"):
        return _matrices(_widened_pairs, total, x, y)
    return _on_bfloat16("llvm.aarch64.neon.bfmmla", total, x, y)
