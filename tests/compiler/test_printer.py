from corundum.compiler.printer import format_graph
from corundum.primitives.shape.views import Transpose
from graphs import normal, traced


def test_a_graph_as_text():
    def step(x, weight):
        return x * 0.5, Transpose((1, 0))(weight).sum(0, keepdims=True)

    graph = traced(step, normal(3, 4), normal(2, 5, order=(1, 0)), frozen=[1], replaces=[0])
    assert format_graph(graph).splitlines() == [
        "input %0: float32[3, 4]",
        "input %1: float32[2, 5] strides (1, 2) frozen",
        "%2: float32[3, 4] = multiply(%0, 0.5)",
        "%3: float32[5, 2] = transpose(%1, axes=(1, 0))",
        "%4: float32[1, 2] = sum(%3, axes=(0,))",
        "output %2 replaces %0",
        "output %4",
    ]
    del graph.nodes[1]
    assert "sum(%?, axes=(0,))" in format_graph(graph)
