"""The tape: a node for each recorded operation, with edges back to the nodes and leaves that fed it."""

import copy
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any, TypeAlias

from corundum.ir.dtypes import FLOATS
from corundum.ir.errors import GradientError
from corundum.ir.spec import Spec
from corundum.modes import modes, no_grad
from corundum.primitives.reductions import Sum
from corundum.primitives.shape.views import Reshape
from corundum.source_location import user_location

TensorLike: TypeAlias = Any
"""A `Tensor`. That class builds on the tape, so the tape cannot import it."""
Edge: TypeAlias = "TensorLike | tuple[GradNode, int]"
"""Where a gradient goes: to a leaf, or to one output of a node."""

_clock = count()


class GradNode:
    """One operation on the tape. It has an edge and a spec per input; an input that needs no gradient edges to None."""

    __slots__ = ("edges", "location", "output_count", "saved", "specs", "time")

    def __init__(self, edges: Sequence["Edge | None"], specs: Sequence[Spec], output_count: int, saved: Any) -> None:
        self.edges = edges
        self.specs = specs
        self.output_count = output_count
        self.saved = saved
        self.time = next(_clock)
        self.location = user_location() if modes.detects_nans else None

    @property
    def name(self) -> str:
        return "an operation"

    @property
    def freed(self) -> bool:
        return self.saved is None

    def gradients(self, grads: Sequence[TensorLike | None]) -> Sequence[Any]:
        """An entry per input, as a primitive's `gradient` gives them. The gradient mode is on if they are taped."""
        raise AssertionError("a subclass has the rule")

    def shares(self, grads: Sequence[TensorLike | None]) -> Sequence[TensorLike | None]:
        """The gradient of each input that has an edge."""
        return [
            None if edge is None or entry is None else share_of(entry, spec)
            for edge, spec, entry in zip(self.edges, self.specs, self.gradients(grads), strict=True)
        ]

    def gradient_of(self, output: int, grads: Sequence[TensorLike | None]) -> TensorLike | None:
        """The whole gradient of one output, given what has come to each."""
        return grads[output]

    def release(self) -> None:
        """Let go of what `gradients` has just used."""
        self.edges, self.saved = (), None


class AliasNode(GradNode):
    """Tells two tensors of one value apart, as `grad` may be asked for either. It has nothing to free."""

    __slots__ = ()

    @property
    def freed(self) -> bool:
        edge = self.edges[0]
        while isinstance(edge, tuple) and isinstance(edge[0], AliasNode):
            edge = edge[0].edges[0]
        return isinstance(edge, tuple) and edge[0].freed

    def gradients(self, grads: Sequence[TensorLike | None]) -> Sequence[Any]:
        return grads

    def release(self) -> None:
        pass


class ErrorNode(GradNode):
    """Raises the error that it holds."""

    __slots__ = ()

    def gradients(self, grads: Sequence[TensorLike | None]) -> Sequence[Any]:
        raise copy.copy(self.saved)


class OnceDifferentiable(GradNode):
    """A node whose rule may use values that the tape knows nothing of, which a second derivative would miss."""

    __slots__ = ()

    remedy: str

    def first_gradients(self, grads: Sequence[TensorLike | None]) -> Sequence[TensorLike | None]:
        raise AssertionError("a subclass has the rule")

    def gradients(self, grads: Sequence[TensorLike | None]) -> Sequence[TensorLike | None]:
        with no_grad():
            found = self.first_gradients(grads)
        if modes.gradients:
            found = [None if each is None else each.detach() for each in found]
            given = [each._live() for each in grads if each is not None]
            edges, specs = [*self.edges, *map(edge_of, given)], [*self.specs, *(each.spec for each in given)]
            error = GradientError(f"{self.name} has no second derivative. {self.remedy}")
            attach([each for each in found if each is not None], ErrorNode(edges, specs, len(found), error))
        return found


def share_of(entry: Any, spec: Spec) -> TensorLike:
    """What a rule's entry gives an operand of this spec, whose broadcasting is undone."""
    grad = entry() if callable(entry) else entry
    if (own := grad.spec) is spec or (len(own.shape) == len(spec.shape) and own == spec):
        return grad
    assert own.dtype == spec.dtype, f"a gradient rule gave {grad.spec} for {spec}"
    shape = own.shape
    padded = (1,) * (len(shape) - len(spec.shape)) + spec.shape
    axes = tuple([axis for axis, length in enumerate(padded) if length != shape[axis]])
    total = Sum(axes)(grad) if axes else grad
    return total if len(shape) == len(spec.shape) else Reshape(spec.shape)(total)


def edge_of(live: TensorLike) -> "Edge | None":
    """Where the gradient of a live tensor goes."""
    return live._edge if live._edge is not None else live if live._requires_grad else None


def own_edge(live: TensorLike) -> "Edge | None":
    """The edge for another tensor that takes the value of this live one."""
    edge = edge_of(live)
    return None if edge is None else (AliasNode([edge], [live._data.spec], 1, ()), 0)


def attach(results: Sequence[TensorLike], node: GradNode) -> None:
    """Make `node` the way back from those of its outputs that can have gradients."""
    for position, result in enumerate(results):
        if result._data.spec.dtype in FLOATS:
            result._requires_grad, result._edge = True, (node, position)


def freed_error() -> GradientError:
    return GradientError(
        "backward reached operations whose saved values an earlier backward has freed. Pass retain_graph=True to "
        "the first, or detach() what is carried over from one step to the next."
    )


def edges_behind(starts: Iterable[Edge]) -> set[Edge]:
    """These edges, and all that a gradient could reach from them."""
    found, nodes, pending = set[Edge](), set[GradNode](), list["Edge | None"](starts)
    while pending:
        if (edge := pending.pop()) is not None:
            found.add(edge)
        if isinstance(edge, tuple) and edge[0] not in nodes:
            nodes.add(edge[0])
            pending += edge[0].edges
    return found


def nodes_of(edges: Iterable["Edge | None"]) -> set[GradNode]:
    return {edge[0] for edge in edges if isinstance(edge, tuple)}
