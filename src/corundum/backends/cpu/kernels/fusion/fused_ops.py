"""Fused operations as the CPU runs them: along rows, a vector at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from corundum.backends.common import fused_ops
from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cpu.kernels.fusion.epilogue import Access, Epilogue
from corundum.backends.dsl.target import CACHE_LINE, Target
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import HALF_PRECISION, float32, float64
from corundum.ir.symbolic import provably_equal, upper_bound
from corundum.primitives.elementwise.arithmetic import Elementwise

_SHORT = 5
_LEAST_NONTEMPORAL_BYTES = 32 << 10  # The readers of less would feel the latency of memory.


@dataclass(frozen=True)
class CpuFusedOps(fused_ops.FusedOps):
    partial_stride: int = 0
    """The elements in one partial result of a reduction. `with_partial_reductions` sets it."""
    nontemporal: frozenset[BufferView] = frozenset()
    unless_in_place: bool = False

    @property
    def is_short(self) -> bool:
        """Whether its code is small enough to repeat for each accumulator of a microkernel."""
        half_precision = any(view.spec.dtype in HALF_PRECISION for view in self.views)
        simple = all(isinstance(primitive, Elementwise) and not primitive.costly for primitive, _, _ in self.operations)
        return len(self.operations) <= _SHORT and simple and not half_precision

    @property
    def reduces(self) -> bool:
        """Then its results depend on how the rows are cut."""
        return any(self.reduction(register) for register, _ in self.stores)

    def for_other_threads(self, target: Target, views: Iterable[BufferView]) -> "CpuFusedOps":
        """The same operations, with non-temporal stores, where they pay, to views that other threads will read."""
        large = self._large(views, _LEAST_NONTEMPORAL_BYTES)
        return replace(self, nontemporal=large) if target.prefers_nontemporal_stores else self

    def past_the_cache(self, target: Target) -> "CpuFusedOps":
        """Likewise, to views that would not stay in the cache. An ordinary store would first read their lines.

        That is a third faster on a Zen 3, the only CPU on which it has been measured.
        """
        large = self._large(self.written, target.l3_bytes // 2)
        return replace(self, nontemporal=large, unless_in_place=True) if large and target.is_zen else self

    def _large(self, views: Iterable[BufferView], nbytes: int) -> frozenset[BufferView]:
        wanted = {view for view in views if view.spec.dtype in (float32, float64)}
        totals = {view for register, view in self.stores if self.reduction(register)}
        return frozenset(view for view in wanted - totals if upper_bound(view.spec.nbytes) >= nbytes)

    def bind(
        self, rows: Sequence[int], columns: Sequence[int], lanes: int, length: int | None, splits: int = 0
    ) -> tuple[Epilogue, dict[str, Any]]:
        """The epilogue with these row and column axes, and its arguments. Reductions get `splits` partial results."""

        def access(view: BufferView) -> Access:
            (step,) = StridedIndex.along(view, columns).strides
            return Access(StridedIndex.along(view, rows), step)

        stores = tuple((register, access(view)) for register, view in self.stores)
        for total in (view for register, view in self.stores if self.reduction(register) and splits):
            total.buffer.nbytes = max(
                total.buffer.nbytes, upper_bound(splits) * self.partial_stride * total.spec.dtype.itemsize
            )

        def fills_lines(view: BufferView) -> bool:
            index, step = access(view)
            return step == 1 and all(
                provably_equal(n * view.spec.dtype.itemsize % CACHE_LINE, 0) for n in (lanes, *index.strides)
            )

        nontemporal = tuple(i for i, view in enumerate(self.written) if view in self.nontemporal and fills_lines(view))
        loads = tuple(map(access, self.loads))
        return Epilogue(
            self.accumulators, loads, self.operations, stores, lanes, length, nontemporal, self.unless_in_place
        ), {
            "loads": [view.offset if view.buffer is fused_ops.COUNTER else view for view in self.loads],
            "stores": self.written,
            "partial_stride": self.partial_stride,
        }
