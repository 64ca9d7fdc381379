"""What `corundum train` understood of its data, which it shows before it trains."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from corundum.data import Columns, Pixels, Quantities, Splits, omissions
from corundum.data.sources.splits import Examples
from corundum.data.tables.columns import Column
from corundum.ir.dtypes import Array
from corundum.wording import listed, some_of

_WIDTH = 100
_MOST_NAMES = 1000
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@contextmanager
def omissions_unlogged() -> Iterator[None]:
    """As the summary has them."""
    omissions.log.disabled = True
    try:
        yield
    finally:
        omissions.log.disabled = False


def describe(splits: Splits) -> list[str]:
    data, lines = splits.preprocessing, list[str]()
    if isinstance(data.target, Quantities):
        means, stds = (some_of(f"{x:.4g}" for x in each) for each in (data.target.mean, data.target.std))
        lines.append(f"The quantity {data.target.name} has a mean of {means} and a deviation of {stds}")
    elif data.task != "text":
        counts = _counts(splits.training, data.outputs) + _counts(splits.validation, data.outputs)
        lines.append(f"Classes of {data.target.name}, with their samples:")
        lines += _wrapped([f"{name} ({count:,})" for name, count in zip(data.classes, counts, strict=True)])
    if isinstance(data.inputs, Columns):
        by_type = dict[str, list[str]]()
        for column in data.inputs.columns:
            by_type.setdefault(_type(column), []).append(column.name)
        lines += ["Columns:", *(line for kind, names in by_type.items() for line in _wrapped(names, f": {kind}"))]
    elif isinstance(data.inputs, Pixels):
        lines += _exposure(data.inputs)
    left_out = [*splits.left_out, *(f"{name!r}, as it cannot be decoded" for name in splits.skipped[:10])]
    if len(splits.skipped) > 10:
        left_out.append(f"{len(splits.skipped) - 10:,} more images that cannot be decoded")
    return [*lines, *["Left out:"] * bool(left_out), *(f"  {note}" for note in left_out)]


def _counts(examples: Examples, classes: int) -> Array:
    return np.bincount(examples.read.targets[examples.rows], minlength=classes)  # type: ignore[attr-defined]


def _type(column: Column) -> str:
    if column.categories:
        noun = "categories" if len(column.categories) > 1 else "category"
        return f"{len(column.categories):,} {noun} ({listed(column.categories, 4)})"
    kind = f"numbers in {column.unit}" if column.unit else "numbers"
    if column.dates:
        parts = [_ORDERS[column.dates.order]] if column.dates.order else []
        kind = ", ".join([f"dates ({', '.join(['time', *column.cycles])})", *parts])
    return f"{kind}, some missing" if column.gaps else kind


def _exposure(pixels: Pixels) -> list[str]:
    lines = [f"Deep grey levels run from {pixels.span[0]:g} to {pixels.span[1]:g}"] if pixels.span else []
    if pixels.background != 255:
        shown = "their own colour" if pixels.background is None else f"the grey level {pixels.background}"
        lines.append(f"Transparent pixels show {shown}")
    return lines


def _wrapped(names: list[str], ending: str = "") -> list[str]:
    """Indented lines, which break between the names."""
    if len(names) > _MOST_NAMES:
        names = [*names[:_MOST_NAMES], f"and {len(names) - _MOST_NAMES:,} more"]
    lines = [f"  {names[0]}"]
    for name in names[1:]:
        if len(lines[-1]) + len(name) < _WIDTH:
            lines[-1] += f", {name}"
        else:
            lines[-1:] = f"{lines[-1]},", f"  {name}"
    return [*lines[:-1], lines[-1] + ending]
