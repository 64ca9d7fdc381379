"""Medians and quantiles, with PyTorch's results."""

from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

from corundum.checks import require_choice
from corundum.ir.dtypes import int64, is_floating
from corundum.ir.errors import DTypeError, ShapeError
from corundum.primitives.checks import CheckArgument
from corundum.primitives.distributions import AnyOutside
from corundum.primitives.elementwise.arithmetic import Ceil, Floor, Round, Where
from corundum.primitives.ordering import Sort
from corundum.tensor.scattering import axis_of, gathered, with_axis

if TYPE_CHECKING:
    from corundum.tensor.tensor import Tensor

_ROUNDINGS = {"lower": Floor(), "higher": Ceil(), "nearest": Round()}


class Ranked(NamedTuple):
    values: "Tensor"
    indices: "Tensor"


def median_along(x: "Tensor", dim: int, keepdim: bool, skips_nans: bool = False) -> Ranked:
    """The lower of two in the middle. NaNs are sorted last."""
    lines, axis = with_axis(x), axis_of(x, dim)
    if not lines.shape[axis]:
        raise ShapeError(f"median of {x.spec}: there are no elements to choose from.")
    numbers = (lines == lines).sum(axis, keepdims=True)
    ranks = (numbers - 1).clip(0) // 2
    ranks = ranks if skips_nans else Where()(numbers < lines.shape[axis], numbers, ranks)
    positions = gathered(Sort(False).outputs(lines.detach().swapaxes(axis, -1))[1].swapaxes(axis, -1), axis, ranks)
    pair = gathered(lines, axis, positions), positions
    return Ranked(*(each if keepdim and x.ndim else each.squeeze(axis) for each in pair))


def median_of_all(x: "Tensor", skips_nans: bool = False) -> "Tensor":
    middle = median_along(x.detach().flatten(), 0, False, skips_nans).values
    if not x.requires_grad:
        return middle
    # Equal elements share the gradient, as they do in a maximum.
    equal = (x == middle) | ((x != x) & (middle != middle))
    shared: Tensor = Where()(equal, x, x._constant(-inf, x.dtype)).max()
    return shared


def quantiles(x: "Tensor", q: Any, dim: int | None, keepdim: bool, interpolation: str) -> "Tensor":
    require_choice("quantile", "interpolation", interpolation, ("linear", "midpoint", *_ROUNDINGS))
    if not is_floating(x.dtype):
        raise DTypeError(f"quantile takes floating-point numbers, not {x.spec}. Convert them with astype.")
    wide = with_axis(x._wide())
    shares, axis = x._tensor(q, wide.dtype), None if dim is None else axis_of(x, dim)
    lines = wide.flatten() if axis is None else wide.transpose([*(i for i in range(wide.ndim) if i != axis), axis])
    if shares.ndim > 1 or not lines.shape[-1]:
        raise ShapeError(f"quantile of {x.spec} at {shares.spec}: it needs elements, and a number or a vector as q.")
    CheckArgument("quantile needs q between 0 and 1.")(AnyOutside(0.0, 1.0)(shares))
    lines, last = Sort(False).outputs(lines)[0], lines.shape[-1] - 1
    largest, end = lines[..., last:], x._constant(last, wide.dtype)
    ranks = Where()(largest != largest, end, shares.flatten() * end)  # A NaN is sorted last, and wins.
    ranks = _ROUNDINGS[interpolation](ranks) if interpolation in _ROUNDINGS else ranks
    # Past 2**24 elements, float32 may round a rank beyond the last.
    found, above = (gathered(lines, -1, way(ranks).astype(int64).clip(None, last)) for way in (Floor(), Ceil()))
    if interpolation not in _ROUNDINGS:
        part, gap = (
            x._constant(0.5, wide.dtype) if interpolation == "midpoint" else ranks - Floor()(ranks),
            above - found,
        )
        found = Where()(part < 0.5, found + part * gap, above - gap * (1 - part))  # So that both ends are exact.
    shape = [1 if axis in (None, i) else n for i, n in enumerate(x.shape) if keepdim or axis not in (None, i)]
    return x._like_floating(found.transpose([-1, *range(found.ndim - 1)]).reshape((*shares.shape, *shape)))
