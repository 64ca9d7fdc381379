"""The array API's linear algebra, and the triangular family. The last two axes of a tensor hold its matrices.

A singular matrix, or one that `cholesky` finds not positive definite, raises `LinAlgError`. So does a NaN or an
infinity in `cholesky`, `eigh`, `svd` and `pinv`.

Gradients:

- Those of `cholesky` and `eigh` are symmetric, though they read one triangle.
- Those of `eigh` and `svd` are not finite through vectors with equal values. The vectors that `full_matrices` adds pass
  none.
- `qr` needs full rank, and a tall matrix has no gradient in the mode "complete".
- `pinv` takes the singular values that it cuts off as zeros.
- `det` has one for a singular matrix, and `slogdet` does not. That of a norm is zero at zero.
"""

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
