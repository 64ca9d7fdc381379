"""Lowers a convolution of integers: to the depthwise kernel, to Winograd's, or else to an indirect GEMM."""

from corundum.backends.common.buffer_views import axes_of, ceil_divide, restride
from corundum.backends.common.strided_index import StridedIndex, Taps
from corundum.backends.cpu.kernels.convolution import lowering
from corundum.backends.cpu.kernels.convolution.depthwise import DepthwiseGeometry, depthwise
from corundum.backends.cpu.kernels.convolution.winograd.integer import integer_winograd
from corundum.backends.cpu.kernels.fusion.elementwise import copy
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.blocked import GemmBatch, lower_gemm
from corundum.backends.cpu.kernels.gemm.integer import IntegerMicrokernel, WidenedBytes, integer_microkernels
from corundum.backends.cpu.kernels.gemm.quantized import in_whole_steps
from corundum.backends.cpu.kernels.gemm.zero_points import zero_points
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.cpu.kernels.vision.pooling import pixel_axes
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.spec import StridedSpec, channels_last
from corundum.primitives.nn.convolution import Convolution
from corundum.primitives.quantization.products import QuantizedConvolution

_MOST_FLOAT_TERMS = 512  # The depthwise kernel sums in float32, which holds any sum of so many products exactly.
_STEP = IntegerMicrokernel.depth


def layouts(
    primitive: QuantizedConvolution, x: StridedSpec, _: StridedSpec, weight: StridedSpec
) -> LayoutConstraints | None:
    plain = lowering.layouts(Convolution(primitive.window, primitive.groups), x, weight)
    return plain and plain._replace(inputs=(plain.inputs[0], None, None))


def convolution(
    instructions: InstructionList,
    primitive: QuantizedConvolution,
    fused: CpuFusedOps,
    x: BufferView,
    zero: BufferView,
    weight: BufferView,
) -> None:
    window, groups, channels = primitive.window, primitive.groups, weight.shape[1]
    geometry = DepthwiseGeometry.of(instructions.target, x, window, fused.shape, groups)
    if geometry and channels < _STEP and channels * window.taps <= _MOST_FLOAT_TERMS:
        depthwise(instructions, fused, x, lowering.by_group(weight, groups), geometry, zero)
        return
    microkernels = integer_microkernels(instructions.target, weight.shape[0] // groups)
    plain = groups == 1 and (window.size, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1))
    if plain and instructions.winograd and instructions.target.is_x86 and isinstance(microkernels[0], WidenedBytes):
        matrices = restride(weight, *axes_of(lowering.by_group(weight, 1))[1:])
        if integer_winograd(instructions, fused, x, zero, matrices, window.before):
            return
    *outer, inner, filters = axes_of(lowering.by_group(weight, groups))
    if channels % _STEP and lowering.joins_taps(channels, window, groups):
        x, taps = lowering.joined_taps(instructions, x, window, fused.shape[2:], zero, ceil_divide(_STEP - 1, channels))
        lines = BufferView.new(weight.spec, channels_last(weight.spec.ndim))
        copy(instructions, weight, weight := lines, "pack")
        filters, _, *outer, (size, _) = axes_of(lines)
        outer, inner = [(1, 0), *outer], (size * channels, 1)
    else:
        x = _with_whole_steps(instructions, x, groups)
        taps = Taps.over(x, window, fused.shape[2:])
    weight = in_whole_steps(instructions, restride(weight, *outer, filters, inner), zeros=True)
    *outer, filters, (length, step) = axes_of(weight)
    packed = microkernels[0].pack(instructions, restride(weight, *outer, (length, step), filters), batch_axes=1)
    integer = zero_points(instructions, microkernels, packed, taps.window.taps * length, zero, StridedIndex((), (0,)))
    each = GemmBatch(groups, StridedIndex((), (length,)), StridedIndex.along(packed, [0]), in_columns=True)
    rows = pixel_axes(x.spec.ndim)
    lower_gemm(instructions, fused, rows, 1, x, taps, length, packed, microkernels[0], each, None, integer)


def _with_whole_steps(instructions: InstructionList, x: BufferView, groups: int) -> BufferView:
    """The image, in which each group's channels are padded to whole steps of a microkernel."""
    batch, (channels, step), *image = axes_of(x)
    grouped = restride(x, batch, *image, (groups, channels // groups * step), (channels // groups, step))
    x = in_whole_steps(instructions, grouped, zeros=False)
    batch, *image, _, (length, _) = axes_of(x)
    return restride(x, batch, (groups * length, 1), *image)
