"""What a view remembers of its base, so that a write to it can reach that tensor too.

Reading a view never consults its base: it is a snapshot. Bases are held weakly, so `loss.detach()` keeps no tape alive.
Whether a write raises depends on the `Version` objects alone, and never on which tensors are still alive.
"""

from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from weakref import ref

from corundum.ir.dtypes import Array, float32
from corundum.ir.spec import Order, Shape, Spec, StridedSpec, Strides, dense_strides, inverse_order
from corundum.ir.symbolic import fixed, span, strided_range
from corundum.modes import modes
from corundum.primitives.shape.views import Reshape, Slice, Transpose, View
from corundum.tensor.indexing import Selection

if TYPE_CHECKING:
    from corundum.tensor.tensor import Tensor

UNREAD: Any = object()
"""The `_grad` and the `_origin` of a proxy, until the trace needs them."""

_OUTSIDE = object()
"""The `_origin` of a proxy with no base in the trace. None would say that the trace has unlinked it."""

MOST_DEPTH = 64
"""Of views of views. A loop such as `h = h.detach()` must not build a chain without end."""
_MOST_SLICES = 1 << 14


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

    __slots__ = ("depth", "is_parameter", "origin", "problem", "shape", "strides", "tensor", "writes", "written")

    def __init__(self, tensor: Callable[[], "Tensor | None"], shape: Shape, origin: Any, is_parameter: bool) -> None:
        self.tensor, self.shape, self.origin, self.is_parameter = tensor, shape, origin, is_parameter
        self.depth: int = origin.base.depth + 1 if type(origin) is Origin else 0
        self.strides: Strides | None = None
        self.problem: str | None = None
        """Once the tensor has left this state, why its views can no longer be written to."""
        self.writes = 0
        self.written: dict[tuple[range, ...], int] = {}
        """The slices that views have written since, each with its latest write, in order. Other slices stay valid."""

    def logical_strides(self) -> Strides:
        """Those that NumPy would give it, had the first tensor of its chain been row-major."""
        if self.strides is None:
            self.strides = dense_strides(self.shape)
            if type(self.origin) is Origin and self.origin not in (STALE, _TOO_DEEP):
                self.strides = self.origin.logical_strides() or self.strides
        return self.strides


class Origin:
    """The link from a view to its base."""

    __slots__ = ("base", "op", "seen", "untaped")

    def __init__(self, base: Version, op: ViewOp, untaped: bool = False) -> None:
        self.base, self.op, self.seen = base, op, base.writes
        self.untaped = untaped
        """The base requires gradients, and the view was taken under `no_grad`."""

    @property
    def selection(self) -> Selection | None:
        if isinstance(self.op, int):
            length, *rest = self.base.shape
            return Selection(
                (strided_range(self.op if self.op >= 0 else self.op + length, 1), *map(span, rest)), tuple(rest), {}, 0
            )
        return self.op if isinstance(self.op, Selection) else None

    @property
    def is_current(self) -> bool:
        """Whether the part of the base that the view shows is as the view last saw it."""
        base, selection = self.base, self.selection
        if base.problem is not None or base.writes == self.seen:
            return base.problem is None
        later = takewhile(lambda entry: entry[1] > self.seen, reversed(base.written.items()))
        return selection is not None and not any(all(map(_intersect, selection.ranges, region)) for region, _ in later)

    def logical_strides(self) -> Strides | None:
        """The view's, or None if NumPy and PyTorch would have had to copy."""
        shape, strides = self.base.shape, self.base.logical_strides()
        for primitive in self._primitives():
            strided = StridedSpec(Spec(shape, float32), strides)
            if (view := primitive.view(strided)) is None:
                return None
            shape, strides = primitive.infer(strided.spec).shape, view[0]
        return strides

    def _primitives(self) -> list[View]:
        if selection := self.selection:
            return [Slice(selection.ranges), Reshape(selection.shape)]
        if isinstance(self.op, Reshaped):
            return [Reshape(self.op.shape)]
        return [Transpose(self.op.order)] if isinstance(self.op, Transposed) else []

    def within(self, base: Array) -> Array:
        """The view's part of its base's very memory. A `ValueError` if the layout of that allows none."""
        for primitive in self._primitives():
            base = (
                base.reshape(primitive.shape, copy=False) if type(primitive) is Reshape else primitive.reference(base)
            )
        return base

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
        if selection is not None and len(base.written) < _MOST_SLICES:
            base.written.pop(selection.ranges, None)
            self.seen = base.writes = base.written[selection.ranges] = base.writes + 1
        else:
            self.renew()

    def renew(self) -> None:
        """The base has changed, and of all its views only this one is still valid."""
        old, tensor = self.base, self.base.tensor()
        old.problem = CHANGED
        self.base, self.seen = Version(old.tensor, old.shape, old.origin, old.is_parameter), 0
        self.base.strides = old.strides
        if tensor is not None:
            retire(tensor)
            tensor._version = self.base


def _intersect(one: range, other: range) -> bool:
    if (
        not (one and other)
        or max(one[0], one[-1]) < min(other[0], other[-1])
        or max(other[0], other[-1]) < min(one[0], one[-1])
    ):
        return False
    if abs(one.step) == abs(other.step) == 1:
        return True
    short, long = sorted(fixed((one, other)), key=len)
    return any(map(long.__contains__, short))


def dead_version(shape: Shape, origin: Origin | None) -> Version:
    """That of a view in the middle of a chain, which nobody holds."""
    return Version(_gone, shape, origin, False)


def _invalid(problem: str) -> Origin:
    origin = Origin(dead_version((), None), DETACHED)
    origin.base.problem = problem
    return origin


CHANGED = "that tensor has changed since"
STALE, _TOO_DEEP = _invalid(CHANGED), _invalid(f"there are over {MOST_DEPTH} views between the two")


def _shortened(origin: Origin) -> Origin | None:
    """A link that does the work of a chain which has grown too long."""
    links = list(links_from(origin))
    if not all(link.is_current for link in links):
        return _TOO_DEEP if links[-1] is _TOO_DEEP else STALE
    nearest = next((count for count, link in enumerate(links) if link.base.tensor() is not None), None)
    if nearest is None:
        return None
    if nearest and all(link.op is DETACHED for link in links[: nearest + 1]):
        return Origin(links[nearest].base, DETACHED)
    return _TOO_DEEP


def version_of(tensor: "Tensor") -> Version:
    if (version := tensor._version) is None:
        origin = tensor._origin
        if type(origin) is Origin and origin.base.depth >= MOST_DEPTH:
            origin = tensor._origin = _shortened(origin)
        version = tensor._version = Version(ref(tensor), tensor._data.spec.shape, origin, tensor._is_parameter)
    return version


def as_view(view: "Tensor", base: "Tensor", op: ViewOp) -> "Tensor":
    """Link `view`, which `op` has just made of the live tensor `base`."""
    origin = Origin(base._version or version_of(base), op, base._requires_grad and not modes.gradients)
    # A reshape such as x[:, 1:].reshape(-1) is a copy in NumPy and in PyTorch, so nobody means a write to reach x.
    if base._origin is None or type(op) is not Reshaped or origin.logical_strides() is not None:
        view._origin = origin
    return view


def retire(tensor: "Tensor") -> None:
    """`tensor` has changed, so the views that were taken of it can no longer be written to."""
    if tensor._version is not None:
        tensor._version.problem, tensor._version = CHANGED, None


def invalidate(tensor: "Tensor") -> None:
    """Refuse writes to this live tensor, and to its views."""
    tensor._origin = STALE
    retire(tensor)


def unlink(tensor: "Tensor") -> "Tensor":
    """Make this live tensor nobody's view."""
    tensor._origin = None
    if tensor._version is not None:
        tensor._version.origin = None
    return tensor


def unlink_if_stale(tensor: "Tensor") -> "Tensor":
    """For a write that replaces all of a tensor, and must not fail."""
    live = tensor._live()
    return live if all(link.is_current for link in links_from(origin_of(live))) else unlink(live)


def origin_of(tensor: "Tensor") -> Origin | None:
    if tensor._origin is UNREAD:
        assert tensor._trace is not None
        tensor._origin = tensor._trace.read_origin(tensor) or _OUTSIDE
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
