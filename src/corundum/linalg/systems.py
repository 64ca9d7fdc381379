"""Linear systems, inverses, determinants and ranks."""

import operator
from typing import NamedTuple

from corundum import ops
from corundum.ir.dtypes import compute_dtype
from corundum.ir.symbolic import maximum
from corundum.linalg.arrangement import as_matrices, identity_like
from corundum.linalg.factorizations import svdvals
from corundum.ops.arguments import TensorLike, as_floating, promoted
from corundum.primitives.linalg.solvers import Det, PseudoInverse, Slogdet, Solve, SolveTriangular
from corundum.tensor import Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _solved(system: Solve | SolveTriangular, a: TensorLike, b: TensorLike) -> Tensor:
    a, b = map(as_floating, promoted(a, b))
    return system(a, b[:, None])[..., 0] if b.ndim == 1 else system(a, b)


def solve(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """The `x` for which `x1 @ x` is `x2`, which is one vector or a stack of matrices. The stacks broadcast."""
    return _solved(Solve(), x1, x2)


def solve_triangular(
    a: TensorLike, b: TensorLike, /, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve` for one triangle of `a`, or without `left` the `x` for which `x @ a` is `b`.

    With `unitriangular`, the diagonal counts as ones, whatever it holds.
    """
    a, b = promoted(as_matrices("solve_triangular", a, square=True), b)
    if unitriangular:
        a = ops.where(identity_like(a) != 0, 1, a)
    if left:
        return _solved(SolveTriangular(bool(upper)), a, b)
    turned = SolveTriangular(not upper)
    return _solved(turned, a.mT, b) if b.ndim < 2 else _solved(turned, a.mT, b.mT).mT


def cholesky_solve(factor: TensorLike, b: TensorLike, /, *, upper: bool = False) -> Tensor:
    """`solve` for the matrix whose `cholesky` is `factor`.

    The factor comes first. PyTorch takes it second.
    """
    factor, b = promoted(as_matrices("cholesky_solve", factor, square=True), b)
    if b.ndim == 1:
        return cholesky_solve(factor, b[:, None], upper=upper)[..., 0]
    lower = factor.mT if upper else factor
    return solve_triangular(lower.mT, solve_triangular(lower, b, upper=False), upper=True)


def cholesky_inverse(factor: TensorLike, /, *, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose `cholesky` is `factor`."""
    factor = as_matrices("cholesky_inverse", factor, square=True)
    return cholesky_solve(factor, identity_like(factor), upper=upper)


def inv(x: TensorLike, /) -> Tensor:
    """The inverse of each matrix."""
    x = as_matrices("inv", x, square=True)
    return solve(x, identity_like(x))


def matrix_power(x: TensorLike, n: int, /) -> Tensor:
    """The product of `n` copies of each matrix, or for a negative `n` of its inverse."""
    x, n = as_matrices("matrix_power", x, square=True), operator.index(n)
    if n < 0:
        return matrix_power(inv(x), -n)
    if n <= 1:
        return (x if n else ops.broadcast_to(identity_like(x), x.shape)).copy()
    squares = matrix_power(x @ x, n // 2)
    return squares @ x if n % 2 else squares


def det(x: TensorLike, /) -> Tensor:
    """The determinant of each matrix."""
    return Det()(as_floating(x))


def slogdet(x: TensorLike, /) -> SlogdetResult:
    """The sign of each determinant, and the logarithm of its absolute value, which does not overflow."""
    logarithm, sign = Slogdet().outputs(as_floating(x))
    return SlogdetResult(sign, logarithm)


def _tolerances(x: Tensor, rtol: TensorLike | None) -> Tensor:
    dtype = compute_dtype(x.dtype)
    given = maximum(*x.shape[-2:]) * ops.finfo(dtype).eps if rtol is None else rtol
    return ops.broadcast_to(x._tensor(given, dtype), x.shape[:-2])


def pinv(x: TensorLike, /, *, rtol: TensorLike | None = None) -> Tensor:
    """The pseudo-inverse of each matrix. `rtol` is that of `matrix_rank`."""
    x = as_floating(as_matrices("pinv", x))
    return PseudoInverse()(x, _tolerances(x, rtol))


def matrix_rank(x: TensorLike, /, *, rtol: TensorLike | None = None) -> Tensor:
    """How many singular values exceed `rtol` times the largest. By default that is the longer side times epsilon."""
    x = as_floating(as_matrices("matrix_rank", x)).detach()
    values = svdvals(x._wide())
    return ops.count_nonzero(values > values[..., :1] * _tolerances(x, rtol)[..., None], axis=-1)
