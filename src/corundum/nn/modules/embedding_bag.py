"""The layer that holds a table of embeddings and pools bags of its rows."""

from typing import Any, Self

from corundum.checks import require_choice
from corundum.nn.functional.embedding_bags import BAG_MODES, embedding_bag
from corundum.nn.modules.embedding import Table
from corundum.tensor import Tensor


class EmbeddingBag(Table):
    """Maps each bag of indices to one vector. See `functional.embedding_bag`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        require_choice("EmbeddingBag", "mode", mode, BAG_MODES)
        super().__init__(num_embeddings, embedding_dim, padding_idx, device=device, dtype=dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """A layer with these vectors. With `freeze`, they are not trained."""
        return cls(0, 0, mode=mode, include_last_offset=include_last_offset)._filled(embeddings, freeze, padding_idx)

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        return embedding_bag(
            input,
            self.weight,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )
