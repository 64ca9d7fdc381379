"""What both passes do alike: find a head's operands, and score a block of keys against a panel of queries.

Scores are held transposed, with a row for each key and a lane for each query. So the softmax never reduces across
lanes, and a causal pass stops at the diagonal to within one panel.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.value import Register, join
from corundum.backends.common.strided_index import unravel
from corundum.backends.cpu.kernels.gemm.blocks import Blocks, Matrix
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.ir.dtypes import bool_, int32, uint32
from corundum.primitives.nn.attention import Attending

Head: TypeAlias = dict[str, Matrix]
"""Each operand's and each result's matrix at one position of the leading axes."""


@dataclass(frozen=True)
class Pass:
    """All that the code depends on. The leading axes, the sequences' lengths and their strides are arguments."""

    primitive: Attending
    tile: Microkernel
    width: int
    value_width: int
    block: int
    """The most queries, and the most keys, that a chunk holds at once: whole panels."""
    steps: tuple[tuple[str, int], ...]
    """For each operand, the distance between the elements of a row."""

    def head(self, given: KernelArguments, number: Register) -> Head:
        position, matrices = unravel(number, given.stack[1:])[: len(given.stack)], {}
        for name, step in self.steps:
            start, (*strides, stride) = getattr(given, name), getattr(given, f"{name}_strides")
            offset = sum(index * distance for index, distance in zip(position, strides, strict=True))
            matrices[name] = Matrix(start + offset, stride, step)
        return matrices


class Span(NamedTuple):
    first: Register
    length: Register

    @classmethod
    def within(cls, first: Register, most: Register | int, total: Register) -> "Span":
        return cls(first, (total - first).minimum(most))


class Scores:
    def __init__(self, k: Kernel, given: KernelArguments, blocks: Blocks, setting: Pass) -> None:
        self.k, self.given, self.blocks, self.setting, self.primitive = k, given, blocks, setting, setting.primitive
        block, tile = setting.block, setting.tile
        self.columns = tile.columns
        self.queries, self.keys = blocks.panels(setting.width, block), blocks.matrix(block, setting.width)
        self.panel, self.mask = blocks.matrix(block, tile.columns), blocks.matrix(block, tile.columns)
        self.seeds = blocks.scratch.floats(block).cast(uint32)
        self.key_rows = blocks.left(self.keys, block)

    def reach(self, queries: Span) -> Register:
        """How many keys these queries can see."""
        keys: Register = self.given.keys
        return keys.minimum(queries.first + queries.length) if self.primitive.causal else keys

    def wish(self, head: Head, rows: Span, *names: str) -> None:
        for name in names:
            width = self.setting.width if name.endswith(("query", "key")) else self.setting.value_width
            self.blocks.wish(head[name].at(rows.first), rows.length, width)

    def take_queries(self, head: Head, queries: Span) -> None:
        scale = self.primitive.scale
        self.blocks.pack_transposed(head["query"].at(queries.first), queries.length, self.queries, lambda x: x * scale)
        if self.primitive.dropout:
            with self.k.loop(queries.length) as row:
                self.seeds.store(row, head["seeds"].load(queries.first + row, 0))

    def take_keys(self, head: Head, keys: Span) -> None:
        self.blocks.copy(keys.length, self.setting.width, head["key"].at(keys.first), self.keys)

    def panels(self, head: Head, queries: Span, keys: Span) -> Iterator[tuple[Span, Register]]:
        """Fill `panel` for each panel of queries. Gives their span within the block, and how many keys they see."""
        k, columns = self.k, self.columns
        with k.loop(0, queries.length, columns) as first:
            own = Span.within(first, columns, queries.length)
            absolute = Span(queries.first + first, own.length)
            seen = (self.reach(absolute) - keys.first).minimum(keys.length)
            with k.when(seen > 0):
                panel = self.blocks.panel(self.queries, first)
                self.blocks.product(self.key_rows, seen, self.setting.width, panel, self.panel)
                if self.primitive.masked:
                    self._add_mask(head["mask"].at(absolute.first, keys.first), own.length, seen)
                if self.primitive.causal:
                    self._hide_future(absolute.first - keys.first, seen)
                yield own, seen

    def _add_mask(self, mask: Matrix, queries: Register, keys: Register) -> None:
        k, dtype, columns = self.k, self.setting.tile.dtype, self.columns

        def additive(x: Register) -> Register:
            return x.select(k.constant(0, dtype), -math.inf) if x.dtype == bool_ else x.astype(dtype)

        with k.when(mask.stride == 0), k.loop(keys) as key:  # A mask of padding, the same for every query.
            self.panel.store(key, 0, self.panel.load(key, 0, columns) + additive(mask.load(0, key)))
        with k.when(mask.stride != 0):
            self.blocks.transpose(mask, queries, keys, self.mask, additive)
            self.blocks.add(keys, columns, self.mask, self.panel)

    def _hide_future(self, diagonal: Register, keys: Register) -> None:
        """`diagonal` is the row of the last key that the first query sees."""
        k, infinity = self.k, self.k.constant(math.inf, self.setting.tile.dtype)
        queries = join([k.constant(lane, int32) for lane in range(self.columns)])
        with k.loop((diagonal + 1).maximum(0), keys) as key:
            # A plain choice would become a masked store, which some processors are slow at.
            ceiling = (queries < (key - diagonal).astype(int32)).select(-math.inf, infinity)
            self.panel.store(key, 0, ceiling.minimum(self.panel.load(key, 0, self.columns)))

    def dropped(self, key: Register, query: Register, *vectors: Register) -> list[Register]:
        """After dropout, at a key's position in the sequence, and from a query's position in the block on."""
        if not self.primitive.dropout:
            return list(vectors)
        spared = self.primitive.spares(self.seeds.load(query, self.columns), key.astype(uint32))
        return [spared.select(vector * self.primitive.gain, 0) for vector in vectors]
