"""Batches of padded sequences, `[steps, batch, ...]` or with `batch_first` `[batch, steps, ...]`, and their lengths."""

from corundum.ir.errors import ShapeError
from corundum.nn.arguments import require_shape, require_tensor
from corundum.ops import arange, where
from corundum.primitives.nn.recurrence import CheckLengths
from corundum.tensor import Tensor


def _time_first(who: str, x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor, Tensor]:
    """`x` as `[steps, batch, ...]`, the numbers of its steps as a column, and those of its sequences as a row."""
    require_tensor(who, x)
    if x.ndim < 2:
        raise ShapeError(f"{who} needs an axis of steps and one of sequences, not {x.spec}.")
    x = x.swapaxes(0, 1) if batch_first else x
    require_shape(who, "lengths", lengths, x.shape[1:2])
    return x, arange(len(x), device=x.device)[:, None], arange(x.shape[1], device=x.device)


def sequence_mask(input: Tensor, lengths: Tensor, value: float = 0, *, batch_first: bool = False) -> Tensor:
    """`input` with `value` in the steps after each sequence's end."""
    x, steps, _ = _time_first("sequence_mask", input, lengths, batch_first)
    masked = where((steps < lengths).reshape(x.shape[:2] + (1,) * (x.ndim - 2)), x, value)
    return masked.swapaxes(0, 1) if batch_first else masked


def sequence_last(input: Tensor, lengths: Tensor, *, batch_first: bool = False) -> Tensor:
    """The last step of each sequence, `[batch, ...]`. An empty sequence gives zeros."""
    x, _, sequences = _time_first("sequence_last", input, lengths, batch_first)
    ends = CheckLengths(len(x))(lengths)
    return where((ends > 0).reshape(ends.shape + (1,) * (x.ndim - 2)), x[ends - 1, sequences], 0)


def sequence_reverse(input: Tensor, lengths: Tensor, *, batch_first: bool = False) -> Tensor:
    """Each sequence back to front, with its padding left where it is."""
    x, steps, sequences = _time_first("sequence_reverse", input, lengths, batch_first)
    ends = CheckLengths(len(x))(lengths)
    turned = x[where(steps < ends, ends - 1 - steps, steps), sequences]
    return turned.swapaxes(0, 1) if batch_first else turned
