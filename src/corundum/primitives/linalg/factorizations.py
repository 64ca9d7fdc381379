"""Factorisations of stacks of matrices. LAPACK does the work, in host steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array
from corundum.ir.errors import GradientError
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Sample, Saves
from corundum.ir.spec import Spec
from corundum.ir.symbolic import length_of, minimum, span
from corundum.primitives.elementwise.arithmetic import where
from corundum.primitives.linalg.solvers import OnMatrices, SolveTriangular, diagonals, product
from corundum.primitives.shape.indexing import Concat
from corundum.primitives.shape.views import slice_along, zeros
from corundum.primitives.shape.views import transpose_matrices as transposed

# Samples are drawn element by element, so only the smallest are symmetric.
_SYMMETRIC = (Sample(Draw((3, 1, 1), 1, 2)),)


def _as_row(vectors: Operand) -> Operand:
    return vectors.reshape((*vectors.shape[:-1], 1, vectors.shape[-1]))


def _columns(x: Operand, positions: range) -> Operand:
    return slice_along(x.shape, x.ndim - 1, positions)(x)


def _symmetric(x: Operand) -> Operand:
    return (x + transposed(x)) * 0.5


def _skew(x: Operand) -> Operand:
    return (x - transposed(x)) * 0.5


def _quotient(x: Operand, gap: Operand) -> Operand:
    """Zero wherever `x` is, even over no gap: it does no harm that vectors are ambiguous if nothing uses them."""
    return x / where((x == 0) & (gap == 0), 1, gap)


def _or_zeros(grads: Sequence[Operand | None], outs: Sequence[Operand]) -> list[Operand]:
    return [zeros(out, out.shape) if grad is None else grad for grad, out in zip(grads, outs, strict=True)]


class Cholesky(OnMatrices):
    """The lower factor. It reads the lower triangle, and its gradient is that among symmetric matrices."""

    saves, samples = Saves.OUTPUTS, _SYMMETRIC

    def infer(self, x: Spec) -> Spec:
        self.require_matrices(x, square=True)
        return x

    def reference(self, x: Array) -> Any:
        self.require_finite(np.tril(x))
        return self.attempt(np.linalg.cholesky, "is not positive definite", x)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        upper, solve = transposed(out), SolveTriangular(upper=True)
        inner = product(upper, where(diagonals(out) <= 0, grad, 0))
        mirrored = where(diagonals(out) <= 0, inner, transposed(inner))
        return (_symmetric(solve(upper, transposed(solve(upper, mirrored)))) * 0.5,)


class Eigh(OnMatrices):
    """Ascending eigenvalues, and eigenvectors as columns. It treats its operand as `Cholesky` does."""

    saves, samples = Saves.OUTPUTS, _SYMMETRIC

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        self.require_matrices(x, square=True)
        return x.with_shape(x.shape[:-1]), x

    def reference(self, x: Array) -> Any:
        self.require_finite(np.tril(x))
        return self.attempt(np.linalg.eigh, "has eigenvalues that do not converge", x)

    def gradient(self, grads: tuple[Operand | None, ...], outs: tuple[Operand, ...], x: Operand) -> Gradients:
        values, vectors = _as_row(outs[0]), outs[1]
        inner = where(diagonals(vectors) == 0, _as_row(_or_zeros(grads, outs)[0]), 0)
        if grads[1] is not None:
            inner += _quotient(_skew(product(transposed(vectors), grads[1])), values - transposed(values))
        return (product(vectors, inner, transposed(vectors)),)


class Qr(OnMatrices):
    """With `complete`, the first factor is square."""

    complete: bool
    samples = (Sample((2, 5, 3), complete=False), Sample((3, 5), complete=True), Sample((4, 4), complete=False))

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        self.require_matrices(x)
        *stack, rows, columns = x.shape
        inner = rows if self.complete else minimum(rows, columns)
        return x.with_shape((*stack, rows, inner)), x.with_shape((*stack, inner, columns))

    def reference(self, x: Array) -> Any:
        return np.linalg.qr(x, "complete" if self.complete else "reduced")

    def gradient(self, grads: tuple[Operand | None, ...], outs: tuple[Operand, ...], x: Operand) -> Gradients:
        (q, r), (of_q, of_r), (rows, columns) = outs, _or_zeros(grads, outs), x.shape[-2:]
        if self.complete and rows > columns:
            raise GradientError(f'The complete qr of {x.spec} is not unique, so it has no gradient. Use "reduced".')
        if rows >= columns:
            return (self._of_tall(q, r, of_q, of_r),)
        # The first columns decide `q`, and the others are only turned by it.
        square, rest = span(rows), span(rows, columns)
        of_q += product(_columns(x, rest), transposed(_columns(of_r, rest)))
        of_square = self._of_tall(q, _columns(r, square), of_q, _columns(of_r, square))
        return (Concat(x.ndim - 1)(of_square, product(q, _columns(of_r, rest))),)

    def _of_tall(self, q: Operand, r: Operand, of_q: Operand, of_r: Operand) -> Operand:
        inner = product(r, transposed(of_r)) - product(transposed(of_q), q)
        mirrored = where(diagonals(inner) <= 0, inner, transposed(inner))
        return transposed(SolveTriangular(upper=True)(r, transposed(of_q + product(q, mirrored))))


class Svd(OnMatrices):
    """`u`, descending singular values and `vh`. The vectors that `full` adds are arbitrary, and pass no gradient."""

    full: bool
    saves = Saves.OUTPUTS
    samples = (Sample((2, 5, 3), full=False), Sample((3, 5), full=True), Sample((4, 4), full=False))

    def infer(self, x: Spec) -> tuple[Spec, Spec, Spec]:
        self.require_matrices(x)
        *stack, rows, columns = x.shape
        count = minimum(rows, columns)
        u, vh = (rows, rows if self.full else count), (columns if self.full else count, columns)
        return x.with_shape((*stack, *u)), x.with_shape((*stack, count)), x.with_shape((*stack, *vh))

    def reference(self, x: Array) -> Any:
        self.require_finite(x)
        return self.attempt(lambda x: np.linalg.svd(x, self.full), "has singular values that do not converge", x)

    def gradient(self, grads: tuple[Operand | None, ...], outs: tuple[Operand, ...], x: Operand) -> Gradients:
        given, values, paired = _or_zeros(grads, outs), _as_row(outs[1]), span(outs[1].shape[-1])
        u, of_u = _columns(outs[0], paired), _columns(given[0], paired)
        v, of_v = _columns(transposed(outs[2]), paired), _columns(transposed(given[2]), paired)
        if grads[0] is None and grads[2] is None:
            return (product(u * _as_row(given[1]), transposed(v)),)
        within_u, within_v = product(transposed(u), of_u), product(transposed(v), of_v)
        inner = (
            where(diagonals(within_u) == 0, _as_row(given[1]), 0)
            + _quotient(_skew(within_u + within_v), values - transposed(values))
            + _quotient(_skew(within_u - within_v), values + transposed(values))
        )
        total = product(u, inner, transposed(v))
        # The longer vectors can also turn out of the space that they span.
        if x.shape[-2] > length_of(paired):
            total += product(_quotient(of_u - product(u, within_u), values), transposed(v))
        if x.shape[-1] > length_of(paired):
            total += product(u, transposed(_quotient(of_v - product(v, within_v), values)))
        return (total,)
