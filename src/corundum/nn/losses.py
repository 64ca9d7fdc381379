"""Losses. Each is worked out in at least float32, and returned in the dtype of the prediction."""

import warnings

from corundum.ir.dtypes import DType, is_floating, working
from corundum.ir.errors import DTypeError, ShapeError
from corundum.nn.arguments import (
    per_channel,
    require_choice,
    require_floating,
    require_fraction,
    require_shape,
    require_tensor,
)
from corundum.nn.module import Module
from corundum.nn.pixels import counting
from corundum.ops import where
from corundum.primitives.indexing import CheckIndices
from corundum.primitives.softmax import CrossEntropy, LogSoftmax
from corundum.tensor import Tensor
from corundum.tensor.precision import loss_dtype

REDUCTIONS = ("mean", "sum", "none")


def reduced(losses: Tensor, reduction: str, dtype: DType) -> Tensor:
    total = losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()
    return total.astype(loss_dtype(dtype))


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy of the softmax of logits `[batch, classes, ...]` or `[classes]`.

    `target` has either integer labels, without the class axis, or probabilities in the shape of the logits. `weight`
    has a factor for each class. With labels, the mean divides by the total weight of those that are not ignored.
    """
    require_floating("cross_entropy", input)
    require_tensor("cross_entropy", target)
    require_choice("cross_entropy", "reduction", reduction, REDUCTIONS)
    require_fraction("cross_entropy", "label_smoothing", label_smoothing)
    logits = input.astype(working(input.dtype)).reshape(input.shape if input.ndim > 1 else (1, *input.shape))
    if logits.ndim < 2 or not logits.shape[1]:
        raise ShapeError(f"cross_entropy: the logits {input.spec} have no classes.")
    require_shape("cross_entropy", "the class weights", weight, logits.shape[1:2])
    weight = None if weight is None else per_channel(weight.astype(logits.dtype), logits)
    rows = input.shape[:1] + input.shape[2:] if input.ndim > 1 else ()
    if is_floating(target.dtype):
        if target.shape != input.shape:
            raise DTypeError(
                f"cross_entropy of {input.spec} and {target.spec}: class labels must be integers, "
                "and probabilities must have the shape of the logits."
            )
        if ignore_index >= 0:
            raise ValueError("cross_entropy: ignore_index applies to labels, and the target holds probabilities.")
        losses = _against_probabilities(logits, target, weight, label_smoothing)
        return reduced(losses.reshape(rows), reduction, input.dtype)
    if target.shape != rows:
        raise ShapeError(f"cross_entropy of {input.spec} and {target.spec}: the labels need the shape {list(rows)}.")
    losses, shares = _against_labels(logits, target, weight, ignore_index, label_smoothing)
    if reduction == "mean":
        return (losses.sum() / shares.sum()).astype(loss_dtype(input.dtype))
    return reduced(losses.reshape(rows), reduction, input.dtype)


def _against_probabilities(logits: Tensor, target: Tensor, weight: Tensor | None, smoothing: float) -> Tensor:
    target = target.astype(logits.dtype).reshape(logits.shape)
    if smoothing:
        target = target * (1 - smoothing) + smoothing / logits.shape[1]
    return -(LogSoftmax(1)(logits) * (target if weight is None else target * weight)).sum(1, keepdims=True)


def _against_labels(
    logits: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Each row's loss, and its share in the divisor of the mean."""
    batch, classes, *others = logits.shape
    labels = CheckIndices(classes, labels=True, ignore=ignore_index)(target).reshape((batch, 1, *others))
    counted = labels != ignore_index
    if 0 <= ignore_index < classes:
        labels = where(counted, labels, -1)  # The primitive passes over a label that names no class.
    losses = CrossEntropy()(logits, labels)
    if weight is None:
        shares = counted.astype(logits.dtype)
    else:
        shares = where(counting(logits, 1) == labels, weight, 0).sum(1, keepdims=True)
        losses = losses * shares
    if smoothing:
        logs = LogSoftmax(1)(logits)
        total = (logs if weight is None else logs * weight).sum(1, keepdims=True)
        losses = losses * (1 - smoothing) - where(counted, total, 0) * (smoothing / classes)
    return losses, shares


def _difference(who: str, input: Tensor, target: Tensor, reduction: str) -> Tensor:
    require_floating(who, input)
    require_tensor(who, target)
    require_choice(who, "reduction", reduction, REDUCTIONS)
    difference = input.astype(working(input.dtype)) - target
    if input.shape != target.shape:
        warnings.warn(f"{who} broadcasts {input.spec} against {target.spec}, which is rarely meant.", stacklevel=3)
    return difference


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The squared differences."""
    difference = _difference("mse_loss", input, target, reduction)
    return reduced(difference * difference, reduction, input.dtype)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The absolute differences."""
    return reduced(abs(_difference("l1_loss", input, target, reduction)), reduction, input.dtype)


class Loss(Module):
    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__()
        require_choice(type(self).__name__, "reduction", reduction, REDUCTIONS)
        self.reduction = reduction


class MSELoss(Loss):
    """The squared differences between `input` and `target`."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return mse_loss(input, target, reduction=self.reduction)


class L1Loss(Loss):
    """The absolute differences between `input` and `target`."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return l1_loss(input, target, reduction=self.reduction)


class CrossEntropyLoss(Loss):
    """The cross-entropy of logits against labels or probabilities. See `functional.cross_entropy`."""

    weight: Tensor | None

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(reduction=reduction)
        require_fraction("CrossEntropyLoss", "label_smoothing", label_smoothing)
        self.register_buffer("weight", weight)
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
