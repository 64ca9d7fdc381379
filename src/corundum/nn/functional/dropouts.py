"""Dropout: noise that multiplies activations in training and keeps their mean."""

from corundum import random
from corundum.checks import require_fraction
from corundum.ir.dtypes import compute_dtype
from corundum.ir.errors import ShapeError
from corundum.nn.arguments import require_floating, require_tensor
from corundum.nn.functional.activations import delivered
from corundum.ops import where
from corundum.tensor import Tensor
from corundum.tensor.replay.sites import replayed


def _dropped(who: str, input: Tensor, p: float, training: bool, inplace: bool, axes: int = 0) -> Tensor:
    """One draw decides for the whole of the last `axes`."""
    require_fraction(who, "p", p)
    if not training or p == 0:
        return input
    require_floating(who, input)
    if axes and input.ndim - axes not in (1, 2):
        raise ShapeError(f"{who} takes channels of {axes} axes, with or without the batch axis, not {input.spec}.")
    kept = random.bernoulli(1 - p, input.shape[: input.ndim - axes] + (1,) * axes, device=input.device)
    return delivered(input, _scaled_up(input, kept, p), inplace)


@replayed
def _scaled_up(input: Tensor, kept: Tensor, p: float) -> Tensor:
    return where(kept, input * (1 / (1 - p)) if p < 1 else input, 0)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with the probability `p`, and divide the others by `1 - p`."""
    return _dropped("dropout", input, p, training, inplace)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of `[batch, channels, length]`, with or without the batch axis."""
    return _dropped("dropout1d", input, p, training, inplace, 1)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of `[batch, channels, height, width]`.

    As in PyTorch, the second axis is that of the channels even where there are only two or three.
    """
    require_tensor("dropout2d", input)
    return _dropped("dropout2d", input, p, training, inplace, min(max(input.ndim - 2, 0), 2))


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of `[batch, channels, depth, height, width]`, with or without the batch axis."""
    return _dropped("dropout3d", input, p, training, inplace, 3)


def require_deviation(who: str, sd: float) -> None:
    if not 0 <= sd < float("inf"):
        raise ValueError(f"{who}: sd must be finite and not negative, and is {sd}.")


def gaussian_dropout(input: Tensor, sd: float = 1.0, training: bool = True) -> Tensor:
    """Multiply each element by a normal number with the mean 1 and the standard deviation `sd`."""
    require_deviation("gaussian_dropout", sd)
    if not training or sd == 0:
        return input
    require_floating("gaussian_dropout", input)
    return (input * random.normal(1, sd, input.shape, dtype=compute_dtype(input.dtype), device=input.device)).astype(
        input.dtype
    )
