"""The lengths of vectors, and the angles between them."""

from corundum.ir.dtypes import compute_dtype, promote
from corundum.linalg.norms import vector_norm
from corundum.nn.arguments import require_floating, require_tensor
from corundum.ops import broadcast_arrays, maximum
from corundum.primitives.operators import Axes
from corundum.tensor import Tensor
from corundum.tensor.replay.sites import replayed


@replayed
def normalize(input: Tensor, p: float = 2.0, dim: Axes = 1, eps: float = 1e-12) -> Tensor:
    """Each vector along `dim` divided by its norm of the order `p`, or by `eps` if that is larger."""
    require_floating("normalize", input)
    x = input.astype(compute_dtype(input.dtype))
    return (x / maximum(vector_norm(x, axis=dim, keepdims=True, ord=p), eps)).astype(input.dtype)


@replayed
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine between the vectors along `dim` of two tensors that broadcast. No norm counts as less than `eps`."""
    require_floating("cosine_similarity", x1)
    require_floating("cosine_similarity", x2)
    dtype = promote(x1.dtype, x2.dtype)
    first, second = (normalize(x.astype(compute_dtype(dtype)), 2, dim, eps) for x in broadcast_arrays(x1, x2))
    return (first * second).sum(dim).astype(dtype)


@replayed
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last axis."""
    require_tensor("pairwise_distance", x1)
    require_tensor("pairwise_distance", x2)
    gaps = x1 - x2 + eps
    return vector_norm(gaps, axis=-1 if gaps.ndim else None, keepdims=keepdim, ord=p)
