"""Validation metrics, accumulated over batches and ranks."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from corundum.data import Preprocessing, Quantities
from corundum.ir.dtypes import Array, float64
from corundum.training.ranks import Ranks
from corundum.training.steps import EvalOutput

Metrics = dict[str, Any]
"""Numbers, strings and lists by name, as JSON holds them."""

MAX_CLASSES = 256
"""Of those that are reported one by one. A confusion matrix grows with the square."""


class MetricAccumulator:
    """Sums over batches, which ranks can add together."""

    def __init__(self, preprocessing: Preprocessing | None) -> None:
        self._preprocessing = preprocessing
        self._sums: defaultdict[str, Any] = defaultdict(int)

    def add(self, output: EvalOutput, count: int) -> None:
        """Take in the first `count` samples of a batch."""
        self._sums["loss"] += np.array([float(output.loss) * count if count else 0.0, count])
        if output.predicted is None:
            return
        predicted, true = np.asarray(output.predicted), np.asarray(output.true)
        if output.classes:
            self._add_labels(predicted[:count], true[:count], output.classes)
        else:
            errors = (self._restored(predicted) - self._restored(true))[:count]
            self._sums["errors"] += np.array([np.abs(errors).sum(), np.square(errors).sum(), errors.size])

    def _add_labels(self, predicted: Array, true: Array, classes: int) -> None:
        counted = (true >= 0) & (true < classes)  # A loss ignores the others.
        predicted, true = predicted[counted], true[counted]
        self._sums["labels"] += np.stack(
            [np.bincount(labels, minlength=classes) for labels in (true[predicted == true], predicted, true)]
        )
        if classes <= MAX_CLASSES and not self._is_text:
            pairs = np.bincount(true * classes + predicted, minlength=classes**2)
            self._sums["confusion"] += pairs.reshape(classes, classes)

    def _restored(self, values: Array) -> Array:
        target = self._preprocessing and self._preprocessing.target
        return target.restore(values) if isinstance(target, Quantities) else values.astype(float64)

    @property
    def _is_text(self) -> bool:
        return self._preprocessing is not None and self._preprocessing.task == "text"

    def metrics(self, ranks: Ranks) -> Metrics:
        sums = {name: ranks.sum(values) for name, values in self._sums.items()}
        metrics: Metrics = {"loss": float(_ratio(*sums["loss"]))}
        if "errors" in sums:
            absolute, squared, count = sums["errors"].tolist()
            metrics |= {"mean_absolute_error": absolute / count, "root_mean_squared_error": math.sqrt(squared / count)}
        if "labels" in sums:
            correct, predicted, true = sums["labels"]
            metrics["accuracy"] = float(_ratio(correct.sum(), true.sum()))
            if self._is_text:
                return metrics | {"bits_per_character": metrics["loss"] / math.log(2)}
            scores = {
                "precision": _ratio(correct, predicted),
                "recall": _ratio(correct, true),
                "f1": _ratio(2 * correct, predicted + true),
            }
            present = predicted + true > 0
            metrics |= {name: float(_ratio(values[present].sum(), present.sum())) for name, values in scores.items()}
            if "confusion" in sums:
                metrics |= {
                    "classes": self._by_class(scores | {"count": true}),
                    "confusion": sums["confusion"].tolist(),
                }
        return metrics

    def _by_class(self, columns: dict[str, Array]) -> list[Metrics]:
        names = self._preprocessing.classes if self._preprocessing else ()
        return [
            {"name": names[number] if number < len(names) else str(number)}
            | {key: column[number].item() for key, column in columns.items()}
            for number in range(len(columns["count"]))
        ]


def _ratio(part: Array, whole: Array) -> Array:
    """Zero where the whole, a count, is zero."""
    ratio: Array = part / np.maximum(whole, 1)
    return ratio


def summary(metrics: Metrics) -> str:
    """The main figures, in words."""
    parts = [f"accuracy {metrics['accuracy']:.4f}"] if "accuracy" in metrics else []
    if "mean_absolute_error" in metrics:
        parts.append(f"mean absolute error {format_number(metrics['mean_absolute_error'])}")
    return ", ".join([*parts, f"loss {format_number(metrics['loss'])}"])


def format_number(number: float) -> str:
    size = abs(number)
    return f"{number:.4f}" if 1e-3 <= size < 100 else f"{number:,.1f}" if 100 <= size < 1e9 else f"{number:.3g}"
