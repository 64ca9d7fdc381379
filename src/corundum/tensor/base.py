"""What a tensor holds: a value, and where it stands in a trace, on the tape and among its views."""

from typing import TYPE_CHECKING, Any, ClassVar

from corundum.backends.cpu.runtime.storage import CpuStorage, Unmeasured
from corundum.ir.dtypes import Array, DType
from corundum.ir.spec import Order, Shape, Spec, dense_strides, order_of
from corundum.modes import Tracer, modes
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.primitives.operators import Operators

if TYPE_CHECKING:
    from corundum.tensor.autograd.tape import Edge
    from corundum.tensor.tensor import Tensor
    from corundum.tensor.views import Version


_ON_CPU = frozenset([CpuStorage, Unmeasured])


class TensorBase(Operators):
    """The state that the parts of `Tensor` share."""

    __slots__ = ("__weakref__", "_data", "_edge", "_grad", "_origin", "_requires_grad", "_trace", "_version")

    _data: Any  # A Storage, or in a trace a Value.
    _trace: Tracer | None
    _requires_grad: bool
    _edge: "Edge | None"  # None in a leaf.
    _grad: "Tensor | None"
    _origin: Any  # An `Origin` in a view, a `NoPair` after some reductions, and otherwise None.
    _version: "Version | None"  # Once a view has been taken of it.
    _is_parameter: ClassVar[bool] = False

    def _live(self) -> "Tensor":
        """The tensor that holds this one's state now: itself, or during a trace its proxy."""
        if self._trace is modes.trace:
            return self  # type: ignore[return-value]
        if modes.trace is None:
            assert self._trace is not None
            raise self._trace.leak_error(self._data)
        return modes.trace.proxy_of(self)  # type: ignore[no-any-return]

    # Each of these four reads the spec itself: every call asks several, and one that went through another costs double.
    @property
    def spec(self) -> Spec:
        """Internal: the shape, the dtype and the device."""
        live = self if modes.trace is None or self._trace is not None else self._live()
        return live._data.spec  # type: ignore[no-any-return]

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        live = self if modes.trace is None or self._trace is not None else self._live()
        return live._data.spec.shape  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        live = self if modes.trace is None or self._trace is not None else self._live()
        return len(live._data.spec.shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        live = self if modes.trace is None or self._trace is not None else self._live()
        return live._data.spec.dtype  # type: ignore[no-any-return]

    def _values(self, purpose: str) -> Array:
        """The contents, read-only. `purpose` names who asks, for the error that a traced tensor raises."""
        live = self._live()
        return live._data.numpy() if live._trace is None else live._trace.known(live._data, purpose)

    def _order(self) -> Order | None:
        """The order of the axes in memory, or None where that is still the compiler's to choose."""
        live = self._live()
        return order_of(live._data.strided.strides) if live._trace is None else live._trace.orders.get(live._data)

    def _is_row_major(self) -> bool:
        """Whether this live tensor surely is, in memory of our own. Measuring a layout outlasts a small operation."""
        return type(data := self._data) in _ON_CPU and not data.shared and data.memory.flags.c_contiguous

    def _laid_out(self, order: Order | None) -> "Tensor":
        """The same values, dense in `order`, in memory that no other library can change."""
        data = (live := self._live())._data
        if order is None or (
            modes.trace is None and not data.shared and data.strided.strides == dense_strides(data.spec.shape, order)
        ):
            return live
        return Copy(order)(live)
