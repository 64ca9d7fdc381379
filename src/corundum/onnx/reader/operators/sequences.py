"""Sequences, which are lists of tensors."""

from corundum import ops
from corundum.ir.dtypes import int64
from corundum.onnx.reader.known import Known
from corundum.onnx.reader.operators.shapes import pieces
from corundum.onnx.reader.operators.table import operator
from corundum.primitives.operators import normalize_axis
from corundum.tensor import Tensor


@operator("SequenceEmpty", varies=True)
def empty(*, dtype: int = 0) -> list[Tensor]:
    return []


@operator("SequenceConstruct", varies=True)
def construct(*tensors: Tensor) -> list[Tensor]:
    return list(tensors)


@operator("SequenceInsert", varies=True)
def insert(sequence: list[Tensor], x: Tensor, position: int | None = None) -> list[Tensor]:
    if position is None:
        return [*sequence, x]
    if not -len(sequence) <= position <= len(sequence):
        raise IndexError(f"A sequence of {len(sequence)} has no position {position}.")
    return [*sequence[:position], x, *sequence[position:]]


@operator("SequenceErase", varies=True)
def erase(sequence: list[Tensor], position: int = -1) -> list[Tensor]:
    rest = list(sequence)
    del rest[position]
    return rest


@operator("SequenceAt", varies=True)
def at(sequence: list[Tensor], position: int) -> Tensor:
    return sequence[position]


@operator("SequenceLength", varies=True)
def length(sequence: list[Tensor]) -> Known:
    return Known.of_items([len(sequence)], (), int64)


@operator("SplitToSequence", varies=True)
def split(x: Tensor, lengths: Known | None = None, *, axis: int = 0, keepdims: bool = True) -> list[Tensor]:
    total = x.shape[axis := normalize_axis(axis, x.ndim)]
    if lengths is None and not keepdims:
        return list(ops.unstack(x, axis=axis))
    if lengths is not None and lengths.shape:
        return pieces(x, lengths.items, axis)
    step = 1 if lengths is None else lengths.items[0]
    return pieces(x, [min(step, total - start) for start in range(0, total, step)], axis)


@operator("ConcatFromSequence", varies=True)
def concat(sequence: list[Tensor], *, axis: int, new_axis: bool = False) -> Tensor:
    return (ops.stack if new_axis else ops.concat)(sequence, axis=axis)
