"""One call's arguments, sorted into tensors, scalars and other objects, and the key under which its trace is kept."""

from collections.abc import Container, Sequence
from copy import copy
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from corundum.backends import settings
from corundum.ir.dtypes import DType
from corundum.jit.assumptions import describe_specs
from corundum.jit.guards.check import Guard, Signature, describe_change
from corundum.jit.guards.tokens import attributes_of, is_number, scalar_token
from corundum.jit.pytree import TreeSpec, containers, flatten, rebuild
from corundum.modes import modes
from corundum.tensor.tensor import Tensor, from_data

_TENSOR, _ARRAY, _OBJECT = ("a tensor",), ("an array",), ("an object",)
_LEAVES = frozenset([Tensor, np.ndarray, int, float, bool])


@cache
def _positional(count: int) -> tuple[TreeSpec, tuple[Any, ...]]:
    """The tree spec and the tokens of so many tensors."""
    return flatten(((None,) * count, {}), []), (_TENSOR,) * count


class CacheKey(NamedTuple):
    signature: Signature
    treespec: TreeSpec
    tokens: tuple[Any, ...]
    strided_specs: Any
    aliasing: tuple[int, ...]
    gradients: bool
    autocast: DType | None
    settings: Any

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

    leaves: Sequence[Any]
    tensors: Sequence[Tensor]
    objects: Sequence[Any]
    arrays: Sequence[Tensor]
    """Those of `tensors` that are copies of NumPy arrays."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], whole: Container[int] = ()) -> None:
        """Lists and dicts whose ids are in `whole` are not taken apart, and count as objects."""
        self.given = args, kwargs
        for leaf in args:
            if type(leaf) is not Tensor or leaf._trace is not modes.trace:
                break
        else:
            if not kwargs:  # The usual call, which has nothing to sort.
                self.leaves = self.tensors = args
                self.objects = self.arrays = ()
                self.treespec, self._tokens = _positional(len(args))
                return
        leaves: list[Any] = []
        if not kwargs and _LEAVES.issuperset(map(type, args)):
            self.treespec, leaves = _positional(len(args))[0], [*args]
        else:
            self.treespec = flatten(self.given, leaves, whole)
        self._sort(leaves)

    def _sort(self, leaves: list[Any]) -> None:
        tensors, objects, arrays, tokens = [], [], [], []
        for position, leaf in enumerate(leaves):
            if type(leaf) is Tensor or (isinstance(leaf, Tensor) and not attributes_of(leaf)):
                tensors.append(leaf._live())
                tokens.append(_TENSOR)
            elif isinstance(leaf, np.ndarray):
                leaves[position] = tensor = from_data(leaf)
                tensors.append(tensor)
                arrays.append(tensor)
                tokens.append(_ARRAY)
            elif (token := scalar_token(leaf)) is None:
                objects.append(leaf)
                tokens.append(_OBJECT)
            else:
                tokens.append(token)
        self.leaves, self.tensors, self.objects, self.arrays = leaves, tensors, objects, arrays
        self._tokens = tuple(tokens)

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

    def general_key(self, key: tuple[Any, ...]) -> tuple[Any, ...]:
        """From the call's `key`, that of a symbolic trace, which checks the shapes and the numbers itself."""
        signature, treespec, tokens, _, *rest = key
        if len(tokens) > len(self.tensors):
            tokens = tuple([x[:1] if x[0] is float or (x[0] is int and is_number(x[1])) else x for x in tokens])
        return signature, treespec, tokens, None, *rest

    def key(self, guard: Guard) -> tuple[Any, ...]:
        """The fields of a `CacheKey`. A plain tuple finds the same traces, and is quicker to make."""
        # A tensor is known by its slot in the guard, or else by where among the arguments it first appears.
        first: dict[int, int] = {}
        aliasing: list[int] = []
        strided_specs = []
        for tensor in self.tensors:
            slot = guard.slots.get(identity := id(tensor))
            aliasing.append(first.setdefault(identity, ~len(aliasing)) if slot is None else slot)
            strided_specs.append(tensor._data.strided)
        return (
            guard.signature,
            self.treespec,
            self._tokens,
            tuple(strided_specs),
            tuple(aliasing),
            modes.gradients,
            modes.autocast,
            settings(),
        )
