"""The axes that a user names as dynamic, and placeholders that have other lengths along them."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from corundum.ir.errors import ShapeError
from corundum.ir.spec import Order, Spec, StridedSpec, dense_strides, order_of
from corundum.jit.calls import CallArguments
from corundum.jit.pytree import flatten
from corundum.primitives.operators import normalize_axis
from corundum.tensor.tensor import Tensor, new_tensor

AxisNames: TypeAlias = Mapping[str | int, Mapping[int, str]]
"""For arguments, by name or position, the names of their dynamic axes."""


class _Placeholder(NamedTuple):
    """All of a storage that tracing looks at."""

    spec: Spec
    strided: StridedSpec
    shared: bool = False


def placeholder(spec: Spec, order: Order | None = None) -> Tensor:
    return new_tensor(_Placeholder(spec, StridedSpec(spec, dense_strides(spec.shape, order))), None)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(getattr(function, "forward", function))


class DynamicAxes:
    def __init__(self, function: Callable[..., Any], given: AxisNames) -> None:
        self._function, self._given = function, dict(given)
        for argument, axes in self._given.items():
            if not isinstance(axes, Mapping) or not all(isinstance(name, str) and name for name in axes.values()):
                raise TypeError(f"compile: dynamic_axes names each axis, as in {{{argument!r}: {{0: 'batch'}}}}.")
            if isinstance(argument, str):
                parameters = signature_of(function).parameters
                if argument not in parameters and all(x.kind is not x.VAR_KEYWORD for x in parameters.values()):
                    raise ValueError(
                        f"compile: dynamic_axes names {argument!r}, but the parameters are {[*parameters]}."
                    )
        self.names = {name for axes in self._given.values() for name in axes.values()}

    def of(self, call: CallArguments) -> dict[int, dict[int, str]]:
        """For each tensor by its id, the names of its axes. They apply to all the tensors in a list or a dict."""
        named: dict[int, dict[int, str]] = {}
        lengths: dict[str, int] = {}
        for tensor, axes in self._tensors(call):
            for axis, name in axes.items():
                named.setdefault(id(tensor), {})[normalize_axis(axis, tensor.ndim)] = name
                if lengths.setdefault(name, tensor.shape[axis]) != tensor.shape[axis]:
                    raise ShapeError(
                        f"The axes named {name!r} differ in length: {lengths[name]} and {tensor.shape[axis]}."
                    )
        return named

    def _tensors(self, call: CallArguments) -> Iterator[tuple[Tensor, Mapping[int, str]]]:
        args, kwargs = call.with_leaves(call.leaves)
        arguments: dict[str | int, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
        if self._given:  # A built-in function may have no signature.
            for position, parameter in enumerate(signature_of(self._function).parameters.values()):
                if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                    arguments[parameter.name] = arguments[position] = arguments.get(
                        position, kwargs.get(parameter.name)
                    )
                elif parameter.kind is parameter.VAR_POSITIONAL:
                    arguments[parameter.name] = args[position:]
        for argument, axes in self._given.items():
            flatten(arguments.get(argument), leaves := list[Any]())
            yield from ((leaf._live(), axes) for leaf in leaves if isinstance(leaf, Tensor))

    def resized(self, call: CallArguments, lengths: Mapping[str, int]) -> CallArguments:
        """The call with placeholders, which have these lengths along the axes of those names."""
        tensors = {id(tensor): tensor for tensor in call.tensors}
        for key, axes in self.of(call).items():
            spec, strides = tensors[key]._data.strided
            shape = [lengths.get(axes.get(axis, ""), length) for axis, length in enumerate(spec.shape)]
            required = tensors[key]._requires_grad
            tensors[key] = placeholder(spec.with_shape(shape), order_of(strides))
            tensors[key]._requires_grad = required
        return call.with_tensors([tensors[id(tensor)] for tensor in call.tensors])
