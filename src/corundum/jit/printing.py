"""Printing from inside a compiled step. What is printed leaves it as further results, so it needs no host step."""

from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from corundum.backends import backend_for
from corundum.compiler.backend import Backend, Storage
from corundum.compiler.blueprint import Blueprint
from corundum.ir.graph import Graph, Output, Value
from corundum.ir.primitive import Kind, Primitive
from corundum.ir.spec import Spec


class Print(Primitive):
    """Marks a place among the traced nodes. It has no outputs, so the compiler drops it."""

    show: Callable[[Sequence[Storage]], None]
    kind = Kind.OPAQUE

    def specs(self, inputs: Sequence[Spec]) -> tuple[Spec, ...]:
        return ()


class PrintingBlueprint(Blueprint):
    def __init__(self, graph: Graph, backend: Backend) -> None:
        self._graph = graph
        self._prints = [(node.primitive, node.inputs) for node in graph.nodes if isinstance(node.primitive, Print)]
        self._shown = list(dict.fromkeys(value for _, values in self._prints for value in values))
        super().__init__(replace(graph, outputs=[*graph.outputs, *map(Output, self._shown)]), backend)

    def run(
        self, inputs: Sequence[Storage], owned: Container[int] = (), spare: Iterable[tuple[int, Storage]] = ()
    ) -> list[Storage]:
        try:
            outputs = super().run(inputs, owned, spare)
        except Exception:
            with suppress(Exception):  # The same error again.
                self._print_until_failure(inputs)
            raise
        results = len(self._graph.outputs)
        shown = dict(zip(self._shown, outputs[results:], strict=True))
        for primitive, values in self._prints:
            primitive.show([shown[value] for value in values])
        return outputs[:results]

    def _print_until_failure(self, inputs: Sequence[Storage]) -> None:
        """A failed run has changed no input, so its nodes can run again one by one, as eager code would have."""
        known = {entry.value: storage for entry, storage in zip(self._graph.inputs, inputs, strict=True)}

        def read(value: Value) -> Storage:
            return known[value] if value.constant is None else backend_for(value.spec.device).from_numpy(value.constant)

        for node in self._graph.nodes:
            operands, specs = list(map(read, node.inputs)), [value.spec for value in node.outputs]
            if node.primitive.kind is Kind.COLLECTIVE:  # The other ranks have left the step.
                return
            if isinstance(node.primitive, Print):
                node.primitive.show(operands)
            else:
                outputs = backend_for(specs[0].device).evaluate(node.primitive, operands, specs)
                known.update(zip(node.outputs, outputs, strict=True))
