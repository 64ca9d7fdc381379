"""Losses. Each is worked out in at least float32, and returned in the dtype of the prediction."""

import warnings

from corundum.checks import require_choice, require_fraction, require_not_negative
from corundum.ir.dtypes import DType, compute_dtype, is_floating
from corundum.ir.errors import DTypeError, ShapeError
from corundum.ir.spec import Shape
from corundum.nn.arguments import per_channel, require_floating, require_shape, require_tensor
from corundum.nn.functional.image_indexing import counting
from corundum.ops import exp, log, where
from corundum.primitives.nn.softmax import CrossEntropy, LogSoftmax
from corundum.primitives.shape.indexing import CheckIndices
from corundum.tensor import Tensor
from corundum.tensor.precision import loss_dtype
from corundum.tensor.replay.sites import replayed

REDUCTIONS = ("mean", "sum", "none")
DIVERGENCE_REDUCTIONS = (*REDUCTIONS, "batchmean")


@replayed
def reduced(losses: Tensor, reduction: str, dtype: DType) -> Tensor:
    total = losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()
    return total.astype(loss_dtype(dtype))


def _require_operands(
    who: str, input: Tensor, target: Tensor, reduction: str, reductions: tuple[str, ...] = REDUCTIONS
) -> None:
    require_floating(who, input)
    require_tensor(who, target)
    require_choice(who, "reduction", reduction, reductions)


@replayed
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
    _require_operands("cross_entropy", input, target, reduction)
    require_fraction("cross_entropy", "label_smoothing", label_smoothing)
    logits, weight = _by_class("cross_entropy", input, weight)
    if is_floating(target.dtype):
        if target.shape != input.shape:
            raise DTypeError(
                f"cross_entropy of {input.spec} and {target.spec}: class labels must be integers, "
                "and probabilities must have the shape of the logits."
            )
        if ignore_index >= 0:
            raise ValueError("cross_entropy: ignore_index applies to labels, and the target holds probabilities.")
        losses = _against_probabilities(logits, target, weight, label_smoothing)
        return reduced(losses.reshape(_rows(input)), reduction, input.dtype)
    labels, counted = _labels("cross_entropy", input, logits, target, ignore_index)
    shares = _shares(logits, labels, counted, weight)
    losses = CrossEntropy()(logits, labels)
    if weight is not None:
        losses = losses * shares
    if label_smoothing:
        logs = LogSoftmax(1)(logits)
        total = (logs if weight is None else logs * weight).sum(1, keepdims=True)
        losses = losses * (1 - label_smoothing) - where(counted, total, 0) * (label_smoothing / logits.shape[1])
    return _reduced_by_shares(losses, shares, reduction, input)


@replayed
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """`cross_entropy` against labels, of an input that holds the logarithms of probabilities already."""
    _require_operands("nll_loss", input, target, reduction)
    logs, weight = _by_class("nll_loss", input, weight)
    labels, counted = _labels("nll_loss", input, logs, target, ignore_index)
    shares = _shares(logs, labels, counted, weight)
    return _reduced_by_shares(_picked(-logs, logs, labels) * shares, shares, reduction, input)


def _by_class(who: str, input: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The input with a batch axis and in its working dtype, and the weights along its axis of classes."""
    scores = input.astype(compute_dtype(input.dtype)).reshape(input.shape if input.ndim > 1 else (1, *input.shape))
    if scores.ndim < 2 or not scores.shape[1]:
        raise ShapeError(f"{who}: the logits {input.spec} have no classes.")
    require_shape(who, "the class weights", weight, scores.shape[1:2])
    return scores, None if weight is None else per_channel(weight.astype(scores.dtype), scores)


def _rows(input: Tensor) -> Shape:
    return input.shape[:1] + input.shape[2:] if input.ndim > 1 else ()


def _labels(who: str, input: Tensor, scores: Tensor, target: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
    """The checked labels along the axis of classes, where an ignored one names no class, and which of them count."""
    if target.shape != (rows := _rows(input)):
        raise ShapeError(f"{who} of {input.spec} and {target.spec}: the labels need the shape {list(rows)}.")
    batch, classes, *others = scores.shape
    labels = CheckIndices(classes, labels=True, ignore=ignore_index)(target).reshape((batch, 1, *others))
    counted = labels != ignore_index
    return where(counted, labels, -1) if 0 <= ignore_index < classes else labels, counted


def _picked(values: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    return where(counting(scores, 1) == labels, values, 0).sum(1, keepdims=True)


def _shares(scores: Tensor, labels: Tensor, counted: Tensor, weight: Tensor | None) -> Tensor:
    """Each row's weight, which is also its share in the divisor of the mean."""
    return counted.astype(scores.dtype) if weight is None else _picked(weight, scores, labels)


def _reduced_by_shares(losses: Tensor, shares: Tensor, reduction: str, input: Tensor) -> Tensor:
    if reduction == "mean":
        return (losses.sum() / shares.sum()).astype(loss_dtype(input.dtype))
    return reduced(losses.reshape(_rows(input)), reduction, input.dtype)


def _against_probabilities(logits: Tensor, target: Tensor, weight: Tensor | None, smoothing: float) -> Tensor:
    target = target.astype(logits.dtype).reshape(logits.shape)
    if smoothing:
        target = target * (1 - smoothing) + smoothing / logits.shape[1]
    return -(LogSoftmax(1)(logits) * (target if weight is None else target * weight)).sum(1, keepdims=True)


def _difference(who: str, input: Tensor, target: Tensor, reduction: str) -> Tensor:
    _require_operands(who, input, target, reduction)
    difference = input.astype(compute_dtype(input.dtype)) - target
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


@replayed
def _huber(difference: Tensor, delta: float) -> Tensor:
    near = difference.clip(-delta, delta)
    return near * (difference - near * 0.5)


def require_delta(who: str, delta: float) -> None:
    if not delta > 0:
        raise ValueError(f"{who}: delta must be positive, and is {delta}.")


def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared differences up to `delta`, and straight on from there."""
    require_delta("huber_loss", delta)
    return reduced(_huber(_difference("huber_loss", input, target, reduction), delta), reduction, input.dtype)


def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """`huber_loss` with the `delta` `beta`, divided by `beta`, so that its slope ends at one."""
    require_not_negative("smooth_l1_loss", "beta", beta)
    difference = _difference("smooth_l1_loss", input, target, reduction)
    return reduced(_huber(difference, beta) / beta if beta else abs(difference), reduction, input.dtype)


@replayed
def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """`target * (log(target) - input)`, for an input of logarithms. With `log_target`, the target holds them too.

    The reduction "batchmean" gives the mean divergence of the samples, whereas "mean" also divides by the classes.
    """
    _require_operands("kl_div", input, target, reduction, DIVERGENCE_REDUCTIONS)
    logs, target = input.astype(compute_dtype(input.dtype)), target.astype(compute_dtype(input.dtype))
    losses = exp(target) * (target - logs) if log_target else target * (log(where(target == 0, 1, target)) - logs)
    if reduction == "batchmean":
        return (losses.sum() / (len(input) if input.ndim else 1)).astype(loss_dtype(input.dtype))
    return reduced(losses, reduction, input.dtype)
