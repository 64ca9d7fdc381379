"""A fusion group's operations, with the views that they read and write, before a kernel has chosen its loops."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import prod
from typing import Any, NamedTuple, Self

from corundum.backends.dsl.value import Register
from corundum.compiler.plan import Buffer, BufferView, FusionGroup
from corundum.ir.dtypes import DType, compute_dtype, float32
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Shape, dense_strides
from corundum.primitives.elementwise.arithmetic import Cast, Iota, Multiply
from corundum.primitives.reductions import Reduction
from corundum.primitives.shape.views import BroadcastTo, View

COUNTER = Buffer(0)
"""Stands for memory in which each element is its own offset."""


class Operation(NamedTuple):
    primitive: Primitive
    arguments: tuple[int, ...]
    dtype: DType

    def apply(self, registers: Sequence[Any]) -> Register:
        result: Register = self.primitive.formula(*(registers[argument] for argument in self.arguments))
        return result.astype(self.dtype)  # Rounds half precision, as a store between two kernels would.


@dataclass(frozen=True)
class FusedOps:
    """Straight-line code over numbered registers. Every view is broadcast to `shape`.

    The first registers are the `accumulators`, which are the results of the group's main operation, such as a GEMM. The
    loads follow, and then the operations.
    """

    shape: Shape
    accumulators: tuple[DType, ...]
    loads: tuple[BufferView, ...]
    operations: tuple[Operation, ...]
    stores: tuple[tuple[int, BufferView], ...]
    label: str
    flops: int = 0

    @classmethod
    def of(cls, group: FusionGroup) -> Self:
        accumulators = group.main_op.outputs if group.main_op else ()
        nodes = [node for node in group.nodes if node is not group.main_op]
        made = {*accumulators, *(node.outputs[0] for node in nodes)}
        loads: dict[Any, BufferView] = {}
        for node in nodes:
            loads |= {value: group.views[value] for value in node.inputs if value not in made}
            if isinstance(node.primitive, Iota):
                loads[node] = BufferView(
                    COUNTER, node.outputs[0].spec, dense_strides(node.primitive.shape), node.primitive.start
                )
        registers = {key: number for number, key in enumerate((*accumulators, *loads, *(n.outputs[0] for n in nodes)))}
        operations = [
            Operation(
                _without_shapes(node.primitive), tuple(registers[x] for x in node.inputs or [node]), out.spec.dtype
            )
            for node in nodes
            for out in node.outputs
        ]
        spread = BroadcastTo(group.shape)
        # The main operation's results keep their shapes, which may differ from each other.
        stored = {x: group.views[x] if x in accumulators else group.views[x].through(spread) for x in group.stored}
        names = [(name, len(list(run))) for name, run in groupby(node.primitive.name for node in nodes)]
        names[:0] = [(group.main_op.primitive.name, 1)] if group.main_op else []
        return cls(
            group.shape,
            tuple(accumulator.spec.dtype for accumulator in accumulators),
            tuple(view.through(spread) for view in loads.values()),
            tuple(operations),
            tuple((registers[value], view) for value, view in stored.items()),
            " + ".join(name if times == 1 else f"{name} x{times}" for name, times in names),
            sum(node.flops for node in group.nodes),
        )

    @classmethod
    def storing(cls, destination: BufferView, label: str, source: BufferView | None = None, flops: int = 0) -> Self:
        """One conversion of `source`, or else of the main operation's result, into `destination`."""
        dtype, loads = destination.spec.dtype, (source.through(BroadcastTo(destination.shape)),) if source else ()
        convert = (Operation(Cast(dtype), (0,), dtype),)
        return cls(destination.shape, () if source else (dtype,), loads, convert, ((1, destination),), label, flops)

    @property
    def views(self) -> list[BufferView]:
        return [*self.loads, *self.written]

    @property
    def written(self) -> list[BufferView]:
        return [view for _, view in self.stores]

    def reduction(self, register: int) -> Reduction | None:
        number = register - len(self.accumulators) - len(self.loads)
        primitive = self.operations[number].primitive if number >= 0 else None
        return primitive if isinstance(primitive, Reduction) else None

    def through(self, primitive: View) -> Self:
        """The same operations on a part of their shape."""
        stores = tuple((register, view.through(primitive)) for register, view in self.stores)
        shape = stores[0][1].shape
        loads, flops = (
            tuple(view.through(primitive) for view in self.loads),
            self.flops * prod(shape) // prod(self.shape),
        )
        return replace(self, shape=shape, loads=loads, stores=stores, flops=flops)

    def scaled(self, factors: BufferView) -> Self:
        """The same operations, after the one accumulator has been multiplied by `factors`."""
        loaded, (dtype,) = len(self.loads) + 1, self.accumulators

        def moved(register: int) -> int:
            return loaded + 2 if register == 0 else register if register < loaded else register + 3

        later = (each._replace(arguments=tuple(map(moved, each.arguments))) for each in self.operations)
        return replace(
            self,
            accumulators=(wide := compute_dtype(dtype),),
            loads=(*self.loads, factors.through(BroadcastTo(self.shape))),
            operations=(Operation(Cast(wide), (loaded,), wide), Operation(Multiply(), (0, loaded + 1), dtype), *later),
            stores=tuple((moved(register), view) for register, view in self.stores),
        )

    def with_float_accumulator(self) -> Self:
        """For a kernel that has its int32 results as float32. If they are only converted to that, they stay so."""
        readers = [each for each in self.operations if 0 in each.arguments]
        kept = all(each.primitive == Cast(float32) for each in readers) and all(register for register, _ in self.stores)
        return replace(self, accumulators=(float32,)) if kept else self

    def with_loaded_accumulator(self, view: BufferView) -> Self:
        """The same operations, with the accumulator loaded from memory."""
        return replace(self, accumulators=(), loads=(view.through(BroadcastTo(self.shape)), *self.loads))


def _without_shapes(primitive: Any) -> Any:
    """An equivalent primitive that does not name the batch size, which would make its code depend on it."""
    return Iota(()) if isinstance(primitive, Iota) else primitive
