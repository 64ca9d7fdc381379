"""Lowering a convolution and its gradients to cuDNN. Weights and images are both channels last."""

from typing import TypeAlias

from corundum.backends.cuda.libraries import cudnn
from corundum.backends.cuda.runtime.launch import InstructionSink
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import DType
from corundum.ir.spec import StridedSpec, channels_last, dense_strides
from corundum.primitives.nn.convolution import Convolution, ConvolutionWeightGradient, TransposedConvolution
from corundum.primitives.nn.window import Window

ConvolutionPrimitive: TypeAlias = Convolution | TransposedConvolution | ConvolutionWeightGradient

_OPERATIONS = {
    Convolution: cudnn.FORWARD,
    TransposedConvolution: cudnn.INPUT_GRADIENT,
    ConvolutionWeightGradient: cudnn.WEIGHT_GRADIENT,
}


def layouts(first: StridedSpec, second: StridedSpec) -> LayoutConstraints:
    order = channels_last(first.spec.ndim)
    # The cast of a float32 weight to the image's half precision also changes its layout.
    return LayoutConstraints((order, order if second.spec.dtype == first.spec.dtype else None), (order,))


def _operand(instructions: InstructionSink, view: BufferView, dtype: DType) -> BufferView:
    order = channels_last(view.spec.ndim)
    aligned = view.offset * dtype.itemsize % cudnn.ALIGNMENT == 0
    suits = aligned and view.spec.dtype == dtype and view.strides == dense_strides(view.shape, order)
    return view if suits else instructions.converted(view, dtype, order)


def lower(
    instructions: InstructionSink,
    primitive: ConvolutionPrimitive,
    first: BufferView,
    second: BufferView,
    out: BufferView,
) -> None:
    dtype, window = out.spec.dtype, primitive.window
    operands = [_operand(instructions, view, dtype) for view in (first, second)]
    shapes = tuple(view.shape for view in (*operands, out))
    if len(window.size) == 1:  # cuDNN's engines are for images, so a sequence becomes an image of one row.
        shapes = tuple((*shape[:2], 1, shape[2]) for shape in shapes)
        window = Window(
            (1, *window.size), (1, *window.stride), (1, *window.dilation), (0, *window.before), (0, *window.after)
        )
    call = cudnn.Convolve(_OPERATIONS[type(primitive)], shapes, window, dtype, instructions.tf32)
    instructions.call(
        f"cuDNN {primitive.name}", call, operands, [out], primitive.flops([first.spec, second.spec], [out.spec])
    )
