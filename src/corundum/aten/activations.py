"""Activation functions, softmax and dropout."""

import math

from corundum import ops, random
from corundum.aten.axes import with_trailing
from corundum.aten.promotion import converted, elementwise, scaled
from corundum.aten.table import operator, refuse_if
from corundum.ir.dtypes import DType, bool_, float32, is_floating
from corundum.nn import functional as F
from corundum.tensor import Tensor

operator("relu")(lambda self: F.relu(self))
operator("selu")(lambda self: F.selu(self))
operator("silu")(lambda self: F.silu(self))
operator("mish")(lambda self: F.mish(self))
operator("hardswish")(lambda self: F.hardswish(self))
operator("hardsigmoid")(lambda self: F.hardsigmoid(self))


@operator("gelu")
def gelu(self: Tensor, *, approximate: str = "none") -> Tensor:
    return F.gelu(self, approximate)


@operator("hardtanh")
def hardtanh(self: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
    if is_floating(self.dtype) and min_val <= max_val:
        return F.hardtanh(self, min_val, max_val)
    return self.clip(converted(min_val, self.dtype, self.device), converted(max_val, self.dtype, self.device))


@operator("relu6")
def relu6(self: Tensor) -> Tensor:
    return hardtanh(self, 0, 6)


@operator("leaky_relu")
def leaky_relu(self: Tensor, negative_slope: float = 0.01) -> Tensor:
    return F.leaky_relu(self, negative_slope)


@operator("rrelu")
def rrelu(
    self: Tensor, lower: float = 0.125, upper: float = 1 / 3, training: bool = False, generator: None = None
) -> Tensor:
    refuse_if(generator is not None, "draws from a generator of PyTorch's")
    if not training:
        return F.leaky_relu(self, (lower + upper) / 2)
    return _prelu_kernel(self, random.uniform(lower, upper, self.shape, dtype=self.dtype, device=self.device))


@operator("prelu")
def prelu(self: Tensor, weight: Tensor) -> Tensor:
    return F.prelu(self, weight)


@operator("_prelu_kernel")
def _prelu_kernel(self: Tensor, weight: Tensor) -> Tensor:
    return ops.where(self > 0, self, self * weight)


@operator("elu")
def elu(self: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    def formula(x: Tensor) -> Tensor:
        negative = ops.expm1(scaled(ops.where(x > 0, 0, x), input_scale))  # The other side must not overflow.
        return scaled(ops.where(x > 0, x, scaled(negative, alpha)), scale)

    return elementwise(formula, self)


@operator("celu")
def celu(self: Tensor, alpha: float = 1.0) -> Tensor:
    return elu(self, alpha, 1, 1 / alpha)


@operator("softplus")
def softplus(self: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    return F.softplus(self, beta, threshold)


@operator("log_sigmoid")
def log_sigmoid(self: Tensor) -> Tensor:
    return F.logsigmoid(self)


@operator("threshold")
def threshold(self: Tensor, threshold: float, value: float) -> Tensor:
    limit, filling = (converted(x, self.dtype, self.device) for x in (threshold, value))
    return ops.where(self <= limit, filling, self)


@operator("hardshrink")
def hardshrink(self: Tensor, lambd: float = 0.5) -> Tensor:
    return ops.where(abs(self) <= lambd, 0, self)


@operator("softshrink")
def softshrink(self: Tensor, lambd: float = 0.5) -> Tensor:
    return self - self.clip(-lambd, lambd)


@operator("glu")
def glu(self: Tensor, dim: int = -1) -> Tensor:
    return F.glu(self, dim)


@operator("softmax.int special_softmax")
def softmax(self: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return F.softmax(self, dim, dtype=dtype)


@operator("log_softmax.int special_log_softmax")
def log_softmax(self: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return F.log_softmax(self, dim, dtype=dtype)


@operator("_softmax")
def _softmax(self: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return softmax(self, dim, float32 if half_to_float else None)


@operator("_log_softmax")
def _log_softmax(self: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return log_softmax(self, dim, float32 if half_to_float else None)


@operator("_safe_softmax")
def safe_softmax(self: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """Zeros where a whole line is masked."""
    seen = (self != -math.inf).any(dim if self.ndim else None, keepdims=True)
    return ops.where(seen, softmax(ops.where(seen, self, 0), dim, dtype), 0)


@operator("dropout", aliases=True)
def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return F.dropout(input, p, train)


def _kept(x: Tensor, p: float, axes: int) -> Tensor:
    """One draw for each element of the first `axes`."""
    return with_trailing(random.bernoulli(1 - p, x.shape[:axes], device=x.device), x.ndim)


def _dropped(x: Tensor, kept: Tensor, p: float) -> Tensor:
    return ops.where(kept, x * (1 / (1 - p)) if p < 1 else x, 0)


@operator("native_dropout")
def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return input, ops.ones_like(input, dtype=bool_)
    kept = _kept(input, p, input.ndim)
    return _dropped(input, kept, p), kept


@operator("feature_dropout", aliases=True)
def feature_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return _dropped(input, _kept(input, p, 2), p) if train and p else input


def _alpha_dropped(x: Tensor, p: float, axes: int) -> Tensor:
    """Dropped elements take the least value of `selu`, and the mean and the variance are then restored."""
    least = -1.7580993408473766
    scale = ((least**2 * p + 1) * (1 - p)) ** -0.5 if p < 1 else 0
    return (ops.where(_kept(x, p, axes), x, least) - least * p) * scale


@operator("alpha_dropout", aliases=True)
def alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return _alpha_dropped(input, p, input.ndim) if train and p else input


@operator("feature_alpha_dropout", aliases=True)
def feature_alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return _alpha_dropped(input, p, 2) if train and p else input
