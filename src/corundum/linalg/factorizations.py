"""Matrices as products of simpler ones."""

from typing import NamedTuple

from corundum.checks import require_choice
from corundum.linalg.arrangement import as_matrices
from corundum.ops.arguments import TensorLike, as_floating
from corundum.primitives.linalg.factorizations import Cholesky, Eigh, Qr, Svd
from corundum.tensor import Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def cholesky(x: TensorLike, /, *, upper: bool = False) -> Tensor:
    """The triangular `L` with `x = L @ L.mT`, or with `upper` its transpose. It reads that same triangle of `x`."""
    x = as_floating(as_matrices("cholesky", x, square=True))
    return Cholesky()(x.mT).mT if upper else Cholesky()(x)


def eigh(x: TensorLike, /) -> EighResult:
    """The ascending eigenvalues of symmetric matrices, and eigenvectors as columns. It reads the lower triangle."""
    return EighResult(*Eigh().outputs(as_floating(x)))


def eigvalsh(x: TensorLike, /) -> Tensor:
    """The eigenvalues of `eigh`."""
    return eigh(x).eigenvalues


def qr(x: TensorLike, /, *, mode: str = "reduced") -> QRResult:
    """Orthonormal columns `Q` and an upper triangular `R` with `x = Q @ R`. In the mode "complete", `Q` is square."""
    require_choice("qr", "mode", mode, ("reduced", "complete"))
    return QRResult(*Qr(mode == "complete").outputs(as_floating(x)))


def svd(x: TensorLike, /, *, full_matrices: bool = True) -> SVDResult:
    """Orthonormal columns `U`, descending singular values `S` and orthonormal rows `Vh`.

    Without `full_matrices` there is one column and one row for each value, and `x = (U * S[..., None, :]) @ Vh`.
    """
    return SVDResult(*Svd(bool(full_matrices)).outputs(as_floating(x)))


def svdvals(x: TensorLike, /) -> Tensor:
    """The singular values of `svd`."""
    return svd(x, full_matrices=False).S
