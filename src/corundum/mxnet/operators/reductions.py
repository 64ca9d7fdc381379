"""Operators that reduce or order the elements along axes."""

from collections.abc import Callable
from math import prod
from typing import Any, Literal, TypeAlias

from corundum import linalg, ops
from corundum.ir.dtypes import bool_, compute_dtype, int64, is_floating
from corundum.ir.spec import Shape
from corundum.mxnet.base import require
from corundum.mxnet.operators.binary import divide
from corundum.mxnet.registry import operator
from corundum.primitives.operators import normalize_axes, normalize_axis
from corundum.tensor import Function, Tensor

PositionName: TypeAlias = Literal["float16", "float32", "float64", "int32", "int64", "uint8"]
TotalName: TypeAlias = Literal["float16", "float32", "float64", "int32", "int64", "int8"]


def _reduced_axes(data: Tensor, axis: Shape | None, exclude: bool = False) -> Shape:
    named = normalize_axes(axis or None, data.ndim)
    return tuple(each for each in range(data.ndim) if each not in named) if exclude and axis else named


def _reduction(name: str, meaning: str, compute: Callable[[Tensor, Shape], Tensor], *aliases: str) -> None:
    """`compute` keeps the axes that it reduces."""

    def function(data: Tensor, *, axis: Shape | None = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
        axes = _reduced_axes(data, axis, exclude)
        result = compute(data, axes).astype(data.dtype)
        return result if keepdims else result.squeeze(axes)

    function.__doc__ = f"{meaning} along `axis`, by default along all. With `exclude`, it is along the other axes."
    operator(name, aliases=aliases)(function)


def _mean(data: Tensor, axes: Shape) -> Any:
    if is_floating(data.dtype):
        return data.mean(axes, keepdims=True)
    return divide(data.sum(axes, keepdims=True), prod(data.shape[axis] for axis in axes))


class _Extreme(Function):
    """Each of several equal winners gets the whole gradient, where corundum's own `max` shares it out."""

    @staticmethod
    def forward(context: Any, data: Tensor, axes: Shape, extreme: Callable[..., Tensor]) -> Tensor:
        best = extreme(data, axes, keepdims=True)
        context.save_for_backward(data, best)
        return best

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        data, best = context.saved_tensors
        return ops.where(data == best, grad, 0), None, None


_reduction("sum", "The sum", lambda x, axes: x.sum(axes, keepdims=True), "sum_axis")
_reduction("prod", "The product", lambda x, axes: x.prod(axes, keepdims=True))
_reduction("mean", "The mean", _mean)
_reduction("nansum", "The sum of all but NaN", lambda x, axes: ops.nansum(x, axis=axes, keepdims=True))
_reduction("nanprod", "The product of all but NaN", lambda x, axes: ops.nanprod(x, axis=axes, keepdims=True))
_reduction("max", "The largest element", lambda x, axes: _Extreme.apply(x, axes, Tensor.max), "max_axis")
_reduction("min", "The smallest element", lambda x, axes: _Extreme.apply(x, axes, Tensor.min), "min_axis")


@operator("norm")
def norm(
    data: Tensor, *, ord: int = 2, axis: Shape | None = None, out_dtype: TotalName | None = None, keepdims: bool = False
) -> Tensor:
    """The L1 or the L2 norm of the elements along `axis`, by default of all."""
    require(ord in (1, 2), f"ord must be 1 or 2, not {ord}.")
    dtype = out_dtype or data.dtype
    wide = data.astype(compute_dtype(ops.result_type(data.dtype, dtype)) if is_floating(data.dtype) else "float64")
    return linalg.vector_norm(wide, axis=_reduced_axes(data, axis), keepdims=keepdims, ord=ord).astype(dtype)


@operator("moments", outputs=2)
def moments(data: Tensor, *, axes: Shape | None = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance along `axes`, by default along all."""
    mean, variance = data.mean(axes or None, keepdims=keepdims), data.var(axes or None, keepdims=keepdims)
    return mean.astype(data.dtype), variance.astype(data.dtype)


@operator("cumsum", graph_name="_np_cumsum")
def cumsum(a: Tensor, *, axis: int | None = None, dtype: TotalName | None = None) -> Tensor:
    """The running sum along `axis`, by default of the flattened array."""
    return a.cumsum(axis, dtype=dtype or (int64 if a.dtype == bool_ else a.dtype))


@operator("argmax")
def argmax(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first position of the largest element along `axis`, in the dtype of `data`."""
    return data.argmax(axis, keepdims=keepdims).astype(data.dtype)


@operator("argmin")
def argmin(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first position of the smallest element along `axis`, in the dtype of `data`."""
    return data.argmin(axis, keepdims=keepdims).astype(data.dtype)


@operator("argmax_channel")
def argmax_channel(data: Tensor) -> Tensor:
    """`argmax` along axis 1."""
    return argmax(data, axis=1)


def _lines(data: Tensor, axis: int | None) -> tuple[Tensor, int]:
    return (data.flatten(), 0) if axis is None else (data, normalize_axis(axis, data.ndim))


@operator("sort")
def sort(data: Tensor, *, axis: int | None = -1, is_ascend: bool = True) -> Tensor:
    """The elements in order along `axis`. With None, the array is flattened first."""
    lines, axis = _lines(data, axis)
    return ops.sort(lines, axis=axis, descending=not is_ascend)


@operator("argsort")
def argsort(data: Tensor, *, axis: int | None = -1, is_ascend: bool = True, dtype: PositionName = "float32") -> Tensor:
    """The positions that `sort` takes its elements from."""
    lines, axis = _lines(data, axis)
    return ops.argsort(lines, axis=axis, descending=not is_ascend).astype(dtype)


@operator("topk", outputs=lambda a: 2 if a.ret_typ == "both" else 1)
def topk(
    data: Tensor,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["both", "indices", "mask", "value"] = "indices",
    is_ascend: bool = False,
    dtype: PositionName = "float32",
) -> list[Tensor]:
    """The `k` largest elements along `axis`, or with `is_ascend` the smallest. A `k` below one means all.

    It gives their "indices", their "value", "both", or a "mask" in the shape of `data` with ones in their places.
    """
    lines, axis = _lines(data, axis)
    length = lines.shape[axis]
    require(k <= length, f"k is {k}, but the axis has {length} elements.")
    k = k if k > 0 else length
    if ret_typ == "mask":
        ranks = ops.argsort(ops.argsort(lines, axis=axis, descending=not is_ascend), axis=axis)
        return [(ranks < k).astype(data.dtype).reshape(data.shape)]
    values, positions = ops.top_k(lines, k, axis=axis, largest=not is_ascend)
    return [positions.astype(dtype)] if ret_typ == "indices" else [values, positions.astype(dtype)]
