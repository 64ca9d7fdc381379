"""Matrix products, and distances between vectors."""

from collections.abc import Sequence

from corundum import linalg, ops
from corundum.aten.arithmetic import add, mul
from corundum.aten.axes import with_axis
from corundum.aten.creation import triu_indices
from corundum.aten.patterns import recognized
from corundum.aten.promotion import converted, promoted, scaled
from corundum.aten.reductions import total, vector_norm
from corundum.aten.table import operator, refuse_if
from corundum.ir.dtypes import Number, int32, int64, is_floating
from corundum.ir.spec import broadcast
from corundum.linalg import distances
from corundum.nn import functional as F
from corundum.tensor import Tensor


@operator("matmul linalg_matmul vdot")
def matmul(self: Tensor, other: Tensor) -> Tensor:
    return recognized(self @ other)


operator("mm bmm")(lambda self, mat2: matmul(self, mat2))
operator("mv")(lambda self, vec: matmul(self, vec))
operator("dot")(lambda self, tensor: matmul(self, tensor))
operator("outer ger")(lambda self, vec2: mul(self[:, None], vec2))
operator("_int_mm")(lambda self, mat2: converted(self, int32) @ converted(mat2, int32))


@operator("linear")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    out = F.linear(input, weight) if weight.ndim == 2 else input @ weight
    return out if bias is None else out + converted(bias, out.dtype)


def _accumulated(x: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    """`beta * x + alpha * product`. With a `beta` of zero, not even a NaN in `x` counts."""
    if beta == 0:
        return scaled(product, alpha)._broadcast(broadcast(x.shape, product.shape) or product.shape)
    return add(scaled(product, alpha), scaled(converted(x, product.dtype), beta))


@operator("addmm")
def addmm(self: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return _accumulated(self, mat1 @ mat2, beta, alpha)


@operator("addmv")
def addmv(self: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return _accumulated(self, mat @ vec, beta, alpha)


@operator("addr")
def addr(self: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    x, product = promoted(self, mul(vec1[:, None], vec2))
    return _accumulated(x, product, beta, alpha)


@operator("baddbmm")
def baddbmm(self: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return _accumulated(self, matmul(batch1, batch2), beta, alpha)


@operator("addbmm")
def addbmm(self: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
    return _accumulated(self, ops.tensordot(batch1, batch2, axes=((0, 2), (0, 1))), beta, alpha)


@operator("einsum")
def einsum(equation: str, tensors: Sequence[Tensor], *, path: Sequence[int] | None = None) -> Tensor:
    narrow = any(not is_floating(x.dtype) and x.dtype != int64 for x in tensors)
    refuse_if(narrow, "an einsum of narrow integers, whose dtype depends on PyTorch's order of work")
    inputs, arrow, output = equation.partition("->")
    if arrow and "..." in inputs and "..." not in output:  # NumPy would refuse to sum over those axes.
        out = ops.einsum(f"{inputs}->...{output}", *tensors)
        return out.sum(range(out.ndim - len(output.replace(" ", ""))), dtype=out.dtype)
    return recognized(ops.einsum(equation, *tensors))


@operator("tensordot")
def tensordot(self: Tensor, other: Tensor, dims_self: Sequence[int], dims_other: Sequence[int]) -> Tensor:
    for own, others in zip(dims_self, dims_other, strict=True):  # A length of one broadcasts.
        if other.shape[others] == 1 != self.shape[own]:
            self = total(self, own, True, dtype=self.dtype)
        elif self.shape[own] == 1 != other.shape[others]:
            other = total(other, others, True, dtype=other.dtype)
    return ops.tensordot(self, other, axes=(dims_self, dims_other))


@operator("inner")
def inner(self: Tensor, other: Tensor) -> Tensor:
    return tensordot(self, other, [-1], [-1]) if self.ndim and other.ndim else mul(self, other)


@operator("bilinear")
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    out = ops.vecdot(tensordot(input1, weight, [-1], [1]), input2[..., None, :])
    return out if bias is None else out + bias


@operator("kron")
def kron(self: Tensor, other: Tensor) -> Tensor:
    ndim = max(self.ndim, other.ndim)
    pairs = list(zip(*((1,) * (ndim - x.ndim) + x.shape for x in (self, other)), strict=True))
    left = self.reshape([length for outer, _ in pairs for length in (outer, 1)])
    right = other.reshape([length for _, inner in pairs for length in (1, inner)])
    return mul(left, right).reshape([outer * inner for outer, inner in pairs])


@operator("linalg_cross")
def cross(self: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    return linalg.cross(self, other, axis=dim)


@operator("trace")
def trace(self: Tensor) -> Tensor:
    return total(linalg.diagonal(self))


@operator("cosine_similarity")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    return F.cosine_similarity(with_axis(x1), with_axis(x2), dim, eps)


@operator("pairwise_distance")
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    return F.pairwise_distance(x1, x2, p, eps, keepdim)


@operator("cdist _cdist_forward")
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: int | None = None) -> Tensor:
    return distances.cdist(x1, x2, p, distances.BY_PRODUCT if compute_mode == 1 else distances.DIRECT)


@operator("pdist _pdist_forward")
def pdist(self: Tensor, p: float = 2.0) -> Tensor:
    first, second = triu_indices(self.shape[0], self.shape[0], 1, device=self.device)
    return vector_norm(self[first] - self[second], p, -1)
