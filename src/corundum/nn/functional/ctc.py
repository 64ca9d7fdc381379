"""The loss for sequences whose labels are not aligned with their steps, as in speech and handwriting."""

from collections.abc import Sequence
from math import inf
from typing import TypeAlias

from corundum.checks import count, require_choice
from corundum.ir.dtypes import INTEGER, compute_dtype, int64
from corundum.ir.errors import DTypeError, ShapeError
from corundum.nn.arguments import require_floating, require_tensor
from corundum.nn.functional.losses import REDUCTIONS, reduced
from corundum.ops import maximum, where
from corundum.primitives.nn.ctc import CheckAlignment, CtcLoss
from corundum.tensor import Tensor, asarray

Lengths: TypeAlias = Tensor | Sequence[int] | int


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The connectionist temporal classification loss of `[steps, batch, classes]` or `[steps, classes]`.

    `targets` are `[batch, longest]`, padded with anything, or one vector of all the labels. The mean first divides each
    loss by the length of its target. A target that cannot fit its steps costs infinity, or with `zero_infinity`
    nothing; its gradient is zero.

    A label that is the blank or names no class raises, as does a length out of range. PyTorch's gradient for
    `log_probs` is larger by `exp(log_probs)`. `log_softmax` cancels that, so the gradients of the logits agree.
    """
    require_floating("ctc_loss", log_probs)
    require_tensor("ctc_loss", targets)
    require_choice("ctc_loss", "reduction", reduction, REDUCTIONS)
    if log_probs.ndim not in (2, 3):
        raise ShapeError(f"ctc_loss takes [steps, batch, classes], with or without the batch, not {log_probs.spec}.")
    steps, batch, classes = log_probs.shape if log_probs.ndim == 3 else (len(log_probs), 1, log_probs.shape[1])
    if count("ctc_loss", "blank", blank, least=0) >= classes:
        raise ValueError(f"ctc_loss: the blank, {blank}, is out of range for {classes} classes.")
    if not targets.ndim or targets.shape[:-1] not in ((), (batch,)):
        raise ShapeError(f"ctc_loss: the targets must be [{batch}, longest] or one vector, not {targets.spec}.")
    if log_probs.ndim == 2:
        targets = targets.reshape((1, targets.size))
    checked = CheckAlignment(steps, classes, int(blank))(
        _integers("targets", targets),
        _lengths("input_lengths", input_lengths, batch, log_probs.device),
        _lengths("target_lengths", target_lengths, batch, log_probs.device),
    )
    scores = log_probs.astype(compute_dtype(log_probs.dtype)).reshape((steps, batch, classes))
    labels, lengths = checked[2 * batch :].reshape(targets.shape), checked[batch : 2 * batch]
    losses = CtcLoss(int(blank))(scores, labels, checked[:batch], lengths)
    if zero_infinity:
        losses = where(losses == inf, 0, losses)
    if reduction == "mean":
        losses = losses / maximum(lengths, 1)
    return reduced(losses.reshape(log_probs.shape[1:-1]), reduction, log_probs.dtype)


def _integers(name: str, x: Tensor) -> Tensor:
    if x.size and x.dtype not in INTEGER:
        raise DTypeError(f"ctc_loss: {name} must be integers, not {x.spec}.")
    return x.astype(int64)


def _lengths(name: str, given: Lengths, batch: int, device: str) -> Tensor:
    lengths = given if isinstance(given, Tensor) else asarray(given, device=device)
    if lengths.ndim > 1 or lengths.size != batch:
        raise ShapeError(f"ctc_loss: {name} needs one length for each of {batch} samples, not {lengths.spec}.")
    return _integers(name, lengths).reshape((batch,))
