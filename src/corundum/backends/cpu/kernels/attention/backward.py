"""Flash attention's backward pass, which recomputes the attention weights a panel at a time.

Each block of queries adds to the gradients of all keys, and each block of keys to those of all queries. With few heads,
the blocks of both are each split into `groups`, and there are as many launches. Launch `rotation` pairs group `i` of
the queries with group `i + rotation` of the keys. So no two chunks write one row, nothing is computed twice, and the
order of every sum is fixed.
"""

from dataclasses import dataclass

from corundum.backends.cpu.kernels.attention.scores import FlashAttention, Head, RowRange, ScoreBlock
from corundum.backends.cpu.kernels.gemm.blocks import Matrix, ScratchBlocks
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.functions import exp_nonpositive
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Register
from corundum.primitives.elementwise.floats import FlushSubnormal


@dataclass(frozen=True)
class FlashBackward(FlashAttention):
    def emit(self, k: Kernel, args: KernelArguments) -> None:
        block, width, value_width, columns = self.block, self.width, self.value_width, self.microkernel.columns
        blocks = ScratchBlocks(k, args, self.microkernel)
        scores = ScoreBlock(k, args, blocks, self)
        score_grads, values = blocks.matrix(block, columns), blocks.matrix(block, value_width)
        query_panels, key_panels = blocks.panels(block, width), blocks.panels(block, width)
        grad_panels, transposed_grads = blocks.panels(block, value_width), blocks.panels(value_width, block)
        of_queries, of_keys, of_values = (blocks.matrix(block, length) for length in (width, width, value_width))
        statistics = {name: blocks.scratch.floats(block) for name in ("row_max", "inverse_sum", "delta")}
        value_rows, weight_rows, score_grad_rows = (
            blocks.as_a_operand(matrix, block) for matrix in (values, scores.panel, score_grads)
        )
        score_grad_columns = blocks.as_a_operand(score_grads, columns, transposed=True)

        (head, start, first_key), stride = self._task(args, args.chunk), args.groups * block
        with k.when(args.rotation == 0):
            for name, length, total in (
                ("of_query", width, args.queries),
                ("of_key", width, args.keys),
                ("of_value", value_width, args.keys),
            ):
                with k.loop(start, total, stride) as first:
                    blocks.clear((total - first).minimum(block), length, head[name].at(first))

        with k.loop(start, args.queries, stride) as first_query:
            queries = RowRange.within(first_query, block, args.queries)
            with k.when(first_key < scores.visible_keys(head, queries)):
                scores.take_queries(head, queries)
                blocks.pack(head["query"].at(first_query), queries.length, query_panels)
                blocks.pack(head["grad"].at(first_query), queries.length, grad_panels)
                blocks.pack_transposed(head["grad"].at(first_query), queries.length, transposed_grads)
                blocks.clear(queries.length, width, of_queries)
                with k.loop(queries.length) as row:
                    for name, copy in statistics.items():
                        copy.store(row, head[name].load(first_query + row, 0))

                with k.loop(first_key, scores.visible_keys(head, queries), stride) as first:
                    keys = RowRange.within(first, block, scores.visible_keys(head, queries))
                    scores.take_keys(head, keys)
                    blocks.pack(scores.keys, keys.length, key_panels)
                    blocks.copy(keys.length, value_width, head["value"].at(first), values)
                    blocks.clear(keys.length, width, of_keys)
                    blocks.clear(keys.length, value_width, of_values)
                    self._enqueue_prefetches(k, args, scores, head, queries, keys)
                    for own, seen in scores.panels(head, queries, keys):
                        blocks.gemm(
                            value_rows, seen, value_width, blocks.panel(transposed_grads, own.first), score_grads
                        )
                        self._differentiate(k, scores, own.first, RowRange(first, seen), score_grads, statistics)
                        blocks.accumulate(weight_rows, seen, own.length, grad_panels, of_values, own.first)
                        blocks.accumulate(score_grad_rows, seen, own.length, query_panels, of_keys, own.first)
                        blocks.accumulate(score_grad_columns, own.length, seen, key_panels, of_queries.at(own.first))
                    blocks.add(keys.length, width, of_keys, head["of_key"].at(first))
                    blocks.add(keys.length, value_width, of_values, head["of_value"].at(first))
                blocks.add(queries.length, width, of_queries, head["of_query"].at(first_query))

    def _task(self, args: KernelArguments, chunk: Register) -> tuple[Head, Register, Register]:
        """A chunk's head, its first query and its first key."""
        group = chunk % args.groups
        return (
            self.head(args, chunk // args.groups),
            group * self.block,
            (group + args.rotation) % args.groups * self.block,
        )

    def _enqueue_prefetches(
        self, k: Kernel, args: KernelArguments, scores: ScoreBlock, head: Head, queries: RowRange, keys: RowRange
    ) -> None:
        """Prefetch the next block of keys, or after the last the next chunk, which this thread is likely to get."""
        stride, by_key = args.groups * self.block, ("key", "value", "of_key", "of_value")
        more_keys = keys.first + stride < scores.visible_keys(head, queries)
        scores.blocks.prefetches.clear()
        with k.when(more_keys):
            scores.enqueue_prefetches(head, RowRange.within(keys.first + stride, self.block, args.keys), *by_key)
        finished = ~more_keys & (queries.first + stride >= args.queries)
        with k.when(finished & (args.chunk + 1 < args.heads * args.groups)):
            head, first_query, first_key = self._task(args, args.chunk + 1)
            scores.enqueue_prefetches(
                head, RowRange.within(first_query, self.block, args.queries), "query", "grad", "of_query"
            )
            scores.enqueue_prefetches(head, RowRange.within(first_key, self.block, args.keys), *by_key)

    def _differentiate(
        self,
        k: Kernel,
        scores: ScoreBlock,
        first: Register,
        keys: RowRange,
        score_grads: Matrix,
        statistics: dict[str, Pointer],
    ) -> None:
        """Turn a panel's scores into weights, and `score_grads` from their gradients into those of `query @ key.T`."""
        row_max, inverse_sum, delta = (copy.load(first, self.microkernel.columns) for copy in statistics.values())
        with k.loop(keys.length) as key:
            score, grad = (matrix.load(key, 0, self.microkernel.columns) for matrix in (scores.panel, score_grads))
            # NumPy may have rounded the maximum otherwise.
            weight = exp_nonpositive((score - row_max).minimum(0)) * inverse_sum
            kept, grad = scores.dropped(keys.first + key, first, weight, grad)
            scores.panel.store(key, 0, kept)
            score_grads.store(key, 0, FlushSubnormal().formula(weight * (grad - delta) * self.primitive.scale))
