from dataclasses import replace

import numpy as np
import pytest

from corundum.backends.cpu.backend import CpuBackend
from corundum.compiler.pipeline import optimize
from corundum.compiler.verifier import InvalidGraphError, verify_graph, verify_schedule
from corundum.ir.graph import Output, Value
from corundum.primitives.elementwise.transcendental import Exp
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.shape.views import Transpose
from graphs import normal, traced


def example():
    return traced(lambda x: MatMul()(Transpose((1, 0))(Exp()(x) + 1), x), normal(3, 4))


def value(graph, node):
    return graph.nodes[node].outputs[0]


DAMAGES = {
    "Node 0 .mat_mul.* before its definition": lambda g: g.nodes.reverse(),
    "Node 0 .exp. uses a value before": lambda g: g.inputs.clear(),
    "Node 4 .exp. is defined twice": lambda g: g.nodes.append(g.nodes[0]),
    "Input 1 is defined twice": lambda g: g.inputs.append(g.inputs[0]),
    "one stride for each axis": lambda g: g.inputs.insert(0, replace(g.inputs[0], strides=(1,))),
    "other specs": lambda g: setattr(value(g, 3), "spec", value(g, 0).spec),
    "does not take its operands": lambda g: setattr(g.nodes[3], "inputs", (value(g, 0), value(g, 0))),
    "points to another node": lambda g: setattr(value(g, 1), "node", g.nodes[0]),
    "wrong base": lambda g: setattr(value(g, 2), "base", None),
    "constant that differs": lambda g: setattr(g.nodes[1].inputs[1], "constant", np.ones(2)),
    "Output 1 uses a value before": lambda g: g.outputs.append(Output(Value(value(g, 0).spec))),
    "replaces no input": lambda g: g.outputs.append(Output(value(g, 0), replaces=1)),
    "but replaces float32.3, 4.": lambda g: g.outputs.append(Output(value(g, 3), replaces=0)),
}


@pytest.mark.parametrize("message", DAMAGES)
def test_a_damaged_graph_is_refused(message):
    verify_graph(graph := example())
    DAMAGES[message](graph)
    with pytest.raises(InvalidGraphError, match=message):
        verify_graph(graph)


def test_a_schedule_must_store_each_value_before_it_is_read():
    graph, _, groups = optimize(example(), CpuBackend())
    verify_schedule(graph, groups)
    with pytest.raises(InvalidGraphError, match="Group 0 reads a value that no earlier group stores"):
        verify_schedule(graph, groups[::-1])
    with pytest.raises(InvalidGraphError, match="An output is stored by no group"):
        verify_schedule(graph, groups[:-1])
