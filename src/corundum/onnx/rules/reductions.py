"""Sums, means, extremes and running sums."""

from math import prod
from typing import cast

from corundum.compiler.patterns import Op
from corundum.ir.dtypes import is_floating
from corundum.ir.primitive import Primitive
from corundum.ir.symbolic import is_symbolic
from corundum.onnx.graph import OnnxValue
from corundum.onnx.lowering import ExportedValue, emit, pattern, reshaped, rule
from corundum.onnx.rules.elementwise import computable, converted
from corundum.primitives.elementwise.arithmetic import Divide
from corundum.primitives.ordering import CumulativeSum
from corundum.primitives.reductions import ArgExtreme, Max, Min, Product, Reduction, Sum, reduced

_OPERATORS: dict[type[Reduction], str] = {Sum: "ReduceSum", Product: "ReduceProd", Max: "ReduceMax", Min: "ReduceMin"}


@rule(*_OPERATORS)
def reduction(primitive: Reduction, x: ExportedValue) -> OnnxValue | ExportedValue:
    if not primitive.axes:
        return x
    wide = computable(x)
    return converted(emit(_OPERATORS[type(primitive)], wide, primitive.axes), wide.dtype, x.dtype)


def mean_along(x: ExportedValue, axes: tuple[int, ...]) -> ExportedValue:
    if not axes:
        return x
    pools = x.ndim == 4 and axes == (2, 3) and x.dtype.itemsize < 8  # Runtimes keep their image layouts through that.
    return ExportedValue(
        reduced(Sum(axes), x.spec, axes), emit("GlobalAveragePool", x) if pools else emit("ReduceMean", x, axes)
    )


@pattern(Op(Divide, reshaped(Op(Sum, "x", name="total")), "count", name="out"))
def mean(out: ExportedValue, total: ExportedValue, x: ExportedValue, count: ExportedValue) -> ExportedValue | None:
    axes = cast(Sum, total.primitive).axes
    elements = prod(x.shape[axis] for axis in axes)
    counts = count.symbolic is elements if is_symbolic(elements) else elements and count.number == elements
    if not is_floating(x.dtype) or not counts:
        return None
    return mean_along(x, axes).reshape(out.shape)


@rule(ArgExtreme)
def arg_extreme(primitive: ArgExtreme, x: ExportedValue) -> OnnxValue:
    return emit("ArgMax" if primitive.largest else "ArgMin", computable(x), axis=primitive.axis)


@rule(CumulativeSum)
def cumulative_sum(_: Primitive, x: ExportedValue) -> OnnxValue:
    wide = computable(x)
    return converted(emit("CumSum", wide, -1), wide.dtype, x.dtype)
