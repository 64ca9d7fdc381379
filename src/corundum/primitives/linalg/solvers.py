"""Linear systems, inverses and determinants of stacks of matrices. LAPACK does the work, in host steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array, float64
from corundum.ir.errors import LinAlgError
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Precision, Primitive, Sample, Saves
from corundum.ir.spec import Spec
from corundum.primitives.elementwise.arithmetic import Iota, broadcast_shapes, where
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.shape.views import transpose_matrices, zeros

_WHOLE_TRIANGLE = 64
"""Up to this size a triangular system goes to LAPACK's general solver, the only one that NumPy has."""


def product(first: Operand, *others: Operand) -> Operand:
    for other in others:
        first = MatMul()(first, other)
    return first


def diagonals(x: Operand) -> Operand:
    """The number of the diagonal that each element of a matrix is on: zero on the main one, and positive above it."""
    return Iota((1, x.shape[-1])).like(x) - Iota((x.shape[-2], 1)).like(x)


def inverse(x: Operand) -> Operand:
    return Solve()(x, (diagonals(x) == 0).astype(x.dtype))


def per_matrix(x: Operand) -> Operand:
    """A number for each matrix, in a shape that broadcasts with the matrices."""
    return x.reshape((*x.shape, 1, 1))


class OnMatrices(Primitive):
    kind, precision = Kind.OPAQUE, Precision.WIDE

    def require_matrices(self, x: Spec, *, square: bool = False) -> None:
        self.require_dtype(x)
        self.require(x.ndim >= 2, "a matrix needs two axes", x)
        self.require(not square or x.shape[-1] == x.shape[-2], "the matrices must be square", x)

    def refuse(self, failed: Array | np.bool_, problem: str) -> None:
        """Raise for the first matrix of the stack that has failed, if any has."""
        if failed.any():
            place = f" at {np.argwhere(failed)[0].tolist()}" if failed.ndim else ""
            raise LinAlgError(f"{self.name}: the matrix{place} {problem}.")

    def require_finite(self, x: Array) -> None:
        """Otherwise LAPACK's iterations may never end, and whether it raises depends on its build."""
        self.refuse(~np.isfinite(x).all((-2, -1)), "holds NaN or infinity")

    def attempt(self, function: Callable[..., Any], problem: str, x: Array, *others: Array) -> Any:
        """Call NumPy, which does not tell which matrix it has failed on."""
        try:
            return function(x, *others)
        except np.linalg.LinAlgError:
            failed = np.zeros(x.shape[:-2], bool)
        for place in np.ndindex(failed.shape):
            try:
                function(x[place], *[x[place]] * len(others))
            except np.linalg.LinAlgError:
                failed[place] = True
        self.refuse(failed, problem)
        raise AssertionError("what fails in a stack fails alone")


class _System(OnMatrices):
    """The `x` for which `a @ x` is `b`. The stacks broadcast."""

    def infer(self, a: Spec, b: Spec) -> Spec:
        self.require_matrices(a, square=True)
        self.require_dtype(a, b)
        self.require(b.ndim >= 2 and b.shape[-2] == a.shape[-1], f"the second needs {a.shape[-1]} rows", a, b)
        stack = broadcast_shapes(self, a.with_shape(a.shape[:-2]), b.with_shape(b.shape[:-2]))
        return b.with_shape((*stack, *b.shape[-2:]))


class Solve(_System):
    samples = (Sample((2, 4, 4), (4, 3)), Sample((3, 3), (2, 3, 1)))

    def reference(self, a: Array, b: Array) -> Any:
        return self.attempt(np.linalg.solve, "is singular", a, b)

    def gradient(self, grad: Operand, out: Operand, a: Operand, b: Operand) -> Gradients:
        of_b = self(transpose_matrices(a), grad)
        return lambda: -MatMul(transposed=True)(of_b, out), of_b


def _substituted(upper: Array, b: Array) -> Any:
    half = upper.shape[-1] // 2
    if upper.shape[-1] <= _WHOLE_TRIANGLE:
        return np.linalg.solve(upper, b)  # With zeros below the diagonal, it exchanges no rows.
    last = _substituted(upper[..., half:, half:], b[..., half:, :])
    first = _substituted(upper[..., :half, :half], b[..., :half, :] - upper[..., :half, half:] @ last)
    return np.concatenate([first, last], -2)


class SolveTriangular(_System):
    """Reads one triangle of `a`."""

    upper: bool
    samples = tuple(Sample(Draw((2, 4, 4), 1, 2), (4, 3), upper=upper) for upper in (True, False))

    def reference(self, a: Array, b: Array) -> Any:
        self.refuse((a.diagonal(0, -2, -1) == 0).any(-1), "is singular, as its diagonal holds a zero")
        a, b = a.astype(float64), b.astype(float64)
        if self.upper:
            return _substituted(np.triu(a), b)
        return _substituted(np.triu(a[..., ::-1, ::-1]), b[..., ::-1, :].copy())[..., ::-1, :].copy()

    def gradient(self, grad: Operand, out: Operand, a: Operand, b: Operand) -> Gradients:
        of_b = SolveTriangular(not self.upper)(transpose_matrices(a), grad)
        read = diagonals(a) >= 0 if self.upper else diagonals(a) <= 0
        return lambda: where(read, -MatMul(transposed=True)(of_b, out), 0), of_b


class PseudoInverse(OnMatrices):
    """Singular values count as zero up to `tolerance` times the largest, which has the shape of the stack."""

    samples = tuple(Sample(shape, Draw((2,), 1e-4, 1e-3)) for shape in ((2, 3, 5), (2, 4, 2)))

    def infer(self, x: Spec, tolerance: Spec) -> Spec:
        self.require_matrices(x)
        self.require(tolerance.shape == x.shape[:-2], "each matrix needs one tolerance", x, tolerance)
        return x.with_shape((*x.shape[:-2], x.shape[-1], x.shape[-2]))

    def reference(self, x: Array, tolerance: Array) -> Any:
        self.require_finite(x)
        return np.linalg.pinv(x.astype(float64), tolerance)

    def gradient(self, grad: Operand, out: Operand, x: Operand, tolerance: Operand) -> Gradients:
        # Golub and Pereyra's rule. Going back through singular vectors would fail where their values are equal.
        turned, out_turned = transpose_matrices(grad), transpose_matrices(out)
        left, right = product(turned, out, out_turned), product(out_turned, out, turned)
        outside = left - product(x, product(out, left)) + right - product(right, out, x)
        return outside - product(out_turned, grad, out_turned), None


class Det(OnMatrices):
    saves, samples = Saves.INPUTS, (Sample((2, 4, 4)), Sample((1, 1)))

    def infer(self, x: Spec) -> Spec:
        self.require_matrices(x, square=True)
        return x.with_shape(x.shape[:-2])

    def reference(self, x: Array) -> Any:
        return np.linalg.det(x)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (per_matrix(grad) * Cofactors()(x),)


class Cofactors(OnMatrices):
    """The determinant times the transposed inverse, or its limit for a singular matrix."""

    samples = Det.samples

    def infer(self, x: Spec) -> Spec:
        self.require_matrices(x, square=True)
        return x

    def reference(self, x: Array) -> Array:
        x = x.astype(float64)
        determinant, out = np.asarray(np.linalg.det(x)), np.full(x.shape, np.nan)
        finite = np.isfinite(x).all((-2, -1))
        regular, singular = finite & (determinant != 0), finite & (determinant == 0)
        out[regular] = determinant[regular][:, None, None] * np.linalg.inv(x[regular]).mT
        u, values, vh = np.linalg.svd(x[singular])
        others = np.where(np.eye(x.shape[-1], dtype=bool), 1, values[:, None]).prod(-1)
        out[singular] = np.linalg.det(u @ vh)[:, None, None] * (u * others[:, None]) @ vh
        return out

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        turned = transpose_matrices(inverse(x))
        return ((grad * turned).sum((-2, -1), keepdims=True) * out - product(out, transpose_matrices(grad), turned),)


class Slogdet(OnMatrices):
    """The logarithm of the determinant's absolute value, and its sign."""

    saves, samples = Saves.INPUTS, Det.samples

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        self.require_matrices(x, square=True)
        return x.with_shape(x.shape[:-2]), x.with_shape(x.shape[:-2])

    def reference(self, x: Array) -> Any:
        return np.linalg.slogdet(x)[::-1]

    def gradient(self, grads: tuple[Operand | None, ...], outs: tuple[Operand, ...], x: Operand) -> Gradients:
        if grads[0] is None:
            return (zeros(x, x.shape),)
        return (per_matrix(grads[0]) * transpose_matrices(inverse(x)),)
