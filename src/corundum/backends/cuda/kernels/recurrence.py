"""The time loop of a recurrent layer, unrolled: each stage of each step is a product and one kernel for its gates.

All steps use the same few kernels with other addresses, and a graph launches them without Python.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from corundum.backends.common.buffer_views import axes_of, filled, restride
from corundum.backends.common.fused_ops import FusedOps
from corundum.backends.cuda.kernels.instructions import Steps
from corundum.backends.cuda.kernels.matmul import multiply
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype, int64
from corundum.ir.primitive import Primitive
from corundum.ir.spec import StridedSpec, row_major
from corundum.primitives.elementwise.arithmetic import Where
from corundum.primitives.elementwise.transcendental import Sqrt
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.cells import Stage
from corundum.primitives.nn.recurrence import Recurrence, RecurrenceGradient, Recurrent


def layouts(primitive: Recurrent, *inputs: StridedSpec) -> LayoutConstraints:
    outputs = primitive.specs([strided.spec for strided in inputs])
    return LayoutConstraints(
        (None, None, row_major(2), *[None] * (len(inputs) - 3)), tuple(row_major(x.ndim) for x in outputs)
    )


def _entry(place: BufferView, index: int, axis: int = 0) -> BufferView:
    axes = axes_of(place)
    return restride(place, *axes[:axis], *axes[axis + 1 :], offset=index * place.strides[axis])


class _Loop:
    """What both directions share. Between stages, the carry and its gradient are kept in the working dtype."""

    def __init__(
        self, steps: Steps, primitive: Recurrent, state: BufferView, weight: BufferView, extras: Sequence[BufferView]
    ) -> None:
        self.steps, self.primitive, self.cell = steps, primitive, primitive.cell
        self.dtype, (_, self.batch, self.units) = state.spec.dtype, state.shape
        self.extras, self.working = primitive.extras(*extras), compute_dtype(self.dtype)
        self.weight = weight if weight.spec.dtype == self.dtype else steps.converted(weight, self.dtype)
        self.carry = [self.matrix(1, self.working) for _ in range(self.cell.carried)]
        for number in range(self.cell.states):
            steps.copy(_entry(state, number), self.carry[number])

    def matrix(self, parts: int, dtype: Any) -> BufferView:
        return self.steps.new((self.batch, parts * self.units), dtype)

    def order(self, sequence: BufferView) -> range:
        return range(self.primitive.time_major(sequence.shape)[0])[:: -1 if self.primitive.reverse else 1]

    def at(self, sequence: BufferView, step: int) -> BufferView:
        return _entry(sequence, step, int(self.primitive.batch_first))

    def span(self, place: BufferView, parts: range, axis: int = -1) -> BufferView:
        """Some gates' worth of an axis."""
        axes, step = axes_of(place), place.strides[axis]
        axes[axis] = len(parts) * self.units, step
        return restride(place, *axes, offset=parts.start * self.units * step)

    def split(self, place: BufferView, parts: range) -> list[BufferView]:
        return [self.span(place, range(part, part + 1)) for part in parts]

    def carried_into(self, stage: Stage) -> list[BufferView]:
        return self.carry if stage.number else self.carry[: self.cell.states]

    def carried_out_of(self, stage: Stage) -> list[BufferView]:
        return self.carry[: self.cell.states] if stage is self.cell.stages[-1] else self.carry

    def map(
        self, label: str, function: Any, inputs: dict[str, list[BufferView]], outputs: Sequence[BufferView], step: int
    ) -> None:
        """Call `function` with lists of operands in the working dtype, and with which samples are `active`."""
        flat = [place for places in inputs.values() for place in places]
        if (lengths := self.extras.lengths) is not None:
            flat += [restride(lengths, *axes_of(lengths), (1, 0)), filled(step, int64)]

        def grouped(*operands: Any) -> Any:
            rest = iter(operands)
            named = {name: [next(rest).astype(self.working) for _ in places] for name, places in inputs.items()}
            results = function(**named, active=None if lengths is None else next(rest) > next(rest))
            return [_operand(result, named["carry"][0]) for result in results]

        self.steps.map(f"{self.primitive.name} {label}", grouped, flat, outputs)


def _operand(item: Any, like: Any) -> Any:
    return like._constant(item, like.dtype) if isinstance(item, int | float) else item


def _apply(primitive: Primitive, *operands: Any) -> Any:
    like = next(operand for operand in reversed(operands) if not isinstance(operand, int | float))
    return primitive(*(_operand(operand, like) for operand in operands))


def _where(active: Any, x: Any) -> Any:
    return x if active is None else _apply(Where(), active, x, 0)


def _normalize(
    loop: _Loop, products: BufferView, mean: BufferView, variance: BufferView, note: BufferView | None
) -> BufferView:
    """One step's products, normalised over the batch."""
    steps, epsilon, out = loop.steps, loop.primitive.epsilon, loop.steps.new(products.shape, loop.working)

    def function(y: Any) -> Sequence[Any]:
        y = y.astype(loop.working)
        centre = y.sum(0, keepdims=True) / loop.batch
        spread = ((y - centre) * (y - centre)).sum(0, keepdims=True) / (loop.batch - 1)
        unit = (y - centre) / Sqrt()(spread + epsilon)
        return unit, centre, spread, *[unit] * (note is not None)

    steps.map("normalize products", function, [products], [out, mean, variance, *([note] if note else [])])
    return out


def forward(
    steps: Steps,
    primitive: Recurrence,
    chain: FusedOps,
    projected: BufferView,
    state: BufferView,
    weight: BufferView,
    *rest: BufferView,
) -> None:
    (bias, *extras), (hidden, final, *others), cell = rest, chain.written, primitive.cell
    loop, record = _Loop(steps, primitive, state, weight, extras), others[0] if primitive.records else None
    # The products need the first of the carry as a narrow float.
    narrow = [] if loop.dtype == loop.working else [steps.converted(loop.carry[0], loop.dtype)]

    def gates(stage: Stage, x: Any, y: Any, bias: Any, scale: Any, carry: Any, active: Any) -> Sequence[Any]:
        y = [term * factor for term, factor in zip(y, scale, strict=True)] if scale else y
        carry, notes = cell.forward(_apply, stage, x, [a + b for a, b in zip(y, bias, strict=True)], carry, active)
        shown = [_where(active, carry[0])] * (stage is cell.stages[-1])
        return *carry, *carry[: len(narrow)], *shown, *(notes if record else ())

    for step in loop.order(projected):
        for stage in cell.stages:
            products, own = loop.matrix(len(stage.gates), loop.dtype), range(len(stage.gates))
            operand = (narrow or loop.carry)[0]
            multiply(steps, MatMul(transposed=True), operand, loop.span(loop.weight, stage.gates, 0), products)
            if primitive.epsilon is not None:
                mean, variance = (loop.span(_entry(each, step), stage.gates) for each in others[-2:])
                noted = range(cell.notes + stage.gates.start, cell.notes + stage.gates.stop)
                products = _normalize(
                    loop, products, mean, variance, record and loop.span(loop.at(record, step), noted)
                )
            inputs = {
                "x": loop.split(loop.at(projected, step), stage.gates),
                "y": loop.split(products, own),
                "bias": loop.split(bias, stage.gates),
                "scale": [] if primitive.epsilon is None else loop.split(loop.extras.scale, stage.gates),
                "carry": loop.carried_into(stage),
            }
            shown = [loop.at(hidden, step)] * (stage is cell.stages[-1])
            notes = loop.split(loop.at(record, step), stage.notes) if record else []
            loop.map(
                "gates", partial(gates, stage), inputs, [*loop.carried_out_of(stage), *narrow, *shown, *notes], step
            )
    for number in range(cell.states):
        steps.copy(loop.carry[number], _entry(final, number))


def _denormalize(
    loop: _Loop, pull: BufferView, unit: BufferView, scale: BufferView, variance: BufferView, out: BufferView
) -> None:
    """The gradient of one step's products, from that of their normalised and scaled values."""

    def function(*operands: Any) -> Sequence[Any]:
        pull, unit, scale, variance = (operand.astype(loop.working) for operand in operands)
        drift = pull.sum(0, keepdims=True) / loop.batch + unit * (pull * unit).sum(0, keepdims=True) / (loop.batch - 1)
        return [(pull - drift) * (scale / Sqrt()(variance + loop.primitive.epsilon))]

    loop.steps.map("normalize products gradient", function, [pull, unit, scale, variance], [out])


def backward(
    steps: Steps,
    primitive: RecurrenceGradient,
    chain: FusedOps,
    of_hidden: BufferView,
    of_final: BufferView,
    *rest: BufferView,
) -> None:
    (weight, record, *extras), cell = rest, primitive.cell
    loop, (of_state, of_x, of_y, of_products) = (
        _Loop(steps, primitive, of_final, weight, extras),
        primitive.named(chain.written),
    )
    through_product = loop.matrix(1, loop.dtype)
    steps.fill(through_product, 0)

    def gates(stage: Stage, carry: Any, pulled: Any, arriving: Any, notes: Any, active: Any) -> Sequence[Any]:
        carry[0] = sum([_where(active, each) for each in arriving], carry[0] + pulled[0])
        x, y, carry = cell.backward(_apply, stage, carry, notes, active)
        return *carry, *x, *(() if cell.additive else y)

    for step in reversed(loop.order(of_hidden)):
        for stage in reversed(cell.stages):
            inputs = {
                "carry": loop.carried_out_of(stage),
                "pulled": [through_product],
                "arriving": [loop.at(of_hidden, step)] * (stage is cell.stages[-1]),
                "notes": loop.split(loop.at(record, step), range(cell.notes)),
            }
            sequences = [of_x] if cell.additive else [of_x, of_y]
            found = [place for sequence in sequences for place in loop.split(loop.at(sequence, step), stage.gates)]
            loop.map("gates", partial(gates, stage), inputs, [*loop.carried_into(stage), *found], step)
            pull, products = (loop.span(loop.at(sequence, step), stage.gates) for sequence in (of_y, of_products))
            if primitive.epsilon is not None:
                unit = loop.span(
                    loop.at(record, step), range(cell.notes + stage.gates.start, cell.notes + stage.gates.stop)
                )
                scale, variance = (
                    loop.span(x, stage.gates) for x in (loop.extras.scale, _entry(loop.extras.variance, step))
                )
                _denormalize(loop, pull, unit, scale, variance, products)
            multiply(steps, MatMul(), products, loop.span(loop.weight, stage.gates, 0), through_product)

    def first(carry: Any, pulled: Any, active: Any) -> Sequence[Any]:
        return carry[0] + pulled[0], *carry[1:]

    inputs = {"carry": loop.carry[: cell.states], "pulled": [through_product]}
    loop.map("state", first, inputs, [_entry(of_state, number) for number in range(cell.states)], 0)
