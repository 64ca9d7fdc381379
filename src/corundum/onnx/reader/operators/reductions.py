"""Reductions, running totals and rankings."""

from collections.abc import Callable

from corundum import ops
from corundum.aten import ordering, reductions
from corundum.aten.promotion import converted, widened
from corundum.ir.dtypes import extremes, float64, is_floating
from corundum.onnx.reader.operators.table import Ints, operator
from corundum.ops.manipulation import along
from corundum.primitives.operators import normalize_axes, normalize_axis
from corundum.tensor import Tensor

Axes = tuple[int, ...]


def _floating(x: Tensor) -> Tensor:
    return widened(x) if is_floating(x.dtype) else x.astype(float64)


def _sum(x: Tensor, axes: Axes) -> Tensor:
    return x.sum(axes, keepdims=True)


def _extreme(largest: bool) -> Callable[[Tensor, Axes], Tensor]:
    def extreme(x: Tensor, axes: Axes) -> Tensor:
        if all(x.shape[axis] for axis in axes):
            return (x.max if largest else x.min)(axes, keepdims=True)
        return ops.full(_sum(x, axes).shape, extremes(x.dtype)[not largest], dtype=x.dtype, device=x.device)

    return extreme


def _reduction(name: str, formula: Callable[[Tensor, Axes], Tensor]) -> None:
    @operator(f"Reduce{name}")
    def reduce(x: Tensor, axes: Ints = (), *, keepdims: bool = True, noop_with_empty_axes: bool = False) -> Tensor:
        reduced = normalize_axes(sorted({normalize_axis(axis, x.ndim) for axis in axes}), x.ndim)
        reduced = reduced or (() if noop_with_empty_axes else tuple(range(x.ndim)))
        out = converted(formula(x, reduced), x.dtype)
        return out if keepdims else ops.squeeze(out, reduced)


_reduction("Sum", _sum)
_reduction("Prod", lambda x, axes: x.prod(axes, keepdims=True))
_reduction("Mean", lambda x, axes: (x if is_floating(x.dtype) else _floating(x)).mean(axes, keepdims=True))
_reduction("Max", _extreme(True))
_reduction("Min", _extreme(False))
_reduction("L1", lambda x, axes: _sum(abs(x), axes))
_reduction("L2", lambda x, axes: ops.sqrt(_sum(_floating(x) ** 2, axes)))
_reduction("SumSquare", lambda x, axes: _sum(widened(x) ** 2, axes))
_reduction("LogSum", lambda x, axes: ops.log(_sum(_floating(x), axes)))
_reduction("LogSumExp", lambda x, axes: ops.logsumexp(_floating(x), axis=axes, keepdims=True))


def _position(name: str, find: Callable[..., Tensor]) -> None:
    @operator(name)
    def position(x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - find(ops.flip(x, axis=axis), axis=axis, keepdims=keepdims)
        return find(x, axis=axis, keepdims=keepdims)


_position("ArgMax", ops.argmax)
_position("ArgMin", ops.argmin)


def _running(name: str, accumulate: Callable[..., Tensor]) -> None:
    @operator(name)
    def running(x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
        axis = normalize_axis(axis, x.ndim)
        out = accumulate(ops.flip(x, axis=axis) if reverse else x, axis=axis, include_initial=exclusive)
        out = converted(out[along(axis, slice(-1))] if exclusive else out, x.dtype)
        return ops.flip(out, axis=axis) if reverse else out


_running("CumSum", ops.cumulative_sum)
_running("CumProd", ops.cumulative_prod)


@operator("LogCumSumExp")
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    return reductions.logcumsumexp(x, axis)


@operator("TopK", outputs=2)
def top_k(x: Tensor, k: int, *, axis: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    return ordering.topk(x, k, axis, largest)
