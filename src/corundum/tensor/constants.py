"""Python's numbers and sequences as arrays. Numbers are cached, because most eager calls have one."""

from collections.abc import Sequence
from functools import lru_cache
from math import copysign
from typing import Any

import numpy as np

from corundum.backends import backend_for
from corundum.compiler.backend import Storage
from corundum.ir.dtypes import ALL, Array, DType, Number, as_dtype, float32, float64, is_floating
from corundum.ir.errors import DTypeError, ShapeError
from corundum.ir.primitive import quiet_context
from corundum.ir.spec import Spec
from corundum.primitives.elementwise.arithmetic import Cast

_DTYPES = frozenset(ALL)


def number_array(number: Number, dtype: DType) -> Array:
    return quiet_context().run(np.asarray, float(number) if is_floating(dtype) else number, dtype)


def number_storage(number: Number, dtype: DType, device: str) -> Storage:
    # The two zeros are equal as keys, but not as divisors.
    return _number_storage(number, number == 0 and copysign(1, number) < 0, dtype, device)


@lru_cache(maxsize=1024)
def _number_storage(number: Number, negative_zero: bool, dtype: DType, device: str) -> Storage:
    return backend_for(device).from_numpy(number_array(number, dtype))


def as_array(data: Any, dtype: DType | None) -> Array:
    """`data` as an array of one of our dtypes, perhaps in its own memory. Python's floats become float32."""
    if type(data) is np.ndarray and dtype is None and data.dtype in _DTYPES:  # Every batch comes this way.
        return data
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ShapeError(f"A tensor needs rows of equal lengths: {error}") from None
    if array.dtype.kind in "OSU":
        raise DTypeError(f"A tensor holds bools, floats and integers of up to 64 bits, not {data!r:.60}.")
    if dtype is None:
        dtype = float32 if array.dtype == float64 and _is_pythonic(data) else as_dtype(array.dtype)
    elif array.dtype.kind == "c":
        raise DTypeError(f"A tensor of {dtype} cannot hold complex numbers.")
    if dtype.kind in "iu" and is_floating(array.dtype) and not _is_pythonic(data):  # To saturate, as astype does.
        return Cast(dtype).compute([array], [Spec(array.shape, dtype)])[0]
    with np.errstate(all="ignore"):
        # Straight from Python's integers, which NumPy then checks against the dtype's range.
        return np.asarray(data if dtype.kind in "iu" and _is_pythonic(data) else array, dtype)


def _is_pythonic(data: Any) -> bool:
    """Whether the first element is one of Python's numbers, which have no dtype to keep."""
    while isinstance(data, Sequence) and not isinstance(data, memoryview):
        data = data[0] if data else 0.0
    return type(data) in (bool, int, float)
