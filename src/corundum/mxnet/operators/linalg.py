"""Matrix multiplication and `mx.nd.linalg`. The last two axes hold matrices, and those before them a batch."""

# ruff: noqa: N803 - MXNet names these inputs A, B and C.

from collections.abc import Callable
from math import isqrt, prod
from typing import Literal, TypeAlias

import numpy as np

from corundum import linalg, ops
from corundum.ir.dtypes import Array, is_floating
from corundum.mxnet.base import require
from corundum.mxnet.registry import F, operator
from corundum.tensor import Tensor

StorageName: TypeAlias = Literal["csr", "default", "row_sparse"]


def _linalg(name: str, outputs: int = 1) -> Callable[[F], F]:
    return operator(f"linalg_{name}", graph_name=f"_linalg_{name}", outputs=outputs)


def _matmul(left: Tensor, right: Tensor, transpose_left: bool = False, transpose_right: bool = False) -> Tensor:
    require(is_floating(left.dtype), "the inputs must be floats.")
    require(min(left.ndim, right.ndim) >= 2, "the inputs must be matrices.")
    require(left.shape[:-2] == right.shape[:-2], "the inputs must have the same batch axes.")
    return (left.mT if transpose_left else left) @ (right.mT if transpose_right else right)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


def _square(matrices: Tensor) -> Tensor:
    require(matrices.ndim >= 2 and matrices.shape[-1] == matrices.shape[-2], "A must hold square matrices.")
    return matrices


@operator("dot")
def dot(
    lhs: Tensor,
    rhs: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: StorageName | None = None,
) -> Tensor:
    """The sum of products over the last axis of `lhs` and the first of `rhs`. A transpose picks the opposite end."""
    left, right = ops.moveaxis(lhs, 0, -1) if transpose_a else lhs, ops.moveaxis(rhs, -1, 0) if transpose_b else rhs
    rows, columns = left.shape[:-1], right.shape[1:]
    product = _matmul(left.reshape(prod(rows), left.shape[-1]), right.reshape(len(right), prod(columns)))
    return product.reshape(rows + columns)


@operator("batch_dot")
def batch_dot(
    lhs: Tensor,
    rhs: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: StorageName | None = None,
) -> Tensor:
    """The product of each pair of matrices, which lie in the last two axes."""
    return _matmul(lhs, rhs, transpose_a, transpose_b)


@operator("khatri_rao")
def khatri_rao(*args: Tensor) -> Tensor:
    """The Kronecker product of matrices, column by column."""
    return linalg.khatri_rao(*args)


@_linalg("gemm2")
def gemm2(
    A: Tensor, B: Tensor, *, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1.0, axis: int = -2
) -> Tensor:
    """`alpha * A @ B`, with either transposed if asked. `axis` is that of the matrices' rows."""
    product = _matmul(A.swapaxes(axis, -2), B.swapaxes(axis, -2), transpose_a, transpose_b)
    return _scaled(product, alpha).swapaxes(axis, -2)


@_linalg("gemm")
def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 1.0,
    axis: int = -2,
) -> Tensor:
    """`alpha * A @ B + beta * C`, with `A` or `B` transposed if asked. `axis` is that of the matrices' rows."""
    product = gemm2(A, B, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis)
    require(C.shape == product.shape, f"C must have the shape {product.shape}.")
    return product + _scaled(C, beta)


@_linalg("syrk")
def syrk(A: Tensor, *, transpose: bool = False, alpha: float = 1.0) -> Tensor:
    """`alpha * A @ A.T`, or with `transpose`, `alpha * A.T @ A`."""
    return _scaled(_matmul(A, A, transpose, not transpose), alpha)


@_linalg("trmm")
def trmm(
    A: Tensor, B: Tensor, *, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1.0
) -> Tensor:
    """`alpha * A @ B` for a triangular `A`, which may be transposed, and may stand on the right."""
    triangle = (ops.tril if lower else ops.triu)(_square(A))
    return _scaled(_matmul(B, triangle, False, transpose) if rightside else _matmul(triangle, B, transpose), alpha)


@_linalg("trsm")
def trsm(
    A: Tensor, B: Tensor, *, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1.0
) -> Tensor:
    """The `X` with `A @ X = alpha * B` for a triangular `A`, which may be transposed, and may stand on the right."""
    require(_square(A).shape[:-2] == B.shape[:-2], "the inputs must have the same batch axes.")
    upper = lower == transpose
    return _scaled(linalg.solve_triangular(A.mT if transpose else A, B, upper=upper, left=not rightside), alpha)


@_linalg("potrf")
def potrf(A: Tensor) -> Tensor:
    """The lower triangular `L` with `A = L @ L.T`, for a positive definite `A`."""
    return linalg.cholesky(A)


@_linalg("potri")
def potri(A: Tensor) -> Tensor:
    """The inverse of `A @ A.T`, for a lower triangular `A` such as `potrf` gives."""
    return linalg.cholesky_inverse(A)


@_linalg("gelqf", outputs=2)
def gelqf(A: Tensor) -> tuple[Tensor, Tensor]:
    """`Q` with orthonormal rows and a lower triangular `L`, such that `A = L @ Q`."""
    require(A.ndim >= 2 and A.shape[-2] <= A.shape[-1], "A must hold matrices with no more rows than columns.")
    orthonormal, upper = linalg.qr(A.mT)
    return orthonormal.mT, upper.mT


@_linalg("syevd", outputs=2)
def syevd(A: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvectors of a symmetric `A`, as rows, and its eigenvalues in rising order."""
    values, vectors = linalg.eigh(A)
    return vectors.mT, values


@_linalg("inverse")
def inverse(A: Tensor) -> Tensor:
    """The inverse."""
    return linalg.inv(A)


@_linalg("det")
def det(A: Tensor) -> Tensor:
    """The determinant."""
    return linalg.det(A)


@_linalg("slogdet", outputs=2)
def slogdet(A: Tensor) -> tuple[Tensor, Tensor]:
    """The sign of the determinant, and the logarithm of its magnitude."""
    sign, logarithm = linalg.slogdet(A)
    return sign, logarithm


@_linalg("sumlogdiag")
def sumlogdiag(A: Tensor) -> Tensor:
    """The sum of the logarithms of the diagonal."""
    return ops.log(linalg.diagonal(_square(A))).sum(-1)


@_linalg("extractdiag")
def extractdiag(A: Tensor, *, offset: int = 0) -> Tensor:
    """The diagonal that lies `offset` above the main one."""
    require(abs(offset) < _square(A).shape[-1], f"there is no diagonal {offset}.")
    return linalg.diagonal(A, offset=offset)


@_linalg("makediag")
def makediag(A: Tensor, *, offset: int = 0) -> Tensor:
    """Square matrices with the last axis of `A` on the diagonal that lies `offset` above the main one."""
    return linalg.diag_embed(A, offset=offset)


def _triangle(side: int, offset: int, lower: bool) -> tuple[Array, ...]:
    """The rows and the columns of a triangle's elements. An offset other than zero chooses the side by its sign."""
    places = np.tril_indices(side, -abs(offset))
    return places if offset < 0 or (lower and not offset) else places[::-1]


@_linalg("extracttrian")
def extracttrian(A: Tensor, *, offset: int = 0, lower: bool = True) -> Tensor:
    """The triangle from diagonal `offset` outwards, a lower one by rows and an upper one by columns.

    `lower` chooses between them where `offset` is zero.
    """
    require(abs(offset) < _square(A).shape[-1], f"there is no diagonal {offset}.")
    return A[..., *_triangle(A.shape[-1], offset, lower)]


@_linalg("maketrian")
def maketrian(A: Tensor, *, offset: int = 0, lower: bool = True) -> Tensor:
    """Triangular matrices from their elements: the inverse of `extracttrian`."""
    count = A.shape[-1]
    edge = isqrt(2 * count)
    require(edge * (edge + 1) == 2 * count, f"no triangle has {count} elements.")
    side = edge + abs(offset)
    matrices = ops.zeros((*A.shape[:-1], side, side), dtype=A.dtype, device=A.device)
    matrices[..., *_triangle(side, offset, lower)] = A
    return matrices
