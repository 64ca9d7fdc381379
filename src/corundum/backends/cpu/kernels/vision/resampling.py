"""Resampling along one axis, and its adjoint. Vectors run along the inner axis."""

from dataclasses import dataclass

from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.common.strided_index import unravel
from corundum.backends.cpu.kernels.fusion.elementwise import copy, elementwise_lanes, lower_elementwise
from corundum.backends.cpu.kernels.fusion.epilogue import Accumulators
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype
from corundum.ir.spec import StridedSpec, row_major
from corundum.ir.symbolic import fixed, upper_bound
from corundum.primitives.vision.resampling import Resample, ResampleAdjoint, ResampleBase

_UNROLLED_TAPS = 4
_LEAST_COLUMNS = 256


@dataclass(frozen=True)
class Neighbours:
    taps: int

    def accumulators(self, k: Kernel, args: KernelArguments, row: Register) -> Accumulators:
        (outer, result), width = unravel(row, [args.results]), args.lengths[2]

        def tap(number: Index) -> tuple[Pointer, Register]:
            place = result * self.taps + number
            return args.x + (outer * args.length + args.positions.load(place)) * width, args.weights.load(place)

        (first, weight), *others = map(tap, range(min(self.taps, _UNROLLED_TAPS)))

        def total(column: Register, lanes: int) -> list[Register]:
            terms = (start.load(column, lanes) * each for start, each in others)
            running = k.variable(sum(terms, first.load(column, lanes) * weight))
            with k.loop(_UNROLLED_TAPS, self.taps) as number:
                start, factor = tap(number)
                running.value += start.load(column, lanes) * factor
            return [running.value]

        return total


@dataclass(frozen=True)
class Spreading:
    """A chunk owns some columns of some outer slices, so the order of its sums is fixed."""

    taps: int
    width: int

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        (block, strip), width, lanes = unravel(args.chunk, [args.strips]), self.width, elementwise_lanes(k.target)
        first, left = block * args.pieces[0], strip * args.pieces[1]
        columns = left, (left + args.pieces[1]).minimum(width), lanes, width
        with k.loop(first, (first + args.pieces[0]).minimum(args.outer)) as outer:
            out, y = args.out + outer * args.length * width, args.y + outer * args.results * width
            with k.loop(args.length) as position:
                for column, count in k.vectors(*columns):
                    out.store(position * width + column, k.constant(0, out.dtype, count))
            with k.loop(args.results) as result, k.loop(result * self.taps, (result + 1) * self.taps) as place:
                source, sink = y + result * width, out + args.positions.load(place) * width
                weight = args.weights.load(place)
                for column, count in k.vectors(*columns):
                    sink.store(column, sink.load(column, count) + source.load(column, count) * weight)


def layouts(primitive: ResampleBase, x: StridedSpec, positions: StridedSpec, _: StridedSpec) -> LayoutConstraints:
    fixed(positions.spec.shape[1])
    channel = 2 if isinstance(primitive, Resample) else None
    return LayoutConstraints((row_major(3), row_major(2), row_major(2)), (row_major(3),), channel)


def resample(
    instructions: InstructionList,
    _: Resample,
    fused: CpuFusedOps,
    x: BufferView,
    positions: BufferView,
    weights: BufferView,
) -> None:
    results, taps = positions.shape
    arguments = {"x": x, "positions": positions, "weights": weights, "results": results, "length": x.shape[1]}
    lower_elementwise(instructions, fused, [0, 1], [2], Neighbours(taps), arguments, effort=taps)


def spread(
    instructions: InstructionList,
    primitive: ResampleAdjoint,
    fused: CpuFusedOps,
    y: BufferView,
    positions: BufferView,
    weights: BufferView,
) -> None:
    (out,), (outer, results, width), dtype = fused.written, y.shape, compute_dtype(y.spec.dtype)
    sums = out if out.spec.dtype == dtype else BufferView.new(out.spec.with_dtype(dtype))
    wanted = chunks_for(y.spec.size, threads=instructions.threads)
    piece, blocks = cut(outer, wanted)
    most = max(upper_bound(width) // _LEAST_COLUMNS, 1)
    columns, strips = cut(
        width, min(ceil_divide(wanted, upper_bound(blocks)), most), elementwise_lanes(instructions.target)
    )
    arguments = {"y": y, "out": sums, "positions": positions, "weights": weights, "pieces": [piece, columns]}
    sizes = {"outer": outer, "results": results, "length": primitive.length, "strips": strips}
    kernel = Spreading(positions.shape[1], width)
    instructions.launch(fused.label, kernel, arguments | sizes, blocks * strips, [sums], flops=fused.flops)
    if sums is not out:
        copy(instructions, sums, out)
