"""Scaled dot-product attention, and the masks that it takes."""

import math
from numbers import Real

from corundum.checks import require_fraction
from corundum.ir.dtypes import INTEGER, compute_dtype, int64, uint32, uint64
from corundum.ir.errors import DTypeError, ShapeError
from corundum.ir.symbolic import is_symbolic
from corundum.nn.arguments import require_floating, require_tensor
from corundum.ops import broadcast_to
from corundum.primitives.nn.attention import Attention
from corundum.random.generator import draw
from corundum.tensor import Tensor, asarray
from corundum.tensor.replay.sites import replayed

_FUNCTION, LAYER_NAME = "scaled_dot_product_attention", "MultiheadAttention"


def with_axes(x: Tensor, ndim: int) -> Tensor:
    return x if x.ndim >= ndim else x.reshape((1,) * (ndim - x.ndim) + x.shape)


def bound(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    offset: Tensor | None = None,
) -> tuple[Attention, list[Tensor]]:
    """The primitive and its operands, which for dropout include fresh seeds."""
    scale = 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else scale
    if is_symbolic(scale) and query.dtype == compute_dtype(query.dtype):  # The primitive's scale is a constant.
        query, scale = query * scale, 1
    primitive = Attention(float(scale), bool(causal), mask is not None, float(dropout), offset is not None)
    operands = [query, key, value, *(x for x in (mask, offset) if x is not None)]
    if dropout:
        rows = primitive.batch_shape(query.spec, key.spec, value.spec) + query.shape[-2:-1]
        operands.append(draw((*rows, 1), uint64, query.device).astype(uint32))
    return primitive, operands


def _in_groups(x: Tensor, groups: int, heads: int) -> Tensor:
    """The axis of heads as two, groups and the heads in each, so that a group's key broadcasts to its queries."""
    *batch, own, length, width = x.shape
    if own not in (1, groups, heads):  # Keys and values may differ in their counts of heads.
        x = broadcast_to(x.reshape((*batch, own, 1, length, width)), (*batch, own, groups // own, length, width))
        own = groups
    return x.reshape((*batch, min(own, groups), max(own // groups, 1), length, width))


def _offsets(offset: int | Tensor, query: Tensor, is_causal: bool) -> Tensor:
    """As int64, with as many axes as the query."""
    if not is_causal:
        raise ValueError(f"{_FUNCTION}: causal_offset needs is_causal=True.")
    offsets = asarray(offset, device=query.device)
    if offsets.dtype not in INTEGER:
        raise DTypeError(f"{_FUNCTION}: causal_offset takes integers, not {offsets.spec}.")
    if offsets.ndim > min(query.ndim - 2, 1):
        raise ShapeError(
            f"{_FUNCTION}: causal_offset is one number, or one for each entry of the batch of {query.spec}, not "
            f"{offsets.spec}."
        )
    return offsets.astype(int64).reshape((offsets.size, *(1,) * (query.ndim - 1)))


@replayed
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    causal_offset: int | Tensor | None = None,
) -> Tensor:
    """`softmax(scale * query @ key.mT + attn_mask) @ value`, without ever holding the matrix of weights.

    The operands are `[..., queries, width]`, `[..., keys, width]` and `[..., keys, value width]`.
    A bool mask is true where a key takes part. A query that sees no key gives zeros.
    With `is_causal`, query `i` sees the keys up to `causal_offset + i`, and those after the last query's are not read.

    `causal_offset` is an integer, or an integer tensor with one number or one for each entry of the first axis. Half
    precision is computed in float32. A finite mask such as -1e9 hides nothing in a row that has it everywhere.

    The matrix of weights is held after all for the gradient of a float mask, for second derivatives, and on the CPU for
    heads wider than 4096, which run in NumPy.
    """
    for x in (query, key, value):
        require_floating(_FUNCTION, x)
        if x.ndim < 2 + enable_gqa:
            raise ShapeError(f"{_FUNCTION} takes [..., {'heads, ' * enable_gqa}sequence, width], not {x.spec}.")
    require_fraction(_FUNCTION, "dropout_p", dropout_p)
    if scale is not None and not isinstance(scale, Real):
        raise TypeError(f"{_FUNCTION}: scale must be a number. To learn one, multiply the query by it.")
    ndim, mask = max(query.ndim, key.ndim, value.ndim), attn_mask
    query, key, value = (with_axes(x, ndim) for x in (query, key, value))
    if mask is not None:
        require_tensor(_FUNCTION, mask)
        mask = with_axes(mask, ndim)
    offset = None if causal_offset is None else _offsets(causal_offset, query, is_causal)
    grouped = enable_gqa and not query.shape[-3] == key.shape[-3] == value.shape[-3]
    if grouped:
        heads, groups = query.shape[-3], math.lcm(key.shape[-3], value.shape[-3])
        if not groups or heads % groups:
            raise ShapeError(
                f"{_FUNCTION}: the heads of {key.spec} and {value.spec} must divide those of {query.spec}."
            )
        if mask is not None and mask.shape[-3] not in (1, heads):
            raise ShapeError(f"{_FUNCTION}: the mask {mask.spec} does not broadcast to the heads of {query.spec}.")
        if offset is not None and offset.shape[-3] not in (1, heads):
            raise ShapeError(f"{_FUNCTION}: {offset.size} causal offsets do not broadcast to {query.spec}.")
        query, key, value = (_in_groups(x, groups, heads) for x in (query, key, value))
        mask, offset = (None if x is None else _in_groups(x, groups, heads) for x in (mask, offset))
    primitive, operands = bound(query, key, value, mask, dropout_p, is_causal, scale, offset)
    out = primitive(*operands)
    return out.reshape((*out.shape[:-4], heads, *out.shape[-2:])) if grouped else out
