"""What a view remembers of its base, so that a write to it can reach that tensor too.

Reading a view never consults its base: it is a snapshot. Bases are held weakly, so `loss.detach()` keeps no tape alive.
Whether a write raises depends on the `Version` objects alone, and never on which tensors are still alive.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from weakref import ref

from corundum.ir.spec import Order, Shape, inverse_order
from corundum.modes import modes
from corundum.tensor.indexing import Selection

if TYPE_CHECKING:
    from corundum.tensor.tensor import Tensor

UNREAD: Any = object()
"""The `_grad` and the `_origin` of a proxy, until the trace needs them."""

MOST_DEPTH = 64
"""Of views of views. A loop such as `h = h.detach()` must not build a chain without end."""
_MOST_WRITES = 256


class Reshaped(NamedTuple):
    shape: Shape


class Transposed(NamedTuple):
    order: Order
    kind: str = "transposed"  # So that it never equals a `Reshaped`.


DETACHED = None
ViewOp: TypeAlias = Selection | int | Reshaped | Transposed | None
"""How a view was taken: by basic indexing, of which a row has a short form; by rearranging; or by `detach`."""


def _gone() -> None:
    return None


class Version:
    """One state of a tensor of which views have been taken. It may outlive the tensor."""

    __slots__ = ("depth", "is_parameter", "origin", "problem", "shape", "tensor", "written")

    def __init__(self, tensor: Callable[[], "Tensor | None"], shape: Shape, origin: Any, is_parameter: bool) -> None:
        self.tensor, self.shape, self.origin, self.is_parameter = tensor, shape, origin, is_parameter
        self.depth: int = origin.base.depth + 1 if type(origin) is Origin else 0
        self.problem: str | None = None
        """Once the tensor has left this state, why its views can no longer be written to."""
        self.written: list[tuple[range, ...]] = []
        """The slices that views have written since. Views of other slices stay valid."""


class Origin:
    """The link from a view to its base."""

    __slots__ = ("base", "op", "seen", "untaped")

    def __init__(self, base: Version, op: ViewOp, untaped: bool = False) -> None:
        self.base, self.op, self.seen = base, op, len(base.written)
        self.untaped = untaped
        """The base requires gradients, and the view was taken under `no_grad`."""

    @property
    def selection(self) -> Selection | None:
        if isinstance(self.op, int):
            length, *rest = self.base.shape
            return Selection((range(length)[self.op :][:1], *map(range, rest)), tuple(rest), {}, 0)
        return self.op if isinstance(self.op, Selection) else None

    @property
    def is_current(self) -> bool:
        """Whether the part of the base that the view shows is as the view last saw it."""
        return self.base.problem is None and not any(map(self.overlaps, self.base.written[self.seen :]))

    def overlaps(self, region: tuple[range, ...] | None) -> bool:
        selection = self.selection
        return selection is None or region is None or all(map(_intersect, selection.ranges, region))

    def read(self, base: "Tensor") -> "Tensor":
        if selection := self.selection:
            return selection.read(base)
        if isinstance(self.op, Reshaped):
            return base.reshape(self.op.shape)
        return base.transpose(self.op.order) if isinstance(self.op, Transposed) else base.detach()

    def undo(self, view: "Tensor") -> "Tensor":
        """The whole base, from a view that is no slice."""
        if isinstance(self.op, Reshaped):
            return view.reshape(self.base.shape)
        return view.transpose(inverse_order(self.op.order)) if isinstance(self.op, Transposed) else view

    def note_write(self) -> None:
        """The view has been written into its base."""
        base, selection = self.base, self.selection
        if selection is not None and len(base.written) < _MOST_WRITES:
            base.written.append(selection.ranges)
            self.seen = len(base.written)
        else:
            self.renew()

    def renew(self) -> None:
        """The base has changed, and of all its views only this one is still valid."""
        old, tensor = self.base, self.base.tensor()
        old.problem = CHANGED
        self.base, self.seen = Version(old.tensor, old.shape, old.origin, old.is_parameter), 0
        if tensor is not None:
            retire(tensor)
            tensor._version = self.base


def _intersect(one: range, other: range) -> bool:
    short, long = sorted((one, other), key=len)
    apart = (
        not short or max(one[0], one[-1]) < min(other[0], other[-1]) or max(other[0], other[-1]) < min(one[0], one[-1])
    )
    return not apart and any(map(long.__contains__, short))


def dead_version(shape: Shape, origin: Origin | None) -> Version:
    """That of a view in the middle of a chain, which nobody holds."""
    return Version(_gone, shape, origin, False)


def _invalid(problem: str) -> Origin:
    origin = Origin(dead_version((), None), DETACHED)
    origin.base.problem = problem
    return origin


CHANGED = "that tensor has changed since"
STALE, _TOO_DEEP = _invalid(CHANGED), _invalid(f"there are over {MOST_DEPTH} views between the two")


def version_of(tensor: "Tensor") -> Version:
    if (version := tensor._version) is None:
        origin = tensor._origin
        if type(origin) is Origin and origin.base.depth >= MOST_DEPTH:
            reaches = any(link.base.tensor() is not None or link.base.problem for link in links_from(origin))
            origin = tensor._origin = _TOO_DEEP if reaches else None
        version = tensor._version = Version(ref(tensor), tensor._data.spec.shape, origin, tensor._is_parameter)
    return version


def as_view(view: "Tensor", base: "Tensor", op: ViewOp) -> "Tensor":
    """Link `view`, which `op` has just made of the live tensor `base`."""
    view._origin = Origin(base._version or version_of(base), op, base._requires_grad and not modes.gradients)
    return view


def retire(tensor: "Tensor") -> None:
    """`tensor` has changed, so the views that were taken of it can no longer be written to."""
    if tensor._version is not None:
        tensor._version.problem, tensor._version = CHANGED, None


def unlink(tensor: "Tensor") -> "Tensor":
    """Make this live tensor nobody's view."""
    tensor._origin = None
    if tensor._version is not None:
        tensor._version.origin = None
    return tensor


def origin_of(tensor: "Tensor") -> Origin | None:
    if tensor._origin is UNREAD:
        assert tensor._trace is not None
        tensor._origin = tensor._trace.read_origin(tensor)
    return tensor._origin if type(tensor._origin) is Origin else None


def links_from(origin: Origin | None) -> Iterator[Origin]:
    """This link, and those from its base onward."""
    while type(origin) is Origin:
        yield origin
        base = origin.base.tensor()
        origin = origin.base.origin if base is None else origin_of(base)


def parameter_behind(tensor: "Tensor") -> Version | None:
    """The version of the parameter that this tensor is, or whose present values it shows."""
    if tensor._is_parameter:
        return version_of(tensor._live())
    for link in links_from(origin_of(tensor._live())):
        if not link.is_current:
            break
        if link.base.is_parameter:
            return link.base
    return None
