"""Which sizes and Python numbers of a call are symbolic in its trace, and where a later call has their values."""

import builtins
import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from corundum.ir.spec import StridedSpec, order_of
from corundum.ir.symbolic import Scope, Symbolic, example_of, fixed, is_symbolic
from corundum.ir.symbolic.evaluation import symbols_of
from corundum.ir.symbolic.numbers import LARGEST
from corundum.jit.guards.check import Guard
from corundum.jit.guards.findings import Variable
from corundum.source_location import user_location
from corundum.tensor.tensor import Tensor

Observed: TypeAlias = dict[Hashable, Any]
"""The lengths of the axes that one trace saw, and the Python numbers among its arguments, by their places."""


class Kind(Enum):
    LENGTH = auto()
    STRIDE = auto()
    ARGUMENT = auto()  # A Python number among the call's leaves.
    VARIABLE = auto()  # One that the function reaches, among the guard's `variables`.


class Reader(NamedTuple):
    """Where a call has a symbol's value. A tensor's `position` is in the pool of its arguments and its guard."""

    kind: Kind
    position: Any
    axis: int = 0


class Symbols:
    """Those of one trace. A length or a number is symbolic if it differs from what an `earlier` trace saw.

    `named` gives the symbolic axes instead, for each tensor by its id. Lengths of 0 and 1 never are, as layouts and
    broadcasting depend on them. If `plain`, nothing is.
    """

    def __init__(
        self,
        arguments: Sequence[Tensor] = (),
        captured: Mapping[int, int] = MappingProxyType({}),
        earlier: Sequence[Observed] = (),
        named: Mapping[int, Mapping[int, str]] | None = None,
        *,
        plain: bool = False,
    ) -> None:
        self.scope = Scope(user_location)
        self.observed: Observed = {}
        self.in_use = False
        """Whether there is a symbol that an ordinary trace's key would not cover."""
        self.may_vary = bool(earlier or named)
        self._places, self._earlier, self._named, self._plain = _positions(arguments, captured), earlier, named, plain
        self._readers: list[Reader] = []
        """One for each symbol. So far, a tensor's position is its id, and a variable's is its place."""
        self._lengths: dict[Hashable, Any] = {}
        self._sizes: set[int] = set()

    def _history(self, place: Hashable, value: Any) -> tuple[Any, ...]:
        self.observed[place] = value
        return (*(each.get(place, value) for each in self._earlier), value)

    def _symbol(self, reader: Reader, name: str, value: Any, limits: tuple[int, int] | None = None) -> Any:
        self._readers.append(reader)
        return self.scope.symbol(name, value, limits)

    def _number(self, reader: Reader, name: str, value: Any, *, varies: bool) -> Any:
        """Each number has a symbol, so that its value is guarded if it is not to vary."""
        if varies:
            self.in_use = True
            return self._symbol(reader, name, value)
        self._readers.append(reader)
        self.scope.constant(name, value)
        return value

    def argument(self, position: int, value: Any) -> Any:
        history = self._history(reader := Reader(Kind.ARGUMENT, position), repr(value))
        return self._number(reader, f"argument {position}", value, varies=len(set(history)) > 1)

    def variable(self, variable: Variable) -> Any:
        return self._number(
            Reader(Kind.VARIABLE, variable.place), variable.path, variable.read(), varies=not self._plain
        )

    def readers_for(self, arguments: Sequence[Tensor], guard: Guard) -> list[Reader]:
        """One for each symbol, given the guard that the trace ends with. That may have found more variables."""
        known = {reader.position for reader in self._readers if reader.kind is Kind.VARIABLE}
        for variable in guard.variables:
            if variable.place not in known:
                fixed(self.variable(variable))
        variables = {variable.place: position for position, variable in enumerate(guard.variables)}
        tensors = _positions(arguments, guard.slots)
        tables: dict[Kind, Mapping[Any, int]] = {Kind.LENGTH: tensors, Kind.STRIDE: tensors, Kind.VARIABLE: variables}
        return [x._replace(position=tables[x.kind][x.position]) if x.kind in tables else x for x in self._readers]

    def strided(self, tensor: Tensor) -> StridedSpec:
        spec, strides = tensor._data.strided
        if (place := self._places.get(id(tensor))) is None or (self._named is None and tensor._is_parameter):
            return StridedSpec(spec, strides)
        shape = [self._length(tensor, (place, spec.ndim, spec.dtype, axis), axis) for axis in range(spec.ndim)]
        symbolic, inner = list(strides), 1
        for axis in reversed([axis for axis in order_of(strides) if strides[axis]]):
            if example_of(inner) == abs(strides[axis]):
                symbolic[axis] = inner if strides[axis] > 0 else -inner
            elif is_symbolic(inner):  # A view with gaps, such as `tokens[:, :-1]`.
                name = f"tensor{place}.strides[{axis}]"
                symbolic[axis] = self._symbol(Reader(Kind.STRIDE, id(tensor), axis), name, strides[axis])
            inner = abs(symbolic[axis]) * shape[axis]
        return StridedSpec(spec.with_shape(shape), tuple(symbolic))

    def _length(self, tensor: Tensor, place: Hashable, axis: int) -> Any:
        """Axes share a symbol if they have the same name, or have always been equally long."""
        length = tensor._data.spec.shape[axis]
        if self._named is None:
            name, key = f"tensor{self._places[id(tensor)]}.shape[{axis}]", self._history(place, length)
            varies = len(set(key)) > 1
        else:
            name = self._named.get(id(tensor), {}).get(axis, "")
            key, varies = (name, length), bool(name)
        if not varies or length < 2 or not tensor._data.spec.size:
            return length
        return self.size(key, name, length, Reader(Kind.LENGTH, id(tensor), axis))

    def size(self, key: Hashable, name: str, length: int, reader: Reader | None = None) -> Any:
        """The symbol for the lengths that have this key."""
        if key not in self._lengths:
            reader, self.in_use = reader or Reader(Kind.LENGTH, None), True
            self._lengths[key] = self._symbol(reader, name, length, (2, LARGEST))
            self._sizes.add(self._lengths[key].number)
        return self._lengths[key]

    def is_size(self, number: Symbolic) -> bool:
        """Whether this is an integer that follows from lengths alone."""
        return isinstance(number, int) and symbols_of([number]) <= self._sizes


def _positions(arguments: Sequence[Tensor], captured: Mapping[int, int]) -> dict[int, int]:
    """By their ids, where tensors are in a call's pool."""
    own = {id(tensor): position for position, tensor in reversed(list(enumerate(arguments)))}
    return {key: len(arguments) + slot for key, slot in captured.items()} | own


_builtin_len, _patching, _patches = len, threading.Lock(), 0


def _len(item: Any, /) -> int:
    return Tensor.__len__(item) if issubclass(type(item), Tensor) else _builtin_len(item)


@contextmanager
def symbolic_len() -> Iterator[None]:
    """Python's `len` turns what `__len__` gives into an int, which would fix the batch of `x.reshape(len(x), -1)`.

    So it is replaced for the time being, by one that differs in nothing else.
    """
    global _patches
    with _patching:
        _patches, builtins.len = _patches + 1, _len
    try:
        yield
    finally:
        with _patching:
            _patches -= 1
            builtins.len = _len if _patches else _builtin_len
