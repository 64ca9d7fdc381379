"""Depthwise convolution, and others whose groups are no wider than a vector. Each lane is a filter.

A kernel moves along a line of the image, a few pixels at a time, so that each loaded pixel serves several taps.
"""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import cache, partial
from itertools import groupby, product
from math import lcm, prod
from typing import Any, TypeAlias

from corundum.backends.common.buffer_views import axes_of, ceil_divide, filled, restride, round_up
from corundum.backends.common.strided_index import StridedIndex, Taps, dot, unravel
from corundum.backends.cpu.kernels.fusion.elementwise import copy, elementwise_lanes, new_partials, reduce_partials
from corundum.backends.cpu.kernels.fusion.epilogue import Epilogue
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import CHUNK_FLOPS, InstructionList, chunks_for, cut, cut_evenly
from corundum.backends.cpu.kernels.vision.pooling import pixel_axes
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.target import Target
from corundum.backends.dsl.value import Index, Register
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import DType, compute_dtype, float32, uint8
from corundum.ir.spec import Shape, Strides, dense_strides
from corundum.ir.symbolic import upper_bound
from corundum.primitives.nn.window import Window
from corundum.primitives.reductions import Sum

_PIXELS = 8
_MOST_FILTERS, _LEAST_FILTERS = 256, 64  # Of a chunk.
_MOST_UNROLLED = 1200  # FMAs for one line of taps, in all the variants together.
_SPLIT_PIXELS = 64
_NEAR_BYTES = 2 << 20  # Up to here, an image is likely to be in some core's cache.

Uses: TypeAlias = tuple[tuple[int, int, int], ...]
"""The FMAs of one step along a line, each as the image's pixel, the output's pixel and the tap."""


def _working(dtype: DType) -> DType:
    """Bytes are summed as floats too, as FMAs are quicker than the products of integers that fit a lane each."""
    return float32 if dtype == uint8 else compute_dtype(dtype)


@dataclass(frozen=True)
class DepthwiseGeometry:
    """The geometry. `taps` covers every image axis but the last, along which the code is unrolled."""

    taps: Taps
    last: Window
    length: int
    width: int
    """`length` pixels of the image give `width` of the output."""
    pixels: int
    """The output's pixels in one step along a line."""
    pixel_step: int
    channels: int
    filters: int
    """Both of one group."""
    groups: int
    lanes: int
    transposed: bool
    """Whether this is the transposed convolution, in which the image and the output swap roles."""

    @classmethod
    def of(
        cls, target: Target, x: BufferView, window: Window, output: Shape, groups: int, transposed: bool = False
    ) -> "DepthwiseGeometry | None":
        channels, filters, lanes = x.shape[1] // groups, output[1] // groups, target.lanes(_working(x.spec.dtype))
        if groups == 1 or max(channels, filters) > lanes:
            return None
        fields = (window.size, window.stride, window.dilation, window.before, window.after)
        leading, last = Window(*(field[:-1] for field in fields)), Window(*(field[-1:] for field in fields))
        taps = Taps.of(leading, x.shape[2:-1], output[2:-1], (x.strides[0], *x.strides[2:-1]))
        lanes -= lanes % filters
        pixels = round_up(cut_evenly(upper_bound(output[-1]), _PIXELS)[0], last.stride[0] if transposed else 1)
        geometry = cls(
            taps, last, x.shape[-1], output[-1], pixels, x.strides[-1], channels, filters, groups, lanes, transposed
        )
        fmas = sum(len(uses) for _, uses in geometry.variants()) if geometry.is_static else 2 * len(geometry.uses())
        return geometry if fmas <= _MOST_UNROLLED else None

    @property
    def is_static(self) -> bool:
        """Whether the code knows where a line ends. Otherwise the steps near its ends test each pixel."""
        return type(self.length) is type(self.width) is int

    @property
    def steps(self) -> int:
        return ceil_divide(self.width, self.pixels)

    @property
    def advance(self) -> int:
        """The image's pixels in one step."""
        return self.pixels // self.last.stride[0] if self.transposed else self.pixels * self.last.stride[0]

    def uses(self) -> Uses:
        """The FMAs of a step that meets no end of its line."""
        size, stride, dilation, before, _ = (setting for (setting,) in astuple(self.last))
        pairs = product(range(self.pixels), range(size))
        if self.transposed:
            reaches = ((pixel + before - tap * dilation, pixel, tap) for pixel, tap in pairs)
            return tuple(sorted((reach // stride, pixel, tap) for reach, pixel, tap in reaches if reach % stride == 0))
        return tuple(sorted((pixel * stride + tap * dilation - before, pixel, tap) for pixel, tap in pairs))

    def variants(self) -> list[tuple[range, Uses]]:
        """Runs of steps that overlap the padding alike, each with its FMAs."""
        overrun, every = max(self.steps * self.advance - self.length, 0), self.uses()
        reach = self.last.size[0] * self.last.dilation[0] + abs(self.last.before[0])
        edge = (reach + overrun) // self.advance + 2  # No step further in meets an end.

        @cache
        def uses(step: int) -> Uses:
            inside = (use for use in every if 0 <= step * self.advance + use[0] < self.length)
            return tuple(use for use in inside if step * self.pixels + use[1] < self.width)

        inner = range(edge, self.steps - edge)
        alike = groupby(range(self.steps), lambda step: uses(edge if step in inner else step))
        runs = ((list(run), key) for key, run in alike)
        return [(range(run[0], run[-1] + 1), key) for run, key in runs]

    def vectors(
        self, k: Kernel, step: Register, columns: tuple[Register, Register]
    ) -> Iterator[tuple[Uses, bool, Register, int]]:
        """For one step along a line: its uses, whether it must test its pixels, and each vector of filters."""
        if self.is_static:
            cases = (((step - run.start).within(len(run)), uses, False) for run, uses in self.variants())
        else:
            every, first = self.uses(), step * self.advance
            sources = [source for source, _, _ in every] or [0]
            inner = (first + sources[0] >= 0) & (first + sources[-1] < self.length)
            inner &= (step + 1) * self.pixels <= self.width
            cases = (case for case in ((inner, every, False), (~inner, every, True)))
        for condition, uses, tests in cases:
            with k.when(condition):
                for column, lanes in k.vectors(*columns, self.lanes, self.groups * self.filters):
                    yield uses, tests, column, lanes

    def reads(
        self,
        k: Kernel,
        args: KernelArguments,
        line: Register,
        step: Register,
        tests: bool,
        column: Register,
        lanes: int,
    ) -> Iterator[tuple[tuple[Index, ...], Index, Any]]:
        """Each line of taps that is inside the image and each channel of a group, with a loader of its pixels."""

        def address(first: Pointer, pixel: int) -> Pointer:
            own = first + pixel * self.pixel_step
            return args.zeros.unless((step * self.advance + pixel).within(self.length), own) if tests else own

        start = args.x + (step * (self.advance * self.pixel_step) + column // self.filters * self.channels)
        if self.taps.image:  # From a pixel to the one that the next line of the output reads in its place.
            ahead = self.taps.strides[-1] * (1 if self.transposed else self.taps.window.stride[-1])
        else:
            ahead = (self.advance + self.last.span[0] // 2) * self.pixel_step
        for tap in k.grid(self.taps.window.size, unroll=3 if self.channels == 1 else 1):
            offset, inside = (
                self.taps.reader(line, tap) if self.transposed else self.taps.tap(self.taps.corner(line), tap)
            )
            with k.when(inside):
                # The hardware prefetcher misses these jumps. Lines that the window has covered before are in the cache.
                window = self.taps.window
                new = not tap or self.transposed or tap[-1] + window.stride[-1] >= window.size[-1]
                with k.when(new), k.when(args.far != 0):
                    for pixel in range(self.advance):
                        start.prefetch(offset + ahead + pixel * self.pixel_step)
                for (channel,) in k.grid([self.channels], unroll=1 if lanes == self.filters else 4):
                    yield tap, channel, partial(self._load, partial(address, start + offset), channel, lanes)

    def _load(self, address: Callable[[int], Pointer], channel: Index, lanes: int, pixel: int) -> Register:
        """In each lane, the given channel of that lane's group."""
        groups = lanes // self.filters
        if isinstance(channel, int) and groups > 1:
            values = address(pixel).load(0, groups * self.channels)
            return values.shuffle([lane // self.filters * self.channels + channel for lane in range(lanes)])
        values = address(pixel).load(channel, (groups - 1) * self.channels + 1)
        return values.shuffle([lane // self.filters * self.channels for lane in range(lanes)])

    def partition(self, x: BufferView, unit: int, most_blocks: int | None = None, threads: int = 1) -> dict[str, Any]:
        count, total = x.shape[0] * prod(self.taps.positions) * self.steps, self.groups * self.filters
        work = 2 * count * self.pixels * total * self.channels * self.taps.window.taps * self.last.taps
        wanted = chunks_for(work, CHUNK_FLOPS // 6, threads)
        piece, blocks = cut(count, min(wanted, upper_bound(most_blocks or wanted)))
        strips = max(
            min(ceil_divide(wanted, upper_bound(blocks)), total // _LEAST_FILTERS), ceil_divide(total, _MOST_FILTERS)
        )
        column_piece, column_blocks = cut(total, strips, lcm(unit, self.lanes))
        far = int(upper_bound(x.spec.nbytes) > _NEAR_BYTES)
        sizes = {"steps": count, "far": far, "pieces": [piece, column_piece], "blocks": [blocks, column_blocks]}
        return sizes if self.is_static else sizes | {"zeros": filled(0, x.spec.dtype, (self.lanes * self.channels,))}

    def chunk(self, args: KernelArguments) -> tuple[Register, tuple[Register, Register], tuple[Register, Register]]:
        """The number of a chunk's block, its steps as counted through all lines, and its filters."""
        block, strip = unravel(args.chunk, args.blocks[1:])
        first, left = block * args.pieces[0], strip * args.pieces[1]
        last, right = (
            (first + args.pieces[0]).minimum(args.steps),
            (left + args.pieces[1]).minimum(self.groups * self.filters),
        )
        return block, (first, last), (left, right)


@dataclass(frozen=True)
class Depthwise:
    geometry: DepthwiseGeometry
    weight_strides: Strides
    """Of each axis of the window, then of the channels in a group."""
    epilogue: Epilogue
    in_registers: bool
    """Whether the epilogue runs on the accumulators at once, or later on whole pixels."""

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        geometry, dtype = self.geometry, _working(args.x.dtype)
        zero = args.zero.load().astype(dtype) if args.x.dtype == uint8 else None
        block, steps, columns = geometry.chunk(args)
        out, stride = args.scratch.cast(dtype) + -columns[0], args.pieces[1] + 16
        with k.loop(*steps) as number:
            line, step = unravel(number, [geometry.steps])
            first = line * geometry.width + step * geometry.pixels
            for uses, tests, column, lanes in geometry.vectors(k, step, columns):
                totals = [k.variable(k.constant(0, dtype, lanes)) for _ in range(geometry.pixels)]
                for leading, channel, load in geometry.reads(k, args, line, step, tests, column, lanes):
                    weights = args.weights + (column + dot((*leading, 0, channel), self.weight_strides))
                    factors = [weights.load(tap * self.weight_strides[-2], lanes) for tap in range(geometry.last.taps)]
                    for source, pixel, tap in uses:
                        values = load(source) if zero is None else load(source).astype(dtype) - zero
                        totals[pixel].value = values.multiply_add(factors[tap], totals[pixel].value)
                for pixel, total in enumerate(totals):
                    if not self.in_registers:
                        out.store(stride * pixel + column, total.value)
                        continue
                    whole = geometry.width % geometry.pixels == 0 if geometry.is_static else not tests
                    with k.when(whole or step * geometry.pixels + pixel < geometry.width):
                        self.epilogue.vectors(k, args, first + pixel, [(column, total.value)])
            if not self.in_registers:
                with k.loop((geometry.width - step * geometry.pixels).minimum(geometry.pixels)) as done:
                    self.epilogue.row(
                        k, args, first + done, columns, out + stride * done, block, ahead=(geometry.pixels, 0)
                    )


@dataclass(frozen=True)
class DepthwiseGradient:
    """Each block of steps sums into its own partial result, `[*window, channels, filters]`."""

    geometry: DepthwiseGeometry
    y_lines: StridedIndex
    y_step: int

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        geometry, filters = self.geometry, self.geometry.groups * self.geometry.filters
        block, steps, columns = geometry.chunk(args)
        shape = (*geometry.taps.window.size, geometry.last.taps, geometry.channels, filters)
        sums, strides = args.partials + block * prod(shape), dense_strides(shape)[:-1]
        with k.loop(prod(shape[:-1])) as row:
            for column, lanes in k.vectors(*columns, geometry.lanes, filters):
                sums.store(row * filters + column, k.constant(0, sums.dtype, lanes))
        with k.loop(*steps) as number:
            line, step = unravel(number, [geometry.steps])
            y = args.y + (self.y_lines.offset(line) + step * (geometry.pixels * self.y_step))
            for uses, tests, column, lanes in geometry.vectors(k, step, columns):
                for pixel in range(geometry.pixels, 2 * geometry.pixels):
                    y.prefetch(column + pixel * self.y_step)
                gradients = {}
                for pixel in dict.fromkeys(pixel for _, pixel, _ in uses):
                    own = y + (column + pixel * self.y_step)
                    own = args.zeros.unless(step * geometry.pixels + pixel < geometry.width, own) if tests else own
                    gradients[pixel] = own.load(0, lanes)
                for leading, channel, load in geometry.reads(k, args, line, step, tests, column, lanes):
                    start = sums + (column + dot((*leading, 0, channel), strides))
                    totals = {tap: start.load(tap * strides[-2], lanes) for _, _, tap in uses}
                    for source, pixel, tap in uses:
                        totals[tap] = load(source).multiply_add(gradients[pixel], totals[tap])
                    for tap, total in totals.items():
                        start.store(tap * strides[-2], total)


def depthwise(
    instructions: InstructionList,
    fused: CpuFusedOps,
    x: BufferView,
    matrices: BufferView,
    geometry: DepthwiseGeometry,
    zero: BufferView | None = None,
) -> None:
    """`matrices` are `[groups, *window, channels, filters]`. An image of uint8 has a `zero` point."""
    groups, *k_axes, filters = axes_of(matrices)
    weights = restride(matrices, *k_axes, groups, filters)
    if zero or StridedIndex.along(weights, [-2, -1]) != StridedIndex((), (1,)):
        spec = weights.spec.with_dtype(float32) if zero else weights.spec
        copy(instructions, weights, weights := BufferView.new(spec), "pack")
    lanes = elementwise_lanes(instructions.target)
    sizes = geometry.partition(x, lanes, threads=1 if fused.reduces else instructions.threads)
    if zero:
        fused, sizes["zero"] = fused.with_float_accumulator(), zero
        if padding := sizes.get("zeros"):
            sizes["zeros"] = BufferView.new(padding.spec)
            copy(instructions, zero, sizes["zeros"], "pad")
    epilogue, arguments = fused.bind(pixel_axes(x.spec.ndim), [1], lanes, fused.shape[1], sizes["blocks"][0])
    arguments |= sizes | {"x": x, "weights": weights}
    kernel = Depthwise(geometry, weights.strides[:-2], epilogue, fused.is_short)
    instructions.launch(
        f"depthwise {fused.label}", kernel, arguments, prod(sizes["blocks"]), fused.written, flops=fused.flops
    )


def depthwise_gradient(
    instructions: InstructionList, fused: CpuFusedOps, x: BufferView, y: BufferView, geometry: DepthwiseGeometry
) -> None:
    axes = pixel_axes(x.spec.ndim)
    sizes = geometry.partition(x, 1, ceil_divide(y.spec.size // y.shape[1], _SPLIT_PIXELS))
    partials = new_partials(sizes["blocks"][0], prod(fused.shape), compute_dtype(x.spec.dtype))
    kernel = DepthwiseGradient(geometry, StridedIndex.along(y, axes[:-1]), y.strides[-1])
    arguments = {"x": x, "y": y, "partials": partials}
    label = f"depthwise {fused.label.split(' + ')[0]} split-K"
    instructions.launch(label, kernel, arguments | sizes, prod(sizes["blocks"]), [partials], flops=fused.flops)
    reduce_partials(
        instructions, replace(fused, label=f"finish {fused.label}", flops=0), [*axes[1:], 1], [0], partials, Sum(())
    )
