"""The ready metrics. They are small sums over a batch's outputs, and are taken in NumPy on the host."""

import math
from typing import Any

import numpy as np

from corundum.checks import require_choice
from corundum.ir.dtypes import Array
from corundum.mxnet.metric.base import EvalMetric, Names, alias, check_label_shapes, pairs, register


class _Summed(EvalMetric):
    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds):
            self._add(*self._measure(label, pred))

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        """What one pair of arrays adds to the sum and to the count."""
        raise AssertionError("a subclass measures")


def _classes(labels: Array, count: int) -> Array:
    """Labels as a vector of `count` integers."""
    return check_label_shapes(labels.ravel().astype(np.int64), range(count))[0]  # type: ignore[no-any-return]


@register
@alias("acc")
class Accuracy(_Summed):
    """The share of right predictions: classes in the labels' shape, or scores with the classes along `axis`."""

    def __init__(
        self, axis: int = 1, name: str = "accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis)
        self.axis = axis

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        chosen = pred.astype(np.int64) if pred.shape == label.shape else pred.argmax(self.axis)
        return (chosen.ravel() == _classes(label, chosen.size)).sum(), chosen.size


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(_Summed):
    """The share of samples whose label is among the `top_k` classes with the highest scores."""

    def __init__(
        self, top_k: int = 1, name: str = "top_k_accuracy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(f"{name.removesuffix(f'_{top_k}')}_{top_k}", output_names, label_names, top_k=top_k)
        self.top_k = top_k

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        if pred.ndim != 2:
            raise ValueError(f"{self.name} needs scores of the shape [samples, classes], not {pred.shape}.")
        count = min(self.top_k, pred.shape[1])
        best = np.argpartition(pred, -count)[:, -count:]
        return (best == _classes(label, len(pred))[:, None]).sum(), len(pred)


@register
@alias("ce")
class CrossEntropy(_Summed):
    """The mean of `-log(p + eps)`, where `p` is the probability predicted for the label."""

    def __init__(
        self, eps: float = 1e-12, name: str = "cross-entropy", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)
        self.eps = eps

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        chosen = pred[np.arange(len(pred)), _classes(label, len(pred))]
        return -np.log(chosen.astype(float) + self.eps).sum(), len(pred)


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """`CrossEntropy` under another name."""

    def __init__(
        self, eps: float = 1e-12, name: str = "nll-loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


@register
class Perplexity(_Summed):
    """The exponential of the cross-entropy, over the labels other than `ignore_label`."""

    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, ignore_label=ignore_label, axis=axis)
        self.ignore_label, self.axis = ignore_label, axis

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        rows = np.moveaxis(pred, self.axis, -1).reshape(-1, pred.shape[self.axis])
        classes = _classes(label, len(rows))
        counted = np.flatnonzero(classes != self.ignore_label)
        return -np.log(np.maximum(rows[counted, classes[counted]].astype(float), 1e-10)).sum(), len(counted)

    def _value(self, total: Any, count: Any) -> float:
        return math.exp(total / count)


class _Distance(_Summed):
    """The mean over the batches of a measure of each one's errors. A vector counts as a column."""

    def __init__(self, name: str | None = None, output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name or type(self).__name__.lower(), output_names, label_names)

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        label, pred = (x.astype(float)[:, None] if x.ndim == 1 else x.astype(float) for x in (label, pred))
        return self._of_errors(label - pred), 1

    def _of_errors(self, errors: Array) -> Any:
        raise AssertionError("a subclass measures")


@register
class MAE(_Distance):
    """The mean absolute error."""

    def _of_errors(self, errors: Array) -> Any:
        return abs(errors).mean()


@register
class MSE(_Distance):
    """The mean squared error."""

    def _of_errors(self, errors: Array) -> Any:
        return np.square(errors).mean()


@register
class RMSE(MSE):
    """The root of each batch's mean squared error, averaged over the batches."""

    def _of_errors(self, errors: Array) -> Any:
        return math.sqrt(super()._of_errors(errors))


class _Scored(EvalMetric):
    """A score of summed statistics: with "macro" the mean of each batch's, and with "micro" that of all together."""

    def __init__(
        self, name: str | None = None, output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        require_choice(type(self).__name__, "average", average, ("macro", "micro"))
        super().__init__(name or type(self).__name__.lower(), output_names, label_names, average=average)
        self.average = average

    def update(self, labels: Any, preds: Any) -> None:
        statistics = sum(self._statistics(label, pred) for label, pred in pairs(labels, preds))
        self._add(self._score(statistics) if self.average == "macro" else statistics)

    def _value(self, total: Any, count: Any) -> float:
        return float(total / count if self.average == "macro" else self._score(total))

    def _statistics(self, label: Array, pred: Array) -> Array:
        """The counts of true negatives, false positives, false negatives and true positives."""
        classes = _classes(label, len(pred))
        if len(np.unique(classes)) > 2:
            raise ValueError(f"{self.name} is for two classes, and the labels hold more.")
        return np.bincount(2 * (classes == 1) + (pred.argmax(1) == 1), minlength=4).astype(float)

    def _score(self, statistics: Any) -> Any:
        raise AssertionError("a subclass scores")


@register
class F1(_Scored):
    """The harmonic mean of precision and recall for class 1 of two, by batch ("macro") or overall ("micro")."""

    def _score(self, statistics: Any) -> Any:
        _, false_alarms, misses, hits = statistics
        return hits and 2 * hits / (2 * hits + false_alarms + misses)


@register
class MCC(_Scored):
    """Matthews's correlation coefficient for two classes, by batch ("macro") or overall ("micro")."""

    def _score(self, statistics: Any) -> Any:
        table = statistics.reshape(2, 2)
        agreement = table[0, 0] * table[1, 1] - table[0, 1] * table[1, 0]
        return agreement and agreement / math.sqrt(table.sum(0).prod() * table.sum(1).prod())


@register
@alias("pearsonr")
class PearsonCorrelation(_Scored):
    """The correlation of labels and predictions, by batch ("macro") or overall ("micro")."""

    def __init__(
        self, name: str = "pearsonr", output_names: Names = None, label_names: Names = None, average: str = "macro"
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _statistics(self, label: Array, pred: Array) -> Array:
        check_label_shapes(label, pred, shape=True)
        rows: Array = np.array([np.ones(label.size), label.ravel(), pred.ravel()], float)
        return rows @ rows.T

    def _score(self, statistics: Any) -> Any:
        count, sums = statistics[0, 0], statistics[0, 1:]
        scatter = statistics[1:, 1:] - np.outer(sums, sums) / count
        spread = scatter[0, 0] * scatter[1, 1]
        return scatter[0, 1] / math.sqrt(spread) if spread > 0 else math.nan
