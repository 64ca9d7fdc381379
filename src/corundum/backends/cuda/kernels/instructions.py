"""The list of steps that a group of nodes is lowered into, and the loops that any chain may need."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from corundum.backends.codegen.threads import THREADS, WARP
from corundum.backends.common.buffer_views import axes_of, ceil_divide, filled, restride
from corundum.backends.common.fused_ops import FusedOps, Operation
from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cuda.kernels.epilogue import Epilogue, Source, lanes_for
from corundum.backends.cuda.kernels.pointwise import Pointwise, Transposing
from corundum.backends.cuda.kernels.reduction import Geometry, Reducing, accumulator
from corundum.backends.cuda.runtime.launch import Call, Launch, Parallel
from corundum.compiler.plan import Buffer, BufferView, FusionGroup, Instruction, Role
from corundum.compiler.rewrite import GraphValue
from corundum.ir.dtypes import DType, Number
from corundum.ir.graph import Graph
from corundum.ir.primitive import Kind
from corundum.ir.spec import Order, Spec, StridedSpec, order_of, row_major
from corundum.primitives.elementwise.arithmetic import Cast
from corundum.primitives.reductions import Reduction
from corundum.primitives.shape.views import BroadcastTo

_LEAST_TILE = 16
"""A transposition with a shorter side is served as well by the cache."""


class Steps:
    """Fulfils the `Steps` that libraries are lowered into."""

    def __init__(self, device: str, tf32: bool) -> None:
        self.device, self.tf32, self.added = device, tf32, list[Instruction]()

    def new(self, shape: Sequence[int], dtype: DType, order: Order | None = None) -> BufferView:
        return BufferView.new(Spec(tuple(shape), dtype, self.device), order)

    def call(
        self, label: str, call: Call, reads: Sequence[BufferView], writes: Sequence[BufferView], flops: int = 0
    ) -> None:
        self.added.append(Instruction(label, tuple(reads), tuple(writes), call, flops=flops))

    def launch(
        self,
        label: str,
        kernel: Parallel,
        arguments: Mapping[str, Any],
        blocks: int,
        writes: Iterable[BufferView],
        **details: Any,
    ) -> None:
        """Every place among the arguments is read, unless it is in `writes`."""
        launch, written = Launch(kernel, arguments, blocks), tuple(writes)
        places = [place for place in launch.flat() if isinstance(place, BufferView)]
        launch = launch._replace(huge=any(place.spec.size >= 2**31 for place in places))
        reads = tuple(place for place in places if place not in written)
        written = tuple(map(_without_broadcast, written))
        self.added.append(Instruction(label, reads, written, launch, chunks=blocks, **details))

    def sweep(
        self,
        chain: FusedOps,
        order: Order,
        source: Source | None = None,
        arguments: Mapping[str, Any] | None = None,
        alarm: int | None = None,
    ) -> None:
        """Run a chain, with the axes in that order. A source's columns are the last of those."""
        reductions = [each.primitive for each in chain.operations if isinstance(each.primitive, Reduction)]
        if reductions:
            self._reduce(chain, order, reductions[0].axes, source, arguments or {})
            return
        rows, columns = (order[:-1], order[-1:]) if source else ((), order)
        formula, given = Epilogue.of(chain, rows, columns, lanes_for(chain, columns), source)
        kernel, count = Pointwise(formula, chain.shape[order[-1]] if source else None, alarm), prod(chain.shape)
        given |= {"count": count, **(arguments or {})}
        # What a source gathers may be any element, so it may not share its memory with a result.
        pointwise = frozenset(() if source or alarm is not None else chain.views)
        blocks = ceil_divide(count, THREADS * formula.lanes)
        self.launch(chain.label, kernel, given, blocks, chain.written, flops=chain.flops, pointwise=pointwise)

    def _reduce(
        self, chain: FusedOps, order: Order, axes: Sequence[int], source: Source | None, arguments: Mapping[str, Any]
    ) -> None:
        moving = [axis for axis in order if chain.shape[axis] > 1]
        reduced, kept = ([axis for axis in moving if (axis in axes) == side] for side in (True, False))
        totals = {register for register in range(_registers(chain)) if chain.reduction(register)}
        finishes_rows = any(totals.intersection(each.arguments) for each in chain.operations)
        along_rows = finishes_rows or (not source and moving[-1:] == reduced[-1:])
        rows, columns = (kept, reduced) if along_rows else (reduced, kept)
        lanes = lanes_for(chain, columns)
        results, terms = (prod(chain.shape[axis] for axis in side) for side in (kept, reduced))
        counts = (results, terms // lanes) if along_rows else (results // lanes, terms)
        geometry, final = Geometry.of(*counts, along_rows, not finishes_rows), chain
        if geometry.parts > 1:
            chain = self._parted(chain, order, geometry.parts)
        formula, given = Epilogue.of(chain, rows, columns, lanes, source)
        given |= {"results": results, "terms": terms, "tiles": geometry.tiles, "parts": geometry.parts, **arguments}
        kernel = Reducing(formula, along_rows, geometry.team, geometry.parts > 1, finishes_rows)
        self.launch(chain.label, kernel, given, geometry.tiles * geometry.parts, chain.written, flops=chain.flops)
        if geometry.parts > 1:
            self._combine(chain, final, kept, geometry.parts)

    def _parted(self, chain: FusedOps, order: Order, parts: int) -> FusedOps:
        """The same chain, which stores each reduction into the first of so many parts."""
        stores = []
        for register, place in chain.stores:
            if reduction := chain.reduction(register):
                shape = [1 if axis in reduction.axes else length for axis, length in enumerate(chain.shape)]
                place = self.new(shape, accumulator(chain.operations[register - _registers(chain)]), order)
                place.buffer.nbytes *= parts
                place = place.through(BroadcastTo(chain.shape))
            stores.append((register, place))
        return replace(chain, stores=tuple(stores))

    def _combine(self, parted: FusedOps, final: FusedOps, kept: Sequence[int], parts: int) -> None:
        """One launch for the parts of all a chain's reductions, along a new first axis."""

        def seen(place: BufferView, step: int) -> BufferView:
            return restride(place, (parts, step), *((place.shape[axis], place.strides[axis]) for axis in kept))

        results = prod(final.shape[axis] for axis in kept)
        stores = [
            (reduction, seen(partial, results), seen(place, 0))
            for (register, partial), place in zip(parted.stores, final.written, strict=True)
            if (reduction := final.reduction(register))
        ]
        operations = [Operation(type(each)((0,)), (i,), out.spec.dtype) for i, (each, _, out) in enumerate(stores)]
        loads, written = [partial for _, partial, _ in stores], enumerate((out for *_, out in stores), len(stores))
        label = f"finish {final.label.removeprefix('finish ')}"
        chain = FusedOps(loads[0].shape, (), tuple(loads), tuple(operations), tuple(written), label)
        self.sweep(chain, row_major(len(chain.shape)))

    def map(
        self,
        label: str,
        function: Callable[..., Sequence[Any]],
        inputs: Sequence[BufferView],
        outputs: Sequence[BufferView],
        *,
        alarm: bool = False,
    ) -> None:
        """One kernel that fills `outputs` with a function of operands, which is made of what a chain can hold.

        With `alarm`, the function gives one more result: where a check fails.
        """
        graph = Graph()
        specs = [place.spec._replace(device=self.device) for place in inputs]  # Some were the processor's.
        places = {graph.add_input(StridedSpec(spec, x.strides)): x for spec, x in zip(specs, inputs, strict=True)}
        results = function(*(GraphValue(graph, value) for value in places))
        dtypes = [*(place.spec.dtype for place in outputs), *[results[-1].dtype] * alarm]
        # The conversion also makes each a value of its own, though it be an input, or the same as another.
        stored = [Cast(dtype)(result).value for result, dtype in zip(results, dtypes, strict=True)]
        assert all(node.primitive.kind in (Kind.ELEMENTWISE, Kind.REDUCTION) for node in graph.nodes)
        for value in (value for node in graph.nodes for value in node.inputs):
            if value.constant is not None:
                places[value] = BufferView(
                    Buffer(value.spec.nbytes, Role.CONSTANT, constant=value.constant), value.spec, ()
                )
        places |= zip(stored, outputs, strict=False)
        shape = np.broadcast_shapes(*(place.shape for place in (*inputs, *outputs)))
        group = FusionGroup(graph.nodes, shape, None, stored=stored[: len(outputs)], views=places)
        chain = replace(FusedOps.of(group), label=label)
        order = order_of((outputs or inputs)[0].through(BroadcastTo(shape)).strides)
        self.sweep(chain, order, alarm=_registers(chain) - 1 if alarm else None)

    def copy(self, source: BufferView, destination: BufferView, label: str = "copy") -> None:
        """`source` broadcasts, and is converted."""
        if not destination.spec.size:
            return
        source, order = source.through(BroadcastTo(destination.shape)), order_of(destination.strides)
        contiguous = [place.strides.index(1) for place in (source, destination) if 1 in place.strides]
        if len(set(contiguous)) == 2 and min(source.shape[axis] for axis in contiguous) >= _LEAST_TILE:
            self._transpose(label, source, destination, *contiguous)
        else:
            self.sweep(FusedOps.storing(destination, label, source), order)

    def _transpose(self, label: str, source: BufferView, destination: BufferView, down: int, across: int) -> None:
        others = [axis for axis in order_of(destination.strides) if axis not in (down, across)]
        height, width = source.shape[down], source.shape[across]
        kernel = Transposing(
            (StridedIndex.along(source, others), source.strides[across]),
            (StridedIndex.along(destination, others), destination.strides[down]),
        )
        tiles = {"down": ceil_divide(height, WARP), "across": ceil_divide(width, WARP)}
        arguments = {"source": source, "destination": destination, "height": height, "width": width, **tiles}
        blocks = source.spec.size // (height * width) * prod(tiles.values())
        self.launch(label, kernel, arguments, blocks, [destination])

    def fill(self, destination: BufferView, number: Number) -> None:
        self.copy(filled(number, destination.spec.dtype), destination, "fill")

    def converted(self, place: BufferView, dtype: DType, order: Order | None = None) -> BufferView:
        copy = self.new(place.shape, dtype, order_of(place.strides) if order is None else order)
        self.copy(place, copy, "cast" if dtype != place.spec.dtype else "copy")
        return copy


def _without_broadcast(place: BufferView) -> BufferView:
    """A reduction's result in its own shape, and not in its chain's."""
    return restride(place, *((length if step else 1, step) for length, step in axes_of(place)))


def _registers(chain: FusedOps) -> int:
    return len(chain.seeds) + len(chain.loads) + len(chain.operations)
