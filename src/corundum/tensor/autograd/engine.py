"""The backward pass: a walk over the tape, from the outputs to the leaves."""

from collections.abc import Collection, Iterable, Sequence
from heapq import heappop, heappush
from typing import Any

from corundum.modes import AutocastMode, GradientMode, modes, switched, unwatched
from corundum.tensor.autograd import nans
from corundum.tensor.autograd.tape import (
    AliasNode,
    Edge,
    GradNode,
    TensorLike,
    edges_behind,
    freed_error,
    nodes_of,
    share_of,
)


def _end(edge: "Edge | None") -> Any:
    return edge[0] if isinstance(edge, tuple) else edge


def _leading_to(wanted: Collection[Edge], starts: Iterable[Edge]) -> tuple[set[Any], set[GradNode]]:
    """The leaves and the nodes that must be sent a gradient, and those of the nodes that must pass it on."""
    ends, through = set(map(_end, wanted)), set[GradNode]()
    earliest = min(end.time if isinstance(end, GradNode) else -1 for end in ends)
    for node in sorted(nodes_of(edges_behind(starts)), key=lambda node: node.time):
        # A freed node has forgotten where it led, so it has to raise its error.
        if not ends.isdisjoint(map(_end, node.edges)) or (node.saved is None and node.time > earliest):
            ends.add(node)
            through.add(node)
    return ends, through


def propagate(
    seeds: Iterable[tuple[Edge, TensorLike]], *, retain: bool, taped: bool = False, wanted: Collection[Edge] = ()
) -> dict[Any, TensorLike]:
    """The gradient of each leaf that the seeds reach, or only of those edges that are `wanted`.

    Unless `retain`, a node lets go of its values once used. If `taped`, this walk is itself put on the tape.
    """
    seeds = list(seeds)
    ends, through = _leading_to(wanted, [edge for edge, _ in seeds]) if wanted else (None, None)
    inner = {edge for edge in wanted if isinstance(edge, tuple)}
    found: dict[Any, TensorLike] = {}
    waiting: dict[GradNode, list[TensorLike | None]] = {}
    latest_first: list[tuple[int, GradNode]] = []  # A node is later than all that feed it, so this order is enough.

    def send(edge: Any, grad: TensorLike) -> None:
        while type(edge) is tuple and type(edge[0]) is AliasNode and not wanted:  # Half of a tape may be aliases.
            edge = edge[0].edges[0]
        if type(edge) is not tuple:
            found[edge] = found[edge] + grad if edge in found else grad
            return
        node, output = edge
        if (grads := waiting.get(node)) is None:
            grads = waiting[node] = [None] * node.output_count
            heappush(latest_first, (-node.time, node))
        grads[output] = grad if (earlier := grads[output]) is None else earlier + grad

    def shares(node: GradNode, grads: Sequence[TensorLike | None]) -> Sequence[TensorLike | None]:
        if ends is None or all(edge is None or _end(edge) in ends for edge in node.edges):
            return node.shares(grads)
        return [
            share_of(entry, spec) if edge is not None and entry is not None and _end(edge) in ends else None
            for edge, spec, entry in zip(node.edges, node.specs, node.gradients(grads), strict=True)
        ]

    def checked_shares(node: GradNode, grads: Sequence[TensorLike | None]) -> Sequence[TensorLike | None]:
        with switched("detects_nans", False):  # A rule may compute a NaN that it then leaves out.
            results = shares(node, grads)
        nans.check_gradient(node, grads, [grad for grad in results if grad is not None])
        return results

    pull = checked_shares if modes.detects_nans and modes.trace is None else shares

    def visit(node: GradNode) -> None:
        grads = waiting.pop(node)
        for output in range(node.output_count) if inner else ():
            if (node, output) in inner and (whole := node.gradient_of(output, grads)) is not None:
                found[node, output] = whole
        if through is None or node in through:
            if node.saved is None:
                raise freed_error()
            for edge, share in zip(node.edges, pull(node, grads)):  # noqa: B905  Being strict takes a tenth of the time.
                if share is not None:
                    send(edge, share)
            if not retain:
                node.release()

    with GradientMode(taped), AutocastMode(None), unwatched():  # A gradient has the dtype that its value was given.
        for seed in seeds:
            send(*seed)
        while latest_first:
            visit(heappop(latest_first)[1])
    return found
