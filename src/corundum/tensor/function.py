"""Operations whose gradient their author writes."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from corundum.ir.errors import GradientError
from corundum.ir.spec import Spec
from corundum.modes import AutocastMode, modes, no_grad, watched
from corundum.tensor.autograd.tape import OnceDifferentiable, attach, edge_of
from corundum.tensor.tensor import Tensor, from_number, new_tensor, unchanging
from corundum.tensor.views import unlink


class Context:
    """What `forward` leaves for `backward`: the saved tensors, and any attribute that it sets."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Tensor | None, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep the values that these tensors have now, as `saved_tensors`."""
        self.saved_tensors = tuple(
            None if tensor is None else new_tensor(unchanging(tensor._live()._data), modes.trace) for tensor in tensors
        )


class Function:
    """An operation with its own gradient. Subclass it with two static methods, and call `apply`.

    `forward(ctx, *arguments)` returns a tensor or a tuple. `backward(ctx, *grads)` takes a gradient per output and
    returns one per argument, None where there is none. Written in tensor operations, both compile.
    """

    if TYPE_CHECKING:  # Each subclass gives these the signature that suits it.
        forward: ClassVar[Callable[..., Any]]
        backward: ClassVar[Callable[..., Any]]

    @classmethod
    def apply(cls, *arguments: Any) -> Any:
        """Run `forward`, and record `backward` as its gradient."""
        if not hasattr(cls, "forward"):
            raise TypeError(f"{cls.__name__} must define the static method forward(ctx, ...).")
        tensors_given = [argument._live() if isinstance(argument, Tensor) else None for argument in arguments]
        edges = [edge_of(live) if live is not None and modes.gradients else None for live in tensors_given]
        specs: list[Any] = [None if live is None else live.spec for live in tensors_given]
        context = Context(tuple(edge is not None for edge in edges))
        with no_grad():
            returned = cls.forward(context, *arguments)
        # New tensors, because `forward` may return an argument, or keep its result.
        results = [
            new_tensor(item._live()._data, modes.trace) if isinstance(item, Tensor) else item
            for item in (returned if isinstance(returned, tuple) else (returned,))
        ]
        if any(context.needs_input_grad):
            tensors = [item for item in results if isinstance(item, Tensor)]
            outputs = [item.spec if isinstance(item, Tensor) else None for item in results]
            attach(tensors, _FunctionNode(edges, specs, len(tensors), (cls, context, outputs, modes.autocast)))
        return tuple(results) if isinstance(returned, tuple) else results[0]


class _FunctionNode(OnceDifferentiable):
    __slots__ = ()

    remedy = "The backward of a Function is not taped: write it in tensor operations instead."

    @property
    def name(self) -> str:
        return self.saved[0].__name__  # type: ignore[no-any-return]

    def first_gradients(self, grads: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        function, context, outputs, autocast = self.saved
        name, given = f"{function.__name__}.backward", iter(grads)
        if not hasattr(function, "backward"):
            raise GradientError(f"{name} is not defined, so no gradient can pass through {function.__name__}.")
        with AutocastMode(autocast):  # That of `forward`, whose author knows as little of the dtypes that it chose.
            returned = watched(function.backward, context, *(spec and _own(next(given), spec) for spec in outputs))
        found = returned if isinstance(returned, tuple | list) else (returned,)
        if len(found) != len(self.edges):
            raise GradientError(
                f"{name} returned {len(found)} gradients for {len(self.edges)} arguments. "
                "Return one for each argument of forward, and None where there is none."
            )
        checked: list[Tensor | None] = []
        for position, (grad, edge, spec) in enumerate(zip(found, self.edges, self.specs, strict=True)):
            if grad is None or edge is None:
                checked.append(None)
            elif isinstance(grad, Tensor) and grad.spec == spec:
                checked.append(grad.detach())
            elif isinstance(grad, Tensor) and autocast is not None and grad.spec.with_dtype(spec.dtype) == spec:
                checked.append(grad.astype(spec.dtype))
            else:
                what = grad.spec if isinstance(grad, Tensor) else type(grad).__name__
                raise GradientError(f"{name} returned {what} as the gradient of argument {position}, which is {spec}.")
        return checked


def _own(grad: Tensor | None, spec: Spec) -> Tensor:
    """A tensor that `backward` may write to, with zeros for an output that nothing used."""
    return from_number(0, spec.dtype, spec.device)._broadcast(spec.shape) if grad is None else unlink(grad.detach())
