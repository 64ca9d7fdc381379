"""Linear systems, factorisations and norms of matrices. Eigenvectors and singular vectors may differ in sign."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import matmul

from corundum import linalg, ops
from corundum.aten.axes import Dims, axes_of, listed
from corundum.aten.promotion import converted
from corundum.aten.reductions import vector_norm
from corundum.aten.table import operator
from corundum.ir.dtypes import DType
from corundum.tensor import Tensor

# ruff: noqa: N803 - the schemas name matrices by capitals.

operator("linalg_inv")(lambda A: linalg.inv(A))
operator("inverse")(lambda self: linalg.inv(self))
operator("linalg_det")(lambda A: linalg.det(A))
operator("det")(lambda self: linalg.det(self))
operator("linalg_slogdet")(lambda A: linalg.slogdet(A))
operator("slogdet")(lambda self: linalg.slogdet(self))
operator("linalg_cholesky cholesky")(lambda self, upper=False: linalg.cholesky(self, upper=upper))
operator("linalg_matrix_power matrix_power")(lambda self, n: linalg.matrix_power(self, n))
operator("linalg_multi_dot")(lambda tensors: reduce(matmul, tensors))
operator("linalg_svdvals")(lambda A, *, driver=None: linalg.svdvals(A))


@operator("logdet")
def logdet(self: Tensor) -> Tensor:
    sign, logarithm = linalg.slogdet(self)
    return logarithm + ops.where(sign < 0, math.nan, ops.zeros_like(sign))


@operator("linalg_solve")
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    if not left:
        return linalg.solve(A.mT, B.mT).mT
    return (
        linalg.solve(A, B[..., None])[..., 0]
        if B.ndim == A.ndim - 1 and B.shape == A.shape[:-1]
        else linalg.solve(A, B)
    )


@operator("linalg_solve_triangular")
def solve_triangular(self: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    return linalg.solve_triangular(self, B, upper=upper, left=left, unitriangular=unitriangular)


@operator("linalg_eigh")
def eigh(self: Tensor, UPLO: str = "L") -> tuple[Tensor, Tensor]:
    return linalg.eigh(self.mT if UPLO.upper() == "U" else self)


@operator("linalg_eigvalsh")
def eigvalsh(self: Tensor, UPLO: str = "L") -> Tensor:
    return eigh(self, UPLO)[0]


@operator("linalg_qr")
def qr(A: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    return (A.flatten()[:0], linalg.qr(A).R) if mode == "r" else linalg.qr(A, mode=mode)


@operator("linalg_svd")
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> tuple[Tensor, Tensor, Tensor]:
    return linalg.svd(A, full_matrices=full_matrices)


@operator("linalg_matrix_norm linalg_matrix_norm.str_ord")
def matrix_norm(
    self: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    matrices = ops.moveaxis(converted(self, dtype), dim, (-2, -1))
    if ord in (2, -2) and matrices.size:  # Unlike that of `linalg`, its gradient is not zero where the norm is.
        norm = (ops.max if ord == 2 else ops.min)(linalg.svdvals(matrices), axis=-1)
    else:
        norm = linalg.matrix_norm(matrices, ord=ord)
    return ops.expand_dims(norm, axes_of(self, dim)) if keepdim else norm


@operator("linalg_norm linalg_norm.ord_str")
def norm(
    self: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    dims = list(range(self.ndim)) if dim is None else listed(dim)
    if isinstance(ord, str) or (ord is not None and len(dims) == 2):
        return matrix_norm(self, ord, dims, keepdim, dtype=dtype)
    return vector_norm(self, 2 if ord is None else ord, dims, keepdim, dtype=dtype)
