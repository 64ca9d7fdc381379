"""A table of vectors, looked up by index."""

from typing import Any, Self

from corundum import ops
from corundum.checks import count
from corundum.ir.errors import ShapeError
from corundum.nn.arguments import require_floating, require_tensor
from corundum.nn.init import normal_
from corundum.nn.module import Module
from corundum.nn.parameter import Parameter, blank
from corundum.primitives.indexing import CheckIndices, Take
from corundum.tensor import Tensor


def _require_table(who: str, weight: Tensor) -> None:
    require_floating(who, weight)
    if weight.ndim != 2:
        raise ShapeError(f"{who} takes a table [num_embeddings, embedding_dim], not {weight.spec}.")


def _padding_row(who: str, padding_idx: int, rows: int) -> int:
    if count(who, "padding_idx", padding_idx, least=-rows) >= rows:
        raise ValueError(f"{who}: padding_idx {padding_idx} is out of range for a table of {rows} embeddings.")
    return int(padding_idx) % rows


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that the integers in `input` name. The row `padding_idx` gets no gradient."""
    require_tensor("embedding", input)
    _require_table("embedding", weight)
    rows, width = weight.shape
    positions = CheckIndices(rows, table=True)(input).reshape((input.size,))
    vectors = Take()(weight, positions)
    if padding_idx is not None:
        padding = positions == _padding_row("embedding", padding_idx, rows)
        vectors = ops.where(padding.reshape((input.size, 1)), vectors.detach(), vectors)
    return vectors.reshape((*input.shape, width))


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last axis with a one at each label. By default the last class is the largest label, eagerly only."""
    require_tensor("one_hot", tensor)
    if num_classes == -1:
        num_classes = int(tensor.max()) + 1
    classes = count("one_hot", "num_classes", num_classes, least=0)
    return ops.one_hot(CheckIndices(classes, labels=True)(tensor), classes)


class Table(Module):
    """Has a vector for each index. That of `padding_idx` starts as zeros, and stays."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        who = type(self).__name__
        self.num_embeddings = count(who, "num_embeddings", num_embeddings, least=0)
        self.embedding_dim = count(who, "embedding_dim", embedding_dim, least=0)
        self.padding_idx = None if padding_idx is None else _padding_row(who, padding_idx, num_embeddings)
        self.weight = blank((self.num_embeddings, self.embedding_dim), device, dtype)
        self.reset_parameters()

    def _filled(self, embeddings: Tensor, freeze: bool, padding_idx: int | None) -> Self:
        who = type(self).__name__
        _require_table(f"{who}.from_pretrained", embeddings)
        self.num_embeddings, self.embedding_dim = embeddings.shape
        self.padding_idx = None if padding_idx is None else _padding_row(who, padding_idx, self.num_embeddings)
        self.weight = Parameter(embeddings, requires_grad=not freeze)
        return self

    def reset_parameters(self) -> None:
        """Give the parameters new first values."""
        normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.data[self.padding_idx] = 0


class Embedding(Table):
    """Maps indices `[...]` to vectors `[..., embedding_dim]`. That of `padding_idx` starts as zeros, and stays."""

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None) -> Self:
        """A layer with these vectors, the one at `padding_idx` included. With `freeze`, they are not trained."""
        return cls(0, 0)._filled(embeddings, freeze, padding_idx)

    def forward(self, x: Tensor) -> Tensor:
        return embedding(x, self.weight, self.padding_idx)
