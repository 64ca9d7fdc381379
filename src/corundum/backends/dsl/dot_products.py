"""The instructions that multiply narrow integers and add up neighbours, by their makers' names.

An operand may have any dtype: only its bits count. Where the target lacks an instruction, plain arithmetic stands in
for it, as an export runs another CPU's kernels on frozen operands. `usdot` and `usmmla` have no stand-in: without i8mm,
LLVM would abort the process.
"""

from operator import mul

from corundum.backends.dsl.value import Register, type_name
from corundum.ir.dtypes import DType, int8, int16, int32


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


def _even_and_odd(x: Register, *, signed: bool) -> tuple[Register, Register]:
    """Its bytes, as int16."""
    x = x.bits_as(int16)
    return (x << 8 >> 8, x >> 8) if signed else (x & 0xFF, x >> 8 & 0xFF)


def pmaddubsw(unsigned: Register, signed: Register) -> Register:
    """The int16 sum of each two products of bytes. It saturates."""
    if not unsigned.writer.target.is_x86:
        even, odd = map(mul, _even_and_odd(unsigned, signed=False), _even_and_odd(signed, signed=True))
        return even.intrinsic("sadd.sat", odd)  # type: ignore[no-any-return]
    names = {16: "ssse3.pmadd.ub.sw.128", 32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}
    return _x86(names, int16, unsigned.bits_as(int8), signed.bits_as(int8))


def pmaddwd(x: Register, y: Register | int) -> Register:
    """The int32 sum of each two products of int16."""
    x, y = x.bits_as(int16).align(y if isinstance(y, int) else y.bits_as(int16))
    if x.writer.target.is_x86:
        return _x86({16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}, int32, x, y)
    products = x.astype(int32) * y.astype(int32)
    return products.shuffle(range(0, x.lanes, 2)) + products.shuffle(range(1, x.lanes, 2))


def _accumulated(name: str, total: Register, x: Register, y: Register) -> Register:
    return _call(name, int32, total, x.bits_as(int8), y.bits_as(int8))


def vpdpbusd(total: Register, unsigned: Register, signed: Register) -> Register:
    """Each int32 of `total`, plus its four products of bytes."""
    target = total.writer.target
    if not (target.has("avx512vnni") or (target.has("avxvnni") and total.nbytes <= 32)):
        return sum(map(pmaddwd, _even_and_odd(unsigned, signed=False), _even_and_odd(signed, signed=True)), total)
    return _accumulated(f"llvm.x86.avx512.vpdpbusd.{8 * total.nbytes}", total, unsigned, signed)


def usdot(total: Register, unsigned: Register, signed: Register) -> Register:
    """Arm's `vpdpbusd`."""
    return _accumulated("llvm.aarch64.neon.usdot.v4i32.v16i8", total, unsigned, signed)


def sdot(total: Register, x: Register, y: Register) -> Register:
    """The same for two signed operands."""
    if not total.writer.target.has("dotprod"):
        return sum(map(pmaddwd, _even_and_odd(x, signed=True), _even_and_odd(y, signed=True)), total)
    return _accumulated("llvm.aarch64.neon.sdot.v4i32.v16i8", total, x, y)


def usmmla(total: Register, unsigned: Register, signed: Register) -> Register:
    """`total + unsigned @ signed.T`, for two matrices of 2 by 8 bytes."""
    return _accumulated("llvm.aarch64.neon.usmmla.v4i32.v16i8", total, unsigned, signed)
