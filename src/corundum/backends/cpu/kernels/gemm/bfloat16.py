"""Microkernels that multiply bfloat16 without widening it, for the CPUs on which that is faster than FMAs.

The products are exact and the sums are float32, but subnormal numbers count as zero, and Arm rounds each sum to odd.
So they serve only a product that gives bfloat16, whose own rounding is far coarser. Such a product may also round its
float32 weights to bfloat16.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from corundum.backends.common.buffer_views import axes_of, restride
from corundum.backends.cpu.kernels.fusion.elementwise import copy
from corundum.backends.cpu.kernels.gemm.microkernel import Accumulators, Microkernel
from corundum.backends.cpu.kernels.gemm.row_pairs import RowPairs
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.dsl import dot_products
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.target import Target
from corundum.backends.dsl.value import Index, Register
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import DType, bfloat16, float32, float64, int32
from corundum.ir.spec import Spec, dense_strides
from corundum.ir.symbolic import is_symbolic, upper_bound

_LEAST_ROWS = 128  # Fewer cannot pay for two passes over weights that change.
_FEW_ROWS = 4
_CHAINS = 12  # Two of these instructions start in each cycle, and each takes six.


@dataclass(frozen=True)
class Bfloat16Microkernel(Microkernel):
    """A step is one run."""

    @property
    def a(self) -> DType:
        return bfloat16

    b = a

    def pack(self, instructions: InstructionList, b: BufferView, batch_axes: int = 0) -> BufferView:
        """It rounds each column, and then moves its runs as if each were one float, so both copies are in vectors."""
        *outer, down, across = axes_of(b)
        columns = restride(b, *outer, across, down)
        copy(instructions, columns, rounded := BufferView.new(columns.spec.with_dtype(bfloat16)), "pack")
        runs = _retyped(rounded, float32 if self.run == 2 else float64)
        *outer, across, down = axes_of(runs)
        plain = Microkernel(runs.spec.dtype, self.rows, self.vectors, self.lanes)
        return _retyped(plain.pack(instructions, restride(runs, *outer, down, across), batch_axes), bfloat16)


def _retyped(dense: BufferView, dtype: DType) -> BufferView:
    shape = (*dense.shape[:-1], dense.shape[-1] * dense.spec.dtype.itemsize // dtype.itemsize)
    return BufferView(dense.buffer, Spec(shape, dtype), dense_strides(shape))


@dataclass(frozen=True)
class PairDot(Bfloat16Microkernel):
    """x86's `vdpbf16ps`."""

    depth = run = 2

    def add_outer_product(
        self, k: Kernel, accumulators: Accumulators, a: Sequence[Pointer], offset: Index, b: Pointer
    ) -> None:
        row = {j: b.cast(int32).load(j, self.lanes) for j in range(0, self.columns, self.lanes)}
        for i, start in enumerate(a):
            pair = (start + offset).cast(int32).load().broadcast(self.lanes)
            for j, vector in row.items():
                accumulators[i, j].value = k.in_order(dot_products.vdpbf16ps(accumulators[i, j].value, pair, vector))


@dataclass(frozen=True)
class MatrixProduct(RowPairs, Bfloat16Microkernel):
    """Arm's `bfmmla`."""

    depth = run = 4
    unroll = 2

    def multiply(self, total: Register, rows: Register, columns: Register) -> Register:
        return dot_products.bfmmla(total, rows, columns)


def bfloat16_microkernel(target: Target, columns: int) -> Bfloat16Microkernel | None:
    """None where FMAs are as fast.

    From Zen 4 on, `vdpbf16ps` starts as often as an FMA and does twice the work. On Intel's cores it takes at least
    twice the time. `bfmmla` does the work of four FMAs, and starts as often as one on Arm's own large cores.
    """
    if target.has("avx512bf16") and target.cpu.startswith("znver"):
        return PairDot.for_columns(target, float32, columns)
    if target.has("bf16") and target.cpu.startswith(("neoverse", "cortex-x", "cortex-a7")):
        return MatrixProduct.for_columns(target, float32, columns) if target.vector_bytes == 16 else None
    return None


def for_weights(target: Target, a: BufferView, b: BufferView, rows: int) -> Bfloat16Microkernel | None:
    """The one that should multiply so many rows of `a` by `b`, `[..., K, columns]`, if any."""
    if a.spec.dtype != bfloat16 or not (microkernel := bfloat16_microkernel(target, b.shape[-1])):
        return None
    if is_symbolic(b.shape[-2:]) or b.shape[-2] % microkernel.run:
        return None
    if not b.buffer.frozen and upper_bound(rows) < _LEAST_ROWS:
        return None
    few = upper_bound(rows) <= _FEW_ROWS
    return replace(microkernel, rows=_FEW_ROWS, in_flight=_CHAINS) if few else microkernel
