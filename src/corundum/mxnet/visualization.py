"""A graph as a table."""

from collections.abc import Mapping
from math import prod

from corundum.compiler.report import table
from corundum.ir.spec import Shape
from corundum.mxnet.graph.inference import Inference
from corundum.mxnet.graph.program import GraphFunction
from corundum.mxnet.symbol.symbol import Symbol

__all__ = ["print_summary"]


def print_summary(symbol: Symbol, shape: Mapping[str, Shape] | None = None) -> None:
    """Print each operator and its inputs. Given the `shape` of the graph's, add output shapes and parameter counts."""
    program = GraphFunction(symbol.heads)
    shapes = Inference(program.nodes, shape or {}, {}).shapes
    uncounted = {name: prod(shapes[name] or (0,)) for name in program.arguments if name in program.weights}
    total, rows = sum(uncounted.values()), [("Layer (type)", "Output Shape", "Param #", "Previous Layer")]
    for node in program.nodes:
        if node.operator:
            output = "x".join(map(str, shapes[node.outputs[0]][1:]))
            names = [entry.node.name for entry in node.inputs]
            count = sum(uncounted.pop(name, 0) for name in names)
            previous = ", ".join(name for name in names if name not in program.weights)
            rows.append((f"{node.name}({node.kind})", output, str(count), previous))
    print(table(rows, right=()), f"Total params: {total}", sep="\n")
