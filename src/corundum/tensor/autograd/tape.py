"""The tape: a node for each recorded operation, with edges back to the nodes and leaves that fed it."""

import copy
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any, TypeAlias

from corundum.ir.dtypes import is_floating
from corundum.ir.errors import GradientError
from corundum.ir.spec import Spec
from corundum.modes import modes, no_grad
from corundum.source_location import users_line

TensorLike: TypeAlias = Any
"""A `Tensor`. That class builds on the tape, so the tape cannot import it."""
Link: TypeAlias = "TensorLike | tuple[Record, int]"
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

    def gradients(self, grads: Sequence[TensorLike | None]) -> Sequence[Any]:
        """An entry per input, as a primitive's `gradient` gives them. The gradient mode is on if they are taped."""
        raise AssertionError("a subclass has the rule")

    def gradient_of(self, output: int, grads: Sequence[TensorLike | None]) -> TensorLike | None:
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

    def gradients(self, grads: Sequence[TensorLike | None]) -> Sequence[Any]:
        return grads

    def release(self) -> None:
        pass


class Refusal(Record):
    """Raises the error that it holds."""

    __slots__ = ()

    def gradients(self, grads: Sequence[TensorLike | None]) -> Sequence[Any]:
        raise copy.copy(self.saved)


class FirstOrder(Record):
    """A record whose rule may use values that the tape knows nothing of, which a second derivative would miss."""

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
            links, specs = [*self.links, *map(link_of, given)], [*self.specs, *(each.spec for each in given)]
            error = GradientError(f"{self.name} has no second derivative. {self.remedy}")
            attach([each for each in found if each is not None], Refusal(links, specs, len(found), error))
        return found


def link_of(cell: TensorLike) -> "Link | None":
    """Where the gradient of a live cell goes."""
    return cell._link if cell._link is not None else cell if cell._requires_grad else None


def own_link(cell: TensorLike) -> "Link | None":
    """The link for another cell that takes the value of this live one."""
    link = link_of(cell)
    return None if link is None else (Alias([link], [cell._data.spec], 1, ()), 0)


def attach(results: Sequence[TensorLike], record: Record) -> None:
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


def nodes_of(links: Iterable[Link]) -> set[Record]:
    return {link[0] for link in links if isinstance(link, tuple)}


def records_behind(link: Link) -> set[Record]:
    return nodes_of(links_behind([link]))
