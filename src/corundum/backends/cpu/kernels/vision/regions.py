"""Pooling over regions of interest, and its adjoint. With the channels last, a pixel and a bin are each one row."""

from dataclasses import dataclass
from typing import Any

from corundum.backends.common.buffer_views import filled
from corundum.backends.cpu.kernels.fusion.elementwise import copy
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import CHUNK_FLOPS, InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Register
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype
from corundum.ir.spec import StridedSpec, channels_last, row_major
from corundum.primitives.vision.regions import RegionMax, Regions, RegionSpread


@dataclass(frozen=True)
class RegionPooling:
    """Visits each pair of a bin and a pixel with weight. A chunk owns regions, or image rows if it `spreads`."""

    spreads: bool
    maximum: bool
    channels: int

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        first = args.chunk * args.piece
        own = (first, (first + args.piece).minimum(args.height if self.spreads else args.regions))
        regions, heights = ((0, args.regions), own) if self.spreads else (own, (0, args.height))
        with k.loop(*regions) as region, k.loop(args.down) as down, k.loop(*heights) as y:
            line = region * args.down + down
            row_weight = args.rows.load(line * args.height + y).astype(args.bins.dtype)
            with k.when(row_weight != 0), k.loop(args.across) as across, k.loop(args.width) as x:
                weight = args.columns.load((region * args.across + across) * args.width + x).astype(args.bins.dtype)
                with k.when(weight != 0):
                    number, start = y * args.width + x, (line * args.across + across) * self.channels
                    image = args.images.load(region) * args.height * args.width
                    pixel = args.pixels + (image + number) * self.channels
                    if self.maximum:
                        self._compare(k, pixel, number, args.bins + start, args.winners[0] + start)
                    elif self.spreads:
                        self._add(k, args.bins + start, row_weight * weight, pixel)
                    else:
                        self._add(k, pixel, row_weight * weight, args.bins + start)

    def _add(self, k: Kernel, source: Pointer, weight: Register, total: Pointer) -> None:
        for channel, lanes in k.vectors(0, self.channels, k.target.lanes(total.dtype), self.channels):
            total.store(channel, source.load(channel, lanes).multiply_add(weight, total.load(channel, lanes)))

    def _compare(self, k: Kernel, pixel: Pointer, number: Register, maxima: Pointer, winners: Pointer) -> None:
        for channel, lanes in k.vectors(0, self.channels, k.target.lanes(maxima.dtype), self.channels):
            seen, best, winner = (row.load(channel, lanes) for row in (pixel, maxima, winners))
            wins = (winner < 0) | ((best == best) & ~(seen <= best))  # The first NaN wins.
            maxima.store(channel, wins.select(seen, best))
            winners.store(channel, wins.select(number, winner))


def layouts(primitive: Regions, *_: StridedSpec) -> LayoutConstraints:
    outputs = (channels_last(4),) * (2 if isinstance(primitive, RegionMax) else 1)
    return LayoutConstraints((channels_last(4), row_major(1), row_major(3), row_major(3)), outputs)


def visit(
    instructions: InstructionList,
    primitive: Regions,
    fused: CpuFusedOps,
    x: BufferView,
    images: BufferView,
    rows: BufferView,
    columns: BufferView,
) -> None:
    (out, *winners), spreads = fused.written, isinstance(primitive, RegionSpread)
    dtype = compute_dtype(out.spec.dtype)  # Half precision is summed in float32.
    total = out if dtype == out.spec.dtype else BufferView.new(out.spec.with_dtype(dtype), channels_last(4))
    for view, start in zip((total, *winners), (0, -1), strict=False):
        copy(instructions, filled(start, view.spec.dtype), view, "clear")
    (regions, down, height), (_, across, width) = rows.shape, columns.shape
    piece, chunks = cut(height if spreads else regions, chunks_for(fused.flops, CHUNK_FLOPS))
    arguments: dict[str, Any] = {"pixels": total, "bins": x} if spreads else {"pixels": x, "bins": total}
    arguments |= {"images": images, "rows": rows, "columns": columns, "winners": winners, "piece": piece}
    arguments |= {"regions": regions, "down": down, "across": across, "height": height, "width": width}
    instructions.launch(
        fused.label, RegionPooling(spreads, bool(winners), x.shape[1]), arguments, chunks, [total, *winners]
    )
    if total is not out:
        copy(instructions, total, out)
