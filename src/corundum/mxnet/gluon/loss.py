"""Gluon's losses. Most give a number for each sample along `batch_axis`: the mean over the other axes.

`weight` is a factor on all of the loss, and `sample_weight`, a further input, broadcasts to the loss of each element.
"""

import math
from typing import Any

from corundum.checks import require_choice
from corundum.mxnet.gluon.block import HybridBlock
from corundum.mxnet.ndarray import NDArray

__all__ = [
    "CTCLoss",
    "CosineEmbeddingLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "L2Loss",
    "LogisticLoss",
    "Loss",
    "PoissonNLLLoss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
    "SquaredHingeLoss",
    "TripletLoss",
]

_TINY = 1e-12


# Scripts import the next two for their own losses, underscores and all.


def _apply_weighting(F: Any, loss: Any, weight: float | None = None, sample_weight: Any = None) -> Any:
    loss = loss if sample_weight is None else F.broadcast_mul(loss, sample_weight)
    return loss if weight is None else loss * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    return x.reshape(y.shape) if isinstance(x, NDArray) else F.reshape_like(x, y)


def _softplus(F: Any, x: Any) -> Any:
    return F.Activation(x, act_type="softrelu")


class Loss(HybridBlock):
    """The base of losses. A subclass defines `hybrid_forward`."""

    def __init__(self, weight: float | None, batch_axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def _settings(self) -> str:
        return f"batch_axis={self._batch_axis}, w={self._weight}"

    def _mean(self, F: Any, loss: Any, sample_weight: Any) -> Any:
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight), axis=self._batch_axis, exclude=True)


class _Elementwise(Loss):
    """A loss whose labels have as many elements as the predictions."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _formula(self, F: Any, pred: Any, label: Any) -> Any:
        raise AssertionError("a subclass has the formula")

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._mean(F, self._formula(F, pred, _reshape_like(F, label, pred)), sample_weight)


class L2Loss(_Elementwise):
    """Half the squared difference."""

    def _formula(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(label - pred) * 0.5


class L1Loss(_Elementwise):
    """The absolute difference."""

    def _formula(self, F: Any, pred: Any, label: Any) -> Any:
        return F.abs(label - pred)


class HuberLoss(_Elementwise):
    """The absolute difference less `rho / 2`, and a parabola where the difference is below `rho`."""

    def __init__(self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._rho = rho

    def _formula(self, F: Any, pred: Any, label: Any) -> Any:
        miss = F.abs(label - pred)
        return F.where(miss > self._rho, miss - self._rho / 2, F.square(miss) / (2 * self._rho))


class HingeLoss(_Elementwise):
    """`max(0, margin - pred * label)`, for labels of -1 and 1."""

    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def _formula(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * label)


class SquaredHingeLoss(HingeLoss):
    """The square of each element's `HingeLoss`."""

    def _formula(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(super()._formula(F, pred, label))


class LogisticLoss(_Elementwise):
    """Binary cross-entropy of raw scores. Labels are -1 and 1 if "signed", and 0 and 1 if "binary"."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed", **kwargs: Any
    ) -> None:
        require_choice("LogisticLoss", "label_format", label_format, ("signed", "binary"))
        super().__init__(weight, batch_axis, **kwargs)
        self._signed = label_format == "signed"

    def _formula(self, F: Any, pred: Any, label: Any) -> Any:
        return _softplus(F, pred) - pred * ((label + 1) / 2 if self._signed else label)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """Binary cross-entropy of raw scores, or with `from_sigmoid` of probabilities.

    The input `pos_weight` is a factor on the loss of positive labels.
    """

    def __init__(
        self, from_sigmoid: bool = False, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None) -> Any:
        label = _reshape_like(F, label, pred)
        if self._from_sigmoid:
            if_true, if_false = -F.log(pred + _TINY), -F.log(1 - pred + _TINY)
        else:
            if_true, if_false = _softplus(F, -pred), _softplus(F, pred)
        loss = _apply_weighting(F, if_true * label, None, pos_weight) + if_false * (1 - label)
        return self._mean(F, loss, sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """Cross-entropy of raw scores along `axis`, or with `from_logits` of log-probabilities.

    A label is a class's number, or without `sparse_label` a probability for each class.
    """

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            likelihood = F.pick(logs, label, axis=self._axis, keepdims=True)
        else:
            likelihood = F.sum(logs * _reshape_like(F, label, logs), axis=self._axis, keepdims=True)
        return self._mean(F, -likelihood, sample_weight)


SigmoidBCELoss, SoftmaxCELoss = SigmoidBinaryCrossEntropyLoss, SoftmaxCrossEntropyLoss


class KLDivLoss(Loss):
    """The divergence of log-probabilities from the labels' probabilities, summed for each sample.

    Without `from_logits` it takes raw scores along `axis`.
    """

    def __init__(
        self, from_logits: bool = True, axis: int = -1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        loss = _apply_weighting(F, label * (F.log(label + _TINY) - logs), self._weight, sample_weight)
        return F.sum(loss, axis=self._batch_axis, exclude=True)


class CTCLoss(Loss):
    """Connectionist temporal classification of raw scores. The blank is the last class, and -1 pads the labels."""

    def __init__(
        self, layout: str = "NTC", label_layout: str = "NT", weight: float | None = None, **kwargs: Any
    ) -> None:
        require_choice("CTCLoss", "layout", layout, ("NTC", "TNC"))
        require_choice("CTCLoss", "label_layout", label_layout, ("NT", "TN"))
        super().__init__(weight, label_layout.index("N"), **kwargs)
        self._layout = layout

    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        pred = pred.swapaxes(0, 1) if self._layout == "NTC" else pred
        label = label.swapaxes(0, 1) if self._batch_axis else label
        uses = {"use_data_lengths": pred_lengths is not None, "use_label_lengths": label_lengths is not None}
        loss = F.CTCLoss(pred, label, pred_lengths, label_lengths, blank_label="last", **uses)
        return _apply_weighting(F, loss, self._weight, sample_weight)


class TripletLoss(Loss):
    """By how much the squared distance to `positive`, plus `margin`, exceeds that to `negative`."""

    def __init__(self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any) -> Any:
        near, far = (F.square(_reshape_like(F, x, pred) - pred) for x in (positive, negative))
        excess = F.sum(near - far, axis=self._batch_axis, exclude=True) + self._margin
        return _apply_weighting(F, F.relu(excess), self._weight)


class PoissonNLLLoss(Loss):
    """The negative log-likelihood of counts, given rates or with `from_logits` their logarithms, as one mean of all.

    `compute_full` adds Stirling's approximation of the term that depends on the counts alone.
    """

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._compute_full = from_logits, compute_full

    def hybrid_forward(self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8) -> Any:
        target = _reshape_like(F, target, pred)
        loss = F.exp(pred) - target * pred if self._from_logits else pred - target * F.log(pred + epsilon)
        if self._compute_full:
            n = F.maximum(target, 1)
            loss = loss + (target > 1) * (n * F.log(n) - n + F.log(2 * math.pi * n) / 2)
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight))


class CosineEmbeddingLoss(Loss):
    """`1 - cosine` of two vectors where the label is 1, and `max(0, cosine - margin)` where it is -1, as a column."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None) -> Any:
        x, y, label = _reshape_like(F, input1, input2), input2, label.reshape((-1, 1))
        cosine = (F.sum(x * y, axis=-1) / F.maximum(F.norm(x, axis=-1) * F.norm(y, axis=-1), _TINY)).reshape((-1, 1))
        loss = (label == 1) * (1 - cosine) + (label == -1) * F.relu(cosine - self._margin)
        return _apply_weighting(F, loss, self._weight, sample_weight)
