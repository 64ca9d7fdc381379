"""Tensors from a shape and a rule, or from random numbers."""

from corundum import ops, random
from corundum.aten.promotion import converted
from corundum.ir.dtypes import DType, float32, int64
from corundum.ir.spec import Spec
from corundum.onnx.reader.known import Known
from corundum.onnx.reader.operators.table import Ints, operator
from corundum.tensor import Tensor


@operator("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: Known | None = None, device: str) -> Tensor:
    if value is None:
        return ops.zeros(tuple(shape), device=device)
    return ops.full(tuple(shape), value.items[0], dtype=value.dtype, device=device)


@operator("Range")
def range_(start: Known, limit: Known, delta: Known, *, stash_type: DType = float32, device: str) -> Tensor:
    bounds = [int(n) if type(n) is float and n.is_integer() else n for x in (start, limit, delta) for n in x.items]
    return ops.arange(*bounds, dtype=start.dtype, device=device)


@operator("EyeLike")
def eye_like(x: Spec, *, dtype: DType | None = None, k: int = 0, device: str) -> Tensor:
    return ops.eye(*x.shape, k=k, dtype=x.dtype if dtype is None else dtype, device=device)


@operator("OneHot")
def one_hot(indices: Tensor, depth: int, values: Tensor, *, axis: int = -1) -> Tensor:
    depth = int(depth) if isinstance(depth, float) else depth
    labels = ops.expand_dims(converted(indices, int64), axis)
    classes = ops.arange(depth, device=indices.device).reshape(-1, *[1] * (labels.ndim - 1 - axis % labels.ndim))
    return ops.where(ops.where(labels < 0, labels + depth, labels) == classes, values[1], values[0])


# No `seed` is taken: the numbers of one runtime's seed are not those of another's.
@operator("RandomNormal", varies=True)
def normal(*, shape: Ints, dtype: DType = float32, mean: float = 0.0, scale: float = 1.0, device: str) -> Tensor:
    return random.normal(mean, scale, tuple(shape), dtype=dtype, device=device)


@operator("RandomUniform", varies=True)
def uniform(*, shape: Ints, dtype: DType = float32, low: float = 0.0, high: float = 1.0, device: str) -> Tensor:
    return random.uniform(low, high, tuple(shape), dtype=dtype, device=device)


@operator("RandomNormalLike", varies=True)
def normal_like(x: Spec, *, dtype: DType | None = None, mean: float = 0.0, scale: float = 1.0, device: str) -> Tensor:
    return random.normal(mean, scale, x.shape, dtype=x.dtype if dtype is None else dtype, device=device)


@operator("RandomUniformLike", varies=True)
def uniform_like(x: Spec, *, dtype: DType | None = None, low: float = 0.0, high: float = 1.0, device: str) -> Tensor:
    return random.uniform(low, high, x.shape, dtype=x.dtype if dtype is None else dtype, device=device)
