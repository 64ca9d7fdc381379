"""Convolution, pooling and filtering."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from corundum.compiler.patterns import Op
from corundum.ir.dtypes import extremes, float64, int64
from corundum.ir.spec import Shape
from corundum.ir.symbolic import is_symbolic, provably_equal
from corundum.onnx.graph import OnnxValue
from corundum.onnx.lowering import ExportedValue, constant, emit, emit_several, pattern, rule
from corundum.onnx.rules.norms import by_channel
from corundum.onnx.rules.resizing import padded, resized
from corundum.primitives.elementwise.arithmetic import Add, Multiply
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.convolution import Convolution, TransposedConvolution
from corundum.primitives.nn.pooling import MaxPool, SumPool, SumUnpool
from corundum.primitives.nn.window import Window, window
from corundum.primitives.reductions import positions_along
from corundum.primitives.vision.filtering import Correlate, Spread
from corundum.primitives.vision.regions import RegionSum


def window_attributes(window: Window) -> dict[str, Any]:
    dilations = {"dilations": window.dilation} if max(window.dilation) > 1 else {}
    return {"kernel_shape": window.size, "strides": window.stride, "pads": window.before + window.after, **dilations}


@rule(Convolution)
def convolution(primitive: Convolution, x: ExportedValue, weight: ExportedValue, *bias: ExportedValue) -> OnnxValue:
    return emit("Conv", x, weight.astype(x.dtype), *bias, group=primitive.groups, **window_attributes(primitive.window))


@rule(TransposedConvolution)
def transposed_convolution(
    primitive: TransposedConvolution, x: ExportedValue, weight: ExportedValue, *bias: ExportedValue
) -> OnnxValue:
    window = primitive.window
    axes = zip(window.padded(primitive.image), x.shape[2:], window.span, window.stride, strict=True)
    extra = [length - (positions - 1) * stride - span for length, positions, span, stride in axes]
    most = [stride - 1 if is_symbolic(each) else each for each, stride in zip(extra, window.stride, strict=True)]
    attributes = window_attributes(window) | {"output_padding": most}
    out = emit("ConvTranspose", x, weight.astype(x.dtype), *bias, group=primitive.groups, **attributes)
    return emit("Slice", out, [0] * len(extra), primitive.image, range(2, x.ndim)) if is_symbolic(extra) else out


@pattern(Op(Add, Op(Convolution | TransposedConvolution, "x", "weight", name="filtered", single_use=True), "bias"))
def biased(filtered: ExportedValue, x: ExportedValue, weight: ExportedValue, bias: ExportedValue) -> OnnxValue | None:
    if not bias.static or (vector := by_channel(bias, filtered)) is None:
        return None
    if isinstance(filtered.primitive, Convolution):
        return convolution(filtered.primitive, x, weight, vector)
    return transposed_convolution(cast(TransposedConvolution, filtered.primitive), x, weight, vector)


def _with_narrow_padding(x: ExportedValue, window: Window, fill: float) -> tuple[ExportedValue, Window]:
    """Runtimes want less padding than the window has taps, so any wider one becomes part of the image."""
    if all(max(ends) < size for size, *ends in zip(window.size, window.before, window.after, strict=True)):
        return x, window
    none = (0,) * len(window.size)
    return padded(x, window.before, window.after, fill=fill), replace(window, before=none, after=none)


@rule(MaxPool)
def max_pool(primitive: MaxPool, x: ExportedValue) -> tuple[OnnxValue, ExportedValue]:
    spec = primitive.infer(x.spec)[1]
    x, window = _with_narrow_padding(x, primitive.window, extremes(x.dtype)[0])
    # A node of its own gives the indices, as asking for them slows a runtime down.
    flat = ExportedValue(spec.with_dtype(int64), emit_several("MaxPool", 2, x, **window_attributes(window))[1])
    argmax, taps = flat._constant(0, int64), 1
    for axis in reversed(range(len(window.size))):
        start = positions_along(flat, axis + 2) * window.stride[axis] - window.before[axis]
        argmax = argmax + (flat % x.shape[axis + 2] - start) // window.dilation[axis] * taps
        flat, taps = flat // x.shape[axis + 2], taps * window.size[axis]
    return emit("MaxPool", x, **window_attributes(window)), argmax.astype(spec.dtype)


def _average(x: ExportedValue, window: Window, *, counts_padding: bool = True) -> ExportedValue:
    spec = SumPool(window).infer(x.spec)
    x, window = _with_narrow_padding(x, window, 0)
    return ExportedValue(
        spec, emit("AveragePool", x, count_include_pad=int(counts_padding), **window_attributes(window))
    )


@rule(SumPool)
def sum_pool(primitive: SumPool, x: ExportedValue) -> ExportedValue:
    window = primitive.window
    if max(window.size + window.stride) == 1:
        return padded(x, window.before, window.after)
    return _average(x, window) * window.taps


@pattern(Op(Multiply, Op(SumPool, "x", name="sums"), "scale", name="out"))
def average_pool(
    out: ExportedValue, sums: ExportedValue, x: ExportedValue, scale: ExportedValue
) -> ExportedValue | None:
    pool = cast(SumPool, sums.primitive)
    if scale.constant is None or not provably_equal(out.shape, sums.shape) or pool.window.taps == 1:
        return None
    factors = scale.constant.astype(float64)
    if np.allclose(factors * pool.window.taps, 1, rtol=0, atol=1e-6):
        return _average(x, pool.window)
    if not is_symbolic(x.shape[2:]) and _with_narrow_padding(x, pool.window, 0)[0] is x:
        pixels = pool.reference(np.ones((1, 1, *x.shape[2:])))
        if np.allclose(factors * pixels, 1, rtol=0, atol=1e-6):
            return _average(x, pool.window, counts_padding=False)
    return _average(x, pool.window) * (scale * pool.window.taps)


@rule(SumUnpool)
def sum_unpool(primitive: SumUnpool, y: ExportedValue) -> ExportedValue:
    window, channels = primitive.window, y.shape[1]
    covered = tuple(length * size for length, size in zip(y.shape[2:], window.size, strict=True))
    touching = window.size == window.stride == window.span and not any(window.before + window.after)
    if touching and provably_equal(primitive.image, covered):
        return ExportedValue(primitive.infer(y.spec), resized(y, primitive.image, "nearest", "asymmetric"))
    ones = constant(np.ones((channels, 1, *window.size), y.dtype))
    return TransposedConvolution(window, channels, primitive.image)(y, ones)


@rule(RegionSum)
def region_sum(
    _: RegionSum, x: ExportedValue, images: ExportedValue, rows: ExportedValue, columns: ExportedValue
) -> ExportedValue:
    chosen = ExportedValue(x.spec.with_shape((*images.shape, *x.shape[1:])), emit("Gather", x, images))
    down, across = (each.astype(x.dtype).reshape((each.shape[0], 1, *each.shape[1:])) for each in (rows, columns))
    return MatMul(transposed=True)(MatMul()(down, chosen), across)


def _as_image(matrix: ExportedValue) -> ExportedValue:
    return matrix.reshape((1, 1, *matrix.shape))


def _sliding(kernel: ExportedValue, stride: Shape) -> Window:
    return replace(window(kernel.shape), stride=stride)


@rule(Correlate)
def correlate(primitive: Correlate, image: ExportedValue, kernel: ExportedValue) -> ExportedValue:
    response = Convolution(_sliding(kernel, primitive.stride), 1)(_as_image(image), _as_image(kernel))
    return response.reshape(response.shape[2:])


@rule(Spread)
def spread(primitive: Spread, response: ExportedValue, kernel: ExportedValue) -> ExportedValue:
    spreading = TransposedConvolution(_sliding(kernel, primitive.stride), 1, primitive.shape)
    return spreading(_as_image(response), _as_image(kernel)).reshape(primitive.shape)
