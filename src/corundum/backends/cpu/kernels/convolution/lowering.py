"""Which kernels compute a convolution and its gradients."""

from dataclasses import replace
from itertools import product
from math import gcd, prod
from operator import sub

from corundum.backends.common.buffer_views import axes_of, filled, restride
from corundum.backends.common.strided_index import StridedIndex, Taps
from corundum.backends.cpu.kernels.convolution.depthwise import Lines, depthwise, depthwise_gradient
from corundum.backends.cpu.kernels.convolution.winograd.costs import forward_scheme
from corundum.backends.cpu.kernels.convolution.winograd.forward import forward_problem, winograd
from corundum.backends.cpu.kernels.convolution.winograd.gradient import winograd_gradient
from corundum.backends.cpu.kernels.convolution.winograd.transforms import SIZES
from corundum.backends.cpu.kernels.fusion.elementwise import copy, in_working_dtype, split_axes, sweep
from corundum.backends.cpu.kernels.fusion.epilogue import Access
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.blocked import Batch, as_rows, multiply
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel
from corundum.backends.cpu.kernels.gemm.weight_gradient import sum_outer_products
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.cpu.kernels.vision.pooling import pixel_axes, with_adjacent_channels
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype, float32
from corundum.ir.spec import Shape, StridedSpec, channels_last, filters_last
from corundum.primitives.nn.convolution import Convolution, ConvolutionWeightGradient, TransposedConvolution, Windowed
from corundum.primitives.nn.window import Window
from corundum.primitives.shape.views import Slice, slice_along

_FEW_CHANNELS = 12
_MOST_WINOGRAD_GROUPS = 32  # Each is a launch of its own.
_MOST_LATTICES = 16
_MOST_TAPS = 8192  # Their table must fit a thread's scratch memory.


def layouts(primitive: Windowed, image: StridedSpec, other: StridedSpec) -> LayoutConstraints | None:
    if primitive.window.taps > _MOST_TAPS:
        return None
    ndim = image.spec.ndim
    if isinstance(primitive, ConvolutionWeightGradient):
        return LayoutConstraints(
            (with_adjacent_channels(image), with_adjacent_channels(other)), (filters_last(ndim),), channel=0
        )
    return LayoutConstraints((with_adjacent_channels(image), None), (channels_last(ndim),), channel=1)


def _by_group(weight: BufferView, groups: int) -> BufferView:
    """`[filters, channels, *window]` as `[groups, *window, channels, filters]`: the matrices that products take."""
    (filters, step), channels, *window = axes_of(weight)
    return restride(weight, (groups, filters // groups * step), *window, channels, (filters // groups, step))


def convolution(
    steps: InstructionList, primitive: Convolution, chain: CpuFusedOps, x: BufferView, weight: BufferView
) -> None:
    _correlate(steps, chain, x, _by_group(weight, primitive.groups), primitive.window)


def _lattice(shape: Shape, corner: Shape, steps: Shape) -> Slice:
    return Slice((range(shape[0]), range(shape[1]), *map(range, corner, shape[2:], steps)))


def transposed_convolution(
    steps: InstructionList, primitive: TransposedConvolution, chain: CpuFusedOps, y: BufferView, weight: BufferView
) -> None:
    """The pixels that agree in their position modulo the stride form a plain convolution with some of the taps."""
    window = primitive.window
    if max(window.stride) > 1 and primitive.groups == 1:  # Once, and not for each phase.
        y = in_working_dtype(steps, y, 1)
    groups, *whole, channels, filters = axes_of(_by_group(weight, primitive.groups))
    if lines := Lines.of(steps.target, y, window, chain.shape, primitive.groups, transposed=True):
        depthwise(steps, chain, y, restride(weight, groups, *whole, filters, channels), lines)
        return
    for phase in product(*(range(min(pair)) for pair in zip(window.stride, primitive.image, strict=True))):
        part = chain.through(_lattice(chain.shape, phase, window.stride))
        taps, dilations, befores, offset = [], [], [], 0
        for axis, (start, stride, dilation) in enumerate(zip(phase, window.stride, window.dilation, strict=True)):
            reach, step, common = start + window.before[axis], weight.strides[axis + 2], gcd(stride, dilation)
            used = [tap for tap in range(window.size[axis]) if (reach - tap * dilation) % stride == 0]
            last = max(used, default=0)  # The taps run backwards, from this one.
            taps.append((len(used), -step * (stride // common)))
            dilations.append(dilation // common)
            befores.append((last * dilation - reach) // stride)
            offset += last * step
        size, ones = tuple(count for count, _ in taps), (1,) * len(taps)
        if prod(size):
            matrices = restride(weight, groups, *taps, filters, channels, offset=offset)
            part = replace(part, flops=chain.flops * prod(size) // window.taps)
            _correlate(steps, part, y, matrices, Window(size, ones, tuple(dilations), tuple(befores), ones))
        else:
            part = replace(part.seeded(filled(0, chain.seeds[0])), flops=0)
            sweep(steps, part, *split_axes(part, channels_last(len(part.shape))))


def _joined_taps(
    steps: InstructionList, x: BufferView, window: Window, positions: Shape, groups: int
) -> tuple[BufferView, Taps, bool]:
    """The image and its taps. With few channels, the taps along the last axis are joined into one longer run."""
    taps = Taps.over(x, window, positions)
    if x.shape[1] > _FEW_CHANNELS or groups > 1 or window.size[-1] == 1 or window.dilation[-1] > 1:
        return x, taps, False
    if len(positions) - 1 in taps.padded or x.strides[-1] != x.shape[1]:
        before, length = window.before[-1], (positions[-1] - 1) * window.stride[-1] + window.size[-1]
        wide = BufferView.new(x.spec.with_shape((*x.shape[:-1], length)), channels_last(x.spec.ndim))
        whole, kept = [range(n) for n in x.shape[:-1]], range(max(-before, 0), min(x.shape[-1], length - before))
        copy(steps, filled(0, x.spec.dtype), wide, "pad")
        inside = wide.through(Slice((*whole, range(kept.start + before, kept.stop + before))))
        copy(steps, x.through(Slice((*whole, kept))), inside, "pad")
        x, window = wide, replace(window, before=(*window.before[:-1], 0))
    return x, Taps.over(x, replace(window, size=(*window.size[:-1], 1)), positions), True


def _suits_winograd(steps: InstructionList, x: BufferView, window: Window, groups: int) -> bool:
    square = len(window.size) == 2 and window.size[0] == window.size[1] and window.size[0] in SIZES
    plain = square and window.stride == window.dilation == (1, 1)
    return steps.winograd and plain and compute_dtype(x.spec.dtype) == float32 and groups <= _MOST_WINOGRAD_GROUPS


def _group(shape: Shape, axis: int, groups: int, group: int) -> Slice:
    size = shape[axis] // groups
    return slice_along(shape, axis, range(group * size, (group + 1) * size))


def _by_lattices(
    steps: InstructionList, chain: CpuFusedOps, x: BufferView, matrices: BufferView, window: Window
) -> bool:
    """A dilated window is a dense one on each lattice of pixels. Take it so, if Winograd's method then pays."""
    dense, dilation = replace(window, dilation=(1,) * len(window.size)), window.dilation
    if not 1 < prod(dilation) <= _MOST_LATTICES or not _suits_winograd(steps, x, dense, matrices.shape[0]):
        return False
    smallest = tuple(min(n, m) // d for n, m, d in zip(chain.shape[2:], x.shape[2:], dilation, strict=True))
    if not all(smallest) or not forward_scheme(forward_problem(steps, x, matrices, smallest)):
        return False
    for corner in product(*map(range, dilation)):
        shifts, starts = zip(*map(divmod, map(sub, corner, window.before), dilation), strict=True)
        part, image = (
            chain.through(_lattice(chain.shape, corner, dilation)),
            x.through(_lattice(x.shape, starts, dilation)),
        )
        _correlate(steps, part, image, matrices, replace(dense, before=tuple(-shift for shift in shifts)))
    return True


def _correlate(steps: InstructionList, chain: CpuFusedOps, x: BufferView, matrices: BufferView, window: Window) -> None:
    groups, *_, channels, filters = matrices.shape
    if lines := Lines.of(steps.target, x, window, chain.shape, groups):
        depthwise(steps, chain, x, matrices, lines)
        return
    if _by_lattices(steps, chain, x, matrices, window):
        return
    # Groups are alike, so the cost model takes all of them or none.
    if _suits_winograd(steps, x, window, groups) and all(
        winograd(
            steps,
            chain.through(_group(chain.shape, 1, groups, group)),
            x.through(_group(x.shape, 1, groups, group)),
            restride(matrices, *axes_of(matrices)[1:], offset=group * matrices.strides[0]),
            window.before,
        )
        for group in range(groups)
    ):
        return
    x, taps, joined = _joined_taps(steps, as_rows(steps, x, 1, window.taps), window, chain.shape[2:], groups)
    tile = Microkernel.for_columns(steps.target, compute_dtype(x.spec.dtype), filters)
    packed = tile.pack(steps, matrices, stacked=1)
    stack = Batch(groups, StridedIndex((), (channels,)), StridedIndex.along(packed, [0]), in_columns=True)
    length = channels * (window.size[-1] if joined else 1)
    multiply(steps, chain, pixel_axes(x.spec.ndim), 1, x, taps, length, packed, tile, stack)


def weight_gradient(
    steps: InstructionList, primitive: ConvolutionWeightGradient, chain: CpuFusedOps, x: BufferView, y: BufferView
) -> None:
    groups, window, pixels = primitive.groups, primitive.window, pixel_axes(x.spec.ndim)
    if lines := Lines.of(steps.target, x, window, y.shape, groups):
        depthwise_gradient(steps, chain, x, y, lines)
        return
    if _suits_winograd(steps, x, window, groups) and all(
        winograd_gradient(
            steps,
            chain.through(_group(chain.shape, 0, groups, group)),
            x.through(_group(x.shape, 1, groups, group)),
            y.through(_group(y.shape, 1, groups, group)),
            window.before,
        )
        for group in range(groups)
    ):
        return
    x, taps, _ = _joined_taps(steps, x, window, y.shape[2:], groups)
    stack = Batch(
        groups, StridedIndex((), (x.shape[1] // groups,)), StridedIndex((), (y.shape[1] // groups,)), in_columns=True
    )
    access, depth = Access(StridedIndex.along(y, pixels), 1), y.spec.size // y.shape[1]
    sum_outer_products(steps, chain, [*pixels[1:], 1], 0, x, taps, y, access, depth, stack)
