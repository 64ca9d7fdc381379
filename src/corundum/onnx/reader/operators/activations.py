"""Activations, softmax and dropout."""

from collections.abc import Callable
from math import prod
from typing import Any, Literal

from corundum import ops, random
from corundum.aten import activations
from corundum.aten.promotion import converted, elementwise, widened
from corundum.ir.dtypes import bool_
from corundum.nn import functional as F
from corundum.nn.functional.image_indexing import counting
from corundum.onnx.reader.operators.elementwise import unary
from corundum.onnx.reader.operators.table import Ints, operator
from corundum.primitives.operators import normalize_axis
from corundum.tensor import Tensor

unary("Relu", F.relu)
unary("Sigmoid", F.sigmoid)
unary("Mish", F.mish)
unary("Softplus", F.softplus)
unary("HardSwish", F.hardswish)
unary("Softsign", lambda x: elementwise(lambda x: x / (abs(x) + 1), x))


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return ops.where(x > 0, x, x * slope)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return activations.elu(x, alpha, gamma)


@operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return activations.celu(x, alpha)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.where(x > alpha, x, 0)


@operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return converted(ops.where(x < -lambd, x + bias, ops.where(x > lambd, x - bias, 0)), x.dtype)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return elementwise(lambda x: F.hardtanh(x * alpha + beta, 0, 1), x)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return F.gelu(x, approximate)


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.silu(x, alpha=alpha)


@operator("GeGLU")
def geglu(gate: Tensor, x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return F.gelu(gate, approximate) * x


@operator("SwiGLU")
def swiglu(gate: Tensor, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.silu(gate, alpha=alpha) * x


def log_softmax(x: Tensor, axis: int | tuple[int, ...]) -> Tensor:
    """By `log1p`, as ONNX asks that the logarithm of a probability near one keep its digits."""
    if not x.size:
        return x
    shifted = widened(x) - widened(x).max(axis, keepdims=True).detach()
    is_top = shifted == 0
    others = (ops.exp(shifted) - is_top).sum(axis, keepdims=True)
    ties = converted(is_top, shifted.dtype).sum(axis, keepdims=True) - 1
    return converted(shifted - ops.log1p(others + ties), x.dtype)


@operator("corundum.LogSoftmax")
def log_softmax_over(x: Tensor, axes: Ints = ()) -> Tensor:
    """No file has this one: `rewriting.py` makes it."""
    return log_softmax(x, tuple({normalize_axis(axis, x.ndim) for axis in axes or range(x.ndim)}))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return converted(counting(x, axis) == x.argmax(axis, keepdims=True), x.dtype)


def _enter(name: str, along: Callable[[Tensor, int], Tensor]) -> None:
    @operator(name, 13)
    def along_an_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return along(x, normalize_axis(axis, x.ndim))

    @operator(name)
    def from_an_axis_on(x: Tensor, *, axis: int = 1) -> Tensor:
        if (axis := normalize_axis(axis, x.ndim)) == x.ndim - 1:
            return along(x, axis)
        return along(x.reshape(*x.shape[:axis], prod(x.shape[axis:])), axis).reshape(x.shape)


_enter("Softmax", F.softmax)
_enter("LogSoftmax", log_softmax)
_enter("Hardmax", _hardmax)


@operator("Dropout", outputs=2, varies=True, lacks=lambda given: "seed" in given and "training" in given and "a seed")
def dropout(x: Tensor, ratio: float = 0.5, training: bool = False, *, seed: int = 0, outputs: int) -> Any:
    if not (training and ratio):
        return [x, ops.ones(x.shape, dtype=bool_, device=x.device)] if outputs > 1 else [x]
    kept = random.bernoulli(1 - ratio, x.shape, device=x.device)
    return ops.where(kept, x * (1 / (1 - ratio)), 0), kept
