"""The convolution family, on one channel. `who` names the function in errors."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np

from corundum.checks import count, require_choice
from corundum.ir.dtypes import Array, is_floating, promote
from corundum.ir.errors import DTypeError, ShapeError, TraceError
from corundum.ir.symbolic import span
from corundum.ops.arguments import as_tensor
from corundum.primitives.shape.views import Slice
from corundum.primitives.vision.filtering import Correlate, CorrelateReverse, Pair, Spread
from corundum.tensor import Tensor, is_tracing

Matrix: TypeAlias = Tensor | Array
Mode: TypeAlias = Literal["valid", "full"]
Stride: TypeAlias = int | Sequence[int]


def conv_size(length: int, kernel_size: int, stride: int = 1, mode: Mode = "valid") -> int:
    """The length of the result along an axis that has `length` inputs.

    It is `(length - kernel_size) // stride + 1` in valid mode, and `(length - 1) * stride + kernel_size` in full mode.
    """
    given = {"length": length, "kernel_size": kernel_size, "stride": stride}
    length, taps, stride = (count("conv_size", name, value) for name, value in given.items())
    if _is_full("conv_size", mode):
        return (length - 1) * stride + taps
    if taps > length:
        raise ShapeError(f"conv_size: in valid mode the kernel, {taps}, must not be larger than the input, {length}.")
    return (length - taps) // stride + 1


def conv2d(
    x: Matrix,
    kernel: Matrix,
    *,
    mode: Mode = "valid",
    stride: Stride = (1, 1),
    alpha: float | Tensor = 1.0,
    add_to: Matrix | None = None,
) -> Any:
    """`alpha` times the true convolution of two matrices, in which the kernel is turned by half a circle.

    In valid mode the kernel stays inside `x` and moves by `stride`. In full mode each element of `x` adds its multiple
    of the kernel to the result, `stride` from its neighbours'. `add_to`, a tensor or a NumPy array, has the result
    added to it and is returned in its place.
    """
    return _delivered("conv2d", _filtered("conv2d", x, kernel, mode, stride, convolve=True), alpha, add_to)


def xcorr2d(
    x: Matrix,
    kernel: Matrix,
    *,
    mode: Mode = "valid",
    stride: Stride = (1, 1),
    alpha: float | Tensor = 1.0,
    add_to: Matrix | None = None,
) -> Any:
    """`alpha` times the cross-correlation of two matrices: `conv2d` with `kernel[::-1, ::-1]`."""
    return _delivered("xcorr2d", _filtered("xcorr2d", x, kernel, mode, stride, convolve=False), alpha, add_to)


def xcorr2d_reverse(
    x: Matrix, grad: Matrix, *, stride: Stride = (1, 1), alpha: float | Tensor = 1.0, add_to: Matrix | None = None
) -> Any:
    """`out[i, j] = alpha * sum(grad[u, v] * x[u * stride[0] + i, v * stride[1] + j])`, wherever that stays inside `x`.

    It is the kernel's gradient in a valid `xcorr2d` whose result has the gradient `grad`. If the stride leaves rows or
    columns of `x` over, the result is larger than the kernel, and the gradient is its top left corner.
    """
    who = "xcorr2d_reverse"
    (x, grad), steps = _matrices(who, x, grad), _pair(who, stride)
    shape = tuple(length - (taps - 1) * step for length, taps, step in zip(x.shape, grad.shape, steps, strict=True))
    if any(length < 1 for length in shape):
        raise ShapeError(f"{who}: at the stride {steps}, the gradient {grad.spec} is larger than the input {x.spec}.")
    return _delivered(who, CorrelateReverse(steps, shape)(x, grad), alpha, add_to)


def _filtered(who: str, x: Matrix, kernel: Matrix, mode: Mode, stride: Stride, *, convolve: bool) -> Tensor:
    full, (x, kernel), steps = _is_full(who, mode), _matrices(who, x, kernel), _pair(who, stride)
    if convolve != full:  # Gathering through a kernel correlates, and spreading through it convolves.
        kernel = Slice(tuple(span(length)[::-1] for length in kernel.shape))(kernel)
    axes = list(zip(x.shape, kernel.shape, steps, strict=True))
    if full:
        return Spread(steps, tuple(conv_size(*axis, mode) for axis in axes))(x, kernel)
    if any(taps > length for length, taps, _ in axes):
        raise ShapeError(f"{who}: in valid mode the kernel {kernel.spec} must not be larger than the input {x.spec}.")
    return Correlate(steps)(x, kernel)


def _delivered(who: str, result: Tensor, alpha: float | Tensor, add_to: Any) -> Any:
    if not isinstance(alpha, Real | Tensor) or (isinstance(alpha, Tensor) and alpha.ndim):
        raise TypeError(f"{who}: alpha must be a number, not {alpha!r:.60}.")
    if isinstance(alpha, Tensor) or alpha != 1:
        result = (result * alpha).astype(result.dtype)
    if add_to is None:
        return result
    if not isinstance(add_to, Tensor | np.ndarray):
        raise TypeError(f"{who}: add_to must be a tensor or a NumPy array, not a {type(add_to).__name__}.")
    if add_to.shape != result.shape:
        raise ShapeError(f"{who}: add_to must have the result's shape {list(result.shape)}, not {list(add_to.shape)}.")
    if not is_floating(add_to.dtype):
        raise DTypeError(f"{who}: add_to must hold floating-point numbers, not {add_to.dtype}.")
    if isinstance(add_to, Tensor):
        add_to += result
    elif is_tracing():
        raise TraceError(f"{who}: a compiled function cannot add to a NumPy array. Give add_to a tensor.")
    elif not add_to.flags.writeable:
        raise ValueError(f"{who}: add_to is a read-only array.")
    else:
        add_to += result.numpy()
    return add_to


def _matrices(who: str, *operands: Matrix) -> list[Tensor]:
    """In their common dtype."""
    first, second = map(as_tensor, operands)
    if first.ndim != 2 or second.ndim != 2 or not first.size or not second.size:
        raise ShapeError(f"{who} takes two 2-D matrices that are not empty, not {first.spec} and {second.spec}.")
    if not is_floating(dtype := promote(first.dtype, second.dtype)):
        raise DTypeError(
            f"{who} takes floating-point numbers, not {first.spec} and {second.spec}. Convert with astype."
        )
    return [first.astype(dtype), second.astype(dtype)]


def _is_full(who: str, mode: str) -> bool:
    require_choice(who, "mode", mode, ("valid", "full"))
    return mode == "full"


def _pair(who: str, stride: Stride) -> Pair:
    steps = stride if isinstance(stride, Sequence) else (stride, stride)
    if len(steps) != 2:
        raise ValueError(
            f"{who}: stride takes one number, or one for the rows and one for the columns, not {stride!r}."
        )
    return count(who, "stride", steps[0]), count(who, "stride", steps[1])
