"""Working a node out in Python, while a graph is traced or runs. Symbolic sizes stay symbolic where they can."""

import math
import operator as python
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from corundum.ir.dtypes import DType, bool_, float32, float64, int32, int64, is_floating
from corundum.ir.symbolic import maximum, minimum
from corundum.jit import outside_trace
from corundum.onnx.reader.graph import Node
from corundum.onnx.reader.known import Known
from corundum.tensor import Tensor

Run = Callable[[Sequence[Any]], Sequence[Any]]
"""The node's operator, on inputs in any form."""

_EXACT = (int32, int64, float32, float64)
"""The dtypes that hold any size as it is."""


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a >= 0) == (b >= 0) else -1) if a < 0 or b < 0 else a // b


_ON_WHOLE_NUMBERS: dict[str, Callable[..., Any]] = {
    "Add": python.add,
    "Sub": python.sub,
    "Mul": python.mul,
    "Neg": python.neg,
    "Abs": abs,
    "Min": lambda *numbers: reduce(minimum, numbers),
    "Max": lambda *numbers: reduce(maximum, numbers),
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "Equal": python.eq,
    "Less": python.lt,
    "LessOrEqual": python.le,
    "Greater": python.gt,
    "GreaterOrEqual": python.ge,
}
_ROUNDINGS: dict[str, Callable[..., Any]] = {"Floor": math.floor, "Ceil": math.ceil}


def folded(node: Node, inputs: Sequence[Any], run: Run) -> Sequence[Known]:
    """The results, for inputs that are `Known` wherever the operator reads elements."""
    if any(isinstance(x, Known) and x.is_symbolic for x in inputs):
        if node.operator.moves:
            return _moved(node, inputs, run)
        if (result := _arithmetic(node, inputs)) is not None:
            return [result]
    return _computed(inputs, run)


def _computed(inputs: Sequence[Any], run: Run) -> list[Known]:
    inputs = [x.fixed() if isinstance(x, Known) else x for x in inputs]
    with outside_trace():
        return list(map(Known.of, run(inputs)))


def _moved(node: Node, inputs: Sequence[Any], run: Run) -> list[Known]:
    """The operator moves the elements' positions in their place."""
    moves, positions, items = node.operator.moves, list(inputs), list[Any]()
    data = [i for i in range(len(inputs)) if node.operator.form(i) is Tensor]
    for i in (data := data[:moves] if moves > 0 else data[moves:]):
        positions[i] = Known(np.arange(len(items), len(items) + inputs[i].array.size).reshape(inputs[i].shape))
        items += inputs[i].items
    dtype = inputs[data[0]].dtype
    return [Known.of_items([items[i] for i in x.items], x.shape, dtype) for x in _computed(positions, run)]


def _formula(node: Node, dtype: DType, are_whole: bool) -> tuple[Callable[..., Any] | None, DType]:
    """For one element, with the result's dtype. There is none where Python's floats would round in another way."""
    name = node.operator.name
    if name == "Cast" and (to := node.attributes["to"]) in _EXACT:
        return (python.pos if are_whole else None) if is_floating(to) else math.trunc, to
    if name in _ROUNDINGS or not are_whole:
        return _ROUNDINGS.get(name), dtype
    if name == "Div":  # A quotient may then only be rounded to a whole number, where its last bits do not matter.
        return python.truediv if is_floating(dtype) else _truncated, dtype
    if name == "Mod" and not node.attributes.get("fmod"):
        return python.mod, dtype
    return (_COMPARISONS[name], bool_) if name in _COMPARISONS else (_ON_WHOLE_NUMBERS.get(name), dtype)


def _arithmetic(node: Node, inputs: Sequence[Any]) -> Known | None:
    if not all(isinstance(x, Known) and x.dtype in _EXACT for x in inputs):
        return None
    first = inputs[0]
    if node.operator.name == "ReduceProd" and len(first.shape) == 1 and not is_floating(first.dtype):
        if node.attributes.get("noop_with_empty_axes"):
            return None
        return Known.of_items([math.prod(first.items)], (1,) * node.attributes.get("keepdims", 1), first.dtype)
    arrays = np.broadcast_arrays(*(x.array for x in inputs))
    columns = [[int(n) if type(n) is float and n.is_integer() else n for n in x.ravel().tolist()] for x in arrays]
    formula, dtype = _formula(node, first.dtype, all(isinstance(n, int) for column in columns for n in column))
    if formula is None or (node.operator.name in ("Div", "Mod") and not all(columns[1])):
        return None
    return Known.of_items(list(map(formula, *columns)), arrays[0].shape, dtype)
