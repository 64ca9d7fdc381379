"""Losses for outcomes that are either true or false."""

from numbers import Real

from corundum.checks import require_choice
from corundum.ir.dtypes import compute_dtype
from corundum.ir.errors import ShapeError
from corundum.nn.arguments import require_floating, require_shape, require_tensor
from corundum.nn.functional.losses import REDUCTIONS, reduced
from corundum.primitives.nn.binary_losses import (
    BinaryCrossEntropy,
    BinaryCrossEntropyWithLogits,
    BinaryScores,
    CheckProbabilities,
)
from corundum.tensor import Tensor
from corundum.tensor.precision import loss_dtype
from corundum.tensor.replay.sites import replayed


def bce_loss(p: Tensor, y: Tensor, /, *, alpha: float | None = None) -> Tensor:
    """`alpha * sum(y * log(p) + (1 - y) * log(1 - p))` for probabilities `p`, with no logarithm below -100.

    `alpha` defaults to `-1 / p.size`, which gives the mean loss. A `p` outside `[0, 1]` gives NaN.

    `y` may have any dtype, and a NaN in `p` gives NaN. The gradient of one term of the loss is `(p - y) / max(p * (1 -
    p), 1e-12)`, as in PyTorch. For float16 that floor is `2 ** -14`.
    """
    _require_pair("bce_loss", p, y)
    return _scaled("bce_loss", BinaryScores(loss=True, error=False)(p, y), alpha, p, sign=-1)


def bce_error(p: Tensor, y: Tensor, /, *, alpha: float | None = None) -> Tensor:
    """`alpha * sum(abs(y - p))`. `alpha` defaults to `1 / p.size`, which gives the mean error."""
    _require_pair("bce_error", p, y)
    return _scaled("bce_error", BinaryScores(loss=False, error=True)(p, y), alpha, p)


def bce_loss_and_error(
    p: Tensor, y: Tensor, /, *, alpha: float | None = None, beta: float | None = None
) -> tuple[Tensor, Tensor]:
    """`bce_loss` scaled by `alpha` and `bce_error` scaled by `beta`, from one pass over memory."""
    _require_pair(who := "bce_loss_and_error", p, y)
    loss, error = BinaryScores(loss=True, error=True).outputs(p, y)
    return _scaled(who, loss, alpha, p, sign=-1), _scaled(who, error, beta, p)


def _scaled(who: str, total: Tensor, scale: float | None, p: Tensor, sign: int = 1) -> Tensor:
    """The mean, or else `scale` times the sum that `total` is `sign` times."""
    if scale is not None and not isinstance(scale, Real):
        raise TypeError(f"{who}: a scale must be a number or None, not {scale!r:.60}.")
    return (total / p.size if scale is None else total * (float(sign) * scale)).astype(loss_dtype(p.dtype))


@replayed
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """`-weight * (target * log(input) + (1 - target) * log(1 - input))`, with no logarithm below -100.

    `input` and `target` hold probabilities, and anything outside `[0, 1]` raises. `weight` broadcasts to their shape.
    """
    _require_pair(who := "binary_cross_entropy", input, target, weight=weight)
    require_choice(who, "reduction", reduction, REDUCTIONS)
    fused = weight is None and reduction != "none"
    loss, *strays = (BinaryScores(True, False, strays=True) if fused else BinaryCrossEntropy()).outputs(input, target)
    for name, x in (("input", input), ("target", target)):
        CheckProbabilities(f"{who}: the {name}")(x.detach()._floating(), *map(Tensor.detach, strays))
    if fused:
        return _scaled(who, loss, None if reduction == "mean" else 1, input)
    return _weighted(loss, weight, reduction, input)


@replayed
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, but accurate for any logit, even an infinite one.

    `pos_weight` scales the term `target * log(sigmoid(input))`. Both weights broadcast to the shape of `input`.
    """
    _require_pair(who := "binary_cross_entropy_with_logits", input, target, weight=weight, pos_weight=pos_weight)
    require_choice(who, "reduction", reduction, REDUCTIONS)
    positive = input._constant(1, compute_dtype(input.dtype)) if pos_weight is None else pos_weight
    return _weighted(BinaryCrossEntropyWithLogits()(input, target, positive), weight, reduction, input)


def _weighted(losses: Tensor, weight: Tensor | None, reduction: str, input: Tensor) -> Tensor:
    return reduced(losses if weight is None else losses * weight, reduction, input.dtype)


def _require_pair(who: str, input: Tensor, target: Tensor, **weights: Tensor | None) -> None:
    require_floating(who, input)
    require_tensor(who, target)
    require_shape(who, "the target", target, input.shape)
    for name, weight in weights.items():
        if weight is not None:
            require_tensor(who, weight)
            lengths = zip(weight.shape[::-1], input.shape[::-1], strict=False)
            if weight.ndim > input.ndim or any(own not in (1, wanted) for own, wanted in lengths):
                raise ShapeError(f"{who}: {name} {weight.spec} does not broadcast to the input {input.spec}.")
