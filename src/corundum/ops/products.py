"""Sums of products."""

from collections.abc import Sequence
from math import prod

from corundum.ir.dtypes import compute_dtype
from corundum.ir.errors import ShapeError
from corundum.ops.arguments import TensorLike, as_tensor, promoted
from corundum.ops.manipulation import moveaxis
from corundum.primitives.operators import normalize_axes, normalize_axis
from corundum.tensor import Tensor
from corundum.tensor.replay.sites import replayed


def matmul(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """`x1 @ x2`. Stacks of matrices broadcast; a vector is a row on the left and a column on the right."""
    return as_tensor(x1) @ as_tensor(x2)


@replayed
def tensordot(x1: TensorLike, x2: TensorLike, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Tensor:
    """Products summed over pairs of axes: a list for each operand, or so many last ones of `x1` and first of `x2`."""
    x1, x2 = as_tensor(x1), as_tensor(x2)
    if not isinstance(axes, Sequence):
        if not 0 <= axes <= min(x1.ndim, x2.ndim):
            raise ShapeError(f"tensordot of {x1.spec} and {x2.spec}: they do not have {axes} axes to pair.")
        axes = range(-axes, 0), range(axes)
    (kept1, summed1), (kept2, summed2) = _parted(x1, axes[0]), _parted(x2, axes[1])
    inner = [x1.shape[axis] for axis in summed1]
    if inner != [x2.shape[axis] for axis in summed2]:
        raise ShapeError(f"tensordot of {x1.spec} and {x2.spec}: the axes {summed1} and {summed2} do not match.")
    rows, columns = [x1.shape[axis] for axis in kept1], [x2.shape[axis] for axis in kept2]
    left = x1.transpose(kept1 + summed1).reshape(prod(rows), prod(inner))
    right = x2.transpose(summed2 + kept2).reshape(prod(inner), prod(columns))
    return (left @ right).reshape(rows + columns)


def _parted(x: Tensor, axes: int | Sequence[int]) -> tuple[list[int], list[int]]:
    """The other axes, and these in their given order."""
    named = [normalize_axis(axis, x.ndim) for axis in (axes if isinstance(axes, Sequence) else [axes])]
    return sorted(set(range(x.ndim)) - set(normalize_axes(named, x.ndim))), named


def paired_vectors(name: str, x1: TensorLike, x2: TensorLike, axis: int) -> tuple[Tensor, Tensor]:
    """Both operands in one dtype, with `axis` last. Its length must be the same in both."""
    x1, x2 = promoted(x1, x2)
    first, second = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if first.shape[-1] != second.shape[-1]:
        raise ShapeError(f"{name} of {x1.spec} and {x2.spec}: the lengths along axis {axis} must be the same.")
    return first, second


@replayed
def vecdot(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The dot products of the vectors along `axis`. The other axes broadcast."""
    x1, x2 = paired_vectors("vecdot", x1, x2, axis)
    wide = compute_dtype(x1.dtype)
    return (x1.astype(wide) * x2.astype(wide)).sum(-1, dtype=wide).astype(x1.dtype)
