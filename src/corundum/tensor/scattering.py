"""PyTorch's gather and scatter: an index has a position along one axis for each element that it reads or writes."""

import operator
from collections.abc import Callable
from math import inf, prod
from typing import TYPE_CHECKING, Any

from corundum.checks import count
from corundum.ir.dtypes import INTEGER, DType, bool_, float32, float64, int64, is_floating
from corundum.ir.errors import DTypeError, ShapeError
from corundum.ir.spec import Shape
from corundum.modes import is_tracing
from corundum.primitives.checks import CheckArgument
from corundum.primitives.elementwise.arithmetic import Iota, Maximum, Minimum, where
from corundum.primitives.operators import normalize_axis
from corundum.primitives.ordering import Sort
from corundum.primitives.reductions import positions_along
from corundum.primitives.shape.indexing import CheckIndices, Scatter, Take

if TYPE_CHECKING:
    from corundum.tensor.tensor import Tensor

REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def axis_of(x: "Tensor", dim: int) -> int:
    """PyTorch treats a tensor with no axes as a vector of one element."""
    return normalize_axis(dim, max(x.ndim, 1))


def with_axis(x: "Tensor") -> "Tensor":
    return x if x.ndim else x.reshape(1)


def _as_column(x: "Tensor") -> "Tensor":
    return x.reshape(x.size, 1)


def _filled(like: "Tensor", shape: Shape, number: Any, dtype: DType) -> Any:
    return like._constant(number, dtype)._broadcast(shape)


def _flat_positions(x: "Tensor", axis: int, index: "Tensor") -> "Tensor":
    """Where in the flattened `x` each element of `index` points: to its own place, except along `axis`."""
    pairs = enumerate(zip(index.shape, x.shape, strict=False))
    if index.ndim != x.ndim or any(own > whole for each, (own, whole) in pairs if each != axis):
        raise ShapeError(f"The index {index.spec} does not lie within {x.spec} along the axes other than {axis}.")
    positions = CheckIndices(x.shape[axis], signed=False)(index) * prod(x.shape[axis + 1 :])
    for other in range(x.ndim):
        if other != axis and index.shape[other] != 1:
            positions = positions + positions_along(index, other) * prod(x.shape[other + 1 :])
    return positions.flatten()


def gathered(x: "Tensor", dim: int, index: "Tensor") -> "Tensor":
    if not index.size:
        return x.flatten()[:0].reshape(index.shape)
    positions = _flat_positions(with_axis(x), axis_of(x, dim), with_axis(index))
    return Take()(_as_column(x), positions).reshape(index.shape)


def _folded(x: "Tensor", positions: "Tensor", rows: Any, combine: Callable[..., Any]) -> Any:
    """`x` with each named row replaced by the combination of the `rows` that name it.

    Sorted by position, those form runs. A scan whose reach doubles with each pass leaves each run's result at its end.
    """
    (positions, order), places = Sort(False).outputs(positions), Iota(positions.shape).like(x)
    rows = Take()(rows, order)
    for doubling in range((positions.size - 1).bit_length()):
        earlier = where(places >= 2**doubling, places - 2**doubling, 0)
        joins: Any = (places >= 2**doubling) & (positions[earlier] == positions)
        rows = where(joins[:, None], combine(rows, Take()(rows, earlier)), rows)
    return Scatter(add=False)(x, positions, rows)


def reduced_into(x: Any, positions: "Tensor", rows: Any, reduce: str, include_self: bool = True) -> Any:
    """The matrix `x`, with one of the `REDUCTIONS` of `rows` at their checked `positions`."""
    if x.dtype == bool_:
        return reduced_into(x.astype(int64), positions, rows.astype(int64), reduce, include_self).astype(bool_)
    add: Callable[..., Any] = Scatter(add=True)
    if reduce == "sum" and include_self:
        return add(x, positions, rows)
    counts = add(_filled(x, (x.shape[0], 1), 0, int64), positions, _filled(x, (positions.size, 1), 1, int64))
    own = (counts == 0) | include_self
    if reduce in ("sum", "mean"):
        total, divisor = add(where(own, x, 0), positions, rows), (counts + own).astype(x.dtype)
        return total if reduce == "sum" else total / divisor if is_floating(x.dtype) else total // divisor
    if reduce == "prod":
        return where(own, x, 1) * _folded(_filled(x, x.shape, 1, x.dtype), positions, rows, operator.mul)
    combine = Maximum() if reduce == "amax" else Minimum()
    best = _folded(x.detach(), positions, rows.detach(), combine)
    best = combine(best, x.detach()) if include_self else best
    if not (x.requires_grad or rows.requires_grad):
        return best
    # Equal winners share the gradient, which a term with the value zero passes to them.
    stays, wins = own & (x == best), rows == Take()(best, positions)
    winners = add(stays.astype(x.dtype), positions, wins.astype(x.dtype))
    x, rows = (where(won & (abs(each) < inf), each - each.detach(), 0) for won, each in ((stays, x), (wins, rows)))
    return best + add(x, positions, rows) / winners.clip(1)


def scattered(
    x: "Tensor", dim: int, index: "Tensor", src: "Tensor", reduce: str | None = None, include_self: bool = True
) -> "Tensor":
    """Without `reduce`, the last write to an element wins."""
    if not index.size:
        return x
    index, src = with_axis(index), with_axis(src)
    if index.ndim != src.ndim or any(map(operator.gt, index.shape, src.shape)):
        raise ShapeError(f"The index {index.spec} does not lie within the source {src.spec}.")
    rows = _as_column(src[tuple(map(slice, index.shape))])
    operands = _as_column(x), _flat_positions(with_axis(x), axis_of(x, dim), index), rows
    out: Tensor = Scatter(add=False)(*operands) if reduce is None else reduced_into(*operands, reduce, include_self)
    return out.reshape(x.shape)


def counted(x: "Tensor", weights: "Tensor | None", minlength: int) -> "Tensor":
    length = count("bincount", "minlength", minlength, least=0)
    if x.dtype not in INTEGER and x.size:
        raise DTypeError(f"bincount counts integers, not {x.spec}.")
    if x.ndim != 1 or (weights is not None and weights.shape != x.shape):
        given = x.spec if weights is None else f"{x.spec} and {weights.spec}"
        raise ShapeError(f"bincount takes a vector, and any weights in its shape, not {given}.")
    x = x.astype(int64)
    CheckArgument("bincount counts integers that are not negative.")((x < 0).any())
    if is_tracing() and length:
        CheckArgument("In a compiled function, bincount needs a minlength above every element.")((x >= length).any())
    else:
        values = x._values("bincount without a minlength, whose result's shape depends on it,")
        length = max(int(values.max(initial=-1)) + 1, length)
    dtype = int64 if weights is None or not x.size else float32 if weights.dtype == float32 else float64
    rows = _filled(x, (x.size, 1), 1, dtype) if weights is None else _as_column(weights.astype(dtype))
    totals: Tensor = Scatter(add=True)(_filled(x, (length, 1), 0, dtype), x.clip(0, length - 1), rows)
    return totals.reshape(length).copy()
