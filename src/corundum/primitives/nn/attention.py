"""Scaled dot-product attention, whose gradient needs nothing as large as the matrix of its weights."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from corundum.ir.dtypes import Array, bool_, compute_dtype, int64, is_floating, uint32
from corundum.ir.errors import DTypeError
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Precision, Primitive, Sample
from corundum.ir.spec import Shape, Spec, broadcast
from corundum.ir.symbolic import minimum
from corundum.primitives.elementwise.arithmetic import Clamp, where
from corundum.primitives.elementwise.floats import FlushSubnormal
from corundum.primitives.elementwise.transcendental import Exp
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.softmax import Softmax
from corundum.primitives.reductions import positions_along
from corundum.primitives.shape.views import BroadcastTo, transpose_matrices

X = TypeVar("X")


def _fits(x: Spec, shape: Shape) -> bool:
    return x.ndim == len(shape) and all(own in (1, full) for own, full in zip(x.shape, shape, strict=True))


def _filled(x: Array, queries: int, offset: Array | None) -> Array:
    return x if offset is None else np.where(np.arange(x.shape[-2])[:, None] - queries < offset, x, 0)


def filled(x: Operand, queries: int, offset: Operand | None) -> Operand:
    """Keys or values with zeros in the unfilled part, as even a weight of zero would pass a NaN on."""
    return x if offset is None else where(positions_along(x, x.ndim - 2) - queries < offset, x, 0)


def hide_later_keys(scores: Operand, offset: Operand | None) -> Operand:
    keys, queries = (positions_along(scores, scores.ndim - back) for back in (1, 2))
    return where(keys <= queries if offset is None else keys - queries <= offset, scores, -math.inf)


class AttentionBase(Primitive):
    """What attention and its gradient share: their parameters, and the operands that both take.

    Those are a query `[..., queries, width]`, a key `[..., keys, width]`, a value `[..., keys, value width]`; if
    `masked`, a mask `[..., queries, keys]`, which is added to the scores or is true where a key is seen; if
    `shifted`, an int64 offset `[..., 1, 1]`; and with `dropout`, a uint32 seed for each query, `[..., queries, 1]`. All
    have as many axes, and the leading ones broadcast.

    If `causal`, query `i` sees the keys up to `offset + i`. With an offset, the keys and values after the last query's
    are the unfilled part of a cache, and may hold anything.
    """

    scale: float
    causal: bool = False
    masked: bool = False
    dropout: float = 0.0
    shifted: bool = False
    kind = Kind.OPAQUE
    slowness = 8

    def optional(self, extras: Sequence[X]) -> tuple[X | None, X | None]:
        """The mask and the seeds, among the operands that follow the value."""
        return extras[0] if self.masked else None, extras[-1] if self.dropout else None

    def offset(self, extras: Sequence[X]) -> X | None:
        return extras[self.masked] if self.shifted else None

    def batch_shape(self, query: Spec, key: Spec, value: Spec) -> Shape:
        """The leading axes of the result."""
        operands = query, key, value
        self.require_dtype(*operands)
        self.require(2 <= query.ndim == key.ndim == value.ndim, "they need as many axes, and at least two", *operands)
        self.require(query.shape[-1] == key.shape[-1], "queries and keys must be equally wide", *operands)
        self.require(key.shape[-2] == value.shape[-2], "each key needs one value", *operands)
        stack = broadcast(*(x.shape[:-2] for x in operands))
        self.require(stack is not None, "the leading axes do not broadcast", *operands)
        return stack or ()

    def scores_shape(self, query: Spec, key: Spec, value: Spec, *extras: Spec) -> Shape:
        shape = (*self.batch_shape(query, key, value), query.shape[-2], key.shape[-2])
        assert len(extras) == self.masked + self.shifted + bool(self.dropout)
        if offset := self.offset(extras):
            assert self.causal
            assert offset.dtype == int64
            self.require(_fits(offset, (*shape[:-2], 1, 1)), f"the offset {offset} does not broadcast", query, key)
        if mask := self.optional(extras)[0]:
            if mask.dtype != bool_ and not is_floating(mask.dtype):
                raise DTypeError(f"An attention mask holds bools, or floats to add to the scores, not {mask}.")
            fits = _fits(mask, shape)
            self.require(fits, f"the mask {mask} does not broadcast to the scores, {list(shape)}", query, key)
        return shape

    def keep_mask(self, seeds: Any, keys: Any) -> Any:
        """Whether dropout keeps a weight: a hash of its query's seed and its key's position, both uint32.

        Arrays, tensors and a kernel's registers all go through this, so they agree.
        """
        bits = seeds + keys * 0x9E3779B9
        bits = (bits ^ (bits >> 16)) * 0x85EBCA6B  # MurmurHash3's finaliser, less the step for the low bits.
        bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
        return (bits >> 8) >= round(self.dropout * 2**24)

    @property
    def dropout_scale(self) -> float:
        """What dropout multiplies the weights that it keeps by."""
        return 1 / (1 - self.dropout) if self.dropout < 1 else 0.0

    def _scores(self, query: Array, key: Array, mask: Array | None, offset: Array | None) -> Any:
        scores = query @ key.mT * self.scale
        if mask is not None:
            scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool_ else mask).astype(scores.dtype)
        if not self.causal:
            return scores
        ahead = np.arange(scores.shape[-1]) - np.arange(scores.shape[-2])[:, None]
        return np.where(ahead <= (0 if offset is None else offset), scores, -np.inf)

    def _dropped(self, weights: Array, seeds: Array | None) -> Any:
        if seeds is None:
            return weights
        return np.where(
            self.keep_mask(seeds, np.arange(weights.shape[-1], dtype=uint32)), weights * self.dropout_scale, 0
        )

    def scores(self, query: Operand, key: Operand, mask: Operand | None, offset: Operand | None) -> Operand:
        """The whole matrix, in the compute dtype, as half precision could overflow."""
        dtype = compute_dtype(query.dtype)
        products = MatMul(transposed=True)(query.astype(dtype), key.astype(dtype)).astype(dtype)
        return self.scores_from(products, mask, offset)

    def scores_from(self, products: Operand, mask: Operand | None, offset: Operand | None) -> Operand:
        scores = products * self.scale
        if mask is not None:
            scores = where(mask, scores, -math.inf) if mask.dtype == bool_ else scores + mask.astype(scores.dtype)
        return hide_later_keys(scores, offset) if self.causal else scores

    def dropped(self, weights: Operand, seeds: Operand | None) -> Operand:
        if seeds is None:
            return weights
        keys = positions_along(weights, weights.ndim - 1).astype(uint32)
        return where(self.keep_mask(seeds, keys), weights * self.dropout_scale, 0)

    def _flops(self, widths: int, *operands: Spec) -> int:
        *batch_shape, queries, keys = self.scores_shape(*operands)
        # With an offset, this counts for a full cache.
        corner = minimum(queries, keys)
        hidden = corner * (corner - 1 if self.shifted else 2 * keys - corner - 1) // 2 if self.causal else 0
        return 2 * math.prod(batch_shape) * (queries * keys - hidden) * widths


class Attention(AttentionBase):
    """`softmax(scale * query @ key.T + mask) @ value`, then each row's log-sum-exp, which passes no gradient.

    That comes in two parts, the `row_max` of the scores and the `inverse_sum` of their exponentials, as one float would
    lose the second under a mask of -1e9. A row that sees no key has zeros in all three. An
    exponential that is subnormal counts as zero, as it could slow the GEMM that follows.
    """

    precision = Precision.HALF
    samples = (
        Sample((2, 19, 5), (2, 19, 5), (2, 19, 7), scale=0.4, causal=True),
        Sample((2, 3, 4, 9), (1, 3, 21, 9), (2, 1, 21, 3), (1, 3, 4, 21), scale=0.3, masked=True),
        Sample(
            (5, 3),
            (9, 3),
            (9, 3),
            Draw((1, 9), dtype=bool_),
            Draw((5, 1), 0, 2**32, uint32),
            scale=1.0,
            masked=True,
            dropout=0.25,
        ),
        *(
            Sample(
                (3, queries, 5),
                (3, 40, 5),
                (1, 40, 7),
                Draw((3, 1, 1), 1, 30, int64),
                scale=0.4,
                causal=True,
                shifted=True,
            )
            for queries in (2, 9)
        ),
        Sample((3, 2), (0, 2), (0, 4), scale=1.0),
    )

    def infer(self, query: Spec, key: Spec, value: Spec, *extras: Spec) -> tuple[Spec, Spec, Spec]:
        rows = self.scores_shape(query, key, value, *extras)[:-1]
        statistic = Spec((*rows, 1), compute_dtype(query.dtype), query.device)
        return query.with_shape((*rows, value.shape[-1])), statistic, statistic

    def reference(self, query: Array, key: Array, value: Array, *extras: Array) -> tuple[Any, Any, Any]:
        (mask, seeds), offset = self.optional(extras), self.offset(extras)
        scores, value = self._scores(query, key, mask, offset), _filled(value, query.shape[-2], offset)
        row_max = scores.max(-1, keepdims=True, initial=-np.inf)
        row_max = np.where(row_max == -np.inf, 0, row_max)
        exponentials = FlushSubnormal().reference(np.exp(scores - row_max))
        total = exponentials.sum(-1, keepdims=True)
        inverse_sum = np.where(total == 0, 0, 1 / total)
        out = self._dropped(exponentials * inverse_sum, seeds) @ value
        return out, *(np.broadcast_to(x, (*out.shape[:-1], 1)).copy() for x in (row_max, inverse_sum))  # type: ignore[return-value]

    def softmax(self, scores: Operand, seeds: Operand | None) -> tuple[Operand, Operand, Operand]:
        """The weights after dropout, `row_max` and `inverse_sum`."""
        last = scores.ndim - 1
        row_max = scores.max(last, keepdims=True) if scores.shape[-1] else scores.sum(last, keepdims=True)
        row_max = where(row_max == -math.inf, 0, row_max)
        exponentials = FlushSubnormal()(Exp()(scores - row_max))
        total = exponentials.sum(last, keepdims=True)
        inverse_sum = where(total == 0, 0, 1 / total)
        return self.dropped(exponentials * inverse_sum, seeds), row_max, inverse_sum

    def decompose(self, query: Operand, key: Operand, value: Operand, *extras: Operand) -> tuple[Operand, ...]:
        (mask, seeds), offset = self.optional(extras), self.offset(extras)
        scores, value = self.scores(query, key, mask, offset), filled(value, query.shape[-2], offset)
        weights, row_max, inverse_sum = self.softmax(scores, seeds)
        out = MatMul()(weights.astype(value.dtype), value)
        return out, *(BroadcastTo((*out.shape[:-1], 1))(statistic) for statistic in (row_max, inverse_sum))

    def weights(self, query: Operand, key: Operand, mask: Operand | None, offset: Operand | None = None) -> Operand:
        """The whole matrix of weights before dropout, in the compute dtype, for those who ask for it."""
        scores, last = self.scores(query, key, mask, offset), query.ndim - 1
        has_keys = (scores != -math.inf).sum(last, keepdims=True) > 0
        return where(has_keys, Softmax(last)(where(has_keys, scores, 0)), 0)

    def gradient(self, grads: Sequence[Operand | None], outs: Sequence[Operand], *operands: Operand) -> Gradients:
        (grad, *_), (out, row_max, inverse_sum), (query, key, value, *extras) = grads, outs, operands
        if grad is None:
            return (None,) * len(operands)
        (mask, seeds), offset = self.optional(extras), self.offset(extras)
        delta = (grad.astype(row_max.dtype) * out.astype(row_max.dtype)).sum(out.ndim - 1, keepdims=True)
        backward = AttentionGradient(self.scale, self.causal, self.masked, self.dropout, self.shifted)

        def of_mask() -> Operand:
            assert mask is not None
            values = filled(value, query.shape[-2], offset).astype(row_max.dtype)
            of_weights = self.dropped(MatMul(transposed=True)(grad.astype(row_max.dtype), values), seeds)
            return (self.weights(query, key, mask, offset) * (of_weights - delta)).astype(mask.dtype)

        of_extras = [of_mask if extra is mask else None for extra in extras]
        return *backward.outputs(grad, *operands, row_max, inverse_sum, delta), *of_extras

    def taped_gradient(self, grads: Sequence[Operand | None], outs: Sequence[Operand], *operands: Operand) -> Gradients:
        """From the whole matrix of weights."""
        if grads[0] is None:
            return (None,) * len(operands)
        (mask, seeds), offset = self.optional(operands[3:]), self.offset(operands[3:])
        grad, query, key, value = (x.astype(outs[1].dtype) for x in (grads[0], *operands[:3]))
        key, value = (filled(x, query.shape[-2], offset) for x in (key, value))
        weights = self.weights(query, key, mask, offset)
        of_weights = self.dropped(MatMul(transposed=True)(grad, value), seeds)
        of_scores = weights * (of_weights - (weights * of_weights).sum(of_weights.ndim - 1, keepdims=True))
        scaled, kept = of_scores * self.scale, self.dropped(weights, seeds)
        factors = (scaled, key), (transpose_matrices(scaled), query), (transpose_matrices(kept), grad)
        of_extras = [of_scores.astype(x.dtype) if is_floating(x.dtype) else None for x in operands[3:]]
        return *(MatMul()(*pair).astype(outs[0].dtype) for pair in factors), *of_extras

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return self._flops(inputs[0].shape[-1] + inputs[2].shape[-1], *inputs)


class AttentionGradient(AttentionBase):
    """The gradients of `Attention` in its query, key and value, with all the leading axes of its result.

    It takes the result's gradient, the operands of `Attention`, `row_max`, `inverse_sum`, and `delta`, which is each
    row's sum of the result times its gradient.
    """

    samples = (
        Sample((2, 19, 7), (2, 19, 5), (2, 19, 5), (2, 19, 7), *[Draw((2, 19, 1), 1, 6)] * 3, scale=0.4, causal=True),
    )

    def infer(self, grad: Spec, *others: Spec) -> tuple[Spec, ...]:
        *operands, row_max, inverse_sum, delta = others
        self.require_dtype(grad, operands[0])
        self.require_dtype(grad.with_dtype(compute_dtype(grad.dtype)), row_max, inverse_sum, delta)
        batch_shape = self.scores_shape(*operands)[:-2]
        return tuple(x.with_shape(batch_shape + x.shape[-2:]) for x in operands[:3])

    def reference(self, grad: Array, *others: Array) -> tuple[Any, Any, Any]:
        query, key, value, *extras, row_max, inverse_sum, delta = others
        (mask, seeds), offset = self.optional(extras), self.offset(extras)
        key, value = (_filled(x, query.shape[-2], offset) for x in (key, value))
        # A kernel may have found the maximum, and rounded a huge score otherwise.
        shifted = np.minimum(self._scores(query, key, mask, offset) - row_max, 0)
        weights = FlushSubnormal().reference(np.exp(shifted)) * inverse_sum
        of_scores = weights * (self._dropped(grad @ value.mT, seeds) - delta) * self.scale
        of_scores = FlushSubnormal().reference(of_scores)
        return of_scores @ key, of_scores.mT @ query, self._dropped(weights, seeds).mT @ grad

    def softmax_gradient(
        self, scores: Operand, of_weights: Operand, seeds: Operand | None, *statistics: Operand
    ) -> tuple[Operand, Operand]:
        """The gradient of the products of queries and keys, and the weights after dropout."""
        row_max, inverse_sum, delta = statistics
        weights = FlushSubnormal()(Exp()(Clamp(-math.inf, 0)(scores - row_max))) * inverse_sum
        of_scores = FlushSubnormal()(weights * (self.dropped(of_weights, seeds) - delta) * self.scale)
        return of_scores, self.dropped(weights, seeds)

    def decompose(self, grad: Operand, *others: Operand) -> tuple[Operand, ...]:
        query, key, value, *extras, row_max, inverse_sum, delta = others
        (mask, seeds), offset = self.optional(extras), self.offset(extras)
        key, value = (filled(x, query.shape[-2], offset) for x in (key, value))
        scores = self.scores(query, key, mask, offset)
        of_weights = MatMul(transposed=True)(grad.astype(row_max.dtype), value.astype(row_max.dtype))
        found = self.softmax_gradient(scores, of_weights, seeds, row_max, inverse_sum, delta)
        of_scores, kept = (x.astype(grad.dtype) for x in found)
        factors = (of_scores, key), (transpose_matrices(of_scores), query), (transpose_matrices(kept), grad)
        return tuple(MatMul()(*pair) for pair in factors)

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return self._flops(2 * (inputs[1].shape[-1] + inputs[3].shape[-1]), *inputs[1:-3])
