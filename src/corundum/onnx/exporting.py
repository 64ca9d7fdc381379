"""`export`: which axes are dynamic, and the way from a module to a file."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from corundum.ir.dtypes import float32, float64
from corundum.ir.errors import CorundumError, DTypeError
from corundum.jit import Compiled, claiming
from corundum.jit.export import TracedGraph
from corundum.nn import Module
from corundum.onnx.branches import same_computation
from corundum.onnx.dynamic import Axes, FixedLengthError, LengthSamples, resized, unused_primes
from corundum.onnx.graph import ExportError, OnnxValue
from corundum.onnx.serialization import ValueInfo, library, serialize
from corundum.onnx.tracing import trace_inference, translate, varying
from corundum.primitives.nn.attention import Attention
from corundum.primitives.nn.recurrence import Recurrence
from corundum.primitives.nn.softmax import Softmax
from corundum.primitives.operators import normalize_axis
from corundum.storage.atomic import write_atomically
from corundum.tensor import Tensor, asarray

_GUESSES = 32  # At which axis of each further input is the batch's.
_EXTREMES = (1, 2, 1009)  # Lengths on either side of the sampled ones.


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
    """
    library()
    exporter = _Exporter(module, example_inputs, input_names, output_names)
    with claiming(reads=[*exporter.module.parameters(), *exporter.module.buffers()]):  # The weights are of one step.
        content = exporter.with_inferred_axes() if dynamic_axes is None else exporter.with_axes(dynamic_axes)
    write_atomically(Path(path), content)


class _Exporter:
    def __init__(
        self, function: Any, examples: Any, input_names: Sequence[str] | None, output_names: Sequence[str] | None
    ) -> None:
        function = function.__wrapped__ if isinstance(function, Compiled) else function
        self.module = getattr(function, "__self__", function)
        if not isinstance(self.module, Module):
            raise TypeError(f"export takes a module or one of its methods, not a {type(function).__name__}.")
        given = examples if isinstance(examples, tuple | list) else [examples]
        examples = [x for x in given if isinstance(x, Tensor | np.ndarray)]
        if not examples or not all(isinstance(x, Tensor | np.ndarray | int | float | str | None) for x in given):
            kinds = ", ".join(type(x).__name__ for x in given) or "nothing"
            raise TypeError(f"export takes a tensor or an array as the example of each input, not {kinds}.")
        self._function = partial(_call, function, given)
        self._title = type(self.module).__name__
        self._specs = [(x if isinstance(x, Tensor) else asarray(x)).spec for x in examples]
        if any(x.dtype == float64 for x in self._specs) and {x.dtype for x in self.module.parameters()} == {float32}:
            raise DTypeError(
                f"export: an example is float64, but {self._title} is float32, and the whole file would be widened. "
                "Convert the example with astype(float32)."
            )
        self._example = trace_inference(self.module, self._function, self._specs)
        self._inputs = _names("input", input_names, len(examples))
        self._outputs = _names("output", output_names, len(self._example.graph.outputs))
        if len({*self._inputs, *self._outputs}) < len(self._inputs) + len(self._outputs):
            raise ValueError(f"export: the names {self._inputs} and {self._outputs} must all differ.")

    def with_axes(self, dynamic_axes: Mapping[str, Mapping[int, str]]) -> bytes:
        if unknown := [name for name in dynamic_axes if name not in self._inputs]:
            raise ValueError(
                f"export: dynamic_axes names {unknown}, but the inputs are {self._inputs}. "
                "The outputs' axes follow from theirs."
            )
        axes = []
        for name, spec in zip(self._inputs, self._specs, strict=True):
            if not isinstance(named := dynamic_axes.get(name, {}), Mapping):
                raise TypeError(f"export: dynamic_axes names each axis, as in {{{name!r}: {{0: 'batch'}}}}.")
            axes.append({normalize_axis(axis, spec.ndim): label for axis, label in named.items()})
        try:
            return self._serialized(axes)
        except FixedLengthError as reason:
            raise ExportError(f"{self._title} cannot have the dynamic axes {dict(dynamic_axes)}: {reason}.") from None

    def with_inferred_axes(self) -> bytes:
        reasons = []
        for axes in self._candidates():
            try:
                return self._serialized(axes)
            except FixedLengthError as reason:
                reasons += [reason] * (len(axes[0]) == 1)
        content = self._serialized([{} for _ in self._specs])
        if reasons:
            shapes = " and ".join(str(list(spec.shape)) for spec in self._specs)
            message = f"The batch axis of {self._title} cannot be dynamic, so the file takes only {shapes}"
            warnings.warn(f"{message}: {reasons[0]}.", FixedBatchWarning, stacklevel=3)
        return content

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
        length = next(unused_primes(self._example, 5))
        axes = [{0: "steps"}, *({} for _ in self._specs[1:])]
        try:
            return length in _sequences(self._trace(axes, {"steps": length}))
        except FixedLengthError:
            return False

    def _trace(self, axes: Axes, lengths: Mapping[str, int]) -> TracedGraph:
        specs = resized(self._specs, axes, lengths)
        try:
            return trace_inference(self.module, self._function, specs) if specs != self._specs else self._example
        except (CorundumError, ValueError, IndexError, AssertionError) as error:
            shapes = " and ".join(str(list(spec.shape)) for spec in specs)
            raise FixedLengthError(f"it refuses {shapes} ({str(error).rstrip('.')})") from None

    def _require_no_branch(self, axes: Axes, traces: Sequence[TracedGraph], given: Mapping[str, int]) -> None:
        """Python code may treat some lengths apart, a batch of one above all, and the samples have none of those."""
        for lengths in [given, *({**given, name: length} for name in given for length in _EXTREMES)]:
            try:
                probe = self._trace(axes, lengths)
            except FixedLengthError:  # The file then takes more than the module does, which gives no wrong number.
                continue
            if not same_computation(probe, traces):
                where = " and ".join(f"{name} is {length}" for name, length in lengths.items())
                raise FixedLengthError(f"it computes something else where {where}")

    def _serialized(self, axes: Axes) -> bytes:
        sources = [OnnxValue(name=name) for name in self._inputs]
        samples, traces = LengthSamples(axes, sources, self._example), list[TracedGraph]()
        for lengths in samples.lengths:
            traces.append(self._trace(axes, lengths))
            if _structure(traces[-1]) != _structure(traces[0]):
                raise FixedLengthError("its operations change with the length")
        weights = (*self.module.named_parameters(), *self.module.named_buffers())
        names, varies = {id(weight): name for name, weight in weights}, varying(traces)
        results = [translate(traced, sources, names, varies) for traced in traces]
        shapes = [[value.shape for value in values] for values in zip(*results, strict=True)]

        given = {
            name: spec.shape[i] for spec, named in zip(self._specs, axes, strict=True) for i, name in named.items()
        }
        expected = [output.value.spec.shape for output in self._example.graph.outputs]
        if [samples.predict(each, given) for each in shapes] != expected:
            raise FixedLengthError("the shapes of its results are not in proportion to the length")
        self._require_no_branch(axes, traces, given)

        merged = samples.merge([[value.onnx for value in values] for values in results])
        inputs = [
            ValueInfo(
                value.name, value, spec.dtype, [named.get(axis, length) for axis, length in enumerate(spec.shape)]
            )
            for value, spec, named in zip(sources, self._specs, axes, strict=True)
        ]
        outputs = [
            ValueInfo(name, value, output.dtype, samples.describe(each))
            for name, value, output, each in zip(self._outputs, merged, results[0], shapes, strict=True)
        ]
        return serialize(self._title, inputs, outputs)


def _call(function: Callable[..., Any], examples: Sequence[Any], *inputs: Tensor) -> Any:
    """With an input in the place of each example that is a tensor or an array."""
    rest = iter(inputs)
    return function(*(next(rest) if isinstance(x, Tensor | np.ndarray) else x for x in examples))


def _names(side: str, given: Sequence[str] | None, count: int) -> list[str]:
    if given is None:
        return [side] if count == 1 else [f"{side}_{number}" for number in range(count)]
    if isinstance(given, str) or len(given) != count or not all(isinstance(name, str) and name for name in given):
        raise ValueError(f"export: {side}_names must list {count} name{'s' * (count != 1)}, and is {given!r}.")
    return list(given)


def _structure(traced: TracedGraph) -> list[Any]:
    nodes = [(type(node.primitive), [x.spec.ndim for x in node.inputs]) for node in traced.graph.nodes]
    return [nodes, [output.value.spec.ndim for output in traced.graph.outputs]]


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
