"""The gradients of attention, from weights that are computed again a panel at a time.

Each block of queries adds to the gradients of all keys, and each block of keys to those of all queries. So that a few
long heads still make many chunks, the blocks of both kinds are dealt into `parts`, and there are as many launches. In
each turn, part `i` of the queries meets part `i + turn` of the keys: no two chunks write one row, nothing is computed
or stored twice, and the order of every sum is fixed.
"""

from dataclasses import dataclass

from corundum.backends.codegen.functions import decay
from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.value import Register
from corundum.backends.cpu.kernels.attention.scores import Head, Pass, Scores, Span
from corundum.backends.cpu.kernels.gemm.blocks import Blocks, Matrix
from corundum.backends.cpu.runtime.launch import KernelArguments


@dataclass(frozen=True)
class Backward(Pass):
    def emit(self, k: Kernel, given: KernelArguments) -> None:
        block, width, value_width, columns = self.block, self.width, self.value_width, self.tile.columns
        blocks = Blocks(k, given, self.tile)
        scores = Scores(k, given, blocks, self)
        pulls, values = blocks.matrix(block, columns), blocks.matrix(block, value_width)
        query_panels, key_panels = blocks.panels(block, width), blocks.panels(block, width)
        grad_panels, transposed_grads = blocks.panels(block, value_width), blocks.panels(value_width, block)
        of_queries, of_keys, of_values = (blocks.matrix(block, length) for length in (width, width, value_width))
        statistics = {name: blocks.scratch.floats(block) for name in ("peak", "share", "drift")}
        value_rows, weight_rows, pull_rows = (blocks.left(matrix, block) for matrix in (values, scores.panel, pulls))
        pull_columns = blocks.left(pulls, columns, transposed=True)

        (head, start, first_key), stride = self._task(given, given.chunk), given.parts * block
        with k.when(given.turn == 0):
            for name, length, total in (
                ("of_query", width, given.queries),
                ("of_key", width, given.keys),
                ("of_value", value_width, given.keys),
            ):
                with k.loop(start, total, stride) as first:
                    blocks.clear((total - first).minimum(block), length, head[name].at(first))

        with k.loop(start, given.queries, stride) as first_query:
            queries = Span.within(first_query, block, given.queries)
            with k.when(first_key < scores.reach(queries)):
                scores.take_queries(head, queries)
                blocks.pack(head["query"].at(first_query), queries.length, query_panels)
                blocks.pack(head["grad"].at(first_query), queries.length, grad_panels)
                blocks.pack_transposed(head["grad"].at(first_query), queries.length, transposed_grads)
                blocks.clear(queries.length, width, of_queries)
                with k.loop(queries.length) as row:
                    for name, copy in statistics.items():
                        copy.store(row, head[name].load(first_query + row, 0))

                with k.loop(first_key, scores.reach(queries), stride) as first:
                    keys = Span.within(first, block, scores.reach(queries))
                    scores.take_keys(head, keys)
                    blocks.pack(scores.keys, keys.length, key_panels)
                    blocks.copy(keys.length, value_width, head["value"].at(first), values)
                    blocks.clear(keys.length, width, of_keys)
                    blocks.clear(keys.length, value_width, of_values)
                    self._wish(k, given, scores, head, queries, keys)
                    for own, seen in scores.panels(head, queries, keys):
                        blocks.product(value_rows, seen, value_width, blocks.panel(transposed_grads, own.first), pulls)
                        self._differentiate(k, scores, own.first, Span(first, seen), pulls, statistics)
                        blocks.accumulate(weight_rows, seen, own.length, grad_panels, of_values, own.first)
                        blocks.accumulate(pull_rows, seen, own.length, query_panels, of_keys, own.first)
                        blocks.accumulate(pull_columns, own.length, seen, key_panels, of_queries.at(own.first))
                    blocks.add(keys.length, width, of_keys, head["of_key"].at(first))
                    blocks.add(keys.length, value_width, of_values, head["of_value"].at(first))
                blocks.add(queries.length, width, of_queries, head["of_query"].at(first_query))

    def _task(self, given: KernelArguments, chunk: Register) -> tuple[Head, Register, Register]:
        """A chunk's head, its first query and its first key."""
        part = chunk % given.parts
        return self.head(given, chunk // given.parts), part * self.block, (part + given.turn) % given.parts * self.block

    def _wish(self, k: Kernel, given: KernelArguments, scores: Scores, head: Head, queries: Span, keys: Span) -> None:
        """For the next block of keys; or after the last for the next chunk, which this thread is likely to get."""
        stride, by_key = given.parts * self.block, ("key", "value", "of_key", "of_value")
        more_keys = keys.first + stride < scores.reach(queries)
        scores.blocks.wishes.clear()
        with k.when(more_keys):
            scores.wish(head, Span.within(keys.first + stride, self.block, given.keys), *by_key)
        finished = ~more_keys & (queries.first + stride >= given.queries)
        with k.when(finished & (given.chunk + 1 < given.heads * given.parts)):
            head, first_query, first_key = self._task(given, given.chunk + 1)
            scores.wish(head, Span.within(first_query, self.block, given.queries), "query", "grad", "of_query")
            scores.wish(head, Span.within(first_key, self.block, given.keys), *by_key)

    def _differentiate(
        self, k: Kernel, scores: Scores, first: Register, keys: Span, pulls: Matrix, statistics: dict[str, Pointer]
    ) -> None:
        """Turn a panel's scores into weights, and `pulls` from the gradients of those into those of `query @ key.T`."""
        peak, share, drift = (copy.load(first, self.tile.columns) for copy in statistics.values())
        with k.loop(keys.length) as key:
            score, pull = (matrix.load(key, 0, self.tile.columns) for matrix in (scores.panel, pulls))
            weight = decay((score - peak).minimum(0)) * share  # NumPy may have found the peak, with other roundings.
            spared, pull = scores.dropped(keys.first + key, first, weight, pull)
            scores.panel.store(key, 0, spared)
            pulls.store(key, 0, weight * (pull - drift) * self.primitive.scale)
