"""Losses over classes."""

from typing import Literal

from corundum.nn import functional as F
from corundum.onnx.reader.operators.activations import log_softmax
from corundum.onnx.reader.operators.table import operator
from corundum.tensor import Tensor

Reduction = Literal["none", "sum", "mean"]


@operator("NegativeLogLikelihoodLoss")
def nll_loss(
    logs: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Tensor:
    return F.nll_loss(logs, labels, weight, ignore_index=ignore_index, reduction=reduction)


@operator("SoftmaxCrossEntropyLoss", outputs=2)
def cross_entropy(
    x: Tensor, labels: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: Reduction = "mean"
) -> tuple[Tensor, Tensor]:
    logs = log_softmax(x, 1)
    return nll_loss(logs, labels, weight, ignore_index=ignore_index, reduction=reduction), logs
