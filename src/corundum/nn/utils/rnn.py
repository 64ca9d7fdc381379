"""Making one batch of sequences of several lengths."""

from collections.abc import Iterable
from functools import reduce

from corundum import ops
from corundum.checks import require_choice
from corundum.ir.errors import ShapeError
from corundum.ir.symbolic import maximum
from corundum.nn.arguments import require_tensor
from corundum.tensor import Tensor

__all__ = ["pad_sequence"]


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Tensors `[steps, ...]`, padded to the longest, as `[steps, batch, ...]` or `[batch, steps, ...]`.

    The padding goes to the "right" or the "left". The result has the dtype of the first sequence.
    """
    require_choice("pad_sequence", "padding_side", padding_side, ("right", "left"))
    if not (given := list(sequences)):
        raise ValueError("pad_sequence needs at least one sequence.")
    first = given[0]
    for x in given:
        require_tensor("pad_sequence", x)
        if not x.ndim or x.shape[1:] != first.shape[1:]:
            raise ShapeError(
                f"pad_sequence of {first.spec} and {x.spec}: they need a first axis, and may differ only there."
            )
    longest, rest = reduce(maximum, (x.shape[0] for x in given)), first.shape[1:]
    fill, parts = ops.asarray(padding_value, dtype=first.dtype, device=first.device), []
    for x in given:
        pair = [x.astype(first.dtype), ops.broadcast_to(fill, (longest - x.shape[0], *rest))]
        parts += pair if padding_side == "right" else pair[::-1]
    batch = ops.concat(parts).reshape(len(given), longest, *rest)
    return batch if batch_first else batch.swapaxes(0, 1)
