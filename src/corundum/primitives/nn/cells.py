"""The gates of each recurrent cell and their derivatives, written once for NumPy and for kernels.

A time step is one or more *stages*. Each multiplies the first value of its `carry` by the recurrent weights of its
gates, and makes the next carry from the results. Between time steps the carry is the state.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar, NamedTuple, TypeAlias

from corundum.primitives.elementwise.arithmetic import Gate, Relu, Where
from corundum.primitives.elementwise.floats import FlushSubnormal
from corundum.primitives.elementwise.transcendental import Sigmoid, Tanh

Values: TypeAlias = Sequence[Any]
"""Arrays in a reference, and elements in a kernel."""
Apply: TypeAlias = Callable[..., Any]
"""Takes an elementwise primitive and its operands, and gives its `reference` or its `formula` of them."""

_ACTIVATIONS = {"tanh": Tanh(), "sigmoid": Sigmoid(), "relu": Relu()}


def _through(apply: Apply, activation: str, grad: Any, out: Any) -> Any:
    """The gradient before an activation, from the one after it."""
    if activation == "relu":
        return apply(Gate(0, inf), grad, out)
    return grad * (1 - out * out if activation == "tanh" else out * (1 - out))


class Stage(NamedTuple):
    number: int
    gates: range
    saved_slots: range
    """Its part of the values that a step saves for the backward pass. The first is the A operand of its GEMM."""


@dataclass(frozen=True)
class Cell:
    """`x` has the input's term for each gate of a stage, and `y` the state's. Both include their bias."""

    stages: ClassVar[tuple[Stage, ...]]
    states: ClassVar[int] = 1
    carried: ClassVar[int] = 1
    """The most values in a carry."""
    additive: ClassVar[bool] = True
    """Each gate sees only `x + y`, so the two have one gradient."""

    @property
    def gates(self) -> int:
        return self.stages[-1].gates.stop

    @property
    def saved_count(self) -> int:
        return self.stages[-1].saved_slots.stop

    def _forward(self, apply: Apply, stage: int, x: Values, y: Values, carry: Values) -> tuple[Values, Values]:
        raise AssertionError("a subclass has the gates")

    def _backward(self, apply: Apply, stage: int, grads: Values, saved_gates: Values) -> tuple[Values, Values, Values]:
        raise AssertionError("a subclass has the gates")

    def forward(
        self, apply: Apply, stage: Stage, x: Values, y: Values, carry: Values, active: Any
    ) -> tuple[list[Any], list[Any]]:
        """The next carry, and the values to save. A sample that is not `active` keeps its state; None means all are."""
        following, saved = map(list, self._forward(apply, stage.number, x, y, carry))
        if active is not None:
            following[: self.states] = [apply(Where(), active, following[i], carry[i]) for i in range(self.states)]
        return following, [carry[0], *saved]

    def backward(
        self, apply: Apply, stage: Stage, grads: Values, saved_gates: Values, active: Any
    ) -> tuple[list[Any], list[Any], list[Any]]:
        """From the next carry's gradients, those of `x`, of `y` and of the carry, without its term through `y`."""
        grads = [apply(FlushSubnormal(), grad) for grad in grads]  # A vanishing gradient would stay subnormal.
        of_x, of_y, of_carry = map(list, self._backward(apply, stage.number, grads, saved_gates))
        if active is not None:
            of_x, of_y = ([apply(Where(), active, term, 0) for term in terms] for terms in (of_x, of_y))
            of_carry[: self.states] = [apply(Where(), active, of_carry[i], grads[i]) for i in range(self.states)]
        return of_x, of_y, of_carry


@dataclass(frozen=True)
class Elman(Cell):
    """`h = f(x + y)`."""

    activation: str = "tanh"
    stages = (Stage(0, range(1), range(2)),)

    def _forward(self, apply: Apply, stage: int, x: Values, y: Values, carry: Values) -> tuple[Values, Values]:
        hidden = apply(_ACTIVATIONS[self.activation], x[0] + y[0])
        return [hidden], [hidden]

    def _backward(self, apply: Apply, stage: int, grads: Values, saved_gates: Values) -> tuple[Values, Values, Values]:
        of_sum = [_through(apply, self.activation, grads[0], saved_gates[1])]
        return of_sum, of_sum, [0]


@dataclass(frozen=True)
class Lstm(Cell):
    """Gates in the order input, forget, candidate, output. The state is the hidden state, then the cell state."""

    stages, states, carried = (Stage(0, range(4), range(6)),), 2, 2
    _activations = ("sigmoid", "sigmoid", "tanh", "sigmoid")

    def _forward(self, apply: Apply, stage: int, x: Values, y: Values, carry: Values) -> tuple[Values, Values]:
        gates = [apply(_ACTIVATIONS[name], x[gate] + y[gate]) for gate, name in enumerate(self._activations)]
        input_gate, forget_gate, candidate, output_gate = gates
        memory = forget_gate * carry[1] + input_gate * candidate
        return [output_gate * apply(Tanh(), memory), memory], [carry[1], *gates]

    def _backward(self, apply: Apply, stage: int, grads: Values, saved_gates: Values) -> tuple[Values, Values, Values]:
        _, before, *gates = saved_gates
        input_gate, forget_gate, candidate, output_gate = gates
        squashed = apply(Tanh(), forget_gate * before + input_gate * candidate)  # Cheaper to recompute than to save.
        of_memory = grads[1] + _through(apply, "tanh", grads[0] * output_gate, squashed)
        of_gates = of_memory * candidate, of_memory * before, of_memory * input_gate, grads[0] * squashed
        of_sums = [_through(apply, *each) for each in zip(self._activations, of_gates, gates, strict=True)]
        return of_sums, of_sums, [0, of_memory * forget_gate]


@dataclass(frozen=True)
class GruResetAfter(Cell):
    """The gated recurrent unit of PyTorch and cuDNN. Gates in the order reset, update, candidate."""

    activation: str = "tanh"
    stages, additive = (Stage(0, range(3), range(5)),), False

    def _forward(self, apply: Apply, stage: int, x: Values, y: Values, carry: Values) -> tuple[Values, Values]:
        reset, update = (apply(Sigmoid(), x[gate] + y[gate]) for gate in range(2))
        candidate = apply(_ACTIVATIONS[self.activation], x[2] + reset * y[2])
        return [candidate + update * (carry[0] - candidate)], [reset, update, candidate, y[2]]

    def _backward(self, apply: Apply, stage: int, grads: Values, saved_gates: Values) -> tuple[Values, Values, Values]:
        hidden, reset, update, candidate, product = saved_gates
        of_candidate = _through(apply, self.activation, grads[0] * (1 - update), candidate)
        of_reset = _through(apply, "sigmoid", of_candidate * product, reset)
        of_update = _through(apply, "sigmoid", grads[0] * (hidden - candidate), update)
        return [of_reset, of_update, of_candidate], [of_reset, of_update, of_candidate * reset], [grads[0] * update]


@dataclass(frozen=True)
class GruResetBefore(Cell):
    """The gated recurrent unit of Darknet, whose candidate multiplies the state once it is reset: a second stage."""

    activation: str = "tanh"
    stages, carried = (Stage(0, range(2), range(3)), Stage(1, range(2, 3), range(3, 5))), 3

    def _forward(self, apply: Apply, stage: int, x: Values, y: Values, carry: Values) -> tuple[Values, Values]:
        if stage == 0:
            reset, update = (apply(Sigmoid(), x[gate] + y[gate]) for gate in range(2))
            return [reset * carry[0], carry[0], update], [reset, update]
        _, hidden, update = carry
        candidate = apply(_ACTIVATIONS[self.activation], x[0] + y[0])
        return [candidate + update * (hidden - candidate)], [candidate]

    def _backward(self, apply: Apply, stage: int, grads: Values, saved_gates: Values) -> tuple[Values, Values, Values]:
        hidden, reset, update, _, candidate = saved_gates
        if stage == 0:
            of_sums = [_through(apply, "sigmoid", *pair) for pair in ((grads[0] * hidden, reset), (grads[2], update))]
            return of_sums, of_sums, [grads[0] * reset + grads[1]]
        of_sums = [_through(apply, self.activation, grads[0] * (1 - update), candidate)]
        return of_sums, of_sums, [0, grads[0] * update, grads[0] * (hidden - candidate)]
