"""The time loop of a recurrent layer, unrolled: each stage of each step is a GEMM and one kernel for its gates.

All steps use the same few kernels with other addresses, and a CUDA graph launches them without Python.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from corundum.backends.common.buffer_views import axes_of, filled, restride
from corundum.backends.common.fused_ops import FusedOps
from corundum.backends.cuda.kernels.instructions import InstructionList
from corundum.backends.cuda.kernels.matmul import multiply
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype, int64
from corundum.ir.primitive import Primitive
from corundum.ir.spec import StridedSpec, row_major
from corundum.primitives.elementwise.arithmetic import Where
from corundum.primitives.elementwise.transcendental import Sqrt
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.cells import Stage
from corundum.primitives.nn.recurrence import Recurrence, RecurrenceBase, RecurrenceGradient


def layouts(primitive: RecurrenceBase, *inputs: StridedSpec) -> LayoutConstraints:
    outputs = primitive.specs([strided.spec for strided in inputs])
    return LayoutConstraints(
        (None, None, row_major(2), *[None] * (len(inputs) - 3)), tuple(row_major(x.ndim) for x in outputs)
    )


def _entry(view: BufferView, index: int, axis: int = 0) -> BufferView:
    axes = axes_of(view)
    return restride(view, *axes[:axis], *axes[axis + 1 :], offset=index * view.strides[axis])


class _Loop:
    """What both directions share. Between stages, the carry and its gradient are kept in the compute dtype."""

    def __init__(
        self,
        instructions: InstructionList,
        primitive: RecurrenceBase,
        state: BufferView,
        weight: BufferView,
        extras: Sequence[BufferView],
    ) -> None:
        self.instructions, self.primitive, self.cell = instructions, primitive, primitive.cell
        self.dtype, (_, self.batch, self.units) = state.spec.dtype, state.shape
        self.extras, self.compute_dtype = primitive.extras(*extras), compute_dtype(self.dtype)
        self.weight = weight if weight.spec.dtype == self.dtype else instructions.converted(weight, self.dtype)
        self.carry = [self.matrix(1, self.compute_dtype) for _ in range(self.cell.carried)]
        for number in range(self.cell.states):
            instructions.copy(_entry(state, number), self.carry[number])

    def matrix(self, fields: int, dtype: Any) -> BufferView:
        return self.instructions.new((self.batch, fields * self.units), dtype)

    def order(self, sequence: BufferView) -> range:
        return range(self.primitive.time_major(sequence.shape)[0])[:: -1 if self.primitive.reverse else 1]

    def at(self, sequence: BufferView, step: int) -> BufferView:
        return _entry(sequence, step, int(self.primitive.batch_first))

    def span(self, view: BufferView, fields: range, axis: int = -1) -> BufferView:
        """Some gates' worth of an axis."""
        axes, step = axes_of(view), view.strides[axis]
        axes[axis] = len(fields) * self.units, step
        return restride(view, *axes, offset=fields.start * self.units * step)

    def split(self, view: BufferView, fields: range) -> list[BufferView]:
        return [self.span(view, range(field, field + 1)) for field in fields]

    def carried_into(self, stage: Stage) -> list[BufferView]:
        return self.carry if stage.number else self.carry[: self.cell.states]

    def carried_out_of(self, stage: Stage) -> list[BufferView]:
        return self.carry[: self.cell.states] if stage is self.cell.stages[-1] else self.carry

    def map(
        self, label: str, function: Any, inputs: dict[str, list[BufferView]], outputs: Sequence[BufferView], step: int
    ) -> None:
        """Call `function` with lists of operands in the compute dtype, and with which samples are `active`."""
        flat = [view for views in inputs.values() for view in views]
        if (lengths := self.extras.lengths) is not None:
            flat += [restride(lengths, *axes_of(lengths), (1, 0)), filled(step, int64)]

        def grouped(*operands: Any) -> Any:
            rest = iter(operands)
            named = {name: [next(rest).astype(self.compute_dtype) for _ in views] for name, views in inputs.items()}
            results = function(**named, active=None if lengths is None else next(rest) > next(rest))
            return [_operand(result, named["carry"][0]) for result in results]

        self.instructions.map(f"{self.primitive.name} {label}", grouped, flat, outputs)


def _operand(item: Any, like: Any) -> Any:
    return like._constant(item, like.dtype) if isinstance(item, int | float) else item


def _apply(primitive: Primitive, *operands: Any) -> Any:
    like = next(operand for operand in reversed(operands) if not isinstance(operand, int | float))
    return primitive(*(_operand(operand, like) for operand in operands))


def _where(active: Any, x: Any) -> Any:
    return x if active is None else _apply(Where(), active, x, 0)


def _normalize(
    loop: _Loop, products: BufferView, mean: BufferView, variance: BufferView, saved_value: BufferView | None
) -> BufferView:
    """Batch norm of one step's GEMM results."""
    instructions, epsilon, out = (
        loop.instructions,
        loop.primitive.epsilon,
        loop.instructions.new(products.shape, loop.compute_dtype),
    )

    def function(y: Any) -> Sequence[Any]:
        y = y.astype(loop.compute_dtype)
        centre = y.sum(0, keepdims=True) / loop.batch
        spread = ((y - centre) * (y - centre)).sum(0, keepdims=True) / (loop.batch - 1)
        unit = (y - centre) / Sqrt()(spread + epsilon)
        return unit, centre, spread, *[unit] * (saved_value is not None)

    instructions.map(
        "normalize products", function, [products], [out, mean, variance, *([saved_value] if saved_value else [])]
    )
    return out


def forward(
    instructions: InstructionList,
    primitive: Recurrence,
    fused: FusedOps,
    projected: BufferView,
    state: BufferView,
    weight: BufferView,
    *rest: BufferView,
) -> None:
    (bias, *extras), (hidden, final, *others), cell = rest, fused.written, primitive.cell
    loop, saved_gates = (
        _Loop(instructions, primitive, state, weight, extras),
        others[0] if primitive.saves_gates else None,
    )
    # The GEMMs need the first of the carry in half precision.
    half_carry = [] if loop.dtype == loop.compute_dtype else [instructions.converted(loop.carry[0], loop.dtype)]

    def gates(stage: Stage, x: Any, y: Any, bias: Any, scale: Any, carry: Any, active: Any) -> Sequence[Any]:
        y = [term * factor for term, factor in zip(y, scale, strict=True)] if scale else y
        carry, saved = cell.forward(_apply, stage, x, [a + b for a, b in zip(y, bias, strict=True)], carry, active)
        output = [_where(active, carry[0])] * (stage is cell.stages[-1])
        return *carry, *carry[: len(half_carry)], *output, *(saved if saved_gates else ())

    for step in loop.order(projected):
        for stage in cell.stages:
            products, own = loop.matrix(len(stage.gates), loop.dtype), range(len(stage.gates))
            operand = (half_carry or loop.carry)[0]
            multiply(instructions, MatMul(transposed=True), operand, loop.span(loop.weight, stage.gates, 0), products)
            if primitive.epsilon is not None:
                mean, variance = (loop.span(_entry(each, step), stage.gates) for each in others[-2:])
                saved_slots = range(cell.saved_count + stage.gates.start, cell.saved_count + stage.gates.stop)
                products = _normalize(
                    loop, products, mean, variance, saved_gates and loop.span(loop.at(saved_gates, step), saved_slots)
                )
            inputs = {
                "x": loop.split(loop.at(projected, step), stage.gates),
                "y": loop.split(products, own),
                "bias": loop.split(bias, stage.gates),
                "scale": [] if primitive.epsilon is None else loop.split(loop.extras.scale, stage.gates),
                "carry": loop.carried_into(stage),
            }
            output = [loop.at(hidden, step)] * (stage is cell.stages[-1])
            saved = loop.split(loop.at(saved_gates, step), stage.saved_slots) if saved_gates else []
            loop.map(
                "gates",
                partial(gates, stage),
                inputs,
                [*loop.carried_out_of(stage), *half_carry, *output, *saved],
                step,
            )
    for number in range(cell.states):
        instructions.copy(loop.carry[number], _entry(final, number))


def _denormalize(
    loop: _Loop, of_normalized: BufferView, unit: BufferView, scale: BufferView, variance: BufferView, out: BufferView
) -> None:
    """Batch norm's gradient, for one step's GEMM results."""

    def function(*operands: Any) -> Sequence[Any]:
        of_normalized, unit, scale, variance = (operand.astype(loop.compute_dtype) for operand in operands)
        correction = of_normalized.sum(0, keepdims=True) / loop.batch + unit * (of_normalized * unit).sum(
            0, keepdims=True
        ) / (loop.batch - 1)
        return [(of_normalized - correction) * (scale / Sqrt()(variance + loop.primitive.epsilon))]

    loop.instructions.map("normalize products gradient", function, [of_normalized, unit, scale, variance], [out])


def backward(
    instructions: InstructionList,
    primitive: RecurrenceGradient,
    fused: FusedOps,
    of_hidden: BufferView,
    of_final: BufferView,
    *rest: BufferView,
) -> None:
    (weight, saved_gates, *extras), cell = rest, primitive.cell
    loop, (of_state, of_x, of_y, of_products) = (
        _Loop(instructions, primitive, of_final, weight, extras),
        primitive.named(fused.written),
    )
    of_matmul_input = loop.matrix(1, loop.dtype)
    instructions.fill(of_matmul_input, 0)

    def gates(stage: Stage, carry: Any, of_matmul: Any, of_output: Any, saved: Any, active: Any) -> Sequence[Any]:
        carry[0] = sum([_where(active, each) for each in of_output], carry[0] + of_matmul[0])
        x, y, carry = cell.backward(_apply, stage, carry, saved, active)
        return *carry, *x, *(() if cell.additive else y)

    for step in reversed(loop.order(of_hidden)):
        for stage in reversed(cell.stages):
            inputs = {
                "carry": loop.carried_out_of(stage),
                "of_matmul": [of_matmul_input],
                "of_output": [loop.at(of_hidden, step)] * (stage is cell.stages[-1]),
                "saved": loop.split(loop.at(saved_gates, step), range(cell.saved_count)),
            }
            sequences = [of_x] if cell.additive else [of_x, of_y]
            found = [view for sequence in sequences for view in loop.split(loop.at(sequence, step), stage.gates)]
            loop.map("gates", partial(gates, stage), inputs, [*loop.carried_into(stage), *found], step)
            of_normalized, products = (
                loop.span(loop.at(sequence, step), stage.gates) for sequence in (of_y, of_products)
            )
            if primitive.epsilon is not None:
                unit = loop.span(
                    loop.at(saved_gates, step),
                    range(cell.saved_count + stage.gates.start, cell.saved_count + stage.gates.stop),
                )
                scale, variance = (
                    loop.span(x, stage.gates) for x in (loop.extras.scale, _entry(loop.extras.variance, step))
                )
                _denormalize(loop, of_normalized, unit, scale, variance, products)
            multiply(instructions, MatMul(), products, loop.span(loop.weight, stage.gates, 0), of_matmul_input)

    def first(carry: Any, of_matmul: Any, active: Any) -> Sequence[Any]:
        return carry[0] + of_matmul[0], *carry[1:]

    inputs = {"carry": loop.carry[: cell.states], "of_matmul": [of_matmul_input]}
    loop.map("state", first, inputs, [_entry(of_state, number) for number in range(cell.states)], 0)
