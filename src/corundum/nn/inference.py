"""What every export begins with: a module's evaluation mode, as a pure function of named tensors."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from corundum.ir.dtypes import float32, float64
from corundum.ir.errors import DTypeError, ExportError
from corundum.ir.spec import Spec
from corundum.jit import Compiled, claiming
from corundum.jit.export import TracedGraph, trace_graph
from corundum.jit.symbols import Symbols
from corundum.nn import KVCache, Module
from corundum.primitives.operators import normalize_axis
from corundum.tensor import Tensor, asarray, no_grad


class Inference:
    """The arguments are those of `export`, and `portable` is that of `trace_graph`."""

    def __init__(
        self,
        function: Callable[..., Any],
        examples: Any,
        input_names: Sequence[str] | None,
        output_names: Sequence[str] | None,
        *,
        portable: bool = True,
    ) -> None:
        self._function = function = function.__wrapped__ if isinstance(function, Compiled) else function
        module = getattr(function, "__self__", function)
        if not isinstance(module, Module):
            raise TypeError(f"export takes a module or one of its methods, not a {type(function).__name__}.")
        self.module, self.title, self._portable = module, type(module).__name__, portable
        self._given = given = examples if isinstance(examples, tuple | list) else [examples]
        examples = [x for x in given if isinstance(x, Tensor | np.ndarray)]
        if not examples or not all(isinstance(x, Tensor | np.ndarray | int | float | str | None) for x in given):
            kinds = ", ".join(type(x).__name__ for x in given) or "nothing"
            raise TypeError(f"export takes a tensor or an array as the example of each input, not {kinds}.")
        self.specs: list[Spec] = [(x if isinstance(x, Tensor) else asarray(x)).spec for x in examples]
        if any(x.dtype == float64 for x in self.specs) and {x.dtype for x in module.parameters()} == {float32}:
            raise DTypeError(
                f"export: an example is float64, but {self.title} is float32, and the whole file would be widened. "
                "Convert the example with astype(float32)."
            )
        self.example = self.trace(self.specs)
        self.input_names = inputs = _names("input", input_names, len(examples))
        self.output_names = outputs = _names("output", output_names, len(self.example.graph.outputs))
        if len({*inputs, *outputs}) < len(inputs) + len(outputs):
            raise ValueError(f"export: the names {inputs} and {outputs} must all differ.")

    def holding_weights(self) -> AbstractContextManager[Any]:
        """So that the weights are those of one step."""
        return claiming(reads=[*self.module.parameters(), *self.module.buffers()])

    def weight_names(self) -> dict[int, str]:
        """By the tensors' ids."""
        return {id(weight): name for name, weight in (*self.module.named_parameters(), *self.module.named_buffers())}

    def axes(self, dynamic_axes: Mapping[str, Mapping[int, str]]) -> list[dict[int, str]]:
        """For each input, the names of its dynamic axes."""
        if unknown := [name for name in dynamic_axes if name not in self.input_names]:
            raise ValueError(
                f"export: dynamic_axes names {unknown}, but the inputs are {self.input_names}. "
                "The outputs' axes follow from theirs."
            )
        axes = []
        for name, spec in zip(self.input_names, self.specs, strict=True):
            if not isinstance(labels := dynamic_axes.get(name, {}), Mapping):
                raise TypeError(f"export: dynamic_axes names each axis, as in {{{name!r}: {{0: 'batch'}}}}.")
            axes.append({normalize_axis(axis, spec.ndim): label for axis, label in labels.items()})
        return axes

    def trace(self, inputs: Sequence[Spec], symbols: Symbols | None = None) -> TracedGraph:
        """In evaluation mode, and with no carried state. The module is left as it was."""
        module, function, given = self.module, self._function, self._given

        def infer(*tensors: Tensor) -> Any:
            with no_grad():
                for part in module.eval().modules():
                    if hasattr(part, "reset_state"):
                        part.reset_state()
                rest = iter(tensors)
                return function(*(next(rest) if isinstance(x, Tensor | np.ndarray) else x for x in given))

        traced = trace_graph(infer, inputs, self.title, list(module.modules()), symbols, portable=self._portable)
        if not traced.graph.outputs:
            raise ExportError(f"{self.title} returns no tensor, so there is nothing to export.")
        read = set(map(id, traced.weights.values()))
        for path, part in module.named_modules():
            if isinstance(part, KVCache) and id(part.lengths) in read:
                raise ExportError(
                    f"{self.title} uses the KVCache {path!r}, and an exported model keeps nothing between runs. Export "
                    "a module that takes and returns the keys and values, and gives scaled_dot_product_attention a "
                    "causal_offset."
                )
        return traced


def _names(side: str, given: Sequence[str] | None, count: int) -> list[str]:
    if given is None:
        return [side] if count == 1 else [f"{side}_{number}" for number in range(count)]
    if isinstance(given, str) or len(given) != count or not all(isinstance(name, str) and name for name in given):
        raise ValueError(f"export: {side}_names must list {count} name{'s' * (count != 1)}, and is {given!r}.")
    return list(given)
