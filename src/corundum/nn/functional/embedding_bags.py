"""Embeddings that are pooled over bags of indices."""

from math import inf

from corundum.checks import require_choice
from corundum.ir.dtypes import compute_dtype, int64
from corundum.ir.errors import ShapeError
from corundum.nn.arguments import require_shape, require_tensor
from corundum.nn.functional.embeddings import embedding
from corundum.ops import arange, concat, full, maximum, where, zeros
from corundum.ops.arguments import as_indices, require
from corundum.primitives.shape.indexing import Scatter, Take
from corundum.tensor import Tensor

_WHO = "embedding_bag"
BAG_MODES = ("sum", "mean", "max")


class _Rows:
    """Bags of one length."""

    def total(self, values: Tensor) -> Tensor:
        return values.sum(1)

    def largest(self, values: Tensor) -> Tensor:
        return values.max(1)


class _Runs:
    """Bags that follow each other in `length` rows, from their `offsets` on. Rows after the last bag are dropped."""

    def __init__(self, offsets: Tensor, length: int, closed: bool) -> None:
        edges, device = as_indices(_WHO, offsets).astype(int64), offsets.device
        if not closed:
            edges = concat([edges, full((1,), length, dtype=int64, device=device)])
        ordered = (edges[0] == 0) & (edges[-1] <= length) & (edges[1:] >= edges[:-1]).all()
        require(ordered, f"{_WHO}: offsets must begin at 0, never fall, and not pass the end of the input.")
        self._ends = edges[1:].clip(0, length)  # A compiled step may use them before it checks them.
        ones = full((self._ends.size, 1), 1, dtype=int64, device=device)
        endings = Scatter(add=True)(zeros((length + 1, 1), dtype=int64, device=device), self._ends, ones)
        self._bags = endings.reshape(length + 1).cumsum(0)[:length]

    def total(self, values: Tensor) -> Tensor:
        ground = zeros((self._ends.size + 1, values.shape[1]), dtype=values.dtype, device=values.device)
        return Scatter(add=True)(ground, self._bags, values)[:-1]

    def largest(self, values: Tensor) -> Tensor:
        """By a running maximum within each bag, whose reach doubles with each pass. An empty bag gets another's."""
        positions = arange(len(values), device=values.device)
        for doubling in range((len(values) - 1).bit_length()):
            earlier = maximum(positions - 2**doubling, 0)
            bags, rivals = self._bags[:, None], Take()(values, earlier)
            values = where((Take()(bags, earlier) == bags) & ((rivals >= values) | (rivals != rivals)), rivals, values)
        return Take()(values, maximum(self._ends - 1, 0))


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    *,
    mode: str = "mean",
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the embeddings in each bag, as `[bags, embedding_dim]`. An empty bag gives zeros.

    `input` is `[bags, length]`, or one vector in which `offsets` tell where each bag starts, and with
    `include_last_offset` also where the last one ends. `padding_idx` counts as absent.
    """
    require_choice(_WHO, "mode", mode, BAG_MODES)
    if per_sample_weights is not None and mode != "sum":
        raise ValueError(f"{_WHO}: per_sample_weights need the mode 'sum', not {mode!r}.")
    bags = _bags_of(input, offsets, include_last_offset)
    require_shape(_WHO, "per_sample_weights", per_sample_weights, input.shape)
    vectors = embedding(input, weight, padding_idx).astype(compute_dtype(weight.dtype))
    present = (input != (-1 if padding_idx is None else padding_idx % len(weight)))[..., None]
    if per_sample_weights is not None:
        vectors = vectors * per_sample_weights[..., None]
    sizes = bags.total(present.astype(int64))
    if mode == "max" and input.size:
        return where(sizes > 0, bags.largest(where(present, vectors, -inf)), 0).astype(weight.dtype)
    totals = bags.total(vectors if padding_idx is None else where(present, vectors, 0))
    return (totals / maximum(sizes, 1).astype(totals.dtype) if mode == "mean" else totals).astype(weight.dtype)


def _bags_of(input: Tensor, offsets: Tensor | None, closed: bool) -> _Rows | _Runs:
    require_tensor(_WHO, input)
    if input.ndim == 2 and offsets is None:
        return _Rows()
    if input.ndim != 1 or offsets is None:
        given = f"{input.spec} {'without' if offsets is None else 'with'} offsets"
        raise ShapeError(f"{_WHO} takes [bags, length], or a vector with offsets, not {given}.")
    require_tensor(_WHO, offsets)
    if offsets.ndim != 1 or offsets.size < closed:
        raise ShapeError(f"{_WHO}: offsets are a vector with an entry for each bag, not {offsets.spec}.")
    return _Runs(offsets, input.size, closed)
