"""Non-maximum suppression. Candidates leave a heap best first, and each is compared with the survivors so far."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from corundum.backends.common.buffer_views import filled
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import CHUNKS, InstructionList, cut
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import bool_, compute_dtype, int64
from corundum.ir.spec import Spec, StridedSpec, row_major
from corundum.primitives.vision.suppression import Suppress


class Box(NamedTuple):
    left: Register
    top: Register
    right: Register
    bottom: Register

    @property
    def area(self) -> Register:
        return (self.right - self.left) * (self.bottom - self.top)

    def iou(self, other: "Box") -> Register:
        width = self.right.minimum(other.right) - self.left.maximum(other.left)
        height = self.bottom.minimum(other.bottom) - self.top.maximum(other.top)
        shared = width.maximum(0) * height.maximum(0)
        return shared / (self.area + other.area - shared)

    def distance(self, other: "Box") -> Register:
        """Between the centres, over the diagonal of the box around both; squared."""
        across = ((self.left + self.right) - (other.left + other.right)) / 2
        down = ((self.top + self.bottom) - (other.top + other.bottom)) / 2
        width = self.right.maximum(other.right) - self.left.minimum(other.left)
        height = self.bottom.maximum(other.bottom) - self.top.minimum(other.top)
        return (across * across + down * down) / (width * width + height * height)


class Heap:
    """The positions of one row's candidates, with the best on top."""

    def __init__(self, k: Kernel, slots: Pointer, scores: Pointer, step: Register, count: Register) -> None:
        self.k, self.slots, self.scores, self.step, self.size = k, slots, scores, step, k.variable(0)
        with k.loop(count) as position, k.when(scores.load(position * step) > -math.inf):
            slots.store(self.size.value, position)
            self.size.value += 1
        parents = self.size.value // 2
        with k.loop(parents) as done:
            self._sink(slots.load(parents - 1 - done), parents - 1 - done)

    def pop(self) -> Register:
        best = self.slots.load(0)
        self.size.value -= 1
        self._sink(self.slots.load(self.size.value), 0)
        return best

    def _precedes(self, first: Register, second: Register) -> Register:
        one, other = (self.scores.load(position * self.step) for position in (first, second))
        return (one > other) | ((one == other) & (first < second))

    def _sink(self, position: Register, start: Index) -> None:
        slot, last = self.k.variable(start), self.size.value - 1
        with self.k.repeat() as loop:
            left = slot.value * 2 + 1
            loop.until(left > last)
            right = (left + 1).minimum(last)
            child = self._precedes(self.slots.load(right), self.slots.load(left)).select(right, left)
            loop.until(self._precedes(position, self.slots.load(child)))
            self.slots.store(slot.value, self.slots.load(child))
            slot.value = child
        self.slots.store(slot.value, position)


@dataclass(frozen=True)
class NonMaximumSuppression:
    """A chunk takes some rows of scores. Every size and stride is an argument, so one kernel serves all shapes."""

    labelled: bool
    distance_power: float | None

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        first = args.chunk * args.piece
        with k.loop(first, (first + args.piece).minimum(args.rows)) as row:
            self._row(k, args, row)

    def _row(self, k: Kernel, args: KernelArguments, row: Register) -> None:
        image, count, limit = row // args.classes, args.count, args.limit
        kept, survivors, candidates = args.kept + row * count, *(out + row * limit for out in args.lists)
        with k.loop(count) as position:
            kept.store(position, k.constant(0, bool_))
        with k.loop(limit) as rank:
            survivors.store(rank, k.index(-1))
            candidates.store(rank, k.index(-1))

        scores = args.scores + image * args.score_strides[0] + row % args.classes * args.score_strides[1]
        heap = Heap(k, args.heaps + args.chunk * count, scores, args.score_strides[2], count)
        edges = [args.edges + (args.chunk * 4 + edge) * limit for edge in range(4)]
        labels, found = args.seen_labels + args.chunk * limit, k.variable(0)
        with k.loop(heap.size.value.minimum(limit)) as rank:
            position = heap.pop()
            candidates.store(rank, position)
            corners = args.boxes + image * args.box_strides[0] + position * args.box_strides[1]
            box = Box(*(corners.load(args.box_strides[2] * edge) for edge in range(4)))
            label = args.labels[0].load(image * count + position) if self.labelled else k.index(0)

            beaten = k.variable(found.value >= args.most)
            for start, lanes in k.vectors(0, found.value, k.target.lanes(box.left.dtype)):
                with k.when(~beaten.value):
                    earlier = Box(*(edge.load(start, lanes) for edge in edges))
                    overlap = earlier.iou(box)
                    beats = overlap > args.threshold.load()
                    if self.labelled:
                        beats &= labels.load(start, lanes) == label
                    with k.when(beats.any()):  # The distance only lowers an overlap, so it is seldom needed.
                        if self.distance_power is not None:
                            overlap -= earlier.distance(box).call("pow", self.distance_power)
                        beaten.value = (beats & (overlap > args.threshold.load())).any()

            with k.when(~beaten.value):
                for column, value in zip((*edges, labels, survivors), (*box, label, position), strict=True):
                    column.store(found.value, value)
                kept.store(position, k.constant(1, bool_))
                found.value += 1


def layouts(_: Suppress, boxes: StridedSpec, scores: StridedSpec, *labels: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None, None, *(row_major(2) for _ in labels)), (row_major(3),) * 3)


def suppress(
    instructions: InstructionList,
    primitive: Suppress,
    fused: CpuFusedOps,
    boxes: BufferView,
    scores: BufferView,
    *labels: BufferView,
) -> None:
    (batch, classes, count), limit, dtype = scores.shape, primitive.limit, compute_dtype(boxes.spec.dtype)
    piece, chunks = cut(batch * classes, CHUNKS)
    work = {
        "heaps": BufferView.new(Spec((chunks, count), int64)),
        "edges": BufferView.new(Spec((chunks, 4, limit), dtype)),
        "seen_labels": BufferView.new(Spec((chunks, limit), int64)),
    }
    kept, *lists = fused.written
    arguments: dict[str, Any] = {"boxes": boxes, "scores": scores, "labels": list(labels), "kept": kept, "lists": lists}
    arguments |= {"box_strides": list(boxes.strides), "score_strides": list(scores.strides)}
    arguments |= {"rows": batch * classes, "classes": classes, "count": count, "limit": limit, "piece": piece}
    arguments |= {"most": primitive.most or limit, "threshold": filled(primitive.threshold, dtype), **work}
    kernel = NonMaximumSuppression(bool(labels), primitive.distance_power)
    instructions.launch(fused.label, kernel, arguments, chunks, [*fused.written, *work.values()])
