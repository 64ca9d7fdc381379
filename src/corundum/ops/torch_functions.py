"""The functions that the array API lacks, which therefore have PyTorch's names and arguments."""

from collections.abc import Sequence
from typing import Any

from corundum.ops.arguments import TensorLike, as_tensor
from corundum.tensor import Tensor


def split(tensor: TensorLike, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views along `dim`, of the given lengths. NumPy's takes a count or positions instead. See `Tensor.split`."""
    return as_tensor(tensor).split(split_size_or_sections, dim)


def chunk(input: TensorLike, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views along `dim`. See `Tensor.chunk`."""
    return as_tensor(input).chunk(chunks, dim)


def nan_to_num(
    input: TensorLike, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """With numbers in place of NaN and the infinities. See `Tensor.nan_to_num`."""
    return as_tensor(input).nan_to_num(nan, posinf, neginf)


def median(input: TensorLike, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element, or the lower of two, where NumPy's takes their mean. See `Tensor.median`."""
    return as_tensor(input).median(dim, keepdim)


def quantile(
    input: TensorLike, q: TensorLike, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The value below which the share `q` of the elements lies. See `Tensor.quantile`."""
    return as_tensor(input).quantile(q, dim, keepdim, interpolation=interpolation)


def bincount(input: TensorLike, weights: TensorLike | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in a vector of integers. See `Tensor.bincount`."""
    return as_tensor(input).bincount(weights, minlength)


def scatter_reduce(
    input: TensorLike, dim: int, index: TensorLike, src: TensorLike, reduce: str, *, include_self: bool = True
) -> Tensor:
    """A copy of `input`, with `src` reduced into it at `index` along `dim`. See `Tensor.scatter_reduce`."""
    return as_tensor(input).scatter_reduce(dim, index, src, reduce, include_self=include_self)
