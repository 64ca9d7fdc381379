"""Splitting a batch among contexts, and clipping gradients."""

import math
import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from corundum.mxnet import ndarray
from corundum.mxnet.context import Context
from corundum.mxnet.modes import entered
from corundum.mxnet.ndarray import NDArray

__all__ = ["clip_global_norm", "split_and_load", "split_data"]


def part_edges(length: int, parts: int) -> list[int]:
    """Where each part starts, and the last ends. The first parts are one longer if they cannot all be equal."""
    size, rest = divmod(length, parts)
    return [part * size + min(part, rest) for part in range(parts + 1)]


def split_data(data: NDArray, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> list[NDArray]:
    """`data` in `num_slice` parts along `batch_axis`. With `even_split` they must be equally long."""
    length = data.shape[batch_axis]
    if even_split and length % num_slice:
        raise ValueError(f"{length} samples do not make {num_slice} equal parts. Pass even_split=False.")
    before = (slice(None),) * (batch_axis % data.ndim)
    return [data[(*before, slice(*ends))] for ends in pairwise(part_edges(length, num_slice))]


def split_and_load(
    data: Any, ctx_list: Sequence[Context], batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    """A part of `data` in each context."""
    data = data if isinstance(data, NDArray) else ndarray.array(data, ctx_list[0])
    parts = split_data(data, len(ctx_list), batch_axis, even_split) if len(ctx_list) > 1 else [data]
    return [part.as_in_context(context) for part, context in zip(parts, ctx_list, strict=True)]


@entered(recording=False)
def clip_global_norm(arrays: Sequence[NDArray], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale the arrays in place, so that their joint 2-norm is at most `max_norm`, and return what it was.

    That is a number, or without `check_isfinite` an array.
    """
    total = ndarray.add_n(*((x.astype("float32", copy=False) ** 2).sum() for x in arrays)).sqrt()
    if check_isfinite and not math.isfinite(total):
        warnings.warn("The norm is not finite, so the clipped arrays are undefined.", stacklevel=3)
    scale = ndarray.minimum(max_norm / (total + 1e-8), 1)
    for x in arrays:
        x.write(x.tensor * scale.tensor)
    return total.asscalar() if check_isfinite else total
