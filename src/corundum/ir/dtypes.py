"""Dtypes are NumPy's, so that they compare equal to the ones users already hold."""

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from corundum.ir.errors import DTypeError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]
Number: TypeAlias = bool | int | float

bool_: DType = np.dtype(np.bool_)
int8: DType = np.dtype(np.int8)
int16: DType = np.dtype(np.int16)
int32: DType = np.dtype(np.int32)
int64: DType = np.dtype(np.int64)
uint8: DType = np.dtype(np.uint8)
uint16: DType = np.dtype(np.uint16)
uint32: DType = np.dtype(np.uint32)
uint64: DType = np.dtype(np.uint64)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype(np.float32)
float64: DType = np.dtype(np.float64)

HALF_PRECISION: tuple[DType, ...] = (float16, bfloat16)
FLOATING: tuple[DType, ...] = (*HALF_PRECISION, float32, float64)
INTEGER: tuple[DType, ...] = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
NUMERIC: tuple[DType, ...] = (*INTEGER, *FLOATING)
ALL: tuple[DType, ...] = (bool_, *NUMERIC)

_CANONICAL: dict[Any, DType] = {dtype: dtype for dtype in ALL} | {float: float32, int: int64, bool: bool_}
FLOATS = frozenset(FLOATING)  # Hashing a dtype is quicker than comparing it.


def as_dtype(like: Any) -> DType:
    """The dtype that `like` names: a dtype, a NumPy scalar type, a name, or Python's `float`, `int` or `bool`."""
    try:
        return _CANONICAL[like if like in _CANONICAL else np.dtype(like).newbyteorder("=")]
    except (KeyError, TypeError):
        raise DTypeError(f"{like!s} is not one of corundum's dtypes: {', '.join(map(str, ALL))}.") from None


def is_floating(dtype: DType) -> bool:
    return dtype in FLOATS


@cache
def compute_dtype(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` is done in: half precision is only a storage format."""
    return float32 if dtype in HALF_PRECISION else dtype


@cache
def promote(a: DType, b: DType) -> DType:
    """The array API's promotion. Where that is silent, a float beats an integer and keeps its width."""
    if a == b:
        return a
    if is_floating(a) and is_floating(b):
        return float64 if float64 in (a, b) else float32
    if is_floating(a) or is_floating(b):
        return a if is_floating(a) else b
    result = np.promote_types(a, b)
    if is_floating(result):
        raise DTypeError(f"No integer dtype holds both {a} and {b}; convert one operand with astype.")
    return _CANONICAL[result]


def promote_number(dtype: DType, number: Number) -> DType:
    """The dtype of a tensor combined with a Python number, which adapts to the tensor unless its kind is wider."""
    if isinstance(number, bool) or is_floating(dtype):
        return dtype
    if isinstance(number, float):
        return float32
    return int64 if dtype == bool_ else dtype


@cache
def extremes(dtype: DType) -> tuple[Number, Number]:
    """The lowest and the highest value of `dtype`."""
    if is_floating(dtype):
        return -np.inf, np.inf
    if dtype == bool_:
        return False, True
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
