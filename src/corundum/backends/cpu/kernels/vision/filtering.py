"""Filtering one matrix by another, with any stride, as unstrided correlations of small patches.

A stride `s` splits an axis into `s` polyphase components, `[phase::s]`, each an unstrided problem. Two of the image,
the weights and the result are split so. If the result is not one of them, it is the sum over the phases.

A chunk owns a tile of the result. It copies the patches that it needs into its scratch memory as plain dense matrices,
and `Stencil` does the arithmetic.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

from corundum.backends.common.buffer_views import axes_of, ceil_divide, restride, round_up
from corundum.backends.common.strided_index import unravel
from corundum.backends.cpu.kernels.fusion.elementwise import reduce_partials
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import CHUNK_FLOPS, InstructionList, chunks_for, cut
from corundum.backends.cpu.kernels.vision.stencil import LONG_BYTES, SHORT_BYTES, Stencil, StencilArguments
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Register
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype, int64
from corundum.ir.spec import Spec, StridedSpec, row_major
from corundum.primitives.reductions import Sum
from corundum.primitives.vision.filtering import Correlate, CorrelateReverse, Filtering, Pair, Spread

_MOST_ROWS = 40  # Of a tile, and of a block of weights.
_SHUFFLED_STEP = 4  # Up to this far apart, elements are loaded with their gaps and then picked.
_COPY_FLOPS = 16  # What moving an element costs, in the time of arithmetic.


class PhasedAxis(NamedTuple):
    """An axis of a matrix that is split into `phases`. Inside a kernel, the fields are values."""

    length: Any
    stride: Any
    phases: Any

    @property
    def longest(self) -> int:
        """The length of the first phase."""
        return ceil_divide(self.length, self.phases)

    @property
    def filled(self) -> Any:
        """How many phases have elements."""
        return min(self.phases, self.length)

    def phase(self, number: Register) -> "Progression":
        number %= self.phases
        return Progression(
            number * self.stride, self.stride * self.phases, (self.length + self.phases - 1 - number) // self.phases
        )


class Progression(NamedTuple):
    """Evenly spaced elements along one axis."""

    offset: Any
    stride: Any
    length: Any

    def piece(self, start: Any, length: Any) -> "Progression":
        return Progression(self.offset + start * self.stride, self.stride, length)


class PatchExtent(NamedTuple):
    """Along one axis, the part of a patch that is not padding: `length` elements, where `run` begins at `start`."""

    run: Progression
    start: Any
    length: Any


class TileExtent(NamedTuple):
    """A tile along one axis: its phase, where in that phase it starts, and its elements of the result."""

    phase: Register
    start: Register
    run: Progression


@dataclass(frozen=True)
class Filter:
    """A tile is a sum of terms, each a block of the weights in one phase. With few tiles, chunks split the terms."""

    stencil: Stencil
    full: bool
    """The weights run backwards, and over zeros around the image."""
    steps: tuple[int, ...]
    """From column to column within a phase: of the image, the weights and the result."""

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        totals, step = args.scratch.cast(self.stencil.dtype), self.steps[2]
        split, *tile = unravel(args.chunk, args.tiles)
        phases = args.result_phases[0] * args.result_phases[1]
        with k.loop(phases) as number:
            sides, lines = [], (PhasedAxis(*args.result_rows), PhasedAxis(*args.result_columns))
            for axis, phase in enumerate(unravel(number, args.result_phases[1:])):
                start, whole = tile[axis] * args.tile[axis], lines[axis].phase(phase)
                sides.append(
                    TileExtent(phase, start, whole.piece(start, (whole.length - start).minimum(args.tile[axis])))
                )
            rows, columns = (side.run for side in sides)
            with k.when((rows.length > 0) & (columns.length > 0)):
                out = args.result + (split * args.partial_stride + rows.offset + columns.offset)
                # Whole blocks of one unstrided term go from the registers straight into the result.
                final = (rows.length % self.stencil.rows == 0) & (columns.length % self.stencil.width == 0)
                final &= (args.terms * phases == 1) & (step == 1 and out.dtype == totals.dtype)
                with k.when(~final):
                    self._clear(k, totals, rows.length, columns.length)
                with k.loop(
                    split * args.terms_per_split,
                    (split * args.terms_per_split + args.terms_per_split).minimum(args.terms),
                ) as term:
                    self._add(k, args, sides, unravel(term, args.term_counts[1:]), out, final)
                with k.when(~final), k.loop(rows.length) as row:
                    source, sink = totals + row * self.stencil.pitch, out + row * rows.stride
                    for column, lanes in k.vectors(0, columns.length, self.stencil.lanes):
                        sink.store(column * step, source.load(column, lanes), step)

    def _add(
        self,
        k: Kernel,
        args: KernelArguments,
        sides: list[TileExtent],
        term: list[Register],
        out: Pointer,
        final: Register,
    ) -> None:
        """`term` is a phase and a block along the rows, then the same along the columns."""
        seen, taps = [], []
        lines = (args.image_rows, args.weights_rows), (args.image_columns, args.weights_columns)
        for axis, (phase, start, result) in enumerate(sides):
            image, weights = (PhasedAxis(*line).phase(phase + term[2 * axis]) for line in lines[axis])
            if self.full:
                start -= weights.length - 1
                weights = weights.piece(weights.length - 1, weights.length)._replace(stride=-weights.stride)
            # Taps that meet nothing but padding are left out.
            block = term[2 * axis + 1] * args.block[axis]
            first = block.maximum(1 - start - result.length)
            count = (block + args.block[axis]).minimum(weights.length).minimum(image.length - start) - first
            taps.append(PatchExtent(weights.piece(first, count), 0, count))
            start, length = start + first, result.length + count - 1
            low, high = start.maximum(0), (start + length).minimum(image.length)
            seen.append(PatchExtent(image.piece(low, high - low), low - start, length))
        with k.when((taps[0].length > 0) & (taps[1].length > 0)):
            scratch = args.scratch.cast(self.stencil.dtype)
            totals, factors, patch = (scratch + number * _MOST_ROWS * self.stencil.pitch for number in range(3))
            rows, columns = seen
            if self.full:
                with k.when((rows.run.length < rows.length) | (columns.run.length < columns.length)):
                    self._clear(k, patch, rows.length, columns.length)
            self._copy(k, args.weights, taps, -self.steps[1] if self.full else self.steps[1], factors)
            self._copy(k, args.image, seen, self.steps[0], patch)
            sizes = sides[0].run.length, sides[1].run.length, taps[0].length, taps[1].length
            # This thread's next chunk is most likely the tile to the right.
            upcoming = args.image + (rows.run.offset + columns.run.offset + args.tile[1] * self.steps[0])
            areas = out, sides[0].run.stride * out.dtype.itemsize, upcoming, rows.run.stride * upcoming.dtype.itemsize
            k.call(args.stencil, *StencilArguments(patch, factors, totals, *sizes, *areas, final.astype(int64)))

    def _clear(self, k: Kernel, patch: Pointer, rows: Register, columns: Register) -> None:
        with k.loop(rows) as row, k.loop(0, columns, self.stencil.lanes) as column:
            patch.store(row * self.stencil.pitch + column, k.constant(0, patch.dtype, self.stencil.lanes))

    def _copy(self, k: Kernel, source: Pointer, spans: list[PatchExtent], step: int, patch: Pointer) -> None:
        rows, columns = spans
        with k.loop(rows.run.length) as row:
            line = source + (rows.run.offset + row * rows.run.stride + columns.run.offset)
            copy = patch + ((row + rows.start) * self.stencil.pitch + columns.start)
            for column, lanes in k.vectors(0, columns.run.length, self.stencil.lanes):
                copy.store(column, _gather(line + column * step, lanes, step))


def _gather(start: Pointer, lanes: int, step: int) -> Register:
    if step == 1 or abs(step) > _SHUFFLED_STEP:
        return start.load(0, lanes, step)
    lowest = min(0, (lanes - 1) * step)
    return start.load(lowest, (lanes - 1) * abs(step) + 1).shuffle([lane * step - lowest for lane in range(lanes)])


class PhasedMatrix(NamedTuple):
    """A matrix, and into how many phases each of its axes is split."""

    view: BufferView
    phases: tuple[int, ...] = (1, 1)

    @property
    def lines(self) -> list[PhasedAxis]:
        return [PhasedAxis(*axis, phases) for axis, phases in zip(axes_of(self.view), self.phases, strict=True)]

    @property
    def shape(self) -> list[int]:
        """Of the largest phase."""
        return [line.longest for line in self.lines]

    def transposed(self) -> "PhasedMatrix":
        return PhasedMatrix(restride(self.view, *axes_of(self.view)[::-1]), self.phases[::-1])


def _filter(
    instructions: InstructionList,
    fused: CpuFusedOps,
    image: PhasedMatrix,
    weights: PhasedMatrix,
    result: PhasedMatrix,
    full: bool = False,
) -> None:
    dtype, size = compute_dtype(result.view.spec.dtype), result.view.spec.size
    lanes = instructions.target.lanes(dtype)
    tallest, widest = map(max, weights.shape, result.shape)
    if widest < lanes <= tallest:  # Only the columns are long enough for vectors.
        image, weights, result = image.transposed(), weights.transposed(), result.transposed()
    (rows, columns), taps = result.shape, weights.shape[1]
    dotted = columns * (round_up(taps, lanes) + 2 * lanes) < round_up(columns, lanes) * taps
    stencil = Stencil.for_totals(instructions.target, dtype, dotted, rows, columns)

    wanted = chunks_for(fused.flops + _COPY_FLOPS * (image.view.spec.size + size), CHUNK_FLOPS)
    arguments = _tiling(stencil, weights, result, wanted)
    tiles = prod(arguments["tiles"])
    terms_per_split, splits = cut(arguments["terms"], max(wanted // tiles, 1))
    if splits > 1:
        partial = BufferView.new(Spec((splits, size), dtype))
        result = PhasedMatrix(restride(partial, *axes_of(result.view)), result.phases)
    arguments |= {"stencil": stencil, "terms_per_split": terms_per_split, "partial_stride": size}
    column_steps = []
    for name, matrix in {"image": image, "weights": weights, "result": result}.items():
        down, across = matrix.lines
        arguments |= {name: matrix.view, f"{name}_rows": list(down), f"{name}_columns": list(across)}
        column_steps.append(across.stride * across.phases if across.longest > 1 else 1)
    kernel = Filter(stencil, full, tuple(column_steps))
    instructions.launch(fused.label, kernel, arguments, splits * tiles, [result.view], flops=fused.flops)
    if splits > 1:
        reduce_partials(
            instructions, replace(fused, label=f"finish {fused.label}", flops=0), [0], [1], partial, Sum(())
        )


def _tiling(stencil: Stencil, weights: PhasedMatrix, result: PhasedMatrix, wanted: int) -> dict[str, Any]:
    """The arguments that cut the result into tiles, `wanted` if it is large enough, and the weights into blocks."""
    long, short = LONG_BYTES // stencil.dtype.itemsize, SHORT_BYTES // stencil.dtype.itemsize
    (rows, columns), taps = result.shape, weights.shape
    width, across = _at_most(columns, short if stencil.dotted else long, stencil.width)
    height, down = _at_most(
        rows, min(cut(rows, ceil_divide(wanted, across), stencil.rows)[0], _MOST_ROWS), stencil.rows
    )
    # Long rows of weights are read again for each block of accumulators, so they must be few enough for L1.
    block_height, blocks_down = _at_most(taps[0], 2 * stencil.height if stencil.dotted else _MOST_ROWS)
    block_width, blocks_across = _at_most(taps[1], long if stencil.dotted else short, stencil.lanes)
    summed = [line.filled if own == 1 else 1 for line, own in zip(weights.lines, result.phases, strict=True)]
    term_counts = [summed[0], blocks_down, summed[1], blocks_across]
    return {
        "tile": [height, width],
        "tiles": [down, across],
        "result_phases": [line.filled for line in result.lines],
        "block": [block_height, block_width],
        "term_counts": term_counts,
        "terms": prod(term_counts),
    }


def _at_most(length: int, most: int, unit: int = 1) -> tuple[int, int]:
    """The length and the count of even pieces, in whole units."""
    count = ceil_divide(length, most - most % unit)
    piece = round_up(ceil_divide(length, count), unit)
    return piece, ceil_divide(length, piece)


def _phases(primitive: Filtering, image: BufferView) -> Pair:
    """A stride beyond the image's length changes nothing, and might not fit in a register."""
    return min(primitive.stride[0], image.shape[0]), min(primitive.stride[1], image.shape[1])


def layouts(_: Filtering, *matrices: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None, None), (row_major(2),))


def correlate(
    instructions: InstructionList, primitive: Correlate, fused: CpuFusedOps, image: BufferView, kernel: BufferView
) -> None:
    phases = _phases(primitive, image)
    _filter(
        instructions, fused, PhasedMatrix(image, phases), PhasedMatrix(kernel, phases), PhasedMatrix(fused.written[0])
    )


def correlate_reverse(
    instructions: InstructionList,
    primitive: CorrelateReverse,
    fused: CpuFusedOps,
    image: BufferView,
    response: BufferView,
) -> None:
    phases = _phases(primitive, image)
    _filter(
        instructions, fused, PhasedMatrix(image, phases), PhasedMatrix(response), PhasedMatrix(fused.written[0], phases)
    )


def spread(
    instructions: InstructionList, primitive: Spread, fused: CpuFusedOps, response: BufferView, kernel: BufferView
) -> None:
    phases = _phases(primitive, fused.written[0])
    # Each phase is a full convolution, which commutes. The smaller operand needs the less padding.
    smaller, larger = sorted(
        (PhasedMatrix(kernel, phases), PhasedMatrix(response)), key=lambda matrix: prod(matrix.shape)
    )
    _filter(instructions, fused, larger, smaller, PhasedMatrix(fused.written[0], phases), full=True)
