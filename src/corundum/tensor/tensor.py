"""`Tensor`: the making of tensors, and the one point through which eager and traced operations pass."""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from itertools import repeat
from operator import attrgetter
from typing import Any, cast

import numpy as np

from corundum.backends import backend_for, evaluator
from corundum.compiler.backend import Evaluator
from corundum.ir.dtypes import FLOATS, Array, DType, Number, as_dtype, is_floating, promote
from corundum.ir.errors import DeviceError, DTypeError
from corundum.ir.primitive import Precision, Primitive, Saves
from corundum.ir.spec import Order, Spec, inverse_order, order_of
from corundum.ir.symbolic import Symbolic, is_symbolic
from corundum.modes import Tracer, modes
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.primitives.shape.indexing import Concat
from corundum.tensor.autograd import nans
from corundum.tensor.autograd.tape import GradNode, attach, edge_of, own_edge
from corundum.tensor.constants import as_array, number_storage
from corundum.tensor.conversions import Conversions
from corundum.tensor.copies import Copies
from corundum.tensor.gradients import Gradients
from corundum.tensor.items import Items
from corundum.tensor.precision import converted
from corundum.tensor.torch_hints import with_torch_hints
from corundum.tensor.views import DETACHED, Origin, as_view, parameter_behind, retire, unlink


@with_torch_hints
class Tensor(Items, Copies, Gradients, Conversions):
    """An array that can carry gradients. A write reaches the tensors that it is a view of, and none made from it.

    `Tensor(data)` starts a new leaf with a copy of `data`, which is a tensor or anything that `asarray` takes.

    Views come from basic indexing, iteration, reshaping, transposing, `detach`, `data` and a `to` that changes nothing.
    A reshape that would copy in NumPy gives an independent tensor, as all other functions do. A write keeps the shape,
    dtype and layout. It raises `ValueError` if the view's base has changed since the view was taken, though views of
    separate slices can be written in turn. A `backward` that adds to `grad` counts as such a change. A write through
    more than 64 nested views is refused. A view that is made to require gradients becomes a leaf.

    Dtypes are promoted as in the array API. Beyond that, a float and an integer give the float's dtype, and float16 and
    bfloat16 give float32. `/`, `mean` and functions such as `exp` turn integers into float32. Integer division by zero
    gives 0. Half precision is summed in a wider type.

    In float32, roots, exponentials, logarithms, trigonometric and special functions have a relative error of at most
    1e-6, except `logaddexp` near zero. In float64, `lgamma` and `digamma` are within 2e-14 near their zeros.
    """

    __slots__ = ()

    def __init__(self, data: Any, *, requires_grad: bool = False) -> None:
        self._data, self._trace = from_data(data)._live()._data, modes.trace
        self._requires_grad, self._edge, self._grad, self._origin = False, None, None, None
        self._version = None
        self.requires_grad = requires_grad

    def _apply(self, primitive: Primitive, operands: Sequence[Any]) -> Sequence[Any]:
        # Every operation passes here, so it has plain loops: a comprehension costs a call.
        if modes.autocast is not None and primitive.precision is not Precision.GIVEN:
            operands = converted(primitive.precision, modes.autocast, operands)
        trace, required = modes.trace, False
        inputs, specs = [], []
        for operand in operands:
            live = operand if operand._trace is trace else operand._live()
            inputs.append(data := live._data)
            specs.append(data.spec)
            if live._requires_grad:
                required = True
        outputs: Sequence[Any]
        try:
            if trace is None:
                inferred, evaluate = prepared(primitive._key, *specs)
                outputs = evaluate(primitive, inputs, inferred)
                if modes.detects_nans:
                    nans.check_operation(primitive, inputs, outputs)
            else:
                outputs = trace.apply(primitive, inputs)
        except DeviceError:
            if (together := _brought_together(operands)) is None:
                raise
            return self._apply(primitive, together)
        results = []
        for data in outputs:
            results.append(new_tensor(data, trace))  # noqa: PERF401
        if required and modes.gradients:
            edges = []
            for operand in operands:
                edges.append(edge_of(operand if operand._trace is trace else operand._live()))  # noqa: PERF401
            saves = primitive.saves
            saved = (
                primitive,
                list(map(unchanging, inputs)) if saves in _SAVES_INPUTS else specs,
                outputs if saves in _SAVES_OUTPUTS else list(map(_spec_of, outputs)),
            )
            attach(results, PrimitiveNode(edges, specs, len(outputs), saved))
        return results

    def _constant(self, number: Number, dtype: DType) -> Any:
        return from_number(number, dtype, self._data.spec.device)

    def _tensor(self, data: Any, dtype: DType | None = None) -> "Tensor":
        """`data`, which may be this very tensor, as one of `dtype`. What is no tensor yet comes to this device."""
        if isinstance(data, Tensor):
            return data if dtype is None or dtype == data.dtype else data.astype(dtype)
        return from_data(data, dtype, self.device)

    def _adopt(self, other: Any) -> Any:
        return other if isinstance(other, Tensor) else self._tensor(other) if isinstance(other, np.ndarray) else None

    def _promoted(self, other: Any, *, floating: bool = False) -> Any:
        dtype = self.dtype
        if dtype in FLOATS:  # Most pairs are of these two kinds, which need no promotion.
            if isinstance(other, Tensor) and other.dtype is dtype:
                return self, other
            if type(other) is float or type(other) is int:
                return self, from_number(other, dtype, self._data.spec.device)
        return super()._promoted(other, floating=floating)

    def _alias(self) -> "Tensor":
        live = self._live()
        alias = new_tensor(live._data, live._trace)
        if modes.gradients and live._requires_grad:
            alias._requires_grad, alias._edge = True, own_edge(live)
        return alias

    def _untaped_part(self, index: Any) -> "Tensor | None":
        """A short way to a valid basic `self[index]`, or None. The indices of a data set vary too much for replays."""
        if self._trace is not None or self._requires_grad or self._data.spec.device != "cpu":
            return None
        return new_tensor(self._data.part(index), None)

    def _viewed(self, view: "Tensor", op: Any) -> "Tensor":
        return as_view(view, self._live(), op)

    def detach(self) -> "Tensor":
        """A view with the same values, and no way back for gradients. The tape does not see a write through it."""
        live = self._live()
        return as_view(new_tensor(live._data, live._trace), live, DETACHED)

    @property
    def data(self) -> "Tensor":
        """`detach()`. Assigning to it gives this tensor alone other contents, of any shape and dtype."""
        return self.detach()

    @data.setter
    def data(self, data: Any) -> None:
        live, given = self._live(), self._tensor(data)
        new, origin = given._live(), given._live()._origin
        if type(origin) is Origin and origin.base is live._version and origin.op is DETACHED and origin.is_current:
            return  # As in `p.data -= v`, where the view's write has arrived already.
        if live._requires_grad and not is_floating(new.dtype):
            raise DTypeError(f"Only floats have gradients, so {new.spec} cannot be the data of one that requires them.")
        if self._is_parameter and (other := parameter_behind(given)) and other.tensor() is not live:
            raise tying_error("b.weight.data = a.weight.data", "b.weight.data.copy_(a.weight)")
        retire(live)
        unlink(live)._data = new._data

    def __reduce__(self) -> tuple[Any, ...]:
        values = self._values("Pickling or deepcopy")
        order = self._order() or tuple(range(self.ndim))  # NumPy's pickles keep no order but C's and Fortran's.
        state = values.transpose(order), order, self.device, self.requires_grad, self.grad
        return _restore, (type(self), *state), getattr(self, "__dict__", None)


@lru_cache(maxsize=4096)
def prepared(key: tuple[Any, ...], *inputs: Spec) -> tuple[tuple[Spec, ...], Evaluator]:
    """The outputs of the primitive with this key, and the way to them. Finding either outlasts a small operation."""
    primitive = key[0](*key[1:])
    outputs = primitive.specs(inputs)
    return outputs, evaluator(primitive, inputs, outputs)


def _restore(kind: type[Tensor], values: Array, order: Order, device: str, required: bool, grad: Any) -> Tensor:
    tensor = object.__new__(kind)
    data = from_data(values.transpose(inverse_order(order)), device=device)
    Tensor.__init__(tensor, data, requires_grad=required)
    tensor._grad = grad
    return tensor


def _brought_together(operands: Sequence[Tensor]) -> list[Tensor] | None:
    """The operands on their one GPU, if all that are elsewhere are on the CPU and have no axes, as rates are."""
    devices = {operand.device for operand in operands if operand.ndim or operand.device != "cpu"}
    if len(devices) != 1 or all(operand.device in devices for operand in operands):
        return None
    return [operand._on(*devices) for operand in operands]


def tying_error(mistake: str, copying: str) -> ValueError:
    return ValueError(
        f"In PyTorch, `{mistake}` makes two parameters share memory, and here they would drift apart. To tie them, "
        f"use one parameter: `b.weight = a.weight`. To copy the values, write `{copying}`."
    )


_new = object.__new__


def new_tensor(data: Any, trace: Tracer | None) -> Tensor:
    tensor = _new(Tensor)
    tensor._data, tensor._trace, tensor._requires_grad = data, trace, False
    tensor._edge = tensor._grad = tensor._origin = tensor._version = None
    return tensor


def from_number(number: Number, dtype: DType, device: str = "cpu") -> Tensor:
    if modes.trace is None:
        return new_tensor(number_storage(number, dtype, device), None)
    return modes.trace.number(number, dtype, device)  # type: ignore[no-any-return]


def from_data(data: Any, dtype: DType | None = None, device: str = "cpu") -> Tensor:
    """A new tensor with a copy of `data`: a tensor, an array, a number, or nested sequences of those."""
    if isinstance(data, Tensor):
        return data.copy() if dtype is None or dtype == data.dtype else data.astype(dtype)
    if type(data) is not np.ndarray:
        if modes.trace is not None and isinstance(data, Symbolic):
            dtype = as_dtype(data.__class__ if dtype is None else dtype)
            return from_number(cast(Number, data), dtype, backend_for(device).device)
        if dtype is not None and type(data) in (bool, int, float):
            return from_number(data, dtype, backend_for(device).device)
        if _holds_tensors(data) or (modes.trace is not None and isinstance(data, list | tuple) and is_symbolic(data)):
            return _stacked([from_data(part, dtype, device) for part in data])
    array, backend = as_array(data, dtype), backend_for(device)
    if modes.trace is None:
        return new_tensor(backend.from_numpy(array), None)
    return new_tensor(modes.trace.capture_array(array, data, backend.device), modes.trace)


def _holds_tensors(data: Any) -> bool:
    if not isinstance(data, list | tuple) or not data:
        return False
    return _holds_tensors(data[0]) or any(issubclass(kind, Tensor) for kind in set(map(type, data)))


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    dtype = reduce(promote, (part.dtype for part in parts))
    return Concat(0)(*(part.astype(dtype).reshape(1, *part.shape) for part in parts))


def unchanging(data: Any) -> Any:
    """`data` for the tape to keep. Another library may refill its memory before `backward`, so that is copied."""
    if modes.trace is not None or not data.shared:
        return data
    return backend_for(data.spec.device).evaluate(Copy(order_of(data.strided.strides)), [data], [data.spec])[0]


_SAVES_INPUTS, _SAVES_OUTPUTS = (Saves.INPUTS, Saves.BOTH), (Saves.OUTPUTS, Saves.BOTH)  # Quicker than a flag's `in`.


_spec_of = attrgetter("spec")


class PrimitiveNode(GradNode):
    """A primitive on the tape. It saves values, not tensors, so later writes do not change its gradient.

    `saved` has the primitive, its inputs and its outputs. Of those that the gradient does not read, it has the specs.
    """

    __slots__ = ()

    @property
    def name(self) -> str:
        return self.saved[0].name  # type: ignore[no-any-return]

    def gradients(self, grads: Sequence[Tensor | None]) -> Sequence[Any]:
        primitive, inputs, outputs = self.saved
        traces = repeat(modes.trace)
        operands, results = list(map(new_tensor, inputs, traces)), list(map(new_tensor, outputs, traces))
        rule = primitive.gradient
        if modes.gradients:  # The saved values take their old places on the tape.
            rule = primitive.taped_gradient
            attach(results, self)
            for operand, edge in zip(operands, self.edges, strict=True):
                operand._requires_grad, operand._edge = edge is not None, edge
        return gradient_entries(rule, grads, results, operands)


def gradient_entries(
    rule: Callable[..., Sequence[Any]], grads: Sequence[Any], results: Sequence[Tensor], operands: Sequence[Tensor]
) -> Sequence[Any]:
    if len(results) == 1:
        return rule(grads[0], results[0], *operands)
    return rule(tuple(grads), tuple(results), *operands)
