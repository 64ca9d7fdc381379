"""The layouts, blocks and chunks of attention's kernels."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeVar

from corundum.backends.common.buffer_views import ceil_divide, order_like, round_up
from corundum.backends.cpu.kernels.attention.backward import FlashBackward
from corundum.backends.cpu.kernels.attention.decoding import PIECE, STATISTICS, AttendPieces, CombinePieces
from corundum.backends.cpu.kernels.attention.forward import FlashForward
from corundum.backends.cpu.kernels.attention.scores import FlashAttention
from corundum.backends.cpu.kernels.fusion.elementwise import copy, new_partials
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel
from corundum.backends.cpu.kernels.instructions import CHUNK_FLOPS, InstructionList, chunks_for, cut
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import HALF_PRECISION, compute_dtype, float32
from corundum.ir.spec import Shape, StridedSpec, order_of, row_major
from corundum.ir.symbolic import fixed, lower_bound, minimum, upper_bound
from corundum.primitives.nn.attention import Attention, AttentionBase, AttentionGradient
from corundum.primitives.shape.views import BroadcastTo

X = TypeVar("X")

_BLOCK_ROWS, _BLOCK_BYTES = 128, 64 << 10  # The gradient works on five blocks of keys, in L2.
_WIDEST = 4096  # Beyond this, even blocks of one panel would not fit the scratch memory.
_SHORTEST_PIECE = 32  # With fewer queries, copying the keys would take as long as using them.
_FEW_QUERIES = 4
_DECODING_FLOPS = 50_000  # Of a chunk. It waits for memory, so it needs less work than others to be worth sharing.
_RESULTS = "out", "row_max", "inverse_sum"


def _named(primitive: AttentionBase, operands: Sequence[X]) -> dict[str, X]:
    names = ["query", "key", "value", *["mask"] * primitive.masked, *["offset"] * primitive.shifted]
    names += ["seeds"] * bool(primitive.dropout)
    if isinstance(primitive, AttentionGradient):
        names = ["grad", *names, "row_max", "inverse_sum", "delta"]
    return dict(zip(names, operands, strict=True))


def layouts(primitive: AttentionBase, *operands: StridedSpec) -> LayoutConstraints | None:
    query, key, value = (_named(primitive, operands)[name] for name in ("query", "key", "value"))
    if max(fixed((query.spec.shape[-1], value.spec.shape[-1]))) > _WIDEST:
        return None
    copies = tuple(None if x.strides[-1] in (0, 1) else row_major(x.spec.ndim) for x in operands)
    models = (query, key, value) if isinstance(primitive, AttentionGradient) else (query,) * 3
    return LayoutConstraints(copies, tuple(map(order_like, models)))


def _constants(primitive: AttentionBase, views: dict[str, BufferView], widths: tuple[int, int]) -> tuple[Any, ...]:
    """The fields of `AttentionKernel`."""
    return primitive, *widths, tuple((name, view.strides[-1]) for name, view in views.items())


def _arguments(views: dict[str, BufferView], scores: Shape) -> dict[str, Any]:
    """What `AttentionKernel` needs to find these views' heads."""
    *batch_shape, queries, keys = scores
    arguments = {"batch_shape": batch_shape, "heads": prod(batch_shape), "queries": queries, "keys": keys, **views}
    for name, view in views.items():
        arguments[f"{name}_strides"] = list(view.through(BroadcastTo((*batch_shape, *view.shape[-2:]))).strides[:-1])
    return arguments


def _sizes(views: dict[str, BufferView]) -> tuple[Shape, tuple[int, int]]:
    """The shape of the scores, and the widths of a key and a value."""
    keys, value_width = views["value"].shape[-2:]
    return (*views["row_max"].shape[:-1], keys), (views["query"].shape[-1], value_width)


def _prepare(
    instructions: InstructionList,
    kind: Callable[..., FlashAttention],
    primitive: AttentionBase,
    views: dict[str, BufferView],
) -> tuple[Any, Any]:
    """The kernel, and the arguments that both passes take."""
    (scores, widths), dtype = _sizes(views), compute_dtype(views["query"].spec.dtype)
    # One microkernel serves all GEMMs. Its columns are a panel of queries in some, and of the width in the others.
    microkernel = Microkernel.for_columns(
        instructions.target, dtype, widths[0] if upper_bound(scores[-2]) > instructions.target.lanes(dtype) else 1
    )
    rows = min(_BLOCK_BYTES // (max(widths) * dtype.itemsize), _BLOCK_ROWS)
    kernel = kind(*_constants(primitive, views, widths), microkernel, round_up(max(rows, 1), microkernel.columns))
    return kernel, {"microkernel": microkernel, **_arguments(views, scores)}


def _decode(
    instructions: InstructionList, primitive: Attention, fused: CpuFusedOps, views: dict[str, BufferView]
) -> None:
    scores, widths = _sizes(views)
    rows, pieces = prod(scores[:-1]), ceil_divide(scores[-1], PIECE)
    partial = new_partials(rows * pieces, STATISTICS + widths[1], views["row_max"].spec.dtype)
    common = {"partial": partial, "pieces": pieces}

    operands = {name: view for name, view in views.items() if name not in _RESULTS}
    shared = len(scores) > 2 and not any(views[x].strides[-3] for x in ("key", "value", "offset") if x in views)
    sharing = scores[-3] if shared else 1
    groups = prod(scores[:-2]) // sharing
    splits = minimum(ceil_divide(chunks_for(fused.flops, _DECODING_FLOPS), upper_bound(groups)), pieces)
    arguments = _arguments(operands, scores) | common | {"sharing": sharing, "splits": splits}
    kernel = AttendPieces(*_constants(primitive, operands, widths))
    instructions.launch(fused.label, kernel, arguments, groups * splits, [partial], flops=fused.flops)

    results = {name: view for name, view in views.items() if name in (*_RESULTS, "offset")}
    piece, chunks = cut(rows, chunks_for(partial.spec.size))
    arguments, combine = _arguments(results, scores) | common, CombinePieces(*_constants(primitive, results, widths))
    instructions.launch(f"finish {fused.label}", combine, arguments | {"rows": piece}, chunks, fused.written)


def attend(instructions: InstructionList, primitive: Attention, fused: CpuFusedOps, *operands: BufferView) -> None:
    views = _named(primitive, operands) | dict(zip(_RESULTS, fused.written, strict=True))
    if upper_bound(views["query"].shape[-2]) <= _FEW_QUERIES and not primitive.dropout:
        _decode(instructions, primitive, fused, views)
        return
    kernel, arguments = _prepare(instructions, FlashForward, primitive, views)
    heads, queries = arguments["heads"], arguments["queries"]
    most = upper_bound(queries)
    wanted = min(ceil_divide(chunks_for(fused.flops, CHUNK_FLOPS), upper_bound(heads)), most // _SHORTEST_PIECE)
    piece = minimum(
        cut(queries, max(wanted, ceil_divide(most, kernel.block)), kernel.microkernel.columns)[0], kernel.block
    )
    pieces = ceil_divide(queries, piece)
    arguments |= {"piece": piece, "pieces": pieces}
    instructions.launch(fused.label, kernel, arguments, heads * pieces, fused.written, flops=fused.flops)


def differentiate(
    instructions: InstructionList, primitive: AttentionGradient, fused: CpuFusedOps, *operands: BufferView
) -> None:
    # Half precision is summed in float32.
    sums = [
        BufferView.new(out.spec.with_dtype(float32), order_of(out.strides)) if out.spec.dtype in HALF_PRECISION else out
        for out in fused.written
    ]
    views = _named(primitive, operands) | dict(zip(("of_query", "of_key", "of_value"), sums, strict=True))
    kernel, arguments = _prepare(instructions, FlashBackward, primitive, views)
    heads, shorter = arguments["heads"], min(lower_bound(arguments[name]) for name in ("queries", "keys"))
    groups = min(ceil_divide(chunks_for(fused.flops, CHUNK_FLOPS), upper_bound(heads)), max(shorter // kernel.block, 1))
    for rotation in range(groups):
        own = arguments | {"groups": groups, "rotation": rotation}
        instructions.launch(fused.label, kernel, own, heads * groups, sums, flops=fused.flops // groups)
    for total, out in zip(sums, fused.written, strict=True):
        if total is not out:
            copy(instructions, total, out)
