"""Operator fusion: gather nodes into groups that each make one pass over memory.

The walk goes from the last node to the first, and each node joins the groups of its users. So a value is computed as
late as it can be, and one that only the backward pass needs is not computed early and stored.
"""

from collections import defaultdict
from itertools import pairwise
from math import prod

from corundum.compiler.passes.dag import Dag
from corundum.compiler.passes.layout import Layout
from corundum.compiler.plan import FusionGroup, Phase
from corundum.ir.graph import Graph, Node, Value
from corundum.ir.primitive import Kind
from corundum.ir.symbolic import provably_equal, upper_bound
from corundum.primitives.reductions import Reduction

ROW_ELEMENTS = 1 << 15
"""The longest row that one thread reduces alone when there are too few rows to keep many threads busy."""
MANY_ROWS = 64
RECOMPUTED_ELEMENTS, RECOMPUTED_NODES = 1 << 16, 6
GROUP_NODES = 128
"""The most in one kernel. LLVM's time grows faster than a loop's length, and a longer one saves next to no traffic."""
SIBLINGS = 16
"""How many of the next reductions of the same value a reduction tries to fuse with."""

# The nearest way in which a value can get from its producer to a user: in the iteration that computes it, once the
# row that it belongs to is done, or once the producer's whole kernel is.
_REGISTER, _ROW, _MEMORY = range(3)
_ELEMENTWISE, _REDUCTION = Kind.ELEMENTWISE, Kind.REDUCTION  # Looking up an enum's member is slow.


def _distance(value: Value, user: Node) -> int:
    kind = user.primitive.kind
    if value.base or not value.node or kind not in (_ELEMENTWISE, _REDUCTION):
        return _MEMORY
    domain, shape = (user.inputs if kind is _REDUCTION else user.outputs)[0].spec.shape, value.spec.shape
    broadcast = len(domain) != len(shape) or domain != shape
    return _ROW if value.node.primitive.kind is _REDUCTION or broadcast else _REGISTER


class _Fuser:
    def __init__(self, graph: Graph, layout: Layout) -> None:
        self.layout = layout
        self.nodes = [node for node in graph.nodes if node.primitive.kind is not Kind.VIEW]
        self.group: dict[Node, FusionGroup] = {}
        self.dag = Dag[FusionGroup]()
        self.readers: dict[Value, list[Node]] = defaultdict(list)
        self.users: dict[Node | None, list[tuple[Node, int]]] = defaultdict(list)
        """Each with its distance. Those that read through views count too."""
        for node in self.nodes:
            for value in node.inputs:
                self.readers[value].append(node)
                self.users[value.root.node].append((node, _distance(value, node)))
        for earlier, later in pairwise(node for node in self.nodes if node.primitive.kind is Kind.COLLECTIVE):
            self.users[earlier].append((later, _MEMORY))  # They keep their order, whatever is fused.
        self.outputs = {output.value.root for output in graph.outputs}
        self.results = {output.value.root for output in graph.outputs if output.replaces is None}

    def new_group(self, node: Node) -> FusionGroup:
        primitive, shape = node.primitive, node.outputs[0].spec.shape
        if isinstance(primitive, Reduction):
            shape = node.inputs[0].spec.shape
            axes = tuple(axis for axis in primitive.axes if shape[axis] > 1)
            return FusionGroup([node], shape, self.layout.preference(node.inputs[0], shape), axes=axes)
        group = FusionGroup([node], shape, self.layout.preference(node.outputs[0], shape))
        if primitive.kind is not _ELEMENTWISE:
            group.main_op, group.layouts = node, self.layout.kernels.get(node)
        elif node.outputs[0] not in self.results and all(
            self.group[user].phase is Phase.COMMIT for user, _ in self.users[node]
        ):
            group.phase = Phase.COMMIT  # It leads to nothing but new state.
        return group

    def merge(self, into: FusionGroup, other: FusionGroup, max_distance: int) -> bool:
        if into is other or into.phase is not other.phase or len(into.nodes) + len(other.nodes) > GROUP_NODES:
            return False
        if not self.dag.merge(into, other, max_distance):
            return False
        self.group.update(dict.fromkeys(other.nodes, into))
        into.nodes += other.nodes
        if other.shape == into.shape:
            into.strides = other.strides if into.strides is None else into.strides
            into.axes = other.axes if into.axes is None else into.axes
        return True

    def join_users(self, node: Node) -> None:
        group = self.group[node] = self.new_group(node)
        self.dag.prepend(group)
        for user, distance in self.users[node]:
            self.dag.connect(group, self.group[user], distance)
        for user, distance in self.users[node]:
            if distance == _REGISTER and _compatible(group, self.group[user]):
                self.merge(group, self.group[user], _REGISTER)

    def join_siblings(self, value: Value) -> None:
        """Let reductions that read the same large value read it once."""
        group = self.group
        siblings = [node for node in self.readers[value] if group[node].axes and group[node].shape == value.spec.shape]
        for after, first in enumerate(siblings, 1):
            for second in siblings[after : after + SIBLINGS]:
                if _compatible(group[first], group[second]):
                    self.merge(group[first], group[second], _REGISTER)

    def join_row(self, group: FusionGroup) -> None:
        """Let a group that reduces short rows absorb its users, which then find each row in the cache."""
        group.rowwise = True
        reduced = tuple(1 if axis in (group.axes or ()) else length for axis, length in enumerate(group.shape))

        def follows(other: FusionGroup) -> bool:
            return not other.main_op and (other.axes is None if other.shape == reduced else _compatible(group, other))

        while any(
            follows(other) and self.merge(group, other, _ROW)
            for other in dict.fromkeys(self.group[user] for node in group.nodes for user, _ in self.users[node])
        ):
            pass

    def recompute(self, group: FusionGroup) -> None:
        """Rematerialise, instead of reading, what a few nodes compute from values that the group reads anyway.

        So the gradient of a ReLU after a batch norm reads one large array, where it would read two.
        """
        if (size := upper_bound(prod(group.shape))) < RECOMPUTED_ELEMENTS:
            return
        operands = set(group.main_op.inputs if group.main_op else ())
        for value in [
            x for x in group.inputs if provably_equal(x.spec.shape, group.shape) and x.node and x not in operands
        ]:
            read, nodes, pending = set(group.inputs) - {value}, list[Node](), [value]
            while pending and len(nodes) < RECOMPUTED_NODES:
                producer = pending[-1].node
                if not producer or producer.primitive.kind is not Kind.ELEMENTWISE or producer in nodes + group.nodes:
                    break
                if self.group[producer].rowwise or not provably_equal(pending.pop().spec.shape, group.shape):
                    nodes.clear()
                    break
                nodes.append(producer)
                pending += [x for x in producer.inputs if x not in read and upper_bound(x.spec.size) * 16 > size]
            if nodes and not pending:
                group.nodes = nodes[::-1] + group.nodes

    def adopt_layout(self, node: Node, group: FusionGroup) -> None:
        """Give a value with no layout preference, which only loops read, the strides of the loop that produces it."""
        value = node.outputs[0]
        free = value in self.layout.flexible and value not in self.outputs and value.spec.shape == group.shape
        if free and group.strides and all(distance < _MEMORY for _, distance in self.users[node]):
            self.layout.strides[value] = group.strides


def _compatible(group: FusionGroup, other: FusionGroup) -> bool:
    """Whether one loop can serve both groups."""
    axes = other.axes if group.axes is None else group.axes
    if other.main_op or group.shape != other.shape or other.axes not in (None, axes):
        return False
    if group.strides is not None and other.strides not in (None, group.strides):
        return False
    if not group.main_op:
        return True
    if group.layouts is None or group.layouts.channel is None:
        return False
    others = tuple(axis for axis, length in enumerate(group.shape) if length > 1 and axis != group.layouts.channel)
    return axes in (None, others)


def _reduces_rows(group: FusionGroup) -> bool:
    if group.main_op or not group.axes or len(group.axes) > 1:
        return False
    length = group.shape[group.axes[0]]
    inner = prod(group.shape[group.axes[0] + 1 :]) if group.strides is None else group.strides[group.axes[0]]
    return inner == 1 and (upper_bound(length) <= ROW_ELEMENTS or upper_bound(prod(group.shape) // length) >= MANY_ROWS)


def fuse(graph: Graph, layout: Layout) -> list[FusionGroup]:
    """The groups, in the order of their first nodes."""
    fuser = _Fuser(graph, layout)
    for node in reversed(fuser.nodes):
        fuser.join_users(node)
    for value, readers in fuser.readers.items():
        if len(readers) > 1:
            fuser.join_siblings(value)
    for node in fuser.nodes:
        if not fuser.group[node].rowwise and _reduces_rows(fuser.group[node]):
            fuser.join_row(fuser.group[node])

    groups = list(dict.fromkeys(fuser.group[node] for node in fuser.nodes))
    for group in groups:
        group.nodes = []
    for node in fuser.nodes:
        fuser.group[node].nodes.append(node)
    for group in groups:
        fuser.recompute(group)
    needed = fuser.outputs | {value.root for group in groups for value in group.inputs}
    for node in fuser.nodes:
        group = fuser.group[node]
        has_epilogue = group.main_op is None or (group.layouts is not None and group.layouts.channel is not None)
        group.stored += [value for value in node.outputs if value in needed or not has_epilogue]
        fuser.adopt_layout(node, group)
    return [group for group in groups if group.stored]
