"""Where arrays live: MXNet's names for corundum's devices."""

import re
from typing import Self

from corundum.backends import backend_for, gpu_index
from corundum.cuda import device_count
from corundum.ir.errors import DeviceError
from corundum.mxnet.base import MXNetError
from corundum.mxnet.idioms import Nesting

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "num_gpus"]

_TYPE_NUMBERS = {"cpu": 1, "gpu": 2, "cpu_pinned": 3, "cpu_shared": 5}


class Context:
    """A device type and a number. Inside `with context:`, new arrays are made there."""

    def __init__(self, device_type: "str | Context", device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id, device_type = device_type.device_id, device_type.device_type
        if device_type not in _TYPE_NUMBERS:
            raise MXNetError(f"There is no device type {device_type!r}. Choose from {', '.join(_TYPE_NUMBERS)}.")
        self.device_type: str = device_type
        self.device_id: int = device_id

    @classmethod
    def parse(cls, text: str) -> Self:
        """Internal: the context that prints as `text`, such as "gpu(0)"."""
        if not (match := re.fullmatch(r"(\w+)(?:\((\d+)\))?", text)):
            raise MXNetError(f"{text!r} is not a context such as 'cpu(0)'.")
        return cls(match[1], int(match[2] or 0))

    @property
    def device_typeid(self) -> int:
        return _TYPE_NUMBERS[self.device_type]

    @property
    def device(self) -> str:
        """corundum's name for this place. All of MXNet's CPU contexts are one device."""
        if self.device_type != "gpu":
            return "cpu"
        device = f"cuda:{self.device_id}"
        try:
            backend_for(device)
        except DeviceError as error:
            raise MXNetError(f"{self} is not available. {error}") from error
        return device

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and (self.device_type, self.device_id) == (other.device_type, other.device_id)

    def __hash__(self) -> int:
        return hash((self.device_type, self.device_id))

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> Self:
        _entered.blocks.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _entered.blocks.pop()


_entered = Nesting(lambda: Context("cpu"))


def cpu(device_id: int = 0) -> Context:
    """The context of the CPU."""
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    """A context of the CPU, under the name that MXNet gives to page-locked memory."""
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    """The context of a GPU."""
    return Context("gpu", device_id)


def num_gpus() -> int:
    """How many GPUs this process can use."""
    return device_count()


def current_context() -> Context:
    """The innermost context that this thread has entered, by default `cpu(0)`."""
    return _entered.blocks[-1]


def context_of(device: str) -> Context:
    return cpu() if (index := gpu_index(device)) is None else gpu(index)


def device_of(context: Context | None) -> str:
    """The device of `context`, by default that of the current one."""
    if not isinstance(context, Context | None):
        raise TypeError(f"ctx is one context, such as mx.cpu(), not {context!r}.")
    return (context or current_context()).device
