"""The transformer of Vaswani et al. (2017). Shapes and masks are those of `MultiheadAttention`."""

from collections.abc import Callable
from copy import deepcopy
from math import inf
from typing import Any, ClassVar, TypeAlias

from corundum.checks import count, require_choice
from corundum.nn.functional.activations import gelu, relu
from corundum.nn.init import xavier_uniform_
from corundum.nn.module import Module
from corundum.nn.modules.attention import MultiheadAttention
from corundum.nn.modules.containers import ModuleList
from corundum.nn.modules.dropout import Dropout
from corundum.nn.modules.linear import Linear
from corundum.nn.modules.normalization import LayerNorm
from corundum.ops import full, triu
from corundum.tensor import Tensor

Function: TypeAlias = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Function] = {"relu": relu, "gelu": gelu}


def _attended(layer: Module, x: Tensor, keys: Tensor, mask: Tensor | None, padding: Tensor | None, causal: bool) -> Any:
    return layer(x, keys, keys, key_padding_mask=padding, need_weights=False, attn_mask=mask, is_causal=causal)[0]


class TransformerLayer(Module):
    """Residual blocks of attention, then a feed-forward one. Each ends in a norm, or with `norm_first` begins so."""

    _attentions: ClassVar[tuple[str, ...]]
    self_attn: MultiheadAttention
    norm1: LayerNorm
    norm2: LayerNorm
    dropout1: Dropout
    dropout2: Dropout

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Function = relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if not callable(activation):
            require_choice(type(self).__name__, "activation", activation, _ACTIVATIONS)
        options: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            self.add_module(name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **options))
        self.linear1 = Linear(d_model, dim_feedforward, **options)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **options)
        blocks = range(1, len(self._attentions) + 2)
        for block in blocks:
            self.add_module(f"norm{block}", LayerNorm(d_model, layer_norm_eps, **options))
        for block in blocks:
            self.add_module(f"dropout{block}", Dropout(dropout))
        self.activation = activation if callable(activation) else _ACTIVATIONS[activation]
        self.norm_first = norm_first

    def _block(self, x: Tensor, norm: Module, dropout: Module, body: Function) -> Tensor:
        out: Tensor = x + dropout(body(norm(x))) if self.norm_first else norm(x + dropout(body(x)))
        return out

    def _attend_to_itself(self, x: Tensor, mask: Tensor | None, padding: Tensor | None, causal: bool) -> Tensor:
        return self._block(
            x, self.norm1, self.dropout1, lambda x: _attended(self.self_attn, x, x, mask, padding, causal)
        )

    def _feed_forward(self, x: Tensor) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(TransformerLayer):
    """Self-attention, then a feed-forward network."""

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        x = self._attend_to_itself(src, src_mask, src_key_padding_mask, is_causal)
        return self._block(x, self.norm2, self.dropout2, self._feed_forward)


class TransformerDecoderLayer(TransformerLayer):
    """Self-attention, attention to an encoder's `memory`, then a feed-forward network."""

    _attentions = ("self_attn", "multihead_attn")
    multihead_attn: MultiheadAttention
    norm3: LayerNorm
    dropout3: Dropout

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        masks = memory_mask, memory_key_padding_mask, memory_is_causal
        x = self._attend_to_itself(tgt, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        x = self._block(x, self.norm2, self.dropout2, lambda x: _attended(self.multihead_attn, x, memory, *masks))
        return self._block(x, self.norm3, self.dropout3, self._feed_forward)


class TransformerStack(Module):
    """Copies of one layer, which all begin with its weights, and an optional norm after the last."""

    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.num_layers = count(type(self).__name__, "num_layers", num_layers, least=0)
        self.layers = ModuleList(deepcopy(layer) for _ in range(self.num_layers))
        self.norm = norm

    def _through(self, x: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *arguments, **keywords)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(TransformerStack):
    """`num_layers` copies of `encoder_layer`, then `norm`."""

    def __init__(
        self, encoder_layer: Module, num_layers: int, norm: Module | None = None, enable_nested_tensor: bool = False
    ) -> None:
        if enable_nested_tensor:
            raise ValueError("TransformerEncoder: there are no nested tensors, so leave enable_nested_tensor out.")
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        return self._through(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal))


class TransformerDecoder(TransformerStack):
    """`num_layers` copies of `decoder_layer`, then `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        return self._through(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )


class Transformer(Module):
    """An encoder, and a decoder that attends to its result. All their matrices are drawn anew, by Xavier's rule."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Function = relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        layer = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first
        options: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        norm = LayerNorm(d_model, layer_norm_eps, **options)
        encoder, decoder = custom_encoder, custom_decoder
        if encoder is None:
            encoder = TransformerEncoder(TransformerEncoderLayer(*layer, **options), num_encoder_layers, norm)
        if decoder is None:
            decoder = TransformerDecoder(TransformerDecoderLayer(*layer, **options), num_decoder_layers, deepcopy(norm))
        self.encoder, self.decoder = encoder, decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        for parameter in self.parameters():
            if parameter.ndim > 1:
                xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        out: Tensor = self.decoder(
            tgt,
            self.encoder(src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal),
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )
        return out

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: str | None = None, dtype: Any = None) -> Tensor:
        """`-inf` above the diagonal and 0 elsewhere. `is_causal=True` has that effect without a mask, and is faster."""
        return triu(full((sz, sz), -inf, dtype=dtype, device=device), k=1)
