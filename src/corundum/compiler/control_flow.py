"""Lowers loops and branches to instructions that set slots and jump.

A body is planned as a graph of its own, and its instructions join those of the plan around it. It reads what it
captures in place. Its other inputs and its results are *indirect* buffers, whose addresses are in slots, so a step
moves on by changing slots and copies nothing.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from corundum.compiler.backend import Backend
from corundum.compiler.passes.lower import lower
from corundum.compiler.passes.prepack import loop_invariant
from corundum.compiler.passes.rollback import ElidableCopy
from corundum.compiler.passes.schedule import assign_buffers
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
from corundum.ir.symbolic import describe, upper_bound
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
        instructions = lower(groups, views, self.backend)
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
    """Each step reads its carries where the step before has written them. One that a step hands on stays put."""

    def __init__(self, code: _Emitter, body: Subgraph, initial: Sequence[BufferView]) -> None:
        self._code, self._body, self._initial = code, body, initial
        self._changing = [i for i in range(len(initial)) if body.outputs[i] != i]
        self.old = [_indirect(view.spec) if i in self._changing else view for i, view in enumerate(initial)]
        self.fixed = [view for i, view in enumerate(initial) if i not in self._changing]
        self.updated: dict[int, BufferView] = {}
        self._spare: dict[BufferView, tuple[BufferView, BufferView]] = {}
        self._in_place: set[int] = set()

    def step(
        self, others: Sequence[BufferView], finals: Sequence[BufferView]
    ) -> tuple[list[Instruction], list[BufferView]]:
        """The body's instructions and its further results. What sets the carries up is emitted now."""
        code, outputs = self._code, self._body.outputs
        body = replace(self._body, outputs=(*(outputs[i] for i in self._changing), *outputs[len(self.old) :]))
        step, written = code.body(body, [*self.old, *others])
        self.updated, results = dict(zip(self._changing, written, strict=False)), written[len(self._changing) :]
        for i, new in self.updated.items():
            if written.count(new) == 1 and (copy := _needless_copy(step, self.old[i], new)):
                step.remove(copy)
                self._in_place.add(i)
                code.instructions += code.copy(self._initial[i], finals[i])
                code.move(new, finals[i])
            elif new not in results and new not in self._spare:  # With no stack to go to, it alternates between two.
                self._spare[new] = (spare := _indirect(new.spec)), self.old[i]
                code.move(new, code.scratch(new.spec))
                code.move(spare, code.scratch(new.spec))
            code.move(self.old[i], finals[i] if i in self._in_place else self._initial[i])
        return step, results

    def advance(self) -> None:
        for i, new in self.updated.items():
            self._code.move(self.old[i], new)
        for new, (spare, old) in self._spare.items():
            self._code.move(new, spare)
            self._code.move(spare, old)

    def finish(self, finals: Sequence[BufferView]) -> None:
        for i, (old, final) in enumerate(zip(self.old, finals, strict=True)):
            self._code.instructions += [] if i in self._in_place else self._code.copy(old, final)


def _needless_copy(step: Sequence[Instruction], old: BufferView, new: BufferView) -> Instruction | None:
    """The copy ahead of an update of part of a carry, if it is the last to read the old one."""
    last = next((each for each in reversed(step) if any(view.buffer is old.buffer for view in each.reads)), None)
    return last if isinstance(last, ElidableCopy) and (last.reads, last.writes) == ((old,), (new,)) else None


def _scan(code: _Emitter, scan: Scan, inputs: Sequence[BufferView], outputs: Sequence[BufferView]) -> None:
    initial, sequences, captured = scan.split_inputs(inputs)
    finals, stacks, _ = scan.split_outputs(outputs)
    carries, top, left = _Carries(code, scan.body, initial), _label(f"repeat {describe(scan.length)} times"), _counter()
    slices = [_indirect(x.spec.with_shape(x.shape[1:]), x.strides[1:]) for x in sequences]
    with _frozen([*captured, *carries.fixed]):
        step, results = carries.step([*slices, *captured], finals)
    assert len(set(results)) == len(results), "optimize_loops merges equal stacks"
    cursors = [
        (slot, whole, whole.strides[0] * whole.spec.dtype.itemsize)
        for slot, whole in zip([*slices, *results], [*sequences, *stacks], strict=True)
    ]
    for slot, whole, stride in cursors:
        code.move(slot, whole, stride * (scan.length - 1) if scan.reverse else 0)
    code.move(left, None, scan.length)
    with code.loop(top, [*carries.updated.values(), *results], scan.length):
        code.instructions += step
        carries.advance()
        for slot, _, stride in cursors:
            code.move(slot, slot, -stride if scan.reverse else stride)
        code.move(left, left, -1)
        code.jump(top, left)
    carries.finish(finals)


def _while(code: _Emitter, loop: While, inputs: Sequence[BufferView], outputs: Sequence[BufferView]) -> None:
    initial, tested, captured = loop.split_inputs(inputs)
    carries, work = _Carries(code, loop.body, initial), _counter()
    with _frozen([*tested, *captured, *carries.fixed]):
        test, (flag,) = code.body(loop.test, [*carries.old, *tested])
        step, _ = carries.step(captured, outputs)
    code.move(flag, code.scratch(flag.spec))
    top, go_on, end = _label("test"), _label("step"), _label("done")
    with code.loop(top, [flag, *carries.updated.values()]):
        code.instructions += test
        code.jump_if(go_on, flag)
        code.jump(end)
        code.instructions += [go_on, *step]
        carries.advance()
        cost = sum(upper_bound((each.flops + each.nbytes + _LAUNCH_WORK) * each.repeats) for each in test + step)
        code.move(work, work, -cost - _LAUNCH_WORK)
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
