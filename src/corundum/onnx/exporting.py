"""`export`: which axes are dynamic, and the way from a module to a file."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice, product
from os import PathLike
from pathlib import Path
from typing import Any

from corundum.ir.symbolic import is_symbolic
from corundum.jit.export import TracedGraph
from corundum.nn import Module
from corundum.nn.inference import Inference
from corundum.onnx import sizes
from corundum.onnx.graph import ExportError, FixedLengthError, OnnxValue
from corundum.onnx.paths import Axes, PlainNumberError, general_path, trace_path
from corundum.onnx.serialization import Model, ValueInfo, library, named, write
from corundum.onnx.tracing import translate
from corundum.primitives.nn.attention import Attention
from corundum.primitives.nn.recurrence import Recurrence
from corundum.primitives.nn.softmax import Softmax

_GUESSES = 32  # At which axis of each further input is the batch's.


class FixedBatchWarning(UserWarning):
    """A module works for one batch size only, so its ONNX file does too."""


def export(
    module: Module | Callable[..., Any],
    example_inputs: Any,
    path: str | PathLike[str],
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str]] | None = None,
) -> None:
    """Write a module, or one of its methods, as an ONNX model of its evaluation mode. The module is left as it was.

    `example_inputs` is a tensor or an array, or a tuple of them, of which only the shapes and dtypes matter.
    A number, a string or None in that tuple is passed on as it is, and is no input of the file.
    The batch axis is found and made dynamic, and so are the steps of a recurrent layer. `dynamic_axes` names the
    dynamic axes of the inputs instead, as in `{"input": {0: "batch", 1: "tokens"}}`; `{}` fixes them all.
    Weights of more than 2 GiB go into a second file, whose name is that of `path` with `.data` added.

    The file is written atomically, and has passed ONNX's checker. Several inputs are named `input_0`, `input_1` and so
    on, and the outputs are the tensors in the result, however it is nested. Weights have their `state_dict` names, with
    `.folded` added if they were rearranged. Layers become ONNX's own operators where it has them, batch norms too.
    Darknet's `[rnn]` is unrolled for the example's steps, and its `greedynms` and `diounms` become a `Loop`. NaN in a
    maximum or a sort, and a cast that overflows, give whatever the runtime gives.

    The batch is axis 0 of the first input, or axis 1 of a time-major sequence. In each further input it is the first
    axis of the same length that can follow it. Where the module compares sizes, the other outcome is traced too. A
    check that raises is left out, and a branch is accepted if one side covers all lengths. That search tries lengths
    whose product is below 2**31, so it can miss a condition that only a rare combination of large ones meets.

    An int8 matrix multiplication becomes `MatMulInteger`, and so does a 1x1 convolution whose result stays in floats.
    Other int8 convolutions are in the QDQ format, which ONNX Runtime runs in integers only if the result is quantised
    again. Weights that could saturate its sums on x86 without VNNI are written as uint8, which is exact and slower.
    """
    library()
    exporter = _Exporter(inference := Inference(module, example_inputs, input_names, output_names))
    with inference.holding_weights():
        write(exporter.with_inferred_axes() if dynamic_axes is None else exporter.with_axes(dynamic_axes), Path(path))


class _Exporter:
    def __init__(self, inference: Inference) -> None:
        self._inference, self._trace, self._title = inference, inference.trace, inference.title
        self._specs, self._example = inference.specs, inference.example

    def with_axes(self, dynamic_axes: Mapping[str, Mapping[int, str]]) -> Model:
        axes = self._inference.axes(dynamic_axes)
        try:
            return self._model(axes)
        except FixedLengthError as reason:
            raise ExportError(f"{self._title} cannot have the dynamic axes {dict(dynamic_axes)}: {reason}") from None

    def with_inferred_axes(self) -> Model:
        reasons: list[FixedLengthError] = []
        for axes in self._candidates():
            if reasons and axes[0] == {1: "batch"} and isinstance(reasons[0], PlainNumberError) and not self._unrolls:
                break  # Axis 0 can change, so it is the batch.
            try:
                return self._model(axes)
            except FixedLengthError as reason:
                reasons += [reason] * (len(axes[0]) == 1)
        model = self._model([{} for _ in self._specs])
        if reasons:
            shapes = " and ".join(str(list(spec.shape)) for spec in self._specs)
            message = f"The batch axis of {self._title} cannot be dynamic, so the file takes only {shapes}"
            warnings.warn(f"{message}: {reasons[0]}", FixedBatchWarning, stacklevel=3)
        return model

    def _candidates(self) -> Iterator[Axes]:
        """The batch is axis 0 of the first input or, in a time-major sequence, axis 1."""
        first, *others = self._specs
        layouts = [{axis: "batch"} for axis in range(2 if first.ndim in (2, 3) else min(first.ndim, 1))]
        if len(layouts) == 2 and _sequences(self._example) and self._is_time_major():
            layouts.reverse()
        if len(layouts) == 2 and any(isinstance(node.primitive, Recurrence) for node in self._example.graph.nodes):
            layouts.insert(0, {0: "steps", 1: "steps"} | layouts[0])
        for layout in layouts:
            batch = next(first.shape[axis] for axis, name in layout.items() if name == "batch")
            choices = [[{i: "batch"} for i, n in enumerate(spec.shape) if n == batch] + [{}] for spec in others]
            yield from islice(product([layout], *choices), _GUESSES)

    def _is_time_major(self) -> bool:
        """Whether a longer axis 0 makes a longer sequence."""
        axes = [{0: "steps"}, *({} for _ in self._specs[1:])]
        try:
            traced = trace_path(self._trace, self._specs, axes, {"steps": max(self._specs[0].shape[0], 2)}).traced
        except FixedLengthError:
            return False
        return traced is not None and is_symbolic(_sequences(traced))

    @cached_property
    def _unrolls(self) -> bool:
        """Whether Python loops over axis 0, as over the steps of a time-major sequence."""
        axes = [{0: "steps"} if spec.shape[:1] == self._specs[0].shape[:1] else {} for spec in self._specs]
        try:
            short, long = (trace_path(self._trace, self._specs, axes, {"steps": n}).traced for n in (2, 3))
        except FixedLengthError:
            return True
        return short is None or long is None or len(short.graph.nodes) != len(long.graph.nodes)

    def _model(self, axes: Axes) -> Model:
        given: dict[str, int] = {}
        for spec, labels in zip(self._specs, axes, strict=True):
            for axis, label in labels.items():
                if given.setdefault(label, length := spec.shape[axis]) != length:
                    raise FixedLengthError(f"{label} is both {given[label]} and {length} in the examples")
        path = general_path(self._trace, self._specs, axes, given)
        sources = [OnnxValue(name=name) for name in self._inference.input_names]
        results = translate(path, sources, self._inference.weight_names())
        inputs = [
            ValueInfo(x.name, x, spec.dtype, [labels.get(axis, length) for axis, length in enumerate(spec.shape)])
            for x, spec, labels in zip(sources, self._specs, axes, strict=True)
        ]
        fresh: dict[int, str] = {}  # Equal lengths share a name.
        outputs = []
        for name, x in zip(self._inference.output_names, results, strict=True):
            shape = [sizes.declared(n, fresh.setdefault(id(n), f"{name}_axis_{i}")) for i, n in enumerate(x.shape)]
            outputs.append(ValueInfo(name, x.onnx, x.dtype, shape))
        return named(self._title, inputs, outputs)


def _sequences(traced: TracedGraph) -> list[int]:
    """The length of each axis that a recurrence or an attention runs along, which no batch axis is."""
    lengths = []
    for node in traced.graph.nodes:
        if isinstance(primitive := node.primitive, Recurrence):
            lengths.append(primitive.time_major(node.inputs[0].spec.shape)[0])
        elif isinstance(primitive, Attention):
            lengths.append(node.inputs[0].spec.shape[-2])
        elif isinstance(primitive, Softmax):  # Attention, written out.
            lengths.append(node.inputs[0].spec.shape[primitive.axis])
    return lengths
