"""Dropout layers, which follow their module's mode and cost nothing in evaluation."""

from corundum.checks import require_fraction
from corundum.nn.functional.dropouts import (
    dropout,
    dropout1d,
    dropout2d,
    dropout3d,
    gaussian_dropout,
    require_deviation,
)
from corundum.nn.module import Module
from corundum.tensor import Tensor


class Dropout(Module):
    """In training, zeroes each element with the probability `p`, and divides the others by `1 - p`."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        require_fraction(type(self).__name__, "p", p)
        self.p, self.inplace = p, inplace

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training, self.inplace)


class Dropout1d(Dropout):
    """`Dropout` of whole channels of `[batch, channels, length]`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(Dropout):
    """`Dropout` of whole channels of `[batch, channels, height, width]`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(Dropout):
    """`Dropout` of whole channels of `[batch, channels, depth, height, width]`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout3d(input, self.p, self.training, self.inplace)


class GaussianDropout(Module):
    """In training, multiplies by normal noise around 1. `sd = sqrt(p / (1 - p))` has the variance of `Dropout(p)`."""

    def __init__(self, sd: float = 1.0) -> None:
        super().__init__()
        require_deviation("GaussianDropout", sd)
        self.sd = sd

    def forward(self, input: Tensor) -> Tensor:
        return gaussian_dropout(input, self.sd, self.training)
