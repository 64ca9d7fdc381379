"""One call's arguments, sorted into tensors, scalars and other objects, and the key under which its trace is kept."""

from collections.abc import Container, Sequence
from copy import copy
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from corundum.backends import settings
from corundum.ir.dtypes import DType
from corundum.jit.compiled_trace import describe_specs
from corundum.jit.guards.builder import attributes_of, is_number, scalar_token
from corundum.jit.guards.check import Guard, Signature, describe_change
from corundum.jit.pytree import TreeSpec, containers, flatten, rebuild
from corundum.modes import modes
from corundum.tensor.tensor import Tensor, from_data

_TENSOR, _ARRAY, _OBJECT = ("a tensor",), ("an array",), ("an object",)
_ONLY_ARRAYS = frozenset([Tensor, np.ndarray])


@cache
def _positional(count: int) -> TreeSpec:
    return flatten(((None,) * count, {}), [])


class CacheKey(NamedTuple):
    signature: Signature
    treespec: TreeSpec
    tokens: tuple[Any, ...]
    strided_specs: Any
    aliasing: tuple[int, ...]
    gradients: bool
    autocast: DType | None
    settings: Any

    def general(self) -> "CacheKey":
        """The key of a symbolic trace, which checks the shapes and the numbers itself."""
        tokens = tuple(
            [
                token[:1] if token[0] is float or (token[0] is int and is_number(token[1])) else token
                for token in self.tokens
            ]
        )
        return self._replace(tokens=tokens, strided_specs=None)

    def difference(self, earlier: "CacheKey") -> str:
        if self.treespec != earlier.treespec:
            return "the arguments differ in their number, their names or their nesting"
        for position, (old, new) in enumerate(zip(earlier.tokens, self.tokens, strict=True)):
            if old != new:
                return describe_change(f"argument {position}", old, new)
        if self.strided_specs != earlier.strided_specs:
            return describe_specs("an argument", earlier.strided_specs, self.strided_specs)
        if self.gradients != earlier.gradients:
            return f"gradients are now {'enabled' if self.gradients else 'disabled'}"
        if self.autocast != earlier.autocast:
            return f"autocast changed from {earlier.autocast} to {self.autocast}"
        if self.signature is not earlier.signature:
            return self.signature.difference(earlier.signature)
        if self.aliasing != earlier.aliasing:
            return "an argument is now, or is no longer, the same tensor as another"
        return "the back end's settings changed"


class CallArguments:
    __slots__ = ("_tokens", "arrays", "given", "leaves", "objects", "tensors", "treespec")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], whole: Container[int] = ()) -> None:
        """Lists and dicts whose ids are in `whole` are not taken apart, and count as objects."""
        self.given = args, kwargs
        self.leaves: list[Any] = [*args]
        if not kwargs and _ONLY_ARRAYS.issuperset(map(type, args)):  # The usual call, which has nothing to take apart.
            self.treespec = _positional(len(args))
        else:
            self.leaves.clear()
            self.treespec = flatten(self.given, self.leaves, whole)
        self.tensors: list[Tensor] = []
        self.objects: list[Any] = []
        self.arrays: list[Tensor] = []
        """Those of `tensors` that are copies of NumPy arrays."""
        self._tokens: list[Any] = []
        for position, leaf in enumerate(self.leaves):
            if type(leaf) is Tensor or (isinstance(leaf, Tensor) and not attributes_of(leaf)):
                self.tensors.append(leaf._live())
                self._tokens.append(_TENSOR)
            elif isinstance(leaf, np.ndarray):
                self.leaves[position] = tensor = from_data(leaf)
                self.tensors.append(tensor)
                self.arrays.append(tensor)
                self._tokens.append(_ARRAY)
            elif (token := scalar_token(leaf)) is None:
                self.objects.append(leaf)
                self._tokens.append(_OBJECT)
            else:
                self._tokens.append(token)

    def with_leaves(self, leaves: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return rebuild(self.treespec, iter(leaves))  # type: ignore[no-any-return]

    def with_tensors(self, tensors: Sequence[Tensor]) -> "CallArguments":
        """The same call with these in place of its `tensors`."""
        other, new = copy(self), {id(old): tensor for old, tensor in zip(self.tensors, tensors, strict=True)}
        other.leaves, other.tensors, other.arrays = (
            [new.get(id(x), x) for x in each] for each in (self.leaves, self.tensors, self.arrays)
        )
        return other

    def aliased_containers(self, guard: Guard) -> set[int]:
        """The ids of the lists and dicts among the arguments that the function can also reach in another way."""
        found = [id(container) for container in containers(self.given, self.treespec)]
        return {each for each in found if each in guard.numbers or found.count(each) > 1}

    def key(self, guard: Guard) -> CacheKey:
        # A tensor is known by its slot in the guard, or else by where among the arguments it first appears.
        first: dict[int, int] = {}
        aliasing: list[int] = []
        strided_specs = []
        for tensor in self.tensors:
            slot = guard.slots.get(identity := id(tensor))
            aliasing.append(first.setdefault(identity, ~len(aliasing)) if slot is None else slot)
            strided_specs.append(tensor._data.strided)
        fields = (
            guard.signature,
            self.treespec,
            tuple(self._tokens),
            tuple(strided_specs),
            tuple(aliasing),
            modes.gradients,
            modes.autocast,
            settings(),
        )
        return tuple.__new__(CacheKey, fields)  # The class's own constructor is Python, and every call comes here.
