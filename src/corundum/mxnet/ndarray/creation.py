"""Arrays made from data, or from a shape and a rule."""

from typing import Any

import numpy as np

from corundum.ir.dtypes import as_dtype
from corundum.mxnet.context import Context, current_context, device_of
from corundum.mxnet.modes import as_result
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.ndarray.functions import invoke
from corundum.mxnet.registry import find
from corundum.ops.arguments import ShapeLike
from corundum.tensor import Tensor, asarray

__all__ = ["arange", "array", "empty", "eye", "from_numpy", "full", "linspace", "ones", "zeros"]


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy of an array, a tensor or nested sequences. It is float32 unless `dtype` or an `NDArray` says otherwise."""
    device, stype = device_of(ctx), "default"
    if isinstance(source_array, NDArray):
        source_array, dtype, stype = source_array.tensor, dtype or source_array.dtype, source_array.stype
    elif hasattr(source_array, "tocsr"):  # One of SciPy's sparse matrices.
        source_array, dtype, stype = source_array.toarray(), dtype or source_array.dtype, "csr"
    dtype = as_dtype(np.dtype(np.float32 if dtype is None else dtype))
    values = source_array.detach() if isinstance(source_array, Tensor) else np.asarray(source_array, dtype, order="C")
    tensor = as_result(asarray(values, dtype=dtype, device=device))
    made: NDArray = NDArray._classes[stype](tensor, ctx or current_context())
    return made


def from_numpy(ndarray: Any) -> NDArray:
    """A copy of a NumPy array on the CPU, in its own dtype."""
    return array(ndarray, Context("cpu"), ndarray.dtype)


def _made(name: str, stype: str | None = None, out: NDArray | None = None, **attributes: Any) -> NDArray:
    made: NDArray = invoke(find(name), (), {**attributes, "out": out})
    return made if stype in (None, "default") else made.tostype(stype)


def zeros(
    shape: ShapeLike,
    ctx: Context | None = None,
    dtype: Any = None,
    stype: str | None = None,
    *,
    out: NDArray | None = None,
) -> NDArray:
    """An array of zeros."""
    return _made("_zeros", stype, out, shape=shape, ctx=ctx, dtype=dtype)


def empty(shape: ShapeLike, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> NDArray:
    """Zeros, so that no result can depend on what memory held before."""
    return zeros(shape, ctx, dtype, stype)


def ones(shape: ShapeLike, ctx: Context | None = None, dtype: Any = None, *, out: NDArray | None = None) -> NDArray:
    """An array of ones."""
    return _made("_ones", out=out, shape=shape, ctx=ctx, dtype=dtype)


def full(
    shape: ShapeLike, val: float, ctx: Context | None = None, dtype: Any = None, out: NDArray | None = None
) -> NDArray:
    """An array of this shape that holds `val` everywhere."""
    return _made("_full", out=out, shape=shape, value=val, ctx=ctx, dtype=dtype)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    *,
    ctx: Context | None = None,
    dtype: Any = None,
) -> NDArray:
    """From `start` up to but not including `stop`, each number `repeat` times. A single number is the `stop`."""
    return _made("_arange", start=start, stop=stop, step=step, repeat=repeat, ctx=ctx, dtype=dtype)


def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, ctx: Context | None = None, dtype: Any = None
) -> NDArray:
    """`num` evenly spaced numbers from `start` to `stop`, or without `endpoint` to one step short of it."""
    return _made("_linspace", start=start, stop=stop, num=num, endpoint=endpoint, ctx=ctx, dtype=dtype)


def eye(N: int, M: int = 0, k: int = 0, ctx: Context | None = None, dtype: Any = None) -> NDArray:  # noqa: N803
    """`N` rows and `M` columns, by default as many, with ones on diagonal `k`."""
    return _made("_eye", N=N, M=M, k=k, ctx=ctx, dtype=dtype)
