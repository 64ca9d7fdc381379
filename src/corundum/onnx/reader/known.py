"""Values that Python holds while a graph runs: constants, and sizes, which may be symbolic."""

from typing import Any, NamedTuple

import numpy as np

from corundum.ir.dtypes import Array, DType, as_dtype
from corundum.ir.graph import constant
from corundum.ir.spec import Shape, Spec
from corundum.ir.symbolic import Symbolic, fixed
from corundum.modes import modes
from corundum.tensor import Tensor, asarray
from corundum.tensor.tensor import new_tensor

SMALL = 64
"""The elements up to which a value is worked out in Python even though no operator needs it there."""


class Listed(NamedTuple):
    """A `Known` on its way into or out of a compiled function, where numbers become symbolic as they change."""

    items: list[Any]
    shape: Shape
    dtype: str


class Known:
    """The array has the dtype `object` if an element is symbolic. Nobody writes to it."""

    __slots__ = ("array", "dtype")

    def __init__(self, array: Array, dtype: DType | None = None) -> None:
        self.array, self.dtype = array, array.dtype if dtype is None else dtype

    @classmethod
    def of_items(cls, items: list[Any], shape: Shape, dtype: Any) -> "Known":
        dtype = as_dtype(dtype)
        is_symbolic = any(isinstance(item, Symbolic) for item in items)
        return cls(np.fromiter(items, object if is_symbolic else dtype).reshape(fixed(shape)), dtype)

    @classmethod
    def of(cls, value: "Tensor | Known") -> "Known":
        """In a trace, a tensor that is no constant raises `TraceError`."""
        return value if isinstance(value, Known) else cls(np.array(value._values("The ONNX operator")))

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    @property
    def is_symbolic(self) -> bool:
        return self.array.dtype == object

    @property
    def items(self) -> list[Any]:
        return self.array.ravel().tolist()

    def listed(self) -> Listed:
        return Listed(self.items, self.shape, self.dtype.name)

    def fixed(self) -> "Known":
        """With the example's values, which the trace then guards."""
        return Known.of_items(fixed(self.items), self.shape, self.dtype) if self.is_symbolic else self

    def tensor(self, device: str) -> Tensor:
        if self.is_symbolic:
            return asarray(self.items if self.shape else self.items[0], dtype=self.dtype, device=device).reshape(
                self.shape
            )
        if modes.trace is None:
            return asarray(self.array, device=device)
        return new_tensor(constant(self.array, device), modes.trace)  # `asarray` would compare it on every call.


Value = Tensor | Known
"""What stands for one of ONNX's tensors."""


def as_tensor(value: Any, device: str) -> Any:
    """A sequence, which is a list of tensors, stays as it is."""
    return value.tensor(device) if isinstance(value, Known) else value


def is_uniform(array: Array) -> bool:
    return bool(array.size and array.min() == array.max())
