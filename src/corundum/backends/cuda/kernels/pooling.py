"""Pooling and its gradients. Each thread gathers for some channels of one pixel, so nothing is added atomically."""

from collections.abc import Sequence
from dataclasses import dataclass

from corundum.backends.common.fused_ops import FusedOps
from corundum.backends.common.strided_index import Taps, dot
from corundum.backends.cuda.kernels.epilogue import MOST_LANES
from corundum.backends.cuda.kernels.instructions import InstructionList
from corundum.backends.cuda.runtime.launch import KernelArguments
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.threads import Threads
from corundum.backends.dsl.value import Index, Register, join
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype, extremes, int32
from corundum.ir.spec import StridedSpec, channels_last, dense_strides
from corundum.primitives.nn.pooling import MaxPool, PoolBase
from corundum.primitives.nn.window import Window


def _number(window: Window, k: Threads, tap: Sequence[Index]) -> Register:
    return k.index(dot(tap, dense_strides(window.size))).astype(int32)


@dataclass(frozen=True)
class _PoolingBase:
    """Its operands are dense, with their channels last."""

    taps: Taps
    maximum: bool
    aligned: bool

    def _load(self, start: Pointer, lanes: int) -> Register:
        return start.load(0, lanes) if self.aligned else join([start.load(lane) for lane in range(lanes)])


@dataclass(frozen=True)
class Pooling(_PoolingBase):
    def accumulators(
        self, k: Threads, args: KernelArguments, row: Register, column: Register, lanes: int
    ) -> Sequence[Register]:
        window, corner = self.taps.window, self.taps.corner(row)
        dtype = compute_dtype(args.x.dtype)
        best = k.variable(k.constant(extremes(dtype)[0] if self.maximum else 0, dtype, lanes))
        winner = k.variable(k.constant(-1, int32, lanes))
        for tap in k.grid(window.size):
            offset, inside = self.taps.tap(corner, tap)
            with k.when(inside):
                seen = self._load(args.x + (offset + column), lanes)
                if self.maximum:
                    wins = (seen > best.value) | (seen != seen) | (winner.value < 0)
                    best.value = wins.select(seen, best.value)
                    winner.value = wins.select(_number(window, k, tap), winner.value)
                else:
                    best.value += seen
        return [best.value, winner.value.maximum(0)] if self.maximum else [best.value]


@dataclass(frozen=True)
class Unpooling(_PoolingBase):
    def accumulators(
        self, k: Threads, args: KernelArguments, row: Register, column: Register, lanes: int
    ) -> Sequence[Register]:
        window, total = self.taps.window, k.variable(k.constant(0, compute_dtype(args.x.dtype), lanes))
        for tap in k.grid(window.size):
            offset, inside = self.taps.reader(row, tap)
            with k.when(inside):
                share = self._load(args.x + (offset + column), lanes)
                if self.maximum:
                    winner = self._load(args.winner + (offset + column), lanes)
                    share = (winner.astype(int32) == _number(window, k, tap)).select(share, 0)
                total.value += share
        return [total.value]


def layouts(primitive: PoolBase, *inputs: StridedSpec) -> LayoutConstraints:
    order = channels_last(inputs[0].spec.ndim)
    return LayoutConstraints((order,) * len(inputs), (order,) * (2 if isinstance(primitive, MaxPool) else 1), channel=1)


def _taps(primitive: PoolBase, fused: FusedOps, x: BufferView) -> Taps:
    return Taps.of(primitive.window, x.shape[2:], fused.shape[2:], (x.strides[0], *x.strides[2:]))


def pool(instructions: InstructionList, primitive: PoolBase, fused: FusedOps, x: BufferView) -> None:
    producer = Pooling(_taps(primitive, fused, x), isinstance(primitive, MaxPool), not x.offset % MOST_LANES)
    instructions.elementwise(fused, channels_last(x.spec.ndim), producer, {"x": x})


def unpool(
    instructions: InstructionList, primitive: PoolBase, fused: FusedOps, y: BufferView, winner: BufferView | None = None
) -> None:
    arguments = {"x": y} if winner is None else {"x": y, "winner": winner}
    aligned = not any(view.offset % MOST_LANES for view in arguments.values())
    producer = Unpooling(_taps(primitive, fused, y), winner is not None, aligned)
    instructions.elementwise(fused, channels_last(y.spec.ndim), producer, arguments)
