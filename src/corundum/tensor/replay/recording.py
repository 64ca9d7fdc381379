"""One run of a function on stand-ins that have no values, so that nothing but its signature can decide its course."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

from corundum.backends import cpu
from corundum.ir.dtypes import DType, Number
from corundum.ir.graph import Graph, Value, constant
from corundum.ir.primitive import Primitive
from corundum.modes import Tracer, tracing
from corundum.tensor.constants import number_array
from corundum.tensor.replay.signature import substituted
from corundum.tensor.replay.source import NotReplayableError
from corundum.tensor.tensor import Tensor, new_tensor

_MOST_NODES = 256


class Recording:
    """The part of a `Tracer` that a pure function of small tensors needs. To ask for any other part ends it."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.graph, self.inputs, self.stand_ins = Graph(), list[Value](), list[Tensor]()
        args = substituted(args, self._stand_in)
        kwargs = {name: substituted(argument, self._stand_in) for name, argument in kwargs.items()}
        try:
            with tracing(cast(Tracer, self)):
                self.result = function(*args, **kwargs)
        except Exception as error:  # The call has worked on real tensors, so it needs what stand-ins lack.
            raise NotReplayableError from error
        if any(
            x._data is not value or x._edge is not None for x, value in zip(self.stand_ins, self.inputs, strict=True)
        ):
            raise NotReplayableError  # It has written to an argument.

    def _stand_in(self, real: Tensor) -> Tensor:
        self.inputs.append(Value(real._data.spec))
        self.stand_ins.append(tensor := new_tensor(self.inputs[-1], cast(Tracer, self)))
        tensor._requires_grad = real._requires_grad
        return tensor

    def apply(self, primitive: Primitive, inputs: Sequence[Value]) -> tuple[Value, ...]:
        outputs = self.graph.add_node(primitive, inputs)
        specs = [value.spec for value in inputs], [value.spec for value in outputs]
        if len(self.graph.nodes) > _MOST_NODES or not cpu.BACKEND.runs_reference(primitive, *specs):
            raise NotReplayableError
        return outputs

    def number(self, number: Number, dtype: DType, device: str) -> Tensor:
        if device != "cpu":
            raise NotReplayableError
        return new_tensor(constant(number_array(number, dtype)), cast(Tracer, self))

    def __getattr__(self, name: str) -> NoReturn:
        raise NotReplayableError
