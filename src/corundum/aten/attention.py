"""Scaled dot-product attention, and the fused layers that `nn.MultiheadAttention` and its kin use in inference."""

import math
from typing import cast

from corundum import ops
from corundum.aten.patterns.copies import without_repeats
from corundum.aten.promotion import converted
from corundum.aten.table import operator
from corundum.ir.dtypes import bool_
from corundum.ir.symbolic import provably_equal
from corundum.nn import functional as F
from corundum.nn.functional.attention import bound, with_axes
from corundum.tensor import Tensor


@operator("scaled_dot_product_attention")
def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    keys, values = without_repeats(key), without_repeats(value)
    if keys is not key and values is not value and query.ndim == 4 and provably_equal(query.shape[1], key.shape[1]):
        key, value, enable_gqa = keys, values, True
    return F.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)


@operator("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    if key.shape[1] != query.shape[1]:
        key, value = (ops.repeat(x, query.shape[1] // x.shape[1], axis=1) for x in (key, value))
    mask = None if attn_mask is None else with_axes(attn_mask, query.ndim)
    primitive, operands = bound(query, key, value, mask, dropout_p, is_causal, scale)
    out, row_max, inverse_sum = primitive.outputs(*operands)
    return out, (row_max - ops.log(ops.where(inverse_sum == 0, 1, inverse_sum))).detach()[..., 0]


@operator("_native_multi_head_attention")
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The mask is not zero where a key is hidden. With the `mask_type` 1 it is `[batch, keys]`."""
    heads = []
    for part, x in enumerate((query, key, value)):
        rows = slice(part * embed_dim, (part + 1) * embed_dim)
        projected = F.linear(x, qkv_weight[rows], qkv_bias[rows])
        heads.append(projected.reshape(*x.shape[:2], num_head, embed_dim // num_head).swapaxes(1, 2))
    if mask is not None:
        mask = ~converted(mask[:, None, None] if mask_type == 1 else with_axes(mask, 4), bool_)
    primitive, operands = bound(heads[0], heads[1], heads[2], mask, 0.0, False, None)
    mixed, _, inverse_sum = primitive.outputs(*operands)
    mixed = mixed if mask is None else ops.where(inverse_sum == 0, math.nan, mixed)
    out = F.linear(mixed.swapaxes(1, 2).reshape(query.shape), proj_weight, proj_bias)
    if not need_weights:
        return out, None
    weights = F.softmax(cast(Tensor, primitive.scores(heads[0], heads[1], mask, None)), -1)
    return out, converted(weights.mean(1) if average_attn_weights else weights, out.dtype)


@operator("_transformer_encoder_layer_fwd")
def encoder_layer(
    src: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attention(x: Tensor) -> Tensor:
        parameters = qkv_weight, qkv_bias, proj_weight, proj_bias
        return multi_head_attention(x, x, x, embed_dim, num_heads, *parameters, mask, False, mask_type=mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = F.linear(x, ffn_weight_1, ffn_bias_1)
        return F.linear(F.gelu(hidden) if use_gelu else F.relu(hidden), ffn_weight_2, ffn_bias_2)

    x = src
    for block, weight, bias in ((attention, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2)):
        if norm_first:
            x = x + block(F.layer_norm(x, embed_dim, weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), embed_dim, weight, bias, eps)
    return x
