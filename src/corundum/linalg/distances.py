"""The distances between two sets of vectors."""

from math import prod

from corundum import ops
from corundum.checks import require_choice, require_not_negative
from corundum.ir.errors import ShapeError
from corundum.ir.spec import broadcast
from corundum.linalg.norms import vector_norm
from corundum.ops.arguments import TensorLike, as_floating, promoted
from corundum.tensor import Tensor, autocast, is_tracing

_AUTOMATIC, BY_PRODUCT, DIRECT = MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)
_MOST_DIRECT_ROWS = 25  # PyTorch's.
_BLOCK_ELEMENTS = 1 << 22


def cdist(x1: TensorLike, x2: TensorLike, p: float = 2.0, compute_mode: str = _AUTOMATIC) -> Tensor:
    """The `p`-norm distance of each row of `[..., m, width]` from each of `[..., n, width]`, as `[..., m, n]`.

    As in PyTorch, `p=2` takes a matrix product past 25 rows, which is quicker but loses digits of small distances.
    The `compute_mode` "donot_use_mm_for_euclid_dist" never does, and "use_mm_for_euclid_dist" always does.
    """
    require_choice("cdist", "compute_mode", compute_mode, MODES)
    require_not_negative("cdist", "p", p)
    x1, x2 = map(as_floating, promoted(x1, x2))
    batch = broadcast(x1.shape[:-2], x2.shape[:-2])
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1] or batch is None:
        raise ShapeError(f"cdist of {x1.spec} and {x2.spec}: it needs matrices of one width, whose stacks broadcast.")
    a, b = x1._wide(), x2._wide()
    may_multiply = p == 2 and compute_mode != DIRECT
    if may_multiply and (compute_mode == BY_PRODUCT or any(x.shape[-2] > _MOST_DIRECT_ROWS for x in (a, b))):
        with autocast(enabled=False):
            squares = (a * a).sum(-1)[..., None] + (b * b).sum(-1)[..., None, :] - 2 * (a @ b.mT)
        touch = squares <= 0  # There the root has no slope.
        return x1._like_floating(ops.where(touch, 0, ops.sqrt(ops.where(touch, 1, squares))))
    # A compiled step never stores the differences, and eager code stores a block of them at a time.
    blocks = [a] if is_tracing() else a.split(max(_BLOCK_ELEMENTS // max(prod(batch + b.shape[-2:]), 1), 1), -2)
    parts = [vector_norm(rows[..., None, :] - b[..., None, :, :], axis=-1, ord=p) for rows in blocks]
    return x1._like_floating(parts[0] if len(parts) == 1 else ops.concat(parts, axis=-2))
