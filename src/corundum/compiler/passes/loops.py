"""Move out of each `Scan` whatever does not have to wait for the step before.

What is the same in every step is computed once. A product with fixed weights that does not read the carries becomes
one large product before the loop, and one that the carries do not read becomes one after it. So does a sum of products
over the steps, which is what a weight's gradient is.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from corundum.compiler.batching import batch, can_batch, repeated
from corundum.compiler.passes.simplify import eliminate_common_subexpressions
from corundum.compiler.rewrite import GraphValue, copy_node, eliminate_dead_code, rewrite
from corundum.ir.dtypes import compute_dtype, is_floating
from corundum.ir.graph import Graph, Node, Output, Value, constant
from corundum.ir.primitive import Kind
from corundum.ir.subgraph import Subgraph
from corundum.ir.symbolic import span, upper_bound
from corundum.primitives.control_flow import Scan
from corundum.primitives.elementwise.arithmetic import Add, Cast, Copy, Multiply, Negative, Subtract
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.reductions import Sum
from corundum.primitives.shape.indexing import CheckIndices, Concat, Scatter, Take
from corundum.primitives.shape.views import BroadcastTo, Reshape, Transpose, UpdateSlice, slice_along

MOST_STACKED_BYTES = 64 << 20
"""No larger array is made just to take work out of a loop, which may have been written to save memory."""

_LINEAR = Add | Subtract | Negative | Reshape | Transpose | Copy | Concat | UpdateSlice


class _Carry(NamedTuple):
    initial: Value
    updated: Value
    final: Value


class _Loop:
    """A `Scan`, opened for editing.

    Its body reads captured values directly. The nodes in `after` read placeholders for the loop's outputs.
    """

    def __init__(self, graph: Graph, scan: Scan, operands: Sequence[Value]) -> None:
        self.graph, self.scan, self.length, self.after = graph, scan, scan.length, Graph()
        initial, sequences, captured = scan.split_inputs(operands)
        carried, body = [Value(x.spec) for x in initial], Graph()
        slices = {x: Value(x.spec.with_shape(x.spec.shape[1:])) for x in sequences}
        self.sequences = {part: whole for whole, part in slices.items()}
        outputs = scan.body.replay([*carried, *map(slices.__getitem__, sequences), *captured], body.add_node)
        body = eliminate_common_subexpressions(Graph([], body.nodes, list(map(Output, outputs))))
        updated, self.results, self.terms = scan.split_outputs([output.value for output in body.outputs])
        self.carries = {x: _Carry(a, b, Value(x.spec)) for x, a, b in zip(carried, initial, updated, strict=True)}
        self.finals = [carry.final for carry in self.carries.values()]
        self.stacks: dict[Value, Value] = {}
        self.varying, self.nodes = {*carried, *self.sequences}, list[Node]()
        for node in body.nodes:
            if self.varying.isdisjoint(node.inputs):
                graph.nodes.append(node)
            else:
                self.nodes.append(node)
                self.varying.update(node.outputs)

    def later(self, value: Value) -> GraphValue:
        return GraphValue(self.after, value)

    def stack(self, value: Value) -> GraphValue:
        """The `value` of every step, as an output of the loop."""
        if value not in self.stacks:
            self.stacks[value] = Value(value.spec.with_shape((self.length, *value.spec.shape)))
        return self.later(self.stacks[value])

    def is_small(self, value: Value) -> bool:
        return upper_bound(self.length * value.spec.nbytes) <= MOST_STACKED_BYTES

    def can_batch(self, node: Node) -> bool:
        small = all(self.is_small(x) for x in (*node.inputs, *node.outputs) if x in self.varying)
        return small and can_batch(node, [value in self.varying for value in node.inputs])

    def close(self, results: Sequence[Value]) -> list[Value]:
        """Add what `results` need of the loop, and of the nodes after it, to the graph."""
        after = eliminate_dead_code(Graph([], self.after.nodes, list(map(Output, results))))
        used = after.use_counts()
        stacks = {value: stack for value, stack in self.stacks.items() if stack in used}
        carried, known = [x for x, carry in self.carries.items() if carry.final in used], -1
        while known < len(carried):
            known, outputs = len(carried), [*(self.carries[x].updated for x in carried), *stacks]
            body, read = Subgraph.extract(self.nodes, carried, outputs)
            carried += [value for value in read if value in self.carries]
        renamed = {}
        if outputs or body.steps:
            sliced = [value for value in read if value in self.sequences]
            outputs = outputs or [constant(np.asarray(False), read[0].spec.device)]  # It stays for its checks.
            body, captured = Subgraph.extract(self.nodes, [*carried, *sliced], outputs)
            operands = [*(self.carries[x].initial for x in carried), *(self.sequences[x] for x in sliced), *captured]
            scan = Scan(body, self.length, len(carried), len(sliced), 0, self.scan.reverse)
            placeholders = [*(self.carries[x].final for x in carried), *stacks.values()]
            renamed = dict(zip(placeholders, self.graph.add_node(scan, operands), strict=False))
        for node in after.nodes:
            inputs = [renamed.get(value, value) for value in node.inputs]
            renamed.update(zip(node.outputs, copy_node(self.graph, node, inputs), strict=True))
        return [renamed.get(value, value) for value in results]


def _expand_sums(loop: _Loop) -> list[Value]:
    """Turn each sum over the steps into one operation after the loop, or else into a carry."""
    length, totals = loop.length, dict[Value, GraphValue]()

    def rows(x: GraphValue) -> GraphValue:
        return Reshape((length * x.shape[1], *x.shape[2:]))(x)

    def total(value: Value) -> GraphValue:
        if value not in totals:
            totals[value] = moved(value) or accumulated(value) if value in loop.varying else loop.later(value) * length
        return totals[value]

    def moved(value: Value) -> GraphValue | None:
        primitive, operands = value.primitive, value.operands
        if isinstance(primitive, _LINEAR) or (isinstance(primitive, Cast) and is_floating(operands[0].spec.dtype)):
            return primitive(*map(total, operands))
        if isinstance(primitive, Multiply) and not loop.varying.issuperset(operands):
            return primitive(*(total(x) if x in loop.varying else loop.later(x) for x in operands))
        if isinstance(primitive, Sum) and loop.is_small(operands[0]):
            return Reshape(value.spec.shape)(Sum((0, *(axis + 1 for axis in primitive.axes)))(loop.stack(operands[0])))
        if primitive == Scatter(add=True):
            return Scatter(add=True)(total(operands[0]), *(rows(loop.stack(x)) for x in operands[1:]))
        if primitive == MatMul() and value.spec.ndim == 2 and all(x in loop.varying for x in operands):
            left, right = rows(Transpose((0, 2, 1))(loop.stack(operands[0]))), rows(loop.stack(operands[1]))
            return MatMul()(Transpose((1, 0))(left), right)
        return None

    def accumulated(value: Value) -> GraphValue:
        spec, body = value.spec.with_dtype(compute_dtype(value.spec.dtype)), Graph(nodes=loop.nodes)
        zero = GraphValue(loop.graph, constant(np.zeros((), spec.dtype), spec.device))
        running, final = Value(spec), Value(spec)
        updated = GraphValue(body, running) + GraphValue(body, value).astype(spec.dtype)
        loop.carries[running] = _Carry(BroadcastTo(spec.shape)(zero).value, updated.value, final)
        return loop.later(final).astype(value.spec.dtype)

    return [*loop.finals, *(loop.stack(y).value for y in loop.results), *(total(term).value for term in loop.terms)]


def _hoist(loop: _Loop) -> None:
    """Compute before the loop the products and look-ups that read no carry, and their epilogues."""
    parallel, candidates = set(loop.sequences), []
    for node in loop.nodes:
        if all(x in parallel or x not in loop.varying for x in node.inputs) and loop.can_batch(node):
            parallel.update(node.outputs)
            candidates.append(node)
    needed, uses = set[Value](), Graph([], loop.nodes).use_counts()
    for node in reversed(candidates):
        if isinstance(node.primitive, MatMul | Take | CheckIndices) or node.outputs[0] in needed:
            needed.update(node.inputs, node.outputs)
    for node in candidates:
        (out,), (first, *others) = node.outputs, [x for x in node.inputs if x in loop.varying]
        follows = first.node in candidates and first in loop.sequences and uses[first] == 1 and not others
        if out in needed or (follows and out.spec.size == first.spec.size):
            operands = [GraphValue(loop.graph, loop.sequences.get(x, x)) for x in node.inputs]
            loop.sequences[out] = batch(node, operands, loop.length).value
    loop.nodes = [node for node in loop.nodes if node.outputs[0] not in loop.sequences]


def _sink(loop: _Loop) -> list[Value]:
    """Compute after the loop the products that no carry reads, and what follows from them."""
    inside, movable = {carry.updated for carry in loop.carries.values()}, []
    for node in reversed(loop.nodes):
        if inside.isdisjoint(node.outputs) and node.primitive.kind is not Kind.CHECK and loop.can_batch(node):
            movable.append(node)
        else:
            inside.update(node.inputs)
    late: dict[Value, GraphValue] = {}

    def batched(node: Node) -> GraphValue:
        return batch(node, [stacked(x) if x in loop.varying else loop.later(x) for x in node.inputs], loop.length)

    def stacked(value: Value) -> GraphValue:
        if value not in loop.varying:
            return repeated(loop.later(value), loop.length)
        if value in loop.sequences:
            return loop.later(loop.sequences[value])
        if value in late:
            return late[value]
        if value.node and isinstance(value.primitive, Reshape | Transpose | BroadcastTo):
            return batched(value.node)
        if (carry := loop.carries.get(value)) is None:
            return loop.stack(value)
        # A step writes its new carry straight into a stack, and would have to copy its old one.
        first, updated = repeated(loop.later(carry.initial), 1), loop.stack(carry.updated)
        if loop.scan.reverse:
            return Concat(0)(slice_along(updated.shape, 0, span(1, loop.length))(updated), first)
        return Concat(0)(first, slice_along(updated.shape, 0, span(loop.length - 1))(updated))

    for node in reversed(movable):
        inputs = [x for x in node.inputs if x in loop.varying]
        ready = all(x in loop.sequences for x in inputs)
        if isinstance(node.primitive, MatMul) or ready or any(x in late for x in inputs):
            late[node.outputs[0]] = batched(node)
    return [*loop.finals, *(stacked(y).value for y in loop.results)]


def _move_work(loop: _Loop) -> list[Value]:
    _hoist(loop)
    return _sink(loop)


def _edit_loops(graph: Graph, edit: Callable[[_Loop], list[Value]]) -> Graph:
    used = graph.use_counts()

    def rule(new: Graph, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if not isinstance(scan := node.primitive, Scan):
            return copy_node(new, node, inputs)
        if not scan.length:
            zeros = (
                constant(np.zeros(x.spec.shape, x.spec.dtype), x.spec.device) for x in node.outputs[scan.carries :]
            )
            return [*inputs[: scan.carries], *zeros]
        loop = _Loop(new, scan, inputs)
        wanted = {old: result for old, result in zip(node.outputs, edit(loop), strict=True) if old in used}
        closed = dict(zip(wanted, loop.close(list(wanted.values())), strict=True))
        return [closed.get(old, old) for old in node.outputs]

    return rewrite(graph, rule)


def optimize_loops(graph: Graph) -> Graph:
    """Afterwards no `Scan` has sums, unused outputs or a length of zero."""
    if not any(isinstance(node.primitive, Scan) for node in graph.nodes):
        return graph
    # A backward loop that has been pruned needs less of its forward loop, so that is pruned once more.
    for edit in (_expand_sums, _move_work, _sink):
        graph = _edit_loops(graph, edit)
    return eliminate_common_subexpressions(graph)
