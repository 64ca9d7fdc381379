"""Attention with a running softmax: a chunk takes one block of a head's queries past each block of its keys."""

from dataclasses import dataclass

import numpy as np

from corundum.backends.cpu.dsl.functions import decay
from corundum.backends.cpu.dsl.kernel import Kernel
from corundum.backends.cpu.dsl.pointer import Pointer
from corundum.backends.cpu.dsl.value import Value
from corundum.backends.cpu.kernels.attention.blocks import Blocks
from corundum.backends.cpu.kernels.attention.scores import Pass, Scores, Span
from corundum.backends.cpu.runtime.launch import Given


@dataclass(frozen=True)
class Forward(Pass):
    def emit(self, k: Kernel, given: Given) -> None:
        blocks = Blocks(k, given, self.tile)
        scores = Scores(k, given, blocks, self)
        values, sums = blocks.panels(self.block, self.value_width), blocks.matrix(self.block, self.value_width)
        peaks, totals, fades = (blocks.scratch.floats(self.block) for _ in range(3))
        weights = blocks.left(scores.panel, self.tile.columns, transposed=True)

        head = self.head(given, given.chunk // given.pieces)
        queries = Span.within(given.chunk % given.pieces * given.piece, given.piece, given.queries)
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
            for own, seen in scores.panels(head, queries, keys):
                self._exponentiate(k, scores, own.first, Span(first, seen), peaks, totals, fades)
                earlier = sums.at(own.first)
                with k.when(first > 0):
                    blocks.each(
                        own.length, self.value_width, earlier, lambda row, *rest: earlier.load(row, *rest) * fades.load(row)  # noqa: B023
                    )
                blocks.accumulate(weights, own.length, seen, values, earlier)

        out, peak, share = (head[name].at(queries.first) for name in ("out", "peak", "share"))
        with k.loop(queries.length) as row:
            total = totals.load(row)
            peak.store(row, 0, (total == 0).select(0, peaks.load(row)))
            share.store(row, 0, (total == 0).select(0, 1 / total))
        blocks.each(queries.length, self.value_width, out, lambda row, *rest: sums.load(row, *rest) * share.load(row, 0))

    def _exponentiate(
        self, k: Kernel, scores: Scores, first: Value, keys: Span, peaks: Pointer, totals: Pointer, fades: Pointer
    ) -> None:
        """Turn a panel's scores into powers below each query's new peak. `fades` takes the earlier ones down to it."""
        lanes, panel = self.tile.lanes, scores.panel
        highest = {column: k.variable(peaks.load(first + column, lanes)) for column in scores.vectors}
        with k.loop(keys.length) as key:
            for column, peak in highest.items():
                peak.value = peak.value.maximum(panel.load(key, column, lanes))
        fresh = {column: k.variable(k.constant(0, self.tile.dtype, lanes)) for column in scores.vectors}
        with k.loop(keys.length) as key:
            for column, total in fresh.items():
                power = decay(panel.load(key, column, lanes) - highest[column].value)
                total.value += power
                panel.store(key, column, *scores.dropped(keys.first + key, first + column, power))
        for column, peak in highest.items():
            fade = decay(peaks.load(first + column, lanes) - peak.value)
            totals.store(first + column, fade.multiply_add(totals.load(first + column, lanes), fresh[column].value))
            peaks.store(first + column, peak.value)
            fades.store(column, fade)
