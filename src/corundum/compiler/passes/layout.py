"""Choose how each value lies in memory, and copy only where two neighbours disagree."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from corundum.compiler.backend import Backend
from corundum.compiler.plan import LayoutConstraints
from corundum.compiler.rewrite import rewrite
from corundum.ir.graph import Graph, Node, Output, Value
from corundum.ir.primitive import Kind, Primitive
from corundum.ir.spec import Order, Shape, StridedSpec, Strides, dense_strides, is_dense, order_of, row_major
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.primitives.shape.views import View


def root(value: Value) -> Value:
    """The value whose memory `value` is a view of."""
    while value.node and value.node.primitive.kind is Kind.VIEW:
        value = value.node.inputs[0]
    return value


def _may_overwrite(value: Value, readers: Counter[Value]) -> bool:
    """Whether `value` is all of something that the graph makes, and the only way in which that is read."""
    while value.node and readers[value] == 1:
        if not isinstance(value.node.primitive, View | Copy):  # A copy may turn out to be its operand.
            return True
        if value.node.inputs[0].spec.size != value.spec.size:
            return False
        value = value.node.inputs[0]
    return False


@dataclass
class Layout:
    strides: dict[Value, Strides] = field(default_factory=dict)
    kernels: dict[Node, LayoutConstraints] = field(default_factory=dict)
    """The nodes that have a kernel of their own."""
    indifferent: set[Value] = field(default_factory=set)
    """Values made from broadcast operands alone, which are as cheap to make in one order as in another."""

    def strided(self, value: Value) -> StridedSpec:
        return StridedSpec(
            value.spec, self.strides[value] if value.constant is None else dense_strides(value.spec.shape)
        )

    def preference(self, value: Value, shape: Shape) -> Strides | None:
        """The strides in which `value` would like a loop over `shape` to run, if it cares."""
        strides = self.strided(value).strides
        spread = any(length > 1 and not step for length, step in zip(value.spec.shape, strides, strict=True))
        if value.spec.shape != shape or spread or value in self.indifferent:
            return None
        return dense_strides(shape, order_of(strides))


class _Chooser:
    def __init__(self, graph: Graph, backend: Backend) -> None:
        self.backend = backend
        self.layout = Layout({entry.value: entry.strides for entry in graph.inputs})
        self.copies: dict[tuple[Value, Order], Value] = {}
        self.readers = Counter(value for node in graph.nodes for value in node.inputs)
        self.readers.update(output.value for output in graph.outputs)

    def copy(self, graph: Graph, value: Value, order: Order) -> Value:
        (copied,) = graph.add_node(Copy(order), [value])
        self.layout.strides[copied] = dense_strides(value.spec.shape, order)
        return copied

    def in_order(self, graph: Graph, value: Value, order: Order) -> Value:
        layout = self.layout
        if layout.strided(value).strides == dense_strides(value.spec.shape, order) and value not in layout.indifferent:
            return value
        if (value, order) not in self.copies:
            self.copies[value, order] = self.copy(graph, value, order)
        return self.copies[value, order]

    def visit(self, graph: Graph, node: Node, inputs: list[Value]) -> Sequence[Value]:
        primitive, layout = node.primitive, self.layout
        if isinstance(primitive, Copy):
            return [self.in_order(graph, inputs[0], primitive.order)]
        if isinstance(primitive, View):
            if primitive.view(layout.strided(inputs[0])) is None:
                inputs = [self.in_order(graph, inputs[0], row_major(inputs[0].spec.ndim))]
            view = primitive.view(layout.strided(inputs[0]))
            assert view is not None
            return self.add(graph, primitive, inputs, [view[0]])
        shape = node.outputs[0].spec.shape
        if primitive.kind is Kind.COLLECTIVE:  # It works in place, on a dense vector.
            plain = dense_strides(shape)
            if not _may_overwrite(node.inputs[0], self.readers) or layout.strided(inputs[0]).strides != plain:
                inputs = [self.copy(graph, inputs[0], row_major(1))]
            return self.add(graph, primitive, inputs, [plain])
        if primitive.kind is Kind.REDUCTION:
            order = order_of(layout.strided(inputs[0]).strides)
            return self.add(graph, primitive, inputs, [dense_strides(shape, order)])
        if primitive.kind is Kind.ELEMENTWISE:
            plain = dense_strides(shape)
            votes = Counter(strides for value in inputs if (strides := layout.preference(value, shape)) is not None)
            # In a tie, an unusual order wins: some kernel asked for it, and the next one probably will too.
            chosen = max(votes, key=lambda strides: (votes[strides], strides != plain), default=plain)
            outputs = self.add(graph, primitive, inputs, [chosen])
            if not votes:
                layout.indifferent.update(outputs)
            return outputs
        terms = self.backend.layouts(node, [layout.strided(value) for value in inputs])
        if terms is None:
            return self.add(graph, primitive, inputs, [dense_strides(value.spec.shape) for value in node.outputs])
        asked = zip(inputs, terms.inputs, strict=True)
        inputs = [value if order is None else self.in_order(graph, value, order) for value, order in asked]
        given = zip(node.outputs, terms.outputs, strict=True)
        outputs = self.add(graph, primitive, inputs, [dense_strides(value.spec.shape, order) for value, order in given])
        layout.kernels[graph.nodes[-1]] = terms
        return outputs

    def add(self, graph: Graph, primitive: Primitive, inputs: list[Value], strides: list[Strides]) -> Sequence[Value]:
        outputs = graph.add_node(primitive, inputs)
        self.layout.strides.update(zip(outputs, strides, strict=True))
        return outputs

    def deliver(self, graph: Graph, output: Output, shared: bool) -> Output:
        """An output is dense and fills a buffer that this graph made. New state has one to itself, laid as the old."""
        value, source = output.value, root(output.value)
        shape, strides = self.layout.strided(value).spec.shape, self.layout.strided(value).strides
        whole = source.node is not None and source.spec.size == value.spec.size and is_dense(shape, strides)
        order = order_of(strides if output.replaces is None else graph.inputs[output.replaces].strides)
        if output.replaces is not None:
            whole = whole and value is source and not shared and strides == dense_strides(shape, order)
        if not value.spec.size or whole:
            return output
        return replace(output, value=self.copy(graph, value, order))


def choose_layouts(graph: Graph, backend: Backend) -> tuple[Graph, Layout]:
    chooser = _Chooser(graph, backend)
    graph = rewrite(graph, chooser.visit)
    roots = Counter(root(output.value) for output in graph.outputs)
    graph.outputs = [chooser.deliver(graph, output, roots[root(output.value)] > 1) for output in graph.outputs]
    return graph, chooser.layout
