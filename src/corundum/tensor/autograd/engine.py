"""The backward pass: a walk over the tape, from the outputs to the leaves."""

from collections.abc import Collection, Iterable, Sequence
from heapq import heappop, heappush
from typing import Any

from corundum.ir.spec import Spec
from corundum.modes import AutocastMode, GradientMode, modes, switched
from corundum.primitives.reductions import Sum
from corundum.primitives.shape.views import Reshape
from corundum.tensor.autograd import nans
from corundum.tensor.autograd.tape import Alias, Link, Record, TensorLike, freed_error, links_behind, nodes_of


def _end(link: "Link | None") -> Any:
    return link[0] if isinstance(link, tuple) else link


def _leading_to(wanted: Collection[Link], starts: Iterable[Link]) -> tuple[set[Any], set[Record]]:
    """The leaves and the records that must be sent a gradient, and those of the records that must pass it on."""
    ends, through = set(map(_end, wanted)), set[Record]()
    earliest = min(end.time if isinstance(end, Record) else -1 for end in ends)
    for record in sorted(nodes_of(links_behind(starts)), key=lambda record: record.time):
        # A freed record has forgotten where it led, so it has to raise its error.
        if not ends.isdisjoint(map(_end, record.links)) or (record.saved is None and record.time > earliest):
            ends.add(record)
            through.add(record)
    return ends, through


def propagate(
    seeds: Iterable[tuple[Link, TensorLike]], *, retain: bool, taped: bool = False, wanted: Collection[Link] = ()
) -> dict[Any, TensorLike]:
    """The gradient of each leaf that the seeds reach, or only of those links that are `wanted`.

    Unless `retain`, a record lets go of its values once used. If `taped`, this walk is itself put on the tape.
    """
    seeds = list(seeds)
    ends, through = _leading_to(wanted, [link for link, _ in seeds]) if wanted else (None, None)
    inner = {link for link in wanted if isinstance(link, tuple)}
    found: dict[Any, TensorLike] = {}
    waiting: dict[Record, list[TensorLike | None]] = {}
    latest_first: list[tuple[int, Record]] = []  # A record is later than all that feed it, so this order is enough.

    def send(link: Any, grad: TensorLike) -> None:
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

    def shares(record: Record, grads: Sequence[TensorLike | None]) -> list[tuple[Link, TensorLike]]:
        return [
            (link, _sum_to(entry() if callable(entry) else entry, spec))
            for link, spec, entry in zip(record.links, record.specs, record.gradients(grads), strict=True)
            if link is not None and entry is not None and (ends is None or _end(link) in ends)
        ]

    def checked_shares(record: Record, grads: Sequence[TensorLike | None]) -> list[tuple[Link, TensorLike]]:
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


def _sum_to(grad: TensorLike, spec: Spec) -> TensorLike:
    """Undo the broadcasting of an operand of this spec."""
    if grad.spec == spec:
        return grad
    assert grad.dtype == spec.dtype, f"a gradient rule gave {grad.spec} for {spec}"
    shape = grad.shape
    padded = (1,) * (len(shape) - spec.ndim) + spec.shape
    axes = tuple([axis for axis, length in enumerate(padded) if length != shape[axis]])
    total = Sum(axes)(grad) if axes else grad
    return total if len(shape) == spec.ndim else Reshape(spec.shape)(total)
