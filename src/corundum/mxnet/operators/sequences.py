"""Operators on batches of sequences, and the matrix multiplications of exported transformers' attention."""

from math import sqrt

from corundum import ops
from corundum.ir.dtypes import int64
from corundum.ir.spec import Shape
from corundum.mxnet.base import require
from corundum.mxnet.context import Context, device_of
from corundum.mxnet.registry import Attributes, Traits, operator
from corundum.nn import functional as F
from corundum.primitives.operators import normalize_axis
from corundum.tensor import Tensor


def _lengths_shape(data: Shape, a: Attributes) -> dict[str, Shape]:
    return {"sequence_length": (data[:2][a.axis - 1],)} if a.use_sequence_length else {}


_WITH_LENGTHS = Traits(
    uses=lambda a: {"sequence_length": a.use_sequence_length}, shapes=_lengths_shape, mixed_dtypes=True
)


def _require_steps(data: Tensor, axis: int) -> None:
    require(data.ndim >= 2, "it needs an axis of steps and one of sequences.")
    require(axis in (0, 1), f"the steps must lie along axis 0 or 1, not {axis}.")


@operator("SequenceMask", **_WITH_LENGTHS)
def sequence_mask(
    data: Tensor,
    sequence_length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0.0,
    axis: int = 0,
) -> Tensor:
    """Put `value` in the steps along `axis` that lie after each sequence's end."""
    _require_steps(data, axis)
    if sequence_length is None:
        return data[...]
    filling = int(value) if data.dtype.kind in "iu" else value
    return F.sequence_mask(data, sequence_length.astype(int64), filling, batch_first=axis == 1)


@operator("SequenceLast", **_WITH_LENGTHS)
def sequence_last(
    data: Tensor, sequence_length: Tensor | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Tensor:
    """The last step along `axis` of each sequence."""
    _require_steps(data, axis)
    if sequence_length is None:
        return data[:, -1] if axis else data[-1]
    return F.sequence_last(data, sequence_length.astype(int64), batch_first=axis == 1)


@operator("SequenceReverse", **_WITH_LENGTHS)
def sequence_reverse(
    data: Tensor, sequence_length: Tensor | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Tensor:
    """Each sequence of `[steps, batch, ...]` back to front, with its padding left where it is."""
    require(axis == 0, f"the steps must lie along axis 0, not {axis}.")
    _require_steps(data, axis)
    return data[::-1] if sequence_length is None else F.sequence_reverse(data, sequence_length.astype(int64))


@operator("contrib.arange_like")
def arange_like(
    data: Tensor,
    *,
    start: float = 0.0,
    step: float = 1.0,
    repeat: int = 1,
    ctx: Context | None = None,
    axis: int | None = None,
) -> Tensor:
    """Numbers from `start`, each `repeat` times, in the shape of `data` or as many as its `axis` is long."""
    require(repeat > 0, "repeat must be positive.")
    length = data.size if axis is None else data.shape[normalize_axis(axis, data.ndim)]
    counts = (ops.arange(length, device=data.device if ctx is None else device_of(ctx)) // repeat).astype(data.dtype)
    numbers = counts * int(step) + int(start) if data.dtype.kind in "iu" else counts * step + start
    return numbers.reshape(data.shape) if axis is None else numbers


@operator("contrib.div_sqrt_dim")
def div_sqrt_dim(data: Tensor) -> Tensor:
    """Divide by the square root of the last axis's length."""
    return (data / sqrt(data.shape[-1])).astype(data.dtype)


def _by_head(x: Tensor, heads: int, parts: int) -> tuple[Tensor, ...]:
    """The `parts` that each head has side by side in `[steps, batch, features]`, as `[batch * heads, steps, width]`."""
    require(x.ndim == 3, "projections are [steps, batch, features].")
    require(heads > 0 and x.shape[2] % (heads * parts) == 0, f"the features must be {heads} heads of {parts} parts.")
    return ops.unstack(x.reshape(len(x), x.shape[1] * heads, parts, -1).swapaxes(0, 1), axis=2)


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    require(len(queries) == len(keys), "queries and keys must have one batch size.")
    return div_sqrt_dim(queries) @ keys.mT


def _attended(attention: Tensor, values: Tensor, heads: int) -> Tensor:
    require(attention.ndim == 3 and len(attention) == len(values), "attention is [batch * heads, queries, keys].")
    return (attention @ values).swapaxes(0, 1).reshape(attention.shape[1], -1, heads * values.shape[2])


@operator("contrib.interleaved_matmul_selfatt_qk")
def self_attention_scores(queries_keys_values: Tensor, *, heads: int) -> Tensor:
    """The scaled scores `[batch * heads, steps, steps]`, from `[steps, batch, heads * 3 * width]`."""
    return _scores(*_by_head(queries_keys_values, heads, 3)[:2])


@operator("contrib.interleaved_matmul_selfatt_valatt")
def self_attention_values(queries_keys_values: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    """The values of `[steps, batch, heads * 3 * width]` weighed by `attention`, as `[steps, batch, heads * width]`."""
    return _attended(attention, _by_head(queries_keys_values, heads, 3)[2], heads)


@operator("contrib.interleaved_matmul_encdec_qk")
def cross_attention_scores(queries: Tensor, keys_values: Tensor, *, heads: int) -> Tensor:
    """The scaled scores of `[queries, batch, heads * width]` against `[keys, batch, heads * 2 * width]`."""
    return _scores(_by_head(queries, heads, 1)[0], _by_head(keys_values, heads, 2)[0])


@operator("contrib.interleaved_matmul_encdec_valatt")
def cross_attention_values(keys_values: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    """The values of `[keys, batch, heads * 2 * width]` weighed by `attention`, as `[queries, batch, heads * width]`."""
    return _attended(attention, _by_head(keys_values, heads, 2)[1], heads)
