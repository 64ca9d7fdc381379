"""Activation functions, and the softmax family."""

from collections.abc import Callable, Mapping
from math import inf
from typing import Literal

from corundum import ops, random
from corundum.ir.dtypes import as_dtype, compute_dtype, int64, promote
from corundum.ir.spec import Shape
from corundum.mxnet.base import require
from corundum.mxnet.operators.common import FloatName
from corundum.mxnet.operators.unary import softsign
from corundum.mxnet.registry import Attributes, operator
from corundum.nn import functional as F
from corundum.nn.functional.image_indexing import counting
from corundum.primitives.operators import normalize_axis
from corundum.tensor import Tensor

_CURVES: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "sigmoid": F.sigmoid,
    "softrelu": F.softplus,
    "softsign": softsign,
    "tanh": F.tanh,
}


@operator("Activation")
def activation(data: Tensor, *, act_type: Literal["relu", "sigmoid", "softrelu", "softsign", "tanh"]) -> Tensor:
    """An activation function. "softrelu" is `log(1 + exp(x))`, and "softsign" is `x / (1 + |x|)`."""
    return _CURVES[act_type](data)


@operator("LeakyReLU", uses=lambda a: {"gamma": a.act_type == "prelu"}, shapes=lambda data, a: {"gamma": data[1:2]})
def leaky_relu(
    data: Tensor,
    gamma: Tensor | None = None,
    *,
    act_type: Literal["elu", "gelu", "leaky", "prelu", "rrelu", "selu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
    training: bool,
) -> Tensor:
    """An activation that lets something through below zero. `slope` is that of "leaky", and the alpha of "elu".

    "prelu" learns `gamma`, a slope for each channel. "rrelu" draws its slopes between the bounds in training, and
    otherwise takes their middle.
    """
    if gamma is not None:
        if gamma.ndim == 1 and data.ndim > 1:
            return F.prelu(data, gamma)
        slopes = gamma.reshape(*gamma.shape, *(1,) * (data.ndim - gamma.ndim))
        return ops.where(data > 0, data, data * ops.broadcast_to(slopes, data.shape))
    if act_type == "rrelu" and training:
        slopes = random.uniform(lower_bound, upper_bound, data.shape, dtype=data.dtype).to(data.device)
        return ops.where(data > 0, data, data * slopes)
    if act_type == "gelu":
        return F.gelu(data)
    if act_type == "selu":
        return F.selu(data)
    if act_type == "elu":
        return F.elu(data, slope)
    return F.leaky_relu(data, slope if act_type == "leaky" else (lower_bound + upper_bound) / 2)


def _softmax(
    function: Callable[[Tensor, int], Tensor], data: Tensor, axis: int, temperature: float | None, dtype: str | None
) -> Tensor:
    result = data.dtype if dtype is None else as_dtype(dtype)
    scores = data.astype(promote(data.dtype, result))
    if temperature not in (None, 1):
        scores = scores.astype(compute_dtype(scores.dtype)) / temperature
    return function(scores, normalize_axis(axis, data.ndim)).astype(result)


def _length_shape(data: Shape, attributes: Attributes) -> Mapping[str, Shape]:
    axis = normalize_axis(attributes.axis, len(data))
    return {"length": data[:axis] + data[axis + 1 :] or (1,)}


@operator("softmax", uses=lambda a: {"length": bool(a.use_length)}, shapes=_length_shape, mixed_dtypes=True)
def softmax(
    data: Tensor,
    length: Tensor | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: FloatName | None = None,
    use_length: bool | None = False,
) -> Tensor:
    """`exp(data / temperature)`, scaled to sum to one along `axis`. From its `length` on, a row gives zeros."""
    if length is None:
        return _softmax(F.softmax, data, axis, temperature, dtype)
    axis = normalize_axis(axis, data.ndim)
    before, after = data.shape[:axis], data.shape[axis + 1 :]
    require(length.shape == (before + after or (1,)), "length must have the shape of the data without that axis.")
    positions, lengths = counting(data, axis), length.detach().astype(int64).reshape(*before, 1, *after)
    # An empty row keeps its first score, or it would give NaN.
    scores = ops.where(positions < ops.maximum(lengths, 1), data, -inf)
    return ops.where(positions < lengths, _softmax(F.softmax, scores, axis, temperature, dtype), 0)


@operator("log_softmax")
def log_softmax(
    data: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: FloatName | None = None,
    use_length: bool | None = False,
) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    require(not use_length, "only softmax takes lengths.")
    return _softmax(F.log_softmax, data, axis, temperature, dtype)


@operator("softmin")
def softmin(
    data: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: FloatName | None = None,
    use_length: bool | None = False,
) -> Tensor:
    """`softmax(-data)`."""
    require(not use_length, "only softmax takes lengths.")
    return _softmax(F.softmax, -data, axis, temperature, dtype)


@operator("SoftmaxActivation")
def softmax_activation(data: Tensor, *, mode: Literal["channel", "instance"] = "instance") -> Tensor:
    """The softmax along the last axis, or for "channel" along axis 1."""
    return F.softmax(data, 1 if mode == "channel" else -1)
