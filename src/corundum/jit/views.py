"""Views that cross the border of a compiled call.

A write to a view from outside is traced as far as the first base that the function can reach too. From there on, or if
there is none, it is written back eagerly after the run, so that one trace serves `step(data[i])` for every `i`.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

from corundum.ir.spec import Shape
from corundum.modes import GradientMode
from corundum.tensor.tensor import Tensor
from corundum.tensor.views import Origin, Version, ViewOp, dead_version, links_from, version_of
from corundum.tensor.writes import links_to_write, stale_view_error, write_back

ViewPath: TypeAlias = tuple[tuple[ViewOp, bool, Shape], ...]
"""For each link from a view toward a base: its operation, whether that was untaped, and its base's shape."""


class Ancestry(NamedTuple):
    """How a view follows from the nearest of its bases that is among a call's tensors."""

    base: int
    path: ViewPath

    @classmethod
    def of(cls, origin: Any, positions: Mapping[int, int]) -> "Ancestry | None":
        """`positions` has those of the call's tensors, by their ids."""
        path = []
        for link in links_from(origin):
            path.append((link.op, link.untaped, link.base.shape))
            if (position := positions.get(id(link.base.tensor()))) is not None:
                return cls(position, tuple(path))
        return None

    def origin(self, tensors: Sequence[Tensor]) -> Origin:
        *inner, (op, untaped, _) = self.path
        origin = Origin(version_of(tensors[self.base]), op, untaped)
        for op, untaped, shape in reversed(inner):
            origin = Origin(dead_version(shape, origin), op, untaped)
        return origin


def is_current_up_to(origin: Origin, count: int) -> bool:
    return all(link.is_current for link, _ in zip(links_from(origin), range(count), strict=False))


class WrittenView(NamedTuple):
    tensor: Tensor
    links: list[Origin]
    taped: bool


def check_written_views(written: Iterable[tuple[Tensor, bool]]) -> list[WrittenView]:
    """Before a run: raise what eager code would for a write to these tensors, each with whether it is taped."""
    views = [WrittenView(tensor, links_to_write(tensor, taped), taped) for tensor, taped in written]
    siblings: dict[Version, set[Origin]] = {}
    for link in (link for view in views for link in view.links):
        siblings.setdefault(link.base, set()).add(link)
    for one, other in (pair for links in siblings.values() for pair in combinations(links, 2)):
        if one.overlaps(other.selection and other.selection.ranges):
            raise stale_view_error("the same call writes to another view of that part")
    return views


def write_views_back(views: Iterable[WrittenView], done: Container[int]) -> None:
    """After a run, which has written the tensors whose ids are `done`."""
    for tensor, links, taped in views:
        count = next((i for i, link in enumerate(links) if id(link.base.tensor()) in done), len(links))
        with GradientMode(taped):
            write_back(tensor, links[:count])
        if count < len(links) and (base := links[count].base.tensor()) is not None:
            links[count].base = version_of(base)
            links[count].seen = links[count].base.writes
