"""How a segment's results, and its writes to its arguments, reach PyTorch with the strides and aliases of eager code.

corundum computes dense tensors that share nothing. A result that has gaps, or shares memory with an argument or with
another result, is a view that PyTorch takes of its base. One position of an axis is instead computed alone, and copied
apart, as the rest of its base may be much work.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from corundum.pytorch.aliasing import Base, GraphBuilder
from corundum.pytorch.graph import map_leaves
from corundum.pytorch.shapes import order_in_memory, strides_in
from corundum.pytorch.sizes import hint
from corundum.pytorch.tensors import handed_over
from corundum.tensor import Tensor


class _Result(NamedTuple):
    """It is found among the `arguments`, the computed `tensors` or the `numbers`."""

    table: int
    position: int
    view: int | None = None
    """Where the numbers have its shape, strides and offset, and the strides of its base."""
    requires_grad: bool = False
    strides: int | None = None
    """Where the numbers have the strides that it is copied to."""


_ARGUMENTS, _TENSORS, _NUMBERS = range(3)


def _is_dense(tensor: torch.Tensor) -> bool:
    shape, strides = map_leaves(hint, [tensor.shape, tensor.stride()])
    dense = strides_in(order_in_memory(tensor), shape)
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True))


def _is_always_dense(view: torch.Tensor) -> bool:
    """A slice may be the whole of its axis in the example, and leave gaps at another size."""
    dense = strides_in(order_in_memory(view), view.shape)
    axes = zip(view.shape, view.stride(), dense, strict=True)
    return all(statically_known_true(n == 1) or statically_known_true(a == b) for n, a, b in axes)


def _with_strides(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    if all(n < 2 or a == b for n, a, b in zip(tensor.shape, tensor.stride(), strides, strict=True)):
        return tensor
    spread = tensor.new_empty_strided(tensor.shape, strides)
    spread.untyped_storage().fill_(0)  # `torch.save` writes the gaps too.
    return spread.copy_(tensor)


class Results:
    """`values` are fake tensors and numbers, and `required` says which of them require gradients."""

    def __init__(self, builder: GraphBuilder, values: Sequence[Any], required: Sequence[bool]) -> None:
        self._builder, self._refs, self._numbers = builder, list[Any](), list[Any]()
        self.source = next((node.source for node in builder.nodes if node.source), "")
        self.orders: list[tuple[int, ...]] = []
        self.required: list[bool] = []
        self._strides: list[int] = []
        """These three are for each computed tensor. The last says where the numbers have a result's strides."""
        self._bases: dict[Base, int] = {}
        tensors = {id(x): x for x in values if isinstance(x, torch.Tensor)}
        shared = Counter(builder.alias_of(x).base for x in tensors.values())
        found = {id(x): self._result(x, on, shared) for x, on in zip(values, required, strict=True)}
        self._results = [found[id(x)] for x in values]
        self.writes = {
            position: self._computed(base.tensor, base.ref, base.taped and base.tensor.is_floating_point())
            for position, base in builder.written_inputs().items()
        }
        """For each argument that is written, which of the computed tensors is its new value. These come last."""
        del self._strides[len(self._refs) - len(self.writes) :]
        self.graph = builder.graph([self._refs, self._numbers])
        del self._builder, self._bases

    def _number(self, value: Any) -> int:
        self._numbers.append(self._builder.argument(value))
        return len(self._numbers) - 1

    def _computed(self, like: torch.Tensor, ref: Any, required: bool) -> int:
        order = order_in_memory(like)
        self._refs.append(ref)
        self.orders.append(order)
        self.required.append(required)
        self._strides.append(self._number(like.stride() if _is_dense(like) else strides_in(order, like.shape)))
        return len(self._refs) - 1

    def _result(self, x: Any, required: bool, shared: Counter[Base]) -> _Result:
        if not isinstance(x, torch.Tensor):
            return _Result(_NUMBERS, self._number(x))
        alias = self._builder.alias_of(x)
        base, whole = alias.base, alias.base.tensor
        private = base.input is None and shared[base] == 1
        alone = private and _is_dense(x) and (alias.is_whole or _is_always_dense(x))
        apart = x.dtype != whole.dtype or any(step.history for step in alias.steps)
        if alone or apart or (base.input is None and not _is_dense(whole)):
            return _Result(_TENSORS, self._computed(x, self._builder.argument(x), required))
        if private and {step.node.operator for step in alias.steps} - {"slice.Tensor"} == {"select.int"}:
            position = self._computed(x, self._builder.argument(x), required)
            return _Result(_TENSORS, position, None, required, self._number(x.stride()))
        offset = x.storage_offset() - whole.storage_offset()
        view = self._number([x.shape, x.stride(), offset, whole.stride()]) if alias.steps else None
        if base.input is not None:
            return _Result(_ARGUMENTS, base.input, view, required)
        if base not in self._bases:
            self._bases[base] = self._computed(whole, base.ref, required)
        self.required[self._bases[base]] |= required
        return _Result(_TENSORS, self._bases[base], view, required)

    def taped(self, outputs: Sequence[Tensor]) -> list[bool]:
        """Which of the computed tensors carry gradients. Dynamo does not say so of what is written to an argument."""
        writes = set(self.writes.values())
        return [on and (i not in writes or outputs[i].requires_grad) for i, on in enumerate(self.required)]

    def places(self) -> dict[int, int]:
        """For each computed tensor that is itself a result, where that is among the results."""
        return {x.position: i for i, x in enumerate(self._results) if x.table == _TENSORS and x.view is None}

    def handed_over(self, outputs: Sequence[Tensor], numbers: Sequence[Any], taken: set[int]) -> list[torch.Tensor]:
        strides = [numbers[position] for position in self._strides]
        return [handed_over(x, taken, each) for x, each in zip_longest(outputs, strides)]

    def assemble(self, args: Sequence[Any], tensors: Sequence[torch.Tensor], numbers: Sequence[Any]) -> list[Any]:
        """Make the writes, and give the results."""
        for position, new in self.writes.items():
            if tensors[new].data_ptr() == args[position].data_ptr():  # The blueprint has updated it in place.
                torch.autograd.graph.increment_version(args[position])
            else:
                with torch.set_grad_enabled(tensors[new].requires_grad):
                    args[position].copy_(tensors[new])
        tables, results = (args, tensors, numbers), []
        for table, position, view, required, apart in self._results:
            result = tables[table][position]
            if apart is not None:
                with torch.set_grad_enabled(required):
                    result = _with_strides(result, numbers[apart])
            if view is not None:
                shape, strides, offset, expected = numbers[view]
                with torch.set_grad_enabled(required):
                    # What PyTorch has computed between two segments may not be laid out as Dynamo foresaw.
                    base = _with_strides(result if required else result.detach(), expected)
                    result = base.as_strided(shape, strides, base.storage_offset() + offset)
            results.append(result)
        return results
