"""The instructions that multiply narrow integers and add up neighbours, by their makers' names.

An operand may have any dtype: only its bits count. A kernel asks only for what its target has, except where a function
says otherwise, as LLVM would abort the process.
"""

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


def pmaddubsw(unsigned: Register, signed: Register) -> Register:
    """The int16 sum of each two products of bytes. It saturates."""
    names = {16: "ssse3.pmadd.ub.sw.128", 32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}
    return _x86(names, int16, unsigned.bits_as(int8), signed.bits_as(int8))


def pmaddwd(x: Register, y: Register | int) -> Register:
    """The int32 sum of each two products of int16, on any target."""
    x, y = x.bits_as(int16).align(y if isinstance(y, int) else y.bits_as(int16))
    if x.writer.target.is_x86:
        return _x86({16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}, int32, x, y)
    products = x.astype(int32) * y.astype(int32)
    return products.shuffle(range(0, x.lanes, 2)) + products.shuffle(range(1, x.lanes, 2))


def _accumulated(name: str, total: Register, x: Register, y: Register) -> Register:
    return _call(name, int32, total, x.bits_as(int8), y.bits_as(int8))


def vpdpbusd(total: Register, unsigned: Register, signed: Register) -> Register:
    """Each int32 of `total`, plus its four products of bytes."""
    return _accumulated(f"llvm.x86.avx512.vpdpbusd.{8 * total.nbytes}", total, unsigned, signed)


def usdot(total: Register, unsigned: Register, signed: Register) -> Register:
    """Arm's `vpdpbusd`."""
    return _accumulated("llvm.aarch64.neon.usdot.v4i32.v16i8", total, unsigned, signed)


def sdot(total: Register, x: Register, y: Register) -> Register:
    """The same for two signed operands."""
    return _accumulated("llvm.aarch64.neon.sdot.v4i32.v16i8", total, x, y)


def usmmla(total: Register, unsigned: Register, signed: Register) -> Register:
    """`total + unsigned @ signed.T`, for two matrices of 2 by 8 bytes."""
    return _accumulated("llvm.aarch64.neon.usmmla.v4i32.v16i8", total, unsigned, signed)
