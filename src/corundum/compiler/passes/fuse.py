"""Gather nodes into groups that each make one pass over memory.

The walk goes from the last node to the first, and each node joins the groups of its users. So a value is computed as
late as it can be, and one that only the backward pass needs is not made early and kept.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import combinations, pairwise
from math import prod

from corundum.compiler.passes.layout import Layout, root
from corundum.compiler.plan import FusionGroup, Phase
from corundum.ir.graph import Graph, Node, Value
from corundum.ir.primitive import Kind
from corundum.primitives.reductions import Reduction

ROW_ELEMENTS = 1 << 15
"""The longest row that one thread reduces alone when there are too few rows to keep many threads busy."""
MANY_ROWS = 64
RECOMPUTED_ELEMENTS, RECOMPUTED_NODES = 1 << 16, 6
GROUP_NODES = 128
"""The most in one kernel. LLVM's time grows faster than a loop's length, and a longer one saves next to no traffic."""

_LOOPS = (Kind.ELEMENTWISE, Kind.REDUCTION)
_Inline = Callable[[Node, Value, Node], bool]


def _through_registers(maker: Node, value: Value, user: Node) -> bool:
    """Whether `user` can take `value` in the very iteration that makes it."""
    domain = user.inputs[0] if user.primitive.kind is Kind.REDUCTION else user.outputs[0]
    return (
        _within_row(maker, value, user)
        and maker.primitive.kind is not Kind.REDUCTION
        and domain.spec.shape == value.spec.shape
    )


def _within_row(maker: Node, value: Value, user: Node) -> bool:
    return value.node is maker and user.primitive.kind in _LOOPS


class _Fuser:
    def __init__(self, graph: Graph, layout: Layout) -> None:
        self.layout = layout
        self.nodes = [node for node in graph.nodes if node.primitive.kind is not Kind.VIEW]
        self.group: dict[Node, FusionGroup] = {}
        self.readers: dict[Value, list[Node]] = defaultdict(list)
        self.users: dict[Node | None, list[tuple[Value, Node]]] = defaultdict(list)  # Through views too.
        for node in self.nodes:
            for value in node.inputs:
                self.readers[value].append(node)
                self.users[root(value).node].append((value, node))
        for earlier, later in pairwise(node for node in self.nodes if node.primitive.kind is Kind.COLLECTIVE):
            self.users[earlier].append((earlier.outputs[0], later))  # They keep their order, whatever is fused.
        self.outputs = {root(output.value) for output in graph.outputs}
        self.results = {root(output.value) for output in graph.outputs if output.replaces is None}

    def start(self, node: Node) -> FusionGroup:
        primitive, shape = node.primitive, node.outputs[0].spec.shape
        if isinstance(primitive, Reduction):
            shape = node.inputs[0].spec.shape
            axes = tuple(axis for axis in primitive.axes if shape[axis] > 1)
            return FusionGroup([node], shape, self.layout.preference(node.inputs[0], shape), axes=axes)
        group = FusionGroup([node], shape, self.layout.preference(node.outputs[0], shape))
        if primitive.kind is not Kind.ELEMENTWISE:
            group.main_op, group.layouts = node, self.layout.kernels.get(node)
        elif node.outputs[0] not in self.results and all(
            self.group[user].phase is Phase.COMMIT for _, user in self.users[node]
        ):
            group.phase = Phase.COMMIT  # It leads to nothing but new state.
        return group

    def leaving(self, group: FusionGroup) -> Iterator[tuple[Node, Value, Node]]:
        for maker in group.nodes:
            for value, user in self.users[maker]:
                if self.group[user] is not group:
                    yield maker, value, user

    def waits(self, later: FusionGroup, earlier: FusionGroup, inline: _Inline) -> bool:
        """Whether `later` needs `earlier` to have finished, directly or through other groups."""
        pending = set()
        for maker, value, user in self.leaving(earlier):
            if self.group[user] is not later:
                pending.add(self.group[user])
            elif not inline(maker, value, user):
                return True
        seen = set(pending)
        while pending:
            following = {self.group[user] for _, _, user in self.leaving(pending.pop())} - seen
            if later in following:
                return True
            pending |= following
            seen |= following
        return False

    def merge(self, into: FusionGroup, other: FusionGroup, inline: _Inline) -> bool:
        if into is other or into.phase is not other.phase or len(into.nodes) + len(other.nodes) > GROUP_NODES:
            return False
        # A node that the walk has only just reached comes before every other group, so it waits for none.
        newest = len(into.nodes) == 1 and into.axes is None
        if self.waits(other, into, inline) or (not newest and self.waits(into, other, inline)):
            return False
        self.group.update(dict.fromkeys(other.nodes, into))
        into.nodes += other.nodes
        if other.shape == into.shape:
            into.strides = other.strides if into.strides is None else into.strides
            into.axes = other.axes if into.axes is None else into.axes
        return True

    def join_users(self, node: Node) -> None:
        group = self.group[node] = self.start(node)
        for value, user in self.users[node]:
            if _through_registers(node, value, user) and _fits(group, self.group[user]):
                self.merge(group, self.group[user], _through_registers)

    def join_siblings(self, readers: list[Node]) -> None:
        """Let reductions that read the same large value read it once."""
        for first, second in combinations([node for node in readers if self.group[node].axes], 2):
            if _fits(self.group[first], self.group[second]):
                self.merge(self.group[first], self.group[second], _through_registers)

    def join_row(self, group: FusionGroup) -> None:
        """Let a group that reduces short rows go on with what follows, while each row is still in the cache."""
        group.rowwise = True
        reduced = tuple(1 if axis in (group.axes or ()) else length for axis, length in enumerate(group.shape))

        def follows(other: FusionGroup) -> bool:
            return not other.main_op and (other.axes is None if other.shape == reduced else _fits(group, other))

        while any(
            follows(other) and self.merge(group, other, _within_row)
            for other in dict.fromkeys(self.group[user] for _, _, user in self.leaving(group))
        ):
            pass

    def recompute(self, group: FusionGroup) -> None:
        """Compute again, instead of reading, what follows in a few steps from values that the group reads anyway.

        So the gradient of a rectifier after a batch norm reads one large array, where it would read two.
        """
        size = prod(group.shape)
        large = [value for value in group.inputs if value.spec.shape == group.shape and value.node]
        if group.main_op:
            large = [value for value in large if value not in group.main_op.inputs]
        for value in large if size >= RECOMPUTED_ELEMENTS else ():
            read, nodes, pending = set(group.inputs) - {value}, list[Node](), [value]
            while pending and len(nodes) < RECOMPUTED_NODES:
                maker = pending[-1].node
                if not maker or maker.primitive.kind is not Kind.ELEMENTWISE or maker in nodes + group.nodes:
                    break
                if self.group[maker].rowwise or pending.pop().spec.shape != group.shape:
                    nodes.clear()
                    break
                nodes.append(maker)
                pending += [x for x in maker.inputs if x not in read and x.spec.size * 16 > size]
            if nodes and not pending:
                group.nodes = nodes[::-1] + group.nodes

    def settle(self, node: Node, group: FusionGroup) -> None:
        """Lay a value that does not mind its layout, and that only loops read, as the loop that makes it runs."""
        value = node.outputs[0]
        free = value in self.layout.indifferent and value not in self.outputs and value.spec.shape == group.shape
        if free and group.strides and all(_within_row(node, used, user) for used, user in self.users[node]):
            self.layout.strides[value] = group.strides


def _fits(group: FusionGroup, other: FusionGroup) -> bool:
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
    return inner == 1 and (length <= ROW_ELEMENTS or prod(group.shape) >= MANY_ROWS * length)


def fuse(graph: Graph, layout: Layout) -> list[FusionGroup]:
    """The groups, in the order of their first nodes."""
    fuser = _Fuser(graph, layout)
    for node in reversed(fuser.nodes):
        fuser.join_users(node)
    for value, readers in fuser.readers.items():
        fuser.join_siblings([node for node in readers if fuser.group[node].shape == value.spec.shape])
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
    needed = {root(output.value) for output in graph.outputs}
    needed.update(root(value) for group in groups for value in group.inputs)
    for node in fuser.nodes:
        group = fuser.group[node]
        carries = group.main_op is None or (group.layouts is not None and group.layouts.channel is not None)
        group.stored += [value for value in node.outputs if value in needed or not carries]
        fuser.settle(node, group)
    return [group for group in groups if group.stored]
