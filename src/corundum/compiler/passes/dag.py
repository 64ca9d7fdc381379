"""A directed acyclic graph whose vertices can be merged without making a cycle.

The vertices are kept in a topological order, so a path between two of them can only pass through those in between.
"""

from collections.abc import Hashable
from itertools import count
from typing import Generic, TypeVar

V = TypeVar("V", bound=Hashable)

SEARCH_LIMITS = (16, 128, 1024)
"""The edges that a search may follow, tried in turn from either end. The last bounds the cost of any one merge."""


class Dag(Generic[V]):
    """Each edge has a weight. Parallel edges become one, with the largest of their weights."""

    def __init__(self) -> None:
        self.successors: dict[V, dict[V, int]] = {}
        self.predecessors: dict[V, dict[V, int]] = {}
        # A position ends in 0. With a small fraction put before that 0, it gives a position next to its own.
        self._position: dict[V, tuple[float, ...]] = {}
        self._clock = count(1)

    def prepend(self, vertex: V) -> None:
        """Add a vertex before all the others."""
        self.successors[vertex], self.predecessors[vertex] = {}, {}
        self._position[vertex] = (-next(self._clock), 0)

    def connect(self, earlier: V, later: V, weight: int) -> None:
        if weight >= self.successors[earlier].get(later, weight):
            self.successors[earlier][later] = self.predecessors[later][earlier] = weight

    def merge(self, kept: V, removed: V, max_weight: int) -> bool:
        """Make two vertices one, unless a heavier edge joins them, or a path through a third vertex may."""
        position = self._position
        first, last = (kept, removed) if position[kept] < position[removed] else (removed, kept)
        if self.successors[first].get(last, max_weight) > max_weight:
            return False
        for limit in SEARCH_LIMITS:
            for start, goal in ((first, last), (last, first)):
                between = self._search(start, goal, limit)
                if between is None:
                    continue
                if goal in between:
                    return False
                self._move_past(between, goal, 1 if goal is last else -1)
                position[kept] = position[goal]
                self._contract(kept, removed)
                return True
        return False

    def _search(self, start: V, goal: V, limit: int) -> set[V] | None:
        """What `start` reaches on its side of `goal`; `{goal}` if that leads to `goal`; or None past the limit."""
        position = self._position
        forward = position[start] < position[goal]
        edges = self.successors if forward else self.predecessors
        low, high = (position[start], position[goal]) if forward else (position[goal], position[start])
        seen, pending = set[V](), [start]
        while pending:
            vertex = pending.pop()
            if vertex is not start and goal in edges[vertex]:
                return {goal}
            limit -= len(edges[vertex])
            if limit < 0:
                return None
            if found := [each for each in edges[vertex] if low < position[each] < high and each not in seen]:
                seen.update(found)
                # Nearest to the goal first: that takes the edge from a layer straight to its own backward pass.
                pending += sorted(found, key=position.__getitem__, reverse=not forward)
        return seen

    def _move_past(self, vertices: set[V], goal: V, direction: int) -> None:
        """Put them, in their order, directly after `goal` if `direction` is 1, or directly before it if -1."""
        position = self._position
        for vertex in sorted(vertices, key=position.__getitem__, reverse=direction > 0):
            position[vertex] = (*position[goal][:-1], direction / next(self._clock), 0)

    def _contract(self, kept: V, removed: V) -> None:
        for later, weight in self.successors.pop(removed).items():
            del self.predecessors[later][removed]
            if later is not kept:
                self.connect(kept, later, weight)
        for earlier, weight in self.predecessors.pop(removed).items():
            del self.successors[earlier][removed]
            if earlier is not kept:
                self.connect(earlier, kept, weight)
        del self._position[removed]
