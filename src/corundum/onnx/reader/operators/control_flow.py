"""`If`, `Loop` and `Scan`."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from corundum import jit, ops
from corundum.modes import modes
from corundum.onnx.reader.known import Known, as_tensor
from corundum.onnx.reader.operators.table import Body, Choice, Ints, operator
from corundum.tensor import Tensor


@operator("corundum.Fetch", splits=True)
def fetch(x: Any) -> Any:
    """No file has this one. A trace has no values, and then the operator that needs them says so."""
    return Known.of(x) if modes.trace is None else x


def _on_tensors(body: Body, device: str) -> Callable[..., list[Any]]:
    return lambda *inputs: [as_tensor(x, device) for x in body(*inputs)]


@operator("If", outputs=None)
def if_(condition: Choice, *, then_branch: Body, else_branch: Body, device: str) -> list[Any]:
    if isinstance(condition, Tensor):
        return list(jit.cond(condition.reshape(()), _on_tensors(then_branch, device), _on_tensors(else_branch, device)))
    return then_branch() if condition else else_branch()


def _stacked(steps: Sequence[Sequence[Tensor]], body: Body, first: int) -> list[Tensor]:
    """The body's outputs from the `first` on."""
    if not steps:
        return body.without_steps()[first:]
    return [ops.stack(list(column)) for column in zip(*steps, strict=True)]


@operator("Loop", outputs=None, splits=True, varies=True)
def loop(
    most: int | None = None, condition: bool | None = None, *initial: Tensor, body: Body, device: str
) -> list[Any]:
    """The shapes may change from step to step, so Python runs the loop, and the body is compiled."""
    carries, steps, goes_on = list(initial), [], condition is None or condition
    for step in count() if most is None else range(most):
        if not goes_on:
            break
        verdict, *results = body(Known(np.array(step, np.int64)), Known(np.array(True)), *carries)
        results = [as_tensor(x, device) for x in results]
        carries, goes_on = results[: len(carries)], Known.of(verdict).items[0]
        steps.append(results[len(carries) :])
    return [*carries, *_stacked(steps, body, 1 + len(carries))]


@operator("Scan", 9, outputs=None, varies=True)
def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    device: str,
) -> list[Tensor]:
    carries, xs = list(inputs[:-num_scan_inputs]), list(inputs[-num_scan_inputs:])
    xs = [ops.moveaxis(x, axis, 0) for x, axis in zip(xs, scan_input_axes or [0] * len(xs), strict=True)]
    xs = _directed(xs, scan_input_directions)

    def step(carries: list[Tensor], slices: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = _on_tensors(body, device)(*carries, *slices)
        return results[: len(carries)], results[len(carries) :]

    if body.is_whole:
        carries, ys = jit.scan(step, carries, xs)
    else:
        steps = []
        for slices in zip(*xs, strict=True):
            carries, results = step(carries, slices)
            steps.append(results)
        ys = _stacked(steps, body, len(carries))
    ys = _directed(ys, scan_output_directions)
    return [
        *carries,
        *(ops.moveaxis(y, 0, axis) for y, axis in zip(ys, scan_output_axes or [0] * len(ys), strict=True)),
    ]


def _directed(sequences: list[Tensor], backwards: Ints) -> list[Tensor]:
    pairs = zip(sequences, backwards or [0] * len(sequences), strict=True)
    return [ops.flip(x, axis=0) if reverse else x for x, reverse in pairs]
