"""What every metric has: a sum and a count since the last report, and another pair for the whole epoch."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from corundum.ir.dtypes import Array
from corundum.mxnet.catalog import Catalog
from corundum.mxnet.idioms import as_list
from corundum.mxnet.ndarray import NDArray

Names: TypeAlias = Sequence[str] | None


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    """Require equal lengths, or with `shape` equal shapes. `wrap` puts single arrays in lists."""
    first, second = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if first != second:
        raise ValueError(f"The labels do not match the predictions: {first} against {second}.")
    return (as_list(labels), as_list(preds)) if wrap else (labels, preds)


def pairs(labels: Any, preds: Any) -> Iterator[tuple[Array, Array]]:
    for label, pred in zip(*check_label_shapes(as_list(labels), as_list(preds)), strict=True):
        yield label.asnumpy(), pred.asnumpy()


class EvalMetric:
    """The base of metrics. A subclass's `update` adds to `sum_metric` and `num_inst`, whose ratio `get` reports.

    `output_names` and `label_names` choose what `update_dict` passes on, by default everything.
    """

    sum_metric: Any
    num_inst: Any
    global_sum_metric: Any
    global_num_inst: Any

    def __init__(self, name: str, output_names: Names = None, label_names: Names = None, **kwargs: Any) -> None:
        self.name, self.output_names, self.label_names = str(name), output_names, label_names
        self._has_global_stats = kwargs.pop("has_global_stats", False)
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """The dict that `create` makes this metric from."""
        names = {"name": self.name, "output_names": self.output_names, "label_names": self.label_names}
        return {**self._kwargs, "metric": type(self).__name__, **names}

    def update(self, labels: Any, preds: Any) -> None:
        """Take in a batch: a list of label arrays, and a list with the prediction for each."""
        raise NotImplementedError(f"{type(self).__name__} defines no update method.")

    def update_dict(self, label: Mapping[str, NDArray], pred: Mapping[str, NDArray]) -> None:
        label, pred = self._chosen(label, pred)
        self.update(list(label.values()), list(pred.values()))

    def _chosen(self, label: Mapping[str, NDArray], pred: Mapping[str, NDArray]) -> list[Mapping[str, NDArray]]:
        wanted = (label, self.label_names), (pred, self.output_names)
        return [arrays if names is None else {name: arrays[name] for name in names} for arrays, names in wanted]

    def _add(self, total: Any, count: Any = 1) -> None:
        self._has_global_stats = True
        self.sum_metric, self.global_sum_metric = self.sum_metric + total, self.global_sum_metric + total
        self.num_inst, self.global_num_inst = self.num_inst + count, self.global_num_inst + count

    def reset(self) -> None:
        self.sum_metric = self.global_sum_metric = 0.0
        self.num_inst = self.global_num_inst = 0

    def reset_local(self) -> None:
        """Restart what `get` reports, and leave `get_global` running."""
        self.sum_metric, self.num_inst = 0.0, 0

    def _value(self, total: Any, count: Any) -> float:
        return float(total / count)

    def get(self) -> tuple[Any, Any]:
        """The name and the value, which is NaN before the first batch."""
        return self.name, self._value(self.sum_metric, self.num_inst) if self.num_inst else math.nan

    def get_global(self) -> tuple[Any, Any]:
        """As `get`, since the last `reset`, whatever `reset_local` has done."""
        if not self._has_global_stats:
            return self.get()
        count = self.global_num_inst
        return self.name, self._value(self.global_sum_metric, count) if count else math.nan

    def get_name_value(self) -> list[tuple[str, Any]]:
        return list(zip(*map(as_list, self.get()), strict=True))

    def get_global_name_value(self) -> list[tuple[str, Any]]:
        return list(zip(*map(as_list, self.get_global()), strict=True))


_catalog = Catalog(EvalMetric, "metric")
register, alias = _catalog.register, _catalog.alias


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """A metric from its name such as "acc", its config, a function of NumPy labels and predictions, or a list."""
    if isinstance(metric, list):
        return CompositeEvalMetric([create(each, *args, **kwargs) for each in metric])
    return CustomMetric(metric, *args, **kwargs) if callable(metric) else _catalog.create(metric, *args, **kwargs)


@register
@alias("composite")
class CompositeEvalMetric(EvalMetric):
    """Several metrics, which `get` reports as a list of names and a list of values."""

    def __init__(
        self,
        metrics: Sequence[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics = [create(metric) for metric in metrics or ()]
        super().__init__(name, output_names, label_names)

    def add(self, metric: Any) -> None:
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        return self.metrics[index]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"metrics": [metric.get_config() for metric in self.metrics]}

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def update_dict(self, label: Mapping[str, NDArray], pred: Mapping[str, NDArray]) -> None:
        for metric in self.metrics:
            metric.update_dict(*self._chosen(label, pred))

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def _gathered(self, read: Callable[[EvalMetric], list[tuple[str, Any]]]) -> tuple[list[str], list[Any]]:
        found = [pair for metric in self.metrics for pair in read(metric)]
        return [name for name, _ in found], [value for _, value in found]

    def get(self) -> tuple[Any, Any]:
        return self._gathered(lambda metric: metric.get_name_value())

    def get_global(self) -> tuple[Any, Any]:
        return self._gathered(lambda metric: metric.get_global_name_value())


@register
class CustomMetric(EvalMetric):
    """The mean of `feval(label, pred)`, a function of NumPy arrays that gives a number, or a sum and a count."""

    def __init__(
        self,
        feval: Callable[[Array, Array], Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        own = getattr(feval, "__name__", type(feval).__name__)
        name = name or (own if own.isidentifier() else f"custom({own})")
        super().__init__(name, output_names, label_names, feval=feval, allow_extra_outputs=allow_extra_outputs)
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in pairs(labels, preds[: len(labels)] if self._allow_extra_outputs else preds):
            self._add(*as_list(self._feval(label, pred)))


@register
class Loss(EvalMetric):
    """The mean of the outputs' elements, for a network whose output is its loss."""

    def __init__(self, name: str = "loss", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        for pred in as_list(preds):
            self._add(pred.asnumpy().sum(dtype=float), pred.size)
