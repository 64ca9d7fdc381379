"""The array API's linear algebra, and the triangular family. The last two axes of a tensor hold its matrices."""

from typing import TYPE_CHECKING

from corundum.ir.errors import LinAlgError
from corundum.linalg.arrangement import cross, diag_embed, diagonal, khatri_rao, outer, trace
from corundum.linalg.factorizations import cholesky, eigh, eigvalsh, qr, svd, svdvals
from corundum.linalg.norms import matrix_norm, vector_norm
from corundum.linalg.systems import (
    cholesky_inverse,
    cholesky_solve,
    det,
    inv,
    matrix_power,
    matrix_rank,
    pinv,
    slogdet,
    solve,
    solve_triangular,
)
from corundum.ops import matmul, matrix_transpose, tensordot, vecdot
from corundum.torch_names import missing as _missing

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _missing(__name__, name)


__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_inverse",
    "cholesky_solve",
    "cross",
    "det",
    "diag_embed",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "khatri_rao",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
