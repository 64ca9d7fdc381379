"""Running a graph as blueprints, forward and backward, on weights that live in arrays."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from corundum import ops
from corundum.compiler.blueprint import Blueprint
from corundum.ir.dtypes import is_floating
from corundum.jit import compile
from corundum.modes import GradientMode
from corundum.mxnet.base import require
from corundum.mxnet.graph.nodes import NodeEntry, SymbolNode, variables_in, walk
from corundum.mxnet.graph.program import GraphFunction
from corundum.mxnet.modes import entered
from corundum.mxnet.ndarray.array import NDArray
from corundum.tensor import Tensor, enable_grad, no_grad
from corundum.tensor.autograd.engine import propagate
from corundum.tensor.autograd.tape import edge_of

Tensors = Mapping[str, Tensor]


class ForwardPass(NamedTuple):
    """A forward pass, which may be on the tape."""

    outputs: list[Tensor]
    states: dict[str, Tensor]
    """The auxiliary states as training leaves them. As in MXNet, they are stored by the backward pass."""
    leaves: dict[str, Tensor]


def _forward(
    program: GraphFunction, held: Tensors, given: Tensors, training: bool, moves: bool
) -> tuple[list[Tensor], dict[str, Tensor]]:
    variables = {**held, **given}
    states = {name: Tensor(variables[name]) for name in program.states} if moves else {}
    return program(variables | states, training), states


def _leaves(variables: Tensors, wanted: Iterable[str]) -> dict[str, Tensor]:
    """Sorted, so that the same graph gives the same blueprint in every process."""
    return {
        name: Tensor(variables[name], requires_grad=True)
        for name in sorted(wanted)
        if is_floating(variables[name].dtype)
    }


def _passes_gradient_on(node: SymbolNode) -> Iterable[NodeEntry]:
    return () if node.is_loss or node.kind == "BlockGrad" else node.inputs


def _gradients(
    program: GraphFunction, forward: ForwardPass, head_gradients: Sequence[Tensor], checked: set[NodeEntry]
) -> dict[str, Tensor]:
    seeds = []
    for position, (head, out) in enumerate(zip(program.heads, forward.outputs, strict=True)):
        if (edge := edge_of(out._live())) is None:
            continue
        if position < len(head_gradients):
            given = head_gradients[position]
            require(given.shape == out.shape, f"{given.spec} cannot be the gradient of {head.name}, a {out.spec}.")
            seeds.append((edge, given.astype(out.dtype).to(out.device)))
            continue
        if head not in checked:
            unfed = forward.leaves.keys() & variables_in(walk([head], _passes_gradient_on))
            require(not unfed, f"{head.name} is no loss, so backward needs its gradient in out_grads.")
            checked.add(head)
        seeds.append((edge, ops.ones_like(out)))
    found = propagate(seeds, retain=True)
    return {name: found[leaf] if leaf in found else ops.zeros_like(leaf) for name, leaf in forward.leaves.items()}


def _forward_and_backward(
    program: GraphFunction, held: Tensors, given: Tensors, wanted: frozenset[str]
) -> tuple[list[Tensor], dict[str, Tensor], dict[str, Tensor]]:
    leaves = _leaves({**held, **given}, wanted)
    with enable_grad():
        forward = ForwardPass(*_forward(program, held, {**given, **leaves}, training=True, moves=True), leaves)
    return [out.detach() for out in forward.outputs], forward.states, _gradients(program, forward, (), set())


class Runner:
    """`held` are the arrays that seldom change, so that what depends on them alone is not computed in every run.

    The methods take the other variables as `given`. A graph with a `Custom` operator runs eagerly.
    """

    def __init__(self, program: GraphFunction, held: Mapping[str, NDArray]) -> None:
        self.program, self.arrays = program, dict(held)
        self._cells = cells = {name: array.cell for name, array in held.items()}
        compiled: Callable[..., Any] = compile if program.can_compile else lambda function: function
        self._compiled_forward = compiled(partial(_forward, program, cells))
        self._compiled_step = compiled(partial(_forward_and_backward, program, cells))
        self._latest, self._checked = self._compiled_forward, set[NodeEntry]()

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        for array in self.arrays.values():
            _ = array._memory.cell  # It raises if the array has been disposed of.
        self._latest = function
        with entered(recording=False, training=False):
            return function(*arguments)

    def run(self, given: Tensors, training: bool, moves: bool = False) -> tuple[list[Tensor], dict[str, Tensor]]:
        """The outputs, which are on the tape if anything given is, and with `moves` the new auxiliary states."""
        return self._call(self._compiled_forward, given, training, moves or training)  # type: ignore[no-any-return]

    def forward(self, given: Tensors, training: bool, wanted: Iterable[str] = ()) -> ForwardPass:
        """A pass from which `backward` can find the gradients of the `wanted` variables."""
        leaves = _leaves({**self._cells, **given}, wanted) if wanted else {}
        with GradientMode(bool(leaves)):
            return ForwardPass(*self.run({**given, **leaves}, training, bool(leaves)), leaves)

    def backward(self, forward: ForwardPass, head_gradients: Sequence[Tensor]) -> dict[str, Tensor]:
        """The gradients, where those of the outputs are given or are not needed."""
        count = len(forward.outputs)
        require(len(head_gradients) <= count, f"There are {len(head_gradients)} out_grads for {count} outputs.")
        return _gradients(self.program, forward, head_gradients, self._checked)

    @no_grad
    def step(self, given: Tensors, wanted: frozenset[str]) -> tuple[ForwardPass, dict[str, Tensor]]:
        """A training pass and its gradients, as one blueprint."""
        outputs, states, gradients = self._call(self._compiled_step, given, wanted)
        return ForwardPass(outputs, states, {}), gradients

    def blueprint(self) -> Blueprint:
        require(self.program.can_compile, "A graph with a Custom operator runs eagerly, and has no blueprint.")
        return self._latest.blueprint()  # type: ignore[no-any-return]
