"""The steps of a recurrence, and how its work is cut into chunks."""

from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from corundum.backends.codegen.target import CACHE_LINE, Target
from corundum.backends.common.buffer_views import ceil_divide, restride, round_up
from corundum.backends.cpu.kernels import indexing
from corundum.backends.cpu.kernels.fusion.elementwise import copy
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.microkernel import NARROW_BYTES, Microkernel
from corundum.backends.cpu.kernels.instructions import CHUNK_FLOPS, CHUNKS, InstructionList, chunks_for, cut
from corundum.backends.cpu.kernels.recurrence.backward import Backward
from corundum.backends.cpu.kernels.recurrence.forward import Forward
from corundum.backends.cpu.kernels.recurrence.loop import Loop
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype
from corundum.ir.spec import Spec, StridedSpec, row_major
from corundum.primitives.nn.recurrence import CheckLengths, Extras, Recurrence, RecurrenceGradient, Recurrent
from corundum.primitives.shape.indexing import CheckIndices

L = TypeVar("L", bound=Loop)

_CHAINS = 8  # Two multiply-adds start in each cycle, and each takes four.
_SMALL_BYTES = 128 << 10  # One core is through such weights before several could have met.
_CACHED_BYTES = 1 << 20  # Each core can read all of such weights in every step, from its caches.
_ENOUGH_CHUNKS = 8  # With cached weights, more threads than this would lose in meeting what they gain.
_ROUND_FLOPS = 300_000  # The least for a chunk of one round, whose threads are spinning and have their weights.
_MOST_ROWS = 48  # Of a chunk, whose carry then shares the second cache with the weights.
_MOST_NORMALIZED_ROWS = 1 << 14  # With a norm a chunk has the whole batch, whose products must fit its scratch memory.
_OWN_ROWS = 8  # So many hide the reading of cached weights.
_FEWEST_ROWS, _MOST_VECTORS = 2, 4


def check_lengths(steps: InstructionList, primitive: CheckLengths, chain: CpuFusedOps, lengths: BufferView) -> None:
    indexing.check(steps, CheckIndices(primitive.steps + 1, labels=True), chain, lengths)
    steps[-1].primitive = primitive  # Which words the error.


def layouts(primitive: Recurrent, *inputs: StridedSpec) -> LayoutConstraints | None:
    if primitive.epsilon is not None and inputs[1].spec.shape[1] > _MOST_NORMALIZED_ROWS:
        return None
    # The state and the weight are copied anyway.
    orders = tuple(None if number in (1, 2) else row_major(strided.spec.ndim) for number, strided in enumerate(inputs))
    return LayoutConstraints(
        orders, tuple(row_major(spec.ndim) for spec in primitive.specs([strided.spec for strided in inputs]))
    )


class Pieces(NamedTuple):
    """Each is the length of a piece and the count of pieces."""

    rows: tuple[int, int]
    units: tuple[int, int]
    rows_outside: bool = False
    """Whether a thread's run of chunks keeps to some samples, or else to some units."""


def _least_rows(tile: Microkernel) -> int:
    """Fewer take as long, as they wait for the weights. Wider vectors use those up sooner."""
    return max(4, tile.lanes * tile.dtype.itemsize // 8)


def _fills_tiles(tile: Microkernel, batch: int) -> bool:
    return batch >= 2 * _ENOUGH_CHUNKS * tile.rows


def _cuts_batch(loop: Loop, batch: int) -> bool:
    nbytes = loop.weight_bytes
    large = _ENOUGH_CHUNKS * _least_rows(loop.tile) if nbytes <= _CACHED_BYTES else CHUNKS * 2 * loop.tile.rows
    return loop.epsilon is None and (nbytes <= _SMALL_BYTES or batch >= large)


def pieces(loop: Loop, steps: int, batch: int) -> Pieces:
    """Chunks that have all the units need nothing from each other, and run the whole sequence in one launch.

    That takes small weights or a large batch. Otherwise the units are cut. Threads that share out the units read only
    their own weights, but pass each other the carry in every round, which costs more than reading cached weights.
    """
    tile, weights = loop.tile, loop.cell.gates * loop.units**2
    group, flops = max(tile.columns, loop.line), 2 * weights * max(batch, _least_rows(tile))
    # A power of two, which threads are likeliest to share evenly: in so short a round none can help another out.
    wanted = 1 << (chunks_for(flops // len(loop.cell.stages), _ROUND_FLOPS) - 1).bit_length()
    if loop.epsilon is not None:
        return Pieces((batch, 1), cut(loop.units, wanted, group))
    least = ceil_divide(batch, _MOST_ROWS)
    if _cuts_batch(loop, batch):
        unit = tile.rows if _fills_tiles(tile, batch) else _least_rows(tile)
        return Pieces(cut(batch, max(chunks_for(flops * steps, CHUNK_FLOPS), least), unit), (loop.units, 1))
    if loop.weight_bytes <= _CACHED_BYTES and (pairs := batch // (2 * round_up(_OWN_ROWS, tile.rows))):
        rows = cut(batch, 2 * pairs)
        return Pieces(rows, cut(loop.units, ceil_divide(wanted, rows[1]), group), rows_outside=True)
    units = cut(loop.units, wanted, group)
    return Pieces(cut(batch, max(min(wanted // units[1], batch // (2 * tile.rows)), least), tile.rows), units)


def _describe(
    kind: type[L], steps: InstructionList, primitive: Recurrent, state: BufferView, extras: Extras, notes: int
) -> L:
    dtype = compute_dtype(state.spec.dtype)
    columns = max(2 * steps.target.lanes(dtype), CACHE_LINE // dtype.itemsize)
    tile = replace(Microkernel.for_columns(steps.target, dtype, columns), chains=_CHAINS)
    loop = kind(primitive.cell, state.shape[2], tile, extras.lengths is not None, primitive.epsilon, notes)
    return replace(loop, tile=_widened(loop, steps.target, state.shape[1]))


def _widened(loop: Loop, target: Target, batch: int) -> Microkernel:
    """Chunks of few rows leave registers for a wider tile, which keeps the multipliers busy with fewer broadcasts."""
    tile, cut_finely = loop.tile, _cuts_batch(loop, batch) and not _fills_tiles(loop.tile, batch)
    if batch > _FEWEST_ROWS and not cut_finely:
        return tile
    rows = _FEWEST_ROWS if batch <= _FEWEST_ROWS else _least_rows(tile)
    vectors = min((target.vector_registers - 1) // (rows + 1), _MOST_VECTORS)
    narrow = min(vectors, NARROW_BYTES // target.vector_bytes)
    if batch > _FEWEST_ROWS or loop.weight_bytes > _CACHED_BYTES:  # Only the shortest rounds gain by fewer chunks.
        vectors = narrow
    pays = vectors > tile.vectors and loop.units >= _ENOUGH_CHUNKS * narrow * tile.lanes
    return replace(tile, rows=rows, vectors=vectors) if pays else tile


def _matrices(loop: Loop, weight: BufferView, transposed: bool) -> BufferView:
    """The weight as `[gates, depth, columns]`."""
    axes = [(loop.units, stride) for stride in weight.strides]
    return restride(weight, (loop.cell.gates, loop.units * weight.strides[0]), *axes[:: -1 if transposed else 1])


def _run(
    steps: InstructionList,
    primitive: Recurrent,
    chain: CpuFusedOps,
    loop: Forward | Backward,
    initial: BufferView,
    final: BufferView,
    own: dict[str, Any],
) -> None:
    """Copy `initial` into the carry, launch the rounds with their `own` arguments, and copy the carry into `final`."""
    sequences = [place for place in chain.written if place != final]
    (length, batch), backward = primitive.time_major(sequences[0].shape), isinstance(loop, Backward)
    stages, carry = length * len(loop.cell.stages), BufferView.new(Spec((2, batch, loop.stride), loop.tile.dtype))
    (row_piece, row_blocks), (unit_piece, unit_blocks), rows_outside = pieces(loop, length, batch)
    rounds, descends = stages + backward, primitive.reverse != backward

    def state(round_: int, number: int) -> BufferView:
        offset = round_ % 2 * batch * loop.stride + number * loop.pitch
        return restride(carry, (batch, loop.stride), (loop.units, 1), offset=offset)

    def part(place: BufferView, number: int) -> BufferView:
        return restride(place, *zip(place.shape[1:], place.strides[1:], strict=True), offset=number * place.strides[0])

    for number in range(loop.cell.states):
        copy(steps, part(initial, number), state(0, number), "initial state")
    arguments: dict[str, Any] = {
        "carry": carry,
        "tile": loop.tile,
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
    steps.launch(chain.label, loop, arguments, chunks, [*sequences, carry], launches, flops=chain.flops)
    for number in range(loop.cell.states):
        copy(steps, state(stages, number), part(final, number), "final state")


def forward(
    steps: InstructionList,
    primitive: Recurrence,
    chain: CpuFusedOps,
    projected: BufferView,
    state: BufferView,
    weight: BufferView,
    bias: BufferView,
    *others: BufferView,
) -> None:
    (hidden, final, *rest), extras = chain.written, primitive.extras(*others)
    record, statistics = (rest[0], rest[1:]) if primitive.records else (None, rest)
    loop = _describe(Forward, steps, primitive, state, extras, primitive.notes if primitive.records else 0)
    packed = loop.tile.pack(steps, _matrices(loop, weight, transposed=True), stacked=1)
    own = {"projected": projected, "weight": packed, "bias": bias, "hidden": hidden, "record": record}
    _run(steps, primitive, chain, loop, state, final, {**own, "statistics": statistics, **extras._asdict()})


def backward(
    steps: InstructionList,
    primitive: RecurrenceGradient,
    chain: CpuFusedOps,
    of_hidden: BufferView,
    of_final: BufferView,
    weight: BufferView,
    record: BufferView,
    *others: BufferView,
) -> None:
    (of_state, *sequences), extras = chain.written, primitive.extras(*others)
    loop = _describe(Backward, steps, primitive, of_final, extras, primitive.notes)
    packed = loop.tile.pack(steps, _matrices(loop, weight, transposed=False), stacked=1)
    own = {"of_hidden": of_hidden, "weight": packed, "record": record, "sequences": sequences}
    _run(steps, primitive, chain, loop, of_final, of_state, own | extras._asdict())
