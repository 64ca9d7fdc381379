"""Matrix products."""

from corundum import linalg
from corundum.aten import products
from corundum.aten.promotion import converted
from corundum.ir.dtypes import int64, is_floating
from corundum.onnx.reader.operators.table import operator
from corundum.tensor import Tensor


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return products.matmul(a, b)


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,  # noqa: N803
    transB: bool = False,  # noqa: N803
) -> Tensor:
    out = (a.mT if transA and a.ndim > 1 else a) @ (b.mT if transB else b)
    product = out if alpha == 1 else out * alpha
    if c is not None and beta:
        product = product + converted(c if beta == 1 else c * beta, product.dtype)
    return converted(product, out.dtype)


@operator("Einsum")
def einsum(first: Tensor, *others: Tensor, equation: str) -> Tensor:
    if is_floating(first.dtype):
        return products.einsum(equation, [first, *others])
    return converted(products.einsum(equation, [converted(x, int64) for x in (first, *others)]), first.dtype)


@operator("Det")
def det(x: Tensor) -> Tensor:
    return linalg.det(x)
