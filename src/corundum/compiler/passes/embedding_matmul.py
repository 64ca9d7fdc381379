"""Rewrite `table[ids] @ weight` as `(table @ weight)[ids]`, where the table has fewer rows than there are ids.

The gradients likewise sum what belongs to each row of the table first, and then multiply once for each row.
"""

from corundum.compiler.passes.simplify import eliminate_common_subexpressions
from corundum.compiler.patterns import Op, RuleSet, ZeroOrMore, apply_rules
from corundum.compiler.rewrite import GraphValue
from corundum.ir.dtypes import bool_, float32, float64
from corundum.ir.graph import Graph, Value
from corundum.ir.operand import Operand
from corundum.ir.symbolic import upper_bound
from corundum.primitives.elementwise.arithmetic import Iota, where
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.shape.indexing import Scatter, Take
from corundum.primitives.shape.views import BroadcastTo, Reshape, Transpose, transpose_matrices, zeros

_GATHER_COST = 16  # Gathering an element of the product takes as long as so many multiply-adds.
_MAX_TERMS = 4096  # A scatter adds them one after another, so its rounding error grows with their number.
_RULES = RuleSet()


def reorder_embedding_matmul(graph: Graph) -> Graph:
    if not any(isinstance(node.primitive, Take) and _is_profitable(node.outputs[0]) for node in graph.nodes):
        return graph
    return eliminate_common_subexpressions(apply_rules(graph, _RULES))


def _is_profitable(value: Value) -> bool:
    """For a gather or a scatter, whose first operands are the table and the ids."""
    table, ids = value.operands[:2]
    (rows, width), dtype, device = table.spec
    count = upper_bound(ids.spec.size)
    worthwhile = rows > 0 and (count - upper_bound(rows)) * upper_bound(width) >= count * _GATHER_COST > 0
    return worthwhile and dtype in (float32, float64) and device == "cpu"  # Sums by row are costly on a GPU.


def _rows_of(op: Op) -> ZeroOrMore:
    """Its result, through any reshapes that keep the last axis."""
    return ZeroOrMore(Op(Reshape, op, when=lambda value: value.operands[0].spec.shape[-1:] == value.spec.shape[-1:]))


def _has_matrix_weight(product: Value) -> bool:
    a, b = product.operands
    return b.spec.ndim == 2 and a.spec.dtype == b.spec.dtype


_LOOKUP = _rows_of(Op(Take, "table", "ids", when=_is_profitable))
_PRODUCT = _rows_of(Op(MatMul, "grad", "weight", name="product", when=_has_matrix_weight))


@_RULES.on(Op(MatMul, _LOOKUP, "weight", name="out", when=_has_matrix_weight))
def _forward(out: GraphValue, table: GraphValue, ids: GraphValue, weight: GraphValue) -> Operand:
    return Take()(out.primitive(table, weight), ids).reshape(out.shape)


@_RULES.on(Op(MatMul(), Op(Transpose((1, 0)), _LOOKUP), "grad", when=_has_matrix_weight))
def _weight_gradient(table: GraphValue, ids: GraphValue, grad: GraphValue) -> Operand:
    return MatMul()(transpose_matrices(_used_rows(table, ids)), _segment_sum(grad, ids, table.shape[0]))


@_RULES.on(Op(MatMul(), Op(Transpose((1, 0)), "grad"), _LOOKUP, when=_has_matrix_weight))
def _transposed_weight_gradient(table: GraphValue, ids: GraphValue, grad: GraphValue) -> Operand:
    used = _used_rows(table, ids)
    return MatMul()(transpose_matrices(_segment_sum(grad, ids, table.shape[0])), used)


@_RULES.on(Op(Scatter(add=True), "table", "ids", _PRODUCT, when=_is_profitable))
def _table_gradient(
    table: GraphValue, ids: GraphValue, product: GraphValue, grad: GraphValue, weight: GraphValue
) -> Operand:
    return table + _used_rows(product.primitive(_segment_sum(grad, ids, table.shape[0]), weight), ids)


def _segment_sum(rows: Operand, ids: GraphValue, count: int) -> Operand:
    """For each of `count` rows of a table, the sum of the `rows` that belong to it."""
    (length,), width = ids.shape, rows.shape[-1]
    rows = rows.reshape((length, width))
    chunk = max(
        _MAX_TERMS, 8 * upper_bound(count)
    )  # Each chunk of ids has its own sums, which stay small beside its rows.
    if upper_bound(length) <= chunk:
        return Scatter(add=True)(zeros(rows, (count, width)), ids, rows)
    chunks, segments = -(-upper_bound(length) // chunk), Iota((length,)).like(ids) // chunk * count + ids
    partial = Scatter(add=True)(zeros(rows, (chunks * count, width)), segments, rows)
    return partial.reshape((chunks, count, width)).sum(0)


def _used_rows(table: Operand, ids: Operand) -> Operand:
    """Zeros in the rows that no id names. Those had no part in the product, so not even their infinities may show."""
    unmarked = BroadcastTo((table.shape[0], 1))(table._constant(False, bool_))
    marks = BroadcastTo((ids.shape[0], 1))(table._constant(True, bool_))
    return where(Scatter(add=False)(unmarked, ids, marks), table, 0)
