"""Chooses the kernels for a convolution and its gradients: depthwise, Winograd or direct (an indirect GEMM)."""

from dataclasses import replace
from itertools import product
from math import gcd, prod
from operator import sub

from corundum.backends.common.buffer_views import axes_of, filled, restride
from corundum.backends.common.strided_index import StridedIndex, Taps
from corundum.backends.cpu.kernels.convolution.depthwise import DepthwiseGeometry, depthwise, depthwise_gradient
from corundum.backends.cpu.kernels.convolution.winograd.costs import forward_scheme
from corundum.backends.cpu.kernels.convolution.winograd.forward import forward_problem, winograd
from corundum.backends.cpu.kernels.convolution.winograd.gradient import winograd_gradient
from corundum.backends.cpu.kernels.convolution.winograd.transforms import SIZES
from corundum.backends.cpu.kernels.fusion.elementwise import copy, lower_elementwise, split_axes, to_compute_dtype
from corundum.backends.cpu.kernels.fusion.epilogue import Access
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm import bfloat16
from corundum.backends.cpu.kernels.gemm.blocked import GemmBatch, as_rows, lower_gemm
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel
from corundum.backends.cpu.kernels.gemm.narrow import packed_weights
from corundum.backends.cpu.kernels.gemm.weight_gradient import lower_weight_gradient
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.cpu.kernels.vision.pooling import pixel_axes, with_adjacent_channels
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype, float32
from corundum.ir.spec import Shape, StridedSpec, channels_last, filters_last
from corundum.ir.symbolic import fixed, minimum, span
from corundum.primitives.nn.convolution import (
    Convolution,
    ConvolutionBase,
    ConvolutionWeightGradient,
    TransposedConvolution,
)
from corundum.primitives.nn.window import Window
from corundum.primitives.shape.views import Slice, slice_along

_FEW_CHANNELS = 12
_MOST_WINOGRAD_GROUPS = 32  # Each is a launch of its own.
_MOST_PHASES = 16
_MOST_TAPS = 8192  # Their indirection buffer must fit a thread's scratch memory.


def layouts(primitive: ConvolutionBase, image: StridedSpec, other: StridedSpec) -> LayoutConstraints | None:
    if primitive.window.taps > _MOST_TAPS:
        return None
    ndim = image.spec.ndim
    fixed((image.spec.shape[1], other.spec.shape[1] if isinstance(primitive, ConvolutionWeightGradient) else other))
    order, window = with_adjacent_channels(image), primitive.window
    direct = max(window.stride) > 1 and not isinstance(primitive, TransposedConvolution)
    if direct and joins_taps(image.spec.shape[1], window, primitive.groups):
        order = None  # The copy that pads the lines also orders them.
    if isinstance(primitive, ConvolutionWeightGradient):
        return LayoutConstraints((order, with_adjacent_channels(other)), (filters_last(ndim),), channel=0)
    return LayoutConstraints((order, None), (channels_last(ndim),), channel=1)


def by_group(weight: BufferView, groups: int) -> BufferView:
    """`[filters, channels, *window]` as `[groups, *window, channels, filters]`: the B operand of each group's GEMM."""
    (filters, step), channels, *window = axes_of(weight)
    return restride(weight, (groups, filters // groups * step), *window, channels, (filters // groups, step))


def convolution(
    instructions: InstructionList, primitive: Convolution, fused: CpuFusedOps, x: BufferView, weight: BufferView
) -> None:
    _correlate(instructions, fused, x, by_group(weight, primitive.groups), primitive.window)


def _polyphase_slice(shape: Shape, corner: Shape, steps: Shape) -> Slice:
    return Slice((span(shape[0]), range(shape[1]), *map(span, corner, shape[2:], steps)))


def transposed_convolution(
    instructions: InstructionList,
    primitive: TransposedConvolution,
    fused: CpuFusedOps,
    y: BufferView,
    weight: BufferView,
) -> None:
    """Each polyphase component of the output, `[phase::stride]`, is a plain convolution with some of the taps."""
    window = primitive.window
    if max(window.stride) > 1 and primitive.groups == 1:
        one_tap, pixels = restride(weight, *axes_of(weight)[:2]), y.spec.size // y.shape[1]
        if not bfloat16.for_weights(instructions.target, y, one_tap, pixels):
            y = to_compute_dtype(instructions, y, 1)  # Once, and not for each phase.
    groups, *whole, channels, filters = axes_of(by_group(weight, primitive.groups))
    if geometry := DepthwiseGeometry.of(instructions.target, y, window, fused.shape, primitive.groups, transposed=True):
        depthwise(instructions, fused, y, restride(weight, groups, *whole, filters, channels), geometry)
        return
    for phase in product(*(range(min(pair)) for pair in zip(window.stride, primitive.image, strict=True))):
        part = fused.through(_polyphase_slice(fused.shape, phase, window.stride))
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
            part = replace(part, flops=fused.flops * prod(size) // window.taps)
            _correlate(instructions, part, y, matrices, Window(size, ones, tuple(dilations), tuple(befores), ones))
        else:
            part = replace(part.with_loaded_accumulator(filled(0, fused.accumulators[0])), flops=0)
            lower_elementwise(instructions, part, *split_axes(part, channels_last(len(part.shape))))


def joins_taps(channels: int, window: Window, groups: int) -> bool:
    """With few channels, the taps along the last axis are joined into one longer run."""
    return channels <= _FEW_CHANNELS and groups == 1 and window.size[-1] > 1 and window.dilation[-1] == 1


def joined_taps(
    instructions: InstructionList, x: BufferView, window: Window, positions: Shape, padding: BufferView, spare: int = 0
) -> tuple[BufferView, Taps]:
    """The image and its runs of taps. After each of its lines, so many `spare` pixels may be read."""
    dense = x.strides[-1] == x.shape[1] and not with_adjacent_channels(x.strided)
    if spare or len(positions) - 1 in Taps.over(x, window, positions).padded or not dense:
        before, length = window.before[-1], (positions[-1] - 1) * window.stride[-1] + window.size[-1] + spare
        wide = BufferView.new(x.spec.with_shape((*x.shape[:-1], length)), channels_last(x.spec.ndim))
        whole, kept = [span(n) for n in x.shape[:-1]], span(max(-before, 0), minimum(x.shape[-1], length - before))
        copy(instructions, padding, wide, "pad")
        inside = wide.through(Slice((*whole, span(kept.start + before, kept.stop + before))))
        copy(instructions, x.through(Slice((*whole, kept))), inside, "pad")
        x, window = wide, replace(window, before=(*window.before[:-1], 0))
    return x, Taps.over(x, replace(window, size=(*window.size[:-1], 1)), positions)


def _taps(
    instructions: InstructionList, x: BufferView, window: Window, positions: Shape, groups: int
) -> tuple[BufferView, Taps, bool]:
    """The image and its taps, and whether those are joined."""
    if joins_taps(x.shape[1], window, groups):
        return *joined_taps(instructions, x, window, positions, filled(0, x.spec.dtype)), True
    return x, Taps.over(x, window, positions), False


def _suits_winograd(instructions: InstructionList, x: BufferView, window: Window, groups: int) -> bool:
    square = len(window.size) == 2 and window.size[0] == window.size[1] and window.size[0] in SIZES
    plain = square and window.stride == window.dilation == (1, 1)
    return (
        instructions.winograd and plain and compute_dtype(x.spec.dtype) == float32 and groups <= _MOST_WINOGRAD_GROUPS
    )


def _group(shape: Shape, axis: int, groups: int, group: int) -> Slice:
    size = shape[axis] // groups
    return slice_along(shape, axis, range(group * size, (group + 1) * size))


def _by_polyphase(
    instructions: InstructionList, fused: CpuFusedOps, x: BufferView, matrices: BufferView, window: Window
) -> bool:
    """A dilated convolution is a dense one on each polyphase component. Lower it so, if Winograd then pays."""
    dense, dilation = replace(window, dilation=(1,) * len(window.size)), window.dilation
    if not 1 < prod(dilation) <= _MOST_PHASES or not _suits_winograd(instructions, x, dense, matrices.shape[0]):
        return False
    smallest = tuple(minimum(n, m) // d for n, m, d in zip(fused.shape[2:], x.shape[2:], dilation, strict=True))
    if not all(smallest) or not forward_scheme(forward_problem(instructions, x, matrices, smallest)):
        return False
    for corner in product(*map(range, dilation)):
        shifts, starts = zip(*map(divmod, map(sub, corner, window.before), dilation), strict=True)
        part, image = (
            fused.through(_polyphase_slice(fused.shape, corner, dilation)),
            x.through(_polyphase_slice(x.shape, starts, dilation)),
        )
        _correlate(instructions, part, image, matrices, replace(dense, before=tuple(-shift for shift in shifts)))
    return True


def _correlate(
    instructions: InstructionList, fused: CpuFusedOps, x: BufferView, matrices: BufferView, window: Window
) -> None:
    groups, *_, channels, _ = matrices.shape
    if geometry := DepthwiseGeometry.of(instructions.target, x, window, fused.shape, groups):
        depthwise(instructions, fused, x, matrices, geometry)
        return
    if _by_polyphase(instructions, fused, x, matrices, window):
        return
    # Groups are alike, so the cost model takes all of them or none.
    if _suits_winograd(instructions, x, window, groups) and all(
        winograd(
            instructions,
            fused.through(_group(fused.shape, 1, groups, group)),
            x.through(_group(x.shape, 1, groups, group)),
            restride(matrices, *axes_of(matrices)[1:], offset=group * matrices.strides[0]),
            window.before,
        )
        for group in range(groups)
    ):
        return
    pixels, dtype = prod(fused.shape) // fused.shape[1], compute_dtype(x.spec.dtype)
    microkernel: Microkernel | None = bfloat16.for_weights(instructions.target, x, matrices, pixels)
    x = x if microkernel else as_rows(instructions, x, 1, window.taps)
    x, taps, joined = _taps(instructions, x, window, fused.shape[2:], groups)
    if microkernel:
        packed, widening = microkernel.pack(instructions, matrices, 1), None
    else:
        packed, microkernel, widening = packed_weights(instructions, matrices, dtype, pixels, 1)
    batch = GemmBatch(groups, StridedIndex((), (channels,)), StridedIndex.along(packed, [0]), in_columns=True)
    length = channels * (window.size[-1] if joined else 1)
    lower_gemm(instructions, fused, pixel_axes(x.spec.ndim), 1, x, taps, length, packed, microkernel, batch, widening)


def weight_gradient(
    instructions: InstructionList,
    primitive: ConvolutionWeightGradient,
    fused: CpuFusedOps,
    x: BufferView,
    y: BufferView,
) -> None:
    groups, window, pixels = primitive.groups, primitive.window, pixel_axes(x.spec.ndim)
    if geometry := DepthwiseGeometry.of(instructions.target, x, window, y.shape, groups):
        depthwise_gradient(instructions, fused, x, y, geometry)
        return
    if _suits_winograd(instructions, x, window, groups) and all(
        winograd_gradient(
            instructions,
            fused.through(_group(fused.shape, 0, groups, group)),
            x.through(_group(x.shape, 1, groups, group)),
            y.through(_group(y.shape, 1, groups, group)),
            window.before,
        )
        for group in range(groups)
    ):
        return
    x, taps, _ = _taps(instructions, x, window, y.shape[2:], groups)
    batch = GemmBatch(
        groups, StridedIndex((), (x.shape[1] // groups,)), StridedIndex((), (y.shape[1] // groups,)), in_columns=True
    )
    access, k_size = Access(StridedIndex.along(y, pixels), 1), y.spec.size // y.shape[1]
    lower_weight_gradient(instructions, fused, [*pixels[1:], 1], 0, x, taps, y, access, k_size, batch)
