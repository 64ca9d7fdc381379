"""`scan`, and its gradient, which is a scan in the other direction."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from corundum.ir.errors import ShapeError
from corundum.ir.graph import Node, Value
from corundum.ir.primitive import Kind
from corundum.ir.subgraph import Subgraph
from corundum.ir.symbolic import as_size
from corundum.jit.control_flow.body import kept, operands, placeholder, run, runs_in_python, total, write_back, zeros
from corundum.jit.control_flow.carries import LoopBody, values_of
from corundum.jit.control_flow.trees import Tree
from corundum.primitives.control_flow import Scan
from corundum.primitives.elementwise.arithmetic import Elementwise
from corundum.tensor.autograd.tape import OnceDifferentiable, attach, edge_of
from corundum.tensor.tensor import Tensor, from_data


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each `x` along the first axis of `xs`. Return the last carry and all `y`.

    `init`, `xs` and `y` are tensors, or nested tuples, lists and dicts of them. With no `xs`, give a `length`.
    `reverse` goes from the last `x` to the first, and leaves each `y` beside its `x`. `unroll` changes nothing.

    The carry keeps its shape and dtype. A Python number in it takes the dtype that a step gives it. Gradients reach
    `init`, `xs` and the tensors that `f` captures.

    `f` may draw random numbers and write in place to outer tensors, as in a Python loop. A write to its arguments
    changes only its copies. These raise `TraceError`: writing to a parameter or an outer view, giving an outer tensor
    gradients, changing outer Python state, `backward`, an optimizer's step and `debug.print`.
    """
    start, inputs = Tree.of(init, "init"), Tree.of(xs, "xs")
    length = _length(inputs.tensors(), length)

    def step(carry: Any, x: Any) -> tuple[Tree, Tree]:
        result = f(carry, x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(
                f"The function of scan must return a pair, (carry, y), not {Tree.of(result, 'Its result')}."
            )
        return Tree.of(result[0], "The carry that scan's function returns", start), Tree.of(result[1], "y")

    if runs_in_python() and length:
        return _in_python(step, start, inputs, range(length)[:: -1 if reverse else 1])
    loop = LoopBody("scan's function", f, step, start, inputs)
    outside = loop.outside()
    active = loop.differentiable(outside)
    taped = [i for i, x in enumerate(loop.carried) if x in active]
    taped += [i for i, y in enumerate(loop.results, len(loop.carried)) if not active.isdisjoint(loop.trace.sources(y))]
    residuals = _residuals(loop, active, taped) if taped else []
    returned = values_of([*loop.updated, *loop.results])
    body, captured = Subgraph.extract(
        loop.trace.graph.nodes, [*loop.carried, *loop.slices], [*returned, *residuals] or [placeholder()]
    )
    saved = loop.trace.saved()
    primitive = Scan(body, length, len(loop.carried), len(loop.slices), 0, bool(reverse))
    outputs = run(primitive, [*loop.initial, *loop.sequences, *operands(captured, saved)])
    if taped:
        stacks = zip([*loop.slices, *residuals], [*loop.sequences, *outputs[len(returned) :]], strict=True)
        record = loop, primitive, active, taped, list(outside), kept(saved), kept({x: y._data for x, y in stacks})
        edges, specs = [edge_of(x) for x in outside.values()], [x.spec for x in outside.values()]
        attach([outputs[i] for i in taped], _ScanNode(edges, specs, len(taped), record))
    write_back((found.real for found in loop.state), outputs[len(start.leaves) : len(loop.carried)])
    return start.fill(outputs), loop.result.fill(outputs[len(loop.carried) :])


def _length(sequences: Sequence[Tensor], length: int | None) -> int:
    if any(not x.ndim for x in sequences):
        raise ShapeError("scan goes along the first axis of xs, and a tensor among them has no axes.")
    lengths = [*(() if length is None else [as_size(length)]), *(x.shape[0] for x in sequences)]
    if not lengths:
        raise ValueError("scan needs xs to go along, or else a length.")
    if lengths.count(lengths[0]) < len(lengths) or lengths[0] < 0:
        given = ", ".join(dict.fromkeys(map(str, lengths)))
        raise ShapeError(f"scan needs one length of 0 or more, but length and xs give {given}.")
    return lengths[0]


def _in_python(step: Callable[..., tuple[Tree, Tree]], carry: Tree, xs: Tree, steps: range) -> tuple[Any, Any]:
    sequences, results = xs.tensors(), {}
    for i in steps:
        carry, y = step(carry.fill(x.copy() for x in carry.tensors()), xs.fill(x[i].copy() for x in sequences))
        results[i] = [x.copy() for x in y.tensors()]
    stacks = (from_data(parts) for parts in zip(*(results[i] for i in sorted(steps)), strict=True))
    return carry.fill(carry.tensors()), y.fill(stacks)


def _backward(
    loop: LoopBody, active: Collection[Value], present: Collection[int]
) -> tuple[dict[int, Value], list[Node], dict[Value, Value]]:
    """One step's backward pass, if the outputs in `present` have gradients. Its cotangents go by their outputs too."""
    carries, returned = len(loop.carried), [*loop.updated, *loop.results]
    starts = ([loop.carried[i]] if i < carries else loop.trace.sources(returned[i]) for i in present)
    reached = loop.reached(value for values in starts for value in values).intersection(active)
    seeded = [i for i, x in enumerate(loop.carried) if x in reached] + [i for i in present if i >= carries]
    cotangents = {i: Value(returned[i]._data.spec) for i in seeded}
    wanted = [value for value in loop.trace.leaves if value in reached]
    return cotangents, *loop.trace.backward([(returned[i], x) for i, x in cotangents.items()], wanted)


def _residuals(loop: LoopBody, active: Collection[Value], taped: Collection[int]) -> list[Value]:
    """What each step saves for the backward pass, which computes views and cheap arithmetic again."""
    returned = [*loop.updated, *loop.results]
    if (nodes := loop.trace.rehearse([returned[i] for i in taped], active)) is None:
        return list(loop.carried)
    forward, read = loop.trace.graph.nodes, {value for node in nodes for value in node.inputs}
    for node in reversed(forward):
        if node.primitive.kind is Kind.VIEW and node.outputs[0] in read:
            read.add(node.inputs[0])
    saved = [x for x in loop.carried if x in read]
    missing = set(loop.carried) - read
    varying = {*loop.carried, *loop.slices}
    for node in forward:
        if varying.isdisjoint(node.inputs):
            continue
        varying.update(node.outputs)
        primitive = node.primitive
        cheap = primitive.kind is Kind.VIEW or (isinstance(primitive, Elementwise) and not primitive.costly)
        if not (cheap and missing.isdisjoint(node.inputs)):
            saved += [x for x in node.outputs if x in read]
            missing.update(x for x in node.outputs if x not in read)
    return saved


class _ScanNode(OnceDifferentiable):
    __slots__ = ()

    name = "scan"
    remedy = "Write the loop in Python."

    def first_gradients(self, grads: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        loop, forward, active, taped, outside, saved, stacks = self.saved
        given = {i: grad for i, grad in zip(taped, grads, strict=True) if grad is not None}
        cotangents, nodes, gradients = _backward(loop, active, given)
        carried = {i: x for i, x in cotangents.items() if i < len(loop.carried)}
        stacked = {x: given[i] for i, x in cotangents.items() if i not in carried}
        stacked |= zip(stacks, operands(stacks, stacks), strict=True)
        gradients |= {x: total(nodes, [], x.spec) for i in carried if (x := loop.carried[i]) not in gradients}
        sliced = [x for x in loop.slices if x in gradients]
        summed = [x for x in gradients if x not in loop.carried and x not in sliced]
        targets = [*(loop.carried[i] for i in carried), *sliced, *summed]
        if not targets:
            return [None] * len(outside)
        body, captured = Subgraph.extract(
            [*loop.trace.graph.nodes, *nodes],
            [*carried.values(), *stacked],
            [gradients[x] for x in targets],
            checks=False,
        )
        primitive = Scan(body, forward.length, len(carried), len(stacked), len(summed), not forward.reverse)
        initial = [given[i] if i in given else zeros(x.spec) for i, x in carried.items()]
        outputs = run(primitive, [*initial, *stacked.values(), *operands(captured, saved)])
        return list(map(dict(zip(targets, outputs, strict=True)).get, outside))
