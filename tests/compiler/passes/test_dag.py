import random

import pytest

from corundum.compiler.passes import dag
from corundum.compiler.passes.dag import Dag


def reachable(edges, starts):
    found = set(starts)
    while more := {later for earlier, later in edges if earlier in found} - found:
        found |= more
    return found


def can_merge(edges, a, b, max_weight):
    return all(
        edges.get((x, y), 0) <= max_weight and y not in reachable(edges, {v for u, v in edges if u == x and v != y})
        for x, y in ((a, b), (b, a))
    )


@pytest.mark.parametrize("limits", [dag.SEARCH_LIMITS, (1, 3, 1000), (2,)])
@pytest.mark.parametrize("seed", range(10))
def test_merges_agree_with_an_exhaustive_search(seed, limits, monkeypatch):
    """A search that gives up may refuse a merge, but never allows a wrong one."""
    monkeypatch.setattr(dag, "SEARCH_LIMITS", limits)
    rng, graph, edges, vertices = random.Random(seed), Dag(), {}, []
    for vertex in range(60):
        graph.prepend(vertex)
        for later in rng.sample(vertices, min(len(vertices), rng.randrange(4))):
            edges[vertex, later] = rng.randrange(3)
            graph.connect(vertex, later, edges[vertex, later])
        vertices.append(vertex)
        if len(vertices) < 5 or rng.random() < 0.3:
            continue
        kept, removed = rng.sample(vertices, 2)
        allowed, merged = can_merge(edges, kept, removed, 1), graph.merge(kept, removed, 1)
        assert merged == allowed or (limits == (2,) and not merged)
        if merged:
            vertices.remove(removed)
            old, edges = edges, {}
            for pair, weight in old.items():
                u, v = (kept if each == removed else each for each in pair)
                if u != v:
                    edges[u, v] = max(weight, edges.get((u, v), 0))
        assert edges == {(u, v): weight for u in vertices for v, weight in graph.successors[u].items()}
    assert len(vertices) < 60
