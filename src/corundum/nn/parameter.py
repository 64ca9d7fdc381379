"""The tensors that training changes."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod
from typing import Any

import numpy as np

from corundum.backends.cpu.runtime.storage import CpuStorage
from corundum.ir.dtypes import DType, as_dtype, float32, is_floating
from corundum.ir.errors import DTypeError
from corundum.ir.spec import Order, Shape, channels_last, filters_last, inverse_order, row_major
from corundum.ir.symbolic import fixed
from corundum.ops import zeros
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.tensor import Tensor
from corundum.tensor.tensor import new_tensor, tying_error
from corundum.tensor.views import parameter_behind

values_wanted = ContextVar("values_wanted", default=True)


class Parameter(Tensor):
    """A tensor that is among a module's `parameters()` once it is assigned as that module's attribute."""

    _is_parameter = True

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        if isinstance(data, Tensor) and parameter_behind(data):
            raise tying_error("nn.Parameter(a.weight)", "nn.Parameter(a.weight.copy())")
        super().__init__(data, requires_grad=requires_grad)


@contextmanager
def without_values() -> Iterator[None]:
    """The parameters of layers that are built meanwhile are `hollow`, and `init` leaves them so. For a loader."""
    token = values_wanted.set(False)
    try:
        yield
    finally:
        values_wanted.reset(token)


def hollow(shape: Shape, dtype: DType, order: Order | None = None) -> Tensor:
    """Zeros that take no memory, as their pages are never written. By default they are laid out as filters are."""
    order = order or (filters_last if len(shape) > 2 else row_major)(len(shape))
    pages = mmap.mmap(-1, max(prod(shape) * dtype.itemsize, 1), access=mmap.ACCESS_COPY)
    array = np.frombuffer(memoryview(pages).toreadonly(), dtype, prod(shape)).reshape([shape[axis] for axis in order])
    return new_tensor(CpuStorage.mapped(array.transpose(inverse_order(order)), pages), None)


def blank(shape: Shape, device: str | None, dtype: Any, order: Order | None = None) -> Parameter:
    """A parameter of zeros for `reset_parameters` to fill, with its axes in `order` in memory."""
    dtype = float32 if dtype is None else as_dtype(dtype)
    if not is_floating(dtype):
        raise DTypeError(f"A layer's parameters must have a floating-point dtype, not {dtype}.")
    if not values_wanted.get():
        return Parameter(hollow(shape, dtype, order))
    values = zeros(fixed(shape), dtype=dtype, device=device)
    return Parameter(values if order is None else Copy(order)(values))


def lay_out_filters(weight: Tensor) -> None:
    """Give a convolution's weight and its gradient the layout that the kernels of their device read and write."""
    if weight.ndim <= 2:
        return
    order = (filters_last if weight.device == "cpu" else channels_last)(weight.ndim)  # The second is cuDNN's.
    for tensor in (weight, weight.grad):
        if tensor is not None:
            tensor.data = tensor.detach()._laid_out(order)
