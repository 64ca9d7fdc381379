"""In-place writes. Each gives a tensor a new value, and then writes that back into the tensors that it is a view of."""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from corundum.ir.dtypes import DType, bool_, is_floating
from corundum.ir.errors import DTypeError, GradientError, ShapeError
from corundum.modes import GradientMode, modes
from corundum.primitives.shape.views import Slice
from corundum.tensor.autograd.tape import own_edge
from corundum.tensor.base import TensorBase
from corundum.tensor.in_place import write_in_place
from corundum.tensor.indexing import Selection
from corundum.tensor.views import DETACHED, Origin, links_from, origin_of, retire, unlink

if TYPE_CHECKING:
    from corundum.tensor.tensor import Tensor


def stale_view_error(problem: str) -> ValueError:
    return ValueError(
        "This tensor came from another by indexing, reshaping, transposing, detach, data, grad or state_dict, so a "
        f"write to it is meant to reach that one too. But {problem}. To change this tensor alone, take a .copy() of it "
        "first. To change the other, take the view again."
    )


def _require_no_leaf(live: "Tensor") -> None:
    if live._requires_grad and live._edge is None:
        raise GradientError(
            "A leaf that requires gradients, or a view of one, can be written only under no_grad, or through .data."
        )


def links_to_write(live: "Tensor", taped: bool) -> list[Origin]:
    """The links from a tensor to its bases, or the error that a write to it raises. Nothing has changed by then."""
    if taped:
        _require_no_leaf(live)
    links = [] if live._origin is None else list(links_from(origin_of(live)))
    for link in links:
        if not link.is_current:
            raise stale_view_error(link.base.problem or "that part of it has changed since")
        taped = taped and link.op is not DETACHED
        if taped and (base := link.base.tensor()) is not None:
            _require_no_leaf(base)
        if taped and link.untaped:
            raise GradientError(
                "This view was taken under no_grad of a tensor that requires gradients, so the tape could not follow a "
                "write to it. Write under no_grad too, or take a .copy() of it first."
            )
    return links


def _replace(live: "Tensor", new: "Tensor") -> None:
    if not (live._is_row_major() and new._is_row_major()):
        new = new._on(live._data.spec.device)
        if live._trace is None:  # A blueprint keeps the layouts of the inputs that it replaces.
            new = new._laid_out(live._order())
    live._data = new._data
    if (new._requires_grad or live._requires_grad) and modes.gradients:
        live._requires_grad, live._edge = new._requires_grad, own_edge(new)


def _for_numpy(selection: Selection, values: "Tensor") -> tuple[Any, "Tensor"]:
    """NumPy's index, and the values in the shape that it selects."""
    if not selection.arrays:
        return (*Slice(selection.ranges).slices, ...), selection.fitted(values)
    primitive, (values, *positions) = selection.as_put(values)
    return primitive.index([each._data.numpy() for each in positions]), values


def _write_to_root(live: "Tensor", links: Sequence[Origin], selection: Selection | None, values: "Tensor") -> bool:
    """In a trace, update the last base of a view of slices, and take the views again. False if that cannot be done.

    So `cache[layer][:, position] = key` is one update, which can be in place, and no layer is copied out and back.
    """
    tensors = [live, *(link.base.tensor() for link in links)]
    if live._trace is None or not links or (root := tensors[-1]) is None:
        return False
    if values._requires_grad or any(each is not None and each._requires_grad for each in tensors):
        return False
    for link in links:
        selection = selection and link.selection and selection.inside(link.selection, link.base.shape)
    if selection is None:
        return False
    new = selection.written(root, values)
    _replace(root, new)
    for link, view in zip(links[::-1], tensors[-2::-1], strict=True):
        new = link.read(new)
        if view is not None:
            _replace(view, new)
    return True


def store(live: "Tensor", selection: Selection, values: "Tensor") -> None:
    """`live[...] = values`, for it and its bases."""
    links = links_to_write(live, modes.gradients)
    eager = live._trace is None and live.device == "cpu" and not (modes.gradients and values._requires_grad)
    if (
        eager
        and (not selection.arrays or selection.puts(values))
        and write_in_place(live, links, *_for_numpy(selection, values))
    ) or _write_to_root(live, links, selection, values):
        retire(live)
        _note_writes(live, links)
    else:
        live._write(selection.written, values)


def write_back(live: "Tensor", links: Sequence[Origin]) -> None:
    """Carry the new value of a view along its `links`."""
    bases: list[Any] = [link.base.tensor() for link in links]
    while bases and bases[-1] is None:
        bases.pop()
    whole = all(link.selection is None for link in links[: len(bases)])  # Then a base can share the view's new memory.
    if bases and (whole or not write_in_place(None, links, ..., live)):
        taped = [modes.gradients and all(link.op is not DETACHED for link in links[: i + 1]) for i in range(len(bases))]
        for i in reversed(range(len(bases) - 1)):
            if bases[i] is None:  # Nobody holds this view in the middle, so it is taken again.
                with GradientMode(taped[i]):
                    bases[i] = links[i + 1].read(bases[i + 1])
        for view, base, link, mode in zip([live, *bases], bases, links, taped, strict=False):
            with GradientMode(mode):
                _replace(base, link.selection.written(base, view) if link.selection else link.undo(view))
    _note_writes(live, links)


def _note_writes(live: "Tensor", links: Sequence[Origin]) -> None:
    for link in links:
        link.note_write()
    if links and all(link.base.tensor() is None for link in links_from(live._origin)):
        unlink(live)  # Nothing is left to reach, and every other view of this part has just become stale.


def _in_place(operation: Callable[[Any, Any], Any], symbol: str) -> Any:
    def change(old: "Tensor", other: Any) -> "Tensor":
        new: Tensor = operation(old, other)
        if new._data.spec == old._data.spec:
            return new
        if new.shape != old.shape:
            raise ShapeError(f"{old.spec} {symbol} ... gives {new.spec}, but a write keeps the shape.")
        if _kind(new.dtype) > _kind(old.dtype):
            raise DTypeError(f"{old.spec} {symbol} ... gives {new.spec}, but a write keeps the dtype.")
        return new if new.dtype == old.dtype else new.astype(old.dtype)

    def method(self: "Writes", other: Any) -> "Writes":
        return self._write(change, other)

    return method


def _fitted(live: "Tensor", source: Any) -> "Tensor":
    if type(source) is type(live) and source._trace is None is live._trace and source._data.spec == live._data.spec:
        return source
    return live._tensor(source, live.dtype)._on(live.device)._broadcast(live.shape)


def _kind(dtype: DType) -> int:
    return 0 if dtype == bool_ else 2 if is_floating(dtype) else 1


class Writes(TensorBase):
    __slots__ = ()

    def _write(self, change: Callable[["Tensor", Any], "Tensor"], argument: Any) -> Self:
        """Give the live tensor the contents `change(live, argument)`, of its spec, and pass those on to its bases."""
        live = self._live()
        links = links_to_write(live, modes.gradients) if live._requires_grad or live._origin is not None else ()
        _replace(live, change(live, argument))
        retire(live)
        if links:
            write_back(live, links)
        return self

    def copy_(self, source: Any) -> Self:
        """Take the values of `source`, broadcast to this shape and converted to this dtype."""
        return self._write(_fitted, source)

    def fill_(self, value: Any) -> Self:
        """Set every element to `value`, and return this tensor."""
        return self.copy_(value)

    def zero_(self) -> Self:
        """`fill_(0)`."""
        return self.copy_(0)

    __iadd__, __isub__ = _in_place(operator.add, "+="), _in_place(operator.sub, "-=")
    __imul__, __itruediv__ = _in_place(operator.mul, "*="), _in_place(operator.truediv, "/=")
    __ifloordiv__, __imod__ = _in_place(operator.floordiv, "//="), _in_place(operator.mod, "%=")
    __ipow__, __imatmul__ = _in_place(operator.pow, "**="), _in_place(operator.matmul, "@=")
    __iand__, __ior__ = _in_place(operator.and_, "&="), _in_place(operator.or_, "|=")
    __ilshift__, __irshift__ = _in_place(operator.lshift, "<<="), _in_place(operator.rshift, ">>=")
    __ixor__ = _in_place(operator.xor, "^=")
