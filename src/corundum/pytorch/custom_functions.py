"""Recording a `torch.autograd.Function` with the backward pass that its author wrote."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.autograd.function import FunctionCtx, _is_setup_context_defined
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.checkpoint import CheckpointFunction

from corundum.pytorch.aliasing import GraphBuilder
from corundum.pytorch.errors import RecordingError
from corundum.pytorch.graph import Node
from corundum.pytorch.recorder import Recorder
from corundum.pytorch.shapes import fake

_patching = threading.RLock()


class _Context(FunctionCtx):
    to_save: Sequence[Any] = ()

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(self.to_save)

    def mark_non_differentiable(self, *tensors: torch.Tensor) -> None:
        self.untaped = tensors


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


@contextmanager
def recording_custom_functions(recorder: Recorder) -> Iterator[None]:
    """No dispatch mode sees `Function.apply`, so it is replaced meanwhile, for this thread."""
    thread = threading.get_ident()

    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return original.__func__(function, *args, **kwargs)
        if function is CheckpointFunction:  # Its gradient is that of what it calls.
            return args[0](*args[2:])
        return _record(recorder, function, args, kwargs)

    with _patching:
        original = vars(torch.autograd.Function)["apply"]
        torch.autograd.Function.apply = classmethod(apply)
        try:
            yield
        finally:
            torch.autograd.Function.apply = original


def _record(recorder: Recorder, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    context: Any = _Context()
    context.needs_input_grad, context.untaped = tuple(map(_is_float, args)), ()
    builder, taped = recorder.builder, torch.is_grad_enabled()
    inputs = [builder.argument(x) for x in args if _is_float(x)]  # Before `forward` can write to them.
    with torch.no_grad():
        if _is_setup_context_defined(function.setup_context):
            function.setup_context(context, args, returned := function.forward(*args, **kwargs))
        else:
            returned = function.forward(context, *args, **kwargs)
    results = list(returned) if isinstance(returned, tuple) else [returned]
    floats = [i for i, x in enumerate(results) if _is_float(x) and not any(x is each for each in context.untaped)]
    if not (taped and inputs and floats):
        return returned

    def like(x: torch.Tensor) -> torch.Tensor:
        with _disable_current_modes():
            return fake(recorder.inference.mode, x.shape, x.stride(), x.dtype)

    sizes: Any = recorder.inference.mode.shape_env
    cotangents = {position: like(results[position]) for position in floats}
    recorder.builder = inner = GraphBuilder(lambda symbol: sizes.create_symintnode(symbol, hint=None))
    try:
        for cotangent in cotangents.values():
            inner.alias_of(cotangent)
        zeros = {i: torch.zeros_like(x) for i, x in enumerate(results) if i not in floats and torch.is_tensor(x)}
        found = function.backward(context, *map((cotangents | zeros).get, range(len(results))))
        pairs = [
            pair
            for pair in zip(found if isinstance(found, tuple) else [found], args, strict=False)
            if _is_float(pair[1])
        ]
        gradients = [None if grad is None else grad.sum_to_size(x.shape).to(x.dtype) for grad, x in pairs]
        backward = inner.graph(inner.argument(gradients))
    except NotImplementedError:
        raise RecordingError(function.__name__, "it has no backward") from None
    finally:
        recorder.builder = builder
    builder.is_random |= inner.is_random
    saved, computed = builder.argument(inner.inputs[len(floats) :]), builder.argument([results[i] for i in floats])
    whole = builder.add(Node("custom_gradient", [backward, computed, saved, *inputs], {}, builder.source))
    for number, position in enumerate(floats):
        results[position] = like(results[position])
        builder.define(results[position], builder.emit("getitem", whole, number))
    return tuple(results) if isinstance(returned, tuple) else results[0]
