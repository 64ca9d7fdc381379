"""What the functions accept, and how they read it."""

from collections.abc import Sequence
from functools import reduce
from itertools import repeat
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from corundum.ir.dtypes import (
    INTEGER,
    Array,
    DType,
    Number,
    as_dtype,
    bool_,
    float32,
    int64,
    promote,
    promote_number,
    uint8,
)
from corundum.ir.errors import DTypeError, ShapeError
from corundum.ir.spec import Shape
from corundum.ir.symbolic import as_size
from corundum.primitives.checks import CheckArgument
from corundum.tensor import Tensor, asarray

TensorLike: TypeAlias = Tensor | Array | Number
ShapeLike: TypeAlias = int | Sequence[int]
_dtype_of = attrgetter("dtype")


def as_tensor(x: TensorLike) -> Tensor:
    return x if isinstance(x, Tensor) else asarray(x)


def as_operand(x: TensorLike) -> Tensor | Number:
    """A number stays one, so that it adapts to the tensor that it meets."""
    x = _plain(x)
    return x if isinstance(x, (int, float)) else as_tensor(x)


def as_floating(x: TensorLike) -> Tensor:
    return as_tensor(x)._floating()


def as_indices(name: str, indices: TensorLike) -> Tensor:
    indices = as_tensor(indices)
    if indices.dtype not in INTEGER:
        raise DTypeError(f"{name} needs integer indices, not {indices.spec}.")
    return indices.astype(int64) if indices.dtype == uint8 else indices  # As an index, uint8 might be a mask.


def require(holds: Tensor | bool, problem: str) -> None:
    """Raise a `ValueError` unless every element is true. A compiled function does so when it runs."""
    if isinstance(holds, Tensor):
        CheckArgument(problem)(~holds.all())
    elif not holds:
        raise ValueError(problem)


def as_shape(shape: ShapeLike) -> Shape:
    given: Any = shape if isinstance(shape, (tuple, Sequence)) or getattr(shape, "shape", None) else [shape]
    lengths = tuple(map(as_size, given))
    if any(length < 0 for length in lengths):
        raise ShapeError(f"{lengths} is no shape: a length cannot be negative.")
    return lengths


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that tensors, dtypes and Python's numbers promote to together."""
    if not arrays_and_dtypes:
        raise ValueError("At least one tensor is needed, and none was given.")
    items = [_plain(item) for item in arrays_and_dtypes]
    numbers = [item for item in items if isinstance(item, int | float)]
    dtypes = [dtype_of(item) for item in items if not isinstance(item, int | float)]
    return reduce(promote_number, numbers, reduce(promote, dtypes, bool_))


def dtype_of(x: Any) -> DType:
    return as_dtype(x.dtype if isinstance(x, Tensor | np.ndarray) else x)


def default_dtype(*numbers: Any) -> DType:
    return int64 if all(isinstance(number, int | np.integer) for number in numbers) else float32


def promoted(*operands: TensorLike) -> list[Tensor]:
    """The operands as tensors of their common dtype. Numbers go to the device of the first tensor."""
    given: Any = operands
    if all(map(isinstance, given, repeat(Tensor))) and len(set(map(_dtype_of, given))) == 1:
        return list(given)
    items = [item if isinstance(item, int | float) else as_tensor(item) for item in map(_plain, operands)]
    dtype = result_type(*items)
    device = next((item.device for item in items if isinstance(item, Tensor)), None)
    return [
        item._tensor(item, dtype) if isinstance(item, Tensor) else asarray(item, dtype=dtype, device=device)
        for item in items
    ]


def _plain(item: Any) -> Any:
    return item.item() if isinstance(item, np.generic) else item
