"""A segment as one node of PyTorch's tape."""

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from corundum.jit.backward import CompiledNode
from corundum.pytorch.fallback import Fallback, report
from corundum.pytorch.tensors import borrowed, handed_over
from corundum.pytorch.threads import PyTorchThreads
from corundum.tensor import Tensor, grad

if TYPE_CHECKING:
    from corundum.pytorch.segment import Segment


class _Call(NamedTuple):
    """What a forward pass leaves for its backward pass."""

    leaves: list[Tensor]
    outputs: list[Tensor]
    """corundum's tape lies between these two, and holds the activations."""
    weights: list[tuple[Any, int]]
    """The storage and the address of each weight that it reads in place, as PyTorch's own backward pass would."""
    args: Sequence[Any]
    versions: list[int]
    modes: tuple[bool, torch.dtype | None]


def _versions(args: Sequence[Any]) -> list[int]:
    return [x._version for x in args if isinstance(x, torch.Tensor) and not x.is_inference()]


class Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, segment: "Segment", gradients: bool, *args: Any) -> tuple[Any, ...]:
        inputs, outputs, numbers = segment.run(args)
        nodes = (x._edge[0] for x in outputs if isinstance(x._edge, tuple))
        saved: Sequence[Any] = next((node.saved[1] for node in nodes if isinstance(node, CompiledNode)), ())
        weights = [args[position] for position in segment.saved_weights(inputs, saved)]
        context.save_for_backward(*weights)
        memory = [(storage := x.untyped_storage(), storage.data_ptr()) for x in weights]
        modes = gradients, torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        context.call = _Call(list(compress(inputs, segment.required)), outputs, memory, args, _versions(args), modes)
        context.segment = segment
        context.set_materialize_grads(False)
        # The caller may write to a result, so one that the backward pass reads is copied.
        tensors = segment.results.handed_over(outputs, numbers, {storage.address for storage in saved})
        taped = segment.results.taped(outputs)
        context.mark_non_differentiable(*(x for x, on in zip(tensors, taped, strict=True) if not on))
        return *tensors, numbers

    @staticmethod
    @torch.compiler.disable  # A compiled function may call `backward`, and Dynamo would trace corundum itself.
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        segment, call = context.segment, context.call
        if call is None:
            raise RuntimeError("Trying to backward through the graph a second time. Pass retain_graph=True at first.")
        _ = context.saved_tensors  # Raises if a weight has been written to since.
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            context.call = None
        given = {i: x for i, x in enumerate(cotangents[:-1]) if x is not None and call.outputs[i].requires_grad}
        plain = not torch.is_grad_enabled() and all(x.is_sparse or torch._C._has_storage(x) for x in given.values())
        found = iter(() if not given else _plain(call, given) if plain else _taped(segment, call, given))
        gradients = [next(found, None) if required else None for required in segment.required]
        return None, None, *gradients, *[None] * (len(call.args) - len(gradients))


def _plain(call: _Call, cotangents: dict[int, torch.Tensor]) -> list[torch.Tensor | None]:
    if any(storage.data_ptr() != address for storage, address in call.weights):
        raise RuntimeError("The memory of a weight was resized between the forward pass and the backward pass.")
    dense, taken = [x.resolve_neg().to_dense() for x in cotangents.values()], set[int]()
    outputs = [call.outputs[position] for position in cotangents]
    with PyTorchThreads():
        found = grad(outputs, call.leaves, list(map(borrowed, dense)), retain_graph=True, allow_unused=True)
    return [None if x is None else handed_over(x, taken) for x in found]


def _taped(segment: "Segment", call: _Call, cotangents: dict[int, torch.Tensor]) -> Sequence[torch.Tensor | None]:
    """Gradients that have gradients, or a batch of them under `vmap`. PyTorch computes the segment again."""
    places, creates = segment.results.places(), torch.is_grad_enabled()
    cause = "create_graph=True" if creates else "a batch of gradients"
    if not (segment.can_repeat and _versions(call.args) == call.versions and cotangents.keys() <= places.keys()):
        raise RuntimeError(
            f"For {cause}, corundum's back end has PyTorch compute the graph again. This one draws random "
            "numbers, writes to a tensor or returns a view, or its inputs have changed. Call it without torch.compile."
        )
    report([Fallback("backward", f"{cause} needs PyTorch's own tape", segment.results.source)])
    args, (gradients, half) = list(call.args), call.modes
    positions = list(compress(range(len(args)), segment.required))
    for position in positions:  # One input may have been computed from another, and that path is not this node's.
        x = args[position]
        with torch.enable_grad():
            args[position] = x.view_as(x) if x.requires_grad else x.detach().requires_grad_()
    with torch.set_grad_enabled(gradients), torch.autocast("cpu", half, enabled=half is not None):
        results = segment.original(*args)
    outputs, inputs = [results[places[position]] for position in cotangents], [args[i] for i in positions]
    return list(
        torch.autograd.grad(outputs, inputs, list(cotangents.values()), create_graph=creates, allow_unused=True)
    )
