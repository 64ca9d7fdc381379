"""Looking up the rows of a table by index."""

from corundum import ops
from corundum.checks import count
from corundum.ir.errors import ShapeError
from corundum.nn.arguments import require_floating, require_tensor
from corundum.primitives.shape.indexing import CheckIndices, Take
from corundum.tensor import Tensor
from corundum.tensor.replay.sites import replayed


def require_table(who: str, weight: Tensor) -> None:
    require_floating(who, weight)
    if weight.ndim != 2:
        raise ShapeError(f"{who} takes a table [num_embeddings, embedding_dim], not {weight.spec}.")


def padding_row(who: str, padding_idx: int, rows: int) -> int:
    if count(who, "padding_idx", padding_idx, least=-rows) >= rows:
        raise ValueError(f"{who}: padding_idx {padding_idx} is out of range for a table of {rows} embeddings.")
    return int(padding_idx) % rows


@replayed
def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that the integers in `input` name. The row `padding_idx` gets no gradient.

    An index outside the table raises `IndexError`, and so does a negative one.
    """
    require_tensor("embedding", input)
    require_table("embedding", weight)
    rows, width = weight.shape
    positions = CheckIndices(rows, table=True)(input).reshape((input.size,))
    vectors = Take()(weight, positions)
    if padding_idx is not None:
        padding = positions == padding_row("embedding", padding_idx, rows)
        vectors = ops.where(padding.reshape((input.size, 1)), vectors.detach(), vectors)
    return vectors.reshape((*input.shape, width))


@replayed
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last axis with a one at each label. By default the last class is the largest label, eagerly only."""
    require_tensor("one_hot", tensor)
    if num_classes == -1:
        num_classes = int(tensor.max()) + 1
    classes = count("one_hot", "num_classes", num_classes, least=0)
    return ops.one_hot(CheckIndices(classes, labels=True)(tensor), classes)
