"""The key/value cache of a transformer that generates token by token."""

from typing import Any

from corundum.checks import count
from corundum.ir.dtypes import INTEGER, float32, int64, is_floating
from corundum.ir.errors import DTypeError, ShapeError
from corundum.nn.arguments import require_floating
from corundum.nn.functional.attention import scaled_dot_product_attention
from corundum.nn.module import Module
from corundum.ops import arange, minimum, zeros
from corundum.ops.arguments import require
from corundum.tensor import Tensor, asarray


class KVCache(Module):
    """The keys and values that one attention layer has seen, for up to `capacity` tokens of each sequence.

    `keys` and `values` are `[batch_size, num_heads, capacity, head_dim]`, and `lengths` says how much of each sequence
    is filled. No shape changes as it fills, so one trace serves every token. None of them is in the state dict.
    """

    keys: Tensor
    values: Tensor
    lengths: Tensor

    def __init__(
        self,
        batch_size: int,
        num_heads: int,
        capacity: int,
        head_dim: int,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        sizes = {"batch_size": batch_size, "num_heads": num_heads, "capacity": capacity, "head_dim": head_dim}
        shape = tuple(count("KVCache", name, size) for name, size in sizes.items())
        self.batch_size, self.num_heads, self.capacity, self.head_dim = shape
        for name in ("keys", "values"):
            blank = zeros(shape, dtype=float32 if dtype is None else dtype, device=device)
            self.register_buffer(name, blank, persistent=False)
        if not is_floating(self.keys.dtype):
            raise DTypeError(f"KVCache holds floating-point numbers, not {self.keys.dtype}.")
        self.register_buffer("lengths", zeros(self.batch_size, dtype=int64, device=device), persistent=False)

    def positions(self, tokens: int) -> Tensor:
        """Where the next so many tokens of each sequence will go, as `[batch_size, tokens]`."""
        return self.lengths[:, None] + arange(tokens, device=self.lengths.device)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, scale: float | None = None
    ) -> Tensor:
        """Append `key` and `value`, and attend from each new token to itself and all before it.

        All three are `[batch_size, heads, tokens, head_dim]`. The query may have a multiple of `num_heads`.

        A mask spans the whole capacity. The query is rounded to the cache's dtype. Going past the capacity raises
        `ValueError` and changes nothing.
        """
        tokens = self._count_tokens(query, key, value)
        require(
            self.lengths + tokens <= self.capacity,
            f"KVCache: these tokens would exceed its capacity of {self.capacity} tokens.",
        )
        index = arange(self.batch_size, device=self.lengths.device)[:, None], slice(None), self.positions(tokens)
        self.keys[index], self.values[index] = key.swapaxes(1, 2), value.swapaxes(1, 2)
        out = scaled_dot_product_attention(
            query.astype(self.keys.dtype),
            self.keys,
            self.values,
            attn_mask,
            is_causal=True,
            scale=scale,
            enable_gqa=True,
            causal_offset=self.lengths,
        )
        self.lengths += tokens
        return out.astype(query.dtype)

    def _count_tokens(self, query: Tensor, key: Tensor, value: Tensor) -> int:
        for x in (query, key, value):
            require_floating("KVCache", x)
        heads, tokens = query.shape[1:3] if query.ndim == 4 else (0, 0)
        wanted = [(self.batch_size, own, tokens, self.head_dim) for own in (heads, self.num_heads, self.num_heads)]
        if [query.shape, key.shape, value.shape] != wanted or heads % self.num_heads:
            raise ShapeError(
                f"KVCache takes a key and a value [{self.batch_size}, {self.num_heads}, tokens, {self.head_dim}], and "
                f"such a query with any multiple of those heads, not {key.spec}, {value.spec} and {query.spec}."
            )
        return tokens

    def truncate(self, lengths: int | Tensor = 0) -> None:
        """Keep at most so many tokens of all sequences, or of each. By default this empties the cache."""
        most = asarray(lengths, device=self.lengths.device)
        if most.dtype not in INTEGER:
            raise DTypeError(f"KVCache.truncate takes integers, not {most.spec}.")
        if most.shape not in ((), (1,), (self.batch_size,)):
            raise ShapeError(f"KVCache.truncate takes one length, or {self.batch_size}, not {most.spec}.")
        require(most >= 0, "KVCache.truncate: a length cannot be negative.")
        self.lengths.copy_(minimum(self.lengths, most.astype(int64)))
