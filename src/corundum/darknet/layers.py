"""The layers that work on a batch of images or of vectors. A vector counts as an image of one pixel."""

from math import prod, sqrt
from typing import Any, NamedTuple

from corundum import nn
from corundum.darknet.activations import NamedActivation
from corundum.ir.dtypes import compute_dtype
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape
from corundum.ir.symbolic import is_symbolic
from corundum.nn import functional, init
from corundum.nn.modules.normalization import BatchNorm
from corundum.ops import concat, permute_dims
from corundum.tensor import Tensor

MOMENTUM = 0.01
"""How far running statistics move toward each batch's."""


class WeightsBlock(NamedTuple):
    """A run of floats in a weights file: some rows of a tensor."""

    tensor: Tensor
    rows: slice = slice(None)
    matrix: bool = False
    """The oldest files store such a block transposed."""


class WeightedLayer(nn.Module):
    """A layer that has a part of the weights file."""

    def blocks(self) -> list[WeightsBlock]:
        """In the file's order."""
        raise NotImplementedError


def initialize(weight: Tensor, bias: Tensor | None) -> None:
    bound = sqrt(2 / prod(weight.shape[1:]))
    init.uniform_(weight, -bound, bound)
    if bias is not None:
        init.zeros_(bias)


class UnbiasedBatchNorm(BatchNorm):
    """In training it divides by the unbiased variance."""

    _ranks = (2, 4)

    def forward(self, x: Tensor) -> Tensor:
        values = x.size // x.shape[1]
        if not self.training or values < 2:
            return super().forward(x)
        assert self.weight is not None
        # batch_norm divides by the biased variance. Its epsilon and its scale make up for that.
        bessel, running = values / (values - 1), (self.running_mean, self.running_var)
        if is_symbolic(bessel):
            return self._scaled_first(x, bessel)
        weight, eps = self.weight / sqrt(bessel), self.eps / bessel
        return functional.batch_norm(x, *running, weight, self.bias, True, MOMENTUM, eps)

    def _scaled_first(self, x: Tensor, bessel: float) -> Tensor:
        """For a symbolic count. Epsilon is a constant, so the input and the statistics are scaled instead."""
        assert self.weight is not None
        root, kept = bessel**0.5, (self.running_mean, self.running_var)
        pairs = [(each, factor) for each, factor in zip(kept, (root, bessel), strict=True) if each is not None]
        mean, variance = (each * factor for each, factor in pairs)
        wide = x.astype(compute_dtype(x.dtype)) * root
        out = functional.batch_norm(wide, mean, variance, self.weight / root, self.bias, True, MOMENTUM, self.eps)
        for (each, factor), moved in zip(pairs, (mean, variance), strict=True):
            each.copy_(moved / factor)
        return out.astype(x.dtype)


class AffineLayer(WeightedLayer):
    """A convolution or a dense layer, then a bias or a batch norm, then an activation."""

    def __init__(self, product: nn.Conv2d | nn.Linear, activation: str) -> None:
        super().__init__()
        initialize(product.weight, product.bias)
        self.product = product
        self.norm = UnbiasedBatchNorm(product.weight.shape[0], momentum=MOMENTUM) if product.bias is None else None
        self.activation = NamedActivation(activation)

    def forward(self, x: Tensor) -> Tensor:
        x = self.product(x)
        out: Tensor = self.activation(x if self.norm is None else self.norm(x))
        return out

    def blocks(self) -> list[WeightsBlock]:
        norm, weight = self.norm, self.product.weight
        vectors = (norm.bias, norm.weight, norm.running_mean, norm.running_var) if norm else (self.product.bias,)
        bias, *statistics = (WeightsBlock(vector) for vector in vectors if vector is not None)
        if isinstance(self.product, nn.Linear):
            return [bias, WeightsBlock(weight, matrix=True), *statistics]
        return [bias, *statistics, WeightsBlock(weight)]


class Convolutional(AffineLayer):
    def __init__(self, channels: int, filters: int, batch_norm: bool, activation: str, **window: Any) -> None:
        super().__init__(nn.Conv2d(channels, filters, bias=not batch_norm, **window), activation)


class Connected(AffineLayer):
    def __init__(self, features: Shape, outputs: int, batch_norm: bool, activation: str) -> None:
        super().__init__(nn.Linear(features, outputs, bias=not batch_norm), activation)


class GroupedSoftmax(nn.Module):
    def __init__(self, groups: int, temperature: float) -> None:
        super().__init__()
        self.groups, self.temperature = groups, temperature

    def forward(self, x: Tensor) -> Tensor:
        batch, values = x.shape[0], prod(x.shape[1:])
        rows = x.reshape((batch * self.groups, values // self.groups))
        rows = rows if self.temperature == 1 else rows / self.temperature
        return functional.softmax(rows, 1).reshape((batch, values))


class Route(nn.Module):
    """Takes one of `groups` parts of each input's channels, and joins those."""

    def __init__(self, groups: int, group_id: int) -> None:
        super().__init__()
        self.groups, self.group_id = groups, group_id

    def forward(self, *inputs: Tensor) -> Tensor:
        parts = [self._part(x) for x in inputs] if self.groups > 1 else inputs
        return concat(parts, axis=1) if len(parts) > 1 else parts[0]

    def _part(self, x: Tensor) -> Tensor:
        channels = x.shape[1] // self.groups
        return x[:, self.group_id * channels : (self.group_id + 1) * channels]


class Shortcut(nn.Module):
    """`alpha * x + beta * other` on the leading channels that both have. A larger image gives every n-th pixel."""

    def __init__(self, alpha: float, beta: float, activation: str) -> None:
        super().__init__()
        self.alpha, self.beta, self.activation = alpha, beta, NamedActivation(activation)

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        for other in others:
            x = self._added(x, other)
        out: Tensor = self.activation(x)
        return out

    def _added(self, x: Tensor, other: Tensor) -> Tensor:
        if other.shape[1] < x.shape[1]:
            return concat([self._added(x[:, : other.shape[1]], other), x[:, other.shape[1] :]], axis=1)
        if other.shape != x.shape:
            channels, height, width = x.shape[1:]
            step = max(other.shape[3] // width, 1)
            other = other[:, :channels, : height * step : step, : width * step : step]
        return (x if self.alpha == 1 else x * self.alpha) + (other if self.beta == 1 else other * self.beta)


class Scale(nn.Module):
    """`[scale_channels]` and `[sam]`: an earlier layer's output, times factors that broadcast to it."""

    def __init__(self, activation: str) -> None:
        super().__init__()
        self.activation = NamedActivation(activation)

    def forward(self, factors: Tensor, x: Tensor) -> Tensor:
        out: Tensor = self.activation(x * factors)
        return out


class ScaledUpsample(nn.Module):
    def __init__(self, stride: int, scale: float) -> None:
        super().__init__()
        self.stride, self.scale = stride, scale

    def forward(self, x: Tensor) -> Tensor:
        out = functional.interpolate(x, (x.shape[2] * self.stride, x.shape[3] * self.stride))
        return out if self.scale == 1 else out * self.scale


class Reorg(nn.Module):
    """Space to depth. `scrambled` is `[reorg]`, which first reads its input as fewer and larger channels."""

    def __init__(self, stride: int, scrambled: bool) -> None:
        super().__init__()
        self.stride, self.scrambled = stride, scrambled

    def forward(self, x: Tensor) -> Tensor:
        (batch, channels, height, width), stride = x.shape, self.stride
        if height % stride or width % stride:
            raise ShapeError(f"the stride must divide the height and the width of {x.spec}.")
        rows, columns = height // stride, width // stride
        planes = (channels // stride**2, height, width) if self.scrambled else (channels, rows, columns)
        cells = x.reshape((batch, planes[0], planes[1], stride, planes[2], stride))
        return permute_dims(cells, (0, 3, 5, 1, 2, 4)).reshape((batch, channels * stride**2, rows, columns))


class Crop(nn.Module):
    """The middle of the image. With `adjust`, values between 0 and 1 come to lie between -1 and 1."""

    def __init__(self, height: int, width: int, adjust: bool) -> None:
        super().__init__()
        self.height, self.width, self.adjust = height, width, adjust

    def forward(self, x: Tensor) -> Tensor:
        top, left = (x.shape[2] - self.height) // 2, (x.shape[3] - self.width) // 2
        if top < 0 or left < 0:
            raise ShapeError(f"{x.spec} is smaller than the crop.")
        middle = x[:, :, top : top + self.height, left : left + self.width]
        return middle * 2 - 1 if self.adjust else middle
