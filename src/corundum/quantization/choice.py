"""Choosing each layer's form: by rule, and with calibration by the error that it is measured to cause."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import sqrt
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array
from corundum.ir.errors import TraceError
from corundum.nn import Module
from corundum.nn.layer_weights import Use
from corundum.quantization.calibration import Batch, Call, Inputs, Traced, relative_error, squared_errors
from corundum.quantization.layers import Layer, layers_of, smooth
from corundum.quantization.reports import LayerReport
from corundum.quantization.weight import FLOAT, INT8, QuantizedWeight
from corundum.tensor import Tensor, no_grad

MEASURED_BATCHES = 4
"""Errors are measured on the first so many. All batches count for the ranges."""


@dataclass(eq=False)
class Choice:
    """The first of its `forms` is the present one."""

    layer: Layer
    forms: list[str]
    reason: str
    errors: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Squared, by form."""
    _weights: dict[str, QuantizedWeight] = field(default_factory=dict)

    def weight(self, form: str) -> QuantizedWeight:
        if form not in self._weights:
            self._weights[form] = self.layer.quantized(form)
        return self._weights[form]

    def report(self, measured: bool) -> LayerReport:
        form, layer = self.forms[0], self.layer
        return LayerReport(
            layer.name, layer.weight.shape, form, self.reason, sqrt(self.errors[form]) if measured else None
        )


class Calibration:
    """What the batches show of a model in floats."""

    def __init__(self, model: Module, batches: Iterable[Any]) -> None:
        self._inputs: dict[int, Inputs] = {}
        self._measured: list[tuple[Batch, Traced, list[Array]]] = []
        traces: dict[str, Traced] = {}
        for batch in filter(Batch.has_samples, map(Batch, batches)):
            if batch.signature not in traces:
                traces[batch.signature] = _traced(model, batch)
            with no_grad():
                results = traces[batch.signature].run(batch, self._observe)
            if len(self._measured) < MEASURED_BATCHES:
                self._measured.append((batch, traces[batch.signature], [y.numpy() for y in results]))
        if not traces:
            raise ValueError("quantize: the calibration data has no samples. To do without, pass None.")
        self._calls = [call for traced in traces.values() for call in traced.calls.values()]
        self.layers = layers_of(model, ((call.weight, call.use) for call in self._calls))
        for key, layer in self.layers.items():
            layer.inputs = self._inputs.get(key) if len(layer.uses) == 1 else None
            if layer.inputs and not np.isfinite(layer.inputs.squares).all():
                raise ValueError(f"quantize: on the calibration data, the input of {layer.name} is not finite.")
        for call in self._calls:
            if layer_called := self.layers.get(id(call.weight)):
                layer_called.flops += call.node.flops

    def _observe(self, call: Call, x: Tensor, y: Tensor) -> Tensor:
        if call.use is not Use.TABLE and x.size:
            new = Inputs.of(x, call.channel)
            old = self._inputs.setdefault(id(call.weight), new)
            if old is not new and len(old.sums) == len(new.sums):
                self._inputs[id(call.weight)] = old + new
        return y

    def smooth(self, layers: Iterable[Layer]) -> None:
        sources = {id(call.weight): call.node.inputs[0] for call in reversed(self._calls)}
        siblings = defaultdict(list)
        for layer in (layer for layer in layers if layer.inputs):
            siblings[sources[id(layer.weight)], layer.groups, *layer.uses].append(layer)
        for group in siblings.values():
            smooth(group)

    def estimate(self, choices: Mapping[int, Choice]) -> None:
        """Fill in the `errors` of each."""

        def alternatives(call: Call, x: Tensor) -> dict[str, Tensor]:
            if (choice := choices.get(id(call.weight))) is None or not x.size:
                return {}
            return {
                form: call.with_weight(choice.layer.rounded(x) if form == INT8 else x, choice.weight(form)())
                for form in choice.forms[:-1]
            }

        for batch, traced, _ in self._measured:
            for call, form, error in squared_errors(traced, batch, alternatives):
                choices[id(call.weight)].errors[form] += error / len(self._measured)

    def error_of(self, quantized: Module) -> float:
        errors, alike = list[float](), defaultdict(list)
        for batch, traced, expected in self._measured:
            alike[traced].append((batch, expected))
        for pairs in alike.values():
            batches, expectations = zip(*pairs, strict=True)
            errors += map(relative_error, Traced(quantized, batches[0]).run_compiled(batches), expectations)
        return sqrt(np.mean(np.square(errors)))


def _traced(model: Module, batch: Batch) -> Traced:
    try:
        return Traced(model, batch)
    except TraceError as error:
        error.add_note("Calibration needs a model that compiles as one step. Quantise this one without it.")
        raise
    except TypeError as error:
        error.add_note("A calibration batch holds the model's arguments alone, with no labels.")
        raise


def step_back(choices: Iterable[Choice], excess: float) -> bool:
    """Give layers their next form, until this share of the squared error is gone. False if none has one left.

    Those go first that remove the most for what they cost: arithmetic, if they leave int8, and otherwise bytes.
    """
    choices = [choice for choice in choices if len(choice.forms) > 1]
    flops, size = sum(x.layer.flops for x in choices) or 1, sum(x.layer.weight.size for x in choices)
    wanted = excess * sum(choice.errors[choice.forms[0]] for choice in choices)

    def gain(choice: Choice, form: str) -> float:
        return choice.errors[choice.forms[0]] - choice.errors[form]

    def worth(choice: Choice) -> float:
        """The next form may be no better, and yet lead to one that is."""
        layer = choice.layer
        cost = layer.flops / flops if choice.forms[0] == INT8 else layer.weight.size / size
        return max(gain(choice, form) / (cost * (2 if form == FLOAT else 1) + 1e-9) for form in choice.forms[1:])

    if not choices:
        return False
    while choices:
        choice = max(choices, key=worth)
        wanted, choice.reason = wanted - gain(choice, choice.forms[1]), "error"
        del choice.forms[0]
        choices = [each for each in choices if len(each.forms) > 1 and wanted > 0]
    return True
