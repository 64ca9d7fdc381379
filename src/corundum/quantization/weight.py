"""A quantised weight: what takes the place of a layer's parameter."""

from math import prod
from typing import Any

from corundum.ir.dtypes import DType
from corundum.ir.spec import Order, Shape, inverse_order
from corundum.nn import Module
from corundum.primitives.quantization.conversions import DequantizeWeight
from corundum.primitives.shape.views import Transpose
from corundum.tensor import Tensor

INT8, INT8_WEIGHTS, INT4_WEIGHTS = SCHEMES = "int8", "int8-weights", "int4-weights"
FLOAT = "float"
OPERANDS = "values", "scales", "factors", "zero"
_NAMES = [frozenset(OPERANDS[:count]) for count in range(len(OPERANDS) + 1)]
"""Shared, as each call of a compiled step reads every attribute of every module."""


class QuantizedWeight(Module):
    """Its buffers are the first few `OPERANDS` of `DequantizeWeight`.

    Their matrix is the weight with its axes in `order`, and all but the first of them merged.
    """

    _exact_names = frozenset(OPERANDS)

    def __init__(self, scheme: str, shape: Shape, order: Order, dtype: Any, *operands: Tensor) -> None:
        super().__init__()
        self.scheme, self.shape, self.order, self._count = scheme, shape, order, len(operands)
        self.dtype, self._buffer_names = dtype, _NAMES[len(operands)]
        vars(self).update(zip(OPERANDS, operands, strict=False))

    def _converted(self, dtype: DType) -> None:
        self.dtype = dtype

    @property
    def _stands_for(self) -> int:
        return prod(self.shape)

    @property
    def operands(self) -> list[Tensor]:
        return [vars(self)[name] for name in OPERANDS[: self._count]]

    def forward(self) -> Tensor:
        """The weight. In a compiled step the layers that read it are given the integers instead."""
        matrix = DequantizeWeight(self.scheme == INT8)(*self.operands).astype(self.dtype)
        return Transpose(inverse_order(self.order))(matrix.reshape([self.shape[axis] for axis in self.order]))

    def extra_repr(self) -> str:
        return f"{self.scheme}, shape={self.shape}"
