"""Sums, means, extremes and running sums."""

from math import prod

from corundum.ir.dtypes import is_floating
from corundum.ir.primitive import Primitive
from corundum.onnx.rules.elementwise import computable, converted
from corundum.onnx.terms import ExportedValue, emit, pattern, rule
from corundum.onnx.wires import OnnxValue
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


@pattern(Divide, "total", "count")
def mean(total: ExportedValue, count: ExportedValue) -> ExportedValue | None:
    summed = total.unshaped
    if not isinstance(summed.primitive, Sum) or not is_floating(total.dtype) or not count.number:
        return None
    x, axes = summed.operands[0], summed.primitive.axes
    return mean_along(x, axes).reshape(total.shape) if count.number == prod(x.shape[axis] for axis in axes) else None


@rule(ArgExtreme)
def arg_extreme(primitive: ArgExtreme, x: ExportedValue) -> OnnxValue:
    return emit("ArgMax" if primitive.largest else "ArgMin", computable(x), axis=primitive.axis)


@rule(CumulativeSum)
def cumulative_sum(_: Primitive, x: ExportedValue) -> OnnxValue:
    wide = computable(x)
    return converted(emit("CumSum", wide, -1), wide.dtype, x.dtype)
