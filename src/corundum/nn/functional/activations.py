"""Activation functions. In a compiled step each is one pass, usually inside the kernel that makes its input."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, NamedTuple, ParamSpec

from corundum.checks import require_choice
from corundum.ir.dtypes import compute_dtype
from corundum.ir.errors import ShapeError
from corundum.ir.symbolic import is_symbolic
from corundum.nn.arguments import per_channel, promoted, require_floating, require_tensor
from corundum.ops import unstack, where
from corundum.primitives.elementwise.arithmetic import Clamp, Relu, Round
from corundum.primitives.elementwise.gelu import Gelu
from corundum.primitives.elementwise.transcendental import Exp, Expm1, Log, Log1p, Sigmoid, Sqrt, Tanh
from corundum.primitives.nn.softmax import LogSoftmax, Softmax
from corundum.primitives.operators import normalize_axis
from corundum.tensor import Tensor
from corundum.tensor.replay.sites import replayed

P = ParamSpec("P")

_SATURATED = 40.0
"""Beyond this, `1 + exp(-x)` is 1 even in float64, while `exp(x)` is still finite in float32."""


def delivered(input: Tensor, out: Tensor, inplace: bool) -> Tensor:
    """`out`, which with `inplace` also becomes the value of `input`."""
    return input.copy_(out) if inplace and out is not input else out


def _rounded_once(function: Callable[Concatenate[Tensor, P], Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """For formulas of several steps, between which a half-precision float would lose its digits or overflow."""

    @wraps(function)
    def widened(x: Tensor, /, *arguments: P.args, **keywords: P.kwargs) -> Tensor:
        require_floating(function.__name__.lstrip("_"), x)
        return function(x.astype(compute_dtype(x.dtype)), *arguments, **keywords).astype(x.dtype)

    return widened


def _times(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


@_rounded_once
def _elu(x: Tensor, alpha: float) -> Tensor:
    positive = x > 0  # The side that is not chosen must not overflow either: its gradient would be NaN.
    return where(positive, x, _times(Expm1()(where(positive, 0, x)), alpha))


@_rounded_once
def _softplus(x: Tensor, beta: float, threshold: float = _SATURATED) -> Tensor:
    if beta == 0:
        raise ValueError("softplus divides by its sharpness, which therefore cannot be 0.")
    scaled = _times(x, beta)
    straight = scaled > min(threshold, _SATURATED)
    return where(straight, x, _times(Log1p()(Exp()(where(straight, 0, scaled))), 1 / beta))


@_rounded_once
def _silu(x: Tensor, alpha: float) -> Tensor:
    return x * Sigmoid()(_times(x, alpha))


@_rounded_once
def _mish(x: Tensor) -> Tensor:
    return x * Tanh()(Log1p()(Exp()(Clamp(-math.inf, _SATURATED)(x))))


@_rounded_once
def _hardswish(x: Tensor, alpha: float, beta: float) -> Tensor:
    return x * Clamp(0, 1)(x * alpha + beta)


@_rounded_once
def _gelu_tanh(x: Tensor) -> Tensor:
    # (1 + tanh(u)) / 2 is the sigmoid of 2u, which keeps its digits below zero. The clamp keeps the cube finite.
    held, scale = Clamp(-_SATURATED, _SATURATED)(x), 2 * math.sqrt(2 / math.pi)
    return x * Sigmoid()(held * (held * held * (0.044715 * scale) + scale))


@_rounded_once
def _linear(x: Tensor, alpha: float, beta: float) -> Tensor:
    return _times(x, alpha) + beta if beta else _times(x, alpha)


@_rounded_once
def _power(x: Tensor, alpha: float, beta: float) -> Tensor:
    return _times(x**beta, alpha)


def _clip(x: Tensor, alpha: float, beta: float) -> Tensor:
    """Unlike `Clamp`, it passes the gradient at the upper bound."""
    return where(x > beta, beta, where(x <= alpha, alpha, x))


def require_ordered(who: str, low: float, high: float) -> None:
    if not low <= high:
        raise ValueError(f"{who}: the lower bound {low} must not be above the upper bound {high}.")


@replayed
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(x, 0)`."""
    require_tensor("relu", input)
    return delivered(input, Relu()(input), inplace)


@replayed
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and elsewhere `negative_slope * x`."""
    require_floating("leaky_relu", input)
    out = where(input > 0, input, input * negative_slope) if negative_slope else Relu()(input)
    return delivered(input, out, inplace)


@replayed
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learned slope: one for all, or one for each channel along axis 1."""
    require_floating("prelu", input)
    require_tensor("prelu", weight)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.shape not in ((), (1,), (channels,)):
        raise ShapeError(f"prelu: {input.spec} has {channels} channels, but the slopes are {weight.spec}.")
    x, slope = promoted(input, per_channel(weight, input) if channels > 1 else weight.reshape(()))
    return where(x > 0, x, x * slope)


@replayed
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` held within the bounds. The gradient is zero on them too."""
    require_floating("hardtanh", input)
    require_ordered("hardtanh", min_val, max_val)
    if is_symbolic((min_val, max_val)):  # Those of `Clamp` are constants.
        return delivered(input, where(input <= min_val, min_val, where(input >= max_val, max_val, input)), inplace)
    return delivered(input, Clamp(min_val, max_val)(input), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`min(max(x, 0), 6)`."""
    return hardtanh(input, 0.0, 6.0, inplace)


@replayed
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and elsewhere `alpha * (exp(x) - 1)`."""
    return delivered(input, _elu(input, alpha), inplace)


@replayed
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, and just `x` where `beta * x` is above `threshold`."""
    return _softplus(input, beta, threshold)


@replayed
def silu(input: Tensor, inplace: bool = False, *, alpha: float = 1.0) -> Tensor:
    """`x * sigmoid(alpha * x)`, also known as swish."""
    return delivered(input, _silu(input, alpha), inplace)


@replayed
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return delivered(input, _mish(input), inplace)


@replayed
def hardswish(input: Tensor, inplace: bool = False, *, alpha: float = 1 / 6, beta: float = 0.5) -> Tensor:
    """`x * clamp(alpha * x + beta, 0, 1)`."""
    return delivered(input, _hardswish(input, alpha, beta), inplace)


@replayed
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`clamp(x + 3, 0, 6) / 6`."""
    require_floating("hardsigmoid", input)
    return delivered(input, (Clamp(-3, 3)(input) + 3) / 6, inplace)


@replayed
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, with the factors that keep a mean of 0 and a variance of 1 (Klambauer et al., 2017)."""
    return delivered(input, _elu(input, 1.6732632423543772) * 1.0507009873554805, inplace)


@replayed
def logsigmoid(input: Tensor) -> Tensor:
    """The logarithm of `sigmoid`, without its underflow."""
    return _softplus(input, -1)


@replayed
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution function of `x`, or with `approximate="tanh"` the usual fit to it."""
    require_choice("gelu", "approximate", approximate, ("none", "tanh"))
    require_floating("gelu", input)
    return _gelu_tanh(input) if approximate == "tanh" else Gelu()(input)


@replayed
def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    require_floating("sigmoid", input)
    return Sigmoid()(input)


@replayed
def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    require_floating("tanh", input)
    return Tanh()(input)


def _along(primitive: type[Softmax], x: Tensor, dim: int | None, dtype: object) -> Tensor:
    require_tensor(primitive.name, x)
    if dim is None:
        dim = 0 if x.ndim in (0, 1, 3) else 1
    rows = (x if dtype is None else x.astype(dtype)).reshape(x.shape or (1,))
    return primitive(normalize_axis(dim, rows.ndim))(rows).reshape(x.shape)


@replayed
def softmax(input: Tensor, dim: int | None = None, *, dtype: object = None) -> Tensor:
    """Exponentials scaled to sum to one along `dim`. As in PyTorch, that is by default 0 for 1 or 3 axes, or else 1."""
    return _along(Softmax, input, dim, dtype)


@replayed
def log_softmax(input: Tensor, dim: int | None = None, *, dtype: object = None) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return _along(LogSoftmax, input, dim, dtype)


class _Activation(NamedTuple):
    function: Callable[..., Tensor]
    defaults: tuple[float, ...] = ()
    """Of alpha and beta, as far as the function takes them."""


_ACTIVATIONS = {
    "identity": _Activation(lambda x: x),
    "softmax": _Activation(lambda x: softmax(x, 1)),
    "relu": _Activation(leaky_relu, (0.0,)),
    "elu": _Activation(_elu, (1.0,)),
    "linear": _Activation(_linear, (1.0, 0.0)),
    "soft-relu": _Activation(_softplus, (1.0,)),
    "swish": _Activation(_silu, (1.0,)),
    "pow": _Activation(_power, (1.0, 1.0)),
    "hardswish": _Activation(_hardswish, (1 / 6, 0.5)),
    "clip": _Activation(_clip, (0.0, 1.0)),
    "clip-v2": _Activation(hardtanh, (0.0, 1.0)),
    "mish": _Activation(_mish),
    "gelu": _Activation(_gelu_tanh),
    "gelu-tanh": _Activation(_gelu_tanh),
    "gelu-erf": _Activation(gelu),
    "logistic": _Activation(sigmoid),
    "sigmoid": _Activation(sigmoid),
    "tanh": _Activation(tanh),
    "square": _Activation(lambda x: x * x),
    "abs": _Activation(abs),
    "sqrt": _Activation(Sqrt()),
    "exp": _Activation(Exp()),
    "log": _Activation(Log()),
    "round": _Activation(Round()),
}


def named_activation(who: str, kind: str, alpha: float | None, beta: float | None) -> Callable[[Tensor], Tensor]:
    """The function that `kind` names, with its parameters checked and bound."""
    # oneDNN's suffix asks for the same derivative by another route. Here each gradient rule chooses its own.
    name = kind.removesuffix("-dst-bwd") if isinstance(kind, str) else kind
    require_choice(who, "kind", name, _ACTIVATIONS)
    function, defaults = _ACTIVATIONS[name]
    for parameter, value in [("alpha", alpha), ("beta", beta)][len(defaults) :]:
        if value is not None:
            raise ValueError(f"{who}: the kind {kind!r} has no {parameter}, but was given {value}.")
    settings = [usual if value is None else value for value, usual in zip((alpha, beta), defaults, strict=False)]
    if name.startswith("clip"):
        require_ordered(who, *settings)
    return lambda x: function(x, *settings)


@replayed
def activation(input: Tensor, kind: str, alpha: float | None = None, beta: float | None = None) -> Tensor:
    """The activation that oneDNN and Deep Diamond call `kind`. `alpha` and `beta` default to its usual values."""
    require_floating("activation", input)
    return named_activation("activation", kind, alpha, beta)(input)


@replayed
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The gated linear unit: the first half along `dim`, times the sigmoid of the second."""
    require_floating("glu", input)
    axis = normalize_axis(dim, input.ndim)
    if input.shape[axis] % 2:
        raise ShapeError(f"glu of {input.spec}: axis {dim} must have an even length.")
    halves = input._wide().reshape((*input.shape[:axis], 2, input.shape[axis] // 2, *input.shape[axis + 1 :]))
    x, gate = unstack(halves, axis=axis)
    return input._like_floating(x * Sigmoid()(gate))
