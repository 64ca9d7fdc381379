"""The affine map of a fully connected layer."""

from math import prod

from corundum.ir.errors import ShapeError
from corundum.nn.arguments import factors, require_shape, require_tensor
from corundum.primitives.elementwise.arithmetic import Add
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.shape.views import Reshape, Transpose
from corundum.tensor import Tensor
from corundum.tensor.replay.sites import replayed

_PRODUCT, _ADD = MatMul(transposed=True), Add()


@replayed
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Maps `[..., *features]` to `[..., outputs]`, by a weight `[outputs, *features]`. Unequal dtypes are promoted."""
    require_tensor("linear", input)
    require_tensor("linear", weight)
    shape, stored = input.shape, weight.shape
    features = stored[1:]
    if not features or shape[-len(features) :] != features:
        raise ShapeError(f"linear of {input.spec} and {weight.spec}: the input's shape must end in {list(features)}.")
    require_shape("linear", "the bias", bias, stored[:1])
    x, weight = factors(input, weight)
    if len(features) > 1:
        x, weight = _merged(x, len(features)), _merged(weight, len(features))
    if len(shape) > len(features):
        out = _PRODUCT(x, weight)
    else:
        out = Reshape(stored[:1])(_PRODUCT(Reshape((1, *x.shape))(x), weight))
    if bias is None:
        return out
    return _ADD(out, bias if bias.dtype is out.dtype else bias.astype(out.dtype))


def _merged(x: Tensor, axes: int) -> Tensor:
    """The last `axes` as one, channels innermost: a convolution leaves an image in that order, so nothing is copied."""
    channels = x.ndim - axes
    moved = Transpose((*range(channels), *range(channels + 1, x.ndim), channels))(x)
    return moved.reshape((*x.shape[:channels], prod(x.shape[channels:])))
