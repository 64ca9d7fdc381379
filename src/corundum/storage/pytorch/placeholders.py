"""What a pickle says of its tensors and arrays. It is unchecked, and in older formats comes before their bytes."""

from dataclasses import dataclass
from typing import Any

from corundum.ir.dtypes import DType


@dataclass(frozen=True)
class GlobalName:
    """A class or a function in a pickle: only ever its dotted name."""

    text: str


@dataclass(frozen=True)
class StorageRef:
    """`count` elements in the bytes that the file keeps under `key`, after the first `start`."""

    key: str
    dtype: DType
    count: int
    start: int = 0


@dataclass(eq=False)
class TensorRef:
    """A tensor. Its offset and strides count elements of `dtype`, by default the storage's."""

    storage: Any = None
    offset: Any = 0
    shape: Any = ()
    strides: Any = ()
    dtype: DType | None = None


@dataclass(eq=False)
class ObjectRef:
    """An instance of one of the types in `values`."""

    name: str
    arguments: Any
    attributes: Any = None


@dataclass(eq=False)
class NumpyType:
    code: Any
    byte_order: Any = "="


@dataclass(eq=False)
class NumpyArray:
    content: Any = None
    dtype: Any = None
    shape: Any = ()
    order: Any = "C"
    axes: Any = None
    """A transposition to follow."""
    scalar: bool = False
