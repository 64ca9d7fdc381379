"""PyTorch's `dim` arguments, which treat a tensor with no axes as a vector of one element."""

from collections.abc import Sequence
from typing import TypeAlias

from corundum.ir.spec import Shape
from corundum.primitives.operators import normalize_axes
from corundum.tensor import Tensor
from corundum.tensor.scattering import axis_of as axis_of
from corundum.tensor.scattering import with_axis as with_axis

Dims: TypeAlias = int | Sequence[int] | None


def listed(numbers: int | Sequence[int]) -> list[int]:
    return list(numbers) if isinstance(numbers, list | tuple) else [numbers]  # type: ignore[list-item]


def axes_of(x: Tensor, dims: Dims) -> tuple[int, ...]:
    """Those to reduce. None, or none at all, means every axis."""
    given = [] if dims is None else listed(dims)
    return normalize_axes(given or None, max(x.ndim, 1))[: x.ndim]


def replaced(shape: Shape, axis: int, *lengths: int) -> Shape:
    """`shape` with these lengths in place of that of `axis`."""
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def with_trailing(x: Tensor, ndim: int) -> Tensor:
    """`x` with axes of length one after its own, up to `ndim`."""
    return x.reshape(x.shape + (1,) * (ndim - x.ndim))
