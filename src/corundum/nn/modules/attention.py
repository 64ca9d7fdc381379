"""Multi-head attention: the projections and masks around the fused function."""

import math
from collections.abc import Iterable
from typing import Any

from corundum.checks import count, require_fraction
from corundum.ir.dtypes import bool_, compute_dtype, is_floating
from corundum.ir.errors import DTypeError, ShapeError
from corundum.ir.spec import Shape
from corundum.nn.arguments import require_floating, require_tensor
from corundum.nn.functional.attention import LAYER_NAME, bound, with_axes
from corundum.nn.functional.dense import linear
from corundum.nn.init import xavier_normal_, xavier_uniform_, zeros_
from corundum.nn.layer_weights import Use
from corundum.nn.module import Module
from corundum.nn.modules.linear import Linear
from corundum.nn.parameter import Parameter, blank
from corundum.ops import arange, broadcast_to, concat, where, zeros
from corundum.tensor import Tensor


def _additive(name: str, mask: Tensor, shapes: list[tuple[Shape, Shape]], like: Tensor) -> Tensor:
    """A mask of the layer, which is true where a key is hidden, as floats. Each allowed shape has its 4-D form."""
    require_tensor(LAYER_NAME, mask)
    if mask.dtype != bool_ and not is_floating(mask.dtype):
        raise DTypeError(f"{name} holds bools, or floats to add to the scores, not {mask.spec}.")
    fitting = [full for shape, full in shapes if mask.ndim == len(shape) and mask.shape == shape]
    if not fitting:
        allowed = " or ".join(str(list(shape)) for shape, _ in shapes)
        raise ShapeError(f"{name} must have the shape {allowed}, not {list(mask.shape)}.")
    if mask.dtype == bool_:
        mask = where(mask, -math.inf, zeros((), dtype=compute_dtype(like.dtype), device=like.device))
    return mask.reshape(fitting[0])


class MultiheadAttention(Module):
    """Projects queries, keys and values, lets each of `num_heads` slices of them attend, and projects the result.

    Sequences are `[length, batch, width]`, with `batch_first` `[batch, length, width]`, or alone `[length, width]`.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.embed_dim = width = count(LAYER_NAME, "embed_dim", embed_dim)
        self.num_heads = count(LAYER_NAME, "num_heads", num_heads)
        if width % self.num_heads:
            raise ValueError(f"{LAYER_NAME}: embed_dim {embed_dim} must be a multiple of num_heads {num_heads}.")
        require_fraction(LAYER_NAME, "dropout", dropout)
        self.kdim = width if kdim is None else count(LAYER_NAME, "kdim", kdim)
        self.vdim = width if vdim is None else count(LAYER_NAME, "vdim", vdim)
        self.head_dim, self.dropout = width // self.num_heads, dropout
        self.add_zero_attn, self.batch_first = add_zero_attn, batch_first

        def parameter(wanted: bool, *shape: int) -> Parameter | None:
            return blank(shape, device, dtype) if wanted else None

        packed = self.kdim == self.vdim == width
        self.in_proj_weight = parameter(packed, 3 * width, width)
        self.q_proj_weight = parameter(not packed, width, width)
        self.k_proj_weight = parameter(not packed, width, self.kdim)
        self.v_proj_weight = parameter(not packed, width, self.vdim)
        self.in_proj_bias = parameter(bias, 3 * width)
        self.bias_k, self.bias_v = parameter(add_bias_kv, 1, 1, width), parameter(add_bias_kv, 1, 1, width)
        self.out_proj = Linear(width, width, bias, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Give the parameters new first values."""
        for initialise, parameters in (
            (xavier_uniform_, (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)),
            (xavier_normal_, (self.bias_k, self.bias_v)),
            (zeros_, (self.in_proj_bias, self.out_proj.bias)),
        ):
            for parameter in parameters:
                if parameter is not None:
                    initialise(parameter)

    def _layer_weights(self) -> Iterable[tuple[Any, Use]]:
        return [(x, Use.LINEAR) for name, x in self._own(Parameter) if name.endswith("proj_weight")]

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result, and with `need_weights` the weights `[batch, queries, keys]`, or unaveraged those of each head.

        In the masks, true hides a key. `is_causal` hides the keys after a query's position, with or without a mask.

        A `[queries, keys]` matrix is held for `need_weights` (unless a compiled step ignores them), for
        `key_padding_mask` together with `attn_mask`, and for `is_causal` with `add_bias_kv` or `add_zero_attn`.
        """
        self._require_sequences(query, key, value)
        batched = query.ndim == 3
        query, key, value = (self._heads(x, number) for number, x in enumerate((query, key, value)))
        mask = self._mask(key_padding_mask, attn_mask, query, key, batched)
        if self.bias_k is not None or self.add_zero_attn:
            key, value, mask = self._extended(query, key, value, mask, is_causal)
            is_causal = False
        primitive, operands = bound(query, key, value, mask, self.dropout if self.training else 0, is_causal, None)
        out = primitive(*operands).transpose((0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3))
        out = self.out_proj(
            out.reshape((*out.shape[:2], self.embed_dim) if batched else (query.shape[2], self.embed_dim))
        )
        if not need_weights:
            return out, None
        # Apart from the result, so that a compiled step which ignores them never computes them.
        weights: Any = primitive.dropped(primitive.weights(query, key, mask), primitive.optional(operands[3:])[1])
        weights = (weights.mean(1) if average_attn_weights else weights).astype(out.dtype)
        return out, weights if batched else weights[0]

    def _require_sequences(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        for x in (query, key, value):
            require_floating(LAYER_NAME, x)
        given, batch = f"{query.spec}, {key.spec} and {value.spec}", 0 if self.batch_first else 1
        if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim:
            layout = "[batch, length, width]" if self.batch_first else "[length, batch, width]"
            raise ShapeError(f"query, key and value must all be {layout} or all [length, width], not {given}.")
        if (query.shape[-1], key.shape[-1], value.shape[-1]) != (self.embed_dim, self.kdim, self.vdim):
            raise ShapeError(
                f"query, key and value must be {self.embed_dim}, {self.kdim} and {self.vdim} wide, not {given}."
            )
        if key.shape[:-1] != value.shape[:-1] or (query.ndim == 3 and query.shape[batch] != key.shape[batch]):
            raise ShapeError(f"query, key and value need one batch size, and each key one value, unlike {given}.")

    def _heads(self, x: Tensor, number: int) -> Tensor:
        """The projection of the query, the key or the value, as a view `[batch, heads, length, head_dim]`."""
        rows = slice(number * self.embed_dim, (number + 1) * self.embed_dim)
        separate: Any = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)[number]
        weight = separate if self.in_proj_weight is None else self.in_proj_weight[rows]
        projected = linear(x, weight, None if self.in_proj_bias is None else self.in_proj_bias[rows])
        split = with_axes(projected.reshape((*x.shape[:-1], self.num_heads, self.head_dim)), 4)
        return split.transpose((0, 2, 1, 3) if self.batch_first or x.ndim == 2 else (1, 2, 0, 3))

    def _mask(
        self, padding: Tensor | None, pairs: Tensor | None, query: Tensor, key: Tensor, batched: bool
    ) -> Tensor | None:
        (batch, heads, queries, _), keys, masks = query.shape, key.shape[2], []
        if padding is not None:
            masks.append(
                _additive("key_padding_mask", padding, [((batch, keys)[not batched :], (batch, 1, 1, keys))], query)
            )
        if pairs is not None:
            shapes: list[tuple[Shape, Shape]] = [
                ((queries, keys), (1, 1, queries, keys)),
                ((batch * heads, queries, keys), (batch, heads, queries, keys)),
            ]
            masks.append(_additive("attn_mask", pairs, shapes, query))
        return sum(masks[1:], masks[0]) if masks else None

    def _extended(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """With the learned key and the key of zeros, which every query sees: so a causal mask has to be spelled out."""
        (batch, heads, keys, width), device = key.shape, key.device

        def extended(x: Tensor, bias: Tensor | None) -> Tensor:
            learned = [] if bias is None else [bias.reshape((heads, 1, width)).astype(x.dtype)]
            rows = learned + [zeros((), dtype=x.dtype, device=device)] * self.add_zero_attn
            return concat([x, *(broadcast_to(row, (batch, heads, 1, width)) for row in rows)], axis=2)

        key, value = extended(key, self.bias_k), extended(value, self.bias_v)
        if causal:
            future = arange(keys, device=device) > arange(query.shape[2], device=device).reshape(
                (1, 1, query.shape[2], 1)
            )
            mask = where(future, -math.inf, zeros((), dtype=query.dtype, device=device) if mask is None else mask)
        if mask is not None:
            visible = zeros((*mask.shape[:3], key.shape[2] - keys), dtype=mask.dtype, device=device)
            mask = concat([mask, visible], axis=3)
        return key, value, mask
