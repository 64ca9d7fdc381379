"""Diagonals, and the products that only linear algebra has names for."""

import operator
from functools import reduce
from typing import Any

from corundum import ops
from corundum.ir.errors import ShapeError
from corundum.ir.symbolic import is_symbolic, maximum, minimum
from corundum.ops.arguments import TensorLike, as_tensor, promoted
from corundum.ops.products import paired_vectors
from corundum.tensor import Tensor
from corundum.torch_names import explaining


def as_matrices(name: str, x: TensorLike, *, square: bool = False) -> Tensor:
    x = as_tensor(x)
    if x.ndim < 2:
        raise ShapeError(f"{name} of {x.spec}: a matrix needs two axes.")
    if square and x.shape[-2] != x.shape[-1]:
        raise ShapeError(f"{name} of {x.spec}: the matrices must be square.")
    return x


def identity_like(x: Tensor) -> Tensor:
    """One matrix, for the whole stack."""
    return ops.eye(x.shape[-1], dtype=x.dtype, device=x.device)


def _diagonal(x: Tensor, rows: int, columns: int, offset: int, *, view: bool = False) -> slice | Tensor:
    """Where a diagonal lies in the flattened matrix. A `view` takes a slice, which fixes a symbolic step."""
    row, column = max(-offset, 0), max(offset, 0)
    start, count = row * columns + column, maximum(minimum(rows - row, columns - column), 0)
    if is_symbolic(columns) and not view:
        return ops.arange(count, device=x.device) * (columns + 1) + start
    return slice(start, start + count * (columns + 1), columns + 1)


def diagonal(x: TensorLike, /, *, offset: int = 0) -> Tensor:
    """The diagonal of each matrix. A positive `offset` counts diagonals above the main one."""
    x = as_matrices("diagonal", x)
    return x.flatten(-2)[..., _diagonal(x, x.shape[-2], x.shape[-1], operator.index(offset), view=True)]


def diag_embed(x: TensorLike, /, *, offset: int = 0) -> Tensor:
    """Square matrices with these vectors on a diagonal, and zeros elsewhere."""
    x = as_tensor(x)
    if not x.ndim:
        raise ShapeError(f"diag_embed of {x.spec}: a diagonal needs an axis.")
    size = x.shape[-1] + abs(operator.index(offset))
    flat = ops.zeros((*x.shape[:-1], size * size), dtype=x.dtype, device=x.device)
    flat[..., _diagonal(x, size, size, offset)] = x
    return flat.reshape(*x.shape[:-1], size, size)


def trace(x: TensorLike, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of `diagonal`."""
    x = as_matrices("trace", x)
    return x.flatten(-2)[..., _diagonal(x, x.shape[-2], x.shape[-1], operator.index(offset))].sum(-1, dtype=dtype)


def outer(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The product of each element of one vector with each of another."""
    x1, x2 = promoted(x1, x2)
    if (x1.ndim, x2.ndim) != (1, 1):
        raise ShapeError(f"outer of {x1.spec} and {x2.spec}: both must be vectors.")
    return x1[:, None] * x2


@explaining
def cross(x1: TensorLike, x2: TensorLike, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors of three elements along `axis`. The other axes broadcast."""
    x1, x2 = paired_vectors("cross", x1, x2, axis)
    if x1.shape[-1] != 3:
        raise ShapeError(f"cross needs vectors of three elements along axis {axis}, not of {x1.shape[-1]}.")
    a, b = ops.unstack(x1, axis=-1), ops.unstack(x2, axis=-1)
    return ops.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis=axis)


def khatri_rao(*matrices: TensorLike) -> Tensor:
    """The matrix whose columns are the Kronecker products of these matrices' columns."""
    factors = promoted(*matrices)
    if any(x.ndim != 2 or x.shape[1:] != factors[0].shape[1:] for x in factors):
        operands = " and ".join(str(x.spec) for x in factors)
        raise ShapeError(f"khatri_rao of {operands}: all must be matrices with the same number of columns.")
    return +reduce(lambda first, second: (first[:, None] * second).flatten(0, 1), factors)
