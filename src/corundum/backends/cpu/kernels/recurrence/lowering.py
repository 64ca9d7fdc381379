"""Lowering a recurrence: its instructions, and how its work is cut into chunks."""

from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from corundum.backends.common.buffer_views import ceil_divide, restride, round_up
from corundum.backends.cpu.kernels import indexing
from corundum.backends.cpu.kernels.fusion.elementwise import copy
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.microkernel import PANEL_ROW_BYTES, Microkernel
from corundum.backends.cpu.kernels.instructions import CHUNK_FLOPS, CHUNKS, InstructionList, chunks_for, cut
from corundum.backends.cpu.kernels.recurrence.backward import RecurrenceBackward
from corundum.backends.cpu.kernels.recurrence.forward import RecurrenceForward
from corundum.backends.cpu.kernels.recurrence.loop import TimeLoop
from corundum.backends.dsl.target import CACHE_LINE, Target
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype
from corundum.ir.spec import Spec, StridedSpec, row_major
from corundum.ir.symbolic import fixed, upper_bound
from corundum.primitives.nn.recurrence import CheckLengths, Extras, Recurrence, RecurrenceBase, RecurrenceGradient
from corundum.primitives.shape.indexing import CheckIndices

L = TypeVar("L", bound=TimeLoop)

_IN_FLIGHT = 8  # Two FMAs start in each cycle, and each takes four.
_SMALL_BYTES = 128 << 10  # One core gets through such weights in less time than a barrier takes.
_CACHED_BYTES = 1 << 20
_ENOUGH_CHUNKS = 8  # With cached weights, more threads would lose at the barrier what they gain.
_ROUND_FLOPS = 300_000  # The least for a chunk of one round, whose threads are spinning and have their weights.
_MOST_ROWS = 48  # Of a chunk, whose carry then shares L2 with the weights.
_MOST_NORMALIZED_ROWS = 1 << 14  # With batch norm a chunk has the whole batch, which must fit its scratch memory.
_OWN_ROWS = 8  # So many hide the reading of cached weights.
_FEWEST_ROWS, _MOST_VECTORS = 2, 4


def check_lengths(
    instructions: InstructionList, primitive: CheckLengths, fused: CpuFusedOps, lengths: BufferView
) -> None:
    indexing.check(instructions, CheckIndices(primitive.steps + 1, labels=True), fused, lengths)
    instructions[-1].primitive = primitive  # Which words the error.


def layouts(primitive: RecurrenceBase, *inputs: StridedSpec) -> LayoutConstraints | None:
    if primitive.epsilon is not None and inputs[1].spec.shape[1] > _MOST_NORMALIZED_ROWS:
        return None
    fixed(inputs[2].spec)  # The weight, and so the units.
    # The state and the weight are copied anyway.
    orders = tuple(None if number in (1, 2) else row_major(strided.spec.ndim) for number, strided in enumerate(inputs))
    return LayoutConstraints(
        orders, tuple(row_major(spec.ndim) for spec in primitive.specs([strided.spec for strided in inputs]))
    )


class RecurrencePartition(NamedTuple):
    """Each is the length of a piece and the count of pieces."""

    rows: tuple[int, int]
    units: tuple[int, int]
    rows_outside: bool = False
    """Whether a thread's run of chunks keeps to some samples, or else to some units."""


def _is_cached(loop: TimeLoop, target: Target) -> bool:
    """Whether each core can read all the weights in every step. With a small L2, a part of them may come from L3."""
    return loop.weight_bytes <= max(target.l2_bytes, _CACHED_BYTES)


def _least_rows(microkernel: Microkernel) -> int:
    """Fewer take as long, as they wait for the weights. Wider vectors use those up sooner."""
    return max(4, microkernel.lanes * microkernel.dtype.itemsize // 8)


def _fills_tiles(microkernel: Microkernel, batch: int) -> bool:
    return batch >= 2 * _ENOUGH_CHUNKS * microkernel.rows


def _cuts_batch(loop: TimeLoop, batch: int, target: Target) -> bool:
    nbytes = loop.weight_bytes
    large = (
        _ENOUGH_CHUNKS * _least_rows(loop.microkernel)
        if _is_cached(loop, target)
        else CHUNKS * 2 * loop.microkernel.rows
    )
    return loop.epsilon is None and (nbytes <= _SMALL_BYTES or batch >= large)


def pieces(loop: TimeLoop, steps: int, batch: int, target: Target) -> RecurrencePartition:
    """Chunks that have all the units need no barrier, and run the whole sequence in one launch.

    That takes small weights or a large batch. Otherwise the units are split. Each thread then reads only its own
    weights, but threads exchange the carry in every round, which costs more than reading cached weights.
    """
    microkernel, weights = loop.microkernel, loop.cell.gates * loop.units**2
    samples, batch = batch, upper_bound(batch)
    group, flops = max(microkernel.columns, loop.line), 2 * weights * max(batch, _least_rows(microkernel))
    # A power of two, which threads are likeliest to share evenly: a round is too short for work stealing.
    wanted = 1 << (chunks_for(flops // len(loop.cell.stages), _ROUND_FLOPS) - 1).bit_length()
    if loop.epsilon is not None:
        return RecurrencePartition((samples, 1), cut(loop.units, wanted, group))
    least = ceil_divide(batch, _MOST_ROWS)
    if _cuts_batch(loop, batch, target):
        unit = microkernel.rows if _fills_tiles(microkernel, batch) else _least_rows(microkernel)
        return RecurrencePartition(
            cut(samples, max(chunks_for(flops * steps, CHUNK_FLOPS), least), unit), (loop.units, 1)
        )
    if _is_cached(loop, target) and (pairs := batch // (2 * round_up(_OWN_ROWS, microkernel.rows))):
        rows = cut(samples, 2 * pairs)
        return RecurrencePartition(
            rows, cut(loop.units, ceil_divide(wanted, upper_bound(rows[1])), group), rows_outside=True
        )
    units = cut(loop.units, wanted, group)
    return RecurrencePartition(
        cut(samples, max(min(wanted // units[1], batch // (2 * microkernel.rows)), least), microkernel.rows), units
    )


def _describe(
    kind: type[L],
    instructions: InstructionList,
    primitive: RecurrenceBase,
    state: BufferView,
    extras: Extras,
    saved_count: int,
) -> L:
    dtype = compute_dtype(state.spec.dtype)
    columns = max(2 * instructions.target.lanes(dtype), CACHE_LINE // dtype.itemsize)
    microkernel = replace(Microkernel.for_columns(instructions.target, dtype, columns), in_flight=_IN_FLIGHT)
    loop = kind(primitive.cell, state.shape[2], microkernel, extras.lengths is not None, primitive.epsilon, saved_count)
    return replace(loop, microkernel=_widened(loop, instructions.target, upper_bound(state.shape[1])))


def _widened(loop: TimeLoop, target: Target, batch: int) -> Microkernel:
    """Chunks of few rows leave registers for a wider microkernel, which needs fewer broadcasts per FMA."""
    microkernel, cut_finely = (
        loop.microkernel,
        _cuts_batch(loop, batch, target) and not _fills_tiles(loop.microkernel, batch),
    )
    if batch > _FEWEST_ROWS and not cut_finely:
        return microkernel
    rows = _FEWEST_ROWS if batch <= _FEWEST_ROWS else _least_rows(microkernel)
    vectors = min((target.vector_registers - 1) // (rows + 1), _MOST_VECTORS)
    preferred = min(vectors, PANEL_ROW_BYTES // target.vector_bytes)
    if batch > _FEWEST_ROWS or not _is_cached(loop, target):  # Only the shortest rounds gain by fewer chunks.
        vectors = preferred
    pays = vectors > microkernel.vectors and loop.units >= _ENOUGH_CHUNKS * preferred * microkernel.lanes
    return replace(microkernel, rows=rows, vectors=vectors) if pays else microkernel


def _matrices(loop: TimeLoop, weight: BufferView, transposed: bool) -> BufferView:
    """The weight as `[gates, K, columns]`."""
    axes = [(loop.units, stride) for stride in weight.strides]
    return restride(weight, (loop.cell.gates, loop.units * weight.strides[0]), *axes[:: -1 if transposed else 1])


def _run(
    instructions: InstructionList,
    primitive: RecurrenceBase,
    fused: CpuFusedOps,
    loop: RecurrenceForward | RecurrenceBackward,
    initial: BufferView,
    final: BufferView,
    own: dict[str, Any],
) -> None:
    """Copy `initial` into the carry, launch the rounds with their `own` arguments, and copy the carry into `final`."""
    sequences = [view for view in fused.written if view != final]
    (length, batch), backward = primitive.time_major(sequences[0].shape), isinstance(loop, RecurrenceBackward)
    stages, carry = (
        length * len(loop.cell.stages),
        BufferView.new(Spec((2, batch, loop.stride), loop.microkernel.dtype)),
    )
    (row_piece, row_blocks), (unit_piece, unit_blocks), rows_outside = pieces(loop, length, batch, instructions.target)
    rounds, descends = stages + backward, primitive.reverse != backward

    def state(round_: int, number: int) -> BufferView:
        offset = round_ % 2 * batch * loop.stride + number * loop.pitch
        return restride(carry, (batch, loop.stride), (loop.units, 1), offset=offset)

    def part(view: BufferView, number: int) -> BufferView:
        return restride(view, *zip(view.shape[1:], view.strides[1:], strict=True), offset=number * view.strides[0])

    for number in range(loop.cell.states):
        copy(instructions, part(initial, number), state(0, number), "initial state")
    arguments: dict[str, Any] = {
        "carry": carry,
        "microkernel": loop.microkernel,
        "batch": batch,
        "strides": [1, length] if primitive.batch_first else [batch, 1],
        "first_step": length - 1 if descends else 0,
        "direction": -1 if descends else 1,
        "last_round": stages,
        "rounds_each": rounds if unit_blocks == 1 else 1,
        "pieces": [row_piece, unit_piece],
        "inner_blocks": unit_blocks if rows_outside else row_blocks,
        "rows_outside": int(rows_outside),
    }
    arguments |= {name: argument for name, argument in own.items() if argument is not None}
    chunks, launches = row_blocks * unit_blocks, rounds // arguments["rounds_each"]
    instructions.launch(fused.label, loop, arguments, chunks, [*sequences, carry], launches, flops=fused.flops)
    for number in range(loop.cell.states):
        copy(instructions, state(stages, number), part(final, number), "final state")


def forward(
    instructions: InstructionList,
    primitive: Recurrence,
    fused: CpuFusedOps,
    projected: BufferView,
    state: BufferView,
    weight: BufferView,
    bias: BufferView,
    *others: BufferView,
) -> None:
    (hidden, final, *rest), extras = fused.written, primitive.extras(*others)
    saved_gates, statistics = (rest[0], rest[1:]) if primitive.saves_gates else (None, rest)
    loop = _describe(
        RecurrenceForward, instructions, primitive, state, extras, primitive.saved_count if primitive.saves_gates else 0
    )
    packed = loop.microkernel.pack(instructions, _matrices(loop, weight, transposed=True), batch_axes=1)
    own = {"projected": projected, "weight": packed, "bias": bias, "hidden": hidden, "saved_gates": saved_gates}
    _run(instructions, primitive, fused, loop, state, final, {**own, "statistics": statistics, **extras._asdict()})


def backward(
    instructions: InstructionList,
    primitive: RecurrenceGradient,
    fused: CpuFusedOps,
    of_hidden: BufferView,
    of_final: BufferView,
    weight: BufferView,
    saved_gates: BufferView,
    *others: BufferView,
) -> None:
    (of_state, *sequences), extras = fused.written, primitive.extras(*others)
    loop = _describe(RecurrenceBackward, instructions, primitive, of_final, extras, primitive.saved_count)
    packed = loop.microkernel.pack(instructions, _matrices(loop, weight, transposed=False), batch_axes=1)
    own = {"of_hidden": of_hidden, "weight": packed, "saved_gates": saved_gates, "sequences": sequences}
    _run(instructions, primitive, fused, loop, of_final, of_state, own | extras._asdict())
