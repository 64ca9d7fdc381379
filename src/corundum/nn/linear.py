"""The fully connected layer."""

from collections.abc import Sequence
from math import prod
from typing import Any

from corundum.checks import count
from corundum.ir.errors import ShapeError
from corundum.ir.spec import channels_last
from corundum.nn.arguments import Sizes, factors, lengths, require_shape, require_tensor
from corundum.nn.init import reset_weight_and_bias
from corundum.nn.module import Module
from corundum.nn.parameter import blank
from corundum.primitives.matmul import MatMul
from corundum.primitives.views import Transpose
from corundum.tensor import Tensor


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Maps `[..., *features]` to `[..., outputs]`, by a weight `[outputs, *features]`. Unequal dtypes are promoted."""
    require_tensor("linear", input)
    require_tensor("linear", weight)
    features = weight.shape[1:]
    if not features or input.shape[-len(features) :] != features:
        raise ShapeError(f"linear of {input.spec} and {weight.spec}: the input's shape must end in {list(features)}.")
    require_shape("linear", "the bias", bias, weight.shape[:1])
    x, weight = factors(input, weight)
    if len(features) > 1:
        x, weight = _merged(x, len(features)), _merged(weight, len(features))
    if x.ndim > 1:
        out = MatMul(transposed=True)(x, weight)
    else:
        out = MatMul(transposed=True)(x.reshape((1, *x.shape)), weight).reshape(weight.shape[:1])
    return out if bias is None else out + bias.astype(out.dtype)


def _merged(x: Tensor, axes: int) -> Tensor:
    """The last `axes` as one, channels innermost: a convolution leaves an image in that order, so nothing is copied."""
    channels = x.ndim - axes
    moved = Transpose((*range(channels), *range(channels + 1, x.ndim), channels))(x)
    return moved.reshape((*x.shape[:channels], prod(x.shape[channels:])))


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

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
