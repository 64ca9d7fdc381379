"""Attention and rotary embeddings."""

import math
from typing import Literal

from corundum import ops
from corundum.aten.promotion import converted, widened
from corundum.ir.dtypes import DType, bool_
from corundum.nn import functional as F
from corundum.onnx.reader.operators.table import operator
from corundum.tensor import Tensor


def in_heads(x: Tensor, heads: int) -> Tensor:
    """`[batch, heads, length, width]`, from that or from `[batch, length, heads * width]`."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merged(x: Tensor) -> Tensor:
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])


def after(past: Tensor | None, x: Tensor) -> Tensor:
    return x if past is None else ops.concat([past, x], axis=2)


def masked(bias: Tensor | None, seen: Tensor, like: Tensor, fill: float = -math.inf) -> Tensor:
    """What is added to the scores: `bias`, and `fill` where a key is not `seen`."""
    penalty = ops.where(seen, 0, like._constant(fill, like.dtype))
    return penalty if bias is None else bias + penalty


def distances(query: Tensor, key: Tensor, offset: int | Tensor) -> Tensor:
    """How far each key lies before each query, the first of which is at `offset`."""
    queries, keys = (ops.arange(x.shape[2], device=x.device) for x in (query, key))
    return queries[:, None] + offset - keys


@operator("Attention", 23, outputs=4)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: bool = False,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: DType | None = None,
    outputs: int,
) -> list[Tensor]:
    q = in_heads(query, q_num_heads)
    k, v = after(past_key, in_heads(key, kv_num_heads)), after(past_value, in_heads(value, kv_num_heads))
    bias, offset = None, 0 if past_key is None else past_key.shape[2]
    if mask is not None:
        bias = masked(None, mask, q) if mask.dtype == bool_ else converted(mask, q.dtype)
        bias = F.pad(bias, (0, k.shape[2] - bias.shape[-1]), value=-math.inf)
    if lengths is not None:
        lengths = lengths.reshape(-1, 1, 1, 1)
        bias = masked(bias, ops.arange(k.shape[2], device=k.device) < lengths, q)
    behind = distances(q, k, offset if lengths is None else lengths - q.shape[2])
    is_fused = outputs < 4 and softcap <= 0
    skips = is_causal and is_fused and lengths is None  # The kernel then reads no key beyond a query's own.
    if (ahead := 0 if is_causal else right_window_size) >= 0 and not skips:
        bias = masked(bias, behind >= -ahead, q)
    if left_window_size >= 0:
        bias = masked(bias, behind <= left_window_size, q)
    if is_fused:
        start = offset if skips and past_key is not None else None
        out = F.scaled_dot_product_attention(
            q, k, converted(v, q.dtype), bias, 0.0, skips, scale, True, causal_offset=start
        )
        stages = []
    else:
        out, *stages = _in_stages(q, k, v, bias, scale, softcap)
    shown = [converted(stages[qk_matmul_output_mode], q.dtype)] if stages else []
    return [converted(out if query.ndim == 4 else merged(out), q.dtype), k, v, *shown]


def _in_stages(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float | None, cap: float) -> list[Tensor]:
    """The result, and then the scores: plain, capped, masked, and as weights."""
    k, v = (ops.repeat(widened(x), q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = widened(q) @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    capped = ops.tanh(scores / cap) * cap if cap > 0 else scores
    biased = capped if bias is None else capped + bias
    blind = (biased == -math.inf).all(-1, keepdims=True)
    weights = ops.where(blind, 0, F.softmax(ops.where(blind, 0, biased), -1))
    return [weights @ v, scores, capped, biased, weights]


@operator("RotaryEmbedding", 23)
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = in_heads(x, num_heads)
    half = (rotary_embedding_dim or heads.shape[3]) // 2
    cos, sin = ((table if positions is None else table[positions])[:, None, :, :half] for table in (cos, sin))
    turning, rest = heads[..., : 2 * half], heads[..., 2 * half :]
    a, b = (turning[..., ::2], turning[..., 1::2]) if interleaved else (turning[..., :half], turning[..., half:])
    turned = ops.stack([a * cos - b * sin, a * sin + b * cos], axis=4 if interleaved else 3).reshape(turning.shape)
    out = ops.concat([turned, rest], axis=3) if rest.shape[3] else turned
    return out if x.ndim == 4 else merged(out)
