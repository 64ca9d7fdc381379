"""Ways to fill a parameter. Each writes in place, keeps the tensor's dtype and layout, and returns the tensor."""

import math
from collections.abc import Callable
from functools import wraps
from statistics import NormalDist
from typing import Any, TypeVar, cast

import numpy as np

from corundum import random
from corundum.checks import require_choice
from corundum.ir.dtypes import compute_dtype, float64
from corundum.ir.errors import ShapeError
from corundum.nn.arguments import require_floating, require_tensor
from corundum.nn.parameter import Parameter, values_wanted
from corundum.tensor import Tensor, asarray, no_grad

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

T = TypeVar("T", bound=Tensor)
Fill = TypeVar("Fill", bound=Callable[..., Tensor])

_LINEAR = ("linear", *(f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)), "sigmoid")
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights that makes up for the variance that `nonlinearity` loses. `param` is its slope."""
    require_choice("calculate_gain", "nonlinearity", nonlinearity, (*_GAINS, "leaky_relu"))
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    return _GAINS[nonlinearity]


def _taking_a_tensor(fill: Fill) -> Fill:
    @wraps(fill)
    def checked(tensor: Any, *args: Any, **kwargs: Any) -> Tensor:
        require_tensor(fill.__name__, tensor)
        return fill(tensor, *args, **kwargs) if values_wanted.get() or not isinstance(tensor, Parameter) else tensor

    return cast(Fill, checked)


def _write(tensor: T, values: Any) -> T:
    with no_grad():
        tensor.copy_(asarray(values, device=tensor.device))
    return tensor


def _require_axes(who: str, tensor: Tensor, least: int, most: float = math.inf) -> None:
    if not least <= tensor.ndim <= most:
        raise ShapeError(f"{who} needs {'' if least == most else 'at least '}{least} axes, not {tensor.spec}.")


def _fans(who: str, tensor: Tensor) -> dict[str, int]:
    """How many inputs each output sees, and how many outputs each input reaches. An empty tensor's count as one."""
    _require_axes(who, tensor, 2)
    outputs, inputs, *window = tensor.shape
    return {"fan_in": max(inputs * math.prod(window), 1), "fan_out": max(outputs * math.prod(window), 1)}


@_taking_a_tensor
def constant_(tensor: T, val: float) -> T:
    """`val` everywhere."""
    with no_grad():
        tensor.fill_(val)
    return tensor


@_taking_a_tensor
def zeros_(tensor: T) -> T:
    """Zeros."""
    return constant_(tensor, 0)


@_taking_a_tensor
def ones_(tensor: T) -> T:
    """Ones."""
    return constant_(tensor, 1)


@_taking_a_tensor
def uniform_(tensor: T, a: float = 0.0, b: float = 1.0) -> T:
    """A uniform distribution from `a` to `b`."""
    require_floating("uniform_", tensor)
    return _write(tensor, random.uniform(a, b, tensor.shape, dtype=compute_dtype(tensor.dtype)))


@_taking_a_tensor
def normal_(tensor: T, mean: float = 0.0, std: float = 1.0) -> T:
    """A normal distribution."""
    require_floating("normal_", tensor)
    return _write(tensor, random.normal(mean, std, tensor.shape, dtype=compute_dtype(tensor.dtype)))


@_taking_a_tensor
def trunc_normal_(tensor: T, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> T:
    """A normal distribution, restricted to the values from `a` to `b`."""
    require_floating("trunc_normal_", tensor)
    if not (std > 0 and a < b):
        raise ValueError(f"trunc_normal_ needs std > 0 and a < b, not std={std}, a={a} and b={b}.")
    values = np.array(random.normal(mean, std, tensor.shape, dtype=compute_dtype(tensor.dtype)))
    outside = (values < a) | (values > b)
    # Inverting the distribution is slow, so it serves only the draws that missed. The lower tail has the digits.
    scale = -std if a > mean else std
    low, high = (math.erfc((mean - bound) / scale / math.sqrt(2)) / 2 for bound in (a, b))
    fractions = np.asarray(random.uniform(0, 1, (int(outside.sum()),), dtype=float64))
    levels = np.clip(low + (high - low) * fractions, math.ulp(0), math.nextafter(1, 0))
    values[outside] = np.clip(mean + scale * np.fromiter(map(NormalDist().inv_cdf, levels), float64), a, b)
    return _write(tensor, values)


def _xavier_deviation(who: str, tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(who, tensor).values()))


@_taking_a_tensor
def xavier_uniform_(tensor: T, gain: float = 1.0) -> T:
    """Uniform, with the variance `2 gain² / (fan_in + fan_out)` (Glorot and Bengio, 2010)."""
    bound = math.sqrt(3) * _xavier_deviation("xavier_uniform_", tensor, gain)
    return uniform_(tensor, -bound, bound)


@_taking_a_tensor
def xavier_normal_(tensor: T, gain: float = 1.0) -> T:
    """Normal, with the variance `2 gain² / (fan_in + fan_out)`."""
    return normal_(tensor, 0, _xavier_deviation("xavier_normal_", tensor, gain))


def _kaiming_deviation(who: str, tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(who, tensor)
    require_choice(who, "mode", mode, fans)
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


@_taking_a_tensor
def kaiming_uniform_(tensor: T, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> T:
    """Uniform, with the variance `gain² / fan` (He et al., 2015). `a` is the slope of a leaky rectifier."""
    bound = math.sqrt(3) * _kaiming_deviation("kaiming_uniform_", tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound)


@_taking_a_tensor
def kaiming_normal_(tensor: T, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> T:
    """Normal, with the variance `gain² / fan`."""
    return normal_(tensor, 0, _kaiming_deviation("kaiming_normal_", tensor, a, mode, nonlinearity))


@_taking_a_tensor
def orthogonal_(tensor: T, gain: float = 1) -> T:
    """`gain` times a random matrix whose rows or columns, whichever are fewer, are orthonormal. Later axes merge."""
    require_floating("orthogonal_", tensor)
    _require_axes("orthogonal_", tensor, 2)
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    q, r = np.linalg.qr(np.asarray(random.normal(0, 1, (max(rows, columns), min(rows, columns)), dtype=float64)))
    q *= np.copysign(gain, np.diagonal(r) * gain)  # QR's own choice of signs would favour some matrices.
    return _write(tensor, (q.T if rows < columns else q).reshape(tensor.shape))


@_taking_a_tensor
def eye_(tensor: T) -> T:
    """The identity matrix."""
    _require_axes("eye_", tensor, 2, 2)
    return _write(tensor, np.eye(tensor.shape[0], tensor.shape[1], dtype=bool))


@_taking_a_tensor
def dirac_(tensor: T, groups: int = 1) -> T:
    """The weights of a convolution that passes on as many channels of each group as it can, unchanged."""
    _require_axes("dirac_", tensor, 3)
    filters, channels, *window = tensor.shape
    if groups < 1 or filters % groups:
        raise ShapeError(f"dirac_: {groups} groups do not divide {filters} filters.")
    values = np.zeros(tensor.shape, bool)
    centre: Any = (..., *(length // 2 for length in window))
    values[centre] = np.tile(np.eye(filters // groups, channels, dtype=bool), (groups, 1))
    return _write(tensor, values)


def reset_weight_and_bias(weight: Tensor, bias: Tensor | None) -> None:
    """How linear layers and convolutions begin: uniform within `1 / sqrt(fan_in)` of zero."""
    bound = _fans("reset_parameters", weight)["fan_in"] ** -0.5
    uniform_(weight, -bound, bound)
    if bias is not None:
        uniform_(bias, -bound, bound)
