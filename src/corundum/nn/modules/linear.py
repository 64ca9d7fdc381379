"""The fully connected layer."""

from collections.abc import Iterable, Sequence
from typing import Any

from corundum.checks import count
from corundum.ir.spec import channels_last
from corundum.nn.arguments import Sizes, lengths
from corundum.nn.functional.dense import linear
from corundum.nn.init import reset_weight_and_bias
from corundum.nn.layer_weights import Use
from corundum.nn.module import Module
from corundum.nn.parameter import blank
from corundum.tensor import Tensor


class Linear(Module):
    """`x @ weight.T + bias`. With a shape as `in_features`, it takes an image without a flatten."""

    def __init__(
        self, in_features: Sizes, out_features: int, bias: bool = True, device: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__()
        features = lengths("Linear", "in_features", in_features, least=0)
        if not features:
            raise ValueError("Linear: in_features needs at least one axis.")
        self.in_features = features if isinstance(in_features, Sequence) else features[0]
        self.out_features = count("Linear", "out_features", out_features, least=0)
        self.weight = blank((self.out_features, *features), device, dtype, channels_last(1 + len(features)))
        self.bias = blank((self.out_features,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Give the parameters new first values."""
        reset_weight_and_bias(self.weight, self.bias)

    def _layer_weights(self) -> Iterable[tuple[Any, Use]]:
        return [(self.weight, Use.LINEAR)]

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
