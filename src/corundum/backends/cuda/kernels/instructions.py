"""The list of instructions that a fusion group is lowered into, and the lowering of fused operations."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from corundum.backends.common.buffer_views import axes_of, ceil_divide, filled, restride
from corundum.backends.common.fused_ops import FusedOps, Operation
from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cuda.kernels.epilogue import Epilogue, Producer, lanes_for
from corundum.backends.cuda.kernels.pointwise import Pointwise, Transposition
from corundum.backends.cuda.kernels.reduction import Geometry, ReductionKernel, accumulator
from corundum.backends.cuda.runtime.device import Device
from corundum.backends.cuda.runtime.launch import Launch, LibraryCall, ThreadKernel
from corundum.backends.cuda.runtime.modules import is_supported
from corundum.backends.dsl.threads import THREADS, WARP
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


class InstructionList:
    """Implements the protocol that library calls are lowered into."""

    def __init__(self, gpu: Device, tf32: bool) -> None:
        self._gpu, self.device, self.tf32, self.added = gpu, gpu.label, tf32, list[Instruction]()

    def new(self, shape: Sequence[int], dtype: DType, order: Order | None = None) -> BufferView:
        return BufferView.new(Spec(tuple(shape), dtype, self.device), order)

    def can_call(self, call: LibraryCall) -> bool:
        return is_supported(self._gpu, call)

    def call(
        self, label: str, call: LibraryCall, reads: Sequence[BufferView], writes: Sequence[BufferView], flops: int = 0
    ) -> None:
        self.added.append(Instruction(label, tuple(reads), tuple(writes), call, flops=flops))

    def launch(
        self,
        label: str,
        kernel: ThreadKernel,
        arguments: Mapping[str, Any],
        blocks: int,
        writes: Iterable[BufferView],
        **details: Any,
    ) -> None:
        """Every view among the arguments is read, unless it is in `writes`."""
        launch, written = Launch(kernel, arguments, blocks), tuple(writes)
        views = [view for view in launch.flat() if isinstance(view, BufferView)]
        launch = launch._replace(huge=any(view.spec.size >= 2**31 for view in views))
        reads = tuple(view for view in views if view not in written)
        written = tuple(map(_without_broadcast, written))
        self.added.append(Instruction(label, reads, written, launch, chunks=blocks, **details))

    def elementwise(
        self,
        fused: FusedOps,
        order: Order,
        producer: Producer | None = None,
        arguments: Mapping[str, Any] | None = None,
        failure_register: int | None = None,
    ) -> None:
        """Lower `fused`, with the axes in that order. A producer's columns are the last of those."""
        reductions = [each.primitive for each in fused.operations if isinstance(each.primitive, Reduction)]
        if reductions:
            self._reduce(fused, order, reductions[0].axes, producer, arguments or {})
            return
        rows, columns = (order[:-1], order[-1:]) if producer else ((), order)
        epilogue, bound = Epilogue.of(fused, rows, columns, lanes_for(fused, columns), producer)
        kernel, count = (
            Pointwise(epilogue, fused.shape[order[-1]] if producer else None, failure_register),
            prod(fused.shape),
        )
        bound |= {"count": count, **(arguments or {})}
        # A producer may gather any element, so its input may not share memory with a result.
        pointwise = frozenset(() if producer or failure_register is not None else fused.views)
        blocks = ceil_divide(count, THREADS * epilogue.lanes)
        self.launch(fused.label, kernel, bound, blocks, fused.written, flops=fused.flops, pointwise=pointwise)

    def _reduce(
        self,
        fused: FusedOps,
        order: Order,
        axes: Sequence[int],
        producer: Producer | None,
        arguments: Mapping[str, Any],
    ) -> None:
        moving = [axis for axis in order if fused.shape[axis] > 1]
        reduced, kept = ([axis for axis in moving if (axis in axes) == side] for side in (True, False))
        totals = {register for register in range(_registers(fused)) if fused.reduction(register)}
        finishes_rows = any(totals.intersection(each.arguments) for each in fused.operations)
        along_rows = finishes_rows or (not producer and moving[-1:] == reduced[-1:])
        rows, columns = (kept, reduced) if along_rows else (reduced, kept)
        lanes = lanes_for(fused, columns)
        results, terms = (prod(fused.shape[axis] for axis in side) for side in (kept, reduced))
        counts = (results, terms // lanes) if along_rows else (results // lanes, terms)
        geometry, final = Geometry.of(*counts, along_rows, not finishes_rows), fused
        if geometry.splits > 1:
            fused = self._with_partials(fused, order, geometry.splits)
        epilogue, bound = Epilogue.of(fused, rows, columns, lanes, producer)
        bound |= {"results": results, "terms": terms, "tiles": geometry.tiles, "splits": geometry.splits, **arguments}
        kernel = ReductionKernel(
            epilogue, along_rows, geometry.team, geometry.depth, geometry.splits > 1, finishes_rows
        )
        self.launch(fused.label, kernel, bound, geometry.tiles * geometry.splits, fused.written, flops=fused.flops)
        if geometry.splits > 1:
            self._combine(fused, final, kept, geometry.splits)

    def _with_partials(self, fused: FusedOps, order: Order, splits: int) -> FusedOps:
        """The same operations, with each reduction stored into the first of `splits` partial results."""
        stores = []
        for register, view in fused.stores:
            if reduction := fused.reduction(register):
                shape = [1 if axis in reduction.axes else length for axis, length in enumerate(fused.shape)]
                view = self.new(
                    shape, accumulator(reduction, fused.operations[register - _registers(fused)].dtype), order
                )
                view.buffer.nbytes *= splits
                view = view.through(BroadcastTo(fused.shape))
            stores.append((register, view))
        return replace(fused, stores=tuple(stores))

    def _combine(self, with_partials: FusedOps, final: FusedOps, kept: Sequence[int], splits: int) -> None:
        """One launch that combines the partial results of all the reductions, along a new first axis."""

        def seen(view: BufferView, step: int) -> BufferView:
            return restride(view, (splits, step), *((view.shape[axis], view.strides[axis]) for axis in kept))

        results = prod(final.shape[axis] for axis in kept)
        stores = [
            (reduction, seen(partial, results), seen(view, 0))
            for (register, partial), view in zip(with_partials.stores, final.written, strict=True)
            if (reduction := final.reduction(register))
        ]
        operations = [Operation(type(each)((0,)), (i,), out.spec.dtype) for i, (each, _, out) in enumerate(stores)]
        loads, written = [partial for _, partial, _ in stores], enumerate((out for *_, out in stores), len(stores))
        label = f"finish {final.label.removeprefix('finish ')}"
        fused = FusedOps(loads[0].shape, (), tuple(loads), tuple(operations), tuple(written), label)
        self.elementwise(fused, row_major(len(fused.shape)))

    def map(
        self,
        label: str,
        function: Callable[..., Sequence[Any]],
        inputs: Sequence[BufferView],
        outputs: Sequence[BufferView],
        *,
        asserts: bool = False,
    ) -> None:
        """One kernel that fills `outputs` with a function made of elementwise operations and reductions.

        With `asserts`, the function gives one more result: where a check fails.
        """
        graph = Graph()
        specs = [view.spec._replace(device=self.device) for view in inputs]  # Some were on the CPU.
        views = {graph.add_input(StridedSpec(spec, x.strides)): x for spec, x in zip(specs, inputs, strict=True)}
        results = function(*(GraphValue(graph, value) for value in views))
        dtypes = [*(view.spec.dtype for view in outputs), *[results[-1].dtype] * asserts]
        # The conversion also makes each a value of its own, though it be an input, or the same as another.
        stored = [Cast(dtype)(result).value for result, dtype in zip(results, dtypes, strict=True)]
        assert all(node.primitive.kind in (Kind.ELEMENTWISE, Kind.REDUCTION) for node in graph.nodes)
        for value in (value for node in graph.nodes for value in node.inputs):
            if value.constant is not None:
                views[value] = BufferView(
                    Buffer(value.spec.nbytes, Role.CONSTANT, constant=value.constant), value.spec, ()
                )
        views |= zip(stored, outputs, strict=False)
        shape = np.broadcast_shapes(*(view.shape for view in (*inputs, *outputs)))
        group = FusionGroup(graph.nodes, shape, None, stored=stored[: len(outputs)], views=views)
        fused = replace(FusedOps.of(group), label=label)
        order = order_of((outputs or inputs)[0].through(BroadcastTo(shape)).strides)
        self.elementwise(fused, order, failure_register=_registers(fused) - 1 if asserts else None)

    def copy(self, source: BufferView, destination: BufferView, label: str = "copy") -> None:
        """`source` broadcasts, and is converted."""
        if not destination.spec.size:
            return
        source, order = source.through(BroadcastTo(destination.shape)), order_of(destination.strides)
        contiguous = [view.strides.index(1) for view in (source, destination) if 1 in view.strides]
        if len(set(contiguous)) == 2 and min(source.shape[axis] for axis in contiguous) >= _LEAST_TILE:
            self._transpose(label, source, destination, *contiguous)
        else:
            self.elementwise(FusedOps.storing(destination, label, source), order)

    def _transpose(self, label: str, source: BufferView, destination: BufferView, down: int, across: int) -> None:
        others = [axis for axis in order_of(destination.strides) if axis not in (down, across)]
        height, width = source.shape[down], source.shape[across]
        kernel = Transposition(
            (StridedIndex.along(source, others), source.strides[across]),
            (StridedIndex.along(destination, others), destination.strides[down]),
        )
        tiles = {"down": ceil_divide(height, WARP), "across": ceil_divide(width, WARP)}
        arguments = {"source": source, "destination": destination, "height": height, "width": width, **tiles}
        blocks = source.spec.size // (height * width) * prod(tiles.values())
        self.launch(label, kernel, arguments, blocks, [destination])

    def fill(self, destination: BufferView, number: Number) -> None:
        self.copy(filled(number, destination.spec.dtype), destination, "fill")

    def converted(self, view: BufferView, dtype: DType, order: Order | None = None) -> BufferView:
        copy = self.new(view.shape, dtype, order_of(view.strides) if order is None else order)
        self.copy(view, copy, "cast" if dtype != view.spec.dtype else "copy")
        return copy


def _without_broadcast(view: BufferView) -> BufferView:
    """A reduction's result in its own shape, without the axes that it was broadcast along."""
    return restride(view, *((length if step else 1, step) for length, step in axes_of(view)))


def _registers(fused: FusedOps) -> int:
    return len(fused.accumulators) + len(fused.loads) + len(fused.operations)
