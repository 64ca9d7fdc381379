"""Activation functions by Darknet's names."""

from collections.abc import Callable

from corundum.nn import Module, functional
from corundum.ops import where
from corundum.tensor import Tensor

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "logistic": functional.sigmoid,
    "loggy": lambda x: functional.tanh(x * 0.5),
    "tanh": functional.tanh,
    "hardtan": functional.hardtanh,
    "relu": functional.relu,
    "relu6": functional.relu6,
    "leaky": lambda x: functional.leaky_relu(x, 0.1),
    "relie": lambda x: functional.leaky_relu(x, 0.01),
    "ramp": lambda x: functional.relu(x) + x * 0.1,
    "elu": functional.elu,
    "selu": lambda x: functional.elu(x, 1.6732) * 1.0507,
    "gelu": lambda x: functional.gelu(x, "tanh"),
    "swish": functional.silu,
    "mish": functional.mish,
    "hard_mish": lambda x: x * functional.hardtanh(x * 0.5 + 1, 0, 1),
    "lhtan": lambda x: x * 0.001 + functional.hardtanh(x, 0, 1) * 0.999,
    "plse": lambda x: where(x < -4, (x + 4) * 0.01, where(x > 4, (x - 4) * 0.01 + 1, x * 0.125 + 0.5)),
}


class NamedActivation(Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.name](x)
