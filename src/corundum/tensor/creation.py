"""Tensors from data that is already somewhere else."""

from typing import Any

from corundum.backends import backend_for, gpu_backend
from corundum.ir.dtypes import as_dtype
from corundum.ir.errors import TraceError
from corundum.modes import modes
from corundum.tensor import dlpack
from corundum.tensor.tensor import Tensor, from_data, new_tensor


def asarray(
    obj: Any,
    /,
    *,
    dtype: Any = None,
    device: str | None = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with a copy of `obj`: a number, an array, a tensor, or nested sequences of those.

    Arrays keep their dtype, and Python's floats become float32. Gradients flow back to a tensor, unless
    `requires_grad` starts a new leaf. With `copy=False`, a tensor is returned as it is.
    """
    if copy is False:
        fits = isinstance(obj, Tensor) and (dtype is None or as_dtype(dtype) == obj.dtype) and not requires_grad
        if not fits or (device is not None and backend_for(device).device != obj.device):
            raise ValueError("asarray copies all but a tensor that needs no change. from_dlpack shares memory.")
        return obj  # type: ignore[no-any-return]
    tensor = from_data(obj, None if dtype is None else as_dtype(dtype), device or "cpu")
    if device is not None and tensor.device != backend_for(device).device:
        tensor = tensor.to(device)
    return Tensor(tensor, requires_grad=True) if requires_grad else tensor


def _borrowed(x: Any, device: str) -> Tensor:
    if modes.trace is not None:
        raise TraceError(
            f"{modes.trace.name} calls from_dlpack on a GPU's array. Do that outside, and pass the tensor."
        )
    backend = gpu_backend(device)
    return new_tensor(backend.borrow(dlpack.view(x, backend.gpu.stream)), None)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of another library's array. It sees that library's writes, and makes none there."""
    if isinstance(x, Tensor):
        return asarray(x.detach(), device=device) if copy or device else x.detach()
    home = dlpack.home(x)
    if device is not None and backend_for(device).device != home:
        if copy is False:
            raise BufferError(f"This array is on {home}, so a tensor on {device} can only be a copy of it.")
        return from_dlpack(x).to(device)
    if home != "cpu":
        return _borrowed(x, home).copy() if copy else _borrowed(x, home)
    array = dlpack.view(x)
    as_dtype(array.dtype)
    if modes.trace is not None:
        modes.trace.watch(array)
    if copy or modes.trace is not None:
        return asarray(array, device=device)
    try:
        return new_tensor(backend_for(device or "cpu").from_numpy(array, share=True), None)
    except BufferError:
        if copy is False:
            raise
        return asarray(array, device=device)
