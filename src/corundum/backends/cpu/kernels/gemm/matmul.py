"""Which kernel multiplies two stacks of matrices."""

from math import prod

from corundum.backends.common.buffer_views import axes_of, restride
from corundum.backends.common.strided_index import StridedIndex, Taps
from corundum.backends.cpu.kernels.fusion.epilogue import Access
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.blocked import Batch, as_rows, multiply
from corundum.backends.cpu.kernels.gemm.fused_packing import Unpacked
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel
from corundum.backends.cpu.kernels.gemm.weight_gradient import sum_outer_products
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype, is_floating
from corundum.ir.spec import StridedSpec, row_major
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.shape.views import BroadcastTo


def _rows_are_contiguous(a: StridedSpec) -> bool:
    return a.strides[-1] == 1 or (a.spec.shape[-1] == 1 and a.strides[-2] != 1)


def layouts(_: MatMul, a: StridedSpec, b: StridedSpec) -> LayoutConstraints | None:
    if not is_floating(a.spec.dtype):
        return None
    ndim = max(a.spec.ndim, b.spec.ndim)
    usable = _rows_are_contiguous(a) or a.strides[-2] == 1
    return LayoutConstraints((None if usable else row_major(a.spec.ndim), None), (row_major(ndim),), channel=ndim - 1)


def matmul(steps: InstructionList, primitive: MatMul, chain: CpuFusedOps, a: BufferView, b: BufferView) -> None:
    if primitive.transposed:
        b = restride(b, *axes_of(b)[:-2], *axes_of(b)[:-3:-1])
    stacked, column = range(len(chain.shape) - 2), len(chain.shape) - 1
    rows, size = range(column), prod(chain.shape[:-2])

    def spread(place: BufferView, own_axes: int = 2) -> BufferView:
        return place.through(BroadcastTo((*chain.shape[:-2], *place.shape[-own_axes:])))

    if not _rows_are_contiguous(a.strided):
        a, b = spread(a), spread(b)
        stack = Batch(size, StridedIndex.along(a, stacked), StridedIndex.along(b, stacked))
        access = Access(StridedIndex.along(b, [column - 1]), b.strides[-1])
        sum_outer_products(
            steps, chain, rows, column, a, Taps.single(StridedIndex.along(a, [column])), b, access, a.shape[-1], stack
        )
        return
    tile = Microkernel.for_columns(steps.target, compute_dtype(a.spec.dtype), b.shape[-1])
    single = prod(b.shape[:-2]) == 1
    own_rows = rows if single else [column - 1]
    unpacked = Unpacked.of(b, prod(chain.shape[axis] for axis in own_rows))
    a = spread(as_rows(steps, a, a.spec.ndim - 1))
    b = spread(b) if unpacked else spread(tile.pack(steps, b, b.spec.ndim - 2), 3)
    stack = Batch() if single else Batch(size, StridedIndex.along(a, stacked), StridedIndex.along(b, stacked))
    multiply(
        steps,
        chain,
        rows,
        column,
        a,
        Taps.single(StridedIndex.along(a, own_rows)),
        a.shape[-1],
        b,
        tile,
        stack,
        unpacked,
    )
