"""The layer that holds a table of embeddings."""

from collections.abc import Iterable
from typing import Any, Self

from corundum.checks import count
from corundum.nn.functional.embeddings import embedding, padding_row, require_table
from corundum.nn.init import normal_
from corundum.nn.layer_weights import Use
from corundum.nn.module import Module
from corundum.nn.parameter import Parameter, blank
from corundum.tensor import Tensor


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
        self.padding_idx = None if padding_idx is None else padding_row(who, padding_idx, num_embeddings)
        self.weight = blank((self.num_embeddings, self.embedding_dim), device, dtype)
        self.reset_parameters()

    def _filled(self, embeddings: Tensor, freeze: bool, padding_idx: int | None) -> Self:
        who = type(self).__name__
        require_table(f"{who}.from_pretrained", embeddings)
        self.num_embeddings, self.embedding_dim = embeddings.shape
        self.padding_idx = None if padding_idx is None else padding_row(who, padding_idx, self.num_embeddings)
        self.weight = Parameter(embeddings.copy(), requires_grad=not freeze)
        return self

    def _layer_weights(self) -> Iterable[tuple[Any, Use]]:
        return [(self.weight, Use.TABLE)]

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

    def forward(self, input: Tensor) -> Tensor:
        return embedding(input, self.weight, self.padding_idx)
