"""The kernels of losses that fusion cannot give: CTC's forward-backward recursion, and checks of inputs."""

import math
from dataclasses import dataclass
from typing import Any

from corundum.backends.common.buffer_views import filled
from corundum.backends.cpu.kernels.fusion.elementwise import copy, elementwise_lanes
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import CHUNK_FLOPS, InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register, join
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import DType, bool_, float64, int64
from corundum.ir.spec import Spec, StridedSpec, order_of, row_major
from corundum.primitives.nn.binary_losses import CheckProbabilities
from corundum.primitives.nn.ctc import CheckAlignment, CtcBase, CtcGradient, CtcLoss

_MARGIN = 2  # The furthest that a path moves in one step.


@dataclass(frozen=True)
class ProbabilityCheck:
    def emit(self, k: Kernel, args: KernelArguments) -> None:
        first = args.chunk * args.piece
        last = (first + args.piece).minimum(args.count)
        for strays in args.strays:
            last = (strays.load() == 0).select(first, last)
        for position, lanes in k.vectors(first, last, elementwise_lanes(k.target)):
            x = args.x.load(position, lanes)
            with k.when(((x < 0) | (x > 1)).any()):
                args.fault.store_release(0, k.index(1))
        with k.when(args.chunk == 0):
            args.passed.store(0, k.constant(True, bool_))


def probability_layouts(_: CheckProbabilities, x: StridedSpec, *strays: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((order_of(x.strides), *(None for _ in strays)), ((),))


def check_probabilities(
    instructions: InstructionList, primitive: CheckProbabilities, fused: CpuFusedOps, x: BufferView, *strays: BufferView
) -> None:
    piece, chunks = cut(x.spec.size, chunks_for(x.spec.size), elementwise_lanes(instructions.target))
    arguments = {"x": x, "strays": [*strays], "passed": fused.written[0], "count": x.spec.size, "piece": piece}
    instructions.launch(fused.label, ProbabilityCheck(), arguments, chunks, fused.written, primitive=primitive)


@dataclass(frozen=True)
class AlignmentCheck:
    """Checks CTC's targets and lengths. It outputs zeros in place of whatever is out of range."""

    padded: bool

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        targets, input_lengths, target_lengths = args.inputs
        steps, lengths, labels = (args.out + args.batch * number for number in range(3))

        def require(condition: Register) -> None:
            with k.when(~condition):
                args.fault.store_release(0, k.index(1))

        def check_length(source: Pointer, sink: Pointer, sample: Register, most: Register) -> Register:
            length = source.load(sample)
            require(valid := length.within(most + 1))
            sink.store(sample, length := valid.select(length, 0))
            return length

        with k.loop(args.count) as number:
            label = targets.load(number)
            labels.store(number, label.within(args.classes).select(label, 0))
        start = k.variable(0)
        with k.loop(args.batch) as sample:
            check_length(input_lengths, steps, sample, args.steps)
            length = check_length(
                target_lengths, lengths, sample, args.longest if self.padded else args.count - start.value
            )
            with k.loop(start.value, start.value + length) as number:
                label = targets.load(number)
                require(label.within(args.classes) & (label != args.blank))
            start.value += args.longest if self.padded else length
        require(start.value == args.count)


def alignment_layouts(_: CheckAlignment, *inputs: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints(tuple(row_major(strided.spec.ndim) for strided in inputs), (row_major(1),))


def check_alignment(
    instructions: InstructionList, primitive: CheckAlignment, fused: CpuFusedOps, *inputs: BufferView
) -> None:
    targets = inputs[0].spec
    arguments: dict[str, Any] = {"inputs": list(inputs), "out": fused.written[0]}
    arguments |= {"count": targets.size, "longest": targets.shape[-1], "batch": inputs[1].spec.size}
    arguments |= {"steps": primitive.steps, "classes": primitive.classes, "blank": primitive.blank}
    instructions.launch(
        fused.label, AlignmentCheck(targets.ndim == 2), arguments, 1, fused.written, primitive=primitive
    )


class Trellis:
    """One sample's CTC trellis, in its own part of the workspace. Rows are padded for margins and a whole last vector.

    Log-probabilities grow with the time steps, so they are float64. Their differences are small, and the exponentials
    of those are taken in the input's dtype.
    """

    def __init__(self, k: Kernel, args: KernelArguments, sample: Register, start: Register) -> None:
        self.k, self.dtype, self.lanes = k, args.log_probs.dtype, k.target.lanes(args.log_probs.dtype)
        self.steps, self.length = args.input_lengths.load(sample), args.target_lengths.load(sample)
        self.states, self.log_probs = self.length * 2 + 1, args.log_probs + sample * args.strides[1]
        self.strides, spare = args.strides, self.spare(self.lanes)
        self.pitch, work = self.length * 2 + spare, args.work + (start * 2 + sample * spare) * args.work_rows
        classes, self.skips, self.current, self.posteriors, self.history = (
            work + (self.pitch * row + _MARGIN) for row in range(5)
        )
        self.classes = classes.cast(int64)
        with k.loop(-_MARGIN, self.pitch - _MARGIN) as state:
            self.classes.store(state, args.blank)
            for row in (self.skips, self.current):
                row.store(state, k.constant(-math.inf, float64))
        with k.loop(self.length) as number:
            label, state = args.targets.load(start + number), number * 2 + 1
            self.classes.store(state, label)
            with k.when((number > 0) & (label != self.classes.load(state - 2))):
                self.skips.store(state, k.constant(0, float64))

    @staticmethod
    def spare(lanes: int) -> int:
        return 2 * _MARGIN + lanes

    def emit_scores(self, step: Register, arrivals: Pointer) -> None:
        """Make `current` the paths that have arrived in each state and emitted its class."""
        row = self.log_probs + step * self.strides[0]
        with self.k.loop(0, self.states, self.lanes) as state:
            scores = join([row.load(self.classes.load(state + lane) * self.strides[2]) for lane in range(self.lanes)])
            self.current.store(state, arrivals.load(state, self.lanes) + scores.astype(float64))
        self.current.store(self.states, self.k.constant(-math.inf, float64, _MARGIN))

    def move(self, arrivals: Pointer, direction: int) -> None:
        """Let the paths in `current` take a step, toward the last state or, if `direction` is -1, the first."""
        with self.k.loop(0, self.states, self.lanes) as state:
            stay, advance, skip = (self.current.load(state - direction * distance, self.lanes) for distance in range(3))
            allowed = self.skips.load(state + (1 - direction), self.lanes) == 0
            arrivals.store(state, _log_sum(self.dtype, stay, advance, allowed.select(skip, -math.inf)))

    def begin(self, arrivals: Pointer, first: Index) -> None:
        """Paths begin in the two states from `first`."""
        with self.k.loop(self.states) as state:
            arrivals.store(state, (state - first).within(2).select(self.k.constant(0, float64), -math.inf))

    def forward(self, keep: bool) -> Any:
        """The log-likelihood. With `keep`, `history` is left with the arrivals of each step."""
        pitch = self.pitch if keep else 0
        self.begin(self.history, 0)
        with self.k.loop(self.steps) as step:
            self.emit_scores(step, self.history + step * pitch)
            self.move(self.history + (step + 1) * pitch, 1)
        return self.history.load(self.steps * pitch + self.states - 1)

    def backward(self, likelihood: Register, factor: Register, out: Pointer, stride: Register) -> None:
        k, arrivals, posteriors = self.k, self.history + self.steps * self.pitch, self.posteriors.cast(self.dtype)
        self.begin(arrivals, self.states - 2)
        with k.loop(self.steps) as back:
            step = self.steps - 1 - back
            self.emit_scores(step, arrivals)
            with k.loop(0, self.states, self.lanes) as state:
                paths = self.history.load(step * self.pitch + state, self.lanes) + self.current.load(state, self.lanes)
                posteriors.store(state, (paths - likelihood).astype(self.dtype).call("exp") * factor)
            row, blanks = out + step * stride, k.variable(-posteriors.load(0))
            with k.loop(1, self.states, 2) as state:
                label = self.classes.load(state)
                row.store(label, row.load(label) - posteriors.load(state))
                blanks.value -= posteriors.load(state + 1)
            row.store(self.classes.load(0), blanks.value)
            self.move(arrivals, -1)


def _log_sum(dtype: DType, a: Register, b: Register, c: Register) -> Register:
    """`log(exp(a) + exp(b) + exp(c))`, with the transcendental functions in `dtype`."""
    # Each comparison sends its operands to one side each, so that NaN is never dropped.
    first = a > b
    larger, smaller = first.select(a, b), first.select(b, a)
    second = larger > c
    largest, other = second.select(larger, c), second.select(c, larger)
    shift = (largest == -math.inf).select(0, largest)
    terms = [(x - shift).astype(dtype).call("exp") for x in (smaller, other)]
    return largest + (terms[0] + terms[1]).call("log1p").astype(float64)


@dataclass(frozen=True)
class Ctc:
    """A chunk takes some samples. Every size and stride is an argument, so there is one kernel for all shapes."""

    padded: bool
    gradient: bool

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        first = args.chunk * args.piece
        start = k.variable(0)  # Of the sample's labels.
        with k.loop((first + args.piece).minimum(args.batch)) as sample:
            with k.when(sample >= first):
                trellis = Trellis(k, args, sample, start.value)
                likelihood = trellis.forward(keep=self.gradient)
                if self.gradient:
                    with k.when(likelihood != -math.inf):
                        out = args.out + sample * args.classes
                        trellis.backward(likelihood, args.factors[0].load(sample), out, args.batch * args.classes)
                else:
                    args.out.store(sample, (0 - likelihood).astype(args.out.dtype))
            start.value += args.longest if self.padded else args.target_lengths.load(sample)


def ctc_layouts(primitive: CtcBase, log_probs: StridedSpec, *others: StridedSpec) -> LayoutConstraints:
    orders = (row_major(strided.spec.ndim) for strided in others)
    return LayoutConstraints((None, *orders), (row_major(1 if isinstance(primitive, CtcLoss) else 3),))


def ctc(
    instructions: InstructionList,
    primitive: CtcBase,
    fused: CpuFusedOps,
    log_probs: BufferView,
    targets: BufferView,
    *others: BufferView,
) -> None:
    (out,), (length, batch, classes), gradient = fused.written, log_probs.shape, isinstance(primitive, CtcGradient)
    if gradient:
        copy(instructions, filled(0, out.spec.dtype), out, "clear gradient")
    rows, spare = 5 + (length if gradient else 0), Trellis.spare(instructions.target.lanes(out.spec.dtype))
    work = BufferView.new(Spec((rows * (2 * targets.spec.size + batch * spare),), float64))
    piece, chunks = cut(batch, chunks_for(fused.flops, CHUNK_FLOPS))
    arguments: dict[str, Any] = {"log_probs": log_probs, "strides": list(log_probs.strides), "out": out}
    arguments |= {"targets": targets, "longest": targets.shape[-1], "blank": primitive.blank}
    arguments |= {"input_lengths": others[0], "target_lengths": others[1], "factors": list(others[2:])}
    arguments |= {"work": work, "work_rows": rows, "batch": batch, "classes": classes, "piece": piece}
    instructions.launch(
        fused.label, Ctc(targets.spec.ndim == 2, gradient), arguments, chunks, [out, work], flops=fused.flops
    )
