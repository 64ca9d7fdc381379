"""What an array is: a window on shared memory, a context, and a place on the tape."""

from math import prod
from typing import Any, ClassVar

from corundum.ir.dtypes import is_floating
from corundum.ir.spec import Shape, Spec
from corundum.mxnet.base import MXNetError
from corundum.mxnet.context import Context, context_of
from corundum.mxnet.modes import modes
from corundum.mxnet.ndarray.memory import FlatView, Memory
from corundum.tensor import Tensor
from corundum.tensor.autograd.tape import Edge, edge_of
from corundum.tensor.views import unlink


class Handle:
    """The state of an `NDArray`, which is all that calling an operator needs of it."""

    __slots__ = ("__weakref__", "_context", "_edge", "_memory", "_window")

    stype: ClassVar[str] = "default"
    """The storage type: "default", "csr" or "row_sparse"."""
    _classes: ClassVar[dict[str, Any]] = {}
    """The class of each storage type."""

    _edge: "Edge | None"

    def __init_subclass__(cls) -> None:
        cls._classes.setdefault(cls.stype, cls)

    def __init__(self, tensor: Tensor, ctx: Context | None = None) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"NDArray wraps a corundum tensor. Use mx.nd.array for a {type(tensor).__name__}.")
        self._memory, self._window = Memory(tensor), FlatView(0, tensor.shape)
        self._context, self._edge = ctx or context_of(tensor.device), edge_of(tensor._live())

    def _view(self, shape: Shape, offset: int = 0) -> Any:
        """Another array over the elements from `offset` on. It is not on the tape."""
        view = object.__new__(self._classes["default"])
        view._memory, view._window = self._memory, FlatView(self._window.start + offset, shape)
        view._context, view._edge = self._context, None
        return view

    @property
    def _spec(self) -> Spec:
        return self._memory.cell.spec.with_shape(self._window.shape)

    @property
    def _live_edge(self) -> "Edge | None":
        """Where gradients go. What an earlier `backward` has passed through counts as a constant."""
        edge = self._edge
        return None if isinstance(edge, tuple) and edge[0].freed else edge

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def dtype(self) -> Any:
        """The elements' type, as a class such as `numpy.float32`."""
        return self._memory.cell.dtype.type

    @property
    def context(self) -> Context:
        return self._context

    ctx = context

    @property
    def tensor(self) -> Tensor:
        """The present values as a corundum tensor, without a copy. Later writes to the array do not show in it."""
        values = unlink(self._memory.read(self._window))
        if modes.recording and (edge := self._live_edge) is not None and is_floating(values.dtype):
            values._requires_grad, values._edge = True, edge
        return values

    @property
    def _is_whole(self) -> bool:
        return self._window == (0, self._memory.cell.shape)

    @property
    def cell(self) -> Tensor:
        """Internal: the tensor that holds the values for life. Writes to it, a compiled step's too, show here."""
        if not self._is_whole:
            raise MXNetError("This array is a view of another, and one with its own memory is needed. Use its copy().")
        return self._memory.cell

    def write(self, values: Tensor) -> None:
        """Internal: replace the contents by a tensor of the same shape, converted to this dtype and device."""
        spec = self._spec
        if values.shape != spec.shape:
            raise MXNetError(f"{values.spec} cannot be written to an array of the shape {spec.shape}.")
        values = values.detach()
        if values.spec != spec:
            values = values.astype(spec.dtype).to(spec.device)
        self._memory.write(self._window, values)

    def _assign(self, values: Tensor, edge: "Edge | None") -> None:
        """Write the result of an operation, which leaves `edge` as the way back if `autograd` is recording."""
        if modes.recording and self._live_edge is not None:
            raise MXNetError(
                "An array that autograd has recorded cannot be written to (by +=, x[:] = or out=) while recording. "
                "Write x = x + y, or write under autograd.pause()."
            )
        self.write(values)
        if modes.recording:
            self._edge = edge

    def dispose(self) -> None:
        """Free the memory now, which views of it share. Any later use of them is an `MXNetError`."""
        self._memory.dispose()
        self._edge = None

    @property
    def is_disposed(self) -> bool:
        return self._memory.disposed
