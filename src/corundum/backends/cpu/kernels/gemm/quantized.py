"""Lowers the matrix products that have quantised operands."""

from dataclasses import replace
from math import prod

from corundum.backends.common.buffer_views import axes_of, filled, restride, round_up
from corundum.backends.common.strided_index import StridedIndex, Taps
from corundum.backends.cpu.kernels.fusion.elementwise import copy
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.blocked import GemmBatch, as_rows, lower_gemm
from corundum.backends.cpu.kernels.gemm.integer import IntegerMicrokernel, integer_microkernels
from corundum.backends.cpu.kernels.gemm.narrow import Int4Microkernel, NarrowMicrokernel, for_rows
from corundum.backends.cpu.kernels.gemm.zero_points import zero_points
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype, int8
from corundum.ir.primitive import Primitive
from corundum.ir.spec import StridedSpec, row_major
from corundum.ir.symbolic import fixed


def layouts(_: Primitive, x: StridedSpec, *others: StridedSpec) -> LayoutConstraints:
    ndim = x.spec.ndim
    fixed((x.spec.shape[-1], others[-1]))
    order = None if x.strides[-1] == 1 or x.spec.shape[-1] == 1 else row_major(ndim)
    return LayoutConstraints((order, *(None for _ in others)), (row_major(ndim),), channel=ndim - 1)


def in_whole_steps(instructions: InstructionList, view: BufferView, *, zeros: bool) -> BufferView:
    """`view`, or a copy whose last axis is padded to whole steps of a microkernel, with `zeros` or with anything."""
    *outer, length = view.shape
    if length % IntegerMicrokernel.depth == 0:
        return view
    padded = BufferView.new(view.spec.with_shape((*outer, round_up(length, IntegerMicrokernel.depth))))
    if zeros:
        copy(instructions, filled(0, view.spec.dtype), padded, "pad")
    copy(instructions, view, restride(padded, *zip(view.shape, padded.strides, strict=True)), "pad")
    return padded


def _transposed(matrix: BufferView) -> BufferView:
    return restride(matrix, *axes_of(matrix)[::-1])


def integer_matmul(
    instructions: InstructionList, _: Primitive, fused: CpuFusedOps, x: BufferView, zero: BufferView, weight: BufferView
) -> None:
    rows, microkernels = range(x.spec.ndim - 1), integer_microkernels(instructions.target, weight.shape[0])
    x, weight = in_whole_steps(instructions, x, zeros=False), in_whole_steps(instructions, weight, zeros=True)
    packed, length = microkernels[0].pack(instructions, _transposed(weight)), x.shape[-1]
    each_row = StridedIndex.along(zero, range(zero.spec.ndim - 1))
    integer = zero_points(instructions, microkernels, packed, length, zero, each_row)
    taps = Taps.single(StridedIndex.along(x, rows))
    lower_gemm(
        instructions, fused, rows, len(rows), x, taps, length, packed, microkernels[0], GemmBatch(), None, integer
    )


def weight_only_matmul(
    instructions: InstructionList,
    _: Primitive,
    fused: CpuFusedOps,
    x: BufferView,
    values: BufferView,
    scales: BufferView,
) -> None:
    rows, (columns, groups), length = range(x.spec.ndim - 1), scales.shape, x.shape[-1]
    dtype = compute_dtype(x.spec.dtype)
    narrow: NarrowMicrokernel
    if values.spec.dtype == int8:
        narrow = replace(NarrowMicrokernel.for_columns(instructions.target, dtype, columns), stored=int8)
        packed, fused = (
            narrow.pack(instructions, _transposed(values)),
            fused.scaled(restride(scales, axes_of(scales)[0])),
        )
    else:
        shape = Int4Microkernel.for_columns(instructions.target, dtype, columns)
        narrow = shape = replace(shape, stored=scales.spec.dtype, group=length // groups)
        packed = shape.pack_groups(instructions, values, scales)
    x, (microkernel, widening) = as_rows(instructions, x, len(rows)), for_rows(narrow, prod(x.shape[:-1]), length)
    taps = Taps.single(StridedIndex.along(x, rows))
    lower_gemm(instructions, fused, rows, len(rows), x, taps, length, packed, microkernel, GemmBatch(), widening)
