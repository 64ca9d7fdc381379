"""Summing many tensors over the ranks, in few messages and with few copies."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from corundum.ir.dtypes import DType, compute_dtype
from corundum.ir.spec import Order, inverse_order
from corundum.ops import concat
from corundum.primitives.collectives import AllReduce, Channel
from corundum.tensor import Tensor

BUCKET_BYTES = 1 << 20
"""A tensor of this size is summed in place. Smaller ones are gathered until they make up as much."""


class Summand(NamedTuple):
    """This rank's part of a sum."""

    name: str
    values: Tensor
    order: Order
    """Of the axes, as they travel. The values' own layout may follow the batch, and so differ between ranks."""

    def flattened(self) -> Tensor:
        """Half precision is summed in float32."""
        return self.values.astype(compute_dtype(self.values.dtype)).transpose(self.order).reshape((-1,))

    def restored(self, vector: Tensor) -> Tensor:
        order = self.order
        laid_out = vector.reshape([self.values.shape[axis] for axis in order])
        return laid_out.transpose(inverse_order(order)).astype(self.values.dtype)


def summed(channel: Channel, terms: Sequence[Summand]) -> list[Tensor]:
    """The sum of each. They leave in this order, so those that are ready first should come first."""
    totals = {}
    for numbers in _buckets(terms):
        members = [terms[number] for number in numbers]
        parts = [term.flattened() for term in members]
        vector = AllReduce(channel, _label(members))(concat(parts) if parts[1:] else parts[0])
        start = 0
        for number, term in zip(numbers, members, strict=True):
            totals[number] = term.restored(vector[start : start + term.values.size])
            start += term.values.size
    return [totals[number] for number in range(len(terms))]


def _buckets(terms: Sequence[Summand]) -> Iterator[list[int]]:
    filling = defaultdict[tuple[DType, str], list[int]](list)
    for number, (_, values, _) in enumerate(terms):
        dtype = compute_dtype(values.dtype)
        room = BUCKET_BYTES // dtype.itemsize
        if values.size >= room:
            yield [number]
            continue
        bucket = filling[dtype, values.device]
        bucket.append(number)
        if sum(terms[each].values.size for each in bucket) >= room:
            yield filling.pop((dtype, values.device))
    yield from filling.values()


def _label(terms: Sequence[Summand]) -> str:
    contents = zlib.crc32(repr([(term.name, term.values.shape, term.order) for term in terms]).encode())
    return f"{terms[0].name}{f' and {len(terms) - 1} more' if terms[1:] else ''}, layout {contents:08x}"
