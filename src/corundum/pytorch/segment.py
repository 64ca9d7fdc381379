"""A stretch of Dynamo's graph that corundum runs: one compiled function, and one node of PyTorch's tape."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from corundum.aten import UnsupportedOperatorError
from corundum.ir.dtypes import uint64
from corundum.ir.spec import Order
from corundum.jit import compile
from corundum.modes import GradientMode
from corundum.primitives.random import Scramble
from corundum.pytorch.aliasing import GraphBuilder
from corundum.pytorch.backward import Differentiable
from corundum.pytorch.fallback import Fallback, report
from corundum.pytorch.results import Results
from corundum.pytorch.shapes import order_in_memory
from corundum.pytorch.sizes import expression_of, is_fixed
from corundum.pytorch.tensors import borrowed, copied
from corundum.pytorch.threads import PyTorchThreads
from corundum.pytorch.weights import FrozenWeights, LiveWeights
from corundum.random import get_state, set_state
from corundum.tensor import Function, Tensor


class Operand(NamedTuple):
    """What Dynamo's guards say of an input."""

    requires_grad: bool
    is_parameter: bool = False
    is_buffer: bool = False


class _GradientIn(Function):
    """Lays a gradient out as its tensor is. Otherwise PyTorch would copy it before it became a `grad`."""

    @staticmethod
    def forward(context: Any, x: Tensor, order: Order) -> Tensor:
        context.order = order
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient._laid_out(context.order), None


class _Program:
    """What is compiled. It has slots, so that guards know it by identity, and it never touches PyTorch."""

    __slots__ = ("__weakref__", "_frozen", "_gradient_orders", "_graph", "_orders", "_updates")

    def __init__(
        self, results: Results, frozen: list[int], gradient_orders: dict[int, Order], updates: dict[int, int]
    ) -> None:
        self._graph, self._orders = results.graph, results.orders
        self._frozen, self._gradient_orders, self._updates = frozen, gradient_orders, updates

    def __call__(self, *given: Any, weights: Any = None, seed: Tensor | None = None) -> Any:
        inputs = list(given)
        for position, weight in zip(self._frozen, weights.tensors if weights else (), strict=True):
            inputs.insert(position, weight)
        for position, order in self._gradient_orders.items():
            inputs[position] = _GradientIn.apply(inputs[position], order)
        if seed is not None:  # PyTorch's generator decides the draws, and corundum's stream stays where it is.
            state = get_state()
            set_state(Scramble()(seed.astype(uint64)))
        tensors, numbers = self._graph(inputs)
        if seed is not None:
            set_state(state)
        outputs = [x._laid_out(order) for x, order in zip(tensors, self._orders, strict=True)]
        for position, new in self._updates.items():
            outputs[new] = inputs[position].copy_(tensors[new])
        return outputs, numbers


class Segment:
    """`original` is PyTorch's own function for the same nodes, for the calls that corundum cannot serve."""

    def __init__(
        self,
        builder: GraphBuilder,
        operands: Sequence[Operand],
        results: Results,
        original: Callable[..., Any],
        freezing: bool,
    ) -> None:
        self.__name__ = "corundum"
        self.results, self.original, self._is_random = results, original, builder.is_random
        self.required = [operand.requires_grad and any(results.required) for operand in operands]
        self._written = set(results.writes)
        self.can_repeat = not (builder.is_random or self._written)
        self._tensors = [i for i, x in enumerate(builder.inputs) if isinstance(x, torch.Tensor)]
        freezes = freezing and not any(self.required)
        self._held = [
            position
            for position, (operand, x) in enumerate(zip(operands, builder.inputs, strict=True))
            if (operand.is_parameter or (freezes and operand.is_buffer))
            and position not in self._written
            and all(map(is_fixed, (*x.shape, *x.stride())))
        ]
        """The positions of the weights, which are wrapped once and not for each call."""
        self._passing = [position for position in self._tensors if position not in self._held]
        frozen = self._held if freezes else []
        self._live = LiveWeights([self.required[position] for position in self._held])
        self._frozen = FrozenWeights() if frozen else None
        self._given = [position not in frozen for position in range(len(operands))]
        orders = {i: order_in_memory(builder.inputs[i]) for i in self._held if self.required[i]}
        self._updates = {} if any(self.required) else results.writes
        """These are written in place. A backward pass may need the old values."""
        program = _Program(results, frozen, {i: x for i, x in orders.items() if len(x) > 1}, self._updates)
        self.compiled = compile(program, dynamic_axes=_dynamic_axes(list(compress(builder.inputs, self._given))))

    def __call__(self, *args: Any) -> Sequence[Any]:
        if forward_ad._current_level >= 0:
            return self._in_pytorch(args, "forward-mode gradients need PyTorch's own operators")
        if self._written and self._writes_an_alias(args):
            return self._in_pytorch(args, "it writes to an argument that shares memory with another")
        try:
            if any(self.required):
                gradients = torch.is_grad_enabled()
                with torch.enable_grad():
                    *tensors, numbers = Differentiable.apply(self, gradients, *args)
            else:
                _, outputs, numbers = self.run(args)
                tensors = self.results.handed_over(outputs, numbers, set())
        except UnsupportedOperatorError as error:  # For these sizes only, since the example's were tried.
            return self._in_pytorch(args, str(error).rstrip("."))
        return self.results.assemble(args, tensors, numbers)

    def run(self, args: Sequence[Any]) -> tuple[list[Any], list[Tensor], list[Any]]:
        """The inputs as corundum's tensors, and the two kinds of outputs."""
        inputs, options = list(args[: len(self.required)]), dict[str, Any]()
        weights = [args[position] for position in self._held]
        for position in self._passing:
            updated = position in self._updates
            inputs[position] = tensor = borrowed(args[position], shared=not updated, writable=updated)
            tensor._requires_grad = self.required[position]
        if self._is_random:
            options["seed"] = copied(torch.randint(1 << 62, (), device="cpu"))
        if self._frozen:
            inputs, options["weights"] = list(compress(inputs, self._given)), self._frozen.of(weights)
        else:
            for position, tensor in zip(self._held, self._live.of(weights), strict=True):
                inputs[position] = tensor
        with GradientMode(any(self.required)), PyTorchThreads():
            outputs, numbers = self.compiled(*inputs, **options)
        if self._frozen:
            self._frozen.keep_packed(options["weights"], self.compiled)
        return inputs, outputs, numbers

    def _writes_an_alias(self, args: Sequence[Any]) -> bool:
        """Two storages may overlap too, if they were made from NumPy's views."""
        storages = ((args[position].untyped_storage(), position in self._written) for position in self._tensors)
        any_end = written_end = 0
        for start, size, written in sorted((x.data_ptr(), x.nbytes(), on) for x, on in storages):
            if start < (any_end if written else written_end):
                return True
            any_end, written_end = max(any_end, start + size), start + size if written else written_end
        return False

    def _in_pytorch(self, args: Sequence[Any], reason: str) -> Sequence[Any]:
        report([Fallback("a whole graph", reason, self.results.source)])
        return self.original(*args)  # type: ignore[no-any-return]

    def saved_weights(self, inputs: Sequence[Any], saved: Sequence[Any]) -> list[int]:
        """The positions of the weights that are among these storages."""
        identities = set(map(id, saved))
        return [position for position in self._held if id(inputs[position]._data) in identities]


def _dynamic_axes(inputs: Sequence[Any]) -> dict[str | int, dict[int, str]]:
    return {
        position: {axis: str(expression_of(length)) for axis, length in enumerate(x.shape) if not is_fixed(length)}
        for position, x in enumerate(inputs)
        if isinstance(x, torch.Tensor) and not all(map(is_fixed, x.shape))
    }
