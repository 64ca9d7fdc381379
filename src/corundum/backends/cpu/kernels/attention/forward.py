"""Flash attention's forward pass: a chunk takes one block of queries over all keys, with an online softmax."""

from dataclasses import dataclass

import numpy as np

from corundum.backends.cpu.kernels.attention.scores import FlashAttention, Head, RowRange, ScoreBlock
from corundum.backends.cpu.kernels.gemm.blocks import ScratchBlocks
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.functions import exp_nonpositive
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Register


@dataclass(frozen=True)
class FlashForward(FlashAttention):
    def emit(self, k: Kernel, args: KernelArguments) -> None:
        blocks = ScratchBlocks(k, args, self.microkernel)
        scores = ScoreBlock(k, args, blocks, self)
        values, sums = blocks.panels(self.block, self.value_width), blocks.matrix(self.block, self.value_width)
        maxima, denominators, rescales = (blocks.scratch.floats(self.block) for _ in range(3))
        weights = blocks.as_a_operand(scores.panel, self.microkernel.columns, transposed=True)

        head, queries = self._task(args, args.chunk)
        scores.take_queries(head, queries)
        blocks.clear(queries.length, self.value_width, sums)
        with k.loop(0, self.block, self.microkernel.lanes) as query:
            # A finite maximum, so that a masked score lies infinitely far below it and no difference is NaN.
            maxima.store(
                query,
                k.constant(float(np.finfo(self.microkernel.dtype).min), self.microkernel.dtype, self.microkernel.lanes),
            )
            denominators.store(query, k.constant(0, self.microkernel.dtype, self.microkernel.lanes))

        with k.loop(0, scores.visible_keys(head, queries), self.block) as first:
            keys = RowRange.within(first, self.block, scores.visible_keys(head, queries))
            scores.take_keys(head, keys)
            blocks.pack(head["value"].at(first), keys.length, values)
            self._enqueue_prefetches(k, args, scores, head, queries, keys)
            for own, seen in scores.panels(head, queries, keys):
                self._online_softmax(k, scores, own.first, RowRange(first, seen), maxima, denominators, rescales)
                earlier = sums.at(own.first)
                with k.when(first > 0):
                    blocks.scale(own.length, self.value_width, earlier, rescales, earlier)
                blocks.accumulate(weights, own.length, seen, values, earlier)

        out, row_max, inverse_sum = (head[name].at(queries.first) for name in ("out", "row_max", "inverse_sum"))
        with k.loop(queries.length) as row:
            total = denominators.load(row)
            row_max.store(row, 0, (total == 0).select(0, maxima.load(row)))
            rescales.store(row, (total == 0).select(0, 1 / total))
            inverse_sum.store(row, 0, rescales.load(row))
        blocks.scale(queries.length, self.value_width, sums, rescales, out)

    def _task(self, args: KernelArguments, chunk: Register) -> tuple[Head, RowRange]:
        first = chunk % args.pieces * args.piece
        return self.head(args, chunk // args.pieces), RowRange.within(first, args.piece, args.queries)

    def _enqueue_prefetches(
        self, k: Kernel, args: KernelArguments, scores: ScoreBlock, head: Head, queries: RowRange, keys: RowRange
    ) -> None:
        """Prefetch the next block of keys, or after the last the next chunk, which this thread is likely to get."""
        following = keys.first + self.block
        scores.blocks.prefetches.clear()
        with k.when(following < scores.visible_keys(head, queries)):
            scores.enqueue_prefetches(head, RowRange.within(following, self.block, args.keys), "key", "value")
        with k.when(following >= scores.visible_keys(head, queries)):
            scores.enqueue_prefetches(head, queries, "out")
            with k.when(args.chunk + 1 < args.heads * args.pieces):
                head, queries = self._task(args, args.chunk + 1)
                scores.enqueue_prefetches(head, queries, "query")
                scores.enqueue_prefetches(
                    head, RowRange.within(k.index(0), self.block, scores.visible_keys(head, queries)), "key", "value"
                )

    def _online_softmax(
        self,
        k: Kernel,
        scores: ScoreBlock,
        first: Register,
        keys: RowRange,
        maxima: Pointer,
        denominators: Pointer,
        rescales: Pointer,
    ) -> None:
        """Online softmax: store `exp(score - new_max)`, and `exp(old_max - new_max)` to rescale the running sums."""
        lanes, panel = self.microkernel.columns, scores.panel
        row_max, total = k.variable(maxima.load(first, lanes)), k.variable(k.constant(0, self.microkernel.dtype, lanes))
        with k.loop(keys.length) as key:
            row_max.value = row_max.value.maximum(panel.load(key, 0, lanes))
        with k.loop(keys.length) as key:
            power = exp_nonpositive(panel.load(key, 0, lanes) - row_max.value)
            total.value += power
            panel.store(key, 0, *scores.dropped(keys.first + key, first, power))
        rescale = exp_nonpositive(maxima.load(first, lanes) - row_max.value)
        denominators.store(first, rescale.multiply_add(denominators.load(first, lanes), total.value))
        maxima.store(first, row_max.value)
        rescales.store(0, rescale)
