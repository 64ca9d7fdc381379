"""float16 and bfloat16, which are uint16 in memory and float32 in registers."""

from corundum.backends.dsl.value import Register
from corundum.ir.dtypes import DType, bfloat16, float32, uint16, uint32

_REBIAS = (127 - 15) << 23  # Between the exponents of float16 and float32.


def _half(x: Register) -> str:
    return "half" if x.lanes == 1 else f"<{x.lanes} x half>"


def from_half_bits(bits: Register, dtype: DType) -> Register:
    if dtype == bfloat16:
        return (bits.astype(uint32) << 16).bits_as(float32)
    if bits.writer.target.converts_float16:
        half = bits.writer.emit(f"bitcast {bits} to {_half(bits)}")
        return bits.like(f"fpext {_half(bits)} {half} to {_half(bits).replace('half', 'float')}", float32)
    # LLVM would call a run-time library here, which a Python process need not have.
    wide = bits.astype(uint32)
    size = wide & 0x7FFF
    normal = (size << 13) + size.select_by(size >= 0x7C00, 2 * _REBIAS, _REBIAS)
    subnormal = (size.astype(float32) * 2.0**-24).bits_as(uint32)
    return ((size < 0x400).select(subnormal, normal) | ((wide & 0x8000) << 16)).bits_as(float32)


def to_half_bits(x: Register, dtype: DType) -> Register:
    """The bits of the nearest value, or of the even one in a tie."""
    bits = x.bits_as(uint32)
    if dtype == bfloat16:
        nearest = (x != x).select(0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)
    elif x.writer.target.converts_float16:
        half = x.writer.emit(f"fptrunc {x} to {_half(x)}")
        return x.like(f"bitcast {_half(x)} {half} to {_half(x).replace('half', 'i16')}", uint16)
    else:
        size = bits & 0x7FFFFFFF
        normal = ((size - _REBIAS + 0xFFF + ((size >> 13) & 1)) >> 13).minimum(0x7C00)
        subnormal = (abs(x) + 0.5).bits_as(uint32) - 0x3F000000  # The addition rounds to multiples of 2**-24.
        nearest = (x != x).select(0x7E00, (abs(x) < 2.0**-14).select(subnormal, normal)) | ((bits >> 16) & 0x8000)
    return nearest.astype(uint16)
