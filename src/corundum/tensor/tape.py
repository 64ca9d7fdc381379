"""Reverse-mode gradients: the records that operations leave, and the walk back over them."""

from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import TYPE_CHECKING, Any, TypeAlias

from corundum.ir.errors import GradientError
from corundum.ir.spec import Spec
from corundum.tensor.modes import no_grad
from corundum.tensor.precision import AutocastMode

if TYPE_CHECKING:
    from corundum.tensor.tensor import Tensor

Link: TypeAlias = "Tensor | tuple[Record, int]"
"""Where a gradient goes: to a leaf, or to one output of a record."""

_clock = count()


class Record:
    """One operation on the tape. It has a link and a spec per input; an input that needs no gradient links to None."""

    __slots__ = ("links", "output_count", "saved", "specs", "time")

    def __init__(self, links: Sequence["Link | None"], specs: Sequence[Spec], output_count: int, saved: Any) -> None:
        self.links = links
        self.specs = specs
        self.output_count = output_count
        self.saved = saved
        self.time = next(_clock)

    def gradients(self, grads: Sequence["Tensor | None"]) -> Sequence[Any]:
        """An entry per input, as a primitive's `gradient` gives them."""
        raise AssertionError("a subclass has the rule")

    def release(self) -> None:
        """Let go of what `gradients` has just used."""
        self.links, self.saved = (), None


def freed_error() -> GradientError:
    return GradientError(
        "backward reached operations whose saved values an earlier backward has freed. Pass retain_graph=True to "
        "the first, or detach() what is carried over from one step to the next."
    )


def records_behind(link: Link) -> set[Record]:
    found, pending = set(), list["Link | None"]([link])
    while pending:
        if isinstance(last := pending.pop(), tuple) and last[0] not in found:
            found.add(last[0])
            pending += last[0].links
    return found


def propagate(seeds: Iterable[tuple[Link, "Tensor"]], *, retain: bool) -> dict["Tensor", "Tensor"]:
    """The gradient of each leaf that the seeds reach. Unless `retain`, a record lets go of its values once used."""
    leaves: dict[Tensor, Tensor] = {}
    waiting: dict[Record, list[Tensor | None]] = {}
    latest_first: list[tuple[int, Record]] = []  # A record is later than all that feed it, so this order is enough.

    def send(link: Link, grad: "Tensor") -> None:
        if not isinstance(link, tuple):
            leaves[link] = leaves[link] + grad if link in leaves else grad
            return
        record, output = link
        if record not in waiting:
            waiting[record] = [None] * record.output_count
            heappush(latest_first, (-record.time, record))
        earlier = waiting[record][output]
        waiting[record][output] = grad if earlier is None else earlier + grad

    def pull(record: Record) -> None:
        if record.saved is None:
            raise freed_error()
        entries = record.gradients(waiting.pop(record))
        for link, spec, entry in zip(record.links, record.specs, entries, strict=True):
            if link is not None and entry is not None:
                send(link, _sum_to(entry() if callable(entry) else entry, spec))
        if not retain:
            record.release()

    with no_grad(), AutocastMode(None):  # A gradient has the dtype that its value was given.
        for seed in seeds:
            send(*seed)
        while latest_first:
            pull(heappop(latest_first)[1])
    return leaves


def _sum_to(grad: "Tensor", spec: Spec) -> "Tensor":
    """Undo the broadcasting of an operand of this spec."""
    if grad.spec == spec:
        return grad
    assert grad.dtype == spec.dtype, f"a gradient rule gave {grad.spec} for {spec}"
    padded = (1,) * (grad.ndim - spec.ndim) + spec.shape
    axes = [axis for axis, length in enumerate(padded) if length != grad.shape[axis]]
    return (grad.sum(axes, keepdims=True) if axes else grad).reshape(spec.shape)
