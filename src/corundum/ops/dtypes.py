"""Questions about dtypes."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from corundum.ir.dtypes import FLOATING, INTEGER, NUMERIC, DType, as_dtype, bool_, is_floating, promote
from corundum.ir.errors import DTypeError
from corundum.ops.arguments import TensorLike, as_tensor, dtype_of
from corundum.tensor import Tensor

_KINDS: dict[str, tuple[DType, ...]] = {
    "bool": (bool_,),
    "signed integer": tuple(dtype for dtype in INTEGER if dtype.kind == "i"),
    "unsigned integer": tuple(dtype for dtype in INTEGER if dtype.kind == "u"),
    "integral": INTEGER,
    "real floating": FLOATING,
    "complex floating": (),
    "numeric": NUMERIC,
}


class FloatLimits(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerLimits(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def astype(x: TensorLike, dtype: Any, /, *, copy: bool = True, device: str | None = None) -> Tensor:
    """`x` in another dtype. Without `copy`, that is `x` itself if it has that dtype already."""
    x = as_tensor(x)
    converted = x.astype(dtype) if as_dtype(dtype) != x.dtype else x.copy() if copy else x
    return converted if device is None or device == converted.device else converted.to(device)


def finfo(type: Any, /) -> FloatLimits:
    """The limits of a floating-point dtype, or of a tensor's."""
    dtype = dtype_of(type)
    if not is_floating(dtype):
        raise DTypeError(f"finfo describes floats, not {dtype}. Try iinfo.")
    limits: Any = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    largest = float(limits.max)
    return FloatLimits(limits.bits, float(limits.eps), largest, -largest, float(limits.smallest_normal), dtype)


def iinfo(type: Any, /) -> IntegerLimits:
    """The limits of an integer dtype, or of a tensor's."""
    dtype = dtype_of(type)
    if dtype not in INTEGER:
        raise DTypeError(f"iinfo describes integers, not {dtype}. Try finfo.")
    limits = np.iinfo(dtype)
    return IntegerLimits(limits.bits, limits.max, limits.min, dtype)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is `kind`: a dtype, a name such as "integral" or "real floating", or any in a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str) and kind not in _KINDS:
        raise ValueError(f"{kind!r} is not a kind of dtype. The kinds are {', '.join(map(repr, _KINDS))}.")
    return as_dtype(dtype) in (_KINDS[kind] if isinstance(kind, str) else (as_dtype(kind),))


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion with `to` gives `to`."""
    source, target = dtype_of(from_), as_dtype(to)
    try:
        return promote(source, target) == target
    except DTypeError:
        return False
