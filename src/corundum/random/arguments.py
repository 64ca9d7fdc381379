"""How the distributions read their arguments."""

from typing import Any

from corundum import ops
from corundum.ir.dtypes import DType, Number, as_dtype, is_floating
from corundum.ir.errors import DTypeError, ShapeError
from corundum.ir.spec import Shape
from corundum.ops.arguments import ShapeLike, TensorLike, as_operand, as_shape, as_tensor
from corundum.tensor import Tensor


def floating_dtype(name: str, dtype: Any) -> DType:
    if not is_floating(found := as_dtype(dtype)):
        raise DTypeError(f"{name} gives floats, not {found}.")
    return found


def first_parameter(name: str, value: TensorLike) -> Tensor | Number:
    if isinstance(value, tuple):  # Far more likely a shape than a parameter for each element.
        raise TypeError(f"{name} takes the shape as a later argument. Write {name}(size={value}).")
    return as_operand(value)


def result_device(device: str | None, *parameters: TensorLike) -> str:
    """`device`, or else the GPU that a parameter is on, if any."""
    found = (x.device for x in parameters if isinstance(x, Tensor) and x.device != "cpu")
    return next(found, "cpu") if device is None else device


def result_shape(name: str, size: ShapeLike, *parameters: TensorLike) -> Shape:
    """`size`, or if that has no axes, the shape that the parameters broadcast to."""
    shape = as_shape(size)
    shapes = [as_tensor(parameter).shape for parameter in parameters if not isinstance(parameter, int | float)]
    together = ops.broadcast_shapes(shape, *shapes) if shapes else shape
    if shape and together != shape:
        raise ShapeError(f"{name}: the parameters broadcast to {together}, which does not fit the size {shape}.")
    return together
