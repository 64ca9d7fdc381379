"""Copies of a tensor, on its own device or on another."""

from typing import TYPE_CHECKING, Any

from corundum.backends import backend_for
from corundum.ir.dtypes import ALL, as_dtype
from corundum.primitives.shape.views import Transfer
from corundum.tensor.base import TensorBase

if TYPE_CHECKING:
    from corundum.tensor.tensor import Tensor


class Copies(TensorBase):
    __slots__ = ()

    def copy(self) -> "Tensor":
        """An independent tensor with the same values and layout. Gradients flow back through it."""
        live = self._live()
        return live._alias() if live._is_row_major() else live._anew(live._laid_out(live._order()))

    def to(self, target: Any, /) -> "Tensor":
        """This tensor on a device, such as "cpu", "cuda" or "cuda:1", or in a dtype. Gradients flow back through it.

        If it is there already, the result is a view of it.
        """
        live = self._live()
        if not isinstance(target, str) or target in map(str, ALL):
            return live[...] if as_dtype(target) == live.dtype else live.astype(as_dtype(target))
        device = backend_for(target).device
        return live[...] if device == live.device else live._on(device)

    def _on(self, device: str) -> "Tensor":
        return self._live() if device == self.spec.device else Transfer(device)(self._live())

    def cuda(self) -> "Tensor":
        """`to("cuda")`."""
        return self.to("cuda")

    def cpu(self) -> "Tensor":
        """`to("cpu")`."""
        return self.to("cpu")

    def to_device(self, device: str, /, *, stream: None = None) -> "Tensor":
        """The array API's name for `to`."""
        if stream is not None:
            raise ValueError("to_device takes no stream: each device has one of its own.")
        backend_for(device)
        return self.to(device)
