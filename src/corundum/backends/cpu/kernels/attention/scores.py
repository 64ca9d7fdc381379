"""What both passes share: finding a head's operands, and scoring a block of keys against a panel of queries.

Scores are held transposed, with a row for each key and a lane for each query. So the softmax never reduces across
lanes, and a causal pass stops at the diagonal to within one panel.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

from corundum.backends.common.strided_index import unravel
from corundum.backends.cpu.kernels.gemm.blocks import Matrix, ScratchBlocks
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.value import Index, Register, join
from corundum.ir.dtypes import DType, bool_, int32, uint32
from corundum.primitives.nn.attention import AttentionBase

Head: TypeAlias = dict[str, Matrix]
"""Each operand's and each result's matrix at one position of the leading axes."""


@dataclass(frozen=True)
class AttentionKernel:
    """All that the code depends on. The leading axes, the sequences' lengths and their strides are arguments."""

    primitive: AttentionBase
    width: int
    value_width: int
    column_strides: tuple[tuple[str, int], ...]
    """For each operand, the stride between the elements of a row."""

    def head(self, args: KernelArguments, number: Register) -> Head:
        position, matrices = unravel(number, args.batch_shape[1:])[: len(args.batch_shape)], {}
        for name, step in self.column_strides:
            start, (*strides, stride) = getattr(args, name), getattr(args, f"{name}_strides")
            offset = sum(index * distance for index, distance in zip(position, strides, strict=True))
            matrices[name] = Matrix(start + offset, stride, step)
        return matrices

    def offset(self, args: KernelArguments, head: Head) -> Index:
        """The causal offset, brought near enough that no sum with it overflows."""
        return head["offset"].load(0, 0).minimum(args.keys).maximum(-args.queries) if self.primitive.shifted else 0

    def visible_keys(self, args: KernelArguments, head: Head, queries: Register) -> Register:
        """How many keys the first so many queries can see."""
        keys: Register = args.keys
        return keys.minimum(queries + self.offset(args, head)).maximum(0) if self.primitive.causal else keys


@dataclass(frozen=True)
class FlashAttention(AttentionKernel):
    microkernel: Microkernel
    block: int
    """The most queries, and the most keys, that a chunk holds at once: whole panels."""


def additive(k: Kernel, mask: Register, dtype: DType) -> Register:
    """What a mask's elements add to the scores."""
    return mask.select(k.constant(0, dtype), -math.inf) if mask.dtype == bool_ else mask.astype(dtype)


class RowRange(NamedTuple):
    first: Register
    length: Register

    @classmethod
    def within(cls, first: Register, most: Register | int, total: Register) -> "RowRange":
        return cls(first, (total - first).minimum(most))


class ScoreBlock:
    def __init__(self, k: Kernel, args: KernelArguments, blocks: ScratchBlocks, config: FlashAttention) -> None:
        self.k, self.args, self.blocks, self.config, self.primitive = k, args, blocks, config, config.primitive
        block, microkernel = config.block, config.microkernel
        self.columns = microkernel.columns
        self.queries, self.keys = blocks.panels(config.width, block), blocks.matrix(block, config.width)
        self.panel, self.mask = blocks.matrix(block, microkernel.columns), blocks.matrix(block, microkernel.columns)
        self.seeds = blocks.scratch.floats(block).cast(uint32)
        self.key_rows = blocks.as_a_operand(self.keys, block)

    def visible_keys(self, head: Head, queries: RowRange) -> Register:
        return self.config.visible_keys(self.args, head, queries.first + queries.length)

    def enqueue_prefetches(self, head: Head, rows: RowRange, *names: str) -> None:
        for name in names:
            width = self.config.width if name.endswith(("query", "key")) else self.config.value_width
            self.blocks.enqueue_prefetches(head[name].at(rows.first), rows.length, width)

    def take_queries(self, head: Head, queries: RowRange) -> None:
        scale = self.primitive.scale
        self.blocks.pack_transposed(head["query"].at(queries.first), queries.length, self.queries, lambda x: x * scale)
        if self.primitive.dropout:
            with self.k.loop(queries.length) as row:
                self.seeds.store(row, head["seeds"].load(queries.first + row, 0))

    def take_keys(self, head: Head, keys: RowRange) -> None:
        self.blocks.copy(keys.length, self.config.width, head["key"].at(keys.first), self.keys)

    def panels(self, head: Head, queries: RowRange, keys: RowRange) -> Iterator[tuple[RowRange, Register]]:
        """Fill `panel` for each panel of queries. Gives their span within the block, and how many keys they see."""
        k, columns = self.k, self.columns
        with k.loop(0, queries.length, columns) as first:
            own = RowRange.within(first, columns, queries.length)
            absolute = RowRange(queries.first + first, own.length)
            seen = (self.visible_keys(head, absolute) - keys.first).minimum(keys.length)
            with k.when(seen > 0):
                panel = self.blocks.panel(self.queries, first)
                self.blocks.gemm(self.key_rows, seen, self.config.width, panel, self.panel)
                if self.primitive.masked:
                    self._add_mask(head["mask"].at(absolute.first, keys.first), own.length, seen)
                if self.primitive.causal:
                    self._causal_mask(absolute.first + self.config.offset(self.args, head) - keys.first, seen)
                yield own, seen

    def _add_mask(self, mask: Matrix, queries: Register, keys: Register) -> None:
        k, columns = self.k, self.columns
        added = partial(additive, k, dtype=self.config.microkernel.dtype)
        with k.when(mask.stride == 0), k.loop(keys) as key:  # A mask of padding, the same for every query.
            self.panel.store(key, 0, self.panel.load(key, 0, columns) + added(mask.load(0, key)))
        with k.when(mask.stride != 0):
            self.blocks.transpose(mask, queries, keys, self.mask, added)
            self.blocks.add(keys, columns, self.mask, self.panel)

    def _causal_mask(self, diagonal: Register, keys: Register) -> None:
        """`diagonal` is the row of the last key that the first query sees."""
        k, infinity = self.k, self.k.constant(math.inf, self.config.microkernel.dtype)
        queries = join([k.constant(lane, int32) for lane in range(self.columns)])
        with k.loop((diagonal + 1).maximum(0), keys) as key:
            # A plain choice would become a masked store, which some CPUs are slow at.
            ceiling = (queries < (key - diagonal).astype(int32)).select(-math.inf, infinity)
            self.panel.store(key, 0, ceiling.minimum(self.panel.load(key, 0, self.columns)))

    def dropped(self, key: Register, query: Register, *vectors: Register) -> list[Register]:
        """After dropout, at a key's position in the sequence, and from a query's position in the block on."""
        if not self.primitive.dropout:
            return list(vectors)
        kept = self.primitive.keep_mask(self.seeds.load(query, self.columns), key.astype(uint32))
        return [kept.select(vector * self.primitive.dropout_scale, 0) for vector in vectors]
