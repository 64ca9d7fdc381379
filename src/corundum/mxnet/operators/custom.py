"""`Custom`, which runs a user's `CustomOp` on arrays and puts it on the tape."""

from collections.abc import Mapping, Sequence
from typing import Any

from corundum import ops
from corundum.ir.dtypes import as_dtype, is_floating
from corundum.ir.errors import TraceError
from corundum.ir.spec import Shape, Spec
from corundum.mxnet.base import require
from corundum.mxnet.context import context_of
from corundum.mxnet.modes import entered
from corundum.mxnet.ndarray.handle import Handle
from corundum.mxnet.operator import CustomOp, properties_of
from corundum.mxnet.parsing import as_text
from corundum.mxnet.registry import operator
from corundum.tensor import Function, Tensor, is_tracing


class UserOperator:
    """A registered operator with its attributes. It keeps one `CustomOp` for each set of input specs."""

    def __init__(self, attributes: Mapping[str, Any]) -> None:
        settings = {name: as_text(value) for name, value in attributes.items()}
        self.name = settings.pop("op_type")
        self.properties = properties_of(self.name, settings)
        self.arguments, self.states = (*self.properties.list_arguments(),), (*self.properties.list_auxiliary_states(),)
        self.outputs = tuple(self.properties.list_outputs())
        self._instances: dict[tuple[Spec, ...], CustomOp] = {}

    @property
    def mutated(self) -> range:
        return range(len(self.arguments), len(self.arguments) + len(self.states))

    def shapes(self, inputs: Sequence[Shape]) -> tuple[list[Shape], list[Shape]]:
        """Of the inputs, states included, and of the outputs."""
        arguments, outputs, *states = self.properties.infer_shape([list(x) for x in inputs[: len(self.arguments)]])
        require(len(outputs) == len(self.outputs), f"infer_shape of {self.name} must give a shape for each output.")
        found = [*arguments, *(states[0] if states else ())]
        return [tuple(map(int, shape)) for shape in found], [tuple(map(int, shape)) for shape in outputs]

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        """Of the outputs."""
        dtypes = self.properties.infer_type([x.dtype.type for x in inputs[: len(self.arguments)]])[1]
        shapes = self.shapes([x.shape for x in inputs])[1]
        return [Spec(shape, as_dtype(dtype), inputs[0].device) for shape, dtype in zip(shapes, dtypes, strict=True)]

    def instance(self, inputs: Sequence[Spec]) -> CustomOp:
        if (key := tuple(inputs[: len(self.arguments)])) not in self._instances:
            shapes, dtypes = [list(x.shape) for x in key], [x.dtype.type for x in key]
            self._instances[key] = self.properties.create_operator(context_of(key[0].device), shapes, dtypes)
        return self._instances[key]

    def __call__(self, inputs: Sequence[Tensor], training: bool) -> Sequence[Tensor]:
        if is_tracing():
            raise TraceError(f"The custom operator {self.name} is Python, so what holds it cannot be compiled.")
        names = (*self.arguments, *self.states)
        require(names and len(inputs) == len(names), f"{self.name} takes the inputs ({', '.join(names)}).")
        return _Call.apply(self, training, *inputs)  # type: ignore[no-any-return]


def _arrays(tensors: Sequence[Tensor]) -> list[Any]:
    return [Handle._classes["default"](x.detach()) for x in tensors]


def _zeros(specs: Sequence[Spec]) -> list[Any]:
    return _arrays([ops.zeros(spec.shape, dtype=spec.dtype, device=spec.device) for spec in specs])


class _Call(Function):
    @staticmethod
    def forward(context: Any, user: UserOperator, training: bool, *inputs: Tensor) -> tuple[Tensor, ...]:
        specs, count = [x.spec for x in inputs], len(user.arguments)
        context.instance, context.cells, context.specs = user.instance(specs), inputs[count:], specs[:count]
        context.in_data, context.out_data = _arrays(inputs[:count]), _zeros(user.specs(specs))

        _Call.run(context, "forward", is_train=training, req=["write"] * len(user.outputs))
        return tuple(array.tensor for array in context.out_data)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> list[Tensor | None]:
        in_grad = _zeros(context.specs)
        _Call.run(context, "backward", req=["write"] * len(in_grad), out_grad=_arrays(grads), in_grad=in_grad)
        found = [array.tensor if is_floating(array.tensor.dtype) else None for array in in_grad]
        return [None, None, *found, *(None for _ in context.cells)]

    @staticmethod
    def run(context: Any, method: str, **keywords: Any) -> None:
        states = _arrays(context.cells)
        with entered(recording=False), context.in_data[0].context:
            getattr(context.instance, method)(
                in_data=context.in_data, out_data=context.out_data, aux=states, **keywords
            )
        for cell, state in zip(context.cells, states, strict=True):
            cell.data = state.tensor


@operator(
    "Custom",
    outputs=lambda a: len(UserOperator(vars(a)).outputs),
    mutates=lambda a: UserOperator(vars(a)).mutated,
    mixed_dtypes=True,
)
def custom(*data: Tensor, op_type: str, training: bool, **others: Any) -> Sequence[Tensor]:
    """The operator that `mx.operator.register` knows as `op_type`. Other attributes go to its `CustomOpProp`."""
    return UserOperator({"op_type": op_type, **others})(data, training)
