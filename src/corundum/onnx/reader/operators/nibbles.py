"""Weights of 4 bits, two to a byte, with a scale for each block. They stay so if `DequantizeWeight` can hold them."""

from math import prod
from typing import Any, Literal

from corundum.aten.promotion import converted
from corundum.ir.dtypes import DType, float32, int8, is_floating, uint8
from corundum.ir.errors import ShapeError
from corundum.nn import functional as F
from corundum.onnx.reader.known import Known, as_tensor
from corundum.onnx.reader.operators.indexing import gather
from corundum.onnx.reader.operators.quantization import dequantize
from corundum.onnx.reader.operators.table import MICROSOFT, Ints, any_of, operator
from corundum.ops import stack
from corundum.primitives.operators import normalize_axis
from corundum.primitives.quantization.affine import SHIFT
from corundum.primitives.quantization.conversions import DequantizeWeight
from corundum.tensor import Tensor

_MIDDLE, _MIDDLES = 8, 0x88
"""The zero point of symmetric uint4 weights, and a byte of two. Flipping these bits turns uint4 into int4."""


def _unpacked(packed: Tensor, length: int, *, signed: bool) -> Tensor:
    """As int8, with so many along the last axis."""
    halves = stack([packed & 15, packed >> 4], axis=-1).astype(int8).reshape(*packed.shape[:-1], 2 * packed.shape[-1])
    return ((halves ^ _MIDDLE) - _MIDDLE if signed else halves)[..., :length]


def _matrix(packed: Tensor, scales: Tensor, zeros: Tensor | int, *, signed: bool) -> Tensor:
    """From rows of whole blocks. `compiler/passes/absorb_dequantize.py` knows this way to take off zero points."""
    matrix, middle = DequantizeWeight()(packed if signed else packed ^ _MIDDLES, scales), 0 if signed else _MIDDLE
    if isinstance(zeros, int) and zeros == middle:
        return matrix
    offsets = (converted(zeros, float32, packed.device) - middle) * converted(scales, float32)
    blocks = matrix.reshape(*scales.shape, matrix.shape[1] // scales.shape[1])
    return (blocks - offsets.reshape(*scales.shape, 1)).reshape(matrix.shape)


def _is_all(zero: Any, byte: int) -> bool:
    return isinstance(zero, Known) and bool((zero.array == byte).all())


@operator("corundum.DequantizeNibbles")
def dequantize_nibbles(
    packed: Tensor,
    scale: Tensor,
    zero: Any = None,
    *,
    shape: Ints,
    signed: bool,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Tensor:
    """No file has this one: `rewriting.py` makes it of a `DequantizeLinear`."""
    zeros: Any = 0 if zero is None or _is_all(zero, 0) else _MIDDLE if _is_all(zero, _MIDDLES) and not signed else None
    if zeros is None:
        zeros = _unpacked(as_tensor(zero, packed.device), scale.size, signed=signed).reshape(scale.shape)
    values = _unpacked(packed, prod(shape), signed=signed).reshape(shape)
    if len(shape) != 2 or 0 in shape or block_size < 1 or block_size % 8 or shape[normalize_axis(axis, 2)] % block_size:
        zeros = zeros if isinstance(zeros, Tensor) else converted(zeros, int8, packed.device)
        return dequantize(values, scale, zeros, axis=axis, block_size=block_size, output_dtype=output_dtype)
    blocks = [length // block_size if i == axis % 2 else length for i, length in enumerate(shape)]
    if list(scale.shape) != blocks:
        raise ShapeError(f"Blocks of {block_size} need scales of the shape {blocks}, not {scale.spec}.")
    if axis % 2:
        matrix = _matrix(packed.reshape(shape[0], -1), scale, zeros, signed=signed)
    else:
        halves = values.mT.astype(uint8) & 15
        zeros = zeros.mT if isinstance(zeros, Tensor) else zeros
        matrix = _matrix(halves[:, ::2] | halves[:, 1::2] << 4, scale.mT, zeros, signed=signed).mT
    return converted(matrix, scale.dtype if output_dtype is None else output_dtype)


@operator("corundum.GatherNibbles")
def gather_nibbles(
    packed: Tensor,
    indices: Any,
    scale: Tensor,
    zero: Any = None,
    *,
    shape: Ints,
    signed: bool,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Nor this one, which was a `GatherBlockQuantized`."""
    table = dequantize_nibbles(
        packed, scale, zero, shape=shape, signed=signed, axis=quantize_axis, block_size=block_size
    )
    return gather(table, indices, axis=gather_axis)


def _rows(packed: Tensor, scales: Tensor, zero: Any, bits: int, block_size: int) -> Tensor:
    """From a matrix of bytes as ONNX Runtime packs it. Zero points are packed like the values, or else are floats."""
    rows, width = packed.shape
    if block_size < 16 or block_size & (block_size - 1) or not packed.size or width * 8 % (bits * block_size):
        raise ShapeError(f"{packed.spec} does not hold whole blocks of {block_size} values, a power of two from 16 up.")
    scales = scales.reshape(rows, width * 8 // (bits * block_size))
    zeros = None if zero is None else as_tensor(zero, packed.device).reshape(rows, -1)
    if bits == 8:
        zeros = converted(SHIFT, uint8, packed.device) if zeros is None else zeros
        return dequantize(packed, scales, zeros, block_size=block_size)
    if zeros is not None and not is_floating(zeros.dtype):
        zeros = None if _is_all(zero, _MIDDLES) else _unpacked(zeros, scales.shape[1], signed=False)
    return converted(_matrix(packed, scales, _MIDDLE if zeros is None else zeros, signed=False), scales.dtype)


@operator(f"{MICROSOFT}.GatherBlockQuantized")
def gather_blocks(
    packed: Tensor,
    indices: Any,
    scales: Tensor,
    zero: Any = None,
    *,
    bits: Literal[4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    if packed.ndim != 2 or packed.dtype != uint8 or (gather_axis % 2, quantize_axis % 2) != (0, 1):
        raise ShapeError(f"It needs a matrix of uint8 with blocks along the rows that it takes, not {packed.spec}.")
    return gather(_rows(packed, scales, zero, bits, block_size), indices)


@operator(f"{MICROSOFT}.MatMulNBits", lacks=any_of("group_indices"))
def matmul_bits(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero: Any = None,
    group_indices: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,  # noqa: N803
    N: int,  # noqa: N803
    block_size: int,
    accuracy_level: int = 0,
    bits: Literal[4, 8] = 4,
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    """`accuracy_level` is the least that the file asks for, and floats give the most."""
    weight = _rows(packed.reshape(N, -1), scales, zero, bits, block_size)
    if x.shape[-1] != K or not 0 <= (spare := weight.shape[1] - K) < block_size:
        raise ShapeError(f"{x.spec} and {packed.spec} do not fit an inner length of {K}.")
    return F.linear(F.pad(x, (0, spare)) if spare else x, weight, bias)
