"""Reverse-mode gradients: the records that operations leave, and the walk back over them."""

import copy
from collections.abc import Collection, Iterable, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import TYPE_CHECKING, Any, TypeAlias

from corundum.ir.dtypes import is_floating
from corundum.ir.errors import GradientError
from corundum.ir.spec import Spec
from corundum.primitives.reductions import Sum
from corundum.primitives.views import Reshape
from corundum.tensor import nans
from corundum.tensor.lines import users_line
from corundum.tensor.modes import GradientMode, modes, no_grad, switched
from corundum.tensor.precision import AutocastMode

if TYPE_CHECKING:
    from corundum.tensor.tensor import Tensor

Link: TypeAlias = "Tensor | tuple[Record, int]"
"""Where a gradient goes: to a leaf, or to one output of a record."""

_clock = count()


class Record:
    """One operation on the tape. It has a link and a spec per input; an input that needs no gradient links to None."""

    __slots__ = ("line", "links", "output_count", "saved", "specs", "time")

    def __init__(self, links: Sequence["Link | None"], specs: Sequence[Spec], output_count: int, saved: Any) -> None:
        self.links = links
        self.specs = specs
        self.output_count = output_count
        self.saved = saved
        self.time = next(_clock)
        self.line = users_line() if modes.detects_nans else None

    @property
    def name(self) -> str:
        return "an operation"

    @property
    def freed(self) -> bool:
        return self.saved is None

    def gradients(self, grads: Sequence["Tensor | None"]) -> Sequence[Any]:
        """An entry per input, as a primitive's `gradient` gives them. The gradient mode is on if they are taped."""
        raise AssertionError("a subclass has the rule")

    def gradient_of(self, output: int, grads: Sequence["Tensor | None"]) -> "Tensor | None":
        """The whole gradient of one output, given what has come to each."""
        return grads[output]

    def release(self) -> None:
        """Let go of what `gradients` has just used."""
        self.links, self.saved = (), None


class Alias(Record):
    """Tells two cells of one value apart, as `grad` may be asked for either. It has nothing to free."""

    __slots__ = ()

    @property
    def freed(self) -> bool:
        link = self.links[0]
        while isinstance(link, tuple) and isinstance(link[0], Alias):
            link = link[0].links[0]
        return isinstance(link, tuple) and link[0].freed

    def gradients(self, grads: Sequence["Tensor | None"]) -> Sequence[Any]:
        return grads

    def release(self) -> None:
        pass


class Refusal(Record):
    """Raises the error that it holds."""

    __slots__ = ()

    def gradients(self, grads: Sequence["Tensor | None"]) -> Sequence[Any]:
        raise copy.copy(self.saved)


class FirstOrder(Record):
    """A record whose rule may use values that the tape knows nothing of, which a second derivative would miss."""

    __slots__ = ()

    remedy: str

    def first_gradients(self, grads: Sequence["Tensor | None"]) -> Sequence["Tensor | None"]:
        raise AssertionError("a subclass has the rule")

    def gradients(self, grads: Sequence["Tensor | None"]) -> Sequence["Tensor | None"]:
        with no_grad():
            found = self.first_gradients(grads)
        if modes.gradients:
            found = [None if each is None else each.detach() for each in found]
            given = [each._live() for each in grads if each is not None]
            links, specs = [*self.links, *map(link_of, given)], [*self.specs, *(each.spec for each in given)]
            error = GradientError(f"{self.name} has no second derivative. {self.remedy}")
            attach([each for each in found if each is not None], Refusal(links, specs, len(found), error))
        return found


def link_of(cell: "Tensor") -> "Link | None":
    """Where the gradient of a live cell goes."""
    return cell._link if cell._link is not None else cell if cell._requires_grad else None


def own_link(cell: "Tensor") -> "Link | None":
    """The link for another cell that takes the value of this live one."""
    link = link_of(cell)
    return None if link is None else (Alias([link], [cell._data.spec], 1, ()), 0)


def attach(results: Sequence["Tensor"], record: Record) -> None:
    """Make `record` the way back from those of its outputs that can have gradients."""
    for position, result in enumerate(results):
        if is_floating(result._data.spec.dtype):
            result._requires_grad, result._link = True, (record, position)


def freed_error() -> GradientError:
    return GradientError(
        "backward reached operations whose saved values an earlier backward has freed. Pass retain_graph=True to "
        "the first, or detach() what is carried over from one step to the next."
    )


def links_behind(starts: Iterable[Link]) -> set[Link]:
    """These links, and all that a gradient could reach from them."""
    found, records, pending = set[Link](), set[Record](), list["Link | None"](starts)
    while pending:
        if (link := pending.pop()) is not None:
            found.add(link)
        if isinstance(link, tuple) and link[0] not in records:
            records.add(link[0])
            pending += link[0].links
    return found


def _records(links: Iterable[Link]) -> set[Record]:
    return {link[0] for link in links if isinstance(link, tuple)}


def records_behind(link: Link) -> set[Record]:
    return _records(links_behind([link]))


def _end(link: "Link | None") -> Any:
    return link[0] if isinstance(link, tuple) else link


def _leading_to(wanted: Collection[Link], starts: Iterable[Link]) -> tuple[set[Any], set[Record]]:
    """The leaves and the records that must be sent a gradient, and those of the records that must pass it on."""
    ends, through = set(map(_end, wanted)), set[Record]()
    earliest = min(end.time if isinstance(end, Record) else -1 for end in ends)
    for record in sorted(_records(links_behind(starts)), key=lambda record: record.time):
        # A freed record has forgotten where it led, so it has to raise its error.
        if not ends.isdisjoint(map(_end, record.links)) or (record.saved is None and record.time > earliest):
            ends.add(record)
            through.add(record)
    return ends, through


def propagate(
    seeds: Iterable[tuple[Link, "Tensor"]], *, retain: bool, taped: bool = False, wanted: Collection[Link] = ()
) -> dict[Any, "Tensor"]:
    """The gradient of each leaf that the seeds reach, or only of those links that are `wanted`.

    Unless `retain`, a record lets go of its values once used. If `taped`, this walk is itself put on the tape.
    """
    seeds = list(seeds)
    ends, through = _leading_to(wanted, [link for link, _ in seeds]) if wanted else (None, None)
    inner = {link for link in wanted if isinstance(link, tuple)}
    found: dict[Any, Tensor] = {}
    waiting: dict[Record, list[Tensor | None]] = {}
    latest_first: list[tuple[int, Record]] = []  # A record is later than all that feed it, so this order is enough.

    def send(link: Any, grad: "Tensor") -> None:
        while not wanted and isinstance(link, tuple) and type(link[0]) is Alias:  # Half of a tape may be aliases.
            link = link[0].links[0]
        if not isinstance(link, tuple):
            found[link] = found[link] + grad if link in found else grad
            return
        record, output = link
        if record not in waiting:
            waiting[record] = [None] * record.output_count
            heappush(latest_first, (-record.time, record))
        earlier = waiting[record][output]
        waiting[record][output] = grad if earlier is None else earlier + grad

    def shares(record: Record, grads: Sequence["Tensor | None"]) -> list[tuple[Link, "Tensor"]]:
        return [
            (link, _sum_to(entry() if callable(entry) else entry, spec))
            for link, spec, entry in zip(record.links, record.specs, record.gradients(grads), strict=True)
            if link is not None and entry is not None and (ends is None or _end(link) in ends)
        ]

    def checked_shares(record: Record, grads: Sequence["Tensor | None"]) -> list[tuple[Link, "Tensor"]]:
        with switched("detects_nans", False):  # A rule may compute a NaN that it then leaves out.
            results = shares(record, grads)
        nans.check_gradient(record, grads, [grad for _, grad in results])
        return results

    pull = checked_shares if modes.detects_nans and modes.trace is None else shares

    def visit(record: Record) -> None:
        grads = waiting.pop(record)
        for output in range(record.output_count) if inner else ():
            if (record, output) in inner and (whole := record.gradient_of(output, grads)) is not None:
                found[record, output] = whole
        if through is None or record in through:
            if record.saved is None:
                raise freed_error()
            for share in pull(record, grads):
                send(*share)
            if not retain:
                record.release()

    with GradientMode(taped), AutocastMode(None):  # A gradient has the dtype that its value was given.
        for seed in seeds:
            send(*seed)
        while latest_first:
            visit(heappop(latest_first)[1])
    return found


def _sum_to(grad: "Tensor", spec: Spec) -> "Tensor":
    """Undo the broadcasting of an operand of this spec."""
    if grad.spec == spec:
        return grad
    assert grad.dtype == spec.dtype, f"a gradient rule gave {grad.spec} for {spec}"
    shape = grad.shape
    padded = (1,) * (len(shape) - spec.ndim) + spec.shape
    axes = tuple([axis for axis, length in enumerate(padded) if length != shape[axis]])
    total = Sum(axes)(grad) if axes else grad
    return total if len(shape) == spec.ndim else Reshape(spec.shape)(total)
