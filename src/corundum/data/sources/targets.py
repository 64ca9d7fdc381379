"""Telling classes from quantities, and splitting data accordingly."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from corundum.data.preprocessing import Classes, Quantities
from corundum.data.sources.splits import Options, hold_out
from corundum.data.statistics import moments
from corundum.ir.dtypes import Array, float32, int64
from corundum.ir.errors import FormatError
from corundum.wording import listed

_log = logging.getLogger(__name__)

_FEW_CLASSES = 20


class Targets(NamedTuple):
    meaning: Classes | Quantities
    values: Array
    """As a network learns them: int64 `[count]`, or float32 `[count, outputs]`."""
    training: Array
    validation: Array
    """The rows of each split."""


def learn_targets(
    values: Array,
    name: str,
    source: str,
    options: Options,
    *,
    names: Sequence[str] | None = None,
    training_count: int | None = None,
) -> Targets:
    """`values` are finite numbers, `[count]` or `[count, outputs]`, or they are positions in `names`.

    Data that comes split has `training_count` rows for training, and then those for validation.
    """
    if names is not None and options.task == "regression":
        raise FormatError(f"{source}: regression needs numbers, but {name!r} holds {listed(names, 3)}.")
    if values.ndim > 1 and options.task == "classification":
        raise FormatError(f"{source}: a class is one number, but {name!r} has {values.shape[1]} for each sample.")
    classify = options.task == "classification" if options.task else names is not None or _are_classes(values)
    if training_count is None:
        training, validation = hold_out(len(values), values if classify else None, options)
    else:
        training, validation = np.split(np.arange(len(values)), [training_count])
    if not classify:
        quantities = values.reshape(len(values), -1)
        _, mean, std = moments([quantities[training]])
        return Targets(Quantities(name, mean, std), ((quantities - mean) / std).astype(float32), training, validation)

    distinct, labels = np.unique(values, return_inverse=True)
    classes = [_spelled(value) if names is None else names[int(value)] for value in distinct.tolist()]
    if len(classes) < 2:
        raise FormatError(f"{source}: every label is {classes[0]!r}, but a classifier needs at least two classes.")
    if len(classes) == len(values) > _FEW_CLASSES:
        raise FormatError(f"{source}: {name!r} differs in every sample ({listed(classes, 3)}), so it holds no classes.")
    if len(unseen := np.setdiff1d(labels[validation], labels[training])):
        _log.warning("%s: no training sample has the classes %s.", source, listed(classes[each] for each in unseen))
    return Targets(Classes(name, tuple(classes)), labels.astype(int64), training, validation)


def _are_classes(values: Array) -> bool:
    """Whole numbers that repeat, and that are few or count up from 0 or 1."""
    if values.ndim > 1 or (values % 1).any():
        return False
    distinct = np.unique(values)
    counts_up = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    few = len(distinct) <= min(_FEW_CLASSES, max(2, len(values) // 2))
    return bool(few or (counts_up and len(values) >= 5 * len(distinct)))


def _spelled(number: float) -> str:
    return str(int(number)) if number % 1 == 0 else str(number)
