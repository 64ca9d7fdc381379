"""The layouts, blocks and chunks of attention's two kernels."""

from collections.abc import Sequence
from math import prod
from typing import Any, TypeVar

from corundum.backends.common.buffer_views import ceil_divide, round_up
from corundum.backends.cpu.kernels.attention.backward import Backward
from corundum.backends.cpu.kernels.attention.forward import Forward
from corundum.backends.cpu.kernels.attention.scores import Pass
from corundum.backends.cpu.kernels.fusion.elementwise import copy
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel
from corundum.backends.cpu.kernels.instructions import CHUNK_FLOPS, InstructionList, chunks_for, cut
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import HALF_PRECISION, compute_dtype, float32
from corundum.ir.spec import Order, StridedSpec, order_of, row_major
from corundum.primitives.nn.attention import Attending, Attention, AttentionGradient
from corundum.primitives.shape.views import BroadcastTo

X = TypeVar("X")

_BLOCK_ROWS, _BLOCK_BYTES = 128, 64 << 10  # The gradient works on five blocks of keys, in the second cache.
_WIDEST = 4096  # Beyond this, even blocks of one panel would not fit the scratch memory.
_SHORTEST_PIECE = 32  # With fewer queries, copying the keys would take as long as using them.


def _named(primitive: Attending, operands: Sequence[X]) -> dict[str, X]:
    names = ["query", "key", "value", *["mask"] * primitive.masked, *["seeds"] * bool(primitive.dropout)]
    if isinstance(primitive, AttentionGradient):
        names = ["grad", *names, "peak", "share", "drift"]
    return dict(zip(names, operands, strict=True))


def _order_like(x: StridedSpec) -> Order:
    """So that the reshapes around attention, and their gradients, are views of its results as of its operands."""
    last = x.spec.ndim - 1
    return (*(axis for axis in order_of(x.strides) if axis != last), last)


def layouts(primitive: Attending, *operands: StridedSpec) -> LayoutConstraints | None:
    query, key, value = (_named(primitive, operands)[name] for name in ("query", "key", "value"))
    if max(query.spec.shape[-1], value.spec.shape[-1]) > _WIDEST:
        return None
    copies = tuple(None if x.strides[-1] in (0, 1) else row_major(x.spec.ndim) for x in operands)
    models = (query, key, value) if isinstance(primitive, AttentionGradient) else (query,) * 3
    return LayoutConstraints(copies, tuple(map(_order_like, models)))


def _prepare(
    steps: InstructionList, kind: type[Pass], primitive: Attending, places: dict[str, BufferView]
) -> tuple[Any, Any]:
    """The kernel, and the arguments that both passes take."""
    *stack, queries, _ = places["peak"].shape
    (keys, value_width), width = places["value"].shape[-2:], places["query"].shape[-1]
    # One tile serves all products. Its columns are a panel of queries in some, and a part of the width in the others.
    dtype = compute_dtype(places["query"].spec.dtype)
    tile = Microkernel.for_columns(steps.target, dtype, width if queries > steps.target.lanes(dtype) else 1)
    rows = min(_BLOCK_BYTES // (max(width, value_width) * dtype.itemsize), _BLOCK_ROWS)
    steps_along = tuple((name, place.strides[-1]) for name, place in places.items())
    kernel = kind(primitive, tile, width, value_width, round_up(max(rows, 1), tile.columns), steps_along)
    arguments: dict[str, Any] = {
        "tile": tile,
        "stack": stack,
        "heads": prod(stack),
        "queries": queries,
        "keys": keys,
        **places,
    }
    for name, place in places.items():
        arguments[f"{name}_strides"] = list(place.through(BroadcastTo((*stack, *place.shape[-2:]))).strides[:-1])
    return kernel, arguments


def attend(steps: InstructionList, primitive: Attention, chain: CpuFusedOps, *operands: BufferView) -> None:
    places = _named(primitive, operands) | dict(zip(("out", "peak", "share"), chain.written, strict=True))
    kernel, arguments = _prepare(steps, Forward, primitive, places)
    heads, queries = arguments["heads"], arguments["queries"]
    wanted = min(ceil_divide(chunks_for(chain.flops, CHUNK_FLOPS), heads), queries // _SHORTEST_PIECE)
    piece = min(cut(queries, max(wanted, ceil_divide(queries, kernel.block)), kernel.tile.columns)[0], kernel.block)
    pieces = ceil_divide(queries, piece)
    arguments |= {"piece": piece, "pieces": pieces}
    steps.launch(chain.label, kernel, arguments, heads * pieces, chain.written, flops=chain.flops)


def differentiate(
    steps: InstructionList, primitive: AttentionGradient, chain: CpuFusedOps, *operands: BufferView
) -> None:
    # Narrow floats are summed in float32.
    totals = [
        BufferView.new(out.spec.with_dtype(float32), order_of(out.strides)) if out.spec.dtype in HALF_PRECISION else out
        for out in chain.written
    ]
    places = _named(primitive, operands) | dict(zip(("of_query", "of_key", "of_value"), totals, strict=True))
    kernel, arguments = _prepare(steps, Backward, primitive, places)
    heads, shorter = arguments["heads"], min(arguments["queries"], arguments["keys"])
    parts = min(ceil_divide(chunks_for(chain.flops, CHUNK_FLOPS), heads), max(shorter // kernel.block, 1))
    for turn in range(parts):
        own = arguments | {"parts": parts, "turn": turn}
        steps.launch(chain.label, kernel, own, heads * parts, totals, flops=chain.flops // parts)
    for total, out in zip(totals, chain.written, strict=True):
        if total is not out:
            copy(steps, total, out)
