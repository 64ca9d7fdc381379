import random

import pytest

import corundum as cr
from corundum.jit.backward import _relations
from corundum.tensor.autograd.tape import AliasNode, GradNode, edges_behind, nodes_of


@pytest.mark.parametrize("seed", range(10))
def test_the_relations_of_results_agree_with_a_walk_from_each(seed):
    rng, nodes = random.Random(seed), []
    for _ in range(40):
        edges = [(node, 0) for node in rng.sample(nodes, min(len(nodes), rng.randrange(3)))]
        nodes.append(rng.choice([GradNode, AliasNode])([*edges, None], (), 1, ()))
    results = {2 * number: (rng.choice(nodes), 0) for number in range(12)}
    tapes = {result: nodes_of(edges_behind([edge])) for result, edge in results.items()}
    dependents, overlaps = _relations(results)
    for i, (node, _) in results.items():
        assert dependents[i] == sum(1 << j for j in results if j != i and node in tapes[j])
        assert overlaps[i] == sum(1 << j for j in results if any(type(x) is GradNode for x in tapes[i] & tapes[j]))


def test_only_the_results_whose_tape_is_freed_have_no_backward():
    weight, freed = cr.ones((3,), requires_grad=True), (1, 4, 5)

    @cr.compile
    def step(x):
        results = [(weight * weight * x * (number + 1)).sum() for number in range(7)]
        for number in freed:
            cr.grad(results[number], [weight])
        return results

    for number, result in enumerate(step(cr.ones((3,)))):
        if number in freed:
            with pytest.raises(cr.GradientError, match="freed"):
                result.backward()
        else:
            assert cr.grad(result, [weight])[0].tolist() == [2 * (number + 1)] * 3
