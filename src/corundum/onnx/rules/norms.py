"""Batch, layer, instance, group and local response norms."""

from math import prod

from corundum.compiler.patterns import Op
from corundum.ir.dtypes import compute_dtype, float32
from corundum.ir.symbolic import provably_equal
from corundum.onnx.graph import OnnxValue
from corundum.onnx.lowering import ExportedValue, emit, pattern, reshaped, rule
from corundum.onnx.rules.reductions import mean_along
from corundum.primitives.elementwise.arithmetic import Add, Multiply
from corundum.primitives.elementwise.transcendental import Power
from corundum.primitives.nn.normalization import Normalize, Standardize
from corundum.primitives.nn.pooling import SumPool
from corundum.primitives.nn.window import window
from corundum.primitives.shape.views import Transpose


def by_channel(parameter: ExportedValue, x: ExportedValue) -> ExportedValue | None:
    """A parameter that broadcasts to `x` as a vector along axis 1, if it changes along no other."""
    shape = (1,) * (x.ndim - parameter.ndim) + parameter.shape
    if not 2 <= x.ndim == len(shape) or not provably_equal(prod(shape), shape[1]):
        return None
    if not (provably_equal(shape[1], 1) or provably_equal(shape[1], x.shape[1])):
        return None
    return parameter.reshape(shape[1:2]).broadcast(x.shape[1:2])


@rule(Standardize)
def standardize(
    primitive: Standardize,
    x: ExportedValue,
    mean: ExportedValue,
    variance: ExportedValue,
    weight: ExportedValue,
    bias: ExportedValue,
) -> ExportedValue | None:
    vectors = [by_channel(parameter, x) for parameter in (weight, bias, mean, variance)]
    if any(vector is None for vector in vectors):
        return None
    return x.astype(weight.dtype).emit_like("BatchNormalization", *vectors, epsilon=primitive.epsilon).astype(x.dtype)


@rule(Normalize)
def normalize(
    primitive: Normalize, x: ExportedValue, weight: ExportedValue, bias: ExportedValue
) -> tuple[ExportedValue, ExportedValue, ExportedValue]:
    wide = x.astype(compute_dtype(x.dtype))

    def average(values: ExportedValue) -> ExportedValue:
        means = mean_along(values, primitive.axes)
        if primitive.group == 1:
            return means
        groups = means.reshape((means.shape[0], means.shape[1] // primitive.group, primitive.group, *means.shape[2:]))
        return mean_along(groups, (2,)).broadcast(groups.shape).reshape(means.shape)

    mean = average(wide)
    centred = wide - mean
    variance = average(centred * centred)
    out = _layer_norm(primitive, wide, weight, bias)
    out = _instance_norm(primitive, wide, weight, bias) if out is None else out
    out = centred * Standardize(primitive.epsilon).scale(variance) * weight + bias if out is None else out
    return out.astype(x.dtype), mean, variance


def _layer_norm(
    primitive: Normalize, x: ExportedValue, weight: ExportedValue, bias: ExportedValue
) -> ExportedValue | None:
    first = x.ndim - len(primitive.axes)
    trailing = primitive.group == 1 and first < x.ndim and primitive.axes == tuple(range(first, x.ndim))
    if not trailing or max(weight.ndim, bias.ndim) > len(primitive.axes):
        return None
    affine = (parameter.broadcast(x.shape[first:]) for parameter in (weight, bias))
    return x.emit_like("LayerNormalization", *affine, axis=first, epsilon=primitive.epsilon)


def _instance_norm(
    primitive: Normalize, x: ExportedValue, weight: ExportedValue, bias: ExportedValue
) -> ExportedValue | None:
    """A group norm is the instance norm of each group's channels laid end to end."""
    if primitive.axes != tuple(range(2, x.ndim)) or x.ndim < 3 or x.dtype != float32:
        return None
    vectors = [by_channel(parameter, x) for parameter in (weight, bias)]
    if primitive.group == 1 and all(vector is not None for vector in vectors):
        return x.emit_like("InstanceNormalization", *vectors, epsilon=primitive.epsilon)
    groups = x.reshape((x.shape[0], x.shape[1] // primitive.group, primitive.group * prod(x.shape[2:])))
    neutral = (x._constant(number, x.dtype).broadcast(groups.shape[1:2]) for number in (1, 0))
    return (
        groups.emit_like("InstanceNormalization", *neutral, epsilon=primitive.epsilon).reshape(x.shape) * weight + bias
    )


_SWAP = Transpose((0, 2, 1))
_WINDOW_SUMS = reshaped(Op(_SWAP, Op(SumPool, Op(_SWAP, reshaped(Op(Multiply, "x", "x"))), name="pooled")))


@pattern(Op(Multiply, "x", Op(Power, Op(Add, Op(Multiply, _WINDOW_SUMS, "scale"), "offset"), "exponent")))
def local_response_norm(
    x: ExportedValue, pooled: ExportedValue, scale: ExportedValue, offset: ExportedValue, exponent: ExportedValue
) -> OnnxValue | None:
    pool, squares = pooled.primitive, pooled.operands[0].operands[0]
    assert isinstance(pool, SumPool)
    size = pool.window.taps
    centred = size % 2 == 1 and pool.window == window((size,), before=size // 2, after=size // 2)
    if not (centred and x.ndim == 4 and x.dtype == float32 and provably_equal(squares.shape[:2], x.shape[:2])):
        return None
    if not (scale.number and offset.number and exponent.number) or scale.number < 0 or exponent.number > 0:
        return None
    return emit("LRN", x, size=size, alpha=scale.number * size, beta=-exponent.number, bias=offset.number)
