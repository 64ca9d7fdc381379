"""The calls of an imported model that never become ATen operators, or that must be changed before they do."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from traceback import walk_stack
from typing import Any
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from corundum.libraries import is_library, package_of
from corundum.pytorch.errors import RecordingError
from corundum.pytorch.graph import Node, leaves_of
from corundum.pytorch.recorder import Recorder
from corundum.pytorch.sizes import SYMBOLIC

_Tensor: Any = torch.Tensor
_TAPE = "it needs PyTorch's own tape"
_REFUSED = {
    _Tensor.data.__set__: ("An assignment to data", "it gives a tensor other memory. Write `x.data.copy_(y)`"),
    _Tensor.register_hook: ("register_hook", f"{_TAPE}. To change a gradient, use a torch.autograd.Function"),
    _Tensor.backward: ("backward", _TAPE),
    torch.autograd.backward: ("backward", _TAPE),
    torch.autograd.grad: ("autograd.grad", _TAPE),
}
_READS = {getattr(_Tensor, name): name for name in ("tolist", "numpy", "__array__", "__dlpack__", "__float__")}
"""These go straight to a tensor's memory."""
_GLOBAL_POOLS = {
    getattr(functional, f"{kind}_pool{axes}d"): (getattr(functional, f"adaptive_{kind}_pool{axes}d"), axes)
    for kind in ("avg", "max")
    for axes in (1, 2, 3)
}
_FOR_SYMBOLS = {
    torch.tensor: torch._refs.tensor,
    torch.as_tensor: torch._refs.tensor,
    torch.linspace: torch._refs.linspace,
}
"""The first of each pair would fix a symbolic size."""
_PLAIN_TYPES = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


def _is_global(x: torch.Tensor, axes: int, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a pool's one window is all of `x`, as in `max_pool1d(x, x.size(2))`. PyTorch would fix that size."""
    given = dict(zip(("kernel_size", "stride", "padding", "more"), args, strict=False)) | kwargs
    plain = {"padding": 0, "dilation": 1, "return_indices": False, "divisor_override": None, "more": None}
    if any(given.get(name, default) != default for name, default in plain.items()):
        return False
    window = list(leaves_of(given["kernel_size"]))
    return all(n == window[axis % len(window)] for axis, n in enumerate(x.shape[-axes:]))


def _lists_tensors(data: Any) -> bool:
    return isinstance(data, list | tuple) and any(isinstance(x, torch.Tensor) for x in leaves_of(data))


def _passes_gradients(node: Node) -> bool:
    return node.taped and node.operator not in ("size", "detach.default") and "_like" not in node.operator


@contextmanager
def lenient_arguments() -> Iterator[None]:
    """Distributions check no values, and attention takes `is_causal=length > 1`, which PyTorch would refuse."""
    attend = functional.scaled_dot_product_attention

    def attention(*args: Any, **kwargs: Any) -> Any:
        return attend(*args, **{name: bool(x) if isinstance(x, torch.SymBool) else x for name, x in kwargs.items()})

    with (
        patch.object(torch.distributions.Distribution, "_validate_args", False),
        patch.object(functional, "scaled_dot_product_attention", attention),
    ):
        yield


def _as_plain(number: Any, name: str) -> Any:
    """A symbolic number's attribute. `isinstance` asks for `__class__` when the real type does not match."""
    if name == "__class__":
        modules = (package_of(frame.f_globals.get("__name__")) for frame, _ in walk_stack(sys._getframe(1)))
        asker = next((module for module in modules if module != "abc"), "")
        if asker != "sympy" and not is_library(asker):
            return _PLAIN_TYPES[type(number)]
    return object.__getattribute__(number, name)


@contextmanager
def plain_seeming_sizes() -> Iterator[None]:
    """The model's code takes the branch of eager code at `isinstance(x.shape[0], int)`."""
    with ExitStack() as patches:
        for kind in _PLAIN_TYPES:
            patches.enter_context(patch.object(kind, "__getattribute__", _as_plain))
        yield


class PythonCalls(TorchFunctionMode):
    """Under any such mode, PyTorch's layers also leave their fused paths. `held` are the model's own tensors."""

    def __init__(self, recorder: Recorder, held: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._recorder, self._held = recorder, set(map(id, held))

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _REFUSED:
            raise RecordingError(*_REFUSED[func])
        if func in _READS and (
            id(args[0]) in self._held or (func is _Tensor.numpy and isinstance(args[0], FakeTensor))
        ):
            raise RecordingError(_READS[func], "its Python code needs the values of a tensor")
        if func == _Tensor.requires_grad.__get__:
            return func(*args) or self._is_differentiable(args[0])
        if func is _Tensor.retain_grad:
            return None
        if func in (_Tensor.requires_grad_, _Tensor.requires_grad.__set__) and not isinstance(args[0], FakeTensor):
            if args[0].requires_grad != (*args[1:], *kwargs.values(), True)[0]:
                raise RecordingError("requires_grad_", "it changes which of the model's tensors are trained")
        elif func in (functional.embedding, functional.embedding_bag):
            kwargs = {**kwargs, "sparse": False}  # corundum's optimizers take the same gradient, dense.
        elif func in (torch.tensor, torch.as_tensor) and args and _lists_tensors(args[0]):
            func = torch._refs.tensor
        elif any(isinstance(x, SYMBOLIC) for x in leaves_of([args, *kwargs.values()])):
            func, (adaptive, axes) = _FOR_SYMBOLS.get(func, func), _GLOBAL_POOLS.get(func, (None, 0))
            if adaptive and args and _is_global(args[0], axes, args[1:], kwargs):
                return adaptive(args[0], 1)
        return func(*args, **kwargs)

    def _is_differentiable(self, x: torch.Tensor) -> bool:
        """What PyTorch would say of `requires_grad`, if its tape were not switched off here."""
        if not (isinstance(x, FakeTensor) and x.is_floating_point()):
            return False
        builder = self._recorder.builder
        return any(each.requires_grad for each in builder.inputs_behind(builder.argument(x), _passes_gradients))
