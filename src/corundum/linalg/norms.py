"""Norms. Where one is zero, so is its gradient."""

from math import inf

from corundum import ops
from corundum.linalg.arrangement import as_matrices
from corundum.linalg.factorizations import svdvals
from corundum.ops.arguments import TensorLike, as_tensor
from corundum.primitives.operators import Axes, normalize_axes
from corundum.tensor import Tensor
from corundum.torch_names import explaining


def _power(x: Tensor, exponent: float) -> Tensor:
    """Without the infinite slope that a root has at zero."""
    if exponent >= 1:
        return x**exponent
    return ops.where(x == 0, 0 if exponent > 0 else inf, ops.where(x == 0, 1, x) ** exponent)


def _norm(x: Tensor, axis: Axes, keepdims: bool, order: float) -> Tensor:
    if order == 0:
        return (x != 0).sum(axis, dtype=x.dtype, keepdims=keepdims)  # type: ignore[no-any-return]
    if order == -inf:
        return abs(x).min(axis, keepdims=keepdims)
    if order == inf:  # Nothing at all has the norm zero.
        return abs(x).max(axis, keepdims=keepdims) if x.size else x.sum(axis, keepdims=keepdims)
    if order in (1, 2) or not x.size:
        return _power((x * x if order == 2 else abs(x)).sum(axis, keepdims=keepdims), 1 / order)
    # High powers of ordinary numbers overflow, so the element that counts the most is scaled to one.
    scale = _norm(x.detach(), axis, True, order * inf)
    scale = ops.where((scale > 0) & (scale < inf), scale, 1)
    norm = _power(_power(abs(x) / scale, order).sum(axis, keepdims=True), 1 / order) * scale
    return norm if keepdims else norm.squeeze(normalize_axes(axis, x.ndim))


@explaining
def vector_norm(x: TensorLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` along `axis`, by default along all. The order 0 counts what is not zero."""
    if isinstance(ord, str):
        raise ValueError(f"vector_norm's order is a number, not {ord!r}.")
    x = as_tensor(x)
    return x._like_floating(_norm(x._wide(), axis, keepdims, ord))


def matrix_norm(x: TensorLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """A norm of each matrix.

    "fro" is that of its elements as one vector, and "nuc" the sum of its singular values. 1, 2 and `inf` give the
    largest column sum, singular value and row sum, and their negatives the smallest.
    """
    x = as_matrices("matrix_norm", x)
    if ord == "fro":
        norm = _norm(x._wide(), (-2, -1), False, 2)
    elif ord == "nuc":
        norm = svdvals(x._wide()).sum(-1)
    elif ord in (1, -1, 2, -2, inf, -inf):
        sizes = svdvals(x._wide()) if ord in (2, -2) else abs(x._wide()).sum(-2 if ord in (1, -1) else -1)
        norm = _norm(sizes, -1, False, float(ord) * inf)
    else:
        raise ValueError(f'matrix_norm\'s order is "fro", "nuc", or 1, 2 or inf with either sign, not {ord!r}.')
    return x._like_floating(norm[..., None, None] if keepdims else norm)
