"""`cond`, and its gradient, which takes the same branch and computes that again."""

from collections.abc import Callable, Sequence
from typing import Any

from corundum.ir.graph import Value
from corundum.ir.subgraph import Subgraph
from corundum.jit.control_flow.body import Body, kept, operands, placeholder, run, runs_in_python, total, write_back
from corundum.jit.control_flow.carries import values_of
from corundum.jit.control_flow.trees import Tree, as_flag, as_leaf
from corundum.modes import modes, tracing
from corundum.primitives.control_flow import Cond
from corundum.tensor.autograd.tape import OnceDifferentiable, attach, edge_of
from corundum.tensor.tensor import Tensor, new_tensor, unchanging


class _Branch:
    def __init__(self, name: str, function: Callable[..., Any], given: Tree, like: Tree | None = None) -> None:
        self.trace = trace = Body(f"cond's {name}")
        tensors = given.tensors()
        arguments = [trace.argument(x.spec, x.requires_grad) for x in tensors]
        self.given = dict(zip(values_of(arguments), tensors, strict=True))
        self.result: Tree = trace.call(
            function, lambda: Tree.of(function(*given.fill(arguments)), f"The result of {trace.name}", like)
        )
        self.results: list[Tensor] = []

    def outside(self) -> dict[Value, Tensor]:
        """The tensors that require gradients, by what stands for them in the branch."""
        return {x: tensor for x, tensor in self.given.items() if x in self.trace.leaves} | self.trace.captured_leaves()

    def saved(self) -> dict[Value, Any]:
        return self.trace.saved() | {value: tensor._data for value, tensor in self.given.items()}


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred` holds, and otherwise `false_fun(*operands)`. Only that one runs.

    Both must return the same shapes and dtypes: a tensor, or nested tuples, lists and dicts of them.

    The functions follow the rules of `scan`. `backward` runs the chosen one again. A tensor that only the other one
    uses gets a gradient of zeros.
    """
    flag, given = as_flag(pred, "cond's pred"), Tree.of(operands, "cond's operands")
    if runs_in_python():
        result = Tree.of(
            (true_fun if flag else false_fun)(*given.fill(x.copy() for x in given.tensors())), "The result"
        )
        return result.fill(x.copy() for x in result.tensors())
    first = _Branch("true_fun", true_fun, given)
    second = _Branch("false_fun", false_fun, given, first.result)
    with tracing(second.trace):
        others = [x.spec for x in second.result.tensors()]
    with tracing(first.trace):  # A number takes the dtype that the other branch has there.
        first.results = list(map(as_leaf, first.result.leaves, others))
    with tracing(second.trace):
        second.results = second.result.conforming([x._data.spec for x in first.results], first.result.name)
    return first.result.fill(_choose(flag, [first, second]))


def _choose(flag: Tensor, branches: Sequence[_Branch]) -> Sequence[Tensor]:
    state = list({id(found.real): found.real for each in branches for found in each.trace.state()}.values())
    count, taped, outside = len(branches[0].results), set[int](), dict[int, Tensor]()
    for branch in branches:
        proxies, leaves = list(map(branch.trace.admit, state)), branch.outside()
        branch.results += [found.tensor for found in proxies]
        for number, result in enumerate(branch.results):
            if sources := [x for x in leaves if x in branch.trace.sources(result)]:
                if number >= count:
                    branch.trace.refuse_write(proxies[number - count])
                taped.add(number)
                outside |= {id(leaves[x]): leaves[x] for x in sources}
    # What each leaf of a branch stands for. Several may stand for one tensor.
    targets = [
        [[x for x, other in each.outside().items() if other is tensor] for tensor in outside.values()]
        for each in branches
    ]
    if taped:
        for branch, wanted in zip(branches, targets, strict=True):
            branch.trace.rehearse([branch.results[i] for i in taped], [x for values in wanted for x in values])
    saved = [branch.saved() for branch in branches]
    parts = [
        Subgraph.extract(each.trace.graph.nodes, (), values_of(each.results) or [placeholder()]) for each in branches
    ]
    outputs = _run(flag, parts, saved)
    if taped:
        record = unchanging(flag._data), branches, sorted(taped), targets, list(map(kept, saved))
        edges, specs = [edge_of(x) for x in outside.values()], [x.spec for x in outside.values()]
        attach([outputs[i] for i in sorted(taped)], _CondNode(edges, specs, len(taped), record))
    write_back(state, outputs[count : count + len(state)])
    return outputs


def _run(
    flag: Tensor, parts: Sequence[tuple[Subgraph, list[Value]]], saved: Sequence[dict[Value, Any]]
) -> Sequence[Tensor]:
    inputs = [x for (_, captured), data in zip(parts, saved, strict=True) for x in operands(captured, data)]
    return run(Cond(*(body for body, _ in parts)), [flag, *inputs])


class _CondNode(OnceDifferentiable):
    __slots__ = ()

    name = "cond"
    remedy = "Compute both branches, and choose with where."

    def first_gradients(self, grads: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        flag, branches, taped, targets, saved = self.saved
        given = {i: grad._live() for i, grad in zip(taped, grads, strict=True) if grad is not None}
        cotangents = {i: Value(grad.spec) for i, grad in given.items()}
        passes = [
            branch.trace.backward(
                [(branch.results[i], x) for i, x in cotangents.items()], [x for values in wanted for x in values]
            )
            for branch, wanted in zip(branches, targets, strict=True)
        ]
        terms = [
            [[gradients[x] for x in values if x in gradients] for values in wanted]
            for (_, gradients), wanted in zip(passes, targets, strict=True)
        ]
        reached = [i for i in range(len(self.edges)) if any(each[i] for each in terms)]
        parts = []
        for branch, (nodes, _), each in zip(branches, passes, terms, strict=True):
            totals = [total(nodes, each[i], self.specs[i]) for i in reached]
            parts.append(Subgraph.extract([*branch.trace.graph.nodes, *nodes], (), totals, checks=False))
        incoming = {cotangents[i]: grad._data for i, grad in given.items()}
        outputs = _run(new_tensor(flag, modes.trace), parts, [each | incoming for each in saved]) if reached else ()
        return list(map(dict(zip(reached, outputs, strict=True)).get, range(len(self.edges))))
