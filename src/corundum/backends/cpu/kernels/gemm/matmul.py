"""Chooses the GEMM kernel for a matrix multiplication, batched or not."""

from math import prod

from corundum.backends.common.buffer_views import axes_of, restride
from corundum.backends.common.strided_index import StridedIndex, Taps
from corundum.backends.cpu.kernels.fusion.epilogue import Access
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm import bfloat16
from corundum.backends.cpu.kernels.gemm.blocked import GemmBatch, as_rows, lower_gemm
from corundum.backends.cpu.kernels.gemm.fused_packing import FusedPacking
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel
from corundum.backends.cpu.kernels.gemm.narrow import Widening, packed_weights
from corundum.backends.cpu.kernels.gemm.weight_gradient import lower_weight_gradient
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype, is_floating
from corundum.ir.spec import StridedSpec, row_major
from corundum.ir.symbolic import is_symbolic
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.shape.views import BroadcastTo


def _rows_are_contiguous(a: StridedSpec) -> bool:
    return a.strides[-1] == 1 or (a.spec.shape[-1] == 1 and a.strides[-2] != 1)


def layouts(primitive: MatMul, a: StridedSpec, b: StridedSpec) -> LayoutConstraints | None:
    if not is_floating(a.spec.dtype):
        return None
    ndim = max(a.spec.ndim, b.spec.ndim)
    usable = _rows_are_contiguous(a) or a.strides[-2] == 1
    packable = 1 in b.strides[-2:] or not is_symbolic(b.spec.shape[-1 - primitive.transposed])
    orders = None if usable else row_major(a.spec.ndim), None if packable else row_major(b.spec.ndim)
    return LayoutConstraints(orders, (row_major(ndim),), channel=ndim - 1)


def matmul(instructions: InstructionList, primitive: MatMul, fused: CpuFusedOps, a: BufferView, b: BufferView) -> None:
    if primitive.transposed:
        b = restride(b, *axes_of(b)[:-2], *axes_of(b)[:-3:-1])
    batch_axes, column = range(len(fused.shape) - 2), len(fused.shape) - 1
    rows, size = range(column), prod(fused.shape[:-2])

    def spread(view: BufferView, own_axes: int = 2) -> BufferView:
        return view.through(BroadcastTo((*fused.shape[:-2], *view.shape[-own_axes:])))

    if not _rows_are_contiguous(a.strided):
        a, b = spread(a), spread(b)
        batch = GemmBatch(size, StridedIndex.along(a, batch_axes), StridedIndex.along(b, batch_axes))
        access = Access(StridedIndex.along(b, [column - 1]), b.strides[-1])
        lower_weight_gradient(
            instructions,
            fused,
            rows,
            column,
            a,
            Taps.single(StridedIndex.along(a, [column])),
            b,
            access,
            a.shape[-1],
            batch,
        )
        return
    single, dtype = prod(b.shape[:-2]) == 1, compute_dtype(a.spec.dtype)
    own_rows = rows if single else [column - 1]
    height = prod(fused.shape[axis] for axis in own_rows)
    microkernel: Microkernel | None = bfloat16.for_weights(instructions.target, a, b, height)
    packing: FusedPacking | Widening | None = None if microkernel else FusedPacking.of(b, height)
    a = spread(a if microkernel else as_rows(instructions, a, a.spec.ndim - 1))
    if microkernel:
        b = spread(microkernel.pack(instructions, b, b.spec.ndim - 2), 3)
    elif packing:
        b, microkernel = spread(b), Microkernel.for_columns(instructions.target, dtype, b.shape[-1])
    else:
        b, microkernel, packing = packed_weights(instructions, b, dtype, height, b.spec.ndim - 2)
        b = spread(b, 3)
    batch = (
        GemmBatch() if single else GemmBatch(size, StridedIndex.along(a, batch_axes), StridedIndex.along(b, batch_axes))
    )
    lower_gemm(
        instructions,
        fused,
        rows,
        column,
        a,
        Taps.single(StridedIndex.along(a, own_rows)),
        a.shape[-1],
        b,
        microkernel,
        batch,
        packing,
    )
