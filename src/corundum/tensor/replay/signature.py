"""All that a pure function's primitives depend on: its tensors' specs, its other arguments, and the modes."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from corundum.ir.primitive import Primitive
from corundum.ir.spec import Spec
from corundum.modes import modes
from corundum.tensor.replay.source import NotReplayableError, Source
from corundum.tensor.tensor import Tensor

_SINGLETONS = frozenset([type(None), type(...), bool, type])
_BY_VALUE = frozenset([int, float, str])
_MOST_ITEMS = 32


class Signature:
    """Its `guard` holds for just the calls that have this signature. With `knows_first`, it trusts the `first_spec`.

    The guard leaves the tensor at each position of `tensors` in `t0`, `t1`, ..., and its storage in `s0`, `s1`, ...
    """

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any], *, knows_first: bool) -> None:
        self.source, self.tensors = Source(), list[Tensor]()
        self._conditions = [f"len(args) == {len(args)}", f"len(kwargs) == {len(kwargs)}" if kwargs else "not kwargs"]
        for position, argument in enumerate(args):
            self._describe(argument, f"args[{position}]")
        for name, argument in kwargs.items():
            self._conditions.append(f"{(key := self.source.constant(name))} in kwargs")
            self._describe(argument, f"kwargs[{key}]")
        for number, tensor in enumerate(self.tensors):
            self._conditions += [
                f"{'' if tensor._requires_grad else 'not '}t{number}._requires_grad",
                f"t{number}._trace is None and not (s{number} := t{number}._data).shared",
            ]
            if number or not knows_first:
                self._conditions.append(f"s{number}.spec == {self.source.constant(tensor._data.spec)}")
        if any(tensor._requires_grad for tensor in self.tensors):
            self._conditions.append("modes['gradients']" if modes.gradients else "not modes['gradients']")
        autocast = self.source.constant(modes.autocast)
        self._conditions.append(f"modes['autocast'] is {autocast} and not modes['detects_nans']")
        self.guard = " and ".join(self._conditions)
        self.key: Hashable = self.guard, *self.source.constants
        self.source.lines.append(f"modes = {self.source.constant(modes)}.__dict__")  # Quicker than its attributes.

    def _describe(self, argument: Any, place: str) -> None:
        kind, constant, require = type(argument), self.source.constant, self._conditions.append
        if kind in _SINGLETONS or isinstance(argument, Primitive):
            require(f"{place} is {constant(argument)}")
        elif kind in _BY_VALUE or isinstance(argument, np.dtype):
            require(f"type(x := {place}) is {constant(kind)} and x == {constant(argument)}")
            if kind is float and argument == 0:  # The two zeros are equal, but not as divisors.
                require(f"repr(x) == {constant(repr(argument))}")
        elif kind is slice:
            require(f"type({(whole := f'x{len(self._conditions)}')} := {place}) is slice")
            for end in ("start", "stop", "step"):
                self._describe(getattr(argument, end), f"{whole}.{end}")
        elif kind in (tuple, list) and len(argument) <= _MOST_ITEMS:
            whole = f"x{len(self._conditions)}"
            require(f"type({whole} := {place}) is {kind.__name__} and len({whole}) == {len(argument)}")
            for position, item in enumerate(argument):
                self._describe(item, f"{whole}[{position}]")
        elif _is_plain_tensor(argument):
            require(f"type(t{len(self.tensors)} := {place}) is {constant(kind)}")
            self.tensors.append(argument)
        else:
            raise NotReplayableError


def first_spec(args: Sequence[Any]) -> Spec | None:
    """That of the first argument, or of its first item, if that is a tensor."""
    first = args[0] if args else None
    first = first[0] if type(first) in (list, tuple) and first else first
    return first._data.spec if isinstance(first, Tensor) else None


def _is_plain_tensor(x: Any) -> bool:
    """A user's subclass may have methods of its own, and another library may change the memory that it shares."""
    ours = isinstance(x, Tensor) and type(x).__module__.startswith("corundum.")
    return ours and x._trace is None and x._data.spec.device == "cpu" and not x._data.shared


def substituted(argument: Any, stand_in: Callable[[Tensor], Tensor]) -> Any:
    """`argument` with another tensor for each of its own, which are met in the order of `Signature.tensors`."""
    if type(argument) in (tuple, list):
        return type(argument)(substituted(item, stand_in) for item in argument)
    if type(argument) is slice:
        return slice(*substituted((argument.start, argument.stop, argument.step), stand_in))
    return stand_in(argument) if isinstance(argument, Tensor) else argument
