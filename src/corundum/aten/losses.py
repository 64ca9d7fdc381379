"""Losses. A `reduction` is 0 for none, 1 for the mean and 2 for the sum."""

from functools import partial
from typing import Any

from corundum import ops
from corundum.aten.arithmetic import xlogy
from corundum.aten.promotion import elementwise, promoted
from corundum.aten.table import operator
from corundum.nn import functional as F
from corundum.nn.functional.losses import reduced
from corundum.nn.functional.margin_losses import triplet_losses
from corundum.tensor import Tensor

_REDUCTIONS = ("none", "mean", "sum")


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return reduced(losses, _REDUCTIONS[reduction], losses.dtype)


def _pair(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    x, target = ops.broadcast_arrays(*promoted(x, target)) if x.shape != target.shape else promoted(x, target)
    return x, target


@operator("cross_entropy_loss")
def cross_entropy(
    self: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    return F.cross_entropy(
        self,
        target,
        weight,
        ignore_index=ignore_index,
        reduction=_REDUCTIONS[reduction],
        label_smoothing=label_smoothing,
    )


@operator("nll_loss nll_loss2d nll_loss_nd")
def nll_loss(
    self: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = 1, ignore_index: int = -100
) -> Tensor:
    target = target.reshape(()) if self.ndim == 1 else target
    return F.nll_loss(self, target, weight, ignore_index=ignore_index, reduction=_REDUCTIONS[reduction])


@operator("nll_loss_forward nll_loss2d_forward")
def nll_loss_forward(
    self: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    shares = nll_loss(-ops.ones_like(self), target, weight, 2, ignore_index).detach()
    return nll_loss(self, target, weight, reduction, ignore_index), shares * (reduction != 0 or self.ndim == 1)


@operator("mse_loss")
def mse_loss(self: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    return F.mse_loss(*_pair(self, target), reduction=_REDUCTIONS[reduction])


@operator("l1_loss")
def l1_loss(self: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    return F.l1_loss(*_pair(self, target), reduction=_REDUCTIONS[reduction])


@operator("smooth_l1_loss")
def smooth_l1_loss(self: Tensor, target: Tensor, reduction: int = 1, beta: float = 1.0) -> Tensor:
    return F.smooth_l1_loss(*_pair(self, target), reduction=_REDUCTIONS[reduction], beta=beta)


@operator("huber_loss")
def huber_loss(self: Tensor, target: Tensor, reduction: int = 1, delta: float = 1.0) -> Tensor:
    return F.huber_loss(*_pair(self, target), _REDUCTIONS[reduction], delta)


@operator("kl_div")
def kl_div(self: Tensor, target: Tensor, reduction: int = 1, *, log_target: bool = False) -> Tensor:
    losses = elementwise(lambda x, y: ops.exp(y) * (y - x) if log_target else xlogy(y, y) - y * x, self, target)
    return _reduced(losses, reduction)


@operator("binary_cross_entropy")
def binary_cross_entropy(self: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = 1) -> Tensor:
    return F.binary_cross_entropy(self, target, weight, reduction=_REDUCTIONS[reduction])


@operator("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    self: Tensor, target: Tensor, weight: Tensor | None = None, pos_weight: Tensor | None = None, reduction: int = 1
) -> Tensor:
    return F.binary_cross_entropy_with_logits(
        self, target, weight, reduction=_REDUCTIONS[reduction], pos_weight=pos_weight
    )


@operator("soft_margin_loss")
def soft_margin_loss(self: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    return F.soft_margin_loss(self, target, reduction=_REDUCTIONS[reduction])


@operator("margin_ranking_loss")
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 1
) -> Tensor:
    return F.margin_ranking_loss(input1, input2, target, margin, reduction=_REDUCTIONS[reduction])


@operator("hinge_embedding_loss")
def hinge_embedding_loss(self: Tensor, target: Tensor, margin: float = 1.0, reduction: int = 1) -> Tensor:
    return F.hinge_embedding_loss(self, target, margin, reduction=_REDUCTIONS[reduction])


@operator("cosine_embedding_loss")
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: int = 1
) -> Tensor:
    return F.cosine_embedding_loss(input1, input2, target, margin, reduction=_REDUCTIONS[reduction])


@operator("triplet_margin_loss")
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: int = 1,
) -> Tensor:
    distance = partial(F.pairwise_distance, p=p, eps=eps)  # Unlike the function, the operator takes any margin.
    return _reduced(triplet_losses([anchor, positive, negative], distance, margin, swap), reduction)


@operator("ctc_loss.IntList ctc_loss.Tensor")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> Tensor:
    return F.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, _REDUCTIONS[reduction], zero_infinity)


@operator("multi_margin_loss")
def multi_margin_loss(
    self: Tensor, target: Tensor, p: int = 1, margin: float = 1, weight: Tensor | None = None, reduction: int = 1
) -> Tensor:
    weight = None if weight is None else weight.flatten()
    return F.multi_margin_loss(self, target, p, margin, weight, reduction=_REDUCTIONS[reduction])
