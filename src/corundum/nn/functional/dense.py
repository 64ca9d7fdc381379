"""The affine map of a fully connected layer."""

from math import prod

from corundum.ir.errors import ShapeError
from corundum.nn.arguments import factors, require_shape, require_tensor
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.shape.views import Transpose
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
