"""The tensors that training changes."""

from typing import Any

from corundum.ir.dtypes import as_dtype, float32, is_floating
from corundum.ir.errors import DTypeError
from corundum.ir.spec import Order, Shape
from corundum.ir.symbolic import fixed
from corundum.ops import zeros
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.tensor import Tensor
from corundum.tensor.tensor import tying_error
from corundum.tensor.views import parameter_behind


class Parameter(Tensor):
    """A tensor that is among a module's `parameters()` once it is assigned as that module's attribute."""

    _is_parameter = True

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        if isinstance(data, Tensor) and parameter_behind(data):
            raise tying_error("nn.Parameter(a.weight)", "nn.Parameter(a.weight.copy())")
        super().__init__(data, requires_grad=requires_grad)


def blank(shape: Shape, device: str | None, dtype: Any, order: Order | None = None) -> Parameter:
    """A parameter of zeros for `reset_parameters` to fill, with its axes in `order` in memory."""
    dtype = float32 if dtype is None else as_dtype(dtype)
    if not is_floating(dtype):
        raise DTypeError(f"A layer's parameters must have a floating-point dtype, not {dtype}.")
    values = zeros(fixed(shape), dtype=dtype, device=device)
    return Parameter(values if order is None else Copy(order)(values))
