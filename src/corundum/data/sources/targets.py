"""Telling classes from quantities, and splitting data accordingly."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from corundum.data.preprocessing import Classes, Quantities
from corundum.data.sources.splits import Options, Task, hold_out, words_of
from corundum.data.statistics import moments
from corundum.data.tables.spelling import category_of, usual_spellings
from corundum.ir.dtypes import Array, float32, float64, int64
from corundum.ir.errors import FormatError
from corundum.wording import listed

_log = logging.getLogger(__name__)

USUAL_TARGETS = ("target", "label", "class", "y")
_FEW_CLASSES = 20
_SAYS_CLASSES = re.compile(r".*(labels?|class(es)?|category)([\W_]*(id|no|number|index|idx|code))?", re.IGNORECASE)
_SAYS_TARGETS = re.compile(r"ys?|targets?|outputs?|arr1", re.IGNORECASE)
_SAYS_QUANTITY = re.compile(r"price|cost|amount|salary|age|count|quantity")
_UNKNOWN = ("na", "n/a", "<na>", "nan", "null", "?")
_SAMPLED_ROWS, _SAMPLED_INPUTS = 20_000, 200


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
    inputs: Array | None = None,
    called: str | None = None,
) -> Targets:
    """`values` are finite numbers, `[count]` or `[count, outputs]`, or they are positions in `names`.

    Data that comes split has `training_count` rows for training, and then those for validation. Whole numbers
    may be classes or not, which the rows of `inputs` help to tell, and what the file has `called` them, if not `name`.
    """
    if names is not None and options.task == "regression":
        raise FormatError(f"{source}: regression needs numbers, but {name!r} holds {listed(names, 3)}.")
    if values.ndim > 1 and options.task == "classification":
        raise FormatError(f"{source}: a class is one number, but {name!r} has {values.shape[1]} for each sample.")
    classify = (
        options.task == "classification"
        if options.task
        else names is not None or _are_classes(values, called or name, source, inputs)
    )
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


def as_classes(codes: Array, spellings: Sequence[str], where: str) -> tuple[Array, list[str]]:
    """Positions among the names of the classes, for `codes` that are positions among their `spellings`."""
    counts = np.bincount(codes, minlength=len(spellings)).tolist()
    usual = usual_spellings(dict(zip(spellings, counts, strict=True)))
    for spelling, first in usual.items():
        if first != spelling:
            _log.warning("%s: %r is taken for %r.", where, spelling, first)
    classes, labels = np.unique([usual[spelling] for spelling in spellings], return_inverse=True)
    if doubtful := [name for name in classes.tolist() if category_of(name).casefold() in _UNKNOWN]:
        _log.warning("%s: %s is learned as a class. If it means unknown, empty those cells.", where, listed(doubtful))
    return labels[codes], classes.tolist()


def _are_classes(values: Array, name: str, source: str, inputs: Array | None) -> bool:
    """Whole numbers that repeat may be. Many that count up from 0 or 1 may as well be ages or counts."""
    if values.ndim > 1 or (values % 1).any():
        return False
    distinct, labels, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) <= min(_FEW_CLASSES, max(2, len(values) // 2)):
        if not (_SAYS_CLASSES.fullmatch(name) or _are_codes(distinct, name)):
            raise _doubt(distinct, name, source)
        return True
    counts_up = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    if not counts_up or len(values) < 5 * len(distinct):
        return False
    is_balanced = counts.max() <= 3 * counts.min()
    if _SAYS_CLASSES.fullmatch(name) or (_SAYS_TARGETS.fullmatch(name) and is_balanced and not _orders(labels, inputs)):
        return True
    raise _doubt(distinct, name, source)


def task_of_image_labels(values: Array, name: str, source: str) -> Task:
    """Integers beside images number classes, unless they are called something else, such as age, and are no codes."""
    distinct = np.unique(values)
    if not (_SAYS_CLASSES.fullmatch(name) or _SAYS_TARGETS.fullmatch(name) or _are_codes(distinct, name)):
        raise _doubt(distinct, name, source)
    return "classification"


def _are_codes(distinct: Array, name: str) -> bool:
    """A few that count up from -1, 0 or 1, perhaps with gaps, or a target's two. Others may be prices or ages."""
    if len(distinct) > _FEW_CLASSES or any(map(_SAYS_QUANTITY.fullmatch, words_of(name)[-1:])):
        return False
    counts_up = abs(distinct[0]) <= 1 and distinct[-1] <= 2 * len(distinct)
    return bool(counts_up or len(distinct) < 2 or (len(distinct) == 2 and _SAYS_TARGETS.fullmatch(name)))


def _doubt(distinct: Array, name: str, source: str) -> FormatError:
    return FormatError(
        f"{source}: {name!r} holds whole numbers from {distinct[0]:.0f} to {distinct[-1]:.0f}, which may be a "
        "quantity or number classes. Set --task (task=) to regression or classification."
    )


def _orders(labels: Array, inputs: Array | None) -> bool:
    """Whether the mean of some input changes little from each label to the next, by von Neumann's ratio."""
    if inputs is None:
        return False
    rows = np.unique(np.linspace(0, len(inputs) - 1, _SAMPLED_ROWS).astype(int64))
    sample = np.nan_to_num(np.asarray(inputs[rows, :_SAMPLED_INPUTS], float64))
    _, members, counts = np.unique(labels[rows], return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), sample.shape[1]))
    np.add.at(sums, members, sample)
    means = sums / counts[:, None]
    return bool(((np.diff(means, axis=0) ** 2).mean(0) < 0.6 * means.var(0) - 1e-12).any())


def _spelled(number: float) -> str:
    return str(int(number)) if number % 1 == 0 else str(number)
