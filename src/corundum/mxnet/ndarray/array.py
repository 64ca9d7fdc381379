"""`NDArray`: MXNet's array, whose slices and reshapes share its memory."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, Self

import numpy as np

from corundum import ops
from corundum.ir.dtypes import Array, as_dtype, int64, is_floating
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape, row_major
from corundum.mxnet.context import Context, device_of
from corundum.mxnet.methods import OperatorMethods
from corundum.mxnet.modes import modes
from corundum.mxnet.ndarray.functions import apply, invoke
from corundum.mxnet.ndarray.gradients import GradientLeaf, fill_gradients, mark
from corundum.mxnet.ndarray.handle import Handle
from corundum.mxnet.registry import find
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.tensor import Tensor, asarray
from corundum.tensor.indexing import Selection, select


def _in_place(function: str) -> Any:
    def method(self: "NDArray", other: Any) -> Any:
        return self._combine(function, other, out=self)

    return method


class NDArray(Handle, OperatorMethods):
    """An array on one device. `mx.nd.array` makes one from data, and `NDArray(tensor)` from a corundum tensor."""

    __slots__ = ()

    def _operate(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return invoke(find(name), (self, *args), kwargs)

    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("subtract"), _in_place("multiply")
    __itruediv__, __imod__ = _in_place("divide"), _in_place("modulo")

    # Values

    def asnumpy(self) -> Array:
        """A copy of the values."""
        return np.array(self._memory.values(self._window), order="C")

    def asscalar(self) -> Any:
        """The only element, as one of NumPy's numbers."""
        if self.size != 1:
            raise ValueError(f"asscalar needs an array of one element, not one of the shape {self.shape}.")
        return self.asnumpy().flat[0]

    def wait_to_read(self) -> None:
        """Operators have finished when they return, so this only checks that the array still has its memory."""
        _ = self._spec

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._memory.values(self._window), dtype, copy=copy)

    def __bool__(self) -> bool:
        if self.size > 1:
            raise ValueError(f"An array of the shape {self.shape} is neither true nor false. Reduce it first.")
        return bool(self.size and self.asscalar())

    def __float__(self) -> float:
        return float(self.asscalar())

    def __int__(self) -> int:
        return int(self.asscalar())

    def __repr__(self) -> str:
        if self.is_disposed:
            return f"<{type(self).__name__} disposed>"
        return f"\n{self.asnumpy()}\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.context}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), self.asnumpy(), self.context)

    # Copies

    def copy(self) -> Self:
        return self.copyto(self.context)  # type: ignore[no-any-return]

    __copy__ = copy

    def copyto(self, other: "NDArray | Context") -> Any:
        """Write the values to another array of this shape, in its dtype, or to a new one in a context."""
        if isinstance(other, Context):
            (moved,) = apply(lambda x: x.to(device_of(other)), [self])
            copy = type(self)(moved.tensor, other)
            copy._edge = moved._edge
            return copy
        if not isinstance(other, NDArray):
            raise TypeError(f"copyto takes an NDArray or a Context, not {type(other).__name__}.")
        (moved,) = apply(lambda x: x.astype(other.dtype).to(other._spec.device), [self])
        other._assign(moved.tensor, moved._edge)
        return other

    def as_in_context(self, context: Context) -> Self:
        """This array if it is in `context`, and otherwise a copy there."""
        return self if context == self.context else self.copyto(context)

    as_in_ctx = as_in_context

    def astype(self, dtype: Any, copy: bool = True) -> Self:
        """A copy in another dtype. Without `copy`, an array that has that dtype is returned as it is."""
        dtype = as_dtype(np.dtype(dtype))
        if not copy and dtype == self.dtype:
            return self
        converted: Self = self._operate("Cast", dtype=dtype)
        return converted if self.stype == "default" else converted.tostype(self.stype)

    def tostype(self, stype: str) -> Any:
        """A copy with the storage type "default", "csr" or "row_sparse"."""
        return self._operate("cast_storage", stype=stype)

    # Views

    def _viewed(self, result: "NDArray", offset: int = 0) -> "NDArray":
        """`result`, which holds a run of this array's elements, as a view of them."""
        view: NDArray = self._view(result.shape, offset)
        view._edge = result._edge
        return view

    def reshape(self, *shape: int | Sequence[int], **attributes: Any) -> "NDArray":
        """A view in another shape, which may hold the special values of `mx.nd.reshape`."""
        if shape:
            attributes["shape"] = shape[0] if len(shape) == 1 else shape
        return self._viewed(self._operate("Reshape", **attributes))

    def flatten(self, inplace: bool = False) -> "NDArray":
        """All axes but the first merged into one. With `inplace` it is a view."""
        return self._reshaped(self._operate("Flatten"), inplace)

    def expand_dims(self, axis: int, inplace: bool = False) -> "NDArray":
        """With a new axis of length one. With `inplace` it is a view."""
        return self._reshaped(self._operate("expand_dims", axis=axis), inplace)

    def squeeze(self, axis: int | Sequence[int] | None = None, inplace: bool = False) -> "NDArray":
        """Without these axes of length one, by default without all such. With `inplace` it is a view."""
        return self._reshaped(self._operate("squeeze", axis=axis), inplace)

    def _reshaped(self, result: "NDArray", inplace: bool) -> "NDArray":
        return self._viewed(result) if inplace else result

    def broadcast_to(self, shape: Sequence[int]) -> "NDArray":
        """A copy with the axes of length one repeated, and with new leading axes if `shape` has more."""
        padded = self.reshape((1,) * (len(shape) - self.ndim) + self.shape)
        return padded._operate("broadcast_to", shape=shape)  # type: ignore[no-any-return]

    def broadcast_like(self, other: "NDArray") -> "NDArray":
        return self.broadcast_to(other.shape)

    @property
    def T(self) -> "NDArray":  # noqa: N802
        """A copy with the axes reversed. A vector is returned as it is."""
        return self if self.ndim < 2 else self._operate("transpose")

    # Indexing

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["NDArray"]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, index: Any) -> "NDArray":
        """NumPy's indexing. Elements that lie in one run come back as a view, and any others as a copy."""
        selection = select(self.tensor, self._index(index))
        offset = _start_of_run(selection, self.shape)
        if offset is not None and selection.shape and not modes.recording:
            return self._view(selection.shape, offset)  # type: ignore[no-any-return]
        result: NDArray = apply(selection.read, [self])[0]
        return result if offset is None else self._viewed(result, offset)

    def __setitem__(self, index: Any, values: Any) -> None:
        index, spec = self._index(index), self._spec
        if not isinstance(values, NDArray):
            values = NDArray(asarray(np.asarray(values).astype(spec.dtype), device=spec.device))
        elif values._memory is self._memory:  # As in `x[i] += v`. Copying the part spares a copy of the whole.
            (values,) = apply(Copy(row_major(values.ndim)), [values])

        def write(target: Tensor, new: Tensor) -> Tensor:
            try:
                target[index] = new.astype(spec.dtype).to(spec.device)
            except ShapeError as error:
                raise ValueError(str(error)) from None
            return target

        if self._is_whole and not modes.recording:
            write(self.cell, values.tensor)
        else:
            (result,) = apply(lambda old, new: write(old.copy(), new), [self, values])
            self._assign(result.tensor, result._edge)

    def _index(self, index: Any) -> Any:
        """`index` as a tensor takes it. MXNet's index arrays may be floats."""
        if isinstance(index, tuple):
            return tuple(self._index(list(item) if isinstance(item, tuple) else item) for item in index)
        if isinstance(index, list | np.ndarray):
            index = asarray(np.asarray(index), device=self._spec.device)
        elif isinstance(index, NDArray):
            index = index.tensor.detach().to(self._spec.device)
        return index.astype(int64) if isinstance(index, Tensor) and is_floating(index.dtype) else index

    # Gradients

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Make this a variable, whose `grad` each `backward` overwrites, or with "add" adds to. "null" does neither."""
        grad = NDArray(ops.zeros_like(self.tensor), self.context)
        mark(self, grad.tostype(stype or self.stype), grad_req)

    @property
    def grad(self) -> Any:
        """The array that `backward` leaves the gradient in, or None if this is no variable."""
        return self._edge.buffer if isinstance(self._edge, GradientLeaf) else None

    def detach(self) -> "NDArray":
        """A view that is not on the tape."""
        return self._view(self.shape)  # type: ignore[no-any-return]

    def backward(self, out_grad: "NDArray | None" = None, retain_graph: bool = False, train_mode: bool = True) -> None:
        """Find the gradients of the variables behind this array. `out_grad` weights its elements, by default by one."""
        fill_gradients([self], [out_grad], retain_graph, train_mode)


def _restore(kind: Callable[..., NDArray], values: Array, context: Context) -> NDArray:
    return kind(asarray(values, device=context.device), context)


def _start_of_run(selection: Selection, shape: Shape) -> int | None:
    """Where the selected elements start in row-major order, if they follow one another."""
    if selection.arrays or not prod(selection.shape):
        return None
    start, stride, inner = 0, 1, 1
    for positions, length in zip(selection.ranges[::-1], shape[::-1], strict=True):
        if len(positions) > 1 and (positions.step != 1 or inner != stride):
            return None
        start, stride, inner = start + positions.start * stride, stride * length, inner * len(positions)
    return start
