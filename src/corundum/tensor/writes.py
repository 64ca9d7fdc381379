"""Writes to a whole tensor, and the signs that a write is meant for another tensor, and so would be lost."""

import operator
from collections.abc import Callable
from sys import getrefcount
from typing import TYPE_CHECKING, Any, Self

from corundum.ir.dtypes import DType, bool_, is_floating
from corundum.ir.errors import DTypeError, GradientError, ShapeError
from corundum.modes import modes, no_grad
from corundum.tensor.autograd.tape import own_edge
from corundum.tensor.base import UNREAD, Origin, TensorBase

if TYPE_CHECKING:
    from corundum.tensor.tensor import Tensor


def lost_write(mistake: str, remedy: str) -> ValueError:
    return ValueError(f"This write would be lost: tensors are values, so {mistake} leaves x as it is. Write {remedy}.")


def lost_overwrite() -> ValueError:
    return lost_write(
        "overwriting x[0], x.T, x.detach() or an entry of a state_dict",
        "x[0] = v, x.data[0] = v, x.data.copy_(v) or load_state_dict, or copy() the view if it alone is to change",
    )


def write_target(live: "Tensor") -> "Tensor":
    """The cell that a write to `live` is meant for."""
    if live._origin is UNREAD:
        assert live._trace is not None
        live._origin = live._trace.read_origin(live)
    if live._origin is Origin.ROW:
        raise lost_write("a write to `row` in `for row in x`", "x[i] = v, or row = row.copy() first")
    return write_target(live._origin._live()) if isinstance(live._origin, TensorBase) else live


class _Probe:
    @property
    def attribute(self) -> int:
        return getrefcount(self)

    @attribute.setter
    def attribute(self, counts: Any) -> None:
        counts.append(getrefcount(self))

    def method(self) -> int:
        return getrefcount(self)

    def __getitem__(self, _: Any) -> int:
        return getrefcount(self)

    def __setitem__(self, counts: list[int], _: Any) -> None:
        counts.append(getrefcount(self))


def _references_to_a_temporary() -> list[int]:
    """The counts that tell each kind of method that nobody else holds its object. Interpreters differ."""
    named, counts = _Probe(), list[int]()
    _Probe()[counts] = named[counts] = None
    _Probe().attribute = named.attribute = counts
    counts += [_Probe().attribute, named.attribute, _Probe().method(), named.method(), _Probe()[0], named[0]]
    # Where a name costs no reference, the two cases look alike, and zero matches neither.
    return [alone if alone < held else 0 for alone, held in zip(counts[::2], counts[1::2], strict=True)]


TEMPORARY_IN_SETITEM, TEMPORARY_IN_SETTER, TEMPORARY_IN_GETTER, TEMPORARY_IN_METHOD, TEMPORARY_IN_GETITEM = (
    _references_to_a_temporary()
)


def _in_place(operation: Callable[[Any, Any], Any], symbol: str) -> Any:
    def method(self: "Writes", other: Any) -> "Writes":
        def change(old: "Tensor") -> "Tensor":
            new: Tensor = operation(old, other)
            if new.shape != old.shape:
                raise ShapeError(f"{old.spec} {symbol} ... gives {new.spec}, but a write keeps the shape.")
            if _kind(new.dtype) > _kind(old.dtype):
                raise DTypeError(f"{old.spec} {symbol} ... gives {new.spec}, but a write keeps the dtype.")
            return new if new.dtype == old.dtype else new.astype(old.dtype)

        return self._update(change)

    return method


def _kind(dtype: DType) -> int:
    return 0 if dtype == bool_ else 2 if is_floating(dtype) else 1


class Writes(TensorBase):
    __slots__ = ()

    def _update(self, change: Callable[["Tensor"], "Tensor"]) -> Self:
        """Replace the contents by `change(contents)`, which has the same spec, and keep the layout."""
        live = self._live()
        target = write_target(live)
        if target is not live:
            with no_grad():
                live._data = target._update(change)._live()._data
            return self
        if modes.gradients and live._requires_grad and live._edge is None:
            raise GradientError("A leaf that requires gradients can be written only under no_grad, or through .data.")
        new = change(live)._on(live.device)._live()
        if live._trace is None:  # A blueprint keeps the layouts of the inputs that it replaces.
            new = new._laid_out(live._order())
        live._data = new._data
        if modes.gradients:
            live._requires_grad, live._edge = new._requires_grad, own_edge(new)
        return self

    def copy_(self, source: Any) -> Self:
        """Take the values of `source`, broadcast to this shape and converted to this dtype."""
        references = getrefcount(self)
        return self._overwrite(source, references)

    def fill_(self, value: Any) -> Self:
        """Set every element to `value`, and return this tensor."""
        references = getrefcount(self)
        return self._overwrite(value, references)

    def zero_(self) -> Self:
        """`fill_(0)`."""
        references = getrefcount(self)
        return self._overwrite(0, references)

    def _stands_for_another(self, temporary: bool) -> bool:
        # A part has a name in a call such as init.zeros_(x[0]), but who overwrites all of it means the parameter.
        return self._origin is Origin.PART or (self._origin is Origin.VIEW and temporary)

    def _overwrite(self, source: Any, references: int) -> Self:
        if self._stands_for_another(references == TEMPORARY_IN_METHOD):
            raise lost_overwrite()
        return self._update(lambda old: old._tensor(source, old.dtype)._on(old.device)._broadcast(old.shape))

    __iadd__, __isub__ = _in_place(operator.add, "+="), _in_place(operator.sub, "-=")
    __imul__, __itruediv__ = _in_place(operator.mul, "*="), _in_place(operator.truediv, "/=")
    __ifloordiv__, __imod__ = _in_place(operator.floordiv, "//="), _in_place(operator.mod, "%=")
    __ipow__, __imatmul__ = _in_place(operator.pow, "**="), _in_place(operator.matmul, "@=")
    __iand__, __ior__ = _in_place(operator.and_, "&="), _in_place(operator.or_, "|=")
    __ilshift__, __irshift__ = _in_place(operator.lshift, "<<="), _in_place(operator.rshift, ">>=")
    __ixor__ = _in_place(operator.xor, "^=")
