"""Lowers loops and branches to instructions that set slots and jump.

A body is planned as a graph of its own, and its instructions join those of the plan around it. It reads what it
captures in place. Its other inputs and its results are *indirect* buffers, whose addresses are in slots, so a step
moves on by changing slots and copies nothing.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from corundum.compiler.backend import Backend
from corundum.compiler.passes.prepack import loop_invariant
from corundum.compiler.passes.schedule import assign_buffers, lower
from corundum.compiler.pipeline import optimize
from corundum.compiler.plan import (
    Buffer,
    BufferView,
    Control,
    FusionGroup,
    Instruction,
    Jump,
    LayoutConstraints,
    Load,
    Move,
    Repeat,
    Role,
)
from corundum.ir.dtypes import uint8
from corundum.ir.graph import Graph, Node, Output, Value
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Spec, Strides, dense_strides, row_major
from corundum.ir.subgraph import Subgraph
from corundum.primitives.control_flow import Cond, Scan, While
from corundum.primitives.elementwise.arithmetic import Copy

_WORK_BETWEEN_SIGNALS = 1 << 30
"""In bytes moved and operations: some tens of milliseconds, after which a `While` lets Python handle a Ctrl-C."""
_LAUNCH_WORK = 1 << 10


def control_flow_layouts(node: Node) -> LayoutConstraints:
    """Carries and results are row-major."""
    primitive = node.primitive
    carries = primitive.carries if isinstance(primitive, Scan) else len(node.outputs) * isinstance(primitive, While)
    inputs = tuple(row_major(x.spec.ndim) if i < carries else None for i, x in enumerate(node.inputs))
    return LayoutConstraints(inputs, tuple(row_major(x.spec.ndim) for x in node.outputs))


def lower_control_flow(group: FusionGroup, backend: Backend) -> list[Instruction]:
    assert group.main_op is not None
    primitive, code = group.main_op.primitive, _Emitter(backend)
    inputs, outputs = ([group.views[x] for x in side] for side in (group.main_op.inputs, group.main_op.outputs))
    with code.region(primitive, outputs):
        if isinstance(primitive, Scan):
            _scan(code, primitive, inputs, outputs)
        elif isinstance(primitive, While):
            _while(code, primitive, inputs, outputs)
        else:
            assert isinstance(primitive, Cond)
            _cond(code, primitive, inputs, outputs)
    return code.instructions


def keep_alive_in_loops(instructions: Sequence[Instruction]) -> None:
    """What every step reads has to outlast the last of them, so the jump back to a loop's top reads it too."""
    numbers: dict[Instruction | None, int] = {}
    for number, instruction in enumerate(instructions):
        if isinstance(jump := instruction.control, Jump):
            inside = instructions[numbers.get(jump.target, number) : number]
            written = {view.buffer for each in inside for view in each.writes}
            read = (view for each in inside for view in each.reads if view.buffer not in written)
            instruction.reads += tuple(dict.fromkeys(read))
            numbers[instruction] = number


def _indirect(spec: Spec, strides: Strides | None = None) -> BufferView:
    return BufferView(
        Buffer(spec.nbytes, Role.INDIRECT), spec, dense_strides(spec.shape) if strides is None else strides
    )


def _counter() -> BufferView:
    """A slot that holds a number. It is zero when a run begins."""
    return _indirect(Spec((0,), uint8))


def _label(name: str) -> Instruction:
    return Instruction(name, (), (), control=Jump(None))


class _Emitter:
    def __init__(self, backend: Backend) -> None:
        self.backend, self.instructions = backend, list[Instruction]()
        self._scratch: list[BufferView] = []

    def _control(self, label: str, control: Control, read: BufferView | None, written: BufferView | None) -> None:
        reads, writes = (() if view is None else (view,) for view in (read, written))
        self.instructions.append(Instruction(label, reads, writes, control=control))

    def move(self, slot: BufferView, source: BufferView | None, offset: int = 0) -> None:
        self._control("move", Move(offset), source, slot)

    def jump(self, target: Instruction, slot: BufferView | None = None) -> None:
        """If the slot holds a positive number, or always if there is none."""
        self._control("jump", Jump(target, int(slot is None)), slot, None)

    def jump_if(self, target: Instruction, flag: BufferView) -> None:
        self._control("load", Load(), flag, slot := _counter())
        self.jump(target, slot)

    def scratch(self, spec: Spec) -> BufferView:
        """Memory that lasts as long as the region."""
        self._scratch.append(BufferView.new(spec))
        return self._scratch[-1]

    def copy(self, source: BufferView, destination: BufferView) -> list[Instruction]:
        if not source.spec.size:
            return []
        node = Node(Copy(row_major(source.spec.ndim)), (Value(source.spec),), [source.spec])
        views = {node.inputs[0]: source, node.outputs[0]: destination}
        return self.backend.lower(FusionGroup([node], source.shape, None, stored=list(node.outputs), views=views))

    @contextmanager
    def region(self, primitive: Primitive, outputs: Sequence[BufferView]) -> Iterator[None]:
        """The first instruction writes, and the last reads, whatever the region reaches through slots."""
        yield
        owned = (*outputs, *self._scratch)
        pointed_to = (view for each in self.instructions if each.control for view in each.reads)
        begin, end = _label(primitive.name), _label(f"end {primitive.name}")
        begin.writes, end.reads = owned, (*owned, *pointed_to)
        self.instructions = [begin, *self.instructions, end]

    def body(self, body: Subgraph, inputs: Sequence[BufferView]) -> tuple[list[Instruction], list[BufferView]]:
        """Its instructions, and for each result an indirect buffer. Equal results share theirs."""
        graph = Graph()
        results = body.replay([graph.add_input(view.strided) for view in inputs], graph.add_node)
        distinct = dict(zip(body.outputs, results, strict=True))
        graph.outputs = list(map(Output, distinct.values()))
        graph, layout, groups = optimize(graph, self.backend)
        views = assign_buffers(graph, layout, groups, inputs)
        written, copies = {}, []
        for number, output in zip(distinct, graph.outputs, strict=True):
            view = views[output.value]
            if view.spec.size and view.buffer.role is Role.ARENA and view.strides == dense_strides(view.shape):
                view.buffer.role, written[number] = Role.INDIRECT, view
            else:
                written[number] = _indirect(view.spec)
                copies += self.copy(view, written[number])
        instructions = []
        for group in groups:
            group.views = views
            instructions += lower(group, self.backend)
        for instruction in instructions:
            instruction.conditional = True
        return instructions + copies, [written[number] for number in body.outputs]

    @contextmanager
    def loop(self, top: Instruction, slots: Sequence[BufferView], repeats: int = 1) -> Iterator[None]:
        """Instructions that are repeated. Those that `slots` have no bearing on, such as packing, go before them."""
        first = len(self.instructions)
        yield
        inside, self.instructions[first:] = self.instructions[first:], []
        hoisted = loop_invariant(inside, [view.buffer for view in slots])
        self.instructions += [*hoisted, top]
        inside = [each for each in inside if each not in hoisted]
        for instruction in inside:
            instruction.repeats *= repeats
        self.instructions += inside


@contextmanager
def _frozen(views: Sequence[BufferView]) -> Iterator[None]:
    """To a loop's body, what it captures is as fixed as weights in inference, so kernels have it packed beforehand."""
    thawed = {view.buffer for view in views if not view.buffer.frozen}
    for buffer in thawed:
        buffer.frozen = True
    yield
    for buffer in thawed:
        buffer.frozen = False


class _Carries:
    """Each step reads its carries where the step before has written them."""

    def __init__(self, code: _Emitter, initial: Sequence[BufferView]) -> None:
        self._code, self.old = code, [_indirect(view.spec) for view in initial]
        self._spare: dict[BufferView, BufferView] = {}
        for slot, view in zip(self.old, initial, strict=True):
            code.move(slot, view)

    def double_buffer(self, results: Sequence[BufferView]) -> None:
        """These results have no stack to go to, and take turns between two buffers."""
        for result in dict.fromkeys(results):
            self._spare[result] = _indirect(result.spec)
            for slot in (result, self._spare[result]):
                self._code.move(slot, self._code.scratch(result.spec))

    def advance(self, updated: Sequence[BufferView]) -> None:
        for old, new in zip(self.old, updated, strict=True):
            self._code.move(old, new)
        for result, spare in self._spare.items():
            self._code.move(result, spare)
            self._code.move(spare, self.old[updated.index(result)])

    def finish(self, outputs: Sequence[BufferView]) -> None:
        for old, output in zip(self.old, outputs, strict=True):
            self._code.instructions += self._code.copy(old, output)


def _scan(code: _Emitter, scan: Scan, inputs: Sequence[BufferView], outputs: Sequence[BufferView]) -> None:
    initial, sequences, captured = scan.split_inputs(inputs)
    finals, stacks, _ = scan.split_outputs(outputs)
    carries, top, left = _Carries(code, initial), _label(f"repeat {scan.length} times"), _counter()
    slices = [_indirect(x.spec.with_shape(x.shape[1:]), x.strides[1:]) for x in sequences]
    with _frozen(captured):
        step, written = code.body(scan.body, [*carries.old, *slices, *captured])
    updated, results, _ = scan.split_outputs(written)
    assert len(set(results)) == len(results), "optimize_loops merges equal stacks"
    carries.double_buffer([view for view in updated if view not in results])
    cursors = [
        (slot, whole, whole.strides[0] * whole.spec.dtype.itemsize)
        for slot, whole in zip([*slices, *results], [*sequences, *stacks], strict=True)
    ]
    for slot, whole, stride in cursors:
        code.move(slot, whole, stride * (scan.length - 1) if scan.reverse else 0)
    code.move(left, None, scan.length)
    with code.loop(top, written, scan.length):
        code.instructions += step
        carries.advance(updated)
        for slot, _, stride in cursors:
            code.move(slot, slot, -stride if scan.reverse else stride)
        code.move(left, left, -1)
        code.jump(top, left)
    carries.finish(finals)


def _while(code: _Emitter, loop: While, inputs: Sequence[BufferView], outputs: Sequence[BufferView]) -> None:
    initial, tested, captured = loop.split_inputs(inputs)
    carries, work = _Carries(code, initial), _counter()
    with _frozen([*tested, *captured]):
        test, (flag,) = code.body(loop.test, [*carries.old, *tested])
        step, updated = code.body(loop.body, [*carries.old, *captured])
    code.move(flag, code.scratch(flag.spec))
    carries.double_buffer(updated)
    top, go_on, end = _label("test"), _label("step"), _label("done")
    with code.loop(top, [flag, *updated]):
        code.instructions += test
        code.jump_if(go_on, flag)
        code.jump(end)
        code.instructions += [go_on, *step]
        carries.advance(updated)
        code.move(work, work, -sum((each.flops + each.nbytes + _LAUNCH_WORK) * each.repeats for each in test + step))
        # It may raise, as a check may, which is what its primitive says.
        code.instructions.append(
            Instruction("repeat", (work,), (), None, loop, control=Repeat(top, _WORK_BETWEEN_SIGNALS))
        )
    code.instructions.append(end)
    carries.finish(outputs)


def _cond(code: _Emitter, cond: Cond, inputs: Sequence[BufferView], outputs: Sequence[BufferView]) -> None:
    def branch(body: Subgraph, operands: Sequence[BufferView]) -> None:
        instructions, results = code.body(body, operands)
        homes: dict[BufferView, BufferView] = {}
        for result, output in zip(results, outputs, strict=True):
            if homes.setdefault(result, output) is output:
                code.move(result, output)
            else:
                instructions += code.copy(result, output)
        code.instructions += instructions

    (when_true, when_false), taken, end = cond.branches(inputs), _label("if true"), _label("done")
    code.jump_if(taken, inputs[0])
    branch(*when_false)
    code.jump(end)
    code.instructions.append(taken)
    branch(*when_true)
    code.instructions.append(end)
