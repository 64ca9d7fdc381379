"""What several families of operators share: the types of their attributes, and MXNet's way with indices."""

from typing import Any, Literal, TypeAlias

from corundum import ops
from corundum.ir.dtypes import Number, as_dtype, bool_, extremes, int64, is_floating
from corundum.mxnet.base import require
from corundum.primitives.shape.indexing import CheckIndices
from corundum.tensor import Tensor

FloatName: TypeAlias = Literal["float16", "float32", "float64"]
NumberName: TypeAlias = Literal["bfloat16", "float16", "float32", "float64", "int32", "int64", "int8", "uint8"]
DTypeName: TypeAlias = Literal[NumberName, "bool"]


def as_positions(indices: Tensor, length: int, mode: str = "clip") -> Tensor:
    """Indices of any dtype as positions along an axis. `mode` is "clip", "wrap" or "raise", for those outside it."""
    require(length or not indices.size, "an empty axis has no positions.")
    positions = indices.detach().astype(int64)
    if mode == "raise":
        return CheckIndices(length, table=True)(positions)
    return positions % length if mode == "wrap" else ops.clip(positions, 0, length - 1)


def number_like(number: float, dtype: Any) -> Number:
    """`number` as C would convert it to `dtype`: an integer drops the fraction and wraps around."""
    dtype = as_dtype(dtype)
    if is_floating(dtype):
        return number
    if dtype == bool_:
        return bool(number)
    lowest, highest = extremes(dtype)
    return (int(number) - int(lowest)) % (int(highest) - int(lowest) + 1) + int(lowest)


def require_same_shapes(*inputs: Tensor) -> None:
    require(all(x.shape == inputs[0].shape for x in inputs), "the inputs must have one shape.")
