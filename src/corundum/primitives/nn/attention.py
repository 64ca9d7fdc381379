"""Scaled dot-product attention, whose gradient needs nothing as large as the matrix of its weights."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from corundum.ir.dtypes import Array, bool_, compute_dtype, is_floating, uint32
from corundum.ir.errors import DTypeError
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Precision, Primitive, Sample
from corundum.ir.spec import Shape, Spec
from corundum.primitives.elementwise.arithmetic import Clamp, where
from corundum.primitives.elementwise.floats import FlushSubnormal
from corundum.primitives.elementwise.transcendental import Exp
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.softmax import Softmax
from corundum.primitives.reductions import positions_along
from corundum.primitives.shape.views import BroadcastTo, transpose_matrices

X = TypeVar("X")


class AttentionBase(Primitive):
    """What attention and its gradient share: their parameters, and the operands that both take.

    Those are a query `[..., queries, width]`, a key `[..., keys, width]`, a value `[..., keys, value width]`; if
    `masked`, a mask `[..., queries, keys]`, which is added to the scores or is true where a key is seen; and with
    `dropout`, a uint32 seed for each query, `[..., queries, 1]`. All have as many axes, and the leading ones broadcast.
    """

    scale: float
    causal: bool = False
    masked: bool = False
    dropout: float = 0.0
    kind = Kind.OPAQUE
    slowness = 8

    def optional(self, extras: Sequence[X]) -> tuple[X | None, X | None]:
        """The mask and the seeds, among the operands that follow the value."""
        return extras[0] if self.masked else None, extras[-1] if self.dropout else None

    def batch_shape(self, query: Spec, key: Spec, value: Spec) -> Shape:
        """The leading axes of the result."""
        operands = query, key, value
        self.require_dtype(*operands)
        self.require(2 <= query.ndim == key.ndim == value.ndim, "they need as many axes, and at least two", *operands)
        self.require(query.shape[-1] == key.shape[-1], "queries and keys must be equally wide", *operands)
        self.require(key.shape[-2] == value.shape[-2], "each key needs one value", *operands)
        stacks = [set(lengths) - {1} for lengths in zip(*(x.shape[:-2] for x in operands), strict=True)]
        self.require(all(len(found) <= 1 for found in stacks), "the leading axes do not broadcast", *operands)
        return tuple(max(found, default=1) for found in stacks)

    def scores_shape(self, query: Spec, key: Spec, value: Spec, *extras: Spec) -> Shape:
        shape = (*self.batch_shape(query, key, value), query.shape[-2], key.shape[-2])
        assert len(extras) == self.masked + bool(self.dropout)
        if mask := self.optional(extras)[0]:
            if mask.dtype != bool_ and not is_floating(mask.dtype):
                raise DTypeError(f"An attention mask holds bools, or floats to add to the scores, not {mask}.")
            fits = mask.ndim == len(shape) and all(
                own in (1, full) for own, full in zip(mask.shape, shape, strict=True)
            )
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

    def _scores(self, query: Array, key: Array, mask: Array | None) -> Any:
        scores = query @ key.mT * self.scale
        if mask is not None:
            scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool_ else mask).astype(scores.dtype)
        return np.where(np.tri(*scores.shape[-2:], dtype=bool_), scores, -np.inf) if self.causal else scores

    def _dropped(self, weights: Array, seeds: Array | None) -> Any:
        if seeds is None:
            return weights
        return np.where(
            self.keep_mask(seeds, np.arange(weights.shape[-1], dtype=uint32)), weights * self.dropout_scale, 0
        )

    def scores(self, query: Operand, key: Operand, mask: Operand | None) -> Operand:
        """The whole matrix, in the compute dtype, as half precision could overflow."""
        dtype, last = compute_dtype(query.dtype), query.ndim - 1
        scores = MatMul(transposed=True)(query.astype(dtype), key.astype(dtype)).astype(dtype) * self.scale
        if mask is not None:
            scores = where(mask, scores, -math.inf) if mask.dtype == bool_ else scores + mask.astype(dtype)
        if self.causal:
            scores = where(positions_along(scores, last) <= positions_along(scores, last - 1), scores, -math.inf)
        return scores

    def dropped(self, weights: Operand, seeds: Operand | None) -> Operand:
        if seeds is None:
            return weights
        keys = positions_along(weights, weights.ndim - 1).astype(uint32)
        return where(self.keep_mask(seeds, keys), weights * self.dropout_scale, 0)

    def _flops(self, widths: int, *operands: Spec) -> int:
        *batch_shape, queries, keys = self.scores_shape(*operands)
        hidden = min(queries, keys) * (2 * keys - min(queries, keys) - 1) // 2 if self.causal else 0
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
        Sample((3, 2), (0, 2), (0, 4), scale=1.0),
    )

    def infer(self, query: Spec, key: Spec, value: Spec, *extras: Spec) -> tuple[Spec, Spec, Spec]:
        rows = self.scores_shape(query, key, value, *extras)[:-1]
        statistic = Spec((*rows, 1), compute_dtype(query.dtype), query.device)
        return query.with_shape((*rows, value.shape[-1])), statistic, statistic

    def reference(self, query: Array, key: Array, value: Array, *extras: Array) -> tuple[Any, Any, Any]:
        mask, seeds = self.optional(extras)
        scores = self._scores(query, key, mask)
        row_max = scores.max(-1, keepdims=True, initial=-np.inf)
        row_max = np.where(row_max == -np.inf, 0, row_max)
        exponentials = FlushSubnormal().reference(np.exp(scores - row_max))
        total = exponentials.sum(-1, keepdims=True)
        inverse_sum = np.where(total == 0, 0, 1 / total)
        out = self._dropped(exponentials * inverse_sum, seeds) @ value
        return out, *(np.broadcast_to(x, (*out.shape[:-1], 1)).copy() for x in (row_max, inverse_sum))  # type: ignore[return-value]

    def decompose(self, query: Operand, key: Operand, value: Operand, *extras: Operand) -> tuple[Operand, ...]:
        (mask, seeds), last = self.optional(extras), query.ndim - 1
        scores = self.scores(query, key, mask)
        row_max = scores.max(last, keepdims=True) if key.shape[-2] else scores.sum(last, keepdims=True)
        row_max = where(row_max == -math.inf, 0, row_max)
        exponentials = FlushSubnormal()(Exp()(scores - row_max))
        total = exponentials.sum(last, keepdims=True)
        inverse_sum = where(total == 0, 0, 1 / total)
        out = MatMul()(self.dropped(exponentials * inverse_sum, seeds).astype(value.dtype), value)
        return out, *(BroadcastTo((*out.shape[:-1], 1))(statistic) for statistic in (row_max, inverse_sum))

    def weights(self, query: Operand, key: Operand, mask: Operand | None) -> Operand:
        """The whole matrix of weights before dropout, in the compute dtype, for those who ask for it."""
        scores, last = self.scores(query, key, mask), query.ndim - 1
        has_keys = (scores != -math.inf).sum(last, keepdims=True) > 0
        return where(has_keys, Softmax(last)(where(has_keys, scores, 0)), 0)

    def gradient(self, grads: Sequence[Operand | None], outs: Sequence[Operand], *operands: Operand) -> Gradients:
        (grad, *_), (out, row_max, inverse_sum), (query, key, value, *extras) = grads, outs, operands
        if grad is None:
            return (None,) * len(operands)
        mask, seeds = self.optional(extras)
        delta = (grad.astype(row_max.dtype) * out.astype(row_max.dtype)).sum(out.ndim - 1, keepdims=True)
        backward = AttentionGradient(self.scale, self.causal, self.masked, self.dropout)

        def of_mask() -> Operand:
            assert mask is not None
            of_weights = MatMul(transposed=True)(grad.astype(row_max.dtype), value.astype(row_max.dtype))
            return (self.weights(query, key, mask) * (self.dropped(of_weights, seeds) - delta)).astype(mask.dtype)

        of_extras = [of_mask if extra is mask else None for extra in extras]
        return *backward.outputs(grad, *operands, row_max, inverse_sum, delta), *of_extras

    def taped_gradient(self, grads: Sequence[Operand | None], outs: Sequence[Operand], *operands: Operand) -> Gradients:
        """From the whole matrix of weights."""
        if grads[0] is None:
            return (None,) * len(operands)
        mask, seeds = self.optional(operands[3:])
        grad, query, key, value = (x.astype(outs[1].dtype) for x in (grads[0], *operands[:3]))
        weights, of_weights = self.weights(query, key, mask), self.dropped(MatMul(transposed=True)(grad, value), seeds)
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
        mask, seeds = self.optional(extras)
        # A kernel may have found the maximum, and rounded a huge score otherwise.
        shifted = np.minimum(self._scores(query, key, mask) - row_max, 0)
        weights = FlushSubnormal().reference(np.exp(shifted)) * inverse_sum
        of_scores = weights * (self._dropped(grad @ value.mT, seeds) - delta) * self.scale
        of_scores = FlushSubnormal().reference(of_scores)
        return of_scores @ key, of_scores.mT @ query, self._dropped(weights, seeds).mT @ grad

    def decompose(self, grad: Operand, *others: Operand) -> tuple[Operand, ...]:
        query, key, value, *extras, row_max, inverse_sum, delta = others
        mask, seeds = self.optional(extras)
        shifted = Clamp(-math.inf, 0)(self.scores(query, key, mask) - row_max)
        weights = FlushSubnormal()(Exp()(shifted)) * inverse_sum
        of_weights = MatMul(transposed=True)(grad.astype(row_max.dtype), value.astype(row_max.dtype))
        of_scores = FlushSubnormal()(weights * (self.dropped(of_weights, seeds) - delta) * self.scale).astype(
            grad.dtype
        )
        kept = self.dropped(weights, seeds).astype(grad.dtype)
        factors = (of_scores, key), (transpose_matrices(of_scores), query), (transpose_matrices(kept), grad)
        return tuple(MatMul()(*pair) for pair in factors)

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return self._flops(2 * (inputs[1].shape[-1] + inputs[3].shape[-1]), *inputs[1:-3])
