"""Reading and writing elements by their positions."""

from math import prod
from typing import Any, Literal

from corundum import ops
from corundum.aten import indexing, scattering
from corundum.aten.axes import with_trailing
from corundum.aten.promotion import converted
from corundum.ir.dtypes import bool_, int64
from corundum.ir.errors import ShapeError
from corundum.nn import functional as F
from corundum.nn.functional.image_indexing import counting
from corundum.onnx.reader.known import Known
from corundum.onnx.reader.operators.table import operator
from corundum.ops.manipulation import along
from corundum.primitives.operators import normalize_axis
from corundum.primitives.shape.indexing import CheckIndices, Scatter, Take
from corundum.tensor import Tensor
from corundum.tensor.scattering import reduced_into

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


@operator("Gather", moves=1)
def gather(x: Tensor, indices: Any, *, axis: int = 0) -> Tensor:
    axis = normalize_axis(axis, x.ndim)
    if isinstance(indices, Known):  # One position is a view.
        indices = indices.tensor(x.device) if indices.shape else indices.items[0]
    return x[along(axis, indices)]


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.gather(x, axis, CheckIndices(x.shape[axis])(indices))


def _as_rows(x: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, Tensor]:
    """`x` as a matrix, and the row that each tuple along the last axis of `indices` names."""
    depth = batch_dims + indices.shape[-1]
    if depth > x.ndim or indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise ShapeError(f"The indices {indices.spec} do not fit {x.spec}.")
    rows = ops.zeros(indices.shape[:-1], dtype=int64, device=x.device)
    for axis, length in enumerate(x.shape[:depth]):
        own = counting(rows, axis) if axis < batch_dims else CheckIndices(length)(indices[..., axis - batch_dims])
        rows = rows * length + own
    return x.reshape(prod(x.shape[:depth]), prod(x.shape[depth:])), rows.flatten()


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    rows = Take()(*_as_rows(x, indices, batch_dims))
    return rows.reshape(indices.shape[:-1] + x.shape[batch_dims + indices.shape[-1] :])


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    matrix, positions = _as_rows(x, indices)
    rows = updates.reshape(positions.size, matrix.shape[1])
    if reduction == "none":
        return Scatter(add=False)(matrix, positions, rows).reshape(x.shape)
    out: Tensor = reduced_into(matrix, positions, rows, _REDUCTIONS[reduction])
    return out.reshape(x.shape)


@operator("ScatterElements Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    positions = CheckIndices(x.shape[axis])(indices)
    return scattering.scatter(x, axis, positions, updates, reduce=_REDUCTIONS.get(reduction))


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    axis = normalize_axis(axis, cache.ndim)
    positions = counting(update, axis) + (0 if starts is None else with_trailing(starts, cache.ndim))
    positions = positions % cache.shape[axis] if mode == "circular" else positions
    return scattering.scatter(cache, axis, ops.broadcast_to(positions, update.shape), update)


@operator("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Tensor:
    return F.sequence_reverse(x, lengths, batch_first=batch_axis == 0)


@operator("NonZero", splits=True)
def nonzero(x: Tensor) -> Tensor:
    return indexing.nonzero(x).mT


@operator("Compress", splits=True)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    (positions,) = ops.nonzero(converted(condition, bool_))
    return x.flatten()[positions] if axis is None else x[along(normalize_axis(axis, x.ndim), positions)]


@operator("Unique", outputs=4, splits=True)
def unique(x: Tensor, *, axis: int | None = None, sorted: bool = True) -> tuple[Tensor, ...]:
    x, axis = (x.flatten(), 0) if axis is None else (x, normalize_axis(axis, x.ndim))
    rows = ops.moveaxis(x.detach(), axis, 0)
    ranks = ops.zeros(len(rows), dtype=int64, device=x.device)
    for column in ops.unstack(rows.reshape(len(rows), prod(rows.shape[1:])), axis=1):  # In the order of a dictionary.
        ranks = ops.unique_inverse(ranks * len(rows) + ops.unique_inverse(column).inverse_indices).inverse_indices
    _, first, inverse, counts = ops.unique_all(ranks)
    if not sorted:
        order = ops.argsort(first)
        first, inverse, counts = first[order], ops.argsort(order)[inverse], counts[order]
    return x[along(axis, first)], first, inverse, counts
