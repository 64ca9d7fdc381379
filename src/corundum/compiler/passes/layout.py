"""Layout assignment: give each value strides, and copy only where a producer and a consumer disagree."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from corundum.compiler.backend import Backend
from corundum.compiler.plan import LayoutConstraints
from corundum.compiler.rewrite import copy_node, rewrite
from corundum.ir.graph import Graph, Node, Output, Value
from corundum.ir.primitive import Kind
from corundum.ir.spec import Order, Shape, StridedSpec, Strides, dense_strides, is_dense, order_of, row_major
from corundum.ir.symbolic import upper_bound
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.primitives.shape.views import Update, View


def _may_overwrite(value: Value, uses: Counter[Value]) -> bool:
    """Whether `value` covers an intermediate result, and is the only use of it."""
    while value.node and uses[value] == 1:
        if not isinstance(value.node.primitive, View | Copy):  # A copy may turn out to be its operand.
            return not isinstance(value.node.primitive, Update)  # That may share memory which is still read.
        if value.node.inputs[0].spec.size != value.spec.size:
            return False
        value = value.node.inputs[0]
    return False


def _is_part(value: Value, whole: Value) -> bool:
    """Whether `value` is a view of so little of `whole` that copying it is the cheaper."""
    return value.root is whole and 0 < 2 * upper_bound(value.spec.size) < upper_bound(whole.spec.size)


@lru_cache(4096)
def _loop_strides(shape: Shape, strides: Strides) -> Strides | None:
    broadcast = any(length > 1 and not stride for length, stride in zip(shape, strides, strict=True))
    return None if broadcast else dense_strides(shape, order_of(strides))


@dataclass
class Layout:
    strides: dict[Value, Strides] = field(default_factory=dict)
    kernels: dict[Node, LayoutConstraints] = field(default_factory=dict)
    """The nodes that have a kernel of their own."""
    flexible: set[Value] = field(default_factory=set)
    """Values computed from broadcast operands alone, which cost the same in any layout."""

    def strided(self, value: Value) -> StridedSpec:
        return StridedSpec(
            value.spec, self.strides[value] if value.constant is None else dense_strides(value.spec.shape)
        )

    def preference(self, value: Value, shape: Shape) -> Strides | None:
        """The strides that make a loop over `shape` read `value` in memory order, or None if any will do."""
        if len(own := value.spec.shape) != len(shape) or own != shape or value in self.flexible:
            return None
        strides = dense_strides(shape) if value.constant is not None else self.strides[value]
        return _loop_strides(shape, strides)


class _LayoutAssigner:
    def __init__(self, graph: Graph, backend: Backend) -> None:
        self.backend = backend
        self.layout = Layout({entry.value: entry.strides for entry in graph.inputs})
        self.copies: dict[tuple[Value, Order], Value] = {}
        self.uses = graph.use_counts()

    def copy(self, graph: Graph, value: Value, order: Order) -> Value:
        (copied,) = graph.add_node(Copy(order), [value])
        self.layout.strides[copied] = dense_strides(value.spec.shape, order)
        return copied

    def in_order(self, graph: Graph, value: Value, order: Order) -> Value:
        layout = self.layout
        if layout.strided(value).strides == dense_strides(value.spec.shape, order) and value not in layout.flexible:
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
            return self.add(graph, node, inputs, [view[0]])
        shape = node.outputs[0].spec.shape
        if primitive.kind is Kind.COLLECTIVE:  # It works in place, on a dense vector.
            contiguous = dense_strides(shape)
            if not _may_overwrite(node.inputs[0], self.uses) or layout.strided(inputs[0]).strides != contiguous:
                inputs = [self.copy(graph, inputs[0], row_major(1))]
            return self.add(graph, node, inputs, [contiguous])
        if primitive.kind is Kind.REDUCTION:
            order = order_of(layout.strided(inputs[0]).strides)
            return self.add(graph, node, inputs, [dense_strides(shape, order)])
        if primitive.kind is Kind.ELEMENTWISE:
            contiguous = dense_strides(shape)
            votes = [strides for value in inputs if (strides := layout.preference(value, shape)) is not None]
            # In a tie, an unusual order wins: some kernel asked for it, and the next one probably will too.
            chosen = max(votes, key=lambda strides: (votes.count(strides), strides != contiguous), default=contiguous)
            outputs = self.add(graph, node, inputs, [chosen])
            if not votes:
                layout.flexible.update(outputs)
            return outputs
        if isinstance(primitive, Update):  # So that it can work in place, it reads nothing else of that memory.
            x, *others = inputs
            inputs = [x, *(self.copy(graph, v, row_major(v.spec.ndim)) if _is_part(v, x) else v for v in others)]
        constraints = self.backend.layouts(node, [layout.strided(value) for value in inputs])
        if constraints is None:
            return self.add(graph, node, inputs, [dense_strides(value.spec.shape) for value in node.outputs])
        required = zip(inputs, constraints.inputs, strict=True)
        inputs = [value if order is None else self.in_order(graph, value, order) for value, order in required]
        given = zip(node.outputs, constraints.outputs, strict=True)
        outputs = self.add(graph, node, inputs, [dense_strides(value.spec.shape, order) for value, order in given])
        layout.kernels[graph.nodes[-1]] = constraints
        return outputs

    def add(self, graph: Graph, node: Node, inputs: list[Value], strides: list[Strides]) -> Sequence[Value]:
        outputs = copy_node(graph, node, inputs)
        self.layout.strides.update(zip(outputs, strides, strict=True))
        return outputs

    def materialize(self, graph: Graph, output: Output, shared: bool) -> Output:
        """Make an output dense, in a buffer that it fills. New state gets its own, in the old state's layout."""
        value, source = output.value, output.value.root
        shape, strides = self.layout.strided(value).spec.shape, self.layout.strided(value).strides
        whole = source.node is not None and source.spec.size == value.spec.size and is_dense(shape, strides)
        order = order_of(strides if output.replaces is None else graph.inputs[output.replaces].strides)
        if output.replaces is not None:
            whole = whole and value is source and not shared and strides == dense_strides(shape, order)
        if not value.spec.size or whole:
            return output
        return replace(output, value=self.copy(graph, value, order))


def assign_layouts(graph: Graph, backend: Backend) -> tuple[Graph, Layout]:
    assigner = _LayoutAssigner(graph, backend)
    graph = rewrite(graph, assigner.visit)
    values = (output.value for output in graph.outputs)
    roots = Counter(value.root for value in values if value.spec.size == value.root.spec.size)  # Parts are copied.
    graph.outputs = [assigner.materialize(graph, output, roots[output.value.root] > 1) for output in graph.outputs]
    return graph, assigner.layout
