"""`while_loop`."""

from collections.abc import Callable
from typing import Any

from corundum.ir.errors import GradientError
from corundum.ir.subgraph import Subgraph
from corundum.jit.control_flow.body import Body, operands, run, runs_in_python, write_back
from corundum.jit.control_flow.carries import LoopBody, values_of
from corundum.jit.control_flow.trees import Tree, as_flag
from corundum.primitives.control_flow import While
from corundum.tensor.autograd.tape import ErrorNode, attach, edge_of


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """Run `value = body_fun(value)` for as long as `cond_fun(value)` holds, from `init_val`, and return the last value.

    That is a tensor, or nested tuples, lists and dicts of them. No gradient passes through the loop: `backward` raises.

    The functions follow the rules of `scan`, but `cond_fun` may not draw random numbers. A write to part of the value,
    such as `tokens[i] = token`, is done in place. Ctrl-C stops a loop that never ends.
    """
    start = Tree.of(init_val, "init_val")

    def holds(value: Any) -> Any:
        return as_flag(cond_fun(value), "The result of while_loop's cond_fun")

    def step(value: Any, _: None = None) -> tuple[Tree, Tree]:
        return Tree.of(body_fun(value), "The result of while_loop's body_fun", start), Tree.of(None, "")

    if runs_in_python():
        value = start.fill(x.copy() for x in start.tensors())
        while holds(value):
            value = start.fill(x.copy() for x in step(value)[0].tensors())
        return value
    loop, test = (
        LoopBody("while_loop's body_fun", body_fun, step, start, Tree.of(None, "")),
        Body("while_loop's cond_fun"),
    )
    arguments = [test.argument(x.spec, False) for x in loop.initial[: len(start.leaves)]]
    carried = values_of(arguments)
    flag = test.call(cond_fun, lambda: holds(start.fill(arguments)))
    for found in test.state():
        test.refuse(
            f"writes to a {found.value.spec} tensor from outside, or draws random numbers", "Do that in body_fun."
        )
    carried += [test.admit(found.real).value for found in loop.state]
    if not carried:
        raise ValueError("while_loop has nothing to carry, so its condition could never change.")
    outside = loop.outside()
    active = loop.differentiable(outside)
    condition, tested = Subgraph.extract(test.graph.nodes, carried, [flag._data])
    body, captured = Subgraph.extract(loop.trace.graph.nodes, loop.carried, values_of(loop.updated))
    inputs = [*loop.initial, *operands(tested, test.saved()), *operands(captured, loop.trace.saved())]
    outputs = run(While(condition, body), inputs)
    if taped := [output for output, x in zip(outputs, loop.carried, strict=True) if x in active]:
        error = GradientError(
            "while_loop has no gradient, as it keeps nothing of its steps. Use scan with the greatest number of steps "
            "and cond in its function, or detach the loop's result."
        )
        edges, specs = [edge_of(x) for x in outside.values()], [x.spec for x in outside.values()]
        attach(taped, ErrorNode(edges, specs, len(taped), error))
    write_back((found.real for found in loop.state), outputs[len(start.leaves) :])
    return start.fill(outputs)
