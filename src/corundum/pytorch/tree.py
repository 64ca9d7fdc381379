"""The modules and tensors of a PyTorch model, in the order of its `Layout`."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from corundum.pytorch.module import ATTRIBUTE, BUFFER, PARAMETER, UNSAVED, Layout, modes_of
from corundum.pytorch.python_state import PythonState


def _holdings(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor, str]]:
    yield from ((name, x, PARAMETER) for name, x in module._parameters.items() if x is not None)
    for name, x in module._buffers.items():
        if x is not None:
            yield name, x, UNSAVED if name in module._non_persistent_buffers_set else BUFFER
    for name, x in vars(module).items():
        if isinstance(x, torch.Tensor) and not x.requires_grad:  # A hook computes the others, as `weight_norm`'s does.
            yield name, x, ATTRIBUTE


def _overrides_train(module: torch.nn.Module) -> bool:
    """A method of that name with other parameters is somebody's training loop."""
    inherited = getattr(module.train, "__func__", None) is torch.nn.Module.train
    return not inherited and "mode" in inspect.signature(module.train).parameters


class ModelTree:
    def __init__(self, model: torch.nn.Module) -> None:
        self.modules = list(model.modules())
        numbers = {id(module): number for number, module in enumerate(self.modules)}
        places: dict[int, list[list[Any]]] = {}
        self.tensors: list[torch.Tensor] = []
        for number, module in enumerate(self.modules):
            for name, tensor, role in _holdings(module):
                self.tensors += [tensor] * (id(tensor) not in places)
                places.setdefault(id(tensor), []).append([number, name, role])
        children = [
            [[name, numbers[id(x)]] for name, x in each._modules.items() if x is not None] for each in self.modules
        ]
        modules = [[type(module).__name__, own] for module, own in zip(self.modules, children, strict=True)]
        self.layout = Layout(modules, list(places.values()))

    @contextmanager
    def in_modes(self, training: str) -> Iterator[None]:
        """A digit gives each module's mode. Afterwards all attributes are put back, so that no fake tensor stays."""
        state = PythonState(self.modules[0])
        try:
            for module, digit in zip(self.modules, training, strict=True):
                vars(module)["training"] = digit == "1"
            yield
        finally:
            state.restore()

    def rebound(self) -> Iterator[tuple[torch.Tensor, torch.Tensor, str, dict[str, Any], str]]:
        """Each buffer or attribute that an assignment has replaced: its successor, its role, its table and its name."""
        for old, places in zip(self.tensors, self.layout.tensors, strict=True):
            number, name, role = places[0]
            table = vars(self.modules[number]) if role == ATTRIBUTE else self.modules[number]._buffers
            if isinstance(new := table.get(name), torch.Tensor) and new is not old:
                yield old, new, role, table, name

    def contrary_modes(self) -> list[list[Any]]:
        """For `Layout.contrary`. It calls `train`, which may write to weights, so it is for a copy."""
        numbers, found = {id(module): number for number, module in enumerate(self.modules)}, []
        present = modes_of(self.modules)

        def contrary(module: torch.nn.Module, mode: bool) -> list[int]:
            with self.in_modes(present):
                module.train(mode)
                return [numbers[id(x)] for x in module.modules() if x.training != mode]

        for module in filter(_overrides_train, self.modules):
            with suppress(RuntimeError):  # As from a write to a weight that takes no memory.
                found.append([numbers[id(module)], contrary(module, False), contrary(module, True)])
        return found

    def without_weights(self, dtypes: list[torch.dtype] | None = None) -> torch.nn.Module:
        """A copy of the model whose tensors, of these dtypes, take no memory."""
        memo: dict[int, Any] = {}
        computed = [x for m in self.modules for x in vars(m).values() if isinstance(x, torch.Tensor) and not x.is_leaf]
        for position, tensor in enumerate([*self.tensors, *computed]):
            dtype = dtypes[position] if dtypes and position < len(dtypes) else tensor.dtype
            hollow = torch.empty((), dtype=dtype).expand(tensor.shape)
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            memo[id(tensor)] = (
                torch.nn.Parameter(hollow, tensor.requires_grad)
                if is_parameter
                else hollow.requires_grad_(tensor.requires_grad)
            )
        return copy.deepcopy(self.modules[0], memo)
