"""A fused chain as the processor runs it: along rows, a vector at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from corundum.backends.codegen.target import CACHE_LINE, Target
from corundum.backends.common import fused_ops
from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cpu.kernels.fusion.epilogue import Access, Epilogue
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import HALF_PRECISION, float32, float64
from corundum.primitives.elementwise.arithmetic import Elementwise

_SHORT = 5
_LEAST_UNCACHED_BYTES = 32 << 10  # The readers of less would feel the latency of memory.


@dataclass(frozen=True)
class CpuFusedOps(fused_ops.FusedOps):
    part_size: int = 0
    """The elements in one part of a running total, once `reducing` has made those."""
    uncached: frozenset[BufferView] = frozenset()

    @property
    def is_short(self) -> bool:
        """Whether its code is little enough to repeat for each register of a tile."""
        narrow = any(place.spec.dtype in HALF_PRECISION for place in self.views)
        simple = all(isinstance(primitive, Elementwise) and not primitive.costly for primitive, _, _ in self.operations)
        return len(self.operations) <= _SHORT and simple and not narrow

    def for_other_threads(self, target: Target, places: Iterable[BufferView]) -> "CpuFusedOps":
        """The chain, knowing that what it stores in these places will be read by threads that did not write it."""
        wanted = {place for place in places if place.spec.dtype in (float32, float64)}
        totals = {place for register, place in self.stores if self.reduction(register)}
        large = frozenset(place for place in wanted - totals if place.spec.nbytes >= _LEAST_UNCACHED_BYTES)
        return replace(self, uncached=large) if target.writes_uncached else self

    def bind(
        self, rows: Sequence[int], columns: Sequence[int], lanes: int, length: int | None, parts: int = 0
    ) -> tuple[Epilogue, dict[str, Any]]:
        """The formula that sees these axes as rows and columns, and its arguments. Running totals grow to `parts`."""

        def access(place: BufferView) -> Access:
            (step,) = StridedIndex.along(place, columns).strides
            return Access(StridedIndex.along(place, rows), step)

        stores = tuple((register, access(place)) for register, place in self.stores)
        for total in (place for register, place in self.stores if self.reduction(register) and parts):
            total.buffer.nbytes = max(total.buffer.nbytes, parts * self.part_size * total.spec.dtype.itemsize)

        def fills_lines(place: BufferView) -> bool:
            walk, step = access(place)
            return step == 1 and not any(n * place.spec.dtype.itemsize % CACHE_LINE for n in (lanes, *walk.strides))

        uncached = tuple(i for i, place in enumerate(self.written) if place in self.uncached and fills_lines(place))
        return Epilogue(self.seeds, tuple(map(access, self.loads)), self.operations, stores, lanes, length, uncached), {
            "loads": [place.offset if place.buffer is fused_ops.COUNTER else place for place in self.loads],
            "stores": self.written,
            "part_size": self.part_size,
        }
