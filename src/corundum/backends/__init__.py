"""Memory, kernels and the running of blueprints, for each kind of device."""

from corundum.backends.cpu import BACKEND
from corundum.compiler.backend import Backend
from corundum.ir.errors import DeviceError

__all__ = ["backend_for"]


def backend_for(device: str) -> Backend:
    if device != "cpu":
        raise DeviceError(f"There is no device {device!r}: this version of corundum runs on 'cpu'.")
    return BACKEND
