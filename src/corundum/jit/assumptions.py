"""What a trace assumed of its tensors and of hidden state, and the check of that on every call.

A call has a *pool* of tensors: its arguments, those that the guard found, those that the trace met in some other way,
and those that it reached through another's `grad`. The blueprint's inputs are picked from the pool.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from corundum.ir.spec import StridedSpec
from corundum.jit.guards.check import Guard
from corundum.jit.guards.hidden import Condition
from corundum.jit.trace import CapturedArray, Expectation
from corundum.jit.views import Ancestry
from corundum.tensor.tensor import Tensor


@dataclass
class Assumptions:
    pinned: list[Tensor]
    followed: list[tuple[int, bool]]
    """For each `grad` that was read, its owner in the pool, and whether it was None."""
    written: list[int]
    ancestries: dict[int, Ancestry]
    """For those of the `written` that were views of other inputs."""
    same: list[tuple[int, int]]
    inputs: list[tuple[int, StridedSpec, bool, bool, bool]]
    """For each: its place in the pool, its layout, and whether it requires gradients, is a leaf, and is frozen.

    They are plain tuples, which unpack fastest.
    """
    expectations: list[Expectation]
    conditions: list[Condition]
    captured_arrays: list[CapturedArray]

    def __post_init__(self) -> None:
        self._has_relations = bool(self.pinned or self.followed or self.written or self.same)
        self._has_hidden_state = bool(self.expectations or self.conditions or self.captured_arrays)

    def gather(self, arguments: Sequence[Tensor], guard: Guard) -> tuple[list[Tensor], list[Any]] | str:
        """The tensors that the blueprint reads, and their storages; or the reason why it does not fit them."""
        pool = [*arguments, *guard.tensors, *self.pinned]
        if self._has_relations and (reason := self._other_relations(pool)):
            return reason
        tensors: list[Tensor] = []
        storages = []
        try:
            for place, strided, required, leaf, frozen in self.inputs:  # One pass, as they have left the caches.
                tensor = pool[place]
                data = tensor._data
                if data.strided is not strided:
                    if data.strided != strided:
                        return describe_specs("a tensor that it reads", [strided], [data.strided])
                    # The very same object needs no comparing next time.
                    self.inputs[len(tensors)] = place, data.strided, required, leaf, frozen
                if tensor._requires_grad is not required:
                    return "requires_grad changed for a tensor that it reads"
                if (tensor._edge is None) is not leaf:
                    return "a tensor that it reads has gained or lost its tape"
                if data.shared and frozen:
                    return "a tensor that it reads now shares another library's memory"
                tensors.append(tensor)
                storages.append(data)
        except AttributeError:
            return "a tensor has escaped from a trace"
        return (self._has_hidden_state and self._other_state()) or (tensors, storages)

    def _other_relations(self, pool: list[Any]) -> str | None:
        """It adds the gradients to the pool."""
        for owner, absent in self.followed:
            pool.append(grad := pool[owner]._grad)
            if (grad is None) != absent:
                return f"the grad of a {pool[owner].spec} tensor is {'no longer' if absent else 'now'} None"
        for one, other in self.same:
            if pool[one] is not pool[other]:
                return "two tensors that were the same are now different"
        tensors = [pool[each[0]] for each in self.inputs]
        if (views := [i for i in self.written if tensors[i]._origin is not None]) or self.ancestries:
            by_id = {id(tensor): position for position, tensor in enumerate(tensors)}
            if {i: found for i in views if (found := Ancestry.of(tensors[i]._origin, by_id))} != self.ancestries:
                return "a tensor that it writes is now, or is no longer, this view of another that it uses"
        if (self.pinned or self.followed) and len(set(tensors)) < len(tensors):
            return "two tensors that were different are now the same"
        return None

    def _other_state(self) -> str | None:
        for group, function, expected in self.expectations:
            if (found := function(group)) is not expected and not (type(found) is type(expected) and found == expected):
                name = getattr(function, "__name__", function)
                return f"the hyperparameter {name} changed from {expected!r} to {found!r}"
        for read, value, reason in self.conditions:
            if read() != value:
                return reason
        for reference, contents in self.captured_arrays:
            if (array := reference()) is not None and array.tobytes() != contents:
                return f"a NumPy array of the shape {array.shape} that it reads has changed"
        return None


def describe_specs(what: str, before: Sequence[StridedSpec], after: Sequence[StridedSpec]) -> str:
    old, new = next(pair for pair in zip(before, after, strict=True) if pair[0] != pair[1])
    if old.spec != new.spec:
        return f"{what} changed from {old.spec} to {new.spec}"
    return f"{what}, {new.spec}, changed its strides from {old.strides} to {new.strides}"
