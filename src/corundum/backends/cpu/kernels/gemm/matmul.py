"""Which kernel multiplies two stacks of matrices."""

from math import prod

from corundum.backends.common.buffer_views import axes_of, restride
from corundum.backends.common.strided_index import Taps, Walk
from corundum.backends.cpu.kernels.fusion.epilogue import Access
from corundum.backends.cpu.kernels.fusion.fused_ops import Chain
from corundum.backends.cpu.kernels.gemm.blocked import Stack, as_rows, multiply
from corundum.backends.cpu.kernels.gemm.fused_packing import Unpacked
from corundum.backends.cpu.kernels.gemm.microkernel import Tile
from corundum.backends.cpu.kernels.gemm.weight_gradient import sum_outer_products
from corundum.backends.cpu.kernels.instructions import Steps
from corundum.compiler.plan import Layouts, Place
from corundum.ir.dtypes import is_floating, working
from corundum.ir.spec import Form, row_major
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.shape.views import BroadcastTo


def _rows_are_contiguous(a: Form) -> bool:
    return a.strides[-1] == 1 or (a.spec.shape[-1] == 1 and a.strides[-2] != 1)


def layouts(_: MatMul, a: Form, b: Form) -> Layouts | None:
    if not is_floating(a.spec.dtype):
        return None
    ndim = max(a.spec.ndim, b.spec.ndim)
    usable = _rows_are_contiguous(a) or a.strides[-2] == 1
    return Layouts((None if usable else row_major(a.spec.ndim), None), (row_major(ndim),), channel=ndim - 1)


def matmul(steps: Steps, primitive: MatMul, chain: Chain, a: Place, b: Place) -> None:
    if primitive.transposed:
        b = restride(b, *axes_of(b)[:-2], *axes_of(b)[:-3:-1])
    stacked, column = range(len(chain.shape) - 2), len(chain.shape) - 1
    rows, size = range(column), prod(chain.shape[:-2])

    def spread(place: Place, own_axes: int = 2) -> Place:
        return place.through(BroadcastTo((*chain.shape[:-2], *place.shape[-own_axes:])))

    if not _rows_are_contiguous(a.form):
        a, b = spread(a), spread(b)
        stack = Stack(size, Walk.along(a, stacked), Walk.along(b, stacked))
        access = Access(Walk.along(b, [column - 1]), b.strides[-1])
        sum_outer_products(
            steps, chain, rows, column, a, Taps.single(Walk.along(a, [column])), b, access, a.shape[-1], stack
        )
        return
    tile = Tile.for_columns(steps.target, working(a.spec.dtype), b.shape[-1])
    single = prod(b.shape[:-2]) == 1
    own_rows = rows if single else [column - 1]
    unpacked = Unpacked.of(b, prod(chain.shape[axis] for axis in own_rows))
    a = spread(as_rows(steps, a, a.spec.ndim - 1))
    b = spread(b) if unpacked else spread(tile.pack(steps, b, b.spec.ndim - 2), 3)
    stack = Stack() if single else Stack(size, Walk.along(a, stacked), Walk.along(b, stacked))
    multiply(steps, chain, rows, column, a, Taps.single(Walk.along(a, own_rows)), a.shape[-1], b, tile, stack, unpacked)
