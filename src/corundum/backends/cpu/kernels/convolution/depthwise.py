"""Convolutions whose groups are no wider than a vector, depthwise ones above all. Each lane is a filter.

A kernel walks along a line of the image, a few pixels at a time, so that each loaded pixel serves several taps.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from functools import cache, partial
from itertools import groupby
from math import lcm, prod
from typing import Any

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.target import Target
from corundum.backends.codegen.value import Index, Register
from corundum.backends.common.buffer_views import axes_of, ceil_divide, restride, round_up
from corundum.backends.common.strided_index import StridedIndex, Taps, dot, unravel
from corundum.backends.cpu.kernels.fusion.elementwise import combine_parts, copy, sweep_lanes
from corundum.backends.cpu.kernels.fusion.epilogue import Epilogue
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import CHUNK_FLOPS, InstructionList, chunks_for, cut
from corundum.backends.cpu.kernels.vision.pooling import pixel_axes
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import compute_dtype
from corundum.ir.spec import Shape, Spec, Strides, dense_strides
from corundum.primitives.nn.window import Window
from corundum.primitives.reductions import Sum

_PIXELS = 8
_MOST_FILTERS, _LEAST_FILTERS = 256, 64  # Of a chunk.
_MOST_UNROLLED = 1200  # Multiply-adds for one line of taps, in all the variants together.
_PART_PIXELS = 64
_NEAR_BYTES = 2 << 20  # Up to here, an image is likely to be in some core's cache.


@dataclass(frozen=True)
class Lines:
    """The geometry. `taps` covers every image axis but the last, along which the code is unrolled."""

    taps: Taps
    last: Window
    length: int
    width: int
    """`length` pixels of the image give `width` of the output."""
    pixel_step: int
    channels: int
    filters: int
    """Both of one group."""
    groups: int
    lanes: int
    transposed: bool
    """Whether this is the adjoint: then the output takes the image's part in the window's formula."""

    @classmethod
    def of(
        cls, target: Target, x: BufferView, window: Window, output: Shape, groups: int, transposed: bool = False
    ) -> "Lines | None":
        channels, filters, lanes = x.shape[1] // groups, output[1] // groups, target.lanes(compute_dtype(x.spec.dtype))
        if groups == 1 or max(channels, filters) > lanes:
            return None
        fields = (window.size, window.stride, window.dilation, window.before, window.after)
        leading, last = Window(*(field[:-1] for field in fields)), Window(*(field[-1:] for field in fields))
        taps = Taps(leading, x.shape[2:-1], output[2:-1], (x.strides[0], *x.strides[2:-1]))
        lanes -= lanes % filters
        lines = cls(taps, last, x.shape[-1], output[-1], x.strides[-1], channels, filters, groups, lanes, transposed)
        return lines if sum(len(uses) for _, uses in lines.variants()) <= _MOST_UNROLLED else None

    @property
    def pixels(self) -> int:
        """The output's pixels in one step along a line."""
        pixels = ceil_divide(self.width, ceil_divide(self.width, _PIXELS))
        return round_up(pixels, self.last.stride[0]) if self.transposed else pixels

    @property
    def steps(self) -> int:
        return ceil_divide(self.width, self.pixels)

    @property
    def advance(self) -> int:
        """The image's pixels in one step."""
        return self.pixels // self.last.stride[0] if self.transposed else self.pixels * self.last.stride[0]

    def variants(self) -> list[tuple[range, tuple[tuple[int, int, int], ...]]]:
        """Runs of steps along a line that meet its ends alike, with each use: image pixel, output pixel and tap."""
        size, stride, dilation, before, _ = (setting for (setting,) in astuple(self.last))
        overrun = max(self.steps * self.advance - self.length, 0)
        edge = (size * dilation + abs(before) + overrun) // self.advance + 2  # No step further in meets an end.

        @cache
        def uses(step: int) -> tuple[tuple[int, int, int], ...]:
            first = step * self.pixels
            pairs = ((pixel, tap) for pixel in range(min(self.pixels, self.width - first)) for tap in range(size))
            if self.transposed:
                reaches = ((pixel + before - tap * dilation, pixel, tap) for pixel, tap in pairs)
                every = [(reach // stride, pixel, tap) for reach, pixel, tap in reaches if reach % stride == 0]
            else:
                every = [(pixel * stride + tap * dilation - before, pixel, tap) for pixel, tap in pairs]
            return tuple(sorted(use for use in every if 0 <= step * self.advance + use[0] < self.length))

        inner = range(edge, self.steps - edge)
        alike = groupby(range(self.steps), lambda step: uses(edge if step in inner else step))
        runs = ((list(run), key) for key, run in alike)
        return [(range(run[0], run[-1] + 1), key) for run, key in runs]

    def vectors(
        self, k: Kernel, step: Register, columns: tuple[Register, Register]
    ) -> Iterator[tuple[Any, Register, int]]:
        """For one step along a line: its uses, and each vector of filters."""
        for run, uses in self.variants():
            with k.when((step - run.start).within(len(run))):
                for column, lanes in k.vectors(*columns, self.lanes, self.groups * self.filters):
                    yield uses, column, lanes

    def reads(
        self, k: Kernel, given: KernelArguments, line: Register, step: Register, column: Register, lanes: int
    ) -> Iterator[tuple[tuple[Index, ...], Index, Any]]:
        """Each line of taps that is inside the image and each channel of a group, with a loader of its pixels."""
        start = given.x + (step * (self.advance * self.pixel_step) + column // self.filters * self.channels)
        for tap in k.grid(self.taps.window.size, unroll=3 if self.channels == 1 else 1):
            offset, inside = (
                self.taps.reader(line, tap) if self.transposed else self.taps.tap(self.taps.corner(line), tap)
            )
            with k.when(inside):
                # The processor does not foresee these jumps. Lines that the window has met before are in the cache.
                window = self.taps.window
                new = not tap or self.transposed or tap[-1] + window.stride[-1] >= window.size[-1]
                with k.when(new), k.when(given.far != 0):
                    for pixel in range(self.advance):
                        start.prefetch(offset + (self.advance + pixel + self.last.span[0] // 2) * self.pixel_step)
                for (channel,) in k.grid([self.channels], unroll=1 if lanes == self.filters else 4):
                    yield tap, channel, partial(self._load, start + offset, channel, lanes)

    def _load(self, line: Pointer, channel: Index, lanes: int, pixel: int) -> Register:
        """In each lane, the given channel of that lane's group."""
        groups = lanes // self.filters
        if isinstance(channel, int) and groups > 1:
            values = line.load(pixel * self.pixel_step, groups * self.channels)
            return values.shuffle([lane // self.filters * self.channels + channel for lane in range(lanes)])
        values = line.load(channel + pixel * self.pixel_step, (groups - 1) * self.channels + 1)
        return values.shuffle([lane // self.filters * self.channels for lane in range(lanes)])

    def partition(self, x: BufferView, unit: int, most_blocks: int | None = None) -> dict[str, Any]:
        count, total = x.shape[0] * prod(self.taps.positions) * self.steps, self.groups * self.filters
        work = 2 * count * self.pixels * total * self.channels * self.taps.window.taps * self.last.taps
        wanted = chunks_for(work, CHUNK_FLOPS // 6)
        piece, blocks = cut(count, min(wanted, most_blocks or wanted))
        strips = max(min(ceil_divide(wanted, blocks), total // _LEAST_FILTERS), ceil_divide(total, _MOST_FILTERS))
        column_piece, column_blocks = cut(total, strips, lcm(unit, self.lanes))
        far = int(x.spec.nbytes > _NEAR_BYTES)
        return {"steps": count, "far": far, "pieces": [piece, column_piece], "blocks": [blocks, column_blocks]}

    def chunk(self, given: KernelArguments) -> tuple[Register, tuple[Register, Register], tuple[Register, Register]]:
        """The number of a chunk's block, its steps as counted through all lines, and its filters."""
        block, strip = unravel(given.chunk, given.blocks[1:])
        first, left = block * given.pieces[0], strip * given.pieces[1]
        last, right = (
            (first + given.pieces[0]).minimum(given.steps),
            (left + given.pieces[1]).minimum(self.groups * self.filters),
        )
        return block, (first, last), (left, right)


@dataclass(frozen=True)
class Depthwise:
    lines: Lines
    weight_strides: Strides
    """Of each axis of the window, then of the channels in a group."""
    formula: Epilogue
    in_registers: bool
    """Whether the formula runs on the totals at once, or later on whole pixels."""

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        lines, dtype = self.lines, compute_dtype(given.x.dtype)
        block, steps, columns = lines.chunk(given)
        out, stride = given.scratch.cast(dtype) + -columns[0], given.pieces[1] + 16
        with k.loop(*steps) as number:
            line, step = unravel(number, [lines.steps])
            first = line * lines.width + step * lines.pixels
            for uses, column, lanes in lines.vectors(k, step, columns):
                totals = [k.variable(k.constant(0, dtype, lanes)) for _ in range(lines.pixels)]
                for leading, channel, load in lines.reads(k, given, line, step, column, lanes):
                    weights = given.weights + (column + dot((*leading, 0, channel), self.weight_strides))
                    factors = [weights.load(tap * self.weight_strides[-2], lanes) for tap in range(lines.last.taps)]
                    for source, pixel, tap in uses:
                        totals[pixel].value = load(source).multiply_add(factors[tap], totals[pixel].value)
                for pixel, total in enumerate(totals):
                    if not self.in_registers:
                        out.store(stride * pixel + column, total.value)
                        continue
                    with k.when(lines.width % lines.pixels == 0 or step * lines.pixels + pixel < lines.width):
                        self.formula.vectors(k, given, first + pixel, [(column, total.value)])
            if not self.in_registers:
                with k.loop((lines.width - step * lines.pixels).minimum(lines.pixels)) as pixel:
                    self.formula.row(
                        k, given, first + pixel, columns, out + stride * pixel, block, ahead=(lines.pixels, 0)
                    )


@dataclass(frozen=True)
class DepthwiseGradient:
    """Each block of steps sums into its own part, `[*window, channels, filters]`."""

    lines: Lines
    y_lines: StridedIndex
    y_step: int

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        lines, filters = self.lines, self.lines.groups * self.lines.filters
        block, steps, columns = lines.chunk(given)
        shape = (*lines.taps.window.size, lines.last.taps, lines.channels, filters)
        sums, strides = given.parts + block * prod(shape), dense_strides(shape)[:-1]
        with k.loop(prod(shape[:-1])) as row:
            for column, lanes in k.vectors(*columns, lines.lanes, filters):
                sums.store(row * filters + column, k.constant(0, sums.dtype, lanes))
        with k.loop(*steps) as number:
            line, step = unravel(number, [lines.steps])
            y = given.y + (self.y_lines.offset(line) + step * (lines.pixels * self.y_step))
            for uses, column, lanes in lines.vectors(k, step, columns):
                for pixel in range(lines.pixels, 2 * lines.pixels):
                    y.prefetch(column + pixel * self.y_step)
                gradients = {pixel: y.load(column + pixel * self.y_step, lanes) for _, pixel, _ in uses}
                for leading, channel, load in lines.reads(k, given, line, step, column, lanes):
                    start = sums + (column + dot((*leading, 0, channel), strides))
                    totals = {tap: start.load(tap * strides[-2], lanes) for _, _, tap in uses}
                    for source, pixel, tap in uses:
                        totals[tap] = load(source).multiply_add(gradients[pixel], totals[tap])
                    for tap, total in totals.items():
                        start.store(tap * strides[-2], total)


def depthwise(steps: InstructionList, chain: CpuFusedOps, x: BufferView, matrices: BufferView, lines: Lines) -> None:
    """`matrices` are `[groups, *window, channels, filters]`."""
    groups, *depth, filters = axes_of(matrices)
    weights = restride(matrices, *depth, groups, filters)
    if StridedIndex.along(weights, [-2, -1]) != StridedIndex((), (1,)):
        copy(steps, weights, weights := BufferView.new(weights.spec), "pack")
    lanes = sweep_lanes(steps.target)
    sizes = lines.partition(x, lanes)
    formula, arguments = chain.bind(pixel_axes(x.spec.ndim), [1], lanes, chain.shape[1], sizes["blocks"][0])
    arguments |= sizes | {"x": x, "weights": weights}
    kernel = Depthwise(lines, weights.strides[:-2], formula, chain.is_short)
    steps.launch(f"depthwise {chain.label}", kernel, arguments, prod(sizes["blocks"]), chain.written, flops=chain.flops)


def depthwise_gradient(steps: InstructionList, chain: CpuFusedOps, x: BufferView, y: BufferView, lines: Lines) -> None:
    axes = pixel_axes(x.spec.ndim)
    sizes = lines.partition(x, 1, ceil_divide(y.spec.size // y.shape[1], _PART_PIXELS))
    parts = BufferView.new(Spec((sizes["blocks"][0], prod(chain.shape)), compute_dtype(x.spec.dtype)))
    kernel = DepthwiseGradient(lines, StridedIndex.along(y, axes[:-1]), y.strides[-1])
    arguments = {"x": x, "y": y, "parts": parts}
    label = f"depthwise {chain.label.split(' + ')[0]} in parts"
    steps.launch(label, kernel, arguments | sizes, prod(sizes["blocks"]), [parts], flops=chain.flops)
    combine_parts(steps, replace(chain, label=f"finish {chain.label}", flops=0), [*axes[1:], 1], [0], parts, Sum(()))
