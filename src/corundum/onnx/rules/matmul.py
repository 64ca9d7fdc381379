"""Matrix multiplication and attention."""

import math
from typing import cast

from corundum.compiler.patterns import Op
from corundum.ir.dtypes import bool_, is_floating
from corundum.ir.symbolic import provably_equal, upper_bound
from corundum.onnx.graph import ExportError, OnnxValue
from corundum.onnx.lowering import ExportedValue, emit, pattern, rule
from corundum.onnx.rules.elementwise import computable, converted
from corundum.primitives.elementwise.arithmetic import Add
from corundum.primitives.elementwise.transcendental import Exp
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.attention import Attention, filled, hide_later_keys
from corundum.primitives.nn.softmax import Softmax
from corundum.primitives.shape.views import transpose_matrices


def _gemm(primitive: MatMul, a: ExportedValue, b: ExportedValue, *bias: ExportedValue) -> OnnxValue | None:
    if a.ndim != 2 or b.ndim != 2 or not is_floating(a.dtype) or not upper_bound(a.shape[1]):
        return None
    return emit("Gemm", a, b.astype(a.dtype), *bias, transB=int(primitive.transposed))


@rule(MatMul)
def matmul(primitive: MatMul, a: ExportedValue, b: ExportedValue) -> OnnxValue:
    if primitive.transposed and (product := _gemm(primitive, a, b)):
        return product
    wide = computable(a)
    right = (transpose_matrices(b) if primitive.transposed else b).astype(wide.dtype)
    return converted(emit("MatMul", wide, right), wide.dtype, a.dtype)


@pattern(Op(Add, Op(MatMul, "a", "b", name="product", single_use=True), "bias", name="out"))
def linear(
    out: ExportedValue, product: ExportedValue, a: ExportedValue, b: ExportedValue, bias: ExportedValue
) -> OnnxValue | None:
    if not provably_equal(out.shape, product.shape) or bias.ndim > 1:
        return None
    return _gemm(cast(MatMul, product.primitive), a, b, bias)


@rule(Attention)
def attention(
    primitive: Attention, query: ExportedValue, key: ExportedValue, value: ExportedValue, *extras: ExportedValue
) -> list[ExportedValue]:
    if primitive.dropout:
        raise ExportError("its dropout is random")
    mask, offset, last = primitive.optional(extras)[0], primitive.offset(extras), query.ndim - 1
    specs = primitive.specs([x.spec for x in (query, key, value, *extras)])
    if not upper_bound(key.shape[-2]):
        return [query._constant(0, spec.dtype).broadcast(spec.shape) for spec in specs]
    scores = MatMul(transposed=True)(query, key) * primitive.scale
    if mask is not None:
        scores = mask.select(scores, -math.inf) if mask.dtype == bool_ else scores + mask.astype(scores.dtype)
    if primitive.causal:
        scores = cast(ExportedValue, hide_later_keys(scores, offset))
        value = cast(ExportedValue, filled(value, query.shape[-2], offset))
    weights, row_max = Softmax(last)(scores), scores.max(last, keepdims=True)
    inverse_sum = 1 / Exp()(scores - row_max).sum(last, keepdims=True)
    results = [MatMul()(weights, value), row_max, inverse_sum]
    if mask is not None or offset is not None:  # Only these can hide every key from a query.
        results = [(row_max == -math.inf).select(0, result) for result in results]
    return [result.astype(spec.dtype).broadcast(spec.shape) for result, spec in zip(results, specs, strict=True)]
