"""Lowering a convolution and its gradients to cuDNN. Weights lie as images do, with their channels last."""

from typing import TypeAlias

from corundum.backends.cuda.libraries import cudnn
from corundum.backends.cuda.runtime.launch import Steps
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import DType
from corundum.ir.spec import StridedSpec, channels_last, dense_strides
from corundum.primitives.nn.convolution import Convolution, ConvolutionWeightGradient, TransposedConvolution
from corundum.primitives.nn.window import Window

Pass: TypeAlias = Convolution | TransposedConvolution | ConvolutionWeightGradient

_OPERATIONS = {
    Convolution: cudnn.FORWARD,
    TransposedConvolution: cudnn.INPUT_GRADIENT,
    ConvolutionWeightGradient: cudnn.WEIGHT_GRADIENT,
}


def layouts(first: StridedSpec, second: StridedSpec) -> LayoutConstraints:
    order = channels_last(first.spec.ndim)
    # A float32 weight of a narrow image is put in order by the copy that narrows it.
    return LayoutConstraints((order, order if second.spec.dtype == first.spec.dtype else None), (order,))


def _operand(steps: Steps, place: BufferView, dtype: DType) -> BufferView:
    order = channels_last(place.spec.ndim)
    aligned = place.offset * dtype.itemsize % cudnn.ALIGNMENT == 0
    suits = aligned and place.spec.dtype == dtype and place.strides == dense_strides(place.shape, order)
    return place if suits else steps.converted(place, dtype, order)


def lower(steps: Steps, primitive: Pass, first: BufferView, second: BufferView, out: BufferView) -> None:
    dtype, window = out.spec.dtype, primitive.window
    operands = [_operand(steps, place, dtype) for place in (first, second)]
    shapes = tuple(place.shape for place in (*operands, out))
    if len(window.size) == 1:  # cuDNN's engines are for images, so a sequence becomes an image of one row.
        shapes = tuple((*shape[:2], 1, shape[2]) for shape in shapes)
        window = Window(
            (1, *window.size), (1, *window.stride), (1, *window.dilation), (0, *window.before), (0, *window.after)
        )
    call = cudnn.Convolve(_OPERATIONS[type(primitive)], shapes, window, dtype, steps.tf32)
    steps.call(f"cuDNN {primitive.name}", call, operands, [out], primitive.flops([first.spec, second.spec], [out.spec]))
