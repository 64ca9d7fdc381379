"""Attention with a running softmax: a chunk takes one block of a head's queries past each block of its keys."""

from dataclasses import dataclass

import numpy as np

from corundum.backends.codegen.functions import decay
from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.value import Register
from corundum.backends.cpu.kernels.attention.scores import Head, Pass, Scores, Span
from corundum.backends.cpu.kernels.gemm.blocks import Blocks
from corundum.backends.cpu.runtime.launch import KernelArguments


@dataclass(frozen=True)
class Forward(Pass):
    def emit(self, k: Kernel, given: KernelArguments) -> None:
        blocks = Blocks(k, given, self.tile)
        scores = Scores(k, given, blocks, self)
        values, sums = blocks.panels(self.block, self.value_width), blocks.matrix(self.block, self.value_width)
        peaks, totals, fades = (blocks.scratch.floats(self.block) for _ in range(3))
        weights = blocks.left(scores.panel, self.tile.columns, transposed=True)

        head, queries = self._task(given, given.chunk)
        scores.take_queries(head, queries)
        blocks.clear(queries.length, self.value_width, sums)
        with k.loop(0, self.block, self.tile.lanes) as query:
            # A finite peak, so that a masked score lies infinitely far below it and no difference is NaN.
            peaks.store(query, k.constant(float(np.finfo(self.tile.dtype).min), self.tile.dtype, self.tile.lanes))
            totals.store(query, k.constant(0, self.tile.dtype, self.tile.lanes))

        with k.loop(0, scores.reach(queries), self.block) as first:
            keys = Span.within(first, self.block, scores.reach(queries))
            scores.take_keys(head, keys)
            blocks.pack(head["value"].at(first), keys.length, values)
            self._wish(k, given, scores, head, queries, keys)
            for own, seen in scores.panels(head, queries, keys):
                self._exponentiate(k, scores, own.first, Span(first, seen), peaks, totals, fades)
                earlier = sums.at(own.first)
                with k.when(first > 0):
                    blocks.scale(own.length, self.value_width, earlier, fades, earlier)
                blocks.accumulate(weights, own.length, seen, values, earlier)

        out, peak, share = (head[name].at(queries.first) for name in ("out", "peak", "share"))
        with k.loop(queries.length) as row:
            total = totals.load(row)
            peak.store(row, 0, (total == 0).select(0, peaks.load(row)))
            fades.store(row, (total == 0).select(0, 1 / total))
            share.store(row, 0, fades.load(row))
        blocks.scale(queries.length, self.value_width, sums, fades, out)

    def _task(self, given: KernelArguments, chunk: Register) -> tuple[Head, Span]:
        first = chunk % given.pieces * given.piece
        return self.head(given, chunk // given.pieces), Span.within(first, given.piece, given.queries)

    def _wish(self, k: Kernel, given: KernelArguments, scores: Scores, head: Head, queries: Span, keys: Span) -> None:
        """For the next block of keys; or after the last for the next chunk, which this thread is likely to get."""
        following = keys.first + self.block
        scores.blocks.wishes.clear()
        with k.when(following < scores.reach(queries)):
            scores.wish(head, Span.within(following, self.block, given.keys), "key", "value")
        with k.when(following >= scores.reach(queries)):
            scores.wish(head, queries, "out")
            with k.when(given.chunk + 1 < given.heads * given.pieces):
                head, queries = self._task(given, given.chunk + 1)
                scores.wish(head, queries, "query")
                scores.wish(head, Span.within(k.index(0), self.block, scores.reach(queries)), "key", "value")

    def _exponentiate(
        self, k: Kernel, scores: Scores, first: Register, keys: Span, peaks: Pointer, totals: Pointer, fades: Pointer
    ) -> None:
        """Turn a panel's scores into powers below each query's new peak. `fades` takes the earlier ones down to it."""
        lanes, panel = self.tile.columns, scores.panel
        peak, total = k.variable(peaks.load(first, lanes)), k.variable(k.constant(0, self.tile.dtype, lanes))
        with k.loop(keys.length) as key:
            peak.value = peak.value.maximum(panel.load(key, 0, lanes))
        with k.loop(keys.length) as key:
            power = decay(panel.load(key, 0, lanes) - peak.value)
            total.value += power
            panel.store(key, 0, *scores.dropped(keys.first + key, first, power))
        fade = decay(peaks.load(first, lanes) - peak.value)
        totals.store(first, fade.multiply_add(totals.load(first, lanes), total.value))
        peaks.store(first, peak.value)
        fades.store(0, fade)
