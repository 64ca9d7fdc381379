"""The operators of `com.microsoft` that ONNX Runtime's optimiser puts into transformers."""

from typing import Any, Literal

from corundum import ops
from corundum.aten.promotion import converted, scaled
from corundum.aten.scattering import scatter
from corundum.ir.dtypes import int32, int64
from corundum.ir.errors import ShapeError
from corundum.ir.symbolic import maximum
from corundum.nn import functional as F
from corundum.nn.functional.image_indexing import counting
from corundum.onnx.reader.operators.attention import after, in_heads, masked, merged, rotary_embedding
from corundum.onnx.reader.operators.elementwise import unary
from corundum.onnx.reader.operators.shapes import pieces
from corundum.onnx.reader.operators.table import MICROSOFT, Ints, any_of, operator
from corundum.tensor import Tensor


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


unary(f"{MICROSOFT}.Gelu", F.gelu)


@operator(f"{MICROSOFT}.BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


@operator(f"{MICROSOFT}.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.gelu(_biased(x, bias), "tanh")


@operator(f"{MICROSOFT}.QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return F.silu(x, alpha=alpha)


@operator(f"{MICROSOFT}.FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: bool = False,  # noqa: N803
    transB: bool = False,  # noqa: N803
    transBatchA: bool = False,  # noqa: N803
    transBatchB: bool = False,  # noqa: N803
) -> Tensor:
    a, b = (ops.moveaxis(x, 0, -2) if moves else x for x, moves in ((a, transBatchA), (b, transBatchB)))
    a, b = (x.mT if swaps and x.ndim > 1 else x for x, swaps in ((a, transA), (b, transB)))
    return scaled(a @ b, alpha)


def _with_statistics(out: Tensor, total: Tensor, epsilon: float, centred: bool, outputs: int) -> list[Tensor]:
    """The result, the mean, the inverse of the deviation, and the sum that was normalised."""
    if outputs == 1:
        return [out]
    wide = converted(total, ops.float32)
    mean = wide.mean(-1, keepdims=True) * centred
    return [out, mean, ops.rsqrt(((wide - mean) ** 2).mean(-1, keepdims=True) + epsilon), total]


@operator(f"{MICROSOFT}.SkipLayerNormalization", outputs=4)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    outputs: int,
) -> list[Tensor]:
    total = _biased(x, bias) + skip
    return _with_statistics(F.layer_norm(total, gamma.shape, gamma, beta, epsilon), total, epsilon, True, outputs)


@operator(f"{MICROSOFT}.SkipSimplifiedLayerNormalization", outputs=4)
def skip_rms_norm(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12, outputs: int
) -> list[Tensor]:
    total = _biased(x, bias) + skip
    return _with_statistics(F.rms_norm(total, gamma.shape, gamma, epsilon), total, epsilon, False, outputs)


@operator(f"{MICROSOFT}.EmbedLayerNormalization", outputs=3)
def embed_layer_norm(
    tokens: Tensor,
    segments: Tensor | None = None,
    word_table: Tensor | None = None,
    position_table: Tensor | None = None,
    segment_table: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    """The second result is the length of each sample."""
    if word_table is None or position_table is None:
        raise ShapeError("It needs tables of words and of positions.")
    positions = ops.arange(tokens.shape[1], device=tokens.device) if positions is None else positions
    total = F.embedding(tokens, word_table) + F.embedding(positions, position_table)
    if segments is not None and segment_table is not None:
        total = total + F.embedding(segments, segment_table)
    lengths = (ops.zeros_like(tokens) if mask is None else mask == 1).sum(1)
    return [F.layer_norm(total, total.shape[-1:], gamma, beta, epsilon), converted(lengths, int32), total]


def _seen(mask: Tensor, batch: int, keys: int) -> Any:
    """From lengths, from ends and then starts, or from ones and zeros for each key or for each pair."""
    if mask.ndim in (2, 3):
        return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
    if mask.ndim != 1 or mask.shape[0] not in (batch, 2 * batch):
        raise ShapeError(f"The mask {mask.spec} does not fit a batch of {batch}.")
    places, bounds = ops.arange(keys, device=mask.device), mask.reshape(-1, 1, 1, 1)
    return places < bounds if mask.shape[0] == batch else (places < bounds[:batch]) & (places >= bounds[batch:])


def _attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None, causal: bool, scale: float, fill: float
) -> Tensor:
    if mask is not None:
        bias = masked(bias, _seen(mask, q.shape[0], k.shape[2]), q, fill)
    offset = k.shape[2] - q.shape[2] if causal else None
    return merged(F.scaled_dot_product_attention(q, k, v, bias, 0.0, causal, scale or None, causal_offset=offset))


@operator(f"{MICROSOFT}.Attention", outputs=2)
def packed_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Ints = (),
    scale: float = 0.0,
    unidirectional: bool = False,
    outputs: int,
) -> list[Tensor]:
    projected = pieces(_biased(x @ weight, bias), qkv_hidden_sizes or [weight.shape[1] // 3] * 3, 2)
    q, k, v = (in_heads(each, num_heads) for each in projected)
    k, v = (k, v) if past is None else (after(past[0], k), after(past[1], v))
    out = _attend(q, k, v, mask, attention_bias, unidirectional, scale, mask_filter_value)
    return [out, ops.stack([k, v])] if outputs > 1 else [out]


@operator(f"{MICROSOFT}.MultiHeadAttention", outputs=3, lacks=lambda given: "value" not in given and "packed operands")
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> list[Tensor]:
    """Keys and values that are in heads already have had their bias."""
    operands: list[Any] = [query, key, value]
    if bias is not None:
        biases = pieces(bias, [query.shape[2], query.shape[2], bias.size - 2 * query.shape[2]], 0)
        operands = [x + own if x.ndim == 3 else x for x, own in zip(operands, biases, strict=True)]
    q, k, v = (in_heads(x, num_heads) for x in operands)
    if unidirectional and q.shape[2] not in (1, k.shape[2]):
        raise ShapeError(f"A causal mask needs as many new keys as queries, not {k.shape[2]} and {q.shape[2]}.")
    k, v = after(past_key, k), after(past_value, v)
    return [_attend(q, k, v, mask, attention_bias, unidirectional, scale, mask_filter_value), k, v]


@operator(f"{MICROSOFT}.RotaryEmbedding", lacks=lambda given: given.get("scale", 1) != 1 and "a scale")
def rotary(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: bool = False,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A single position is that of the first step."""
    if positions.ndim < 2:
        positions = positions.reshape(1, 1) + ops.arange(x.shape[-2], device=x.device)
    heads = num_heads or x.shape[-1] // (2 * cos.shape[1])
    return rotary_embedding(
        x, cos, sin, positions, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotary_embedding_dim
    )


@operator(f"{MICROSOFT}.GroupQueryAttention", outputs=3, lacks=any_of("softcap"))
def group_query_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    last: Tensor | None = None,
    total: int = 0,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    do_rotary: bool = False,
    local_window_size: Literal[-1] = -1,
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    smooth_softmax: Literal[-1, 0] = 0,
    softcap: float = 0.0,
) -> list[Tensor]:
    """`last` is the position of each sample's last token. The cache may be longer than the `total` that it holds."""
    if last is None or (do_rotary and (cos is None or sin is None)):
        raise ShapeError("It needs the lengths of the samples, and with do_rotary the tables of angles.")
    if key is None or value is None:
        width = query.shape[2] // (num_heads + 2 * kv_num_heads)
        query, key, value = pieces(query, [n * width for n in (num_heads, kv_num_heads, kv_num_heads)], 2)
    q, k, v = in_heads(query, num_heads), in_heads(key, kv_num_heads), in_heads(value, kv_num_heads)
    starts = (converted(last, int64).flatten() + 1 - q.shape[2]) * int(q.shape[2] != total)  # A prompt starts at zero.
    positions = starts[:, None] + ops.arange(q.shape[2], device=q.device)
    if do_rotary and cos is not None and sin is not None:
        settings: dict[str, Any] = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * cos.shape[1]}
        q, k = (rotary_embedding(x, cos, sin, positions, **settings) for x in (q, k))

    def cached(past: Tensor | None, x: Tensor) -> Tensor:
        past = x[:, :, :0] if past is None else past
        room = F.pad(past, (0, 0, 0, maximum(total - past.shape[2], 0)))
        room = ops.where(counting(room, 2) < starts.reshape(-1, 1, 1, 1), room, 0)
        return scatter(room, 2, ops.broadcast_to(positions[:, None, :, None], x.shape), x)

    k, v = cached(past_key, k), cached(past_value, v)
    out = F.scaled_dot_product_attention(q, k, v, None, 0.0, True, scale or None, True, causal_offset=starts)
    return [merged(out), k, v]
