"""Looking up the rows of a table. Gradients are always dense."""

from corundum import ops
from corundum.aten.normalization import renorm
from corundum.aten.scattering import written
from corundum.aten.table import operator, refuse_if
from corundum.ir.dtypes import int64, is_floating
from corundum.nn import functional as F
from corundum.tensor import Tensor


@operator("embedding")
def embedding(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    if not is_floating(weight.dtype):
        return weight[indices]
    refuse_if(sparse and weight.requires_grad, "sparse gradients")
    vectors = F.embedding(indices, weight, padding_idx if padding_idx >= 0 and weight.requires_grad else None)
    if not (scale_grad_by_freq and weight.requires_grad):
        return vectors
    counts = ops.add_at(ops.zeros(weight.shape[0], dtype=int64, device=weight.device), indices, 1)[indices]
    return vectors.detach() + (vectors - vectors.detach()) / counts[..., None]


@operator("embedding_bag _embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Tensor, None, None, None]:
    """The other results are notes for PyTorch's own backward pass, whose contents differ between its kernels."""
    refuse_if((sparse or scale_grad_by_freq) and weight.requires_grad, "sparse or rescaled gradients of bags")
    out = F.embedding_bag(
        indices.flatten(),
        weight,
        offsets,
        mode=("sum", "mean", "max")[mode],
        per_sample_weights=None if per_sample_weights is None else per_sample_weights.flatten(),
        include_last_offset=include_last_offset,
        padding_idx=None if padding_idx < 0 else padding_idx,
    )
    return out, None, None, None


@operator("embedding_bag.padding_idx")
def padded_embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None,
) -> tuple[Tensor, None, None, None]:
    """Only here does a negative `padding_idx` count from the end."""
    settings = scale_grad_by_freq, mode, sparse, per_sample_weights, include_last_offset
    return embedding_bag(weight, indices, offsets, *settings, -1 if padding_idx is None else padding_idx % len(weight))


@operator("embedding_renorm")
def embedding_renorm(self: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    return written(self, indices.flatten(), renorm(self[indices.flatten()], norm_type, 0, max_norm))


@operator("one_hot")
def one_hot(self: Tensor, num_classes: int = -1) -> Tensor:
    return F.one_hot(self, num_classes)
