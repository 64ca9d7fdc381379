"""Products with rows that were looked up in a small table, such as the embeddings of characters.

Where each row is picked many times, it is cheaper to multiply the table and pick from the result. The gradients
likewise sum what belongs to each row first, and multiply once for each row of the table.
"""

from collections.abc import Sequence

from corundum.compiler.passes.simplify import eliminate_common_subexpressions
from corundum.compiler.rewrite import GraphValue, rewrite
from corundum.ir.dtypes import bool_, float32, float64
from corundum.ir.graph import Graph, Node, Value
from corundum.ir.operand import Operand
from corundum.primitives.elementwise.arithmetic import Iota, where
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.shape.indexing import Scatter, Take
from corundum.primitives.shape.views import BroadcastTo, Reshape, Transpose, transpose_matrices, zeros

_LEAST_PICKS = 2  # Of each row, on average.
_LEAST_WIDTH = 32  # A product with narrower rows is as quick as moving its result.
_MOST_TERMS = 4096  # A scatter adds them one after another, so its rounding error grows with their number.


def _maker(value: Value, kind: type) -> Node | None:
    """The node of that kind which makes the rows of `value`, however they are arranged."""
    while value.node and isinstance(value.node.primitive, Reshape):
        if value.node.inputs[0].spec.shape[-1:] != value.spec.shape[-1:]:
            return None
        value = value.node.inputs[0]
    return value.node if value.node and isinstance(value.node.primitive, kind) else None


def _pays(table: Value, positions: Value) -> bool:
    (rows, width), dtype, device = table.spec
    worthwhile = 0 < rows * _LEAST_PICKS <= positions.spec.size and width >= _LEAST_WIDTH
    return worthwhile and dtype in (float32, float64) and device == "cpu"  # Sums by row are dear on a GPU.


def _lookup(new: Graph, value: Value) -> tuple[GraphValue, GraphValue] | None:
    """The table and the positions, if `value` is a lookup that is worth moving."""
    take = _maker(value, Take)
    return (GraphValue(new, take.inputs[0]), GraphValue(new, take.inputs[1])) if take and _pays(*take.inputs) else None


def _summed(rows: Operand, positions: GraphValue, count: int) -> Operand:
    """For each of `count` rows of a table, the sum of the `rows` that belong to it."""
    (picks,), width = positions.shape, rows.shape[-1]
    rows = rows.reshape((picks, width))
    run = max(_MOST_TERMS, 8 * count)  # Each run of picks has its own sums, which stay small beside its rows.
    if picks <= run:
        return Scatter(add=True)(zeros(rows, (count, width)), positions, rows)
    runs, views = -(-picks // run), Iota((picks,)).like(positions) // run * count + positions
    partial = Scatter(add=True)(zeros(rows, (runs * count, width)), views, rows)
    return partial.reshape((runs, count, width)).sum(0)


def _where_picked(table: Operand, positions: Operand) -> Operand:
    """Rows that were never picked had no part in the product, so not even their infinities may show."""
    unmarked = BroadcastTo((table.shape[0], 1))(table._constant(False, bool_))
    marks = BroadcastTo((positions.shape[0], 1))(table._constant(True, bool_))
    return where(Scatter(add=False)(unmarked, positions, marks), table, 0)


def _product(new: Graph, product: MatMul, a: Value, b: Value) -> Operand | None:
    if b.spec.ndim != 2 or a.spec.dtype != b.spec.dtype:
        return None
    if lookup := _lookup(new, a):
        table, positions = lookup
        return Take()(product(table, GraphValue(new, b)), positions).reshape(product.infer(a.spec, b.spec).shape)
    if product.transposed or not a.node or a.node.primitive != Transpose((1, 0)):
        return None
    # The gradient of a weight: a sum of outer products, of which the lookup gives either factor.
    factors = a.node.inputs[0], b
    for side, factor in enumerate(factors):
        if lookup := _lookup(new, factor):
            table, positions = lookup
            pair = [
                _where_picked(table, positions),
                _summed(GraphValue(new, factors[1 - side]), positions, table.shape[0]),
            ]
            return product(transpose_matrices(pair[side]), pair[1 - side])
    return None


def _table_gradient(new: Graph, table: Value, positions: Value, rows: Value) -> Operand | None:
    product = _maker(rows, MatMul)
    if not product or not _pays(table, positions):
        return None
    a, b = (GraphValue(new, value) for value in product.inputs)
    if b.ndim != 2 or a.dtype != b.dtype:
        return None
    picks = GraphValue(new, positions)
    return GraphValue(new, table) + _where_picked(product.primitive(_summed(a, picks, table.spec.shape[0]), b), picks)


def reorder_embedding_matmul(graph: Graph) -> Graph:
    def rule(new: Graph, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        result: Operand | None = None
        if isinstance(node.primitive, MatMul):
            result = _product(new, node.primitive, *inputs)
        elif node.primitive == Scatter(add=True):
            result = _table_gradient(new, *inputs)
        return [result.value] if isinstance(result, GraphValue) else None

    if not any(isinstance(node.primitive, Take) and _pays(*node.inputs) for node in graph.nodes):
        return graph
    return eliminate_common_subexpressions(rewrite(graph, rule))
