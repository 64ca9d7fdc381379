"""Cosine similarity as a layer."""

from corundum.nn.functional.distances import cosine_similarity
from corundum.nn.module import Module
from corundum.tensor import Tensor


class CosineSimilarity(Module):
    """The cosine between the vectors along `dim` of its two inputs."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim, self.eps = dim, eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return cosine_similarity(x1, x2, self.dim, self.eps)
