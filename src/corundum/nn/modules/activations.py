"""Activation functions as layers."""

from typing import Any

from corundum.checks import count, require_choice
from corundum.nn import init
from corundum.nn.functional import activations
from corundum.nn.module import Module
from corundum.nn.parameter import blank
from corundum.tensor import Tensor


class Activation(Module):
    """Any activation, by the name that oneDNN and Deep Diamond give it: `Activation("clip", 0, 6)`.

    These kinds have parameters, whose defaults are in brackets:

    - "relu": `x` if positive, or else `alpha * x` (0)
    - "elu": `x` if positive, or else `alpha * (exp(x) - 1)` (1)
    - "linear": `alpha * x + beta` (1, 0)
    - "soft-relu": `log(1 + exp(alpha * x)) / alpha` (1)
    - "swish": `x * sigmoid(alpha * x)` (1)
    - "pow": `alpha * x ** beta` (1, 1)
    - "hardswish": `x * clip(alpha * x + beta, 0, 1)` (1/6, 1/2)
    - "clip", "clip-v2": `clip(x, alpha, beta)` (0, 1). At `beta` the gradient is 1 for "clip" and 0 for "clip-v2".

    The others are "gelu" and "gelu-tanh" (the tanh approximation), "gelu-erf", "logistic", "sigmoid", "tanh", "mish",
    "square", "abs", "sqrt", "exp", "log", "identity", "round" (halves to even) and "softmax" (over axis 1). The suffix
    "-dst-bwd" is accepted, and changes nothing.
    """

    def __init__(self, kind: str, alpha: float | None = None, beta: float | None = None) -> None:
        super().__init__()
        activations.named_activation("Activation", kind, alpha, beta)
        self.kind, self.alpha, self.beta = kind, alpha, beta

    def forward(self, input: Tensor) -> Tensor:
        return activations.activation(input, self.kind, self.alpha, self.beta)


class InPlace(Module):
    """With `inplace`, the tensor that was passed in takes the result's value too."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace


class ReLU(InPlace):
    """`max(x, 0)`."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.relu(input, self.inplace)


class ReLU6(InPlace):
    """`min(max(x, 0), 6)`."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.relu6(input, self.inplace)


class LeakyReLU(InPlace):
    """`x` where it is positive, and elsewhere `negative_slope * x`."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return activations.leaky_relu(input, self.negative_slope, self.inplace)


class PReLU(Module):
    """`LeakyReLU` with `num_parameters` learned slopes: one for all, or one for each channel along axis 1."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = count("PReLU", "num_parameters", num_parameters), init
        self.weight = blank((self.num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Give the parameters new first values."""
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return activations.prelu(input, self.weight)


class Hardtanh(InPlace):
    """`x` held between `min_val` and `max_val`."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        activations.require_ordered("Hardtanh", min_val, max_val)
        self.min_val, self.max_val = min_val, max_val

    def forward(self, input: Tensor) -> Tensor:
        return activations.hardtanh(input, self.min_val, self.max_val, self.inplace)


class ELU(InPlace):
    """`x` where it is positive, and elsewhere `alpha * (exp(x) - 1)`."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return activations.elu(input, self.alpha, self.inplace)


class Softplus(Module):
    """`log(1 + exp(beta * x)) / beta`, and just `x` where `beta * x` is above `threshold`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return activations.softplus(input, self.beta, self.threshold)


class SiLU(InPlace):
    """`x * sigmoid(alpha * x)`, also known as swish."""

    def __init__(self, inplace: bool = False, *, alpha: float = 1.0) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return activations.silu(input, self.inplace, alpha=self.alpha)


class Mish(InPlace):
    """`x * tanh(softplus(x))`."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.mish(input, self.inplace)


class Hardswish(InPlace):
    """`x * clamp(alpha * x + beta, 0, 1)`."""

    def __init__(self, inplace: bool = False, *, alpha: float = 1 / 6, beta: float = 0.5) -> None:
        super().__init__(inplace)
        self.alpha, self.beta = alpha, beta

    def forward(self, input: Tensor) -> Tensor:
        return activations.hardswish(input, self.inplace, alpha=self.alpha, beta=self.beta)


class Hardsigmoid(InPlace):
    """`clamp(x + 3, 0, 6) / 6`."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.hardsigmoid(input, self.inplace)


class SELU(InPlace):
    """`ELU`, with the factors that keep a mean of 0 and a variance of 1."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.selu(input, self.inplace)


class LogSigmoid(Module):
    """The logarithm of `Sigmoid`, without its underflow."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.logsigmoid(input)


class GELU(Module):
    """`x` times the normal distribution function of `x`, or with `approximate="tanh"` the usual fit to it."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        require_choice("GELU", "approximate", approximate, ("none", "tanh"))
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return activations.gelu(input, self.approximate)


class Sigmoid(Module):
    """`1 / (1 + exp(-x))`."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.sigmoid(input)


class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, input: Tensor) -> Tensor:
        return activations.tanh(input)


class Softmax(Module):
    """Exponentials scaled to sum to one along `dim`."""

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return activations.softmax(input, self.dim)


class LogSoftmax(Module):
    """The logarithm of `Softmax`, without its underflow."""

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return activations.log_softmax(input, self.dim)


class GLU(Module):
    """The gated linear unit: the first half along `dim`, times the sigmoid of the second."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return activations.glu(input, self.dim)
